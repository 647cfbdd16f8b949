"""Run: check a setting against its definition, then measure it. Each run joins a history."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class Run:
    number: int


class History:
    version = 0
    runs = ()

    def draw(self, scene, options):
        return ""

    def summary(self, scene, steps):
        return ""
