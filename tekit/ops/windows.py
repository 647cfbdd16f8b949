"""A window that slides over images: the geometry that convolution and pooling share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tekit import te
from tekit.errors import DefinitionError
from tekit.ops.aliases import Extent, Index, Padding, Scalar, Sides
from tekit.ops.basic import get_pad_tuple
from tekit.ops.checks import as_list, known, plain
from tekit.ops.layouts import ImageLayout
from tekit.te import Tensor
from tekit.tir import IterVar, PrimExpr


def pair(given: Sides | None, what: str) -> tuple[int, ...]:
    """`(down, across)`, from one positive number or two."""
    sides = [known(side) or 0 for side in as_list(given)]
    if len(sides) not in (1, 2) or min(sides) < 1:
        raise DefinitionError(f"the {what} cannot be {given!r}.", "Give a positive whole number, or a pair of them.")
    return sides[0], sides[-1]


def infer_stride(size: Sides, kernel: Sides, output: Sides) -> tuple[int, ...]:
    """The largest `(down, across)` at which a `kernel` takes `output` positions on a padded image of `size`.

    Each argument is one number or (height, width). Where the output has one position, it is the smallest such stride.
    """
    strides = []
    for room, span, count in zip(pair(size, "size"), pair(kernel, "kernel"), pair(output, "output size"), strict=True):
        stride = (room - span) // (count - 1) if count > 1 else room - span + 1
        if stride < 1 or (room - span) // stride + 1 != count:
            raise DefinitionError(
                f"no stride gives a kernel of {span} exactly {count} positions on a padded side of {room}.",
                "Check the output's size and the padding.",
            )
        strides.append(stride)
    return tuple(strides)


@dataclass(frozen=True, slots=True, eq=False)
class SlidingWindow:
    """Each field is (height, width), but for `padding`, which is (top, left, bottom, right)."""

    image: tuple[Extent, ...]
    kernel: tuple[Extent, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: tuple[Extent, ...]
    output: tuple[Extent, ...]

    @staticmethod
    def over(
        name: str,
        image: tuple[Extent, ...],
        kernel: tuple[Extent, ...],
        stride: Sides | None,
        padding: Padding,
        dilation: Sides = 1,
        *,
        ceil_mode: bool = False,
        output: Sides | None = None,
    ) -> SlidingWindow:
        """Check the options of a window over the images `name`, and count its positions."""
        dilation = pair(dilation, "dilation")
        span = tuple((side - 1) * gap + 1 for side, gap in zip(kernel, dilation, strict=True))
        padding = get_pad_tuple(padding, span)
        if any((known(side) or 0) < 0 for side in padding):
            raise DefinitionError(f"the padding {padding} is negative.", "Crop the images in a stage of their own.")
        room = tuple(image[side] + padding[side] + padding[side + 2] for side in (0, 1))
        if stride is None and output is not None:
            stride = infer_stride(room, span, output)
        stride = pair(stride, "stride")
        counts = []
        for side in 0, 1:
            last = (room[side] - span[side]) // stride[side]
            if ceil_mode:  # the last window may overhang the end, but must start inside the image
                last_inside = (image[side] + padding[side] - 1) // stride[side]
                last = te.min(te.ceildiv(room[side] - span[side], stride[side]), last_inside)
            counts.append(plain(last + 1))
        if any(isinstance(count, int) and count < 1 for count in (*counts, *kernel)):
            raise DefinitionError(
                f"a kernel that spans {span[0]} x {span[1]} does not fit on `{name}`, "
                f"which is {room[0]} x {room[1]} with its padding.",
                "Use a smaller kernel or dilation or more padding, and check the layout.",
            )
        if output is not None and tuple(counts) != pair(output, "output size"):
            raise DefinitionError(
                f"a stride of {stride} gives {counts[0]} x {counts[1]} positions, not {output}.",
                "Pass stride=None to have it inferred.",
            )
        return SlidingWindow(image, kernel, stride, dilation, padding, tuple(counts))

    def taps(self) -> tuple[IterVar, IterVar]:
        """Reduction axes over the kernel's rows and columns."""
        return te.reduce_axis((0, self.kernel[0]), "ry"), te.reduce_axis((0, self.kernel[1]), "rx")

    def under(self, h: Index, w: Index, row: Index, column: Index) -> tuple[Extent, Extent]:
        """The place in the padded image under tap (row, column) of the window at position (h, w)."""
        return h * self.stride[0] + row * self.dilation[0], w * self.stride[1] + column * self.dilation[1]

    @property
    def reach(self) -> tuple[Extent, ...]:
        """How much of the padded image the window visits."""
        return tuple(plain(last + 1) for last in self.under(*[side - 1 for side in (*self.output, *self.kernel)]))

    @property
    def leaves_the_image(self) -> bool:
        """Whether it may read any padding. If not, the padded stage is a plain copy, best inlined."""
        overhang = [known(reach - side) for reach, side in zip(self.reach, self.image, strict=True)]
        return self.padding[:2] != (0, 0) or any(each is None or each > 0 for each in overhang)

    def padded(self, x: Tensor, layout: ImageLayout, value: Scalar = 0) -> Tensor:
        """`x` with a border of `value`, which also covers a last window that overhangs."""
        room = [self.image[side] + self.padding[side] + self.padding[side + 2] for side in (0, 1)]
        sides = [te.max(te.const(a), b) for a, b in zip(room, self.reach, strict=True)]
        pixel = self.padded_reader(x, layout, sides, value)
        return layout.compute((*layout.sizes(x)[:2], *sides), pixel, f"{x.name}.padded", tag="pad")

    def padded_reader(
        self, x: Tensor, layout: ImageLayout, sides: Sequence[Extent], value: Scalar = 0
    ) -> Callable[..., PrimExpr]:
        """Reads (n, c, h, w) of `x` padded out to `sides` with `value`, and tests only the edges that it can cross."""

        def pixel(n: PrimExpr, c: PrimExpr, *place: PrimExpr) -> PrimExpr:
            inside = []
            for at, before, extent, side in zip(place, self.padding[:2], self.image, sides, strict=True):
                if known(before) != 0:
                    inside.append(at >= before)
                if te.const(side - before - extent).hi > 0:
                    inside.append(at < before + extent)
            element = layout.read(x, n, c, place[0] - self.padding[0], place[1] - self.padding[1])
            return te.if_then_else(te.all(*inside), element, te.const(value, x.dtype))

        return pixel
