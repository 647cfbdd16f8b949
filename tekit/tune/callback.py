"""Things to do after each trial: log it, move a progress bar, redraw a plot."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from tekit.errors import ArgumentError
from tekit.files import File
from tekit.tune import record
from tekit.tune.plot import plot_html
from tekit.tune.results import SI_PREFIXES, MeasureInput, MeasureResult, describe_cost
from tekit.tune.tuner import Callback, Tuner

__all__ = ["live_plot", "log_to_file", "progress_bar"]


def log_to_file(file_out: File | TextIO) -> Callback:
    """Add each trial to a log, given by name or as an open text file."""
    if isinstance(file_out, str | os.PathLike):
        # Find out now, not after the first trial, if it cannot be written or is some other file.
        record.append(file_out, [])
        record.load_from_file(file_out)
    elif not hasattr(file_out, "writelines"):
        raise ArgumentError(f"a log is a file's name or an open text file, not {file_out!r:.60}.")

    def log(tuner: Tuner, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        records = list(zip(inputs, results, strict=True))
        if isinstance(file_out, str | os.PathLike):
            record.append(file_out, records)
        else:
            file_out.writelines(record.encode(*each) + "\n" for each in records)
            file_out.flush()

    return log


class ProgressBar:
    """A bar for `total` trials, with the best cost so far and the number of failures."""

    def __init__(self, total: int, prefix: str = "", si_prefix: str | None = None) -> None:
        if si_prefix is not None and si_prefix not in SI_PREFIXES:
            raise ArgumentError(f"si_prefix must be k, M, G, T or P, not {si_prefix!r}.")
        self.total, self.prefix, self.si_prefix = total, prefix, si_prefix

    @contextmanager
    def watching(self, tuner: Tuner, done: int) -> Iterator[None]:
        from tqdm.auto import tqdm

        layout = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}<{remaining}]{postfix}"
        with tqdm(total=self.total, initial=min(done, self.total), desc=self.prefix, bar_format=layout) as self.bar:
            self(tuner, [], [])
            yield
            self.bar.total = self.bar.n  # a search that ends early has still finished

    def __call__(self, tuner: Tuner, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        failed = sum(bool(result.error_no) for _, result in tuner.records)
        metric = tuner.records[0][1].metric if tuner.records else ""
        best = describe_cost(tuner.best_cost, metric, tuner.task.flop, self.si_prefix or tuner.si_prefix)
        summary = f"best {best}, {failed} failed" if failed else f"best {best}"
        self.bar.set_postfix_str(summary, refresh=not results)
        self.bar.update(len(results))


class LivePlot:
    """In a notebook, a plot of every trial and the best so far, redrawn as the search goes. Elsewhere, nothing."""

    @contextmanager
    def watching(self, tuner: Tuner, done: int) -> Iterator[None]:
        self.handle, self.due = None, 0.0
        ipython = sys.modules.get("IPython")
        if ipython and hasattr(ipython.get_ipython(), "kernel"):
            from IPython.display import display

            self.handle = display(self._picture(tuner), raw=True, display_id=True)
        try:
            yield
        finally:
            self.due = 0.0
            self(tuner, [], [])

    @staticmethod
    def _picture(tuner: Tuner) -> dict[str, str]:
        return {"text/html": plot_html(tuner.records), "text/plain": "<the cost of each trial>"}

    def __call__(self, tuner: Tuner, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        if self.handle is not None and (start := time.monotonic()) >= self.due:
            self.handle.update(self._picture(tuner), raw=True)
            self.due = start + 8 * (time.monotonic() - start)  # drawing gets at most an eighth of the time


progress_bar, live_plot = ProgressBar, LivePlot
