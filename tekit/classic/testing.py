"""`tvm.testing`: comparisons, and the pytest helpers that TVM's own tests are written with."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tekit.classic import targets
from tekit.runtime.nd import Device


def assert_allclose(
    actual: ArrayLike, desired: ArrayLike, rtol: float = 1e-7, atol: float = 1e-7, verbose: bool = True
) -> None:
    """NumPy's check with TVM's tolerances. The shapes must be equal too."""
    actual, desired = np.asarray(actual), np.asarray(desired)
    np.testing.assert_equal(actual.shape, desired.shape, "the shapes differ")
    np.testing.assert_allclose(actual, desired, rtol=rtol, atol=atol, verbose=verbose)


def enabled_targets() -> list[tuple[str, Device]]:
    """Each target that runs here, with its device."""
    return [(name, targets.device(name)) for name in ("llvm", "opencl") if targets.enabled(name)]


def parameter(*values: object, ids: Sequence[str] | None = None) -> object:
    """A pytest fixture that takes each of `values` in turn."""
    import pytest

    # In a class, pytest binds the fixture and so passes `self` too.
    def value(*owner: object, request: pytest.FixtureRequest) -> object:
        return request.param

    return pytest.fixture(params=values, ids=ids)(value)


def parametrize_targets(*names: Any) -> Any:
    """Run a test with each of these as `target`, and its device as `dev`. Used bare, it takes every target."""
    import pytest

    if len(names) == 1 and callable(names[0]):
        return parametrize_targets("llvm", "opencl")(names[0])

    def decorate(test: Callable[..., object]) -> Any:
        wanted = ["target", "dev"] if "dev" in inspect.signature(test).parameters else ["target"]
        cases = [
            pytest.param(*[name, targets.device(name)][: len(wanted)], id=name, marks=_needs(name)) for name in names
        ]
        return pytest.mark.parametrize(wanted, cases)(test)

    return decorate


def _needs(target: str) -> Any:
    import pytest

    return pytest.mark.skipif(not targets.enabled(target), reason=f"there is no device for {target}")


def requires_cpu(test: Callable[..., object]) -> Callable[..., object]:
    """The test itself: there always is a CPU."""
    return test


def requires_gpu(test: Callable[..., object]) -> Any:
    """Have pytest skip the test where there is no OpenCL device."""
    return _needs("opencl")(test)


def main() -> None:
    """Run the calling file's tests with pytest."""
    import pytest

    sys.exit(pytest.main([sys._getframe(1).f_code.co_filename, *sys.argv[1:]]))
