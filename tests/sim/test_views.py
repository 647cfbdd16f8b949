"""The two views of a trace, as HTML."""

import base64
import io
import re

import numpy as np
import pytest
from PIL import Image

import tekit
from tekit import te, viz
from tekit.viz import gpu, grids, memory
from tests.core.warp_programs import histograms, row_sums, tensor_core_matmul
from tests.fuzz.trial import make
from tests.sim.programs import bind, gpu_product, product, texture_walk, transpose
from tests.viz.examples import blur


def coloured(html, name):
    """Which cells of a tensor's grid have a colour."""
    data = re.search(rf'<img alt="{re.escape(name)}"[^>]*base64,([^"]*)"', html)[1]
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(data))))[..., 3] > 0


def test_the_map_of_recomputation_shows_where_tiles_overlap():
    html = viz.memory_html(*blur(), show="recomputed")
    assert coloured(html, "across").all(axis=1).nonzero()[0].tolist() == [8, 9, 16, 17, 24, 25]
    assert not coloured(html, "down").any() and "<b>264</b>" in html
    assert "data-option" not in html.split("</style>")[1]


def test_a_large_tensor_shows_a_window_or_a_summary():
    scene = viz.Scene.of(*product(1000, 900, 800))
    window, whole = (memory.draw(scene, {"zoom": zoom}) for zoom in ("window", "whole"))
    assert "rows 0–35 of 1,000" in window and "a cell is 13 × 10 elements" in whole
    assert "are estimates" in window and len(window) < 200_000


def test_the_gpu_view_opens_on_the_most_wasteful_access():
    assert "32 transactions a request; 1 could do" in viz.gpu_html(*transpose(shared=False))
    conflicted, aligned = (viz.gpu_html(*transpose(aligned=x), access="reads A.shared") for x in (False, True))
    assert "32-way bank conflict" in conflicted and "<b>32 passes</b>" in viz.gpu_html(*transpose())
    assert "<b>1 pass</b>" in aligned and not coloured(aligned, "A.shared")[:, 32].any()
    with pytest.raises(tekit.ArgumentError, match="reads A"):
        viz.gpu_html(*transpose(), access="reads Z")


def test_a_texture_shows_its_fold_and_its_hits():
    html = viz.gpu_html(*texture_walk(True), access="reads A.global.texture", request=1)
    assert "an image 32 high and 32 wide" in html and "75.0% hits" in html and "1 of 1 texels" in html


def test_names_stay_text():
    A = te.placeholder((40,), name='<b>&"')
    B = te.compute((40,), lambda i: A[i], name='<b>&"')
    s = te.create_schedule(B.op)
    bind(s[B], tx=B.op.axis[0])
    for view in memory, gpu:
        html = view.draw(viz.Scene.of(s, [A, B]), {})
        assert "&lt;b&gt;&amp;&quot;" in html and '<b>&"' not in html and "<b>&amp;" not in html


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_any_schedule_can_be_drawn(kind, monkeypatch):
    monkeypatch.setattr(grids, "ACCESSES", 20_000)
    drawn = 0
    for seed in range(8):
        try:
            pipeline, s = make(kind, seed)
            scene = viz.Scene.of(s, pipeline.args)
        except tekit.TekitError:
            continue
        drawn += all("tk-grid" in memory.draw(scene, {"show": show}).split("</style>")[1] for show in memory.MAPS)
        for access in re.findall(r'data-option="access" value="([^"]*)"', gpu.draw(scene, {})):
            assert "tk-now" in gpu.draw(scene, {"access": access, "block": "999", "request": "3"}).split("</style>")[1]
    assert drawn > 4


def body(html):
    return html.split("</style>")[1]


def test_counted_maps_are_whole_at_any_size_and_need_no_run(monkeypatch):
    monkeypatch.delattr("tekit.backends.sim.tracer.interpret")
    for size in 64, 4096:
        s, args = product(size, size, size)
        s[args[2]].tile(*args[2].op.axis, 8, 8)
        loads, stores = (body(viz.memory_html(s, args, show)) for show in ("loads", "stores"))
        assert coloured(stores, "C").all() and coloured(loads, "A").all() and not coloured(stores, "A").any()
        assert f"<td>{size**3:,}</td>" in loads and "≈" not in loads and "tk-unseen" not in loads


@pytest.mark.parametrize("show", ["order", "misses"])
def test_what_a_sample_left_out_is_hatched(show, monkeypatch):
    monkeypatch.setattr(grids, "ACCESSES", 50_000)
    whole, part = (body(viz.memory_html(*product(size, size, size), show)) for size in (16, 64))
    assert "tk-unseen" not in whole and "≈" not in whole
    assert "mask-image" in part and "not looked at" in part and "cache misses (estimate)" in part


def test_a_block_is_drawn_whole_though_the_kernel_is_sampled(monkeypatch):
    monkeypatch.setattr(grids, "ACCESSES", 80_000)
    html = body(viz.gpu_html(*gpu_product(256, 256, 256, 16), access="reads B.shared", block=77))
    assert coloured(html, "B.shared").all() and f"request 0 of {8 * 256:,}" in html and "tk-unseen" not in html


def test_a_launch_that_does_not_fit_is_named_for_the_chosen_card():
    assert "needs 4,096 threads in a block" in (html := body(viz.gpu_html(*gpu_product(64, 64, 8, 64))))
    assert "estimate for" not in html
    scene = viz.Scene.of(*transpose())
    assert "estimate for the A100" in gpu.draw(scene, {"card": "A100"}) and "made-up" in gpu.draw(scene, {})


def test_built_in_calls_have_their_pictures():
    cores = tensor_core_matmul(64, 32, 32)
    assert "16 × 16 × 16 products" in (html := viz.gpu_html(*cores, access="multiplies into C.wmma.accumulator"))
    assert coloured(html, "C.wmma.accumulator").all()
    assert "<b>4 passes</b>" in viz.gpu_html(*cores, access="reads B.shared")  # 8 rows, 64 bytes apart
    shuffles = viz.gpu_html(*row_sums(2), access="shuffle_down")
    assert "gets from" in shuffles and "shuffle_down, line" in shuffles
    schedule, args = histograms(2)
    same = viz.gpu_html(schedule, args, "atomically updates counts", inputs={"X": np.zeros((2, 64), "int32")})
    assert "<b>32 passes</b>" in same and "invented" not in same and "invented" in viz.gpu_html(schedule, args)
