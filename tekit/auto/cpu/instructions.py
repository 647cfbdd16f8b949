"""Whether a product of small integers can use one of the processor's dot products, each several steps of the sum."""

from __future__ import annotations

from dataclasses import dataclass

from tekit.auto.contractions import Contraction, Digit, Orientation
from tekit.auto.model.processor import Processor
from tekit.dsl.dot_products import best_dot_product
from tekit.dsl.intrinsics import TensorIntrin
from tekit.ir.expr import Cast, Load, Op
from tekit.ir.index import TRUE


@dataclass(frozen=True, slots=True, eq=False)
class DotProduct:
    """An instruction that takes `group` neighbouring values of `step` at once, from operands of these types."""

    intrinsic: TensorIntrin
    step: Digit
    left: str
    right: str
    lanes: int
    group: int


def dot_product_for(contraction: Contraction, sides: Orientation, processor: Processor) -> DotProduct | None:
    op = contraction.op
    assert op.reduction is not None
    match op.reduction.source:
        case (Op("mul", (Cast((Load(),)), Cast((Load(),)))) as term,) if term.type == "int32":
            pass
        case _:
            return None
    if not (op.combiner.built_in and op.combiner.name == "sum") or contraction.condition is not TRUE:
        return None
    if len(sides.left) != 1 or len(sides.right) != 1 or op.reduction.init:
        return None
    (left,), (right,) = sides.left, sides.right
    if left.tensor is right.tensor or left.reader is not op or right.reader is not op:
        return None
    steps = [step for step in contraction.reduced if not step.radix and left.dimension(step) is not None]
    steps = [step for step in steps if right.dimension(step) is not None]
    intrinsic = best_dot_product(left.tensor.dtype, right.tensor.dtype, processor.features)
    if intrinsic is None or not steps or any(right.dimension(digit) is None for digit in sides.columns):
        return None
    a, b = intrinsic.inputs
    lanes, group = map(int, b.shape)
    step = max(reversed(steps), key=lambda step: step.extent)
    return DotProduct(intrinsic, step, a.dtype, b.dtype, lanes, group) if step.extent >= group else None
