"""NMS gives exactly the greedy rows, on every back end."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tekit
from tekit import ops, te
from tests.ops import detection_references as reference
from tests.ops.detection_references import TARGETS, compiled, scene, spoil


def check(target, cases, *options, **knobs):
    """Each case is (boxes, counts), all of one shape. Returns the last result."""
    function = compiled(lambda boxes, counts: ops.nms(boxes, counts, *options), cases[0], target, **knobs)
    for boxes, counts in cases:
        found = function(boxes, counts)
        assert_array_equal(found, reference.nms(boxes, counts, *options))
    return found


@pytest.mark.parametrize(
    ("target", "seed"),
    [
        (target, seed)
        for target, seeds in {"cpu": 6, "plain": 3, "sim": 4, "opencl": 1}.items()
        for seed in range(seeds)
    ],
)
def test_random_scenes_and_options(target, seed):
    rng = np.random.default_rng(seed)
    images, rows = rng.integers(1, 4), rng.integers(1, 80 if target == "sim" else 600)
    columns, dtype = rng.choice([6, 6, 9]), ["float32", "float64", "float32", "float16"][seed % 4]
    options = [0.5, 0.3, 0.0, 0.7, 0.05, 1.0][seed % 6], rng.random() < 0.3, rng.choice([-1, -1, rows // 2, rows + 5])
    cases = []
    for classes in (1, 3, 80):
        boxes = scene(rng, images, rows, columns, classes, dtype)
        cases.append((boxes, np.full(images, rows, "int32")))
        cases.append((spoil(rng, boxes.copy()), rng.integers(rows + 1, size=images, dtype="int32")))
    check(target, cases, *options)


def image_of(*rows):
    return [*rows, *[[0, 9, 0, 0, 50, 50]] * (40 - len(rows))], len(rows)


CORNERS = {
    "no valid boxes": (image_of(), []),
    "identical boxes and scores": (image_of(*[[0, 1, 0, 0, 2, 2]] * 40), [0]),
    "identical boxes of two classes": (image_of([0, 1, 0, 0, 2, 2], [1, 2, 0, 0, 2, 2]), [1, 0]),
    "no area": (image_of([0, 3, 1, 1, 1, 1], [0, 2, 1, 1, 1, 1], [0, 1, 1, 0, 1, 2], [0, 0, 0, 0, 2, 2]), [0, 1, 2, 3]),
    "inside out": (image_of([0, 2, 2, 2, 0, 0], [0, 1, 2, 2, 0, 0]), [0, 1]),
    "NaN scores come last": (
        image_of([0, np.nan, 0, 0, 2, 2], [0, np.nan, 5, 5, 6, 6], [0, -np.inf, 0, 0, 2, 2]),
        [2, 1],
    ),
    "a chain": (image_of(*[[0, -at, at, 0, at + 4, 1] for at in range(40)]), list(range(0, 40, 2))),
    "just at the threshold": (image_of([0, 2, 0, 0, 2, 1], [0, 1, 0, 0, 1, 1], [0, 0, 1, 0, 1.999, 1]), [0, 2]),
    "a negative class drops nothing": (image_of([-1, 2, 0, 0, 2, 2], [0, 1, 0, 0, 2, 2]), [1]),
    "classes far apart": (image_of(*[[label, 1, 0, 0, 2, 2] for label in (1e9, 0, 0.5, 1e9)]), [0, 1, 2]),
    "a count below zero": ((image_of()[0], -3), []),
    "a count past the rows": ((image_of()[0], 2**31 - 1), [0]),
}


@pytest.mark.parametrize("target", [*TARGETS, "plain"])
def test_known_corners_side_by_side(target):
    images, expected = zip(*CORNERS.values(), strict=True)
    boxes, counts = np.array([rows for rows, _ in images], "float32"), np.array([n for _, n in images], "int32")
    found = reference.run(
        ops.nms_indices, [boxes, counts], target, **({"tile": 32} if target in ("opencl", "sim") else {})
    )
    assert dict(zip(CORNERS, found.tolist(), strict=True)) == {
        name: kept + [-1] * (40 - len(kept)) for name, kept in zip(CORNERS, expected, strict=True)
    }


@pytest.mark.parametrize("target", ["cpu", "sim"])
@pytest.mark.parametrize(
    ("options", "kept"),
    [((0.0,), [0, 1, 3]), ((1.0,), [0, 1, 2, 3]), ((1.5,), [0, 1, 2, 3, 4]), ((0.0, True), [0, 1]),
     ((0.0, False, 3), [0, 1]), ((0.0, False, 0), [])],
)  # fmt: skip
def test_options(target, options, kept):
    first, touching, crossing = [0, 0, 2, 2], [2, 0, 4, 2], [1.9, 1.9, 3, 3]
    boxes = np.array([[[0, 5, *first], [0, 4, *touching], [0, 3, *crossing], [1, 2, *first], [0, 1, *first]]], "f")
    found = check(target, [(boxes, np.array([5], "int64"))], *options)
    assert_array_equal(found[0, : len(kept)], boxes[0, kept])
    assert (found[0, len(kept) :] == -1).all()


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_rounding_at_the_threshold_is_the_same_everywhere(target):
    """Pairs whose IoU is 0.5 but for rounding: fusing any multiply-add would tip many of them."""
    rng = np.random.default_rng(0)
    pairs = 600
    x, y, width, height = rng.uniform(0.2, 1, (4, pairs))
    boxes = np.zeros((1, pairs * 2, 6), "float32")
    boxes[0, :, 0] = np.arange(pairs * 2) // 2
    boxes[0, 0::2, 2:] = np.stack([x, y, x + width, y + height], axis=1)
    boxes[0, 1::2, 2:] = np.stack([x + width / 3, y, x + width * 4 / 3, y + height], axis=1)
    found = check(target, [(boxes, np.array([pairs * 2], "int32"))])
    assert 1.2 * pairs < (found[0, :, 0] >= 0).sum() < 1.8 * pairs


@pytest.mark.parametrize("threshold", [0.003, 0.1, 0.5, 0.9])
def test_the_grid_reaches_the_farthest_box_that_can_be_dropped(threshold):
    """Each kept box has a victim that holds it, or that it holds, flush with one of its sides."""
    rng = np.random.default_rng(1)
    pairs = 1000
    best = np.tile(rng.uniform(0, 100, (pairs, 2)), 2) + np.array([0, 0, 1, 1]) * rng.uniform(0.1, 3, (pairs, 1))
    victim, side = best.copy(), rng.integers(2, size=pairs)
    length = (best[:, 2] - best[:, 0]) * rng.choice([threshold * 1.0001, 0.9999 / threshold], pairs)
    victim[np.arange(pairs), side] = best[np.arange(pairs), side + 2] - length
    boxes = np.hstack([np.zeros((pairs * 2, 2)), np.vstack([best, victim])]).astype("float32")[None]
    check("cpu", [(boxes, np.array([pairs * 2], "int32"))], threshold, lanes=1, band_cost=8)


def test_the_gpu_version_has_no_race_across_tiles_or_images():
    rng = np.random.default_rng(2)
    arrays = scene(rng, 2, 75, classes=2), np.array([75, 41], "int32")
    boxes, counts = te.placeholder(arrays[0].shape, name="boxes"), te.placeholder((2,), "int32", "counts")
    out = ops.nms(boxes, counts, 0.3)
    s = ops.schedule(out, "sim", tekit.tune.Config({"tile": 32, "sort_threads": 32}))
    assert not tekit.trace(s, [boxes, counts, out], {boxes: arrays[0], counts: arrays[1]}).faults
    assert "threadIdx.x" in str(tekit.lower(s, [boxes, counts, out]))


@pytest.mark.parametrize("target", TARGETS)
def test_one_build_serves_every_size(target):
    boxes = te.placeholder((te.var("images"), te.var("rows"), 7), name="boxes")
    counts = te.placeholder(boxes.shape[:1], "int32", "counts")
    out = ops.nms(boxes, counts, 0.4)
    function = tekit.build(ops.schedule(out, target), [boxes, counts, out], target)
    for shape in [(1, 1), (2, 0), (0, 3), (2, 23), (1, 70 if target == "sim" else 700)]:
        given, valid = scene(np.random.default_rng(shape), *shape, 7), np.full(shape[0], shape[1], "int32")
        found = np.zeros_like(given)
        function(given, valid, found)
        assert_array_equal(found, reference.nms(given, valid, 0.4))


@pytest.mark.parametrize("target", ["cpu", "sim"])
@pytest.mark.parametrize("shape", [(2, 0), (0, 4), (1, 1)])
def test_the_smallest_inputs(target, shape):
    check(target, [(scene(np.random.default_rng(0), *shape), np.ones(shape[0], "int32"))])


@pytest.mark.parametrize(
    ("boxes", "counts", "options", "words"),
    [
        (((5, 6), "float32"), ((1,), "int32"), {}, "images, rows, 6 or more"),
        (((1, 5, 5), "float32"), ((1,), "int32"), {}, "images, rows, 6 or more"),
        (((1, 5, 6), "int32"), ((1,), "int32"), {}, "Give it floats"),
        (((2, 5, 6), "float32"), ((1,), "int32"), {}, "valid_count"),
        (((1, 5, 6), "float32"), ((1,), "float32"), {}, "valid_count"),
        (((1, 5, 6), "float32"), ((1,), "int32"), {"iou_threshold": float("nan")}, "iou_threshold must be a number"),
        (((1, 5, 6), "float32"), ((1,), "int32"), {"top_k": 2.5}, "top_k must be a whole number"),
    ],
)
def test_refusals(boxes, counts, options, words):
    with pytest.raises(tekit.DefinitionError, match=words):
        ops.nms(te.placeholder(*boxes), te.placeholder(*counts), **options)


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_the_template_verifies_against_the_definition(target):
    with tekit.Target(target), tekit.tune.Config() as config:
        s, args = ops.templates.nms((2, 45, 6), 0.2)
    knobs = {"cpu": {"digit_bits", "lanes", "band_cost", "nms.parallel"}, "sim": {"sort_threads", "tile"}}
    assert set(config.knobs) == knobs[target]
    inputs = {args[0]: scene(np.random.default_rng(3), 2, 45), args[1]: np.array([45, 20], "int32")}
    assert tekit.verify(s, args, target, inputs=inputs).exact
