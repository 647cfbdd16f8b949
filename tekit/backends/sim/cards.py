"""The GPUs whose time can be estimated. A named card holds only what NVIDIA publishes about it: nothing is fitted."""

from __future__ import annotations

from dataclasses import dataclass, fields

from tekit.errors import ArgumentError

_KIB, _MIB = 1 << 10, 1 << 20


@dataclass(frozen=True, kw_only=True)
class Card:
    """One GPU. The defaults are a small, made-up one, which the lessons' small problems can fill."""

    name: str = "made-up GPU"
    units: int = 16  # streaming multiprocessors
    gigahertz: float = 1.0  # the boost clock
    # Peak TFLOP/s. The last is for dense float16 products on the tensor cores.
    float32: float = 2.048
    float16: float = 4.096
    float64: float = 0.128
    tensor: float = 16.384
    gigabytes: float = 256  # from main memory, each second
    l2_bytes: int = 1 * _MIB
    # What one unit holds:
    l1_bytes: int = 32 * _KIB  # on a named card, shared memory is a part of this
    shared_bytes: int = 48 * _KIB
    register_bytes: int = 256 * _KIB
    blocks: int = 16
    warps: int = 64
    # What one block may have:
    block_shared_bytes: int = 48 * _KIB
    block_threads: int = 1024

    def __post_init__(self) -> None:
        for each in fields(self)[1:]:
            value = getattr(self, each.name)
            if not isinstance(value, int | float) or not value > 0:
                raise ArgumentError(f"a card's {each.name} must be a number above 0, not {value!r:.60}.")


CARDS = {
    card.name: card
    for card in (
        Card(
            name="T4",
            units=40,
            gigahertz=1.59,
            float32=8.1,
            float16=16.2,
            float64=0.25,
            tensor=65,
            gigabytes=320,
            l2_bytes=4 * _MIB,
            l1_bytes=96 * _KIB,
            shared_bytes=64 * _KIB,
            blocks=16,
            warps=32,
            block_shared_bytes=64 * _KIB,
        ),
        Card(
            name="A100",  # SXM, 40 GB
            units=108,
            gigahertz=1.41,
            float32=19.5,
            float16=78,
            float64=9.7,
            tensor=312,
            gigabytes=1555,
            l2_bytes=40 * _MIB,
            l1_bytes=192 * _KIB,
            shared_bytes=164 * _KIB,
            blocks=32,
            warps=64,
            block_shared_bytes=163 * _KIB,
        ),
        Card(
            name="A6000",  # RTX A6000
            units=84,
            gigahertz=1.8,
            float32=38.7,
            float16=38.7,
            float64=0.6,
            tensor=154.8,
            gigabytes=768,
            l2_bytes=6 * _MIB,
            l1_bytes=128 * _KIB,
            shared_bytes=100 * _KIB,
            blocks=16,
            warps=48,
            block_shared_bytes=99 * _KIB,
        ),
        Card(
            name="H100",  # SXM
            units=132,
            gigahertz=1.98,
            float32=66.9,
            float16=133.8,
            float64=33.5,
            tensor=989.4,
            gigabytes=3352,
            l2_bytes=50 * _MIB,
            l1_bytes=256 * _KIB,
            shared_bytes=228 * _KIB,
            blocks=32,
            warps=64,
            block_shared_bytes=227 * _KIB,
        ),
    )
}
