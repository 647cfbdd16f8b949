"""The name tables, the errors for what they lack, and `python -m tekit.classic`."""

import dataclasses
import importlib
import os
import subprocess
import sys

import pytest
import topi
import tvm

import tekit
from tekit.classic.fields import FIELDS
from tekit.classic.names import MODULES


@pytest.mark.parametrize("path", MODULES)
def test_every_listed_name_has_a_meaning(path):
    module = importlib.import_module(path)
    assert dir(module) and all(getattr(module, name) is not None for name in dir(module))


def test_the_spellings_share_their_meanings():
    assert tvm.TVMError is tekit.TekitError and tvm.te.compute is tekit.te.compute
    assert tvm.placeholder is tvm.te.placeholder and tvm.schedule.InferBound is tvm.te.schedule.InferBound
    assert topi.util.get_const_tuple is tvm.topi.utils.get_const_tuple and topi.nn.relu is tekit.ops.relu
    names = {}
    exec("from tvm.topi.nn import *", names)
    assert names["pad"] is tekit.ops.pad


@pytest.mark.parametrize(
    ("code", "kind", "advice"),
    [
        ("from tvm import relay", ImportError, "tekit.ops"),
        ("import nnvm.compiler", ImportError, "tekit.ops"),
        ("import vta", ImportError, "tekit.npu"),
        ("from tvm.script import tir as T", ImportError, "ir_builder"),
        ("from tvm import te, rpc", ImportError, "LocalRunner"),
        ("from tvm.contrib import utils, cudnn", ImportError, "register_func"),
        ("from tvm.contrib import ndk", ImportError, "export_library"),
        ("tvm.contrib.nvcc.compile_cuda", AttributeError, "get_source"),
        ("tvm.tir.call_llvm_intrin", AttributeError, "import_llvm"),
        ("tvm.target.Target('llvm').features", AttributeError, "max_num_threads"),
        ("tvm.arith.Analyzer().int_set", AttributeError, "simplify"),
        ("tvm.transform.PassContext().trace_stack", AttributeError, "opt_level"),
        ("from topi.nn import lrn", ImportError, "te.compute"),
        ("tvm.auto_scheduler.TaskScheduler", AttributeError, "SearchTask"),
        ("tvm.autotvm.RPCRunner", AttributeError, "LocalRunner"),
        ("tvm.ir_pass.LoopPartition", AttributeError, "tekit.ir.transform"),
        ("tvm.te.create_schedule(tvm.te.placeholder(1).op).stages[0].env_threads", AttributeError, "compute_at"),
        ("(tvm.te.var('n') + 1).a", AttributeError, "args"),
        ("tvm.tir.Evaluate(tvm.tir.call_packed('f')).then_case", AttributeError, "tekit.ir.walk"),
        ("tvm.cpu().warp_size", AttributeError, "device_id"),
        ("tvm.nd.empty(3).handle", AttributeError, "copyfrom"),
        ("tvm.te.reduce_axis((0, 3)).dom.span", AttributeError, "extent"),
        ("tvm.tir.ir_builder.create().allocate('float32', 3).asobject", AttributeError, "buffer"),
        ("tekit.tune.Config().code_hash", AttributeError, "define_split"),
        ("tvm.te.placeholdr", AttributeError, "Did you mean `placeholder`"),
        ("tvm.get_global_func('relay.build')", tekit.TekitError, "relay.build"),
    ],
)
def test_a_missing_name_says_what_to_use(code, kind, advice):
    with pytest.raises(kind, match=advice) as caught:
        exec(code, {"tvm": tvm, "tekit": tekit})
    assert isinstance(caught.value, tekit.TekitError)


def test_no_field_of_tekits_own_nodes_is_called_absent():
    for kind, (names, _) in FIELDS.items():
        own = {field.name for node in [kind, *kind.__subclasses__()] for field in dataclasses.fields(node)}
        assert own.isdisjoint(names.split())


def test_a_missing_name_is_just_missing_to_hasattr():
    assert not hasattr(tvm, "relay") and not hasattr(tvm.te, "__wrapped__") and getattr(topi, "nothing", 1) == 1


def classic(*words, cwd=None, **environment):
    command = [sys.executable, "-m", "tekit.classic", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=os.environ | environment)


SCRIPT = """
import multiprocessing, sys
import neighbour, tekit, tvm

if __name__ == "__main__":
    print(sys.argv, tekit.get_num_threads(), "numba" in sys.modules, tvm.te.var(neighbour.NAME))
    worker = multiprocessing.get_context("spawn").Process(target=neighbour.work)
    worker.start()
    worker.join()
    sys.exit(3 + worker.exitcode)
"""


def test_a_script_runs_as_under_python(tmp_path):
    (tmp_path / "course").mkdir()
    (tmp_path / "course/script.py").write_text(SCRIPT)
    (tmp_path / "course/neighbour.py").write_text("import topi\nNAME = 'n'\ndef work(): topi.nn.relu\n")
    done = classic("course/script.py", "-x", "é", cwd=tmp_path, TVM_NUM_THREADS="1")
    assert (done.returncode, done.stdout, done.stderr) == (3, "['course/script.py', '-x', 'é'] 1 False n\n", "")


def test_a_module_and_a_command_run(tmp_path):
    (tmp_path / "test_old.py").write_text("import tvm\ndef test(): assert tvm.var('n').name == 'n'\n")
    assert "1 passed" in classic("-m", "pytest", "-q", cwd=tmp_path, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1").stdout
    assert classic("-c", "import sys, tvm; print(sys.argv, tvm.const(7) / 2)", "a").stdout == "['-c', 'a'] 3\n"


def test_mistakes_on_the_command_line(tmp_path):
    assert "usage" in classic().stdout
    assert "No such file" in classic(tmp_path / "absent.py").stderr
    failed = classic("-c", "import vta")
    assert failed.returncode == 1 and failed.stderr.splitlines()[1].startswith('  File "<string>"')
    assert "TVM_NUM_THREADS is 'two'" in classic("-c", "", TVM_NUM_THREADS="two").stderr
