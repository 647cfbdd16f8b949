"""Keep a built function or network in a file, and build it again later or elsewhere.

The file is JSON: the lowered program and any constants, but no machine code and nothing that Python would run.
"""

from __future__ import annotations

import base64
import hashlib
import json
import operator
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tekit.errors import ArgumentError, DefinitionError
from tekit.files import write_atomically
from tekit.ir import dtypes
from tekit.ir.depth import recursive
from tekit.ir.stmt import Program
from tekit.runtime import program_json
from tekit.runtime.executor import Executor, Place
from tekit.runtime.function import Function
from tekit.runtime.target import Target

FORMAT, VERSION = "tekit function", 2
NETWORK_FORMAT = "tekit network"  # its programs are a function's, so the two share their versions
_AGAIN = "Build the function from its schedule, and save it again."


@recursive
def save(function: Function | Executor, path: str | os.PathLike[str]) -> None:
    """Write a built function or a network, with its constants, to a file that `tekit.load` reads.

    A function that it calls through `call_extern` is not saved: register that again before loading.
    """
    if isinstance(function, Executor):
        format, content = NETWORK_FORMAT, _network_content(function)
    elif isinstance(getattr(function, "program", None), Program):
        format, content = FORMAT, _content(function)
    else:
        raise ArgumentError(f"only a built function can be saved, not {function!r:.60}.", "Call tekit.build first.")
    text = json.dumps({"format": format, "version": VERSION, "sha256": checksum(content), "content": content})
    write_atomically(path, text + "\n")


def _content(function: Function) -> dict[str, object]:
    return {
        "target": function.target.name if isinstance(function.target, Target) else None,
        "program": program_json.encode(function.program),
        "constants": [_encoded(array.numpy()) for array in function.constants],
    }


def _network_content(network: Executor) -> dict[str, object]:
    return {
        "target": network.target.name,
        "inputs": list(network.inputs.items()),
        "outputs": list(network.outputs.items()),
        "steps": [{"function": _content(function), "arguments": arguments} for function, arguments in network.steps],
    }


class Saved(NamedTuple):
    program: Program
    target: str | None  # None for an accelerator
    constants: list[NDArray[np.generic]]


class SavedNetwork(NamedTuple):
    inputs: dict[str, Place]
    outputs: dict[str, Place]
    steps: list[tuple[Saved, tuple[Place, ...]]]
    target: str


@recursive
def read_saved(path: str | os.PathLike[str]) -> Saved | SavedNetwork:
    """What `save` wrote. Its indices get a bounds check afresh, so no file can make a program leave its arrays."""
    format, version, content = _read(path)
    with _checking(path):
        if format == FORMAT:
            return _function(content, version)
        inputs, outputs = ({str(name): _place(*at) for name, at in content[side]} for side in ("inputs", "outputs"))
        steps = [
            (_function(step["function"], version), tuple([_place(*at) for at in step["arguments"]]))
            for step in content["steps"]
        ]
        return SavedNetwork(inputs, outputs, steps, content["target"])


@contextmanager
def _checking(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError, DefinitionError) as error:
        reason = error.cause if isinstance(error, DefinitionError) else str(error)
        raise ArgumentError(f"{path} is not a sound program: {reason.rstrip('.')}.", _AGAIN) from error


def _function(content: Any, version: int) -> Saved:
    program = program_json.made_safe(program_json.decode(content["program"], version))
    return Saved(program, content["target"], [_decoded(**entry) for entry in content["constants"]])


def _place(block: int, shape: list[int], dtype: str) -> Place:
    if min(shape, default=0) < 0:
        raise ValueError(f"an array has the shape {shape}")
    return Place(operator.index(block), tuple(map(operator.index, shape)), dtypes.parse(dtype))


def checksum(content: object) -> str:
    """A digest that changes with any value, and not with the file's spacing or line ends."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _read(path: str | os.PathLike[str]) -> tuple[str, int, Any]:
    try:
        whole = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise ArgumentError(f"cannot read {path}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise ArgumentError(
            f"{path} is cut short, or was not saved by tekit: it is not JSON. A library made by TVM cannot be loaded.",
            _AGAIN,
        ) from None
    if not isinstance(whole, dict) or whole.get("format") not in (FORMAT, NETWORK_FORMAT):
        raise ArgumentError(f"{path} is JSON, but not a function that tekit saved.", _AGAIN)
    if whole.get("version") not in range(1, VERSION + 1):
        raise ArgumentError(
            f"{path} is in version {whole.get('version')!r:.20} of the format, "
            f"and this tekit reads versions up to {VERSION}.",
            "Upgrade tekit, or save the function again with this one.",
        )
    if whole.get("sha256") != checksum(whole.get("content")):
        raise ArgumentError(f"{path} has been damaged or edited since it was saved.", _AGAIN)
    return whole["format"], whole["version"], whole["content"]


def _encoded(array: NDArray[np.generic]) -> dict[str, object]:
    data = array.astype(array.dtype.newbyteorder("<")).tobytes()
    return {"dtype": array.dtype.name, "shape": list(array.shape), "data": base64.b64encode(data).decode()}


def _decoded(dtype: str, shape: list[int], data: str) -> NDArray[np.generic]:
    little_endian = np.dtype(dtypes.parse(dtype)).newbyteorder("<")
    return np.frombuffer(base64.b64decode(data, validate=True), little_endian).reshape(shape)
