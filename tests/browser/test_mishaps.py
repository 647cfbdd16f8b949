"""An explorer is never dead or out of step: after an interrupt, a restart, a reopening, or with its code pasted."""

import nbformat
import pytest
from playwright.sync_api import expect

from tests.browser.test_explorer import explore, press
from tests.course.lessons import ROOT

pytestmark = pytest.mark.needs("chromium")


def lesson_cells(name, *marks):
    """A lesson's imports, and the first code cell that holds each of `marks`."""
    cells = nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4).cells
    sources = [cell.source for cell in cells if cell.cell_type == "code"]
    return [sources[0], *[next(source for source in sources if mark in source) for mark in marks]]


def kernel(lab, call):
    lab.page.evaluate(f"window.panel.sessionContext.{call}.then(() => {{}})")


def test_an_interrupt_during_a_slow_move_puts_the_slider_back(lab, tmp_path):
    started = tmp_path / "started"
    setup = f"""
def slow(rows):
    if rows == 16:
        open({str(started)!r}, "w").close()
        time.sleep(600)
    return tiled(32, rows)"""
    explore(lab, "slow, rows=[4, 16], target='sim'", setup)
    lab.knob("rows").fill("1")
    expect(lab.view).to_have_css("opacity", "0.45")  # the IR of 4 is not passed off as that of 16
    while not started.exists():
        lab.page.wait_for_timeout(20)
    kernel(lab, "session.kernel.interrupt()")
    expect(lab.explorer).to_contain_text("Interrupted")
    expect(lab.knob("rows")).to_have_value("0")
    expect(lab.view).to_contain_text("float32[4, 16]")
    press(lab, "Run")
    assert lab.evaluate("e.values, e.runs[0].values") == "({'rows': 4}, {'rows': 4})"


def test_copied_code_pasted_into_a_cell_makes_the_same_ir(lab):
    *cells, last = lesson_cells("04_reductions", "def row_sums", "def in_lanes")
    lab.run(*cells, "s, A, S = row_sums(4, 12)", last.replace("tekit.explore(", "e = tekit.explore(") + "\ne")
    lab.move("split_k", 5)
    press(lab, "Copy as code")
    expect(lab.explorer).to_contain_text("Sent to the clipboard")
    code = lab.page.evaluate("navigator.clipboard.readText()")
    assert "(64, 4096)" in code
    assert lab.evaluate("str(tekit.lower(s, args)) == e.ir", code) == "True"

    # As on a page that is served over plain HTTP, from another machine.
    lab.page.evaluate("Object.defineProperty(navigator, 'clipboard', {value: undefined, configurable: true})")
    press(lab, "Copy as code")
    lab.page.evaluate("delete navigator.clipboard")
    expect(lab.explorer).to_contain_text("select it and copy it")
    expect(lab.explorer).not_to_contain_text("Sent to the clipboard")


def expect_retired(lab):
    expect(lab.explorer.get_by_role("alert")).to_contain_text("run this cell again")
    expect(lab.explorer.locator("input:enabled, button:enabled")).to_have_count(0)
    expect(lab.knob("rows")).to_have_value("2")
    expect(lab.view).to_contain_text("float32[4, 16]")


def test_a_restart_disables_the_controls_even_in_the_middle_of_a_move(lab):
    explore(lab, "lambda rows: time.sleep(600 * (rows == 1)) or tiled(32, rows), rows=[4, 1, 2]")
    lab.knob("rows").fill("0")
    kernel(lab, "restartKernel()")
    expect_retired(lab)
    lab.run_again()
    lab.move("rows", 1)
    expect(lab.view).to_contain_text("float32[2, 16]")


def test_a_lesson_that_is_saved_and_reopened_shows_its_pictures(lab):
    cells = lesson_cells("04_reductions", "def row_sums", "def in_lanes")
    lab.run(*cells, "from tests.viz.examples import matmul\ntekit.explore(matmul, 64)")
    lab.settle()
    pictures = lab.page.get_by_text("Run this cell for sliders and views").locator("visible=true")
    expect(lab.page.locator(".tk-explorer")).to_have_count(2)
    expect(pictures).to_have_count(0)
    kernel(lab, "shutdown()")
    expect_retired(lab)

    lab.reopen()
    failures = lab.page.get_by_text("Error displaying widget: model not found")
    expect(failures).to_have_count(2)
    expect(failures.locator("visible=true")).to_have_count(0)
    expect(pictures).to_have_count(2)
    expect(lab.page.get_by_text("float32[64, 4096]").locator("visible=true")).to_have_count(1)
    # JupyterLab's own complaints, about the widgets and the kernel that it did not find.
    lab.errors = [error for error in lab.errors if "widget model not found" not in error and "404" not in error]

    lab.run_again()
    expect(lab.page.locator(".tk-explorer")).to_have_count(2)
    expect(pictures).to_have_count(0)
