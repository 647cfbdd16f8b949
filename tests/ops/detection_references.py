"""Detection in plain NumPy, and scenes to try it on."""

import numpy as np

import tekit
from tekit import ops, te

TARGETS = ["cpu", "opencl", "sim"]


def compiled(define, arrays, target, **knobs):
    """A function of arrays like these. `define(*placeholders)` gives a tensor or several; "plain" is unscheduled."""
    inputs = [te.placeholder(array.shape, array.dtype.name, f"in{n}") for n, array in enumerate(arrays)]
    defined = define(*inputs)
    outputs = list(defined) if isinstance(defined, list | tuple) else [defined]
    if target == "plain":
        s, target = te.create_schedule([each.op for each in outputs]), "cpu"
    else:
        s = ops.schedule(outputs, target, tekit.tune.Config(knobs) if knobs else None)
    function = tekit.build(s, inputs + outputs, target)

    def call(*arrays):
        results = [np.full([int(side) for side in each.shape], 77).astype(each.dtype) for each in outputs]
        function(*arrays, *results)
        return results if isinstance(defined, list | tuple) else results[0]

    return call


def run(define, arrays, target, **knobs):
    return compiled(define, arrays, target, **knobs)(*arrays)


def stable_order(values, ascending):
    """By Python's own stable sort, on exact numbers."""
    values = values.tolist()
    numbers = [at for at, value in enumerate(values) if value == value]
    numbers.sort(key=values.__getitem__, reverse=not ascending)
    return numbers + [at for at, value in enumerate(values) if value != value]


def kept_rows(rows, count, threshold=0.5, force=False, top_k=-1):
    """The indices that greedy NMS keeps, for one image."""
    order = stable_order(rows[: max(int(count), 0), 1], ascending=False)
    waiting = np.array([at for at in (order if top_k < 0 else order[:top_k]) if rows[at, 0] >= 0], int)
    corners = rows[:, 2:6].astype(np.promote_types(rows.dtype, "float32"))
    kept = []
    with np.errstate(all="ignore"):
        areas = np.prod(corners[:, 2:] - corners[:, :2], axis=1)
        while len(waiting):
            best, waiting = waiting[0], waiting[1:]
            kept.append(best)
            others = corners[waiting]
            sides = np.minimum(corners[best, 2:], others[:, 2:]) - np.maximum(corners[best, :2], others[:, :2])
            shared = sides[:, 0] * sides[:, 1]
            close = (sides > 0).all(axis=1) & (shared / (areas[best] + areas[waiting] - shared) >= threshold)
            waiting = waiting[~(close & (force | (rows[waiting, 0] == rows[best, 0])))]
    return kept


def nms(boxes, counts, *options):
    out = np.full_like(boxes, -1)
    for image, (rows, count) in enumerate(zip(boxes, counts, strict=True)):
        kept = kept_rows(rows, count, *options)
        out[image, : len(kept)] = rows[kept]
    return out


def scene(rng, images, rows, columns=6, classes=3, dtype="float32"):
    """Boxes of many sizes around a few objects, with tied scores. Half of the scenes lie on a grid, so IoUs tie too."""
    objects = rng.uniform(-40, 60, (images, rows // 6 + 1, 2))
    centres = objects[:, rng.integers(objects.shape[1], size=rows)] + rng.normal(0, 1.5, (images, rows, 2))
    sides = rng.uniform(3, 9, (images, rows, 2)) * rng.choice([1, 1, 1, 2, 8], (images, rows, 1))
    boxes = rng.normal(size=(images, rows, columns))
    boxes[..., 0] = rng.integers(classes, size=(images, rows))
    boxes[..., 1] = boxes[..., 1].round(1)
    boxes[..., 2:6] = np.concatenate([centres - sides / 2, centres + sides / 2], axis=2).round(rng.choice([0, 6]))
    return boxes.astype(dtype)


def spoil(rng, boxes):
    """Put into a tenth of the rows what a diverged network gives."""
    odd = [np.nan, np.inf, -np.inf, -1, 0, -0.0, 0.5, 3e4, -3e4]
    for row in boxes.reshape(-1, boxes.shape[-1]):
        if rng.random() < 0.1:
            row[rng.integers(6)] = rng.choice(odd)
    return boxes


def anchors(height, width, sizes, ratios, steps, offsets, clip):
    step_y, step_x = (step if step > 0 else 1 / side for step, side in zip(steps, (height, width), strict=True))
    found = []
    for y, x in np.ndindex(height, width):
        centre = np.array([(x + offsets[1]) * step_x, (y + offsets[0]) * step_y])
        for size, ratio in [(size, 1) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]:
            half = np.array([size * ratio**0.5 * height / width, size / ratio**0.5]) / 2
            found.append([*centre - half, *centre + half])
    return np.clip([found], 0, 1) if clip else np.array([found])


def decode(probabilities, guesses, priors, clip, threshold, variances):
    images, _, count = probabilities.shape
    rows, counts = np.full((images, count, 6), -1.0), np.zeros(images, "int32")
    for image, at in np.ndindex(images, count):
        scores = probabilities[image, 1:, at]
        if scores.max() >= threshold:
            guess = guesses[image].reshape(count, 4)[at] * variances
            size, centre = priors[0, at, 2:] - priors[0, at, :2], (priors[0, at, 2:] + priors[0, at, :2]) / 2
            centre, size = centre + guess[:2] * size, size * np.exp(guess[2:])
            corners = np.concatenate([centre - size / 2, centre + size / 2])
            rows[image, counts[image]] = [scores.argmax(), scores.max(), *(corners.clip(0, 1) if clip else corners)]
            counts[image] += 1
    return rows, counts
