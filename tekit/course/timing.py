"""One clock for tekit's functions and for NumPy's, so that the lessons can race them fairly."""

from __future__ import annotations

import timeit
from collections.abc import Callable

from tekit.runtime.browser import refuse_in_browser
from tekit.viz.measuring import best_seconds


def seconds(function: Callable[..., object], *args: object) -> float:
    """The best time of `function(*args)` over a few turns. A call that takes over a second is made just once."""
    refuse_in_browser("Timing")
    return best_seconds(timeit.Timer(lambda: function(*args)).timeit)
