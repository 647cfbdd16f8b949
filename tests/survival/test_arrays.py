"""Odd sizes, odd arrays and many callers, on every back end."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest

import tekit
from tekit import te
from tests.survival.programs import TARGETS, check, every_view, numbers, row_sums

on_every_target = pytest.mark.parametrize("target", TARGETS)


@cache
def built(target):
    return tekit.build(*row_sums(target, (5, 8)))


def misaligned(values):
    array = np.zeros(values.nbytes + 1, "uint8")[1:].view(values.dtype).reshape(values.shape)
    array[...] = values
    assert not array.flags.aligned
    return array


def strided(values):
    return values.repeat(3, axis=-1)[..., ::3]


def backwards(values):
    return np.flip(np.flip(values).copy())


def byte_swapped(values):
    return values.astype(values.dtype.newbyteorder())


@on_every_target
@pytest.mark.parametrize("layout", [misaligned, strided, backwards, byte_swapped, np.asfortranarray])
def test_any_layout_serves_as_input_and_output(target, layout):
    values, out = layout(numbers((5, 8))), layout(np.full(8, 77, "int16"))
    values.flags.writeable = False
    built(target)(values, out)
    assert out.tolist() == values.sum(axis=0).tolist()


@on_every_target
def test_a_read_only_output_is_refused_by_name(target):
    check(built(target), numbers((5, 8)))
    with pytest.raises(tekit.ArgumentError, match=r"`B`.*read-only"):
        built(target)(numbers((5, 8)), np.frombuffer(bytes(16), "int16"))


@on_every_target
def test_an_output_may_be_a_part_of_the_input(target):
    values = numbers((5, 8))
    right = values.sum(axis=0)
    built(target)(values, values[2])
    assert values[2].tolist() == right.tolist()


@on_every_target
@pytest.mark.parametrize("shape", [(0, 8), (3, 0), (1, 1)])
def test_empty_and_one_element_tensors(target, shape):
    made = row_sums(target, shape)
    check(tekit.build(*made), numbers(shape))
    assert tekit.verify(*made).exact
    if target != "opencl":  # whose views are the simulator's
        assert all(every_view(*made))


@pytest.mark.parametrize("target", ["cpu", "opencl", "sim"])
def test_symbolic_sizes_may_be_zero_or_one(target):
    function = tekit.build(*row_sums(target, (te.var("n"), te.var("m"))))
    for shape in (0, 3), (3, 0), (0, 0), (1, 1):
        check(function, numbers(shape))


@on_every_target
def test_threads_share_one_function(target):
    function = built(target)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: check(function, numbers((5, 8), seed)), range(40)))


def test_threads_schedule_build_and_verify_at_once():
    with ThreadPoolExecutor(4) as pool:
        reports = pool.map(lambda n: tekit.verify(*row_sums(("cpu", "sim", "npu")[n % 3], (n, 8))), range(2, 14))
    assert all(report.exact for report in reports)
