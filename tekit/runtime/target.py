"""Which back end a program is built for, and the limits that a schedule may ask about."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from tekit.errors import TargetError

KINDS = ("cpu", "numba", "opencl", "sim")


class Kind(NamedTuple):
    """A back end, by the name of its package."""

    name: str


_entered: ContextVar[tuple[Target, ...]] = ContextVar("targets", default=())


@dataclass(frozen=True)
class Target:
    """ "cpu", "numba", "opencl" or "sim". Inside `with Target("sim"):`, templates find it as `Target.current()`."""

    name: str = "cpu"
    _: KW_ONLY
    model: str = "unknown"  # a label for tuning logs
    max_num_threads: int = 256  # what a schedule may put in one block on any GPU
    thread_warp_size: int = 32

    def __post_init__(self) -> None:
        if self.name not in KINDS:
            raise TargetError(
                f"{self.name!r:.60} is not a target.",
                'Use "cpu", "numba", "opencl", "sim" or an npu.Environment. With `import tekit.classic`, '
                'tvm.build also takes TVM\'s names, such as "llvm" and "cuda".',
            )

    @staticmethod
    def of(target: Target | str | None) -> Target:
        """A target from itself or its name. None means the current one, or else the CPU."""
        if target is None:
            return Target.current() or Target()
        return target if isinstance(target, Target) else Target(target)

    @staticmethod
    def current(allow_none: bool = True) -> Target | None:
        """The target of the innermost `with` block."""
        entered = _entered.get()
        if not entered and not allow_none:
            raise TargetError("there is no current target.", 'Run this inside `with tekit.Target("cpu"):`.')
        return entered[-1] if entered else None

    @property
    def kind(self) -> Kind:
        return Kind(self.name)

    def __enter__(self) -> Target:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *error: object) -> None:
        _entered.set(_entered.get()[:-1])

    def __str__(self) -> str:
        return self.name
