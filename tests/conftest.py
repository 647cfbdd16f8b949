"""What every test shares: the `needs` mark, and `--no-skips`, with which CI makes sure that every test ran."""

import os
import shutil
import signal

import pytest

# Several test processes share the cores, so idle threads must sleep rather than spin.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
# A shell starts a background job with interrupts ignored, and some tests send them.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail if any test is skipped or expected to fail")


def pytest_collection_modifyitems(items):
    for item in items:
        for program in [program for mark in item.iter_markers("needs") for program in mark.args]:
            if not shutil.which(program):
                item.add_marker(pytest.mark.skip(reason=f"{program} is not installed"))


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and not hasattr(session.config, "workerinput"):
        missed = [report.nodeid for outcome in ("skipped", "xfailed") for report in reporter.stats.get(outcome, [])]
        if missed:
            reporter.write_line(f"\nThese did not run to a verdict: {', '.join(missed)}", red=True)
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
