"""Walk an intrinsic's compute body and a stage's together, commuting operands, to pair their reads and scalars."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace

from tekit.ir import index, values
from tekit.ir.dtypes import INDEX
from tekit.ir.expr import Cast, Checked, Const, Expr, Load, Op, Select, Var
from tekit.ir.operators import OPERATORS
from tekit.ir.rewrite import rebuild, substitute

_MAX_STEPS = 5_000  # long chains of commuting operators could be paired in exponentially many ways


@dataclass(frozen=True, slots=True, eq=False)
class Pairing:
    """What has been paired so far."""

    reads: tuple[tuple[Load, Load], ...] = ()  # the intrinsic's, then the stage's
    scalars: Mapping[Var, Expr] = field(default_factory=dict)
    nodes: int = 0


class Comparison:
    """The ways in which two bodies are the same. If there is none, `difference` is where the best attempt stopped."""

    def __init__(self, parameters: Set[Var], lanes: Set[Var]) -> None:
        self.parameters, self.lanes = parameters, lanes
        self.difference: tuple[Expr, Expr] | None = None
        self._furthest = -1
        self._steps = 0

    def all(
        self, wanted: Sequence[Expr], actual: Sequence[Expr], so_far: Pairing
    ) -> Iterator[tuple[list[Expr], Pairing]]:
        """Each way to pair two lists, with the stage's expressions in the intrinsic's operand order."""
        if not wanted:
            yield [], so_far
            return
        for first, pairing in self.one(wanted[0], actual[0], so_far):
            for rest, result in self.all(wanted[1:], actual[1:], pairing):
                yield [first, *rest], result

    def one(self, wanted: Expr, actual: Expr, so_far: Pairing) -> Iterator[tuple[Expr, Pairing]]:
        self._steps += 1
        if self._steps > _MAX_STEPS:
            return
        if isinstance(actual, Checked):  # a divisor: the intrinsic's own division is checked in its turn
            actual = actual.args[0]
        further = replace(so_far, nodes=so_far.nodes + 1)
        if wanted.type == actual.type:
            if (scalars := self._scalars(wanted, actual, so_far.scalars)) is not None:
                yield actual, replace(further, scalars=scalars)
                return
            if isinstance(wanted, Load) and isinstance(actual, Load):
                if all(actual.source is theirs.source for mine, theirs in so_far.reads if mine.source is wanted.source):
                    yield actual, replace(further, reads=(*so_far.reads, (wanted, actual)))
                    return
            elif _same_kind(wanted, actual):
                commutes = isinstance(actual, Op) and OPERATORS[actual.name].commutes and actual.type != INDEX
                for args in (actual.args, actual.args[::-1])[: 1 + commutes]:
                    for aligned, pairing in self.all(wanted.args, args, further):
                        yield rebuild(actual, aligned), pairing
                return
        if so_far.nodes > self._furthest:
            self._furthest, self.difference = so_far.nodes, (actual, wanted)

    def _scalars(self, wanted: Expr, actual: Expr, known: Mapping[Var, Expr]) -> Mapping[Var, Expr] | None:
        """Values for the parameters that make a part which reads no operand equal to the stage's."""
        if wanted.reads:
            return None
        unknown = [var for var in wanted.free if var in self.parameters and var not in known]
        if len(unknown) != 1:
            return known if not unknown and substitute(wanted, known) is actual else None
        (parameter,) = unknown
        value = actual
        if isinstance(wanted, Cast):
            value = actual.args[0] if isinstance(actual, Cast) else actual
            wanted_inside = wanted.args[0]
            value = values.cast(value, wanted_inside.type) if isinstance(value, Const) else value
        else:
            wanted_inside = wanted
        if wanted_inside.type == INDEX == value.type:
            value = index.sub(value, substitute(wanted_inside, {**known, parameter: index.ZERO}))
        found = {**known, parameter: value}
        fits = value.type == parameter.type and value.free.isdisjoint(self.lanes)
        return found if fits and substitute(wanted, found) is actual else None


def _same_kind(a: Expr, b: Expr) -> bool:
    if isinstance(a, Op) and isinstance(b, Op):
        return a.name == b.name
    return type(a) is type(b) and isinstance(a, Cast | Select)
