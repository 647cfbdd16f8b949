"""What a person does with a network: look at it, change a kernel's schedule, and save it."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tekit
from tekit import te
from tekit.runtime.saved import checksum
from tests.onnx.models import Model, residual_network


@pytest.fixture(scope="module")
def built():
    m, y = residual_network()
    return m, y, m.check(y)


def test_a_schedule_replaces_all_the_equal_kernels(built):
    m, y, net = built
    kernel = net.kernels[2]
    s = te.create_schedule(kernel.output)
    s[kernel.output].vectorize(kernel.output.op.axis[-1])
    changed = net.with_schedule(kernel, s)
    assert [each.number for each in changed.kernels if each.schedule is s] == [2, 4]
    assert kernel.schedule is not s and str(changed.steps[4].function.program) != str(net.steps[4].function.program)
    np.testing.assert_array_equal(changed.last_inputs()["x"], m.feeds["x"])
    m.agrees(changed, y)
    with pytest.raises(tekit.ArgumentError, match="no schedule of kernel 3"):
        net.with_schedule(net.kernels[3], s)
    with pytest.raises(tekit.ArgumentError, match="no kernel of this network"):
        net.with_schedule(2, s)


def test_the_pictures_show_every_kernel_and_array(built, monkeypatch):
    roof = tekit.viz.measuring.Roof(100, 10, "a CPU")
    monkeypatch.setattr("tekit.viz.networks.measure_roof", lambda target, at_least: roof)
    net = built[2]
    profile = net.profile()
    assert (
        list(profile.seconds) == net.kernels and profile.seconds[profile.slowest] == max(profile.seconds.values()) > 0
    )
    page = net._repr_html_()
    assert page.count('class="tk-bar"') == len(net.kernels) and page.count('id="dot ') == 6
    assert page.count("<title>") == len(net.memory.lives)
    assert all(f"{kernel.number}: {kernel.title}" in page for kernel in net.kernels)
    assert "BatchNormalization" in net.passes[0][1]._repr_html_()
    assert net.kernels[2].flop == 7 * 6 * 16 * (2 * 9 * 16 + 2)


def test_a_kernel_opens_in_the_explorer(built):
    kernel = built[2].kernels[3]
    scene = kernel.explore()._session.scene
    assert "conv2d" in str(scene.program) and len(scene.constants) == 2


def test_results_are_the_callers_own_even_on_threads(built):
    m, _, net = built
    inputs = [{"x": m.feeds["x"] * scale} for scale in range(8)]
    expected = [net.run(each) for each in inputs]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(net.run, inputs * 10)), expected * 10)
    assert not np.array_equal(expected[0], expected[1])
    net.run(m.feeds)


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_saving(tmp_path, target):
    m = Model()
    first = m.Relu(m.conv(m.input(1, 3, 6, 5), 3, 8))
    outputs = m.Flatten(m.conv(first, 8, 4)), m.ArgMax(first, axis=1)
    tekit.save(m.check(*outputs, target=target), tmp_path / "net.json")
    again = tekit.load(tmp_path / "net.json")
    assert again.target.name == target
    m.agrees(again, *outputs)


def test_a_stored_network_opens():
    x = np.arange(6, dtype="float32").reshape(2, 3)
    (y,) = tekit.load(Path(__file__).with_name("version_2.json")).run({"x": x})
    w = np.arange(9, dtype="float32").reshape(3, 3) - 4
    np.testing.assert_array_equal(y, (np.maximum(x @ w, 0) @ w).ravel())


@pytest.mark.parametrize("place", [[0, [1], "float32"], [0, [-2, 3], "float32"], [0, [2, 3], "object"], "x"])
def test_an_edited_network_cannot_leave_its_arrays(tmp_path, place):
    whole = json.loads(Path(__file__).with_name("version_2.json").read_text())
    whole["content"]["steps"][0]["arguments"][1] = place
    (tmp_path / "net.json").write_text(json.dumps(whole | {"sha256": checksum(whole["content"])}))
    with pytest.raises(tekit.ArgumentError):
        tekit.load(tmp_path / "net.json").run({"x": np.zeros((2, 3), "float32")})
