"""The `lab` fixture: one JupyterLab for each file of tests, checked for errors after each test."""

import pytest

from tests.browser.lab import start_lab


@pytest.fixture(scope="module")  # while one Playwright is open, a process can start no other
def shared_lab():
    with start_lab() as started:
        yield started


@pytest.fixture
def lab(shared_lab):
    yield shared_lab
    shared_lab.check()
