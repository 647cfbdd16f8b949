"""The explorer on sliding windows."""

import pytest

import tekit
from tekit import te
from tests.viz.examples import blur


def sliding(store):
    _, (image, down) = blur()
    (across,) = down.op.input_tensors
    s = te.create_schedule(down.op)
    strips, rows = s[down].split(down.op.axis[0], 8)
    s[across].compute_at(s[down], rows)
    store(s[across], s[down], strips)
    return tekit.explore(s, [image, down])


def pasted(explorer):
    exec(explorer.code, names := {})
    assert "kept" not in explorer.code
    return str(tekit.lower(names["s"], names["args"]))


@pytest.mark.parametrize(
    ("store", "knob", "values"),
    [
        (lambda stage, *site: stage.store_at(*site), "store_at_across", ["root", "where it is computed"]),
        (lambda stage, *site: stage.store_root(), "store_root_across", [False]),
        (lambda stage, *site: stage.rolling_buffer(), "rolling_buffer_across", [False]),
    ],
)
def test_where_a_stage_is_stored_has_a_control_a_box_and_code(store, knob, values):
    explorer = sliding(store)
    assert "stored here" in explorer.html
    programs = {pasted(explorer)}
    for value in values:
        explorer.set({knob: value})
        assert pasted(explorer) == explorer.ir
        programs.add(explorer.ir)
    assert len(programs) == len(values) + 1
    assert "computed here" in explorer.html and "stored here" not in explorer.html
