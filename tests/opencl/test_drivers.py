"""A broken driver, listed first, is reported and passed over. Its verdict is kept, but not for good."""

import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from tekit.backends.opencl import drivers, hardware, survey, verdicts

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the mock drivers are for Linux's loader")
needs_compiler = pytest.mark.needs("gcc")
LESSON = """
import tekit
from tekit import cli, course
from tests.opencl.programs import mirrored
print(tekit.verify(*mirrored(), course.gpu_target()).exact)
print("doctor:", cli.main(["doctor"]))
"""


def mock_driver(library, fault):
    source = Path(__file__).with_name("mock_driver.c")
    subprocess.run(["gcc", "-shared", "-fPIC", "-Wl,-Bsymbolic", f"-DFAULT={fault}", source, "-o", library], check=True)
    return str(library)


def python(code, **environment):
    root = Path(__file__).parents[2]
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=os.environ | environment, cwd=root, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return " ".join(done.stdout.split())


@pytest.fixture
def probes(tmp_path, monkeypatch):
    """An empty cache, and a list that grows with each run of the probe."""
    hardware.driver()
    runs, run_probe = [], verdicts._run_probe
    monkeypatch.setattr(verdicts, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(verdicts, "_run_probe", lambda *question: runs.append(question) or run_probe(*question))
    return runs


@needs_compiler
def test_a_lesson_goes_on_with_the_next_device_and_the_doctor_gives_each_reason(tmp_path):
    reasons = {
        "CRASH_ON_LOAD": "CRASH_ON_LOAD is not used: it crashed while listing its devices (Aborted)",
        "CRASH_ON_LIST": "CRASH_ON_LIST is not used: it crashed while listing its devices (Aborted)",
        "REFUSE_BUILD": "Abacus (Mock) is not used: it could not compile a test kernel",
        "CRASH_ON_BUILD": "Abacus (Mock) is not used: it crashed while running a test kernel (Segmentation fault)",
        "WRONG_VALUES": "Abacus (Mock) is not used: it gave wrong values",
    }
    broken = [mock_driver(tmp_path / fault, fault) for fault in reasons] + [str(tmp_path / "absent")]
    for number, library in enumerate(broken + drivers.installed()):
        (tmp_path / f"{number:02}.icd").write_text(library)
    lesson, _, report = python(LESSON, OCL_ICD_VENDORS=str(tmp_path), XDG_CACHE_HOME=str(tmp_path)).partition(" True ")
    for reason in *reasons.values(), "unknown target CPU", "absent is not used: it cannot be loaded":
        assert reason in lesson and reason in report
    assert lesson.endswith(f"runs on the OpenCL device {hardware.device().name}.")
    assert report.endswith("builds and runs doctor: 0")


@needs_compiler
def test_with_only_a_broken_driver_a_lesson_uses_the_simulator(tmp_path):
    only = f"import tekit; tekit.opencl.drivers.installed = lambda: [{mock_driver(tmp_path / 'a', 'CRASH_ON_LIST')!r}]"
    lesson, _, report = python(only + LESSON, XDG_CACHE_HOME=str(tmp_path)).partition(" True ")
    assert "crashed" in lesson and "runs on the simulator" in lesson
    assert "PROBLEM" in report and "crashed" in report and report.endswith("doctor: 1")


@needs_compiler
@pytest.mark.parametrize(("fault", "device"), [("HANG_ON_LIST", ""), ("HANG_ON_RUN", "Abacus (Mock) Abacus #1")])
def test_a_driver_that_hangs_is_given_up_on(fault, device, tmp_path, probes, monkeypatch):
    monkeypatch.setattr(verdicts, "TIME_LIMIT", 2)
    assert "had not finished" in verdicts.problem_with([mock_driver(tmp_path / "a", fault)], device)


@needs_compiler
def test_a_verdict_is_kept_until_the_driver_changes(tmp_path, probes):
    libraries = [mock_driver(tmp_path / "a", "WRONG_VALUES")]
    assert verdicts.problem_with(libraries) is verdicts.problem_with(libraries) is None and len(probes) == 1
    mock_driver(tmp_path / "a", "CRASH_ON_LIST")
    assert "crashed" in verdicts.problem_with(libraries) and "crashed" in verdicts.problem_with(libraries)
    assert len(probes) == 2
    (file,) = tmp_path.glob("*.json")
    file.write_text('{"problem": nu')
    assert "crashed" in verdicts.problem_with(libraries) and len(probes) == 3


@needs_compiler
def test_so_is_that_on_a_driver_which_the_system_looks_up(tmp_path, probes, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    mock_driver(tmp_path / "libmock.so.1", "WRONG_VALUES")
    assert verdicts.problem_with(["libmock.so.1"]) is None
    mock_driver(tmp_path / "libmock.so.1", "CRASH_ON_LOAD")
    assert "crashed" in verdicts.problem_with(["libmock.so.1"])


def test_a_sound_driver_that_was_too_slow_is_tried_again_ever_more_rarely(probes, monkeypatch):
    start = time.time()

    def problem_at(minutes, limit):
        monkeypatch.setattr(verdicts, "time", SimpleNamespace(time=lambda: start + minutes * 60))
        monkeypatch.setattr(verdicts, "TIME_LIMIT", limit)
        return verdicts.problem_with([])

    tried_at = []
    for minutes in range(60):
        assert "had not finished" in problem_at(minutes, limit=0)
        if len(probes) > len(tried_at):
            tried_at.append(minutes)
    assert tried_at == [0, 6, 13, 27, 55]
    assert problem_at(120, limit=120) is problem_at(10_000, limit=0) is None


def test_a_second_start_runs_no_probe_even_with_a_read_only_home(tmp_path):
    nowhere = {"HOME": "/dev/null/nobody", "XDG_CACHE_HOME": "/dev/null/nobody", "TMPDIR": str(tmp_path)}
    first = python("import tekit; print(tekit.opencl.devices())", **nowhere)
    second = python("import tekit; del tekit.opencl.verdicts._run_probe; print(tekit.opencl.devices())", **nowhere)
    assert first == second != "[]"


@pytest.mark.parametrize(
    ("version", "is_refused"), [("3.0", True), ("6.0+debian", True), ("7.1", False), ("10.0", False)]
)
def test_an_old_pocl_is_not_offered(version, is_refused):
    handle = SimpleNamespace(driver_version=version, platform=SimpleNamespace(name="Portable Computing Language"))
    assert bool(survey._known_fault(handle)) == is_refused


def test_apples_times_are_in_mach_ticks(monkeypatch):
    def mach_timebase_info(ratio):
        ratio[:] = 125, 3  # on Apple's own processors

    monkeypatch.setattr("ctypes.CDLL", lambda name: SimpleNamespace(mach_timebase_info=mach_timebase_info))
    handle = SimpleNamespace(platform=SimpleNamespace(name="Apple"))
    assert hardware.Device("opencl", 0, handle).seconds_per_tick == pytest.approx(41.67e-9, rel=1e-3)
