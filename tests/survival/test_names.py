"""Any name that a person can type. Each program gives one name to everything in it, so all are twice the same too."""

from html.parser import HTMLParser

import pytest

import tekit
from tekit import te
from tests.survival.programs import check, every_view, numbers, row_sums

MARKUP = '<stray stray="1">&amp;"\'*/ {0} %s $x^{ |卷\n积 """ \\'
NAMES = ["for", "kernel", "a.b", "*/", "卷积", "", "1", "np", "range", "None", "ﬁ", "\0", "x" * 3000, MARKUP]


def named(target, name):
    return row_sums(target, (3 if target == "npu" else te.var(name), 8), [name] * 4)


@pytest.mark.parametrize("target", ["cpu", "sim", "npu"])
@pytest.mark.parametrize("name", NAMES, ids=lambda name: ascii(name[:8]))
def test_it_runs_lists_and_is_saved(target, name, tmp_path):
    function = tekit.build(*named(target, name), name=name)
    check(function, numbers((3, 8)))
    assert all(function.get_source(kind) for kind in ("ir", *function.sources()))
    if target != "npu":
        tekit.save(function, tmp_path / "saved")
        check(tekit.load(tmp_path / "saved"), numbers((3, 8)))
    if target == "cpu":
        pasted = {}
        exec(function.get_source("python"), pasted)
        check([each.py_func for each in pasted.values() if hasattr(each, "py_func")][-1], numbers((3, 8)))


def test_opencl_takes_them_all_in_one_kernel():
    inputs = [te.placeholder((3,), "int16", name) for name in [*NAMES, *NAMES, "int", "get_local_id", "M_PI"]]
    total = te.compute(
        (3,), lambda *at: sum(each[at] for each in inputs).astype("int16"), MARKUP, varargs_names=["for"]
    )
    assert tekit.verify(tekit.build(te.create_schedule(total.op), [*inputs, total], "opencl", name="kernel")).exact


class Tags(HTMLParser):
    def handle_starttag(self, tag, attrs):
        assert "stray" not in {tag, *dict(attrs)}


@pytest.mark.parametrize("target", ["cpu", "sim", "npu"])
def test_markup_stays_text_in_every_view(target):
    pages = every_view(*named(target, MARKUP))
    for page in pages:
        Tags().feed(page)
    assert sum("&lt;stray" in page for page in pages) > len(pages) / 2
