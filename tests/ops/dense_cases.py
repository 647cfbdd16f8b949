"""Seeded random matmuls, convolutions and poolings with NumPy's answers, to run on any target."""

import math
from dataclasses import dataclass

import numpy as np

import tekit
from tekit import ops, te
from tests.ops import dense_references as reference


@dataclass
class Case:
    about: str
    inputs: dict  # placeholder -> array
    output: te.Tensor
    expected: np.ndarray
    tolerance: float = 0  # a share of the largest expected value; small whole numbers otherwise come out exactly


def run(output, inputs, target="cpu", constants=None, schedule=None, shape=None):
    schedule = schedule or ops.schedule(output, target)
    out = np.full(shape or [int(side) for side in output.shape], 77, output.dtype)
    tekit.build(schedule, [*inputs, output], target, constants=constants)(*inputs.values(), out)
    return out


def check(case, target="cpu", constant_weights=False, schedule=None):
    given = list(case.inputs.items())
    constants = dict([given.pop(1)]) if constant_weights and len(given) > 1 else None
    found = run(case.output, dict(given), target, constants, schedule)
    margin = case.tolerance * np.abs(case.expected).max()
    np.testing.assert_allclose(found, case.expected, 0, margin, err_msg=case.about)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def numbers(rng, low, high, count):
    return tuple(rng.integers(low, high + 1, count).tolist())


def values(rng, shape, dtype="float32"):
    """Integers use their whole range, so that a sum in too narrow a type shows."""
    limits = np.iinfo(dtype) if dtype in ("int8", "uint8") else None
    return (rng.integers(limits.min, limits.max + 1, shape) if limits else rng.integers(-4, 5, shape)).astype(dtype)


def declared(**arrays):
    return {te.placeholder(array.shape, array.dtype.name, name): array for name, array in arrays.items()}


def followed(rng, case, bias_shape):
    """Half of the cases end in a bias and a relu, which a schedule fuses."""
    if rng.random() < 0.5:
        return case
    bias = declared(bias=rng.integers(-4, 5, bias_shape).astype(case.output.dtype))
    ((tensor, array),) = bias.items()
    output, expected = ops.relu(case.output + tensor), np.maximum(case.expected + array, 0)
    return Case(f"{case.about}, bias and relu", case.inputs | bias, output, expected, case.tolerance)


def _bias_shape(layout, channels, block):
    return reference.images_as(layout, np.empty((1, channels, 1, 1)), block).shape


def matmul(seed):
    rng = np.random.default_rng(seed)
    rows, depth, columns = (pick(rng, 1, *numbers(rng, 2, 20, 2), *numbers(rng, 21, 150, 3)) for _ in range(3))
    dtype, flips = pick(rng, "float32", "float32", "float64", "int8", "int32"), rng.random(2) < 0.3
    a, b = values(rng, (rows, depth), dtype), values(rng, (depth, columns), dtype)
    inputs = declared(A=a.T.copy() if flips[0] else a, B=b.T.copy() if flips[1] else b)
    about = f"matmul {rows} x {depth} x {columns} of {dtype}, transposed {flips}"
    return followed(
        rng, Case(about, inputs, ops.matmul(*inputs, *flips), a.astype("int64") @ b.astype("int64")), columns
    )


def batch_matmul(seed):
    rng = np.random.default_rng(seed)
    rows, depth, columns = (pick(rng, 1, *numbers(rng, 2, 20, 2), *numbers(rng, 21, 110, 2)) for _ in range(3))
    batches = pick(rng, [(3,), (3,)], [(2, 3), (2, 3)], [(2, 1), (3,)], [(3,), ()], [(), (2,)], [(1,), (2, 1)])
    dtype, flips = pick(rng, "float32", "float32", "float64", "int8"), rng.random(2) < 0.4
    a, b = values(rng, (*batches[0], rows, depth), dtype), values(rng, (*batches[1], depth, columns), dtype)
    inputs = declared(A=a.swapaxes(-1, -2).copy() if flips[0] else a, B=b.swapaxes(-1, -2).copy() if flips[1] else b)
    about = f"batch_matmul {list(inputs)}, transposed {flips}"
    case = Case(about, inputs, ops.batch_matmul(*inputs, *flips), a.astype("int64") @ b.astype("int64"))
    return followed(rng, case, columns)


def _geometry(rng, kernel, plain=False):
    """Options and an image that the kernel fits on."""
    stride, dilation = ((1, 1) if plain or rng.random() < 0.5 else numbers(rng, 1, 3, 2) for _ in range(2))
    padding = pick(rng, (0, 0, 0, 0), (1, 1, 1, 1), numbers(rng, 0, 3, 4))
    least = [(kernel[d] - 1) * dilation[d] + 1 - padding[d] - padding[d + 2] for d in (0, 1)]
    return (stride, padding, dilation), [max(side, 1) + int(rng.integers(14)) for side in least]


def conv2d(seed, algorithm="direct"):
    rng = np.random.default_rng(seed)
    layout, is_winograd = reference.LAYOUTS[seed % 4], algorithm == "winograd"
    tile, side = pick(rng, (2, 3), (4, 3), (4, 3), (6, 3), (3, 2), (2, 5))
    kernel = (side, side) if is_winograd else pick(rng, (1, 1), (3, 3), numbers(rng, 1, 5, 2))
    options, image = _geometry(rng, kernel, is_winograd)
    blocks = (pick(rng, 1, 3, 4, 8), pick(rng, 2, 4, 8, 16)) if layout == "NCHWc" else (1, 1)
    channels, outputs = (
        block * int(rng.integers(1, most // block + 1)) for block, most in zip(blocks, (20, 40), strict=True)
    )
    dtype = pick(rng, "float32", "float32", "float32", "float64", "float32" if is_winograd else "int8")
    x, w = values(rng, (pick(rng, 1, 2, 3), channels, *image), dtype), values(rng, (outputs, channels, *kernel), dtype)
    inputs = declared(X=reference.images_as(layout, x, blocks[0]), W=reference.filters_as(layout, w, *blocks))
    y = ops.conv2d(*inputs, *options, layout, algorithm, tile=tile if is_winograd else None)
    expected = reference.images_as(layout, reference.conv2d(x, w, *options), blocks[1])
    about = f"{algorithm} {layout} {list(inputs)} {options}"
    return followed(rng, Case(about, inputs, y, expected, 1e-4 * is_winograd), _bias_shape(layout, outputs, blocks[1]))


def im2col(seed):
    return conv2d(seed, "im2col")


def winograd(seed):
    return conv2d(seed, "winograd")


def grouped(seed):
    rng = np.random.default_rng(seed)
    layout, kernel = reference.LAYOUTS[seed % 4], pick(rng, (1, 1), (3, 3), numbers(rng, 1, 4, 2))
    options, image = _geometry(rng, kernel)
    groups, channels, outputs = pick(rng, 2, 3, 5), pick(rng, 1, 2, 4, 6), pick(rng, 1, 2, 4, 8, 19, 32)
    blocks = (math.gcd(channels, 4), math.gcd(groups * outputs, 8)) if layout == "NCHWc" else (1, 1)
    dtype = pick(rng, "float32", "float32", "int8")
    x = values(rng, (pick(rng, 1, 2), groups * channels, *image), dtype)
    w = values(rng, (groups * outputs, channels, *kernel), dtype)
    inputs = declared(X=reference.images_as(layout, x, blocks[0]), W=reference.filters_as(layout, w, *blocks))
    parts = [
        reference.conv2d(*pair, *options) for pair in zip(np.split(x, groups, 1), np.split(w, groups), strict=True)
    ]
    y = ops.conv2d(*inputs, *options, layout, pick(rng, "direct", "auto"), groups=groups)
    expected = reference.images_as(layout, np.concatenate(parts, 1), blocks[1])
    case = Case(f"{groups} groups {layout} {list(inputs)} {options}", inputs, y, expected)
    return followed(rng, case, _bias_shape(layout, len(w), blocks[1]))


def _images(rng, layout, image, dtype):
    block = pick(rng, 2, 4, 8) if layout == "NCHWc" else 1
    return values(rng, (pick(rng, 1, 2, 3), block * int(rng.integers(1, 24 // block + 1)), *image), dtype), block


def depthwise(seed):
    rng = np.random.default_rng(seed)
    layout, kernel = reference.LAYOUTS[seed % 4], pick(rng, (3, 3), numbers(rng, 1, 5, 2))
    options, image = _geometry(rng, kernel)
    x, block = _images(rng, layout, image, pick(rng, "float32", "float32", "int8"))
    w = values(rng, (x.shape[1], pick(rng, 1, 1, 2, 3), *kernel), x.dtype.name)
    inputs = declared(X=reference.images_as(layout, x, block), W=reference.depthwise_filters_as(layout, w, block))
    expected = reference.images_as(layout, reference.depthwise_conv2d(x, w, *options), block)
    case = Case(
        f"depthwise {layout} {list(inputs)} {options}",
        inputs,
        ops.depthwise_conv2d(*inputs, *options, layout),
        expected,
    )
    return followed(rng, case, _bias_shape(layout, w.shape[0] * w.shape[1], block))


def pooling(seed):
    rng = np.random.default_rng(seed)
    layout, kind, window = reference.LAYOUTS[seed % 4], pick(rng, "max", "avg"), numbers(rng, 1, 4, 2)
    padding = tuple(int(rng.integers(side)) for side in window * 2)
    image = [max(window[d] - padding[d] - padding[d + 2], 1) + int(rng.integers(14)) for d in (0, 1)]
    x, block = _images(rng, layout, image, pick(rng, "float32", "float32", "int8", "uint8", "int32"))
    x = x - 5 * (x.dtype.itemsize > 1)  # all negative, so that padding with zeros would show
    inputs = declared(X=reference.images_as(layout, x, block))
    if rng.random() < 0.2:
        options, y = (image, (1, 1)), ops.global_pool2d(*inputs, kind, layout)
    else:
        options = (window, numbers(rng, 1, 3, 2), padding, *(rng.random(2) < 0.5))
        y = ops.pool2d(*inputs, kind, *options, layout)
    expected = reference.images_as(layout, reference.pool2d(x, kind, *options), block)
    return Case(f"{kind} {layout} {list(inputs)} {options}", inputs, y, expected, 1e-6)


KINDS = (matmul, conv2d, im2col, winograd, depthwise, pooling, batch_matmul, grouped)
