"""tekit: write a tensor expression and a schedule, and see what the compiler makes of them."""

import importlib
from typing import Any

from tekit import ir, te, tir
from tekit.api import lower
from tekit.errors import (
    ArgumentError,
    DefinitionError,
    LimitError,
    RunError,
    ScheduleError,
    TargetError,
    TekitError,
    TensorizeError,
)
from tekit.runtime.browser import IN_BROWSER as _IN_BROWSER

__version__ = "0.1.0"

# These load on first use, so that `import tekit` stays quick: name -> the module that is it, or has it.
_MODULES = {
    "nd": "tekit.runtime.nd",
    "npu": "tekit.backends.npu",
    "onnx": "tekit.onnx",
    "opencl": "tekit.backends.opencl",
    "ops": "tekit.ops",
    "tune": "tekit.tune",
    "viz": "tekit.viz",
}
_MEMBERS = {
    "Target": "tekit.runtime.target",
    "advise": "tekit.auto.advice.advising",
    "build": "tekit.backends.build",
    "explore": "tekit.viz.explorer",
    "get_num_threads": "tekit.backends.cpu",
    "load": "tekit.backends.build",
    "match": "tekit.api",
    "register_func": "tekit.runtime.externs",
    "save": "tekit.runtime.saved",
    "set_num_threads": "tekit.backends.cpu",
    "trace": "tekit.backends.sim",
    "verify": "tekit.backends.verify",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        value: Any = importlib.import_module(_MODULES[name])
    elif name in _MEMBERS:
        value = getattr(importlib.import_module(_MEMBERS[name]), name)
    else:
        raise AttributeError(f"module 'tekit' has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_MODULES, *_MEMBERS})


if _IN_BROWSER:
    importlib.import_module("tekit.viz.left_out").install()
