"""The Advice tab in real JupyterLab."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.needs("chromium")

PLAIN = """
import tekit
from benchmarks.advice import matmul
args = matmul(256)
tekit.explore(tekit.te.create_schedule(args[-1].op), args)
"""


def test_advice_points_at_its_line_and_is_applied_run_and_undone(lab):
    lab.run(PLAIN)
    lab.open("Advice")
    card = lab.view.locator("article").filter(has_text="Interchange loops")
    card.hover()
    expect(lab.view.locator(".tk-line.tk-lit")).to_contain_text("C[i, j] +=")
    card.get_by_role("button", name="Apply").click()
    expect(lab.view).to_contain_text("Applied: Interchange loops")
    expect(lab.explorer.locator(".tk-order")).to_be_visible()
    lab.explorer.get_by_role("button", name="Run", exact=True).click()
    expect(lab.view).to_contain_text("predicted gain")
    lab.settle()
    lab.open("Advice")
    lab.view.get_by_role("button", name="Undo").click()
    expect(lab.view.locator(".tk-applied")).to_have_count(0)
    expect(lab.explorer.locator(".tk-order")).to_have_count(0)
