"""The matcher draws what the record says, for matches and for failures of every kind."""

import html
import itertools
import re

import numpy as np
import pytest

import tekit
from tekit import te, viz
from tekit.viz.matching import tiles
from tests.fuzz.tensorized import tensorized
from tests.viz.matches import adder, by_rows, opaque, striped_conv2d, two_stages


def text(picture):
    return html.unescape(re.sub(r"<style>.*?</style>|<[^>]*>", "", picture))


def lit(picture):
    return [html.unescape(each) for each in re.findall('<span class="tk-differs">([^<]*)</span>', picture)]


def squares(picture, kind):
    """How many elements of each operand are drawn as `kind`."""
    figures = re.findall("<figure>.*?</figure>", picture)
    return ["".join(re.findall(f'class="tk-{kind}" d="([^"]*)"', each)).count("M") for each in figures]


def test_a_refusal_brings_the_matcher_forward_on_the_failing_tile():
    explorer = tekit.explore(striped_conv2d, stripe=(2, 36))
    shown = text(explorer.html)
    assert "conv does not match stripe_unit" in shown
    assert "tile 2: does not fit" in shown
    assert "324 in all, 108 not fitting" in shown  # 27 of 81 stripes, for each of 4 groups of filters
    assert "loops' offset323334353839" in shown
    assert "window's offset323334353637" in shown
    assert all(remedy.text in shown for remedy in explorer.error.match.remedies)
    assert "tk-matcher" in explorer._repr_mimebundle_()[0]["text/html"]
    explorer.set(stripe=12)
    assert "conv matches stripe_unit" in text(explorer.html)
    assert squares(explorer.html, "astray") == [0, 0, 0]


def test_the_tile_slider_goes_back_to_the_failing_tile_when_a_knob_moves():
    explorer = tekit.explore(striped_conv2d, stripe=(2, 36))
    explorer.show("Matcher", tile=3)
    assert "tile 3: fits its windows" in text(explorer.html)
    explorer.set(stripe=8)
    assert "tile 4: does not fit" in text(explorer.html)


def test_only_tensorized_schedules_have_the_tab():
    explorer = tekit.explore(*by_rows())
    assert "Matcher" in explorer.tabs
    explorer.show("Matcher")
    explorer.replay(1)
    assert "Matcher" not in explorer.tabs


def test_a_tail_touches_what_is_left_and_has_no_window():
    s, _ = by_rows()
    whole, tail = viz.match_html(s, 1), viz.match_html(s, 2)
    assert squares(whole, "touched") == squares(whole, "window") == [8, 8, 8]
    assert (squares(tail, "touched"), squares(tail, "window")) == ([5, 5, 5], [0, 0, 0])
    assert "9 in all, 3 run as loops" in text(tail)
    assert "tile 2: a tail" in text(tail)


def test_the_first_difference_is_lit_and_later_ones_are_not_called_the_same():
    x, y = te.placeholder((8,), name="x"), te.placeholder((8,), name="y")
    unit = opaque(te.compute((8,), lambda lane: (x[lane] * 2.0 - y[lane]) - te.exp(x[lane]), "z"))
    picture = viz.match_html(by_rows(lambda a, b: (a * 3.0 - b) - te.log(a), unit=unit)[0])
    assert lit(picture) == ["3.0", "2.0"]
    assert re.findall(r"tk-uncompared.>(\w+)", picture) == ["log", "exp"]


def test_of_two_operators_only_they_are_lit():
    picture = viz.match_html(by_rows(lambda a, b: a - b)[0])
    assert re.findall(r'differs"><span class="tk-same">[^<]*</span>([^<]*)<span class="tk-same">', picture) == [
        " - ",
        " + ",
    ]


def test_of_a_long_rule_the_difference_stays_in_sight():
    def chain(a, last):
        for step in range(400):
            a = a - float(step)
        return a - last

    x = te.placeholder((8,), name="x")
    unit = opaque(te.compute((8,), lambda lane: chain(x[lane], 0.5), "z"))
    picture = viz.match_html(by_rows(lambda a, b: chain(a, 0.25), unit=unit)[0])
    assert lit(picture) == ["0.25", "0.5"]
    assert picture.count("<span") == picture.count("</span>")


def reducing(reducer, width):
    A, k = te.placeholder((8,), name="A"), te.reduce_axis((0, 8), "k")
    C = te.compute((1,), lambda _: reducer(A[k], axis=k), "C")
    x, r = te.placeholder((width,), name="x"), te.reduce_axis((0, width), "r")
    s = te.create_schedule(C.op)
    s[C].tensorize(s[C].split(k, width)[1], opaque(te.compute((1,), lambda _: te.sum(x[r], axis=r), "z")))
    return s, [A, C]


def in_parallel():
    A, B = te.placeholder((8,), name="A"), te.placeholder((8,), name="B")
    C = te.compute((8,), lambda i: A[i] + B[i], "C")
    s = te.create_schedule(C.op)
    outer, inner = s[C].split(C.op.axis[0], 4)
    s[C].parallel(inner)
    s[C].tensorize(outer, adder())
    return s, [A, B, C]


def square_tiles(side, size, **options):
    A, B = te.placeholder((size, size), name="A"), te.placeholder((size, size), name="B")
    C = te.compute(A.shape, lambda i, j: A[i, j] + B[i, j], "C")
    s = te.create_schedule(C.op)
    s[C].tensorize(s[C].tile(*C.op.axis, side, side)[2], adder((side, side), **options))
    return s, [A, B, C]


FAILURES = {
    "loops": in_parallel,
    "axes": lambda: by_rows(width=4),
    "rule": lambda: by_rows(lambda a, b: a - b),
    "reducer": lambda: reducing(te.max, 8),
    "update": lambda: reducing(te.sum, 4),
    "strides of x": lambda: square_tiles(4, 12, strided=False),
    "offset of x": lambda: by_rows(unit=adder(offset_factor=4)),
    "scope of x": lambda: by_rows(unit=adder(scope="local")),
    "tail": lambda: by_rows(shape=(3, 5)),
}


@pytest.mark.parametrize("name", FAILURES)
def test_each_kind_of_failure_is_on_the_checklist_with_something_to_try(name):
    explorer = tekit.explore(*FAILURES[name]())
    assert f"✗{name}:" in text(explorer.html)
    assert re.search("→.", text(explorer.html))


def test_a_misaligned_start_is_found_and_named():
    shown = text(viz.match_html(FAILURES["offset of x"]()[0]))
    assert "tile 3: does not fit" in shown
    assert "starts at 21, not a multiple of 4" in shown


def test_several_stages_start_on_the_one_that_fails():
    explorer = tekit.explore(*two_stages())
    assert "C does not match" in text(explorer.html)
    explorer.show("Matcher", stage="P")
    assert "P matches" in text(explorer.html)


@pytest.mark.parametrize(
    "make",
    [
        lambda: by_rows(shape=(3, 4, 5, 6, 7, 8, 100)),
        lambda: by_rows(shape=(1 << 20, 1 << 20)),
        lambda: by_rows(shape=(1 << 22,), width=1 << 20, unit=adder((1 << 20,))),
        lambda: square_tiles(2048, 8192, strided=False),
    ],
)
def test_large_operands_make_small_pictures(make):
    s, args = make()
    for picture in viz.match_html(s), viz.match_html(s, tiles.count(tekit.match(s, args[2])) - 1):
        assert len(picture) < 80_000  # three full grids
        assert all(squares(picture, "touched")[at] + squares(picture, "astray")[at] for at in range(3))


def test_an_empty_tensor_has_no_tiles():
    assert "No tile runs." in text(viz.match_html(by_rows(shape=(0, 8))[0]))


def test_symbolic_sizes_are_drawn_with_an_example():
    shown = text(viz.match_html(by_rows(shape=(te.var("m"), te.var("n")))[0]))
    assert "Drawn with m = 37, n = 37." in shown
    assert "185 in all, 37 run as loops" in shown


def test_a_gather_and_a_scalar_are_drawn():
    A, order = te.placeholder((16,), name="A"), te.placeholder((16,), "int32", "order")
    scale = te.placeholder((), name="scale")
    C = te.compute((16,), lambda i: A[order[i]] + scale[()], "C")
    s = te.create_schedule(C.op)
    s[C].tensorize(s[C].split(C.op.axis[0], 8)[1], adder())
    shown = text(viz.match_html(s))
    assert "cannot be shown to move by fixed steps" in shown
    assert "scale as " in shown


def test_names_appear_as_typed():
    name = '<b>&"`x`'
    picture = viz.match_html(by_rows(lambda a, b: a + b, names=[name] * 3, unit=adder(name=name, scope="local"))[0])
    assert '<b>&"' not in picture
    assert f"{name} does not match {name}" in text(picture)


def test_it_is_called_alone_on_a_schedule_a_record_or_a_refusal():
    s, args = two_stages()
    with pytest.raises(tekit.TensorizeError) as refusal:
        tekit.lower(s, args)
    record = tekit.match(s, args[1])
    for what in (s,), (s, args[1]), (record,), (refusal.value,):
        assert "C does not match" in text(viz.matcher(*what).html)
    assert "C does not match" in text(record._repr_mimebundle_()[0]["text/html"])
    for wrong in (te.create_schedule(args[1].op),), (args[1],), (record, args[1]):
        with pytest.raises(tekit.ArgumentError):
            viz.matcher(*wrong)
    with pytest.raises(tekit.ArgumentError, match="from 0 to 8"):
        viz.match_html(by_rows()[0], 9)


@pytest.mark.parametrize("seed", range(60))
def test_random_tiles_agree_with_the_record(seed):
    _, s, stage = tensorized(np.random.default_rng(seed))
    match = tekit.match(s, stage)
    assert ("does not match" not in text(viz.match_html(match))) == match.ok
    if not match.operands:
        return
    checked = tiles.check_tiles(match)
    if found := match.counterexample:
        number = tiles.first_failing(match, checked)
        assert tiles.tile_at(match, number) == found.tile
        touched = tiles.footprint(match, found.operand, found.tile)
        assert (found.offset, found.intrinsic_offset) in zip(touched.loops, touched.intrinsic, strict=True)
        assert tiles.check_tiles(match, [number]).verdicts[0] == tiles.WRONG
    for number, operand in itertools.product(checked.numbers[-4:] if match.ok else (), match.operands):
        touched = tiles.footprint(match, operand, tiles.tile_at(match, number))
        assert touched.mismatch is None
        assert np.all((touched.loops >= 0) & (touched.loops < tiles.value(operand.window.buffer.size, {})))
