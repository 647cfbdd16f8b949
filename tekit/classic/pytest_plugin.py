"""`tvm.testing.plugin`: a test that takes `target` runs for each one, and `dev` is that target's device."""

from __future__ import annotations

import pytest

from tekit.classic import targets, testing
from tekit.runtime.nd import Device


@pytest.fixture(params=testing.target_names())
def target(request: pytest.FixtureRequest) -> str:
    """Each target in turn. A test is skipped for one that cannot run here."""
    name: str = request.param
    if not targets.enabled(name):
        pytest.skip(f"there is no device for {name}")
    return name


@pytest.fixture
def dev(target: str) -> Device:
    """The device of the test's target."""
    return targets.device(target)


@pytest.fixture(autouse=True)
def tvm_target_marks(request: pytest.FixtureRequest) -> None:
    """Act on `exclude_targets` and `known_failing_targets`, however the test came by its target."""
    name = str(getattr(getattr(request.node, "callspec", None), "params", {}).get("target", "")).partition(" ")[0]
    test = getattr(request.node, "function", None)
    if name in getattr(test, testing.EXCLUDED, ()):
        pytest.skip(f"the test excludes {name}")
    if name in getattr(test, testing.FAILING, ()):
        request.applymarker(pytest.mark.xfail(reason=f"the test is known to fail on {name}"))
