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
from tests.fuzz.trial import make
from tests.sim.programs import bind, product, texture_walk, transpose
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
    assert "scaled up" in window and len(window) < 200_000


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
