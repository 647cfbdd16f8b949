"""What each view shows, and when the explorer draws it."""

import gc
import re
import threading
import weakref
from html.parser import HTMLParser
from types import SimpleNamespace

import ipywidgets
import numpy as np
import pytest

import tekit
from tekit import npu, te, viz
from tekit.viz import cells, views
from tekit.viz.code import MAX_LINES
from tests.npu.pooling import pooling
from tests.opencl.programs import mirrored
from tests.viz.examples import blur, gpu_conv2d, matmul, named, refusing, send, tiled


class Page(HTMLParser):
    """The elements of some HTML, each with its attributes and its text."""

    def __init__(self, html):
        super().__init__()
        self.elements, self.open = [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.elements.append({"tag": tag, "text": "", "class": "", **dict(attrs)})
        self.open += self.elements[-1:] * (tag not in ("input", "br"))

    def handle_endtag(self, tag):
        assert self.open.pop()["tag"] == tag

    def handle_data(self, data):
        for element in self.open if self.open and self.open[-1]["tag"] != "style" else ():
            element["text"] += data

    def texts(self, name):
        return [each["text"].strip() for each in self.elements if name in (each["tag"], *each["class"].split())]


@pytest.fixture
def own_views():
    saved = list(views.VIEWS)
    yield
    views.VIEWS[:] = saved


def test_highlighted_ir_has_the_printed_text():
    program = tekit.lower(*gpu_conv2d())
    page = Page(program._repr_html_())
    assert page.texts("pre") == [str(program)]
    assert set(page.texts("tk-thread")) == {"threads"}


def test_only_the_lines_that_changed_are_lit():
    explorer = tekit.explore(*blur())
    assert Page(explorer.html).texts("tk-changed") == []
    explorer.set(vectorize_x_inner=False)
    assert Page(explorer.html).texts("tk-changed") == ["for x.inner in range(4):"]
    page = Page(viz.ir_html(tekit.lower(*tiled(64, 8, 16)), tekit.lower(*tiled(64, 4, 16))))
    assert set(page.texts("mark")) == {"8"}


def test_lines_name_the_calls_that_made_them():
    elements = Page(tekit.explore(*blur()).html).elements
    calls = {each["data-call"]: each["text"] for each in elements if "data-call" in each}
    makers = {each["text"].strip(): each["data-made-by"].split() for each in elements if "tk-line" in each["class"]}
    assert [re.search(r"\.(\w+)\(", calls[key])[1] for key in makers["for x.inner in vectorized(4):"]] == [
        "split",
        "reorder",
        "vectorize",
    ]
    assert "compute_at" in calls[makers["across = allocate(float32[10, 4])"][0]]


def test_the_nest_has_extents_kinds_scopes_and_bytes():
    page = Page(viz.nest_html(tekit.lower(*gpu_conv2d())))
    assert {"blockIdx.z × 196 block", "threadIdx.x × 4 thread", "y kernel", "dy × 3"} <= {*page.texts("summary")}
    assert "w.shared 1×1×16×16 · 1.062 KiB shared, computed here" in page.texts("tk-buffer")


X86 = """f:
.LBB0_1:
\tvxorps\t%xmm0, %xmm0, %xmm0
.LBB0_2:
\tvmovups\t32(%rsp), %ymm1   # 32-byte Reload
\tvbroadcastss\t(%rbp,%rax), %xmm2
\tvfmadd231ps\t%ymm1, %ymm2, %ymm0
\tvaddss\t%xmm3, %xmm4, %xmm4
\taddq\t$4, %rax
\tjne\t.LBB0_2
\tvmulps\t%ymm0, %ymm0, %ymm0
.LBB0_3:
\tvmovups\t%ymm0, (%rdi)
\tjne\t.LBB0_3
\tjne\t.LBB0_1
\tretq"""
ARM = """f:
.LBB0_1:
\tldr\tq1, [sp, #16]
\tfmla\tv0.4s, v1.4s, v2.s[0]
\tfadd\ts3, s3, s4
\tsubs\tx8, x8, #1
\tb.ne\t.LBB0_1
\tret"""


@pytest.mark.parametrize(("assembly", "counts"), [(X86, (range(3, 10), 6, 3, 2, 1)), (ARM, (range(1, 7), 5, 2, 2, 1))])
def test_the_hot_loop_is_counted(assembly, counts):
    loop = viz.hot_loop(assembly)
    assert (loop.lines, loop.instructions, loop.vector, loop.arithmetic, loop.spills) == counts


def test_a_register_tile_has_vectors_and_no_spills():
    explorer = tekit.explore(matmul, 64)
    loop = viz.hot_loop(explorer.function.get_source("asm"))
    assert loop.vector > loop.arithmetic >= 4
    assert loop.spills == 0
    explorer.show("Code")
    hot = [line for line in Page(explorer.html).texts("tk-hot") if not line.startswith(("#", "//", ";"))]
    assert len(hot) == loop.instructions + 1


@pytest.mark.parametrize("kind", ["llvm", "python"])
def test_the_code_view_has_the_back_ends_text(kind):
    explorer = tekit.explore(*blur())
    explorer.show("Code", kind=kind)
    assert Page(explorer.html).texts("pre") == [explorer.function.get_source(kind).strip()]


def test_the_code_view_offers_cuda_and_keeps_its_buttons_if_cuda_refuses():
    explorer = tekit.explore(*mirrored(), target="sim")
    explorer.show("Code", kind="cuda")
    assert "__syncthreads();" in Page(explorer.html).texts("pre")[0]
    explorer = tekit.explore(*mirrored(2, 2048), target="sim")
    explorer.show("Code", kind="cuda")
    assert "CUDA allows it 1,024" in explorer.html and 'value="opencl"' in explorer.html


def test_simulators_give_code_and_costs():
    gpu = tekit.explore(gpu_conv2d, 4, 2, 4, 8, target="sim")
    gpu.show("Code")
    assert "barrier(" in Page(gpu.html).texts("pre")[0]
    assert gpu.run().measurement.cost == tekit.trace(gpu.program).gpu_time
    env = npu.Environment()
    pool = tekit.explore(*pooling(env, (4, 4, 16), 2, "max")[:2], target=env)
    pool.show("Code")
    assert Page(pool.html).texts("pre") == [pool.function.get_source("uop").strip()]
    assert pool.run().measurement.cost == pool.function.timeline().cycles


def test_graphs_have_the_stages_and_loops():
    s, _ = gpu_conv2d()
    texts = [Page(viz.svg(graph(s))).texts("text") for graph in (viz.dataflow, viz.schedule_tree, viz.axis_relations)]
    assert {"padded", "inlined", "w.shared.local", "float32[3, 3, 64, 128]"} <= {*texts[0]}
    assert "× 196 blockIdx.z" in [" ".join(text.split()) for text in texts[1]]
    assert {"split by 16", "fuse", "1. h.v.fused"} <= {*texts[2]}


def test_runs_join_a_history_that_restores_its_knobs(known_roof):
    explorer = tekit.explore(matmul, 64)
    first, ir = explorer.run(), explorer.ir
    assert (first.measurement.flop, first.measurement.traffic) == (2 * 64**3, 3 * 4 * 64**2)
    assert first.measurement.report.exact
    explorer.set(rows=1)
    explorer.replay(2)
    assert [first, explorer.run()] == explorer.runs
    explorer.show("Results")
    assert "<svg" in explorer.html
    assert "rows=1, first 2 calls" in explorer.html
    send(explorer, do="restore", number=1)
    assert explorer.ir == ir
    explorer.show("Results", show="compare")
    assert Page(explorer.html).texts("pre") == [str(run.program) for run in explorer.runs]


def test_a_wrong_result_is_never_timed():
    A = te.placeholder((8,), name="A")
    B = te.compute((8,), lambda i: A[i] + 1, name="B")
    twice = te.compute((8,), lambda i: A[i] * 2, name="B")
    explorer = tekit.explore(te.create_schedule(B.op), [A, B], target="sim")
    wrong = tekit.build(te.create_schedule(twice.op), [A, twice], "sim")
    explorer.function.run = lambda call: wrong(*call.arrays.values())
    with pytest.raises(tekit.TekitError, match="its definition gives"):
        explorer.run()
    explorer.show("Results")
    assert explorer.runs[0].measurement is None
    assert "MismatchError" in Page(explorer.html).texts("tk-error")[0]


def test_scaling_times_each_schedule_and_baseline(known_roof):
    shapes = set()
    plot = viz.scaling({"$tiled^$": tiled}, [16, 64], {"_numpy": lambda a, b: shapes.add((a @ b).shape)})
    assert shapes == {(16, 16), (64, 64)}
    assert [np.count_nonzero(rates) for rates in plot.gflops.values()] == [2, 2]
    assert [text.get_text() for text in plot.figure.legends[0].get_texts()] == ["$tiled^$", "_numpy"]
    assert plot._repr_png_().startswith(b"\x89PNG")


def test_only_the_visible_view_is_drawn_and_one_may_come_forward(own_views):
    drawn = []
    viz.register_view(
        viz.View(
            "Tile",
            lambda scene, options: drawn.append(scene.values["tile"]) or "",
            applies=lambda scene: scene.values["tile"] < 8,
        )
    )
    viz.register_view(
        viz.View("Why", lambda scene, options: str(scene.error), wanted=lambda scene: bool(scene.error), refusals=True)
    )
    explorer = tekit.explore(refusing)
    explorer.set(tile=2)
    explorer.show("Tile")
    explorer.set(tile=3)
    explorer.set(tile=8)
    assert drawn == [2, 3]
    assert "Tile" not in explorer.tabs
    explorer.set(tile=0)
    assert "cannot split" in explorer.html


def test_a_slow_view_blocks_no_slider_and_skips_passed_settings(own_views):
    started, go, drawn = threading.Event(), threading.Event(), []

    def draw(scene, options):
        started.set()
        go.wait(60)
        drawn.append(scene.values["tile"])
        return f"tile {drawn[-1]}"

    viz.register_view(viz.View("Slow", draw, slow=True))
    explorer = tekit.explore(refusing)
    send(explorer, do="tab", tab="Slow")
    started.wait(60)
    for position in 1, 2, 3, 7:
        send(explorer, do="move", knob="tile", part=0, position=position)
        assert explorer.values == {"tile": position}
    go.set()
    explorer.show("Slow")
    assert (drawn, explorer.html) == ([4, 7], "tile 7")


@pytest.mark.parametrize("name", ['<b>&"', "</style><img src=x>", "a\\N\\", "{x}|y", "卷积", "$x^$", "for"])
def test_any_name_stays_text(name):
    explorer = tekit.explore(named, name)
    plain = tekit.explore(explorer.schedule, explorer.args)
    pages = [explorer._knobs, plain._knobs, explorer._repr_mimebundle_()[0]["text/html"], explorer.html]
    for title, options in [("Passes", {}), *[("Graphs", {"graph": each}) for each in ("dataflow", "tree", "axes")]]:
        explorer.show(title, **options)
        pages.append(explorer.html)
    explorer.set({name: 0})
    for html in [*pages, explorer._frame["notice"]]:
        page = Page(f"<main>{html}</main>")
        assert name in page.texts("main")[0]
        assert not page.texts("img")


def test_the_saved_rendering_is_small_and_the_same_each_time():
    first, second = (tekit.explore(matmul, 64)._repr_mimebundle_()[0] for _ in range(2))
    assert first["text/plain"] == second["text/plain"] == "Explorer(rows=4, columns=16)"
    assert first["text/html"] == second["text/html"]
    assert len(first["text/html"]) < 4000
    assert Page(first["text/html"]).texts("pre") == [str(tekit.lower(*tiled(64)))]


def test_a_long_listing_is_cut_and_says_so():
    assert "and 5 more lines" in viz.source_html("x\n" * (MAX_LINES + 5), "uop")


def open_widgets():
    return len(ipywidgets.Widget.get_manager_state()["state"])


def test_a_cell_run_fifty_times_keeps_only_its_latest_explorers(monkeypatch):
    shell = SimpleNamespace()
    monkeypatch.setattr(cells, "get_ipython", lambda: shell)
    s, args = blur()
    before, made = open_widgets(), []
    for run in range(50):
        shell.parent_header = {"metadata": {"cellId": "fifty"}, "header": {"msg_id": str(run)}}
        made += [weakref.ref(tekit.explore(s, args)) for _ in range(2)]
    gc.collect()
    assert [each() is not None for each in made] == [False] * 98 + [True] * 2
    assert open_widgets() == before + 4  # each has a layout
