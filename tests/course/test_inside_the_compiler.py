from dataclasses import replace

from tekit import ir
from tekit.course.exercises import inside_the_compiler as exercises
from tests.course.lessons import fails


def multiplying(factor):
    def rule(node):
        match node:
            case ir.Op("div", (dividend, ir.Const(divisor))):
                return dividend * factor(divisor)

    return lambda program: ir.transform_expressions(program, rule)


def test_a_third_is_not_exact():
    fails(exercises.cheap_division, multiplying(lambda divisor: 1 / divisor), "left alone")


def test_forgetting_the_reciprocal():
    fails(exercises.cheap_division, multiplying(lambda divisor: divisor), "wrong results")


def test_swapping_every_nest_spoils_the_good_one():
    def rule(outer):
        match outer:
            case ir.For(body=(ir.For() as inner,)):
                return replace(inner, body=(replace(outer, body=inner.body),))

    fails(exercises.interchange, lambda program: ir.transform(program, rule), "cache misses")


def test_swapping_counters_but_not_extents():
    def rule(outer):
        match outer:
            case ir.For(body=(ir.For() as inner,)):
                return replace(outer, var=inner.var, body=(replace(inner, var=outer.var),))

    assert not exercises.interchange.check(lambda program: ir.transform(program, rule)).correct
