"""The orders in which a batch of images, and a convolution's filters, can lie in memory."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tekit import te
from tekit.dsl.tensor import Attributes
from tekit.errors import DefinitionError
from tekit.ops.aliases import Extent, Index
from tekit.ops.checks import Item, need_tensor, plain
from tekit.te import Tensor
from tekit.tir import PrimExpr


@dataclass(frozen=True, slots=True)
class ImageLayout:
    """An order of dimensions. Operators speak of (n, c, h, w), and the layout puts those in their places."""

    name: str  # "NCHW", "NHWC", "HWCN" or "NCHWc"
    block: int = 0  # in NCHWc, how many channels lie side by side in the last dimension

    @staticmethod
    def of(x: Tensor, name: str) -> ImageLayout:
        """The layout called `name`, checked against the images `x`."""
        blocked = re.fullmatch(r"NCHW(\d*)c", name) if isinstance(name, str) else None
        if not blocked and name not in ("NCHW", "NHWC", "HWCN"):
            raise DefinitionError(f"there is no layout called {name!r}.", "Use NCHW, NHWC, HWCN or NCHWc.")
        has_rank(x, 5 if blocked else 4, f"images in {name}")
        if not blocked:
            return ImageLayout(name)
        block = plain(x.shape[4])
        if not isinstance(block, int) or block < 1 or block != int(blocked[1] or block):
            raise DefinitionError(
                f"`{x.name}` ends in a block of {block} channels, which does not fit the layout {name}.",
                "A block is a positive constant; the name NCHWc takes it from the shape.",
            )
        return ImageLayout("NCHWc", block)

    def sizes(self, x: Tensor) -> tuple[Extent, ...]:
        """The batch, channels, height and width of `x`."""
        n, c, h, w = map(plain, self.named(x.shape))
        return n, c * (self.block or 1), h, w

    def named(self, per_dimension: Sequence[Item]) -> tuple[Item, ...]:
        """Axes or extents in the order (n, c, h, w). In NCHWc, `c` counts blocks and the last one is left out."""
        return tuple(per_dimension[self.name.index(letter)] for letter in "NCHW")

    def read(self, x: Tensor, n: Index, c: Index, h: Index, w: Index) -> PrimExpr:
        """One element of `x`."""
        if self.block:
            return x(*self._placed(n, c // self.block, h, w), c % self.block)
        return x(*self._placed(n, c, h, w))

    def shape(self, sizes: Sequence[Extent]) -> tuple[Extent, ...]:
        """The shape of images of `sizes = (batch, channels, height, width)`."""
        n, c, h, w = sizes
        return (n, c // self.block, h, w, self.block) if self.block else self._placed(n, c, h, w)

    def logical_indices(self, at: Sequence[PrimExpr]) -> tuple[PrimExpr, ...]:
        """The (n, c, h, w) of the element that lies at the indices `at`."""
        n, c, h, w = self.named(at)
        return n, c * self.block + at[4] if self.block else c, h, w

    def compute(
        self, sizes: Sequence[Extent], body: Callable[..., PrimExpr], name: str, tag: str = "", attrs: Attributes = None
    ) -> Tensor:
        """Images of `sizes` in this layout, from `body(n, c, h, w)`."""
        shape = self.shape(sizes)
        names = [*self.name[:4].lower(), "lane"][: len(shape)]
        result: Tensor = te.compute(shape, lambda *at: body(*self.logical_indices(at)), name, tag, attrs, names)
        return result

    def _placed(self, *nchw: Item) -> tuple[Item, ...]:
        return tuple(nchw["NCHW".index(letter)] for letter in self.name[:4])


@dataclass(frozen=True, slots=True, eq=False)
class Filters:
    """Weights, read as (out, in, row, column): OIHW with NCHW images, OIHWio with NCHWc, and else HWIO."""

    tensor: Tensor
    images: ImageLayout

    def __post_init__(self) -> None:
        has_rank(self.tensor, len(self.order), f"filters for {self.images.name} images ({self.order})")
        if self.images.block and not all(
            isinstance(plain(side), int) and side.lo > 0 for side in self.tensor.shape[4:]
        ):
            raise DefinitionError(f"the last two extents of `{self.tensor.name}` must be positive constants.")

    @property
    def order(self) -> str:
        return {"NCHW": "OIHW", "NCHWc": "OIHWio"}.get(self.images.name, "HWIO")

    @property
    def sizes(self) -> tuple[Extent, ...]:
        """The output channels, input channels, height and width."""
        side = dict(zip(self.order, map(plain, self.tensor.shape), strict=True))
        return side["O"] * side.get("o", 1), side["I"] * side.get("i", 1), side["H"], side["W"]

    @property
    def results(self) -> ImageLayout:
        """The layout of a convolution's output."""
        return ImageLayout("NCHWc", int(self.tensor.shape[5])) if self.images.block else self.images

    def read(self, o: Index, i: Index, row: Index, column: Index) -> PrimExpr:
        """One weight."""
        at = {"O": o, "I": i, "H": row, "W": column}
        if self.images.block:
            ins, outs = self.tensor.shape[4:]
            at |= {"O": o // outs, "o": o % outs, "I": i // ins, "i": i % ins}
        return self.tensor(*[at[letter] for letter in self.order])


def has_rank(x: Tensor, rank: int, role: str) -> None:
    """Refuse anything but a tensor of `rank` dimensions."""
    need_tensor(f"an operator on {role}", x)
    if x.ndim != rank:
        raise DefinitionError(f"`{x.name}` has the shape {x.shape}, but {role} have {rank} dimensions.")
