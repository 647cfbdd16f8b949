"""The estimate of GPU time: against measurements, against the cards' peaks, and in what it rewards."""

import itertools

import pytest

import tekit
from tekit import te
from tekit.backends.sim import CARDS, Card, Model, cost
from tekit.course import ladder
from tests.core.warp_programs import kernel, tensor_core_matmul
from tests.sim.programs import bind, gpu_product


def seconds(made, model="A100"):
    return tekit.trace(*made, model=model, limit=400_000).gpu_time


def test_the_a6000_is_within_one_and_a_half_times_of_each_measured_rung():
    rates = [2 * ladder.SIZE**3 / seconds(rung.schedule(), "A6000") / 1e9 for rung in ladder.RUNGS.values()]
    for rate, (name, rung) in zip(rates, ladder.RUNGS.items(), strict=True):
        assert 1 / 1.5 < rate / rung.measured < 1.5, name
    assert all(lower < higher for lower, higher in itertools.pairwise(rates))


def doubled(size, dtype="float32"):
    A = te.placeholder((size,), dtype, "A")
    B = te.compute((size,), lambda i: A[i] * 2, "B")
    s = te.create_schedule(B.op)
    block, thread, lane = ladder.cut(s[B], B.op.axis[0], [256, 4])
    bind(s[B], bx=block, tx=thread)
    s[B].vectorize(lane)
    return s, [A, B]


@pytest.mark.parametrize("name", CARDS)
def test_a_stream_comes_near_the_bandwidth_of_memory(name):
    rate = 2 * 4 * 2**24 / seconds(doubled(2**24), name) / 1e9
    assert 0.6 * CARDS[name].gigabytes < rate < CARDS[name].gigabytes


def test_float16_moves_half_as_much():
    assert 1.6 < seconds(doubled(2**24)) / seconds(doubled(2**24, "float16")) <= 2


def test_a_float16_product_is_no_slower_and_tensor_cores_are_faster():
    single, half, double = (
        seconds(ladder.tiled(2048, dtype=dtype), "A6000") for dtype in ("float32", "float16", "float64")
    )
    cores = seconds(tensor_core_matmul(2048, 2048, 2048, tiles=(4, 4)), "A6000")
    assert 2 * 2048**3 / 154.8e12 < cores < half <= single < double / 10


def test_double_buffering_gains_where_few_blocks_hide_the_wait():
    plain, buffered = (seconds(ladder.tiled(1024, float4=True, double_buffer=each)) for each in (False, True))
    assert buffered < 0.95 * plain


def test_l2_spares_main_memory_what_it_can_hold():
    small, large = (
        tekit.trace(*gpu_product(1024, 1024, 1024, 16), limit=200_000, model=Model(card=Card(l2_bytes=size))).gpu_cost
        for size in (2**20, 2**26)
    )
    assert large["main memory"] == pytest.approx(3 * 4 * 1024**2 / 256e9 * cost.UNHIDDEN)
    assert small["main memory"] > 5 * large["main memory"]


def test_a_named_card_moves_sectors():
    trace = tekit.trace(*doubled(1024), model="T4").of("A")
    assert (trace.requests, trace.transactions, trace.cache_misses) == (8, 128, 128)


def test_atomics_on_one_address_take_turns():
    def summed(bins):
        def write(ib, block, thread, x, y):
            ib.atomic_add(y[thread % bins], x[block, thread])

        return kernel((bins,), [te.placeholder((256, 256))], 256, 256, write)

    assert tekit.trace(*summed(1)).gpu_cost["atomics"] == pytest.approx(65_536 / 1e9)
    assert seconds(summed(256)) < seconds(summed(1)) / 4


def test_occupancy_is_set_by_the_scarcest_thing():
    card, extents = CARDS["A100"], {"blockIdx.x": 10_000, "threadIdx.x": 256}
    assert cost.resident_blocks(card, cost.Launch("", extents)) == (8, "warps")
    assert cost.resident_blocks(card, cost.Launch("", extents, shared_bytes=50_000)) == (3, "shared memory")
    assert cost.resident_blocks(card, cost.Launch("", extents, local_bytes=384)) == (2, "registers")
    assert cost.occupancy(card, cost.Launch("", extents | {"blockIdx.x": 100})) == 1 / 8


def test_a_launch_that_the_card_cannot_hold_gets_no_estimate():
    trace = tekit.trace(*gpu_product(64, 64, 8, 64))
    with pytest.raises(tekit.LimitError, match="needs 4,096 threads in a block, and the made-up GPU allows 1,024"):
        _ = trace.gpu_time
    assert "No estimate" in repr(trace) and trace.of("C").stores == 64 * 64
    deep = ladder.tiled(256, step=128)
    assert "131,072 bytes of shared memory" in str(tekit.trace(*deep, model="T4").misfit)
    assert tekit.trace(*deep, model="A100").misfit is None


@pytest.mark.parametrize(
    "make", [lambda: Model(card="A100"), lambda: Card(units=0), lambda: seconds(doubled(8), "B200")]
)
def test_bad_models_are_refused(make):
    with pytest.raises(tekit.ArgumentError):
        make()
