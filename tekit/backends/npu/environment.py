"""One NPU's configuration, from defaults or a TOML file. It is also the target that `build` takes."""

from __future__ import annotations

import difflib
import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from tekit.backends.npu import instructions
from tekit.backends.npu.function import NpuFunction
from tekit.backends.npu.hardware import NpuHardware
from tekit.dsl.intrinsics import TensorIntrin
from tekit.errors import TargetError
from tekit.ir.stmt import Program

FORMAT_VERSION = 1
MAX_FILE_BYTES = 1 << 20


@dataclass(frozen=True, eq=False)
class Environment(NpuHardware):
    """An NPU to build for: `tekit.build(s, args, npu.Environment())`.

    `scratchpads` gives bytes by name, in addition to or in place of the default ones; each is the scope
    "npu.<name>". A latency is the cycles from an instruction's last issue slot until its result can be read.
    """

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
            cause = "it is not UTF-8 text."
            remedy = "Save it as UTF-8, as TOML requires."
        except tomllib.TOMLDecodeError as error:
            cause = f"it is not TOML: {error}."
            remedy = 'Write one `key = value` a line, with text in "straight quotes".'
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


def _check_keys(settings: Mapping[str, object], known: list[str]) -> None:
    for key in settings:
        if key not in known:
            close = difflib.get_close_matches(key.lower(), known, 1)
            remedy = f"Did you mean {close[0]}?" if close else f"The settings are {', '.join(known)}."
            raise TargetError(f"there is no setting called {key!r}.", remedy)
