"""Mark every submission in a folder, on all the cores."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import loky
from tqdm import tqdm

from tekit.course.exercise import Exercise, explained
from tekit.course.marking import judge, report, session, student
from tekit.course.marking.homework import Homework, all_shapes
from tekit.course.marking.processes import Limits, Processes
from tekit.course.marking.report import Marked
from tekit.course.verdicts import Verdict
from tekit.errors import ArgumentError
from tekit.files import write_atomically
from tekit.runtime.interrupts import WAKE_SECONDS

_PRELOADED = [__name__, "numba", "tekit.backends.cpu", "tekit.ops", *[each.split(":")[0] for each in session.SLOW]]
_LEAST_FOR_JUDGE = Limits(seconds=120, gigabytes=2)  # tight limits on the students' code must not fail right answers
_MOST_REMARKS, _LONGEST_REMARK, _LARGEST_REMARKS_FILE = 20, 1000, 10_000_000


def mark_class(folder: Path, source: str, csv: Path, feedback: Path, limits: Limits, jobs: int | None) -> None:
    """`source` names the exercises. The CSV and the pages are written only once every submission has its marks."""
    homework = Homework.find(source)
    marker = _Marker(homework, limits)
    submissions = _submissions(folder, {homework.file, csv.resolve(), feedback.resolve()})
    _check_writable(csv, feedback)
    print("Marking runs the students' code with your rights: it is no sandbox.", flush=True)
    with ThreadPoolExecutor(jobs or loky.cpu_count()) as pool:
        futures = [pool.submit(marker.mark, path) for path in submissions]
        try:
            with tqdm(total=len(futures), desc="Marking", unit="submission", smoothing=0) as progress:
                waiting = set(futures)
                while waiting:
                    done, waiting = wait(waiting, WAKE_SECONDS)
                    for future in done:
                        future.result()
                        progress.update()
        finally:
            marker.processes.cancelled.set()
            pool.shutdown(cancel_futures=True)
    marked = [future.result() for future in futures]
    table = report.table(list(marker.exercises), marked)
    try:
        write_atomically(csv, table)
    except ArgumentError as error:  # as when a spreadsheet on Windows has it open
        print(table, end="")
        raise ArgumentError(error.cause, "The marks are printed above instead.") from None
    feedback.mkdir(exist_ok=True)
    for each in marked:
        write_atomically(feedback / f"{each.name}.html", report.page(each))
    passed = sum(all(each.verdicts.values()) for each in marked)
    print(f"Marked {len(marked)}, of which {passed} passed everything. See {csv}, and the pages in {feedback}.")


def _submissions(folder: Path, ours: set[Path]) -> list[Path]:
    """A file of another kind counts too, so that whoever handed it in gets a row."""
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise ArgumentError(f"cannot read the folder {folder}: {error.strerror}.") from None
    found = [path for path in paths if not session.is_hidden(Path(path.name)) and path.resolve() not in ours]
    if not found:
        raise ArgumentError(f"{folder} has no submissions.", "Each is a notebook, a script or a folder of them.")
    return found


def _check_writable(csv: Path, feedback: Path) -> None:
    """Now, rather than after ten minutes of work."""
    if csv.is_dir():
        raise ArgumentError(f"{csv} is a folder.", "Give --csv a file's name.")
    for folder in csv.parent, feedback if feedback.exists() else feedback.parent:
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise ArgumentError(f"{folder} is not a folder that you may write to.")


class _Marker:
    def __init__(self, homework: Homework, limits: Limits) -> None:
        self.homework, self.limits = homework, limits
        self.exercises = homework.exercises()
        _check_exercises(self.exercises)
        self.processes = Processes(_PRELOADED)

    def mark(self, submission: Path) -> Marked:
        with tempfile.TemporaryDirectory(prefix="tekit-mark-", ignore_cleanup_errors=True) as scratch:
            copy, outbox = Path(scratch, "submission"), Path(scratch, "outbox")
            outbox.mkdir()
            try:
                _copy(submission, copy)
            except OSError as error:
                ending = f"could not be read: {error}"
            else:
                job = partial(student.hand_in, self.homework, copy, outbox, self.limits.seconds)
                ending = self.processes.run(job, self.limits)
            is_finished, warnings, problems = _remarks(outbox / student.REMARKS)
            files = {name: outbox / student.file_of(number) for number, name in enumerate(self.exercises)}
            verdicts = self._verdicts([(name, file) for name, file in files.items() if file.is_file()])
        if ending or not is_finished:
            warnings.insert(0, f"The submission {ending or 'ended its own process'}.")
        for name in self.exercises.keys() - verdicts.keys():
            reason = f"no function called `{name}` was defined." if is_finished else "it was not reached."
            verdicts[name] = judge.failed(self.exercises[name], reason)
        return Marked(submission.name, {name: verdicts[name] for name in self.exercises}, warnings, problems)

    def _verdicts(self, files: Sequence[tuple[str, Path]]) -> dict[str, Verdict]:
        """A program that hangs or crashes the judge fails, and a new judge takes the rest."""
        limits = Limits(
            seconds=max(self.limits.seconds, _LEAST_FOR_JUDGE.seconds),
            gigabytes=max(self.limits.gigabytes, _LEAST_FOR_JUDGE.gigabytes),
        )
        verdicts: list[Verdict] = []
        while len(verdicts) < len(files):
            ours, theirs = self.processes.context.Pipe(duplex=False)
            with ours, theirs:
                job = partial(judge.judge, self.homework, files[len(verdicts) :], theirs)
                ending = self.processes.run(job, limits, partial(_receive, ours, verdicts))
            if len(verdicts) < len(files):
                name, _ = files[len(verdicts)]
                verdicts.append(judge.failed(self.exercises[name], f"running its program {ending}."))
        return {name: verdict for (name, _), verdict in zip(files, verdicts, strict=True)}


def _receive(pipe: Connection, verdicts: list[Verdict]) -> None:
    while pipe.poll():
        if isinstance(message := pipe.recv(), str):
            raise ArgumentError(message)
        verdicts.append(message)


def _check_exercises(exercises: Mapping[str, Exercise]) -> None:
    """A fault of the author's must not become a class of zeros."""
    for name, exercise in exercises.items():
        if name in ("submission", "notes"):
            raise ArgumentError(f"the CSV has a column `{name}` of its own.", "Give that exercise another name.")
        try:
            for shape in all_shapes(exercise):
                exercise.cases(shape)
                for goal in exercise.goals:
                    goal.wording(shape)
        except Exception as error:
            raise ArgumentError(f"the exercise `{name}` fails by itself: {explained(error)}") from error


def _copy(submission: Path, folder: Path) -> None:
    """The code runs in a copy, so that what it writes does not change what was handed in."""
    if submission.is_dir():
        hidden = shutil.ignore_patterns(".*", "__MACOSX", "__pycache__")
        shutil.copytree(submission, folder, symlinks=True, ignore=hidden, copy_function=shutil.copyfile)
    else:
        folder.mkdir()
        shutil.copyfile(submission, folder / submission.name)


def _remarks(file: Path) -> tuple[bool, list[str], list[str]]:
    """Whether the student's process says that it finished, and its warnings and problems."""
    with suppress(OSError, ValueError, TypeError, LookupError, RecursionError):
        if file.is_file() and file.stat().st_size < _LARGEST_REMARKS_FILE:
            remarks = json.loads(file.read_bytes())
            warnings, problems = (
                [str(text)[:_LONGEST_REMARK] for text in remarks[kind][:_MOST_REMARKS]]
                for kind in ("warnings", "problems")
            )
            return bool(remarks["finished"]), warnings, problems
    return False, [], []
