import ast

import nbformat
import pytest

import tekit
from tekit import te, viz
from tekit.backends.cpu import jit
from tekit.backends.cpu.entry import translate
from tekit.course.exercises import matmul as exercises
from tests.course.lessons import ROOT, fails, solutions
from tests.cpu.helpers import AVX2, AVX512, NEON

register_tile = solutions("05_matmul")["register_tile"]


@pytest.mark.parametrize(("tile", "because"), [((2, 16), "values fetched"), ((6, 16), "sums in the tile")])
def test_tiles_too_flat_or_too_large(tile, because):
    fails(exercises.small_registers, lambda s, A, B, C: register_tile(s, C, *tile), because)


def test_packing_for_each_tile_does_not_pay():
    def answer(s, A, B, C):
        sums, _ = register_tile(s, C, 4, 16)
        s[s.cache_read(B, "local", [sums])].compute_at(s[C], s[C].leaf_iter_vars[1])

    fails(exercises.pack, answer, "cache misses")


def test_one_huge_tile_is_no_way_out():
    fails(exercises.pack, lambda s, A, B, C: register_tile(s, C, 32, 16), "sums in the tile")


@pytest.mark.parametrize("machine", [AVX2, AVX512, NEON], ids=lambda machine: machine.name)
def test_the_lessons_large_tile_spills_and_its_chosen_tile_does_not(machine):
    cells = nbformat.read(ROOT / "notebooks/05_matmul.ipynb", as_version=4).cells
    lesson = {"te": te, "N": 1024, "host": machine}
    for cell in cells:
        for node in ast.parse(cell.source).body if cell.cell_type == "code" else ():
            if ast.unparse(node).startswith(("def ", "lanes =", "ROWS, COLUMNS =", "tiles =")):
                exec(ast.unparse(node), lesson)
    spills = []
    for tile in lesson["tiles"].values():
        program = tekit.lower(*lesson["packed"](1024, *tile))
        assembly = jit.listing("asm", *translate(program, [], machine).texts(), machine)
        spills.append(viz.hot_loop(assembly).spills)
    assert spills[0] == 0 < spills[1]
