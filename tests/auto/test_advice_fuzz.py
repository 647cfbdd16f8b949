"""Advice on random pipelines under random schedules: every piece builds, and leaves the results exactly as they were.

`python -m tests.auto.test_advice_fuzz KIND FIRST LAST` tries more seeds.
"""

import sys
from collections import Counter

import numpy as np
import pytest

import tekit
from tekit import auto, te
from tekit.auto.advice import advising
from tests.cpu.helpers import small_integers
from tests.fuzz.trial import compare, make

# The pipelines are tiny, so this processor is too: tiles, vectors and threads all pay at their sizes.
TINY = auto.Processor(vector_bytes=8, registers=8, threads=2)


def trial(kind, seed):
    """The titles of the advice that was checked, over two rounds."""
    pipeline, schedule = make(kind, seed)
    if seed % 3 == 0:
        schedule = te.create_schedule(schedule.outputs)
    args, titles = pipeline.args, []
    target, model = ("sim", None) if kind == "gpu" else ("cpu", TINY)
    for _ in range(2):
        before = repr(schedule), str(tekit.lower(schedule, args))
        advice = tekit.advise(schedule, args, target, model=model)
        assert (repr(schedule), str(tekit.lower(schedule, args))) == before
        for each in advice:
            assert 1 <= each.line <= before[1].count("\n") + 1
            compare(tekit.build(*each.apply(), "sim"), pipeline)
            titles.append(each.title)
        if advice:
            schedule, args = advice[seed % len(advice)].apply()
    return titles


@pytest.mark.parametrize(("kind", "count"), [("cpu", 6), ("gpu", 3)])
def test_advice_never_changes_a_result(kind, count, monkeypatch):
    monkeypatch.setattr(advising, "_LEAST_GAIN", 1e-9)  # so that the moves which do not pay here are checked too
    assert len({title for seed in range(count) for title in trial(kind, seed)}) >= 5


@pytest.mark.parametrize(("target", "idea"), [("cpu", "Pack an operand"), ("sim", "Give each thread a tile")])
@pytest.mark.parametrize("subscripts", ["bik,bkj->bij", "bki,bjk->bij"])
def test_tiles_and_panels_of_a_ragged_product_are_right(subscripts, target, idea, monkeypatch):
    """Random pipelines seldom have a product large enough for these."""
    monkeypatch.setattr(advising, "_LEAST_GAIN", 1e-9)
    sizes, operands = {"b": 2, "i": 67, "j": 71, "k": 11}, subscripts.partition("->")[0].split(",")
    arrays = [small_integers([sizes[letter] for letter in operand]) for operand in operands]
    A, B, k = *[te.placeholder(array.shape) for array in arrays], te.reduce_axis((0, sizes["k"]))

    def element(b, i, j):
        left, right = ([{"b": b, "i": i, "j": j, "k": k}[letter] for letter in operand] for operand in operands)
        return te.sum(A[*left] * B[*right], axis=k)

    args = [A, B, te.compute((2, 67, 71), element)]
    model = TINY if target == "cpu" else None
    first = tekit.advise(te.create_schedule(args[-1].op), args, target, model=model)
    [start] = [each for each in first if each.title in ("Keep a tile in registers", "Give each element a thread")]
    advice = tekit.advise(*start.apply(), target, model=model)
    assert idea in [each.title for each in advice]
    for each in advice:
        found = np.full((2, 67, 71), 77, "float32")
        tekit.build(*each.apply(), target)(*arrays, found)
        np.testing.assert_array_equal(found, np.einsum(subscripts, *arrays), err_msg=repr(each))


if __name__ == "__main__":
    advising._LEAST_GAIN, found = 1e-9, Counter()
    for seed in range(int(sys.argv[2]), int(sys.argv[3])):
        try:
            found.update(trial(sys.argv[1], seed))
        except Exception as error:
            print(f"seed {seed}: {error!r:.300}")
    print(found.total(), "checked:", dict(found))
