"""Write one stage's own loops, guards and stores. What is attached to a loop is the caller's to supply."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import cast

from tekit.dsl.tensor import Tensor
from tekit.ir import values
from tekit.ir.expr import Expr, Load, Var, variable
from tekit.ir.index import ZERO
from tekit.ir.rewrite import substituter
from tekit.ir.stmt import UNROLL_PRAGMAS, Body, Buffer, For, Let, LoopKind, Pragma, RegionRead, Stmt, Store
from tekit.ir.visit import guarded
from tekit.lowering.plan import SUNK, Loop, Plan, origin_of
from tekit.lowering.storage import Place

# Statements, and the guards that have yet to be put around them.
Guarded = tuple[Body, list[Expr]]
# For a loop: the statements to put before it, and those that its body starts with.
Attached = Callable[[Loop], tuple[Body, Body]]
Target = tuple[Buffer, tuple[Expr, ...]]


class StageWriter:
    """Turns a plan's expressions into ones on buffers, and puts statements in its loops."""

    def __init__(self, plan: Plan, places: Mapping[Tensor, Place], attached: Attached) -> None:
        self.plan, self.places, self.attached = plan, places, attached
        self.origin = plan.origin
        self.element = plan.element
        # A region that is kept for each lane or virtual thread holds, in every copy, what a reader without them needs.
        used = self.sunk_loops()
        unused = {
            loop.var: ZERO for loop in plan.outer if loop.kind in SUNK and loop.var is not None and loop not in used
        }
        self._first_copy = substituter(unused)
        self._region_reads: dict[Expr, RegionRead] = {}
        # `stored` is for expressions already in the loops' counters; `lowered` is for the definition's.
        self.stored = substituter(unused, self._load)
        self.lowered = substituter({var: self.stored(at) for var, at in plan.bindings.items()}, self._load)
        outputs = [places[tensor] for tensor in plan.stage.op.outputs]
        self.targets: list[Target] = [(place.buffer, place.indices(self.element)) for place in outputs]

    def _load(self, load: Load, element: list[Expr]) -> Expr:
        place = self.places[load.source]
        indices = tuple(map(self._first_copy, place.indices(element)))
        result = values.load(place.buffer, indices)
        if not any(at.reads for at in element) and place.holds_a_region:
            self._region_reads[result] = RegionRead(place.buffer, indices, tuple(element))
        return result

    def assign(self, targets: Sequence[Target], results: Sequence[Expr]) -> Body:
        """Store all the results, each worked out before any is written."""
        lets: list[Stmt] = []
        if len(results) > 1 and any(value.reads for value in results) and self.plan.reduction is not None:
            names = [variable(f"v{number}", value.type, "loop") for number, value in enumerate(results)]
            lets = [Let(name, value, origin=self.origin) for name, value in zip(names, results, strict=True)]
            results = names
        reads = tuple(self._region_reads.values())
        stores = [
            Store(buffer, indices, value, self.element, reads, origin=self.origin)
            for (buffer, indices), value in zip(targets, results, strict=True)
        ]
        return (*lets, *stores)

    def guard(self, body: Body, guards: Iterable[Expr]) -> Body:
        return guarded(values.all_of(map(self.stored, guards)), body, self.origin)

    def _release(self, inner: Guarded, var: Var | None) -> Guarded:
        """Place the guards that depend on `var`; the others can go further out."""
        body, guards = inner
        held = [guard for guard in guards if var in guard.free]
        return (self.guard(body, held), [guard for guard in guards if var not in guard.free]) if held else inner

    def sunk_loops(self) -> list[Loop]:
        """The virtual threads and vectors, the stage's own or around it, that its element depends on."""
        varying = frozenset().union(
            *[at.free for at in self.element], *[guard.free for guard in self.plan.spatial_guards]
        )
        return [loop for kind in SUNK for loop in self.plan.path if loop.kind == kind and loop.var in varying]

    def sink(self, inner: Guarded, as_vector: bool = True, among: Sequence[Loop] | None = None) -> Guarded:
        """Wrap stores in the sunk loops, or in those `among` some. Only the innermost can be the lanes of a vector."""
        for loop in reversed([loop for loop in self.sunk_loops() if among is None or loop in among]):
            assert loop.var is not None
            body, guards = self._release(inner, loop.var)
            kind = "vthread" if loop.kind == "vthread" else "vectorized" if as_vector else "unrolled"
            inner = (For(loop.var, loop.extent, cast(LoopKind, kind), body, origin=loop.origin),), guards
            as_vector = False
        return inner

    def nest(self, loops: Sequence[Loop], inner: Guarded, main: bool = True) -> Guarded:
        """Wrap statements in `loops`, with each guard as far out as it can go.

        Attached stages and pragmas go in the `main` nest only. No guard but the plan's `skips` goes around an attached
        stage, so that idle threads still fetch and reach barriers.
        """
        for loop in reversed(loops):
            before, first = self.attached(loop) if main else ((), ())
            if first:
                skips = [guard for guard in inner[1] if guard in self.plan.skips]
                inner = (
                    first + self.guard(inner[0], [guard for guard in inner[1] if guard not in self.plan.skips]),
                    skips,
                )
            if loop.is_written:
                assert loop.var is not None
                body, guards = self._release(inner, loop.var)
                kind = cast(LoopKind, "serial" if loop.kind == "tensorized" else loop.kind)
                inner = before + (For(loop.var, self.stored(loop.extent), kind, body, origin=loop.origin),), guards
            for pragma in reversed(loop.stage.pragmas):
                if loop.stage.follow(pragma.axis, 0) is loop.axis and (main or pragma.name in UNROLL_PRAGMAS):
                    origin = origin_of(loop.stage, (pragma.step,))
                    inner = (Pragma(pragma.name, pragma.value, inner[0], origin=origin),), inner[1]
        return inner

    def join(self, first: Guarded, second: Guarded) -> Guarded:
        """One after the other, under the guards that they share."""
        shared = dict.fromkeys(guard for guard in first[1] if guard in set(second[1]))
        parts = [
            self.guard(body, [guard for guard in guards if guard not in shared]) for body, guards in (first, second)
        ]
        return parts[0] + parts[1], list(shared)

    def update(self, targets: Sequence[Target], guards: list[Expr]) -> Guarded:
        """One step of the reduction into `targets`, under `where=` and the guards of its tails."""
        reduce = self.plan.reduction
        assert reduce is not None
        running = [values.load(buffer, indices) for buffer, indices in targets]
        step = self.assign(targets, reduce.combiner(running, [self.lowered(value) for value in reduce.source]))
        conditions = values.conjuncts(self.lowered(reduce.condition))
        # A condition that reads memory is safe only once the other guards have passed.
        step = guarded(values.all_of([each for each in conditions if each.reads]), step, self.origin)
        late = [guard for guard in self.plan.reduction_guards if guard.reads]
        early = [guard for guard in self.plan.reduction_guards + conditions if not guard.reads]
        return self.guard(step, late), list(dict.fromkeys(guards + early))

    def start(self) -> list[Expr]:
        """The values that the reduction starts from."""
        reduce = self.plan.reduction
        assert reduce is not None
        return [self.lowered(value) for value in reduce.init or reduce.combiner.identity_element]
