"""`python -m benchmarks.agreement [COUNT]` checks random convolutions and poolings against both peers."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from benchmarks.harness import built
from tekit import ops, te


def _onnx(operator: str, *arrays: Any, **attributes: Any) -> Any:
    import onnx

    from benchmarks import peers

    feed = {f"x{number}": array for number, array in enumerate(arrays)}
    node = onnx.helper.make_node(operator, list(feed), ["y"], **attributes)
    return peers.onnx_session(peers.onnx_model([node], list(feed), ["y"])).run(None, feed)[0]


def _ours(operator: Any, arrays: list[Any], *options: Any) -> Any:
    inputs = {te.placeholder(array.shape): array for array in arrays}
    result = built(operator(*inputs, *options), inputs).result
    assert result
    return result()


def convolution(rng: np.random.Generator) -> list[Any]:
    import torch

    kind = rng.choice(["auto", "direct", "im2col", "winograd", "depthwise"])
    kernel, stride, dilation = (
        ([3, 3], [1, 1], [1, 1]) if kind in ("auto", "winograd") else rng.integers(1, 4, (3, 2)).tolist()
    )
    top, left, bottom, right = padding = rng.integers(0, 3, 4).tolist()
    batch, channels, outputs, *image = rng.integers([1, 1, 1, 7, 7], [4, 50, 50, 30, 30]).tolist()
    x = rng.standard_normal((batch, channels, *image), np.float32)
    if kind == "depthwise":
        groups, w = channels, rng.standard_normal((channels, outputs % 3 + 1, *kernel), np.float32)
        ours, w = _ours(ops.depthwise_conv2d, [x, w], stride, padding, dilation), w.reshape(-1, 1, *kernel)
    else:
        groups, w = 1, rng.standard_normal((outputs, channels, *kernel), np.float32)
        ours = _ours(ops.conv2d, [x, w], stride, padding, dilation, "NCHW", kind)
    padded = torch.nn.functional.pad(torch.tensor(x), (left, right, top, bottom))
    theirs = torch.conv2d(padded, torch.tensor(w), None, stride, 0, dilation, groups).numpy()
    return [ours, theirs, _onnx("Conv", x, w, strides=stride, pads=padding, dilations=dilation, group=groups)]


def pooling(rng: np.random.Generator) -> list[Any]:
    import torch

    window, stride = rng.integers(1, 5, (2, 2)).tolist()
    padding = [int(rng.integers(side // 2 + 1)) for side in window]
    is_max, ceil_mode, with_padding = (rng.random(3) < 0.5).tolist()
    x = rng.standard_normal(rng.integers([1, 1, 4, 4], [3, 20, 20, 20]), np.float32)
    ours = _ours(ops.pool2d, [x], "max" if is_max else "avg", window, stride, padding, ceil_mode, with_padding)
    options = {"kernel_shape": window, "strides": stride, "pads": padding * 2, "ceil_mode": ceil_mode}
    if is_max:
        theirs = torch.nn.functional.max_pool2d(torch.tensor(x), window, stride, padding, 1, ceil_mode)
        return [ours, theirs.numpy(), _onnx("MaxPool", x, **options)]
    theirs = torch.nn.functional.avg_pool2d(torch.tensor(x), window, stride, padding, ceil_mode, with_padding)
    return [ours, theirs.numpy(), _onnx("AveragePool", x, **options, count_include_pad=with_padding)]


def main(count: int = 100) -> None:
    for trial in convolution, pooling:
        agreed = dict.fromkeys(["PyTorch", "ONNX Runtime"], 0)
        for seed in range(count):
            ours, *results = trial(np.random.default_rng(seed))
            for peer, theirs in zip(agreed, results, strict=True):
                if ours.shape == theirs.shape and np.abs(ours - theirs).max() <= 1e-4 * np.abs(theirs).max():
                    agreed[peer] += 1
                else:
                    print(f"{trial.__name__} {seed} differs from {peer}")
        print(f"{trial.__name__}: of {count}, " + " and ".join(f"{n} agree with {peer}" for peer, n in agreed.items()))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
