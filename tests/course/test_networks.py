import json

import numpy as np
import onnx
import pytest
import safetensors.numpy

import tekit
from tekit import te
from tekit.course import resnet
from tekit.course.exercises import networks as exercises
from tests.course.lessons import fails


@pytest.mark.parametrize(("scales_the_mean", "because"), [(False, "wrong results"), (True, "operations")])
def test_norms_that_are_half_folded(scales_the_mean, because):
    def answer(x, w, mean, factor, shift):
        scaled, k = w * factor, te.reduce_axis((0, x.shape[1]), "k")
        conv = te.compute((x.shape[0], w.shape[1]), lambda p, c: te.sum(x[p, k] * scaled[k, c], axis=k))
        return conv - (mean * factor if scales_the_mean else mean) + shift

    fails(exercises.fold_the_norm, answer, because)


@pytest.mark.parametrize(("rows", "vectorizes", "because"), [(8, True, "scratch bytes"), (4, False, "vectorized")])
def test_tiles_too_large_or_scalar(rows, vectorizes, because):
    def answer(s, x, w, bias, shortcut, conv, biased, added, y):
        s[biased].compute_inline()
        s[added].compute_inline()
        s[conv].compute_at(s[y], s[y].tile(*y.op.axis, rows, 16)[1])
        if vectorizes:
            s[conv].vectorize(conv.op.axis[1])

    fails(exercises.one_kernel, answer, because)


def test_weights_are_random_with_no_network_and_else_come_from_a_folder(monkeypatch, capsys, tmp_path):
    def unreachable(*_):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    model, labels = resnet.resnet18()
    assert "the weights are random" in capsys.readouterr().out and labels[999] == "class 999"

    with pytest.raises(tekit.ArgumentError, match="cannot read"):
        resnet.resnet18(tmp_path)
    safetensors.numpy.save_file({"conv1.weight": np.zeros(3, "float32")}, tmp_path / "model.safetensors")
    with pytest.raises(tekit.ArgumentError, match=r"has no `conv1\.weight`"):
        resnet.resnet18(tmp_path)
    arrays = {each.name: onnx.numpy_helper.to_array(each) for each in model.graph.initializer}
    safetensors.numpy.save_file(arrays, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {"1": "goldfish, a carp"}}))
    again, labels = resnet.resnet18(tmp_path)
    assert again == model and labels[:2] == ["class 0", "goldfish"]
