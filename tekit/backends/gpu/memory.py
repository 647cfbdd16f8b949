"""How a kernel holds each buffer that it uses."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tekit.backends.gpu.spelling import C_TYPES
from tekit.ir import builtins, index
from tekit.ir.dtypes import BOOL, size_of
from tekit.ir.expr import Const, Expr, Var
from tekit.ir.rewrite import Rewriter, substituter
from tekit.ir.stmt import Allocate, Body, Buffer, For, Store
from tekit.ir.visit import accessed, walk
from tekit.runtime import texture

Space = Literal["global", "image", "shared", "private", "fragment"]
ALIGNMENT = 16  # of each global array, and each shared one of fixed size


@dataclass(frozen=True, slots=True, eq=False)
class Memory:
    """One buffer, as one kernel sees it."""

    buffer: Buffer
    space: Space
    is_written: bool
    lanes: int = 1  # OpenCL declares a private array as vectors, if it is used a vector at a time

    @property
    def is_half(self) -> bool:
        """Whether elements are 16-bit floats. A thread's own are kept as floats, already rounded."""
        return self.buffer.dtype == "float16" and self.space != "private"

    @property
    def element(self) -> str:
        return "half" if self.is_half else "uchar" if self.buffer.dtype == BOOL else C_TYPES[self.buffer.dtype]

    @property
    def element_bytes(self) -> int:
        return 4 if self.element == "float" else size_of(self.buffer.dtype)

    def is_aligned(self, offset: Expr, lanes: int) -> bool:
        """Whether a vector there surely lies on its own boundary. It then takes one access, not several."""
        starts_well = self.space == "global" or (self.space == "shared" and is_fixed(self))
        on_boundary = index.floormod(offset, index.number(lanes)) is index.ZERO
        return starts_well and on_boundary and lanes * self.element_bytes <= ALIGNMENT

    def capacity(self) -> Expr:
        """Elements to declare. An index that failed its check becomes 0, so no side is ever empty."""
        count = index.product([index.maximum(n, index.ONE) for n in self.buffer.shape])
        return index.maximum(self.buffer.size, count) if self.buffer.strides else count


def plan_memory(body: Body, staged: frozenset[Buffer]) -> dict[Buffer, Memory]:
    """Each buffer of a kernel whose lanes are split. It sees a `staged` texture that it writes as a plain array."""
    read, written = accessed(body)
    own = {stmt.buffer: None for stmt in walk(body) if isinstance(stmt, Allocate)}
    plan: dict[Buffer, Memory] = {}
    for buffer in read | written | own:
        space: Space = "global"
        if buffer.scope in builtins.FRAGMENT_SCOPES:
            space = "fragment"
        elif buffer in own:
            space = "shared" if buffer.scope == "shared" else "private"
        elif texture.is_texture(buffer) and not (buffer in written and buffer in staged):
            space = "image"
        plan[buffer] = Memory(buffer, space, buffer in written)
    return plan


def vector_stores(body: Body) -> dict[Store, Var]:
    """Each store that is done on several lanes at once, with the lanes' counter."""
    loops = [stmt for stmt in walk(body) if isinstance(stmt, For) and stmt.kind == "vectorized"]
    return {store: loop.var for loop in loops for store in loop.body if isinstance(store, Store)}


def lane_substituters(lane: Var) -> list[Rewriter]:
    """For each lane of a vector, what gives an expression's value there."""
    return [substituter({lane: index.number(at)}) for at in range(lane.hi + 1)]


def needs_staging(body: Body) -> set[Buffer]:
    """The textures that a kernel cannot write directly: an image takes whole texels, and cannot be read meanwhile."""
    read, lanes = accessed(body)[0], vector_stores(body)
    stores = [stmt for stmt in walk(body) if isinstance(stmt, Store) and texture.is_texture(stmt.buffer)]
    return {store.buffer for store in stores if store.buffer in read or not _is_whole_texel(store, lanes.get(store))}


def _is_whole_texel(store: Store, lane: Var | None) -> bool:
    row, column, within = texture.position(store.buffer, store.indices)
    return lane is not None and within is lane and lane.hi == texture.LANES - 1 and lane not in row.free | column.free


def is_fixed(memory: Memory) -> bool:
    """Whether the array's size is known when the source is written."""
    return isinstance(memory.capacity(), Const)
