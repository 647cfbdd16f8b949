"""Each way to change what a function does changes its fingerprint."""

import functools
import types

import numba
import numpy as np
import pytest

import tekit
from tekit import te, tir, tune
from tekit.tune.fingerprint import fingerprint

SOURCES = {
    "constant": "def f(): return {}",
    "global": "K = {}\ndef f(): return [K for _ in range(2)]",
    "default": "def f(k={}): return k",
    "keyword": "def f(*, k={}): return k",
    "closure": "f = (lambda k: lambda: k)({})",
    "recursive helper": "def g(n): return g(n - 1) if n else {}\ndef f(): return g(3)",
    "list": "K = [0, {}]\nK.append(K)\ndef f(): return K[1]",
    "dictionary": "K = dict(a=lambda: {})\ndef f(): return K['a']()",
    "set": "K = set(['a', 'b', {}])\ndef f(): return K",
    "array": "K = np.zeros(5000)\nK[2500] = {}\ndef f(): return K",
    "module": "m = types.ModuleType('settings')\nm.K = {}\ndef f(): return m.K",
    "namespace": "m = types.SimpleNamespace(g=lambda: {})\ndef f(): return m.g()",
    "partial": "f = functools.partial(max, {})",
    "object": "class F:\n def __call__(self): return self.k\nf = F()\nf.k = {}",
    "method": "class F:\n def g(self): return self.h()\n @classmethod\n def h(cls): return {}\nf = F().g",
    "cached": "@functools.cache\ndef g(): return {}\ndef f(): return g()",
    "compiled": "@numba.njit\ndef f(): return {}",
    "tensor": "B = te.compute((4,), lambda i: i + {})\ndef f(): return B",
    "library's setting": "M = tekit.Target(max_num_threads={})\ndef f(): return M",
    "callback": "f = tir.copy_intrinsic('dma', lambda *given: {})",
}


def defined(source):
    namespace = {"__name__": "cell", "functools": functools, "types": types, "numba": numba, "np": np}
    namespace |= {"tekit": tekit, "te": te, "tir": tir}
    exec(source, namespace)
    return namespace["f"]


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_only_an_edit_changes_the_fingerprint(source):
    functions = [defined(source.format(1)), defined("\n# moved\n" + source.format(1)), defined(source.format(2))]
    first, moved, edited = map(fingerprint, functions)
    assert first == moved != edited


@pytest.mark.parametrize(
    "source",
    [
        "seen = []\ndef f(): seen.append(len(seen))",
        "n = 0\ndef f():\n global n\n n += 1",
        "cache = {}\ndef f():\n key = len(cache)\n cache[key] = 1",
    ],
)
def test_keeping_notes_is_no_edit(source):
    function = defined(source)
    before = fingerprint(function)
    function()
    assert fingerprint(function) == before


def test_passes_and_registered_functions_are_part_of_how_a_trial_is_measured():
    def template():
        return tir.call_packed("tests.fingerprinted")

    methods = [tune.measure_option().method(template)]
    for result in 1, 2:
        tekit.register_func("tests.fingerprinted", lambda result=result: result)
        methods.append(tune.measure_option().method(template))
    methods.append(tune.measure_option(tune.LocalBuilder(passes=[lambda program: program])).method(template))
    assert len(set(methods)) == 4
