"""float32 attention against PyTorch's fused kernel."""

from __future__ import annotations

from functools import partial

from benchmarks.harness import Race, Table, built, random, settings, timed
from tekit import ops, te

# batch, heads, length, width
SHAPES = [
    (4, 12, 128, 64),
    (2, 12, 197, 64),
    (1, 12, 384, 32),
    (1, 8, 1000, 80),
    (1, 8, 1024, 64),
    (1, 4, 2048, 128),
    (1, 2, 4096, 64),
]


def race(shape: tuple[int, int, int, int], causal: bool) -> Race:
    import torch

    torch.set_num_threads(settings.threads)
    torch.set_grad_enabled(False)
    arrays = dict(zip([te.placeholder(shape, name=name) for name in "qkv"], random(3, *shape), strict=True))
    theirs = partial(torch.nn.functional.scaled_dot_product_attention, is_causal=causal)
    tensors = [torch.tensor(array) for array in arrays.values()]
    expected = theirs(*[tensor.double() for tensor in tensors]).numpy()
    batch, heads, length, width = shape
    flop = 2 * batch * heads * width * length * (length + 1 if causal else 2 * length)
    return Race(
        built(ops.attention(*arrays, causal), arrays), [timed("PyTorch", lambda: theirs(*tensors))], expected, flop=flop
    )


ROWS = {
    " x ".join(map(str, shape)) + (", causal" if causal else ""): partial(race, shape, causal)
    for causal in (False, True)
    for shape in SHAPES
}
TABLES = [Table("attention, batch x heads x length x width", ROWS, mean_goal=2, each_goal=1.2)]
