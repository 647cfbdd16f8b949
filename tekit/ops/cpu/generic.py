from __future__ import annotations

from typing import Any

from tekit.ops.scheduling import rule
from tekit.te import Schedule, Tensor


@rule("cpu", "*")
def any_stage(s: Schedule, cfg: Any, result: Tensor, last: Tensor) -> None:
    """Leave the plain loops."""
