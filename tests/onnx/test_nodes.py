"""ONNX's own node tests, for every operator in the table."""

import functools
import importlib
import pkgutil
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as cases

import tekit.onnx
from tekit.onnx import operators
from tekit.onnx.importing import ONLY_ON_CONSTANTS

CLAIMED = sorted([*operators.STANDARD, *ONLY_ON_CONSTANTS])
TYPES = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)")


@functools.cache
def all_cases():
    """Importing a module registers its cases. Those of other operators take a long time to make."""
    wanted = {name.lower() for name in CLAIMED} | {"rangeop", "batchnorm", "instancenorm"}
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.iter_modules(cases.__path__):
            if module.name.replace("_", "") in wanted:
                importlib.import_module(f"{cases.__name__}.{module.name}")
    return [case for case in cases._NodeTestCases if len(case.model.graph.node) == 1 and "expanded" not in case.name]


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def with_settings_known(case):
    """The tests pass even shapes and axes as inputs. Those that tekit needs as it loads become initializers."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    (node,), ((inputs, _),) = model.graph.node, case.data_sets
    feeds = dict(zip([each.name for each in model.graph.input], map(as_array, inputs), strict=True))
    roles = onnx.defs.get_schema(node.op_type, model.opset_import[0].version).inputs
    for name, role in zip(node.input, roles, strict=False):
        if node.op_type in operators.STANDARD:
            is_setting = role.name in operators.options_of(node.op_type)
        else:
            is_setting = node.op_type not in ("Shape", "Size")
        if name and is_setting:
            model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(feeds.pop(name)), name))
    return model, feeds


def reason_to_refuse(case):
    """The manual states both limits."""
    ((inputs, outputs),) = case.data_sets
    values = [as_array(each) for each in (*inputs, *outputs)]
    is_plain = all(each.type.HasField("tensor_type") for each in case.model.graph.input)
    if not is_plain or not all(TYPES.fullmatch(np.asarray(each).dtype.name) for each in values):
        return "a type that tekit lacks"
    return "training mode" if "training" in case.name and "zero_ratio" not in case.name else None


def expected_of(case):
    """One test counts the overhang of an average's last window. ONNX Runtime and PyTorch do not, and nor does tekit."""
    results = [as_array(each) for each in case.data_sets[0][1]]
    if case.name == "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True":
        along = np.array([1] * 8 + [5 / 4], np.float32)  # four of the last window's five taps are inside
        results[0] = results[0] * along * along[:, None] * along[:, None, None]
    return results


def check(case):
    model, feeds = with_settings_known(case)
    if reason := reason_to_refuse(case):
        with pytest.raises(tekit.DefinitionError, match=reason):
            tekit.onnx.load(model)
        return False
    for found, expected in zip(tekit.onnx.load(model).run(feeds), expected_of(case), strict=True):
        assert (found.shape, found.dtype) == (np.shape(expected), expected.dtype)
        if found.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, case.rtol, case.atol)
        else:
            np.testing.assert_array_equal(found, expected)
    return True


@pytest.mark.parametrize("operator", CLAIMED)
def test_node_tests_pass(operator):
    ran = []
    for case in all_cases():
        if case.model.graph.node[0].op_type == operator:
            try:
                ran.append(check(case))
            except BaseException as error:
                error.add_note(case.name)
                raise
    assert any(ran)


def test_the_manual_lists_them():
    text = (Path(__file__).parents[2] / "docs/networks.md").read_text(encoding="utf-8")
    table = [line for line in text.partition("## Operators")[2].partition("\n## ")[0].splitlines() if line[:1] == "|"]
    assert sorted(re.findall(r"`([A-Z]\w*)`", "".join(table))) == CLAIMED
