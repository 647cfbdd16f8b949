"""The views of order and memory, and of the GPU, in JupyterLab."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.needs("chromium")

IMPORTS = "import tekit\nfrom tekit import viz\nfrom tests.sim import programs\nfrom tests.viz import examples"
# How many of a canvas's pixels have the colour of what is being written.
WRITING = """canvas => new Uint32Array(
    canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer
).filter(pixel => pixel === 0xff005ed5).length"""


def fits(lab):
    return lab.view.evaluate("view => view.scrollWidth <= view.clientWidth")


def test_the_film_plays_and_scrubs_in_the_browser_and_follows_the_sliders(lab):
    lab.run(IMPORTS, "e = tekit.explore(*examples.blur())\ne")
    lab.open("Order and memory")
    now, scrub = lab.view.locator(".tk-now"), lab.view.get_by_label("Step", exact=True)
    expect(now).to_contain_text("writing across[0, 0]; reading image[0, 0], image[0, 1], image[0, 2]")
    scrub.fill("40")  # the first box has 10 x 4 elements
    expect(now).to_contain_text("writing down[0, 0] and 3 more; reading across[0, 0] and 11 more")
    assert [canvas.evaluate(WRITING) > 0 for canvas in lab.view.locator("canvas").all()] == [False, False, True]
    scrub.press("End")
    expect(now).to_contain_text("So far: loads 8,976, stores 2,992, recomputed 264")

    lab.view.get_by_role("button", name="Play").click()
    expect(now).to_contain_text("Step 1")
    expect(scrub).not_to_have_value("0")
    lab.view.get_by_role("button", name="Pause").click()
    step = int(scrub.input_value())
    lab.view.get_by_label("One step on").click()
    expect(scrub).to_have_value(str(step + 1))

    lab.explorer.locator("input[data-knob]").first.fill("0")
    expect(lab.view).to_contain_text("in regions of 3 × 4")
    lab.view.get_by_role("button", name="Recomputed").click()
    expect(lab.view).to_contain_text("Recomputed in each cell")
    expect(lab.view.locator("img").first).to_be_visible()
    assert fits(lab)


def test_the_gpu_view_follows_a_knob_and_its_own_controls(lab):
    lab.run(IMPORTS, "tekit.explore(lambda aligned=False: programs.transpose(aligned=aligned), aligned=[False, True])")
    lab.open("GPU")
    expect(lab.view).to_contain_text("32 passes")
    lab.view.get_by_role("button", name="reads A", exact=True).click()
    lab.view.locator("[data-option=request]").fill("3")
    expect(lab.view).to_contain_text("threads 96–127")
    expect(lab.view.locator(".tk-strips g")).to_have_count(32)
    lab.knob("aligned").click()
    expect(lab.view).not_to_contain_text("32-way")
    assert fits(lab)


def test_a_view_alone_and_a_still_picture(lab):
    lab.run(
        IMPORTS,
        "viz.gpu_html(*programs.transpose())",
        "viz.alone('Order and memory', *programs.gpu_product(512, 512, 512))",
    )
    expect(lab.page.locator(".jp-RenderedHTML .tk-strips")).to_be_attached()
    expect(lab.view.locator("canvas")).to_have_count(6)
    lab.view.get_by_label("Step", exact=True).press("End")
    expect(lab.view.locator(".tk-tensor p").last).not_to_contain_text("rows 0–35")  # the window follows
    expect(lab.view.locator(".tk-now")).to_contain_text("that ran")
    expect(lab.view.locator(".tk-grid .tk-unseen")).to_have_count(6)
    assert lab.view.locator("canvas").last.evaluate(WRITING) > 0
    assert fits(lab)


def test_a_paused_films_outline_follows_the_theme(lab):
    lab.run(IMPORTS, "viz.alone('Order and memory', *examples.blur())")
    outline = lab.view.locator(".tk-grid path[d^=M]")
    light = outline.evaluate("path => getComputedStyle(path).stroke")
    try:
        lab.theme("Dark")
        expect(outline).not_to_have_css("stroke", light)
    finally:
        lab.theme("Light")


def test_the_gpu_table_shows_every_row_on_a_narrow_page_and_follows_the_card(lab):
    lab.run(IMPORTS, "from tests.core import warp_programs", "viz.alone('GPU', *warp_programs.row_sums(4))")
    size = lab.page.viewport_size
    try:
        lab.page.set_viewport_size({"width": 800, "height": 1000})
        table = lab.view.locator(".tk-uses")
        expect(table.locator("tbody tr")).to_have_count(15)
        assert table.evaluate(
            "table => table.scrollHeight <= table.clientHeight && table.scrollWidth <= table.clientWidth"
        ) and fits(lab)
        assert max(each.bounding_box()["height"] for each in table.locator("button").all()) < 25  # on one line
    finally:
        lab.page.set_viewport_size(size)
    lab.view.get_by_role("button", name="H100").click()
    expect(lab.view).to_contain_text("estimate for the H100")


def test_the_film_shows_which_row_each_slot_of_a_ring_holds(lab):
    lab.run(IMPORTS, 'from tests.sim.test_rings import sliding\nviz.alone("Order and memory", *sliding())')
    slots, scrub = lab.page.locator(".tk-slots span"), lab.page.get_by_label("Step", exact=True)
    expect(slots).to_have_text(["slot 0: row 0", "slot 1: free", "slot 2: free"])
    scrub.fill(str(3 * 23 + 21))  # after three rows of P and one of C
    expect(slots).to_have_text(["slot 0: row 3", "slot 1: row 1", "slot 2: row 2"])
    expect(lab.page.locator(".tk-grid text")).to_have_count(3 * 23)


def test_an_explorer_that_opens_on_the_code_shows_the_hot_loop(lab):
    lab.run(IMPORTS, 'e = tekit.explore(examples.matmul, 64)\ne.show("Code")\ne')
    expect(lab.view.locator(".tk-hot").first).to_be_in_viewport(timeout=5000)
