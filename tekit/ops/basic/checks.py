"""What `classic` shares with the operators."""

from tekit.ops.checks import as_list, known

__all__ = ["as_list", "known"]
