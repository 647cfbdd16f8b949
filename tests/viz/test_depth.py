"""Every view draws a tree that is too deep for Python's usual recursion limit, and leaves the limit as it was."""

import inspect
import sys

import pytest

import tekit
from tekit import te, viz
from tests.viz.examples import poll, send


def deep_expression(threads=False):
    def body(i):
        value = A[i]
        for _ in range(600):
            value = te.max(value + 1, 0)
        return value

    A = te.placeholder((4,), name="A")
    B = te.compute((4,), body, name="B")
    s = te.create_schedule(B.op)
    _, inner = s[B].split(B.op.axis[0], 2)
    if threads:
        s[B].bind(inner, te.thread_axis("threadIdx.x"))
        s[B].reorder(inner, _)
    return s, [A, B]


def deep_nest():
    def body(inputs, outputs):
        ib = tekit.tir.ir_builder.create()
        source, result = ib.buffer_ptr(inputs[0]), ib.buffer_ptr(outputs[0])
        result[0] = 0

        def nest(depth):
            with ib.if_scope(source[0] != depth + 1000):
                result[0] = result[0] + 1
                if depth < 300:
                    nest(depth + 1)

        nest(1)
        return ib.get()

    A = te.placeholder((1,), "int32", name="A")
    B = te.extern((1,), [A], body, dtype="int32", name="B")
    return te.create_schedule(B.op), [A, B]


CASES = {
    "expression": (deep_expression, "cpu"),
    "threads": (lambda: deep_expression(threads=True), "sim"),
    "nest": (deep_nest, "cpu"),
}


@pytest.mark.parametrize("case", CASES)
def test_every_tab(case, known_roof):
    made, target = CASES[case]
    limit = sys.getrecursionlimit()
    explorer = tekit.explore(*made(), target=target)
    assert explorer.error is None
    explorer.run()
    assert "te.create_schedule" in explorer.code
    assert "tk-code" in explorer._repr_mimebundle_()[0]["text/html"]
    shown = [(title, {}) for title in explorer.tabs]
    shown += [("Passes", {"after": "unroll pragmas"}), *[("Graphs", {"graph": each}) for each in ("tree", "axes")]]
    for title, options in shown:
        explorer.show(title, **options)
        assert "<style>" in explorer.html
        assert 'class="tk-error"' not in explorer.html, title
    send(explorer, do="replay", count=0)
    poll(explorer)
    assert explorer.error is None
    assert sys.getrecursionlimit() == limit


@pytest.mark.parametrize("made", [deep_expression, deep_nest])
def test_views_alone(made):
    s, args = made()
    program, function = tekit.lower(s, args), tekit.build(s, args)
    pictures = [program._repr_html_(), viz.nest_html(program), viz.memory_html(s, args), viz.passes_html(function)]
    pictures += [viz.diff_html(program, function.passes[-1][1]), viz.svg(viz.dataflow(s))]
    assert all("</div>" in each or "</svg>" in each for each in pictures)


def test_every_public_function_that_can_meet_a_tree_has_room():
    functions = [name for name in viz.__all__ if inspect.isfunction(getattr(viz, name))]
    bare = {name for name in functions if not hasattr(getattr(viz, name), "__wrapped__")}
    assert bare == {"assembly_html", "hot_loop", "kept", "register_view", "source_html"}
