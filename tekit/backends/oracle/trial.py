"""A trial: inputs for a definition, and the results that any schedule of it must give."""

from __future__ import annotations

import hashlib
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tekit.backends.oracle.inputs import CAUTIONS, STYLES, find_uses, telling_array
from tekit.backends.oracle.rounding import Value
from tekit.backends.oracle.sizes import by_key, choose_sizes, read_given, rules_of, variables_of
from tekit.backends.oracle.stages import placeholders, rubbish, shape_of, work_out
from tekit.backends.sizes import Sizes
from tekit.dsl.extern import ExternOp
from tekit.dsl.scan import ScanOp
from tekit.dsl.tensor import Operation, PlaceholderOp, Tensor, upstream
from tekit.errors import ArgumentError, RunError
from tekit.ir.dtypes import FLOATS
from tekit.ir.expr import Const, Expr, Load, Op, Reduce, Sum, Var
from tekit.ir.stmt import Requirement

_REMEMBERED_BYTES = 256 << 20
_REMEMBERED_TRIALS = 64
# Each run of a template makes new tensors with the same meaning, so trials are remembered by that meaning.
_remembered: dict[str, tuple[list[Any], list[Value]]] = {}
_remembering = threading.Lock()


@dataclass(frozen=True, eq=False)
class Trial:
    """The arrays here are shared between trials, so leave them as they are: `arguments` makes copies."""

    inputs: dict[Tensor, Any]
    sizes: Sizes
    expected: dict[Tensor, Value]

    def arguments(self, args: Sequence[Any]) -> list[Any]:
        """What to call a function of `args` with. The outputs are full of rubbish."""
        return [self._argument(arg) for arg in args]

    def _argument(self, arg: Any) -> Any:
        if isinstance(arg, Var):
            return self.sizes[arg]
        if arg in self.inputs:
            return self.inputs[arg].copy()
        wanted = self.expected[arg].data
        return np.asarray(~wanted) if arg.dtype == "bool" else rubbish(wanted.shape, arg.dtype)


def too_loose(value: Value) -> Any:
    """Where rounding or a tie allows so much that a comparison says little: over a tenth of a typical element."""
    if value.error is None:
        return np.False_
    size = np.nan_to_num(np.abs(value.data.astype(np.float64)), posinf=0.0)
    return value.error > (np.maximum(size, np.median(size)) / 10 if value.data.dtype.kind == "f" else 0)


def _telling_share(values: Sequence[Value]) -> float:
    shares = [np.mean(np.isfinite(value.data) & ~too_loose(value)) for value in values if value.data.size]
    if any(value.data.size > 16 and (value.data == value.data.flat[0]).all() for value in values):
        return 0.0  # everything saturated or vanished
    return float(min(shares, default=1.0))


def make_trial(
    args: Sequence[Any],
    inputs: Mapping[Any, Any] | None = None,
    sizes: Mapping[Any, Any] | None = None,
    seed: int = 0,
    needs: Sequence[Requirement] = (),
) -> Trial:
    """A trial of the computed tensors among `args`. Inputs and sizes that are not given are chosen."""
    for arg in args:
        if not isinstance(arg, Tensor | Var):
            raise ArgumentError(f"{arg!r:.60} cannot be an argument.", "List tensors, and scalars made by te.var.")
    wanted = [arg for arg in args if isinstance(arg, Tensor) and not isinstance(arg.op, PlaceholderOp)]
    ops = upstream(arg.op for arg in args if isinstance(arg, Tensor))
    sources, variables = placeholders(ops), variables_of(ops, args)
    given, known = read_given(by_key(inputs, sources, "inputs="), by_key(sizes, variables, "sizes="))
    chosen = choose_sizes(ops, variables, known, needs)
    key = None if given else _fingerprint(ops, wanted, chosen, seed)
    with _remembering:
        found = _remembered.get(key or "")
    arrays, values = found or _search(ops, wanted, given, chosen, seed)
    if key:
        _remember(key, arrays, values)
    return Trial(dict(zip(sources, arrays, strict=True)), chosen, dict(zip(wanted, values, strict=True)))


def _search(
    ops: Sequence[Operation], wanted: Sequence[Tensor], given: Mapping[Tensor, Any], sizes: Sizes, seed: int
) -> tuple[list[Any], list[Value]]:
    """Try kinds of inputs until the definition is valid on them, and its results are finite and sharp."""
    sources, uses = placeholders(ops), find_uses(ops, sizes)
    open_ended = [tensor for tensor in sources if tensor not in given]
    cautions, best = list(CAUTIONS if open_ended else CAUTIONS[:1]), None
    styles = list(STYLES if any(tensor.dtype in FLOATS for tensor in open_ended) else STYLES[:1])
    while styles:
        rng = np.random.default_rng(seed)
        arrays = dict(given) | {
            tensor: telling_array(shape_of(tensor, sizes), tensor.dtype, uses[tensor], styles[0], cautions[0], rng)
            for tensor in open_ended
        }
        try:
            values = work_out(wanted, arrays, sizes)
        except RunError:
            if best is None and len(cautions) > 1:
                del cautions[0]
                continue
            if best is None and len(styles) == 1:
                raise
        else:
            share = _telling_share(values)
            if best is None or share > best[0] + 0.1:
                best = share, [arrays[tensor] for tensor in sources], values
            if share >= 0.9:
                break
        del styles[0]
    assert best is not None
    return best[1:]


def _remember(key: str, arrays: list[Any], values: list[Value]) -> None:
    def size(arrays: list[Any], values: list[Value]) -> int:
        parts = [*arrays, *[part for value in values for part in (value.data, value.error)]]
        return sum(part.nbytes for part in parts if part is not None)

    with _remembering:
        _remembered.pop(key, None)
        _remembered[key] = arrays, values
        while len(_remembered) > _REMEMBERED_TRIALS or sum(size(*e) for e in _remembered.values()) > _REMEMBERED_BYTES:
            del _remembered[next(iter(_remembered))]


def _fingerprint(ops: Sequence[Operation], wanted: Sequence[Tensor], sizes: Sizes, seed: int) -> str | None:
    """The same for definitions that differ only in their names. Hand-written IR may call anything, so has none."""
    if any(isinstance(op, ExternOp) for op in ops):
        return None
    numbers: dict[Any, int] = {}
    parts: list[Any] = [seed]

    def number(thing: Any) -> int:
        if thing not in numbers:
            if isinstance(thing, Expr):
                parts.append((type(thing).__name__, thing.type, [number(arg) for arg in thing.args], detail(thing)))
            numbers[thing] = len(numbers)
        return numbers[thing]

    def detail(node: Expr) -> Any:
        match node:
            case Const(own) | Op(own):
                return own
            case Sum(_, coefficients, constant):
                return coefficients, constant
            case Load(source):
                return number(source)
            case Reduce(combiner=combiner):
                bound = [*[axis.var for axis in node.axis], *combiner.lhs, *combiner.rhs]
                return node.value_index, combiner.built_in, [number(var) for var in bound]
        return sizes.get(node) if isinstance(node, Var) else None

    for op in ops:
        linked = [*op.stored, *op.state_placeholder] if isinstance(op, ScanOp) else []
        things = [*op.outputs, *op.output(0).shape, *[axis.var for axis in op.axis], *rules_of(op), *linked]
        parts.append((type(op).__name__, [tensor.dtype for tensor in op.outputs], [number(each) for each in things]))
    return hashlib.sha256(repr([parts, [number(tensor) for tensor in wanted]]).encode()).hexdigest()
