"""Fixtures for the views' tests."""

import pytest

from tekit.viz import measuring


@pytest.fixture
def known_roof(monkeypatch):
    monkeypatch.setattr(measuring, "measure_roof", lambda *args: measuring.Roof(100.0, 20.0, "a test"))
    monkeypatch.setattr(measuring, "_TURN_SECONDS", 0.001)
