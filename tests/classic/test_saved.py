"""`tekit.save` and `tekit.load`: what comes back is right, and no file ends in anything but a clear error."""

import contextlib
import json
import pickle
import random
from pathlib import Path

import numpy as np
import pytest

import tekit
from tekit import npu, ops, te, tir
from tekit.runtime.saved import checksum
from tests.classic.running import numbers, same
from tests.fuzz import trial

# Saved from `sampler()` in each format. Every later release must still read them.
VERSION_1, VERSION_2 = (Path(__file__).with_name(f"version_{number}.json") for number in (1, 2))
TABLE = np.array([0.5, -np.inf, 3, -0.0], "float32")


def sampler():
    """A little of everything: a symbolic size, a scalar, a constant, a gather, a reduction and hand-written loops."""
    n, scale = te.size_var("n"), te.var("scale", "float32")
    table, keys = te.placeholder((4,), name="table"), te.placeholder((n,), "int32", "键 */")
    picked = te.compute((n,), lambda i: te.max(table[keys[i]], -2.0) * scale, "picked")
    k = te.reduce_axis((0, 2), "k")
    pairs = te.compute((n,), lambda i: te.sum(te.if_then_else(i + k < n, picked[i + k], 0.0), axis=k), "pairs")

    def halve_until_small(ins, outs):
        ib = tir.ir_builder.create()
        source, target = ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0])
        with ib.for_range(0, n) as i:
            target[i] = ib.let("value", source[i])
            with ib.while_loop(target[i] > 4):
                target[i] = target[i] / 2
        return ib.get()

    result = te.extern((n,), [pairs], halve_until_small, "result")
    s = te.create_schedule(result.op)
    s[picked].vectorize(s[picked].split(picked.op.axis[0], factor=4)[1])
    s[pairs].parallel(pairs.op.axis[0])
    s[pairs].unroll(k)
    return tekit.build(s, [keys, scale, result], "cpu", constants={table: TABLE}, name="sampler")


def check_sampler(function):
    result = np.full(5, 77, "float32")
    function(np.array([2, 2, 0, 1, 3], "int32"), 2.0, result)
    same(result, [3, 3.5, -3, -4, 0])
    with pytest.raises(tekit.RunError, match="`table` at index 4"):
        function(np.array([2, 2, 0, 4, 3], "int32"), 2.0, result)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "function.json"


def test_a_function_comes_back_with_its_name_and_constants(path):
    tekit.save(sampler(), path)
    assert tekit.load(path).entry_name == "sampler" and [path] == list(path.parent.iterdir())
    check_sampler(tekit.load(path))
    check_sampler(tekit.load(path, "sim"))


@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("stored", [VERSION_1, VERSION_2], ids=lambda stored: stored.stem)
def test_each_version_is_read_however_an_editor_saved_it(path, stored, encoding):
    path.write_text(json.dumps(json.loads(stored.read_text()), indent=2), encoding, newline="\r\n")
    check_sampler(tekit.load(path, "sim"))


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_random_programs_come_back_right(path, kind):
    for seed in range(15):
        pipeline, schedule = trial.make(kind, seed)
        tekit.save(tekit.build(schedule, pipeline.args, "sim"), path)
        trial.compare(tekit.load(path), pipeline)


def test_a_fast_kernel_comes_back_without_checks(path):
    x, w = te.placeholder((1, 13, 15, 24), name="x"), te.placeholder((3, 3, 24, 40), name="w")
    y = ops.conv2d(x, w, 1, 1, layout="NHWC", algorithm="winograd")
    function = tekit.build(ops.schedule(y), [x, y], "sim", constants={w: numbers(3, 3, 24, 40)})
    tekit.save(function, path)
    assert "checked" not in str(tekit.load(path).program)


def test_an_accelerator_is_named_again(path):
    env = npu.Environment()
    A = te.placeholder((32,), "int16", "A")
    B = te.compute((32,), lambda i: A[i] + A[i], "B")
    s = te.create_schedule(B.op)
    s.cache_read(A, "npu.buffer0", [B])
    sums = s.cache_write(B, "npu.buffer0")
    s[sums].tensorize(s[sums].split(sums.op.axis[0], factor=16)[1], env.intrin("VAddV"))
    tekit.save(tekit.build(s, [A, B], env), path)
    with pytest.raises(tekit.ArgumentError, match="accelerator"):
        tekit.load(path)
    found = np.zeros(32, "int16")
    tekit.load(path, env)(numbers(32, dtype="int16"), found)
    same(found, numbers(32) * 2)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: b"", "cut short"),
        (lambda data: b"\x7fELF\x02\x01\x01\xff", "made by TVM"),
        (lambda data: pickle.dumps([1]), "not JSON"),
        (lambda data: b"[" * 1_000_000, "not JSON"),
        (lambda data: b"[1, 2]", "not a function"),
        (lambda data: data.replace(b'"version": 1', b'"version": 3'), "version 3"),
        (lambda data: data.replace(b'"max"', b'"min"'), "damaged"),
    ],
)
def test_a_spoilt_file_is_refused_with_the_cause(path, spoil, words):
    path.write_bytes(spoil(VERSION_1.read_bytes()))
    with pytest.raises(tekit.ArgumentError, match=words):
        tekit.load(path)


def test_paths_and_functions_are_checked(path):
    with pytest.raises(tekit.ArgumentError, match="No such file"):
        tekit.load(path)
    with pytest.raises(tekit.ArgumentError, match="cannot write"):
        tekit.save(tekit.load(VERSION_1, "sim"), path / "inside")
    with pytest.raises(tekit.ArgumentError, match="built function"):
        tekit.save(path, path)


def write_edited(path, whole):
    path.write_text(json.dumps(whole | {"sha256": checksum(whole["content"])}))


def test_a_loop_made_too_long_is_refused(path):
    A = te.placeholder((8,), name="A")
    B = te.compute((5,), lambda i: A[i], "B")
    tekit.save(tekit.build(te.create_schedule(B.op), [A, B], "sim"), path)
    whole = json.loads(path.read_text())
    nodes = whole["content"]["program"]["nodes"]
    next(node for node in nodes if node[0] == "counter")[2] = nodes.index(["const", "index", 8])
    write_edited(path, whole)
    with pytest.raises(tekit.ArgumentError, match="writes `B` at index 5"):
        tekit.load(path)


def places(thing):
    for key, part in thing.items() if isinstance(thing, dict) else enumerate(thing):
        yield thing, key
        if isinstance(part, dict | list):
            yield from places(part)


def test_any_one_edit_loads_or_is_refused(path):
    choose, refused = random.Random(0).choice, 0
    for _ in range(300):
        whole = json.loads(VERSION_1.read_text())
        owner, key = choose(list(places(whole["content"])))
        owner[key] = choose([0, 3, 17, -1, 2**70, 0.5, None, True, "", "int8", "add", "vectorized", [], [0], [[]], {}])
        write_edited(path, whole)
        refused += 1
        with contextlib.suppress(tekit.TekitError):
            tekit.load(path, "sim")
            refused -= 1
    assert 150 < refused < 300
