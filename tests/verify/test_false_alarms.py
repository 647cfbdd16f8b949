"""A few seeds of each kind of right program."""

import pytest

from tests.verify.false_alarms import check


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", ["elementwise", "reduction"])
@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_right_programs_are_accepted(target, kind, seed):
    assert len(check(kind, seed, target).kinds) >= 4


@pytest.mark.parametrize("seed", [1067, 1068])
def test_a_float16_product_may_leave_its_range_in_another_order(seed):
    assert check("reduction", seed, "opencl")


def test_the_square_root_by_pow_of_minus_infinity_is_infinite():
    assert check("elementwise", 433, "cpu")
