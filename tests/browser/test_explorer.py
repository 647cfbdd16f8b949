"""The explorer in real JupyterLab: each control and view, by mouse and by keyboard."""

import re

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.needs("chromium")

IMPORTS = "import tekit\nfrom tests.viz.examples import *"


def explore(lab, arguments, setup=""):
    lab.run(f"{IMPORTS}\n{setup}\ne = tekit.explore({arguments})\ne")
    lab.settle()


def choose(lab, caption):
    lab.view.get_by_role("button", name=caption).click()
    lab.settle()


def press(lab, caption):
    lab.explorer.get_by_role("button", name=caption, exact=True).click()
    lab.settle()


def test_the_ir_changes_while_the_slider_is_still_held(lab):
    explore(lab, "matmul, 64")
    box, mouse = lab.knob("rows").bounding_box(), lab.page.mouse
    mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    mouse.down()
    mouse.move(box["x"] + box["width"], box["y"] + box["height"] / 2, steps=4)
    expect(lab.view.locator(".tk-changed").filter(has_text="allocate")).to_contain_text("float32[8, 16]")
    mouse.move(box["x"], box["y"] + box["height"] / 2, steps=4)
    expect(lab.view.locator(".tk-nest")).to_contain_text("1×16")
    mouse.up()
    lab.settle()
    lab.evaluate("e.set(rows=6)")
    expect(lab.knob("rows")).to_have_value("3")


def test_a_fast_drag_ends_on_its_last_value_with_no_backlog(lab):
    explore(lab, "lambda rows: made.append(rows) or tiled(256, rows), rows=(1, 200)", "made = []")
    lab.knob("rows").evaluate(
        """(slider) => { for (let at = 0; at < 150; at++) {
            slider.value = at;
            slider.dispatchEvent(new Event("input", {bubbles: true}));
        } }"""
    )
    lab.settle()
    assert lab.evaluate("made[1:]") == "[1, 150]"
    expect(lab.knob("rows")).to_have_value("149")
    expect(lab.view).to_contain_text("float32[150, 16]")


def test_a_refusal_shows_in_place_and_clears(lab):
    explore(lab, "refusing")
    lab.move("tile", 0)
    expect(lab.explorer.get_by_role("alert")).to_contain_text("cannot split i with factor 0")
    expect(lab.explorer.get_by_role("button", name="Run", exact=True)).to_be_disabled()
    lab.move("tile", 2)
    expect(lab.explorer.get_by_role("alert")).to_have_count(0)
    expect(lab.view).to_contain_text("for i.inner in range(2)")


def test_a_plain_schedules_controls_work_by_keyboard_and_by_dragging(lab):
    explore(lab, "*blur()")
    loops = lab.view.locator(".tk-line").filter(has_text="for ")
    lab.knob("split_x").press("ArrowRight")
    expect(lab.view).to_contain_text("vectorized(5)")
    lab.knob("vectorize_x_inner").press("Space")
    expect(lab.view).to_contain_text("for x.inner in range(5)")
    lab.knob("compute_at_across").select_option(label="inline")
    expect(loops).to_have_count(4)
    chips = lab.knob("reorder_down").get_by_role("button")
    chips.first.press("ArrowRight")
    lab.page.keyboard.press("ArrowRight")
    expect(loops).to_contain_text(["x.outer", "y.inner", "y.outer", "x.inner"])
    chips.last.drag_to(chips.first)
    expect(loops).to_contain_text(["x.inner", "x.outer", "y.inner", "y.outer"])
    lab.knob("vectorize_x_inner").check()
    expect(lab.view).to_contain_text("x.inner is ordered outside x.outer, y.inner, y.outer")
    lab.explorer.locator("[data-replay]").press("Home")
    expect(loops).to_contain_text(["y in range(32)", "x in range(44)", "y in range(30)", "x in range(44)"])
    lab.explorer.get_by_role("tab", name="IR").press("ArrowRight")
    expect(lab.explorer.get_by_role("tab").nth(1)).to_have_attribute("aria-selected", "true")


def test_lines_and_calls_light_each_other_and_boxes_stay_folded(lab):
    explore(lab, "*blur()")
    lab.view.locator(".tk-line", has_text="allocate").hover()
    expect(lab.view.locator(".tk-calls .tk-lit")).to_contain_text(["compute_at"])
    lab.view.locator(".tk-calls li", has_text="vectorize").hover()
    expect(lab.view.locator(".tk-line.tk-lit")).to_have_text(["for x.inner in vectorized(4):"])
    lab.view.locator(".tk-calls").press("ArrowUp")
    expect(lab.view.locator(".tk-calls .tk-lit")).to_contain_text(["compute_at"])
    lab.view.locator("summary", has_text="y.inner ×").click()
    lab.move("split_x", 1)
    expect(lab.view.locator("summary", has_text="x.inner")).to_be_hidden()


def test_passes_code_and_graphs_follow_the_sliders(lab):
    explore(lab, "matmul, 64")
    lab.open("Passes")
    choose(lab, re.compile(r"\d+\. unroll$"))
    expect(lab.view.locator(".tk-removed").first).to_contain_text("unrolled(4)")
    lab.open("Code")
    expect(lab.view.locator(".tk-hot").first).to_be_in_viewport()
    choose(lab, "LLVM")
    expect(lab.view).to_contain_text("x float>")
    lab.open("Graphs")
    for graph, text in ("Dataflow", "C.local"), ("Schedule tree", "parallel"), ("Axis relations", "split by 4"):
        choose(lab, graph)
        expect(lab.view.locator("svg")).to_contain_text(text)
    lab.move("rows", 3)
    expect(lab.view.locator("svg")).to_contain_text("split by 6")


def test_the_passes_tab_shows_what_each_pass_did_as_the_sliders_move(lab):
    explore(lab, "ragged, rows=[4, 11], columns=[16]")
    lab.open("Passes")
    partition = lab.view.get_by_role("button", name="partition loops")
    choose(lab, "partition loops")
    expect(partition).to_have_css("border-top-style", "solid")
    expect(lab.view.locator(".tk-figures")).to_contain_text("0 → 2 stores with no test")
    lab.view.locator(".tk-code").evaluate("pane => pane.scrollTop = pane.scrollHeight")
    choose(lab, "fuse multiply-adds")
    choose(lab, "partition loops")
    expect(lab.view.locator(".tk-removed").first).to_be_in_viewport()
    choose(lab, "The whole program")
    expect(lab.view.locator(".tk-added")).to_have_count(0)
    expect(lab.view.locator(".tk-code")).to_contain_text("for i.outer in range(5)")
    lab.move("rows", 1)  # 11 divides 22, so no tile is ragged
    expect(partition).to_have_css("border-top-style", "dashed")
    expect(lab.view).to_contain_text("It changes nothing in this program.")
    expect(lab.view.get_by_role("button", name="What changed")).to_be_hidden()


def test_a_named_index_follows_a_drag_and_lights_its_calls(lab):
    explore(lab, "*fused()")
    lab.view.locator(".tk-line", has_text=re.compile(r"^\s*h = ")).hover()
    expect(lab.view.locator(".tk-calls .tk-lit").first).to_contain_text("fuse")
    lab.explorer.locator("input[type=range][data-knob]").first.fill("0")
    lab.settle()
    expect(lab.view.locator(".tk-changed").first).to_be_visible()


def test_runs_are_checked_plotted_compared_and_restored(lab):
    explore(lab, "matmul, 64")
    press(lab, "Run")
    expect(lab.view).to_contain_text("Matches its definition")
    expect(lab.view.locator("svg")).to_be_visible()
    lab.move("rows", 0)
    press(lab, "Run")
    lab.view.locator("[data-restore='1']").click()
    expect(lab.knob("rows")).to_have_value("2")
    expect(lab.explorer.get_by_role("status")).to_contain_text("GFLOP/s")
    marked, other = (lab.view.locator(f"{dot} use").bounding_box() for dot in (".tk-current-dot", "[id='dot run 2']"))
    assert marked["width"] > other["width"]
    assert marked["x"] + marked["width"] / 2 == pytest.approx(other["x"] + other["width"] / 2, abs=1)
    choose(lab, "Side by side")
    expect(lab.view.locator(".tk-code")).to_contain_text(["float32[4, 16]", "float32[1, 16]"])
    lab.view.locator("select").last.select_option("1")
    expect(lab.view.locator(".tk-changed")).to_have_count(0)


def test_sliders_and_run_work_while_a_run_is_under_way(lab):
    explore(lab, "matmul, 8, target='sim'")
    hold = (
        "import threading; go = threading.Event(); f = e.function; f.run = lambda c, run=f.run: go.wait(90) and run(c)"
    )
    lab.evaluate("None", hold)
    lab.explorer.get_by_role("button", name="Run", exact=True).click()
    expect(lab.explorer.get_by_role("status")).to_contain_text("Checking")
    lab.explorer.get_by_role("tab", name="IR").click()
    lab.knob("rows").fill("1")
    expect(lab.view).to_contain_text("float32[2, 8]")
    lab.explorer.get_by_role("button", name="Run", exact=True).click()
    expect(lab.explorer.get_by_role("status")).to_contain_text("1 more run to come")
    lab.evaluate("go.set()")
    lab.settle()
    assert lab.evaluate("[(run.values['rows'], run.error) for run in e.runs]") == "[(4, None), (2, None)]"


def test_presses_that_wait_for_the_kernel_each_run_the_setting_of_their_moment(lab):
    explore(lab, "matmul, 8, target='sim'")
    lab.explorer.evaluate(
        """(root) => { for (const at of [0, 1, 3, 4]) {
            const slider = root.querySelector("[data-knob=rows]");
            slider.value = at;
            slider.dispatchEvent(new Event("input", {bubbles: true}));
            if (at % 2) root.querySelector("[data-action=run]").click();
        } }"""
    )
    lab.settle()
    assert lab.evaluate("[run.values['rows'] for run in e.runs], e.values['rows']") == "([2, 6], 8)"


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_stop_ends_a_run_and_the_next_one_works(lab, target):
    explore(lab, f"endless, forever=True, target={target!r}")
    status, stop = lab.explorer.get_by_role("status"), lab.explorer.get_by_role("button", name="Stop")
    expect(stop).to_be_hidden()
    lab.explorer.get_by_role("button", name="Run", exact=True).dblclick(delay=150)  # one press
    expect(status).to_contain_text("Checking")
    press(lab, "Stop")
    expect(status).to_have_text("Stopped")
    expect(stop).to_be_hidden()
    lab.knob("forever").uncheck()
    press(lab, "Run")
    expect(lab.view.locator("[data-restore]")).to_have_count(1)
    expect(status).to_contain_text("✓")


def test_names_stay_text_and_nothing_overflows_in_either_theme(lab):
    name = '<img src=x onerror=alert(1)>&"卷积'
    lab.run(IMPORTS, "tekit.lower(*blur())", "tekit.explore(*gpu_conv2d())", f"tekit.explore(named, {name!r})")
    lab.move(name, 1)
    expect(lab.view).to_contain_text(f"for {name}.outer in range(3)")
    expect(lab.page.locator(".tk img")).to_have_count(0)
    lightness = {}
    for theme in "Dark", "Light":
        lab.theme(theme)
        colours = lab.page.locator(".tk-k").evaluate_all("(words) => words.map((word) => getComputedStyle(word).color)")
        lightness[theme] = [float(re.search(r"oklab\(([\d.]+)", colour)[1]) for colour in colours]
    assert min(lightness["Dark"]) > 0.7 > 0.5 > max(lightness["Light"])
    panes = lab.page.locator(".tk-explorer, .tk-explorer .tk-code, .jp-OutputArea-output:has(.tk-explorer)")
    assert panes.evaluate_all("(panes) => panes.every((pane) => pane.scrollWidth <= pane.clientWidth + 1)")


def test_running_a_cell_again_closes_its_old_explorer(lab):
    explore(lab, "*blur()", "import ipywidgets")
    count = "len(ipywidgets.widgets.widget._instances)"
    before = lab.evaluate(count)
    for _ in range(3):
        lab.run_again()
    assert lab.evaluate(count) == before
    lab.move("split_x", 1)
    expect(lab.view).to_contain_text("vectorized(2)")
