"""Solutions to lesson 14."""

import dataclasses
import math

from tekit import ir


def cheap_division(program):
    def rule(node):
        match node:
            case ir.Op("div", (dividend, ir.Const(divisor))) if abs(math.frexp(divisor)[0]) == 0.5:
                return dividend * (1 / divisor)

    return ir.transform_expressions(program, rule)


def interchange(program):
    def rule(outer):
        match outer:
            case ir.For(body=(ir.For(body=(ir.Store() as store,)) as inner,)) if store.indices[-1] is outer.var:
                return dataclasses.replace(inner, body=(dataclasses.replace(outer, body=inner.body),))

    return ir.transform(program, rule)
