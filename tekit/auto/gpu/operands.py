"""Read a reduction as the `Nest` that its tilings are judged on."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tekit.auto.accesses import reads_of, stride
from tekit.auto.contractions import Contraction, Digit, Operand
from tekit.auto.gpu.device import LANES
from tekit.auto.gpu.reuse import Access, Nest, Term
from tekit.auto.sizing import long_dimensions, size
from tekit.backends.sim.work import operations_by_kind
from tekit.dsl.schedule import Schedule
from tekit.dsl.tensor import Tensor
from tekit.ir import index
from tekit.ir.dtypes import size_of
from tekit.ir.expr import Expr, is_static
from tekit.ir.rewrite import loads, substituter
from tekit.lowering.inline import inlined_body

_MOST_COPIES = 2  # of one tensor. More reads than that are a stencil, whose taps share the L1 cache.


def nest_of(s: Schedule, contraction: Contraction) -> Nest:
    op = contraction.op
    assert op.reduction is not None
    rank, extents = len(op.axis), tuple(size([extent]) for extent in op.shape)
    loops = {digit: op.axis.index(digit.axis) for digit in contraction.spatial}
    loops |= {digit: rank + number for number, digit in enumerate(contraction.reduced)}
    operands = tuple(_access(s, each, contraction, loops) for each in arrays(contraction))
    depths = tuple(digit.extent for digit in contraction.reduced)
    taps: list[int | None] = [None] * len(depths)
    for terms in [terms for operand in operands for terms in operand.indices]:
        for axis, tap in itertools.product(terms, terms):
            if axis.loop < rank <= tap.loop and not axis.radix:
                depth = depths[tap.loop - rank]
                if axis.coefficient < depth * tap.coefficient or depth <= LANES:  # windows overlap, or are short
                    taps[tap.loop - rank] = axis.loop
    written = tuple((Term(axis, 1),) for axis in range(rank)) or ((),)
    along = max(long_dimensions(op.shape), default=0)
    result = Access(written, extents or (1,), sum(size_of(each.dtype) for each in op.outputs), along, False)
    update = substituter(dict(zip(op.combiner.rhs, op.reduction.source, strict=True)))
    instructions = operations_by_kind([update(value) for value in op.combiner.result], False)
    del instructions["free"]
    return Nest(extents, depths, tuple(taps), operands, result, tuple((+instructions).items()))


def arrays(contraction: Contraction) -> list[Operand]:
    """The operands that are more than one number."""
    return [operand for operand in contraction.operands if operand.read.free and operand.read.args]


def contiguous_dimension(s: Schedule, tensor: Tensor) -> int:
    """The dimension along which a tensor runs through memory: its last, unless it is inlined and transposes."""
    dimensions = long_dimensions(tensor.shape)[::-1] or [0]
    reads = loads(inlined_body(s[tensor])) if s[tensor].inlined else []
    if not reads:
        return dimensions[0]
    widest = max(reads, key=lambda read: size(read.source.shape))
    return next((at for at in dimensions if stride(widest, tensor.op.axis[at].var) in (1, -1, None)), dimensions[0])


def _access(s: Schedule, operand: Operand, contraction: Contraction, loops: dict[Digit, int]) -> Access:
    tensor, rank = operand.tensor, len(contraction.op.axis)
    indices = tuple(_terms(at, loops, rank) for at in operand.read.args)
    # Each of the reader's reads of the tensor must be one operand, and none be in a condition or an initial value.
    twins = [each for each in arrays(contraction) if each.tensor is tensor and each.reader is operand.reader]
    reads = [read for read in reads_of(operand.reader, tensor.op) if read.source is tensor]
    can_cache = len(twins) == len(reads) <= _MOST_COPIES and all(
        _is_affine(at, list(loops)) for at in operand.read.args
    )
    shape = tuple(size([extent]) for extent in tensor.shape)
    return Access(indices, shape, size_of(tensor.dtype), contiguous_dimension(s, tensor), can_cache)


def _terms(at: Expr, loops: dict[Digit, int], rank: int) -> tuple[Term, ...]:
    """A counter inside a clamp or a gather is taken to move its index by one."""
    coefficients, terms = index.terms_of(at)[0], []
    for digit, loop in loops.items():
        if digit.counter in at.free:
            radix = digit.radix if loop < rank else 0  # the reduction's digits get loops of their own
            terms.append(Term(loop, abs(coefficients.get(digit.counter, 1)), radix, digit.is_remainder))
    return tuple(terms)


def _is_affine(at: Expr, digits: Sequence[Digit]) -> bool:
    counters = {digit.counter for digit in digits}
    return all(atom in counters or is_static(atom) for atom in index.terms_of(at)[0])
