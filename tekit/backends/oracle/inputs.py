"""The simulator's names for parts of `tekit.backends.inputs`."""

from tekit.backends.inputs.uses import find_uses
from tekit.backends.inputs.values import INDEX_SHARES as CAUTIONS
from tekit.backends.inputs.values import SCALINGS as STYLES
from tekit.backends.inputs.values import small_numbers as telling_array

__all__ = ["CAUTIONS", "STYLES", "find_uses", "telling_array"]
