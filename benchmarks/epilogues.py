"""What a bias, a residual and a relu add to a convolution. Its peer is the same convolution with none of them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from benchmarks.harness import Race, Table, built, random
from tekit import ops, te


@dataclass(frozen=True)
class Convolution:
    """One row: square filters with "SAME" padding."""

    height: int
    width: int
    channels: int
    outputs: int
    kernel: int = 3
    groups: int = 1
    batch: int = 1
    algorithm: str = "direct"
    layout: str = "NHWC"

    def __str__(self) -> str:
        kind = {1: self.algorithm, self.channels: "depthwise"}.get(self.groups, f"{self.groups} groups")
        images = f"{self.batch} x {self.height} x {self.width} x {self.channels} to {self.outputs}"
        return f"{kind}, {self.kernel} x {self.kernel}, {images}, {self.layout}"

    def shape(self, batch: int, channels: int, height: int, width: int) -> list[int]:
        sides = {"N": batch, "C": channels, "H": height, "W": width}
        return [sides[letter] for letter in self.layout]

    def race(self) -> Race:
        taps, channels = (self.kernel, self.kernel), self.channels // self.groups
        w = random(self.outputs, channels, *taps) if self.layout == "NCHW" else random(*taps, channels, self.outputs)
        x = random(*self.shape(self.batch, self.channels, self.height, self.width))
        bias = random(*self.shape(1, self.outputs, 1, 1))
        residual = random(*self.shape(self.batch, self.outputs, self.height, self.width))
        X, W, Bias, Residual = (te.placeholder(array.shape) for array in (x, w, bias, residual))
        Y = ops.conv2d(X, W, 1, "SAME", 1, self.layout, self.algorithm, groups=self.groups)

        alone = built(Y, {X: x}, {W: w})
        convolved = alone.result
        assert convolved
        fused = built(ops.relu(Y + Bias + Residual), {X: x, Residual: residual}, {W: w, Bias: bias})
        finished = replace(alone, name="alone", result=lambda: np.maximum(convolved() + bias + residual, 0))
        assert finished.result
        return Race(fused, [finished], finished.result())


NETWORKS = [
    Convolution(56, 56, 64, 64),
    Convolution(56, 56, 64, 256, 1),
    Convolution(56, 56, 64, 64, algorithm="winograd"),
    Convolution(56, 56, 128, 128, groups=32),
    Convolution(56, 56, 128, 128, groups=128),
]
OTHERS = [
    Convolution(23, 37, 48, 80, batch=3),
    Convolution(19, 21, 200, 136, 1, batch=2),
    Convolution(45, 61, 80, 112, algorithm="winograd"),
    Convolution(27, 27, 96, 256, 5, groups=2),
    Convolution(29, 31, 144, 144, 5, groups=144),
]
ROWS = [replace(row, layout=layout) for row in NETWORKS + OTHERS for layout in ("NHWC", "NCHW")]

TABLES = [Table("conv2d with a bias, a residual and a relu", {str(row): row.race for row in ROWS}, each_goal=0.91)]
