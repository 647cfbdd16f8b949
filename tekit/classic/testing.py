"""`tvm.testing`: comparisons, and the pytest helpers that TVM's own tests are written with."""

from __future__ import annotations

import copy
import functools
import importlib.util
import inspect
import itertools
import os
import pickle
import platform
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import tekit
from tekit.classic import libraries, targets
from tekit.classic.keywords import only
from tekit.errors import ArgumentError
from tekit.runtime.nd import Device

Test = Callable[..., object]

PLUGIN = "tekit.classic.pytest_plugin"
EXCLUDED, FAILING = "tvm_excluded_targets", "tvm_known_failing_targets"  # attributes of a test, for the plugin
_serial = itertools.count()


def assert_allclose(
    actual: ArrayLike, desired: ArrayLike, rtol: float = 1e-7, atol: float = 1e-7, verbose: bool = True
) -> None:
    """NumPy's check with TVM's tolerances. The shapes must be equal too."""
    actual, desired = np.asarray(actual), np.asarray(desired)
    np.testing.assert_equal(actual.shape, desired.shape, "the shapes differ")
    np.testing.assert_allclose(actual, desired, rtol=rtol, atol=atol, verbose=verbose)


def target_names() -> list[str]:
    """The targets to test on: those in TVM_TEST_TARGETS, with semicolons between them, or the CPU and the GPU."""
    listed = [name.strip() for name in os.environ.get("TVM_TEST_TARGETS", "").split(";") if name.strip()]
    return list(dict.fromkeys(listed)) or ["llvm", "opencl"]


def enabled_targets() -> list[tuple[str, Device]]:
    """Each target that runs here, with its device."""
    return [(name, targets.device(name)) for name in target_names() if targets.enabled(name)]


def parameter(*values: object, ids: Sequence[str] | None = None, by_dict: Mapping[str, object] | None = None) -> object:
    """A pytest fixture that takes each of `values` in turn, or each of `by_dict`'s under its key."""
    import pytest

    if by_dict is not None:
        if values or ids:
            raise ArgumentError("`by_dict` gives both the values and their ids.", "Leave the others out.")
        values, ids = tuple(by_dict.values()), list(by_dict)

    # In a class, pytest binds the fixture and so passes `self` too.
    def value(*owner: object, request: pytest.FixtureRequest) -> object:
        return request.param

    return pytest.fixture(params=values, ids=ids)(value)


def parameters(*value_sets: Sequence[object], ids: Sequence[str] | None = None) -> list[object]:
    """Fixtures that change together: `rows, columns = parameters((2, 3), (5, 7))` makes two tests, not four."""
    import pytest

    if len({len(values) for values in value_sets}) != 1:
        raise ArgumentError("each set of parameters must have the same length.", "Write parameters((2, 3), (5, 7)).")
    # They share one more fixture, which pytest finds beside them in the calling module or class.
    shared = f"parameter_set_{next(_serial)}"
    labels = ids or ["-".join(map(str, values)) for values in value_sets]
    sys._getframe(1).f_locals[shared] = parameter(*value_sets, ids=labels)

    def column(number: int) -> object:
        def value(*owner: object, **fixtures: Sequence[object]) -> object:
            return fixtures[shared][number]

        takes = [inspect.Parameter("owner", inspect.Parameter.VAR_POSITIONAL)]
        takes.append(inspect.Parameter(shared, inspect.Parameter.KEYWORD_ONLY))
        value.__signature__ = inspect.Signature(takes)  # type: ignore[attr-defined]
        return pytest.fixture(value)

    return [column(number) for number in range(len(value_sets[0]))]


def fixture(func: Test | None = None, *, cache_return_value: bool = False) -> Any:
    """A pytest fixture. If cached, it runs once for each set of arguments, and each test gets a copy of the result."""
    import pytest

    if func is None:
        return functools.partial(fixture, cache_return_value=cache_return_value)
    return pytest.fixture(_remembering(func) if cache_return_value else func)


def memoize(key: str, save_at_exit: bool = False) -> Callable[[Test], Test]:
    """Remember a function's results until Python ends. `key` would name a file of pickles, which tekit never keeps."""
    only("memoize", "save_at_exit", save_at_exit, False)
    return _remembering


def _remembering(function: Test) -> Test:
    results: dict[object, object] = {}

    @functools.wraps(function)
    def remembered(*args: object, **named: object) -> object:
        key = (*named, *map(_as_key, [*args, *named.values()]))
        if key not in results:
            results[key] = function(*args, **named)
        return copy.deepcopy(results[key])

    return remembered


def _as_key(value: object) -> object:
    if isinstance(value, tuple | list):
        return type(value), *map(_as_key, value)
    return (type(value), value) if isinstance(value, Hashable) else pickle.dumps(value)


def parametrize_targets(*names: Any) -> Any:
    """Run a test with each of these as `target`, and its device as `dev`. Used bare, it takes every target."""
    import pytest

    if len(names) == 1 and callable(names[0]):
        return parametrize_targets(*target_names())(names[0])

    def decorate(test: Test) -> Any:
        wanted = ["target", "dev"] if "dev" in inspect.signature(test).parameters else ["target"]
        cases = [
            pytest.param(*[name, targets.device(name)][: len(wanted)], id=str(name), marks=_device_for(name).marks())
            for name in names
        ]
        return pytest.mark.parametrize(wanted, cases)(test)

    return decorate


def _noting(attribute: str) -> Callable[..., Callable[[Test], Test]]:
    def note(*kinds: str) -> Callable[[Test], Test]:
        def decorate(test: Test) -> Test:
            setattr(test, attribute, (*getattr(test, attribute, ()), *kinds))
            return test

        return decorate

    return note


exclude_targets, known_failing_targets = _noting(EXCLUDED), _noting(FAILING)


@dataclass(frozen=True)
class Requirement:
    """A decorator that has pytest skip a test where something is lacking."""

    lack: str
    is_met: Callable[[], bool]

    def marks(self) -> list[Any]:
        """The same, for `pytest.param(..., marks=...)`."""
        import pytest

        return [pytest.mark.skipif(not self.is_met(), reason=self.lack)]

    def __call__(self, test: Test | None = None) -> Any:
        if test is None:
            return self
        return test if self.is_met() else self.marks()[0](test)


def _device_for(target: targets.Spelling) -> Requirement:
    return Requirement(f"there is no device for {target}", lambda: targets.enabled(target))


requires_cpu, requires_gpu = _device_for("llvm"), _device_for("opencl")
requires_absent = Requirement("tekit lacks this library, device or kind of instruction", lambda: False)
requires_x86 = Requirement("this is not an x86 machine", lambda: platform.machine() in ("x86_64", "AMD64"))
requires_aarch64 = Requirement("this is not an Arm machine", lambda: platform.machine().lower() in ("aarch64", "arm64"))


def requires_package(*packages: str) -> Requirement:
    """Skip a test unless these can be imported."""

    def are_installed() -> bool:
        return all(importlib.util.find_spec(name.partition(".")[0]) for name in packages)

    return Requirement(f"it needs {', '.join(packages)}", are_installed)


def requires_cuda_compute_version(major_version: int, minor_version: int = 0) -> Requirement:
    """Skip a test unless the device stands for a GPU of at least this version."""
    is_enough = libraries.parse_compute_version(tekit.opencl.device().compute_version) >= (major_version, minor_version)
    return requires_gpu if is_enough else requires_absent


def main() -> None:
    """Run the calling file's tests with pytest."""
    import pytest

    sys.exit(pytest.main(["-p", PLUGIN, sys._getframe(1).f_code.co_filename, *sys.argv[1:]]))
