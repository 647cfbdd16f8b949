"""The settings of one NPU, checked."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from types import MappingProxyType

from tekit.errors import TargetError
from tekit.ir import dtypes

MAX_SCRATCHPAD_BYTES = 1 << 28
MAX_SETTING = 1 << 16

_KIB = 1 << 10
_SCRATCHPADS = {
    "buffer0": 1024 * _KIB,
    "buffer1": 32 * _KIB,
    "buffer2": 32 * _KIB,
    "buffer3": 32 * _KIB,
    "acc": 32 * _KIB,
}
_SIZE = re.compile(r"\s*(\d{1,12})\s*(B|KiB|MiB|)\s*", re.IGNORECASE)
_UNITS = {"": 1, "b": 1, "kib": _KIB, "mib": _KIB * _KIB}


@dataclass(frozen=True, eq=False)
class NpuHardware:
    """What the compiler and the cycle model know of an NPU. `Environment` says what each setting means."""

    vector_size: int = 16
    matrix_size: int = 8
    dtype_n: str = "int8"
    dtype_w: str = "int16"
    dma_bytes_per_cycle: int = 16
    dma_latency: int = 32
    vector_latency: int = 4
    divide_latency: int = 16
    matrix_latency: int = 8
    scratchpads: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if setting.type == "int" and not (type(value) is int and 1 <= value <= MAX_SETTING):
                raise TargetError(f"{setting.name} must be a whole number from 1 to {MAX_SETTING}, not {value!r}.")
        if not _widens(str(self.dtype_n), str(self.dtype_w)):
            raise TargetError(
                f"dtype_n is {self.dtype_n!r} and dtype_w is {self.dtype_w!r}.",
                'Give two types of one kind, the second at least as wide, such as "int8" and "int16".',
            )
        if not isinstance(self.scratchpads, Mapping):
            raise TargetError(f"scratchpads must give a size for each name, not {self.scratchpads!r}.")
        sizes = {name: _bytes(name, size) for name, size in self.scratchpads.items()}
        object.__setattr__(self, "scratchpads", MappingProxyType(_SCRATCHPADS | sizes))


def _widens(narrow: str, wide: str) -> bool:
    """Whether the types are of one kind, and the second has at least the first's bits."""
    kinds = dtypes.SIGNED, dtypes.UNSIGNED, dtypes.FLOATS
    return any(narrow in bits and wide in bits and bits[wide] >= bits[narrow] for bits in kinds)


def _bytes(name: object, size: object) -> int:
    if not (isinstance(name, str) and re.fullmatch(r"\w+", name)):
        raise TargetError(f"{name!r} cannot name a scratchpad.", "Use letters and digits, as in buffer0.")
    if name in {setting.name for setting in fields(NpuHardware)} | {"version"}:
        raise TargetError(f"{name} stands under [scratchpads], but is a setting.", "Move it above that heading.")
    written = _SIZE.fullmatch(size) if isinstance(size, str) else None
    count = int(written[1]) * _UNITS[written[2].lower()] if written else size
    if type(count) is not int or not 1 <= count <= MAX_SCRATCHPAD_BYTES:
        raise TargetError(
            f"the scratchpad {name} cannot have the size {size!r}.",
            'Give whole bytes, or text such as "32 KiB", up to 256 MiB.',
        )
    return count
