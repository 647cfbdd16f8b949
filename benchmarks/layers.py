"""Convolution and pooling layers against ONNX Runtime and PyTorch, with constant weights and the padding included."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from benchmarks.harness import Contestant, Race, Table, built, random
from tekit import ops, te


@dataclass(frozen=True)
class Layer:
    """One row. `outputs` is 0 for a depthwise convolution and for pooling; a `kernel` of 0 pools the whole image."""

    height: int
    width: int
    channels: int
    outputs: int = 0
    kernel: int = 3
    stride: int = 1
    batch: int = 1
    layout: str = "NHWC"
    pool: str = ""
    algorithm: str = "direct"

    @property
    def padding(self) -> int:
        return max(self.kernel - 1, 0) // 2

    def __str__(self) -> str:
        window = f"{self.kernel} x {self.kernel}" if self.kernel else "global"
        notes = [f"{window} {self.pool}".strip()]
        if self.stride > 1:
            notes.append(f"stride {self.stride}")
        notes.append(
            f"{self.height} x {self.width} x {self.channels}" + (f" to {self.outputs}" if self.outputs else "")
        )
        if self.batch > 1:
            notes.append(f"batch {self.batch}")
        if self.layout != "NHWC":
            notes.append(self.layout)
        return ", ".join(notes)

    def images(self) -> Any:
        return random(self.batch, self.channels, self.height, self.width)

    def laid_out(self, images: Any) -> Any:
        return np.ascontiguousarray(np.einsum(f"NCHW->{self.layout}", images))

    def in_nchw(self, ours: Contestant) -> Contestant:
        """tekit, with its result put in the peers' order for the check."""
        result = ours.result
        assert result
        return replace(ours, result=lambda: np.einsum(f"{self.layout}->NCHW", result()))

    def takes_winograd(self) -> bool:
        """Whether "auto" does, which does not depend on the layout."""
        X = te.placeholder((self.batch, self.channels, self.height, self.width))
        W = te.placeholder((self.outputs, self.channels, self.kernel, self.kernel))
        return bool(ops.conv2d(X, W, self.stride, self.padding, algorithm="auto").op.tag == "conv2d_winograd")

    def race(self) -> Race:
        return self.pooling() if self.pool else self.convolution()

    def convolution(self) -> Race:
        import torch

        from benchmarks import peers

        groups = 1 if self.outputs else self.channels
        x, w = self.images(), random(self.outputs or groups, self.channels // groups, self.kernel, self.kernel)
        order = "OIHW" if self.layout == "NCHW" else "HWIO" if self.outputs else "HWOI"
        images, filters = self.laid_out(x), np.ascontiguousarray(np.einsum(f"OIHW->{order}", w))
        X, W = te.placeholder(images.shape, name="X"), te.placeholder(filters.shape, name="W")
        if self.outputs:
            Y = ops.conv2d(X, W, self.stride, self.padding, 1, self.layout, self.algorithm)
        else:
            Y = ops.depthwise_conv2d(X, W, self.stride, self.padding, 1, self.layout)

        def module() -> Any:
            made = torch.nn.Conv2d(self.channels, len(w), self.kernel, self.stride, self.padding, 1, groups, False)
            made.weight = torch.nn.Parameter(torch.tensor(w), requires_grad=False)
            return made

        options = {"strides": [self.stride] * 2, "pads": [self.padding] * 4, "group": groups}
        others = [peers.onnx_runtime("Conv", x, w, **options), *peers.pytorch(module, x)]
        expected = module()(torch.tensor(x)).numpy()
        ours = self.in_nchw(built(Y, {X: images}, {W: filters}))
        return Race(ours, others, expected, flop=2 * expected.size * w[0].size)

    def pooling(self) -> Race:
        import torch

        from benchmarks import peers

        x = self.images()
        X = te.placeholder(self.laid_out(x).shape, name="X")
        operator, options = "MaxPool" if self.pool == "max" else "AveragePool", {}
        if self.kernel:
            Y = ops.pool2d(X, self.pool, self.kernel, self.stride, self.padding, layout=self.layout)
            options = {"kernel_shape": [self.kernel] * 2, "strides": [self.stride] * 2, "pads": [self.padding] * 4}
            options |= {"count_include_pad": 1} if self.pool == "avg" else {}  # type: ignore[dict-item]
        else:
            Y, operator = ops.global_pool2d(X, self.pool, self.layout), f"Global{operator}"

        def module() -> Any:
            make = torch.nn.MaxPool2d if self.pool == "max" else torch.nn.AvgPool2d
            return make(self.kernel or (self.height, self.width), self.stride, self.padding)

        others = [peers.onnx_runtime(operator, x, **options), *peers.pytorch(module, x)]
        return Race(self.in_nchw(built(Y, {X: self.laid_out(x)})), others, module()(torch.tensor(x)).numpy())


THREE_BY_THREE = [
    # ResNet
    *[Layer(side, side, channels, channels) for side, channels in ((56, 64), (28, 128), (14, 256))],
    # VGG
    Layer(224, 224, 3, 64),
    *[
        Layer(side, side, channels, channels)
        for side, channels in ((224, 64), (112, 128), (56, 256), (28, 512), (14, 512))
    ],
    *[Layer(side, side, channels, 2 * channels) for side, channels in ((112, 64), (56, 128), (28, 256))],
    # No network's: odd sizes, maps that are not square, 96 channels and batches.
    Layer(35, 35, 96, 96),
    Layer(45, 61, 80, 112),
    Layer(28, 28, 128, 128, batch=8),
    Layer(17, 23, 96, 192, batch=8),
]
OTHER = [
    *[
        Layer(side, side, *channels, 1)
        for side, *channels in ((56, 64, 256), (28, 512, 128), (14, 256, 1024), (7, 2048, 512))
    ],
    Layer(23, 37, 96, 144, 1, batch=8),
    Layer(56, 56, 256, 512, 1, 2),
    Layer(224, 224, 3, 64, 7, 2),
    Layer(56, 56, 64, 128, 3, 2),
    Layer(7, 7, 512, 512),
    Layer(7, 7, 512, 512, batch=8),
    Layer(35, 35, 48, 64, 5),
    Layer(56, 56, 64, 64, layout="NCHW"),
    Layer(14, 14, 256, 256, layout="NCHW"),
    Layer(28, 28, 128, 512, 1, layout="NCHW"),
    Layer(28, 28, 128, 256, 3, 2, layout="NCHW"),
    Layer(224, 224, 3, 64, 7, 2, layout="NCHW"),
]
DEPTHWISE = [
    *[Layer(side, side, channels) for side, channels in ((112, 32), (56, 128), (28, 256), (14, 512), (7, 1024))],
    Layer(112, 112, 64, stride=2),
    Layer(28, 28, 240, kernel=5),
    Layer(37, 53, 96, batch=8),
]
POOLING = [
    Layer(112, 112, 64, 0, 3, 2, pool="max"),
    Layer(56, 56, 256, 0, 2, 2, pool="max"),
    Layer(35, 35, 192, 0, 3, 1, pool="avg"),
    Layer(37, 53, 96, 0, 3, 2, batch=8, pool="max"),
    Layer(7, 7, 2048, 0, 0, pool="avg"),
    Layer(112, 112, 64, 0, 3, 2, layout="NCHW", pool="max"),
]


def _rows(layers: list[Layer]) -> dict[str, Any]:
    return {str(layer): layer.race for layer in layers}


def _with_auto(layers: list[Layer]) -> list[Layer]:
    """The layers on which "auto" takes Winograd's algorithm. On the others it is the direct row again."""
    return [replace(layer, algorithm="auto") for layer in layers if layer.takes_winograd()]


TABLES = [
    # The peers sum directly too, close to the machine's peak, so the default can only draw level with them.
    Table("3 x 3 conv2d, direct (the default)", _rows(THREE_BY_THREE), mean_goal=1),
    Table("Other conv2d, direct (the default)", _rows(OTHER), mean_goal=1),
    Table('3 x 3 conv2d, algorithm="auto" (Winograd)', _rows(_with_auto(THREE_BY_THREE)), mean_goal=3, each_goal=1.2),
    Table('Other conv2d, algorithm="auto" (Winograd)', _rows(_with_auto(OTHER)), each_goal=1),
    Table("Depthwise conv2d", _rows(DEPTHWISE), each_goal=1.5),
    Table("Pooling", _rows(POOLING), each_goal=1),
]
