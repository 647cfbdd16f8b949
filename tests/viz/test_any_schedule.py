"""Random schedules: every view draws them, their derived controls work, and their copied code remakes them."""

import random

import pytest

import tekit
from tekit import te, viz
from tekit.viz import derived
from tekit.viz.script import mentioned
from tests.fuzz.trial import make
from tests.viz.examples import send

CASES = [(kind, seed) for kind in ("cpu", "gpu", "tensorized", "windows") for seed in range(8)]


def shown(schedule, args):
    try:
        return str(tekit.lower(schedule, args))
    except tekit.TekitError as error:
        return error.cause


@pytest.mark.parametrize(("kind", "seed"), CASES)
def test_copied_code_remakes_the_schedule(kind, seed):
    pipeline, schedule = make(kind, seed)
    known = [each for each in mentioned(schedule) if not isinstance(each, te.Tensor) or each.op in schedule.outputs]
    namespace = {f"given{number}": each for number, each in enumerate(known)}
    code = viz.schedule_code(schedule, {id(each): name for name, each in namespace.items()})
    namespace["te"] = te
    exec(code, namespace)
    assert shown(namespace["s"], pipeline.args) == shown(schedule, pipeline.args)


@pytest.mark.parametrize(("kind", "seed"), CASES)
def test_each_derived_control_gives_a_program_or_a_refusal(kind, seed):
    pipeline, schedule = make(kind, seed)
    explorer, chance = tekit.explore(schedule, pipeline.args), random.Random(seed)
    first, ir = explorer.values, explorer.ir
    assert (ir or explorer.error.cause) == shown(schedule, pipeline.args)
    for name in chance.sample(sorted(derived.controls(schedule)), min(len(first), 5)):
        is_order = isinstance(first[name], tuple)
        position = chance.sample(first[name], len(first[name])) if is_order else chance.randrange(6)
        send(explorer, do="move", knob=name, part=0, position=position)
        assert isinstance(explorer.error, tekit.TekitError | None), repr(explorer.error)
    explorer.set(first)
    assert explorer.ir == ir
    if ir:
        exec(explorer.code, pasted := {})
        assert kind == "tensorized" or "kept" not in explorer.code
        assert shown(pasted["s"], pasted["args"]) == ir
        for title, options in (
            ("IR", {}),
            ("Passes", {"after": "unroll"}),
            ("Graphs", {"graph": ("axes", "tree")[seed % 2]}),
        ):
            explorer.show(title, **options)
            assert "<style>" in explorer.html
            assert 'class="tk-error"' not in explorer.html
