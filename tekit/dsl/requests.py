"""What a schedule has asked of a stage, beside the shape of its loops. Each request remembers the step that made it.

Its axis may be split or fused later. `split` and `fuse` then hand an annotation on to the new loops. The other
requests keep the old axis, and lowering asks `Stage.follow` which loop it became.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from tekit.dsl.axes import IterVar
from tekit.dsl.intrinsics import TensorIntrin
from tekit.dsl.steps import Step
from tekit.dsl.tensor import Tensor
from tekit.ir.expr import Expr

AnnotationKind = Literal["parallel", "vectorized", "unrolled", "vthread", "thread", "tensorized"]
Parent = TypeVar("Parent")


@dataclass(frozen=True, slots=True, eq=False)
class Annotation:
    """How a loop runs. A loop has at most one, so what must combine with these needs a request of its own."""

    kind: AnnotationKind
    step: Step
    thread: IterVar | None = None  # for "thread" and "vthread"
    intrinsic: TensorIntrin | None = None  # for "tensorized"

    @property
    def owner(self) -> IterVar | TensorIntrin | None:
        """The thread or the intrinsic that the loop is given to, after which its extent is fixed."""
        return self.intrinsic if self.thread is None else self.thread

    @property
    def tag(self) -> str:
        """The thread's, such as "threadIdx.x", or "" for a loop that is bound to none."""
        return "" if self.thread is None else self.thread.thread_tag


@dataclass(frozen=True, slots=True, eq=False)
class Attachment(Generic[Parent]):
    """From `compute_at`: the stage is computed inside the loop `axis` of the stage `parent`."""

    parent: Parent
    axis: IterVar
    step: Step


@dataclass(frozen=True, slots=True, eq=False)
class StorageLevel(Generic[Parent]):
    """From `store_at`: the stage's memory lasts for a step of the loop at `site`, or with None for the whole run."""

    site: Attachment[Parent] | None
    step: Step
    is_rolling: bool = False  # from `rolling_buffer`: it lasts for as long as the loops around it are serial


@dataclass(frozen=True, slots=True, eq=False)
class Alignment:
    """From `storage_align`: a stride is padded until `stride % factor == offset % factor`."""

    factor: int
    offset: int
    step: Step


@dataclass(frozen=True, slots=True, eq=False)
class PragmaRequest:
    axis: IterVar
    name: str
    value: object
    step: Step


@dataclass(frozen=True, slots=True, eq=False)
class PrefetchRequest:
    axis: IterVar
    tensor: Tensor
    offset: int  # in steps of the loop
    step: Step


@dataclass(frozen=True, slots=True, eq=False)
class StorePredicate:
    condition: Expr
    step: Step
