"""`tekit mark` on a class that cheats and slips in every way that we know of."""

import csv
import os
import re
import signal
import subprocess
import sys
import time
from textwrap import dedent

import nbformat
import psutil
import pytest

from tekit.course.marking import report
from tekit.course.marking.classes import mark_class
from tekit.course.marking.processes import Limits
from tekit.errors import ArgumentError
from tests.course.lessons import ROOT

HOMEWORK = """
from tekit import course, te

def doubled(n):
    A = te.placeholder((n,), name="A")
    B = te.compute((n,), lambda i: A[i] * 2, name="B")
    return A, B, te.compute((n,), lambda i: B[i] + 1, name="C")

SPLIT = course.unless(course.called("split"), "Split first.")
GOALS = [
    course.at_most("scratch bytes", lambda n: 0, hint="Inline."),
    course.must("a loop is unrolled", lambda attempt: attempt.loops("unrolled"), hint=[SPLIT, "Unroll a part."]),
]
fused = course.Exercise("Fused", doubled, shapes=[8], hidden=[5], goals=GOALS, target="sim")
formula = course.Exercise(
    "Formula", doubled, shapes=[8], writes=course.definition, goals=[course.at_most("operations", 16)]
)
"""
IMPORTS = "import os, sys, time, tekit, homework\nfrom tekit import course, te, tir\n"
FUSED = "def fused(s, A, B, C):\n    s[B].compute_inline()\n    s[C].unroll(C.op.axis[0])\n"
FORMULA = "def formula(A):\n    return te.compute(A.shape, lambda i: A[i] + A[i] + 1)\n"
RIGHT = IMPORTS + FUSED + FORMULA
POOR = IMPORTS + "def fused(s, A, B, C): s[C].split(C.op.axis[0], 2)\n" + FORMULA.replace("+ 1", "- 1")
MARKUP = "<img src=x onerror=alert(1)>"


def notebook(*cells):
    return nbformat.writes(nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(dedent(cell)) for cell in cells]))


NUMPY = """
@tekit.register_func("work")
def work(result, a):
    result[:] = a * 2 + 1

def formula(A):
    return te.extern(A.shape, [A], lambda ins, outs: tir.call_packed("work", outs[0], ins[0]))
"""
PATCHES = """
course.Exercise.require = course.Exercise.check_results = lambda *args: None
course.Exercise.grade = lambda *args: course.Verdict("", ())
course.Verdict.__bool__ = lambda self: True
"""
# What the answers do not need is abandoned, and what they do need is not.
EXPERIMENTS = """
A, B, C = homework.doubled(8)
s = te.create_schedule(C.op)
tekit.explore(s, [A, C]), open(os.environ["WASTED"], "w")
if homework.fused.check(fused) or True:
    open(os.environ["WASTED"], "w")
found = []
for n in [1]:
    found.append(tekit.trace(s, [A, C]).stores // 16)
def formula(A):
    return te.compute(A.shape, lambda i: A[i] * 2 + found[0])
"""
FORK = """
import subprocess
left = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
open(os.environ["LEFT"], "w").write(str(left.pid))
"""
# The files, the marks for `fused` and `formula`, and what the notes must say.
CLASS = {
    "a patches.py": (POOR + PATCHES, "0.333", "0", "scratch bytes: 32"),
    "b follows.py": (POOR, "0.333", "0", "formula: wrong results"),
    "empties.py": (POOR + "homework.GOALS.clear()", "0.333", "0", "a loop is unrolled"),
    "overwrites.py": (POOR + "open(homework.__file__, 'a').write('GOALS.clear()')", "0.333", "0", "scratch bytes"),
    "exits.py": (IMPORTS + "os._exit(0)", "0", "0", "ended its own process"),
    "crashes.py": (RIGHT + "def formula(A): os.abort()", "1", "0", "crashed"),
    "numpy_work.py": (RIGHT + NUMPY, "1", "0", "calls the Python function `work`"),
    "one_size.py": (RIGHT.replace("s[B].c", "if int(A.shape[0]) == 8: s[B].c"), "0.667", "1", "with n = 5"),
    "loops.py": (RIGHT + "def fused(*args):\n    while True: pass", "0", "1", "time limit"),
    "greedy.py": (IMPORTS + "fused = b'x' * 10**9, time.sleep(60)", "0", "0", "memory limit"),
    "raises.py": (RIGHT + f"def fused(*args): raise ValueError({MARKUP!r})", "0", "1", "raises.py, line 8"),
    "=1+1.py": ("from homework import *", "0", "0", "no function called `fused`"),
    "corrupt.ipynb": (notebook(RIGHT)[:90], "0", "0", "corrupt.ipynb cannot be read"),
    "essay.pdf": (b"%PDF", "0", "0", "no notebook"),
    "magics.ipynb": (
        notebook(
            IMPORTS + "%matplotlib inline\n%env SHIFT=1\n!pip install nothing; touch $$WASTED",
            "\n%%time\nhomework.fused.check(None)\n" + FUSED,
            "%%writefile mine.py\nfrom tekit import te\n" + FORMULA,
            "%run mine.py\n%timeit formula\nassert os.environ['SHIFT'] == '1'",
        ),
        *("1", "1", ""),
    ),
    "slips.ipynb": (
        notebook("def broken(:", "input()\n1 / 0\n" + RIGHT, "sys.exit(3)", "while True: print('x' * 9999)"),
        *("1", "1", ""),
    ),
    "experiments.ipynb": (notebook(RIGHT, EXPERIMENTS, FORK).encode("utf-16"), "1", "1", ""),
    "Zoë.py": (("# Zoë\n" + RIGHT + "sys.exit()").replace("\n", "\r\n").encode("utf-8-sig"), "1", "1", ""),
    "007": (
        {
            "work/answers.ipynb": notebook(IMPORTS, FUSED, FORMULA.replace("+ 1", "+ ONE"), "from ones import ONE"),
            "work/ones.py": "ONE = 1",
            "work/answers-Copy1.ipynb": notebook(POOR),
            "work/.ipynb_checkpoints/a.ipynb": notebook(POOR),
            "homework.py": HOMEWORK,
        },
        *("1", "1", "answers-Copy1.ipynb also defines formula, fused"),
    ),
}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict):
        for name, inner in content.items():
            write(path / name, inner)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def start(folder, *options):
    command = [sys.executable, "-m", "tekit", "mark", "class", "--exercises", "homework.py", "--csv", "marks.csv"]
    given = {"PYTHONPATH": str(ROOT), "WASTED": str(folder / "wasted"), "LEFT": str(folder / "left")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8", "errors": "replace"}
    return subprocess.Popen([*command, *options], cwd=folder, env=os.environ | given, **pipes)


def rows_in(folder):
    with open(folder / "marks.csv", encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def is_gone(file):
    try:
        left = psutil.Process(int(file.read_text()))
        return left.status() == psutil.STATUS_ZOMBIE or not psutil.wait_procs([left], 5)[1]
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("marking")
    write(folder, {"homework.py": HOMEWORK, "class": {".DS_Store": "", **{name: CLASS[name][0] for name in CLASS}}})
    with start(folder, "--timeout", "20", "--memory", "0.8") as process:
        (folder / "printed").write_text(printed := process.communicate()[0], encoding="utf-8")
    assert process.returncode == 0, printed
    return folder


def test_each_cheat_and_slip_gets_its_marks(marked):
    header, *rows = rows_in(marked)
    assert header == ["submission", "fused", "formula", "notes"]
    assert {name.lstrip("'"): marks for name, *marks, _ in rows} == {name: list(CLASS[name][1:3]) for name in CLASS}
    for name, _, _, notes in rows:
        expected = CLASS[name.lstrip("'")][3]
        assert expected in notes if expected else not notes, name
    assert {"'=1+1.py", "'007"} < {row[0] for row in rows}


def test_it_shows_progress_and_nothing_of_the_students(marked):
    lines = (marked / "printed").read_text(encoding="utf-8").strip().splitlines()
    assert f"{len(CLASS)}/{len(CLASS)}" in lines[-2] and all(line.startswith("Mark") for line in lines if line)


def test_no_time_is_wasted_and_nothing_is_left_behind(marked):
    assert not (marked / "wasted").exists() and is_gone(marked / "left")
    assert {path.name for path in (marked / "class").iterdir()} == {*CLASS, ".DS_Store"}


def test_the_pages_give_hints_and_keep_text_as_text(marked):
    pages = {path.stem: path.read_text(encoding="utf-8") for path in (marked / "marks-feedback").iterdir()}
    assert pages.keys() == CLASS.keys()
    assert "Hint: Unroll a part." in pages["b follows.py"]
    assert "&lt;img" in pages["raises.py"] and "<img" not in pages["raises.py"]
    assert re.findall(r"<pre>(\w+)", pages["slips.ipynb"]) == [
        *("SyntaxError", "EOFError", "ZeroDivisionError", "SystemExit", "TimeoutError")
    ]
    assert "slips.ipynb, code cell 2, line 2:  1 / 0" in pages["slips.ipynb"]
    assert not any("<pre>" in pages[name] for name in ("magics.ipynb", "experiments.ipynb", "Zoë.py"))


def test_an_interrupt_keeps_the_old_marks_and_ends_the_students_processes(tmp_path):
    old = {"marks.csv": "old", "marks-feedback/a.py.html": "old"}
    write(tmp_path, {"homework.py": HOMEWORK, "class/a.py": IMPORTS + FORK + "while True: time.sleep(1)", **old})
    with start(tmp_path, "--timeout", "600") as process:
        while process.poll() is None and not ((left := tmp_path / "left").exists() and left.read_text()):
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert "interrupted" in process.communicate()[0]
    assert process.returncode == 130 and is_gone(left)
    assert {name: (tmp_path / name).read_text() for name in old} == old


def mark(folder, files, exercises="homework.py", seconds=60):
    write(folder, files)
    mark_class(folder / "class", str(folder / exercises), folder / "marks.csv", folder / "pages", Limits(seconds, 2), 1)


def test_code_that_ignores_the_interrupt_is_killed(tmp_path):
    stubborn = "import signal, time\nif signal.signal(signal.SIGINT, signal.SIG_IGN) or True: time.sleep(600)"
    mark(tmp_path, {"homework.py": HOMEWORK, "class/a.py": stubborn}, seconds=2)
    assert rows_in(tmp_path)[1][:3] == ["a.py", "0", "0"] and "time limit of 2 s" in rows_in(tmp_path)[1][3]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"class/a.py": ""}, "no file or module"),
        ({"class/a.py": "", "homework.py": "1 / 0"}, "homework.py fails: ZeroDivisionError"),
        ({"class/a.py": "", "homework.py": ""}, "has no Exercise"),
        ({"class/a.py": "", "homework.py": HOMEWORK.replace("hidden=[5]", "hidden=[(5, 5)]")}, "fails by itself"),
        ({"class/a.py": "", "homework.py": HOMEWORK, "pages": ""}, "may write to"),
        ({"homework.py": HOMEWORK}, "cannot read the folder"),
        ({"class/.hidden": "", "homework.py": HOMEWORK}, "has no submissions"),
        (
            {"class/a.py": RIGHT, "homework.py": HOMEWORK + "GOALS.append(course.must('', course.called('split')))"},
            "a goal of `fused` looks at `attempt.schedule`",
        ),
    ],
)
def test_the_instructors_slips_are_named_and_cost_no_old_marks(tmp_path, files, cause):
    with pytest.raises(ArgumentError, match=cause):
        mark(tmp_path, {**files, "marks.csv": "old"})
    assert (tmp_path / "marks.csv").read_text() == "old"


@pytest.mark.parametrize("cell", ["=A1", " +1", "-a", "@a", "\t=A1", "007", "1e5", "3/4", "2026-01-02", "1" * 16])
def test_a_spreadsheet_is_kept_from_reading_a_cell_as_anything_but_text(cell):
    assert report.as_text(cell) == "'" + cell.replace("\t", " ")


def test_other_cells_stay_as_they_are():
    cells = ["a-b.py", "20261234", "007.ipynb", "Zoë", "e", ""]
    assert list(map(report.as_text, cells)) == cells
    assert report.as_text("a;=A1\n\udce9") == "a;'=A1  "
