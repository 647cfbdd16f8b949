"""The matcher and the NPU's timeline in real JupyterLab."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.needs("chromium")


def press(lab, control, *keys):
    control.focus()
    for key in keys:
        lab.page.keyboard.press(key)
    lab.settle()


def test_moving_the_stripe_from_16_to_12_turns_the_verdict(lab):
    lab.run("import tekit\nfrom tests.viz.matches import *\ntekit.explore(striped_conv2d, stripe=(2, 36))")
    lab.settle()
    verdict, tile = lab.view.locator(".tk-verdict"), lab.view.get_by_role("slider", name="tile")
    expect(verdict).to_contain_text("does not match stripe_unit: stripe 2, lane 4")
    expect(lab.explorer.locator(".tk-error")).to_be_hidden()
    expect(lab.view.locator(".tk-remedies")).to_contain_text("do not fuse")
    expect(tile).to_have_value("2")
    assert lab.view.evaluate("(view) => view.scrollWidth <= view.clientWidth")
    press(lab, tile, "ArrowRight")
    expect(lab.view).to_contain_text("tile 3: fits its windows")
    press(lab, lab.knob("stripe"), *["ArrowLeft"] * 4)
    expect(verdict).to_have_text("✓ conv matches stripe_unit")
    expect(tile).to_have_value("0")
    expect(lab.view.locator("path.tk-astray")).to_have_count(0)


def test_a_record_shows_itself_with_a_live_slider(lab):
    lab.run("import tekit\nfrom tests.viz.matches import *\ns, args = by_rows()\ntekit.match(s, args[2])")
    lab.settle()
    press(lab, lab.view.get_by_role("slider", name="tile"), "End")
    expect(lab.view).to_contain_text("tile 8: a tail")


def test_the_timeline_follows_the_knobs(lab):
    lab.run(
        "import tekit\nfrom tests.npu.pooling import pooling\nenv = tekit.npu.Environment()",
        "tekit.explore(lambda inside: pooling(env, (8, 8, 64), 4, 'max', inside)[:2], inside=False, target=env)",
    )
    lab.open("Timeline")
    expect(lab.view.locator("rect.tk-stall").first).to_be_visible()
    lab.knob("inside").check()
    expect(lab.view.locator("rect.tk-stall")).to_have_count(0)
    press(lab, lab.view.get_by_role("slider"), "Home")
    expect(lab.view).to_contain_text("micro-ops 0 to 13")
