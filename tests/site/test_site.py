"""The static site, built from PyPI and npm, in Chromium with no Python behind it."""

import inspect

import pytest
from playwright.sync_api import expect

from lite.__main__ import build
from tests.course.lessons import solutions
from tests.site.pages import visit

pytestmark = pytest.mark.needs("chromium", "npm")


@pytest.fixture(scope="module")
def lesson(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages") / "any-path"
    build(folder, matplotlib=False)
    with visit(folder) as site:
        expect(site.page.locator(".lm-TabBar-tab.jp-mod-current")).to_contain_text("00_index")
        site.open_lesson("10_tensorize")
        expect(site.run_cell("import tekit")).to_contain_text("tekit is running in your browser")
        site.run_cell("def call_add")
        site.run_cell("def any_rows")
        site.run_cell("def stripe_unit")
        yield site


@pytest.fixture
def site(lesson):
    yield lesson
    lesson.check()


def test_a_slider_turns_the_tensorize_verdict_and_run_uses_the_simulator(site):
    site.run_cell("tekit.explore(fused")
    verdict = site.view.locator(".tk-verdict")
    expect(verdict).to_contain_text("does not match stripe16: stripe 2, lane 4")
    site.move("stripe", 10)
    expect(verdict).to_have_text("✓ conv matches stripe12")
    site.explorer.get_by_role("button", name="Run", exact=True).click()
    expect(site.view).to_contain_text("Run uses the simulator, which counts and does not time. ✓ Matches")


def test_an_exercise_fails_as_it_is_set_and_passes_when_solved(site):
    check = "exercises.feed_the_unit.check(feed_the_unit)"
    expect(site.run_cell(check)).to_contain_text("✗")
    verdict = site.run_cell(check, f"{inspect.getsource(solutions('10_tensorize')['feed_the_unit'])}\n{check}")
    expect(verdict).to_contain_text("right results")
    expect(verdict).not_to_contain_text("✗")


def test_every_tab_is_drawn_with_no_threads_and_no_llvm(site):
    site.run_cell("def unfused", "relu = tekit.ops.relu(image)\ntekit.explore(tekit.ops.schedule(relu), [image, relu])")
    for title in site.explorer.get_by_role("tab").all_inner_texts():
        site.open(title)
        expect(site.view).not_to_be_empty()
        expect(site.explorer.locator(".tk-error")).to_have_count(0)


def test_what_needs_the_cpu_is_a_line_and_the_lesson_goes_on(site):
    timed = site.run_cell("def padded_rows", "time = 0\ntime = course.seconds(print)\nprint(time)\nprint('went on')")
    expect(timed).to_contain_text("Timing needs the native CPU")
    expect(timed.locator("pre")).to_have_text("went on")
    expect(site.run_cell("def im2col", "print(time)")).to_contain_text("This needs time, from an earlier step")
    expect(site.run_cell("print(time)", "print(tiem)")).to_contain_text("NameError")
