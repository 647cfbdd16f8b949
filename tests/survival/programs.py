"""Small programs for every back end, in which the tests choose the sizes and the names."""

import html
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

import tekit
from tekit import npu, te
from tests.viz.examples import send

TARGETS = ["cpu", "opencl", "sim", "npu"]


def row_sums(target, shape, names="ABki"):
    """The sum of each column, scheduled as suits the target: `(schedule, args, target)`."""
    source, result, depth, column = names
    A = te.placeholder(shape, "int16", source)
    k = te.reduce_axis((0, shape[0]), depth)
    B = te.compute(shape[1:], lambda *at: te.sum(A[k, at[0]], axis=k), result, varargs_names=[column])
    s = te.create_schedule(B.op)
    if target == "npu":
        target = npu.Environment(vector_size=1 if shape == (1, 1) else 4)
        sums = s.cache_write(B, "npu.buffer1")
        s.cache_read(A, "npu.buffer0", [sums])
        outer, lanes = s[sums].split(s[sums].op.axis[0], target.vector_size)
        s[sums].reorder(k, outer, lanes)
        s[sums].tensorize(lanes, target.intrin("VAddMerge"))
        return s, [A, B], target
    staged = s.cache_read(A, "local" if target == "cpu" else "shared", [B])
    outer, inner = s[B].split(B.op.axis[0], 4)
    s[staged].compute_at(s[B], k)
    if target == "cpu":
        s[B].reorder(outer, k, inner)
        s[B].parallel(outer)
        s[B].vectorize(inner)
    else:
        s[B].bind(outer, te.thread_axis("blockIdx.x"))
        s[B].bind(inner, te.thread_axis("threadIdx.x"))
        s[staged].bind(s[staged].split(staged.op.axis[1], 4)[1], te.thread_axis("threadIdx.x"))
    return s, [A, B], target


def numbers(shape, seed=0):
    return np.random.default_rng(seed).integers(-9, 10, shape).astype("int16")


def check(function, values):
    out = np.full(values.shape[1:], 77, "int16")
    function(values, out)
    assert out.tolist() == values.sum(axis=0).tolist()


def every_view(schedule, args, target):
    """The HTML of each tab after each of its buttons, and of the knobs and the saved picture. None holds an error."""
    explorer = tekit.explore(schedule, args, target=target)
    pages = [explorer._knobs, explorer._repr_mimebundle_()[0]["text/html"]]
    for tab in explorer.tabs:
        explorer.show(tab)
        pages.append(explorer.html)
        for option, value in re.findall(r'data-option="([^"]*)" value="([^"]*)" aria-pressed="false"', explorer.html):
            send(explorer, do="option", tab=tab, option=html.unescape(option), value=html.unescape(value))
            explorer.show(tab)
            pages.append(explorer.html)
    explorer.close()
    assert not [page.partition('class="tk-error"')[2] for page in pages if 'class="tk-error"' in page]
    return pages


def run_alone(module, *arguments, **environment):
    """Run a module in a process of its own, and return what it printed."""
    command, root = [sys.executable, "-m", module, *arguments], Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout
