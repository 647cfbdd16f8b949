"""The statements of a lowered program: the whole grammar that a back end has to know.

A body is a tuple of statements. `Allocate` and `Let` last to the end of the body that holds them.
A variable or buffer may be introduced at several places, and the latest introduction is the one meant.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from operator import is_
from typing import Any, Literal, NamedTuple

from tekit.errors import Location
from tekit.ir import index
from tekit.ir.dispatch import as_html, describe
from tekit.ir.dtypes import size_of
from tekit.ir.expr import Expr, Fault, MachineForm, Var

TEXTURE_SCOPES = ("global.texture", "global.texture-weight", "global.texture-nhwc")
UNROLL_PRAGMAS = ("auto_unroll_max_step", "unroll_explicit")


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Buffer:
    """Memory for a tensor, or for the region of it that is needed at one time. Its shape holds only sizes."""

    name: str
    dtype: str
    shape: tuple[Expr, ...]
    scope: str = "global"
    strides: tuple[Expr, ...] = ()  # in elements; () when row-major without gaps
    tensor: Any = None  # the tensor that it holds, if any

    @property
    def steps(self) -> tuple[Expr, ...]:
        """The stride of each dimension, whether stated or not."""
        return self.strides or compact_strides(self.shape)

    @property
    def size(self) -> Expr:
        """Elements from the first to past the last, gaps included."""
        return index.mul(self.shape[0], self.strides[0]) if self.strides else index.product(self.shape)

    @property
    def bytes(self) -> Expr:
        return index.scale(self.size, size_of(self.dtype))

    def offset(self, indices: tuple[Expr, ...]) -> Expr:
        """How many elements after the first the one at `indices` lies."""
        if len(indices) != len(self.shape) or (len(indices) == 1 and not self.strides):
            return indices[0]
        return index.combine([(index.mul(at, step), 1) for at, step in zip(indices, self.steps, strict=True)])

    def __repr__(self) -> str:
        return f"{self.name}: {self.dtype}[{', '.join(map(str, self.shape))}]"


def compact_strides(shape: tuple[Expr, ...]) -> tuple[Expr, ...]:
    """Row-major strides."""
    strides: list[Expr] = [index.ONE]
    for extent in shape[:0:-1]:
        strides.append(index.mul(strides[-1], extent))
    return tuple(strides[::-1]) if shape else ()


class Footprint(NamedTuple):
    """What one scalar or vector access touches: for each of `steps`, the element at offset `base + start + step`."""

    buffer: Buffer
    base: Expr
    start: int
    steps: tuple[int, ...]

    @property
    def is_in_range(self) -> bool:
        """Whether it lies in its buffer whatever the variables are."""
        first = self.base.lo + self.start + min(self.steps)
        last = self.base.hi + self.start + max(self.steps)
        return bool(first >= 0 and last < self.buffer.size.lo)


@dataclass(frozen=True, slots=True, eq=False)
class Origin:
    """Where a statement came from: its stage, the schedule's steps that shaped it, and the user's line."""

    stage: str = ""
    steps: tuple[Any, ...] = ()
    location: Location | None = None  # of the latest step, else of the definition or the hand-written statement
    axis: Any = None  # for a loop, the schedule's axis


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Stmt:
    _: KW_ONLY
    origin: Origin = Origin()

    def __repr__(self) -> str:
        return describe(self)


Body = tuple[Stmt, ...]

# unrolled and vthread: to be written out by a back end's `unroll` pass.
# vectorized: constant extent; holds only Store, Let and If, and no iteration depends on another.
LoopKind = Literal["serial", "parallel", "vectorized", "unrolled", "vthread"]
UNROLLED_KINDS = ("unrolled", "vthread")


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class For(Stmt):
    """`var` counts from 0 to below `extent`, which is evaluated once and may be negative."""

    var: Var
    extent: Expr
    kind: LoopKind
    body: Body
    registers: tuple[Footprint, ...] = ()  # elements that are loaded before the loop, and stored after it


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class While(Stmt):
    condition: Expr
    body: Body


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class If(Stmt):
    condition: Expr
    body: Body
    otherwise: Body = ()


class RegionRead(NamedTuple):
    """A load from a buffer that holds a region, with the element of the whole tensor that it gets."""

    buffer: Buffer
    indices: tuple[Expr, ...]
    element: tuple[Expr, ...]


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Store(Stmt):
    """Write one element. Indices are as a `Load`'s."""

    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr
    element: tuple[Expr, ...] = ()  # its place in the whole tensor, when the buffer holds only a region
    region_reads: tuple[RegionRead, ...] = ()  # the same for the loads in `value`. Only views and counts use these two.

    def element_at(self, buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Expr, ...] | None:
        """The place in the whole tensor of an element that it writes or reads, if that is recorded."""
        for read in RegionRead(self.buffer, self.indices, self.element), *self.region_reads:
            if read.buffer is buffer and len(read.indices) == len(indices) and all(map(is_, read.indices, indices)):
                return read.element or None
        return None


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Let(Stmt):
    var: Var
    value: Expr


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Allocate(Stmt):
    """Unwritten memory, private to this iteration. In a kernel, "shared" is a block's and all else a thread's."""

    buffer: Buffer
    reuses: Buffer | None = None  # a dead buffer, whose memory this one takes over


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Evaluate(Stmt):
    """Run an expression, a `Call`, for its effect."""

    value: Expr


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Prefetch(Stmt):
    """A hint to the cache. The indices may be out of range."""

    buffer: Buffer
    indices: tuple[Expr, ...]


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Barrier(Stmt):
    """Every thread of a block waits here, and then sees what the others wrote to any memory."""


@dataclass(frozen=True, slots=True, eq=False)
class Thread:
    """One side of a kernel's grid."""

    tag: str  # "blockIdx.x" to "threadIdx.z"
    var: Var
    extent: Expr
    origin: Origin = Origin()

    @property
    def is_block(self) -> bool:
        return self.tag.startswith("blockIdx")


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Kernel(Stmt):
    """One launch: every thread of every block runs `body`. It stands at the top, or in loops that the host runs."""

    name: str
    threads: tuple[Thread, ...]
    body: Body


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Intrinsic(Stmt):
    """`body` is a tensor or copy intrinsic's, standing in for loops."""

    name: str
    body: Body
    form: MachineForm | None = None  # an instruction that the CPU may use for the arithmetic in `body`


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Subroutine(Intrinsic):
    """A named body that runs in place, as an intrinsic's does, and that is compiled as a function of its own."""


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Pragma(Stmt):
    """An annotation for a pass to act on and remove. None reaches a back end."""

    name: str
    value: Any
    body: Body


@dataclass(frozen=True, slots=True, eq=False)
class Requirement:
    """A condition on sizes that each call checks before it runs."""

    condition: Expr
    fault: Fault


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Program:
    """A lowered function. Its symbolic sizes come from its scalar parameters and its buffers' shapes."""

    name: str
    params: tuple[Buffer | Var, ...]
    body: Body
    requirements: tuple[Requirement, ...] = ()
    passes: tuple[tuple[str, Program], ...] = ()  # the program after each pass
    index_names: Mapping[Expr, str] = field(default_factory=dict)  # the axis that an index stands for, to print it by

    def __repr__(self) -> str:
        return describe(self)

    def _repr_html_(self) -> str | None:
        return as_html(self)
