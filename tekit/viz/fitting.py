"""Find out whether a setting fits its device. That takes a build, so it waits until the sliders rest."""

from __future__ import annotations

import threading
from collections.abc import Callable

from tekit.errors import LimitError
from tekit.viz.scene import Scene

_REST_SECONDS = 0.25


class Watch:
    """Follows an explorer's latest scene, and calls `repaint` when that turns out to be past a limit."""

    def __init__(self, repaint: Callable[[], None]) -> None:
        self.repaint = repaint
        self.scene: Scene | None = None
        self.found: Scene | None = None  # the latest that did not fit
        self.timer: threading.Timer | None = None

    def misfit(self, scene: Scene) -> LimitError | None:
        """The limit that `scene` is past, if that is known by now."""
        if scene is not self.scene and scene.has_limits:
            self.cancel()
            self.scene, self.timer = scene, threading.Timer(_REST_SECONDS, self._check, [scene])
            self.timer.start()
        return scene.misfit if scene is self.found else None

    def cancel(self) -> None:
        if self.timer:
            self.timer.cancel()

    def _check(self, scene: Scene) -> None:
        if scene.misfit and scene is self.scene:
            self.found = scene
            self.repaint()
