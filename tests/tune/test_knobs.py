"""Spaces, configs and templates. The sizes and orders here are those that TVM 0.19 gives."""

import functools
import itertools
import math
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import tekit
from tekit import ops, te, tune
from tekit.tune.knobs import setting_of
from tekit.tune.shipping import dump
from tests.tune.templates import double, matmul


def split(extent, parts, **options):
    cfg = tune.Config()
    cfg.define_split("x", extent, num_outputs=parts, **options)
    return cfg.knobs["x"]


@pytest.mark.parametrize(
    ("options", "inner"),
    [
        ({}, [1, 2, 3, 4, 6, 12]),
        ({"max_factor": 4}, [1, 2, 3, 4]),
        ({"policy": "power2"}, [1, 2, 4, 8]),
        ({"policy": "power2", "no_tail": True}, [1, 2, 4]),
        ({"policy": "verbose"}, [1, 2, 3, 4, 6, 8, 12]),
        ({"filter": lambda entity: entity.size[-1] % 3 == 0}, [3, 6, 12]),
        ({"policy": "candidate", "candidate": [[3, 4], [-1, 5]]}, [4, 5]),
        ({"policy": "candidate", "candidate": [[3, 4], [-1, 5], [2, 6]], "max_factor": 5}, [4, 5]),
        ({"policy": "candidate", "candidate": [[3, 4], [-1, 5], [2, 6]], "no_tail": True}, [4, 6]),
    ],
)
def test_split_policies(options, inner):
    assert [size[-1] for size in split(12, 2, **options).choices] == inner


@pytest.mark.parametrize("no_tail", [True, False])
def test_splits_are_numbered_as_if_listed(no_tail):
    knob, factors = split(24, 4, no_tail=no_tail), [1, 2, 3, 4, 6, 8, 12, 24]
    fitting = [each for each in itertools.product(factors, repeat=3) if math.prod(each) <= 24]
    listed = [[-1, *each[::-1]] for each in fitting if not no_tail or 24 % math.prod(each) == 0]
    assert list(knob.choices) == listed
    assert [knob.find(size) for size in listed] == list(range(len(listed)))
    assert knob.find([-1, 5, 1, 1]) is None


def test_the_moved_slider_stays_and_the_others_give_way():
    knob = split(64, 3)
    assert knob.choices[knob.nearest([-1, 16, 32], keep=1)] == [-1, 16, 4]
    assert knob.choices[knob.nearest([-1, 16, 32], keep=2)] == [-1, 2, 32]
    assert knob.part_choices(1) == [1, 2, 4, 8, 16, 32, 64]
    listed = split(64, 3, filter=lambda entity: entity.size[2] > 2)
    assert listed.choices[listed.nearest([-1, 16, 32], keep=1)] == [-1, 16, 4]
    assert listed.part_choices(1) == [1, 2, 4, 8, 16]


def test_a_vast_space_is_never_listed():
    def vast():
        cfg = tune.get_config()
        cfg.define_split("x", 720720, num_outputs=9)
        cfg.define_reorder("order", [cfg.axis(2) for _ in range(12)], "all")
        return double(8)

    space = tune.task.create(vast).config_space
    assert space.range_length == math.comb(12, 4) * math.comb(10, 2) * 9**4 * math.factorial(12) * 6
    last = space.get(space.range_length - 1)
    assert last.values == {"x": [-1, *[1] * 7, 720720], "order": list(range(11, -1, -1)), "tile": 8}
    point = 123456789123456789
    assert space.knob2point([space.space_map[k].find(v) for k, v in space.get(point).values.items()]) == point


def test_the_first_knob_changes_fastest():
    task = tune.task.create("tests.matmul", (4,))
    assert len(task.config_space) == 3 * 3 * 3 * 6 and task.flop == 2 * 4**3
    config = task.config_space.get(1 + 3 * 2 + 27 * 3)
    assert config.values == {"i": [-1, 2], "j": [-1, 4], "k": [-1, 1], "order": [1, 2, 0]}
    schedule, args = task.instantiate(config)
    assert [axis.name for axis in schedule[args[2]].leaf_iter_vars[3:]] == ["j.inner", "k.inner", "i.inner"]
    with pytest.raises(IndexError):
        task.config_space.get(len(task.config_space))


def test_reorder_policies():
    cfg = tune.Config()
    a, b, r = (cfg.define_split(name, 4, num_outputs=parts) for name, parts in [("a", 3), ("b", 2), ("r", 2)])
    cfg.define_reorder("mixed", a + b + r, "interleave", spatial=[a, b], reduce=[r])
    cfg.define_reorder("gpu", a + b + r, "interleave_cuda", spatial=[a, b], reduce=[r])
    cfg.define_reorder("some", a + b, "interval_all", interval=(1, 3))
    cfg.define_reorder("given", a, "candidate", candidate=[a[::-1]])
    assert {name: list(cfg.knobs[name].choices) for name in ["mixed", "gpu", "some", "given"]} == {
        "mixed": [[0, 1, 3, 5, 2, 4, 6]],
        "gpu": [[0, 1, 3, 5, 6, 2, 4]],
        "some": [[0, 1, 2, 3, 4], [0, 2, 1, 3, 4]],
        "given": [[2, 1, 0]],
    }


def test_annotations_mark_and_bind():
    A = te.placeholder((2, 3, 4))
    B = te.compute(A.shape, lambda i, j, k: A[i, j, k] + 1)
    for policy, value, words in [
        ("try_unroll_vec", ["none", "unroll", "vec"], ["unrolled(3)", "vectorized(4)"]),
        ("bind_gpu", ["fuse", "blockIdx.x", "threadIdx.x"], ["blockIdx.x", "threadIdx.x"]),
    ]:
        s, cfg = te.create_schedule(B.op), tune.Config({"x": value})
        cfg.define_annotate("x", B.op.axis, policy)
        cfg["x"].apply(s, B, B.op.axis, axis_lens=[2, 3, 4], max_unroll=2, cfg=cfg)
        assert all(word in str(tekit.lower(s, [A, B])) for word in words)
        assert (len(cfg.knobs["x"]), cfg.valid()) == ((1, True) if policy == "bind_gpu" else (20, False))


def test_fallbacks():
    @tune.template
    def template():
        cfg = tune.get_config()
        cfg["early"] = tune.SplitEntity([-1, 5])
        cfg.define_split("early", 8, num_outputs=2)
        cfg.define_split("x", 96, num_outputs=3)
        cfg.define_knob("first", [3, 4])
        cfg.define_knob("stated", [3, 4], default=4)
        cfg.fallback_split("x", [-1, 7, 5])
        cfg.fallback_with_reference_log(tune.tophub.load_reference_log("opencl", "unknown", "conv2d"))
        return cfg

    assert template().is_fallback
    assert template().values == {"early": [-1, 5], "x": [4, 6, 4], "first": 3, "stated": 4}


def test_a_reference_log_lends_its_setting_to_other_sizes():
    task = tune.task.create(matmul, (16,))
    tuned = task.config_space.get(task.config_space.knob2point([2, 4, 1, 5]))
    with tune.Config() as cfg:
        matmul(24)
    cfg.fallback_with_reference_log([(tune.MeasureInput("cpu", task, tuned), None)])
    assert cfg.values == {"i": [6, 4], "j": [2, 12], "k": [12, 2], "order": [2, 1, 0]}


def test_plain_functions_start_afresh_and_may_share_knobs():
    def declare(choices):
        tune.get_config().define_knob("shared", choices)

    for choices in [2, 3], [5, 7]:
        declare(choices)
        assert tune.get_config()["shared"].val == choices[0]
        tune.get_config()["shared"].val = 100


def test_a_dependent_knob_takes_the_nearest_choice():
    with tune.Config({"tile": 4, "lanes": 16}) as cfg:
        cfg.define_knob("tile", [4, 16])
        cfg.define_knob("lanes", [n for n in (1, 2, 4, 8, 16) if n <= cfg["tile"].val])
    assert cfg.values == {"tile": 4, "lanes": 4}


def test_a_misspelt_knob_or_value_is_refused():
    C = ops.matmul(te.placeholder((64, 64)), te.placeholder((64, 64)))
    for action, words in [
        (lambda: tune.task.create(double, (8,)).instantiate(tune.Config({"tiel": 4})), "Did you mean 'tile'"),
        (lambda: tune.task.create(double, (8,)).instantiate(tune.Config({"tile": "4"})), "cannot be '4'"),
        (lambda: tune.task.create(matmul, (8,)).instantiate(tune.Config({"i": [-1, 2, 2]})), "cannot be"),
        (lambda: ops.schedule(C, "cpu", tune.Config({"row": 4})), "Did you mean 'rows'"),
        (lambda: ops.schedule(C, "sim", tune.Config({"memory": "gloabl"})), "cannot be 'gloabl'"),
        (lambda: ops.schedule(C, "cpu", {"rows": 4}), "not a config"),
    ]:
        with pytest.raises(tekit.TekitError, match=words):
            action()
    with pytest.raises(tekit.ScheduleError, match="takes one as config="), tune.Config({"rows": 4}):
        ops.schedule(C)


def test_a_space_may_set_a_knob_that_only_some_settings_declare():
    def template():
        cfg = tune.get_config()
        cfg.define_knob("vectorize", [True, False])
        if cfg["vectorize"].val:
            cfg.define_knob("lanes", [4, 8])
        return double(8)

    task = tune.task.create(template)
    config = task.config_space.get(1)
    task.instantiate(config)
    assert set(config.knobs) == {"vectorize", "tile"}


def test_each_operator_of_a_graph_has_its_own_knobs():
    A, B = te.placeholder((64, 64)), te.placeholder((64, 64))
    first = ops.matmul(A, B)
    second = ops.matmul(first, B)
    name, declared = first.op.name, tune.Config({})
    ops.schedule(second, "cpu", declared)
    assert {f"{name}.rows", f"{name}#2.rows"} <= set(declared.knobs) and "rows" not in declared.knobs

    config = tune.Config({f"{name}.rows": 2, f"{name}#2.rows": 3})
    s = ops.schedule(second, "cpu", config)
    tiles = {step.owner: step.args[2] for step in reversed(s.steps) if step.primitive == "tile"}
    assert (tiles[s[first]], tiles[s[second]]) == (2, 3)
    with pytest.raises(tekit.ScheduleError, match="no knob has that name"):
        ops.schedule(second, "cpu", tune.Config({"rows": 2}))


def test_an_untuned_graph_is_the_same_with_a_config_and_as_a_task():
    def network():
        x, w, v = te.placeholder((3, 16)), te.placeholder((200, 16)), te.placeholder((8, 200))
        y = ops.softmax(ops.dense(ops.relu(ops.dense(x, w)), v))
        return ops.schedule(y, "cpu", tune.get_config()), [x, w, v, y]

    task = tune.task.create(network)
    s, args = task.instantiate(tune.Config())
    assert repr(s) == repr(ops.schedule(args[-1], "cpu"))
    last = task.config_space.get(task.config_space.range_length - 1)
    values = last.values
    assert repr(task.instantiate(last)[0]) != repr(s) and last.values == values


def test_functions_from_one_lambda_are_different_choices():
    choices = [lambda x, by=by: x * by for by in (2, 3)] + [functools.partial(pow, exp=exp) for exp in (2, 3)]
    for choice, result in zip(choices, [10, 15, 25, 125], strict=True):
        logged = setting_of({"f": tune.OtherOptionEntity(choice)})["f"]["knob"]
        for wanted in logged, pickle.loads(dump(choice)):
            with tune.Config({"f": wanted}) as cfg:
                cfg.define_knob("f", choices)
            assert cfg["f"].val(5) == result


def test_threads_share_no_knobs():
    tune.get_config().define_knob("mine", [1])
    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(lambda: list(tune.get_config())).result() == []


def test_multi_filter_and_add_flop():
    def template():
        cfg = tune.get_config()
        cfg.define_knob("other", [1, 2])
        cfg.multi_filter(lambda entities: entities["tile"].val % entities["other"].val == 0)
        cfg.add_flop(99)
        return double(8)

    task = tune.task.create(template)
    assert (len(task.config_space), task.config_space.range_length, task.flop) == (10, 12, 99)
    assert not task.config_space.is_index_valid(1)


def test_a_triangle_counts_half_the_flop():
    A = te.placeholder((9, 9))

    def rule(i):
        k = te.reduce_axis((0, i + 1))
        return te.sum(A[i, k] * A[k, i], axis=k)

    assert tune.count_flop(te.create_schedule(te.compute((9,), rule).op)) == 2 * 45


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda cfg: cfg["tile"], "no knob called 'tile'"),
        (lambda cfg: cfg.define_knob("x", []), "has no choices"),
        (lambda cfg: cfg.define_knob("x", 4), "must be a list"),
        (lambda cfg: cfg.define_knob("x", [1], default=2), "not among its choices"),
        (lambda cfg: cfg.define_split("x", 8), "needs num_outputs"),
        (lambda cfg: cfg.define_split("x", 8, num_outputs=2, max_factr=2), "takes no `max_factr=`"),
        (lambda cfg: cfg.define_split("x", 8, "primes", num_outputs=2), "no policy 'primes'"),
        (lambda cfg: cfg.define_split("x", te.reduce_axis((0, te.var("n"))), num_outputs=2), "not a known"),
        (lambda cfg: cfg.define_split("x", 720720, num_outputs=9, filter=bool), "limit is 1,000,000"),
        (lambda cfg: cfg.define_reorder("x", [1, 2], "interval_all"), "needs `interval=`"),
        (lambda cfg: cfg.define_annotate("x", [1], "try_hard"), "no policy"),
        (lambda cfg: cfg.__setitem__("x", 4), "must be an entity"),
        (lambda cfg: tune.ReorderEntity([1, 0]).apply(None, None, [1, 2, 3]), "orders 2 loops"),
        (lambda cfg: tune.callback.log_to_file(None), "a file's name"),
        (lambda cfg: tune.task.create("absent"), "no template called"),
        (lambda cfg: tune.task.create(double, (1, 2)), "cannot take these arguments"),
        (lambda cfg: tune.task.create(lambda: None), r"returns \(schedule, args\)"),
    ],
)
def test_mistakes_are_explained(mistake, words):
    with pytest.raises(tekit.TekitError, match=words):
        mistake(tune.Config())


def test_importing_loads_nothing_heavy():
    code = "import sys, tekit.tune; print({'numba', 'loky', 'tqdm', 'matplotlib', 'IPython'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
