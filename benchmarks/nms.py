"""NMS with its sort, against ONNX Runtime.

tekit takes an image's rows as they come, and returns the kept rows in score order. ONNX Runtime returns only indices,
class by class, and gets the boxes in each form that might suit it, prepared outside its time.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from benchmarks.harness import Contestant, Race, Table, built, timed
from tekit import ops, te

THRESHOLD = 0.5


def clustered(rng: Any, count: int, classes: int) -> Any:
    """As a detector gives them: some 40 guesses around each object, the nearer the surer, and a few common classes."""
    objects = count // 40
    popularity = 1 / np.arange(1, classes + 1)
    labels = rng.choice(classes, objects, p=popularity / popularity.sum())
    centres, sides = rng.uniform(0, 640, (objects, 2)), rng.lognormal(4, 0.6, (objects, 1)) * np.ones(2)
    owner, errors = rng.integers(objects, size=count), rng.normal(0, 0.1, (count, 4))
    guessed = np.where(rng.random(count) < 0.1, rng.integers(classes, size=count), labels[owner])
    scores = rng.random(count) * np.exp(-10 * np.square(errors).sum(axis=1))
    return guessed, scores, centres[owner] + errors[:, :2] * sides[owner], sides[owner] * np.exp(errors[:, 2:])


def scattered(rng: Any, count: int, classes: int) -> Any:
    """Anywhere, of any class, so that most are kept."""
    centres, sides = rng.uniform(0, 640, (count, 2)), rng.uniform(10, 100, (count, 2))
    return rng.integers(classes, size=count), rng.random(count), centres, sides


def onnx_runtime(rows: Any, boxes: Any, scores: Any, source: Any) -> Contestant:
    """`source[batch, box]` is the row that a box came from. A score of -1 is padding, under the score threshold."""
    import onnx
    import onnxruntime

    from benchmarks.peers import onnx_model, onnx_session

    options = {"most": np.int64(len(rows)), "iou": np.float32(THRESHOLD), "least": np.float32(-0.5)}
    node = onnx.helper.make_node("NonMaxSuppression", ["boxes", "scores", *options], ["kept"])
    constants = [onnx.numpy_helper.from_array(np.array([value]), name) for name, value in options.items()]
    model = onnx_model([node], ["boxes", "scores"], ["kept"], constants)
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
    session = onnx_session(model)
    binding = session.io_binding()
    arrays = {"boxes": np.ascontiguousarray(boxes, "float32"), "scores": np.ascontiguousarray(scores, "float32")}
    for name, array in arrays.items():
        binding.bind_ortvalue_input(name, onnxruntime.OrtValue.ortvalue_from_numpy(array))
    binding.bind_output("kept")

    def result(_keep_alive: Any = arrays) -> Any:
        batch, _, box = binding.copy_outputs_to_cpu()[0].T
        kept = np.sort(source[batch, box])
        out = np.full((1, *rows.shape), -1, "float32")
        out[0, : len(kept)] = rows[kept[np.argsort(-rows[kept, 1], stable=True)]]
        return out

    return timed("ONNX Runtime", lambda: session.run_with_iobinding(binding), result)


def race(scene: Any, count: int, classes: int) -> Race:
    labels, scores, centres, sides = scene(np.random.default_rng([count, classes]), count, classes)
    rows = np.column_stack([labels, scores, centres - sides / 2, centres + sides / 2]).astype("float32")
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    # A batch entry for each class, padded to the largest; or one set of boxes, with a line of scores for each class.
    source = np.array([np.pad(each, (0, max(map(len, members)) - len(each)), constant_values=-1) for each in members])
    peers = [onnx_runtime(rows, rows[source, 2:], np.where(source < 0, -1, rows[source, 1])[:, None], source)]
    if classes > 1:
        lines = np.where(labels == np.unique(labels)[:, None], rows[:, 1], -1)
        peers.append(onnx_runtime(rows, rows[None, :, 2:], lines[None], np.arange(count)[None]))
    boxes, counts = te.placeholder((1, count, 6), name="boxes"), te.placeholder((1,), "int32", "counts")
    ours = built(ops.nms(boxes, counts, THRESHOLD), {boxes: rows[None], counts: np.array([count], "int32")})
    slow = scene is scattered and classes == 1 and count > 10_000
    return Race(ours, peers, peers[0].result(), tolerance=0, turns=1 if slow else None)


ROWS = {
    f"{count:,} {scene.__name__}, {classes} class{'es' * (classes > 1)}": partial(race, scene, count, classes)
    for scene in (clustered, scattered)
    for classes in (1, 80)
    for count in (1000, 5003, 25_000)
}
TABLES = [Table("NMS with its sort", ROWS, mean_goal=10)]
