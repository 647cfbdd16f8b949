"""The simulator's and the explorer's names for parts of `tekit.backends.inputs.sizes`."""

from tekit.backends.inputs.sizes import by_key, choose_sizes, variables_of

__all__ = ["by_key", "choose_sizes", "variables_of"]
