"""One NPU's configuration, from defaults or a TOML file. It is also the target that `build` takes."""

from __future__ import annotations

import difflib
import os
import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from types import MappingProxyType
from typing import Any

from tekit.backends.npu import instructions
from tekit.backends.npu.function import NpuFunction
from tekit.dsl.intrinsics import TensorIntrin
from tekit.errors import TargetError
from tekit.ir import dtypes
from tekit.ir.stmt import Program

FORMAT_VERSION = 1
MAX_FILE_BYTES = 1 << 20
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
class Environment:
    """An NPU to build for: `tekit.build(s, args, npu.Environment())`.

    `scratchpads` gives bytes by name, in addition to or in place of the default ones; each is the scope
    "npu.<name>". A latency is the cycles from an instruction's last issue slot until its result can be read.
    """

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
        types = [name for name in (dtypes.SIGNED, dtypes.UNSIGNED, dtypes.FLOATS) if str(self.dtype_n) in name]
        if not types or types[0].get(str(self.dtype_w), 0) < types[0][self.dtype_n]:
            raise TargetError(
                f"dtype_n is {self.dtype_n!r} and dtype_w is {self.dtype_w!r}.",
                'Give two types of one kind, the second at least as wide, such as "int8" and "int16".',
            )
        if not isinstance(self.scratchpads, Mapping):
            raise TargetError(f"scratchpads must give a size for each name, not {self.scratchpads!r}.")
        sizes = {name: _bytes(name, size) for name, size in self.scratchpads.items()}
        object.__setattr__(self, "scratchpads", MappingProxyType(_SCRATCHPADS | sizes))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Environment:
        """Read a TOML file whose keys are this class's fields. Those left out keep their defaults."""
        try:
            if Path(path).stat().st_size > MAX_FILE_BYTES:
                raise TargetError(f"it is larger than {MAX_FILE_BYTES:,} bytes, which no configuration is.")
            settings = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
            version = settings.pop("version", FORMAT_VERSION)
            if type(version) is not int or version != FORMAT_VERSION:
                raise TargetError(f"its version is {version!r}, and this tekit reads version {FORMAT_VERSION}.")
            _check_keys(settings, [setting.name for setting in fields(cls)])
            return cls(**settings)
        except UnicodeDecodeError:
            cause, remedy = "it is not UTF-8 text.", "Save it as UTF-8, as TOML requires."
        except tomllib.TOMLDecodeError as error:
            cause, remedy = (
                f"it is not TOML: {error}.",
                'Write one `key = value` a line, with text in "straight quotes".',
            )
        except OSError as error:
            cause, remedy = f"{error.strerror}.", ""
        except TargetError as error:
            cause, remedy = error.cause, error.remedy
        raise TargetError(f"cannot load the NPU configuration {os.fspath(path)}: {cause}", remedy)

    def intrin(self, name: str, mode: str = "w", **options: Any) -> TensorIntrin:
        """An instruction, for `tensorize`. Its operands may be in any scratchpad.

        On two vectors: VAddV, VSubV, VMulV, VDivV, VGTMV (the larger). On a vector and a number: VAddI, VSubI,
        VMulI, VDivI, VGTMI, ISubV; the number is `imm_value`, or else whatever the stage uses. Reductions:
        VAddMerge, VGTMMerge, and GEMM with `shape=(rows, depth, columns)`. Division truncates toward zero.
        `mode` is "n" (narrow), "w" (wide), "inc" (widens its inputs first) or "dec" (narrows its result last).
        """
        return instructions.declare(self, name, mode, **options)

    def compile_program(self, program: Program) -> NpuFunction:
        """What `build` calls."""
        return NpuFunction(program, self)

    def __str__(self) -> str:
        return "the NPU"


def _bytes(name: Any, size: Any) -> int:
    if not (isinstance(name, str) and re.fullmatch(r"\w+", name)):
        raise TargetError(f"{name!r} cannot name a scratchpad.", "Use letters and digits, as in buffer0.")
    if name in {setting.name for setting in fields(Environment)} | {"version"}:
        raise TargetError(f"{name} stands under [scratchpads], but is a setting.", "Move it above that heading.")
    written = _SIZE.fullmatch(size) if isinstance(size, str) else None
    count = int(written[1]) * _UNITS[written[2].lower()] if written else size
    if type(count) is not int or not 1 <= count <= MAX_SCRATCHPAD_BYTES:
        raise TargetError(
            f"the scratchpad {name} cannot have the size {size!r}.",
            'Give whole bytes, or text such as "32 KiB", up to 256 MiB.',
        )
    return count


def _check_keys(settings: Mapping[str, Any], known: list[str]) -> None:
    for key in settings:
        if key not in known:
            close = difflib.get_close_matches(key.lower(), known, 1)
            remedy = f"Did you mean {close[0]}?" if close else f"The settings are {', '.join(known)}."
            raise TargetError(f"there is no setting called {key!r}.", remedy)
