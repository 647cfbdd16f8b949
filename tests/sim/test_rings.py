"""The picture of a ring: which buffers are one, and which row is in which slot when."""

import re

import pytest

import tekit
from tekit import viz
from tekit.viz import rings
from tests.core.test_windows import blur, running_sum
from tests.viz import examples


def sliding(strip=None):
    s, A, P, C = blur(height=6, tall=8)
    y = C.op.axis[0]
    if strip:
        strips, y = s[C].split(y, strip)
        s[C].parallel(strips)
    s[P].compute_at(s[C], y)
    s[P].rolling_buffer()
    return s, [A, C]


def ring_and_stays(schedule, args, name):
    run = tekit.trace(schedule, args)
    (buffer,) = [each for each in run.accesses.buffers if each.name == name]
    ring = rings.ring_of(run.program, buffer)
    return ring, rings.stays_in(run, buffer, ring)


def in_use_at_each_arrival(stays):
    return [stays.row[(stays.first <= now) & (now <= stays.last)].tolist() for now in stays.first]


def test_each_row_stays_until_its_last_reader():
    ring, stays = ring_and_stays(*sliding(), "P")
    assert ring == (0, 3)
    assert in_use_at_each_arrival(stays) == [[0], [0, 1], *[[row, row + 1, row + 2] for row in range(6)]]


def test_each_strip_starts_with_an_empty_ring():
    _, stays = ring_and_stays(*sliding(strip=3), "P")
    assert stays.row.tolist() == [0, 1, 2, 3, 4, 3, 4, 5, 6, 7]
    assert in_use_at_each_arrival(stays)[5] == [3]


@pytest.mark.parametrize("blocks", [1, 3])
def test_a_scans_rows_take_turns_in_two_slots(blocks):
    s, X, S, Y = running_sum(lambda i: 8)
    if blocks > 1:
        s[S].compute_at(s[Y], s[Y].split(Y.op.axis[0], nparts=blocks)[0])
    ring, stays = ring_and_stays(s, [X, Y], "S")
    assert ring == (0, 2)
    assert in_use_at_each_arrival(stays) == [[0], *[[row, row + 1] for row in range(8)]] * blocks


def test_a_region_that_is_allocated_afresh_is_no_ring():
    s, A, P, C = blur(lambda y: (y,), height=32)
    s[P].compute_at(s[C], s[C].split(C.op.axis[0], 4)[0])  # its index is `y % 4` too
    assert "The ring of" not in viz.memory_html(s, [A, C]) + viz.memory_html(*examples.blur())


def test_the_still_picture_has_a_bar_for_each_row_in_its_slots_lane():
    html = viz.memory_html(*sliding())
    labels = re.findall(r'<text x="[\d.]+" y="(\d+)">(\d+)</text>', html)
    lanes = sorted({int(y) for y, _ in labels})
    assert [(int(row), lanes.index(int(y))) for y, row in labels] == [(row, row % 3) for row in range(8)]
    assert "in a ring of 3 × 23" in html
