"""The NPU's timeline: its bands add up to the cycle model's counts, at any length."""

import re

import numpy as np
import pytest

import tekit
from tekit import npu, te, viz
from tekit.viz import pipelines
from tests.npu.pooling import pooling
from tests.viz.test_matcher import text

ENV = npu.Environment()


def built(shape=(4, 8, 64), inside=False, tiled=False):
    return tekit.build(*pooling(ENV, shape, 4, "max", inside, tiled)[:2], ENV)


def areas(picture, kind):
    """For each band that has `kind`, the share of it that lies under that outline."""
    found = []
    for bottom, path in re.findall(f'<path class="tk-{kind}" d="M0 (\\d+)([^"]*)"', picture):
        xs, ys = np.array([(0, bottom), *re.findall(r"H([\d.]+)V(\d+)", path)], float).T
        found.append(np.sum(np.diff(xs) * (int(bottom) - ys[:-1])) / pipelines.WIDTH / pipelines.BAND)
    return found


@pytest.mark.parametrize("shape", [(4, 4, 16), (4, 8, 64), (48, 48, 256)])
def test_the_bands_have_the_areas_of_the_counts(shape):
    record = built(shape, tiled=True).timeline()
    picture = viz.timeline_html(record)
    dma, vector = (record.busy[name] / record.cycles for name in ("dma", "vector"))
    assert areas(picture, "issue") == pytest.approx([dma, vector], abs=0.02)
    assert areas(picture, "stall")[-1] == pytest.approx(vector + record.stalls / record.cycles, abs=0.02)
    assert len(picture) < 30_000


def test_the_close_up_starts_among_the_stalls_and_says_why():
    picture = viz.timeline_html(built())
    assert len(re.findall(r"VGTMV to \S+, on vector: stalls for 3,", picture)) > 8
    assert "DMA to" not in viz.timeline_html(built((16, 16, 64), tiled=True))
    assert "stalls for" not in viz.timeline_html(built(inside=True))


def test_several_share_one_scale():
    slow, fast = built().timeline(), built(inside=True).timeline()
    picture = viz.timeline_html({"<slow>": slow, "fast": fast})
    assert areas(picture, "issue")[:2] == pytest.approx(areas(picture, "issue")[2:], abs=0.01)
    assert f"<slow>: {slow.cycles:,} cycles" in text(picture)
    assert "<slow>" not in picture


def test_the_slider_and_the_zoom_move():
    widget = viz.timeline(built((16, 16, 64)))
    widget.show("Timeline", first=0, zoom=8)
    assert "micro-ops 0 to 13" in text(widget.html)
    assert "DMA to image.npu.buffer0[0]" in text(widget.html)
    assert f"cycles 0 to {built((16, 16, 64)).timeline().cycles:,}" not in text(widget.html)


def test_only_the_npu_has_the_tab():
    s, args, _ = pooling(ENV, (4, 4, 16), 2, "mean")
    assert "Timeline" not in tekit.explore(s, args).tabs
    explorer = tekit.explore(s, args, target=ENV)
    explorer.show("Timeline")
    assert f"{explorer.function.timeline().cycles:,} cycles" in text(explorer.html)
    with pytest.raises(tekit.ArgumentError, match="has no timeline"):
        viz.timeline(s)


def test_symbolic_sizes_get_an_example():
    A = te.placeholder((te.var("n"), 16), "int16", "A")
    C = te.compute(A.shape, lambda i, j: A[i, j], "C")
    s = te.create_schedule(C.op)
    s[s.cache_read(A, "npu.buffer0", [C])].compute_at(s[C], C.op.axis[0])
    explorer = tekit.explore(s, [A, C], target=ENV)
    explorer.show("Timeline")
    assert re.search(r"Drawn with n = \d+\.", text(explorer.html))
