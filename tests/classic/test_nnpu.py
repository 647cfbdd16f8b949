"""Pooling written for the NNPU accelerator's fork of TVM."""

import nnpu
import numpy as np
import pytest
import tvm
from nnpu.utils import ScheduleProcHelper

from tests.classic.running import same


def pooling(kind, shape, cell, tiled, **scopes):
    env, helper = nnpu.get_env(), ScheduleProcHelper()
    lanes, dtype = env.cfg["vector_unit"]["size"], env.cfg["dtype_w"]
    image = tvm.placeholder(shape, dtype, "image")
    staged, _ = nnpu.utils.CopyHtoBuf(image, "image", helper)
    dy, dx = tvm.reduce_axis((0, cell), "dy"), tvm.reduce_axis((0, cell), "dx")
    reduce, merge = (tvm.max, "VGTMMerge") if kind == "max" else (tvm.sum, "VAddMerge")
    pooled = tvm.compute(
        (shape[0] // cell, shape[1] // cell, shape[2]),
        lambda y, x, c: reduce(staged[y * cell + dy, x * cell + dx, c], axis=[dy, dx]),
        "pooled",
    )
    helper.MarkScope(pooled, "buffer1")
    last, area = pooled, tvm.const(cell * cell, dtype)
    if kind == "mean":
        last = tvm.compute(pooled.shape, lambda *at: pooled(*at) / area, "mean")
        helper.MarkScope(last)
    result, _ = nnpu.utils.CopyBufToH(last, "result", helper)
    s = tvm.create_schedule(result.op)
    helper.Transform(s)
    step, unit = s[pooled].split(dx, factor=1)
    vector, lane = s[pooled].split(pooled.op.axis[2], factor=lanes)
    s[pooled].reorder(dy, step, vector, unit, lane)
    s[pooled].tensorize(unit, env.intrins.get(merge, mode="w", **{"scope_out": "buffer1"} | scopes))
    if kind == "mean":
        divide = env.intrins.get("VDivI", imm_value=area.value, mode="w")
        s[last].tensorize(s[last].split(last.op.axis[2], factor=lanes)[1], divide)
    for stage in {staged, pooled, last} if tiled else ():
        s[stage].compute_at(s[result], result.op.axis[0])
    assert merge in str(nnpu.lower(s, [image, result], simple_mode=True))
    return nnpu.build(s, [image, result], "nnpu", "llvm", name="pool")


@pytest.mark.parametrize("kind", ["max", "mean"])
@pytest.mark.parametrize(
    ("shape", "cell", "tiled", "high"), [((32, 32, 128), 4, False, 127), ((40, 40, 256), 2, True, 0)]
)
def test_pooling_equals_numpy(kind, shape, cell, tiled, high):
    module, ctx = pooling(kind, shape, cell, tiled), tvm.nd.TVMContext(13, 0)
    image = np.random.default_rng(0).integers(-128, high, shape, "int16")
    cells = image.reshape(shape[0] // cell, cell, shape[1] // cell, cell, -1)
    right = cells.max((1, 3)) if kind == "max" else np.trunc(cells.mean((1, 3)))
    found = tvm.nd.array(np.full(right.shape, 77, "int16"), ctx)
    module(tvm.nd.array(image, ctx), found)
    same(found.asnumpy(), right)
    assert all("Memset" in module.imported_modules[0].get_source(form) for form in ("ir", "uop"))


def test_an_instruction_holds_its_operands_to_the_scratchpads_named():
    pooling("max", (4, 4, 16), 2, False, scope_in="buffer0")
    for scopes in {"scope_out": "buffer0"}, {"scope_in": "buffer1"}, {"scope_in1": "buffer1"}:
        with pytest.raises(tvm.TVMError, match=r"must be in npu\.buffer"):
            pooling("max", (4, 4, 16), 2, False, **scopes)
    for option in "scope_in2", "scope_uot":
        with pytest.raises(tvm.TVMError, match=f"takes no {option}"):
            nnpu.get_env().intrins.get("VAddMerge", **{option: "buffer0"})


def test_an_environment_holds_inside_its_block(tmp_path):
    (tmp_path / "npu.toml").write_text('vector_size = 8\n[scratchpads]\nbuffer1 = "1 KiB"\n')
    with nnpu.Environment(tmp_path / "npu.toml"):
        nnpu.set_device(nnpu.get_env(), type="SC")
        nnpu.set_dump(False)
        assert nnpu.get_env().cfg["vector_unit"]["size"] == 8
        with pytest.raises(tvm.TVMError, match="buffer1"):
            pooling("max", (16, 16, 16), 2, False)
    assert nnpu.get_env().cfg["vector_unit"]["size"] == 16


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda: nnpu.set_dump(True), "uop"),
        (lambda: nnpu.set_device(nnpu.get_env(), type="FPGA"), "FPGA"),
        (lambda: nnpu.get_env().intrins.get("VAddV", scope_in="buffer9"), "buffer9"),
    ],
)
def test_what_the_simulator_lacks_is_refused(action, words):
    with pytest.raises(tvm.TVMError, match=words):
        action()
