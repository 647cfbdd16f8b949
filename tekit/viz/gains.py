"""What a pass did to one program, in numbers. Each is a count in the text of the IR, not of what runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from tekit.ir.expr import Call, Checked, Const, Expr, Load, Native, Op, Select
from tekit.ir.rewrite import nodes
from tekit.ir.stmt import UNROLLED_KINDS, Allocate, Body, For, If, Kernel, Let, Program, Stmt, Store, Subroutine
from tekit.ir.visit import children, expressions, walk
from tekit.viz.markup import bytes_text

Measure = Callable[[Program], int | str]


def _statements(kind: type[Stmt]) -> Measure:
    return lambda program: sum(isinstance(stmt, kind) for stmt in walk(program))


def _nodes(program: Program) -> list[Expr]:
    """The nodes of each statement in turn. One that a statement uses twice is worked out once, so it counts once."""
    return [node for stmt in walk(program) for node in nodes(expressions(stmt))]


def _loops(program: Program) -> list[For]:
    return [stmt for stmt in walk(program) if isinstance(stmt, For)]


def _lanes(program: Program) -> str:
    widths = {loop.extent.hi for loop in _loops(program) if loop.kind == "vectorized"}
    return ", ".join(map(str, sorted(widths, reverse=True))) or "none"


def _unguarded_stores(body: Body, is_guarded: bool = False) -> Iterator[Store]:
    """Those with no `if` around them in their innermost loop. An unrolled or vectorized one does not count."""
    for stmt in body:
        if isinstance(stmt, Store) and not is_guarded:
            yield stmt
        is_true_loop = isinstance(stmt, For) and stmt.kind in ("serial", "parallel")
        yield from _unguarded_stores(children(stmt), isinstance(stmt, If) or (is_guarded and not is_true_loop))


def _untested_stores(program: Program) -> int:
    """Those with no guard, and no choice such as padding's `A[w - 1] if 1 <= w else 0`."""
    values = [store.value for store in _unguarded_stores(program.body)]
    return sum(not any(isinstance(node, Select) for node in nodes([value])) for value in values)


def _guarded_vectors(program: Program) -> int:
    vectors = [loop for loop in _loops(program) if loop.kind == "vectorized"]
    return sum(any(isinstance(stmt, If) for stmt in walk(vector.body)) for vector in vectors)


def _unflattened(program: Program) -> int:
    stores = sum(isinstance(stmt, Store) and len(stmt.indices) > 1 for stmt in walk(program))
    return stores + sum(isinstance(node, Load) and len(node.args) > 1 for node in _nodes(program))


def _reuses(program: Program) -> list[tuple[Expr, Expr]]:
    """The bytes of each buffer that takes over another's memory, and of that other."""
    allocations = [stmt for stmt in walk(program) if isinstance(stmt, Allocate)]
    return [(each.buffer.bytes, each.reuses.bytes) for each in allocations if each.reuses]


def _bytes_reused(program: Program) -> str:
    pairs = _reuses(program)
    if not all(isinstance(size, Const) for pair in pairs for size in pair):
        return "set by the sizes"
    return bytes_text(sum(min(new.hi, old.hi) for new, old in pairs))


def _in_registers(program: Program, vectors: bool) -> int:
    """The most that any one loop holds."""
    counts = [sum((len(held.steps) > 1) == vectors for held in loop.registers) for loop in _loops(program)]
    return max(counts, default=0)


_MEASURES: dict[str, Measure] = {
    "loops": _statements(For),
    "stores in all": _statements(Store),
    "guards": _statements(If),
    "functions": _statements(Subroutine),
    "kernels": _statements(Kernel),
    "named values": _statements(Let),
    "unrolled loops": lambda program: sum(loop.kind in UNROLLED_KINDS for loop in _loops(program)),
    "lanes in a vector": _lanes,
    "vectors with a guard inside": _guarded_vectors,
    "stores with no test in their loop": _untested_stores,
    "accesses with several indices": _unflattened,
    "fused multiply-adds": lambda program: sum(isinstance(each, Op) and each.name == "fma" for each in _nodes(program)),
    "checked indices": lambda program: sum(isinstance(node, Checked) for node in _nodes(program)),
    "calls": lambda program: sum(isinstance(node, Call) for node in _nodes(program)),
    "instructions selected": lambda program: sum(isinstance(node, Native) for node in _nodes(program)),
    "buffers that reuse memory": lambda program: len(_reuses(program)),
    "memory reused": _bytes_reused,
    "vectors in registers at once": lambda program: _in_registers(program, vectors=True),
    "scalars in registers at once": lambda program: _in_registers(program, vectors=False),
}

# The measures that tell most about each pass. Any other, such as a person's own, gets `_GENERAL`.
_GENERAL = ("loops", "guards", "stores in all")
TELLING = {
    "check intrinsics": ("checked indices",),
    "unroll pragmas": ("unrolled loops", "stores in all"),
    "outline": ("functions",),
    "split host and device": ("kernels",),
    "reuse memory": ("buffers that reuse memory", "memory reused"),
    "fuse multiply-adds": ("fused multiply-adds",),
    "select instructions": ("instructions selected",),
    "trim loops": ("guards",),
    "spread prefetches": ("loops",),
    "emulate tensor cores": ("calls", "loops"),
    "emulate shuffles": ("calls", "stores in all"),
    "unroll short loops": ("unrolled loops",),
    "strip-mine vectors": ("lanes in a vector",),
    "partition loops": ("stores with no test in their loop", "stores in all"),
    "flatten": ("accesses with several indices",),
    "unroll": ("unrolled loops", "guards", "stores in all"),
    "narrow vectors": ("vectors with a guard inside", "lanes in a vector"),
    "distribute vectors": ("vectors with a guard inside", "stores in all"),
    "hoist invariants": ("named values",),
    "promote to registers": ("vectors in registers at once", "scalars in registers at once"),
    "copies to DMA": ("loops", "calls"),
}


def gains(name: str, before: Program, after: Program) -> list[tuple[str, str]]:
    """What the pass called `name` changed, as in `("2 → 0", "guards")`."""
    found = []
    for caption in TELLING.get(name, _GENERAL):
        old, new = _MEASURES[caption](before), _MEASURES[caption](after)
        if old != new:
            found.append((f"{old} → {new}", caption))
    return found
