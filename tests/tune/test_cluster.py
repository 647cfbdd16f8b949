"""Searches on a real Dask cluster, all of it on this machine's loopback address."""

import importlib
import os
import time

import psutil
import pytest
from distributed import Client, LocalCluster

from tekit import tune
from tekit.backends import cpu
from tekit.tune.results import device_of
from tests.tune.templates import distance_from_four, double


@pytest.fixture
def client(tmp_path, monkeypatch):
    monkeypatch.setenv("DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED", "False")
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def test_a_search_outlives_a_worker_that_is_killed_midway(client, tmp_path, monkeypatch):
    # The cluster has started, so its workers cannot import this module, as another machine could not.
    (tmp_path / "only_here.py").write_text("def weigh(cost): return 10 * cost\n")
    monkeypatch.syspath_prepend(tmp_path)
    weigh, victim = importlib.import_module("only_here").weigh, tmp_path / "victim"

    def cost(schedule, args):
        (tmp_path / f"{os.getppid()}.worked").touch()
        if distance_from_four(schedule, args) == 1 and not victim.exists():
            victim.write_text(str(os.getpid()))
            psutil.Process().parent().kill()  # Dask's worker, in the middle of the best trial
            time.sleep(60)
        return weigh(distance_from_four(schedule, args))

    workers, log = set(client.run(os.getpid).values()), tmp_path / "log"
    options = {"target": "sim", "strategy": "grid", "log": log, "progress": False, "timeout": 60}
    found = tune.search(double, 24, cost=cost, executor=client.get_executor(), **options)
    assert (found.config.values, found.cost) == ({"tile": 4}, 10)
    logged = sorted((result.cost, result.device) for _, result in tune.record.load_from_file(log))
    assert logged == [(cost, "sim") for cost in (10, 20, 30, 30, 40, 50)]
    assert workers <= {int(path.stem) for path in tmp_path.glob("*.worked")}
    orphan = int(victim.read_text())
    assert not psutil.pid_exists(orphan) or psutil.Process(orphan).status() == psutil.STATUS_ZOMBIE


def test_the_log_names_the_device_that_measured_and_only_like_is_compared(client, tmp_path):
    if cpu.get_num_threads() < 2:
        pytest.skip("this machine has one core")
    small = min(client.nthreads())
    client.run(lambda: os.environ.update(NUMBA_NUM_THREADS="1"), workers=[small])
    with pytest.warns(UserWarning, match="leaves out [1-5] trials that the executor ran on cpu: "):
        found = tune.search(double, 24, executor=client, log=tmp_path / "log", progress=False, timeout=60)
    logged = [result for _, result in tune.record.load_from_file(tmp_path / "log")]
    here = device_of(found.task.target)
    assert len(logged) == 6 and not any(result.error_no for result in logged)
    assert {result.device for result in logged} == {here, f"cpu: {cpu.host().name}, 1 threads"}
    [device] = {result.device for _, result in found.records}
    assert found.cost == min(result.cost for result in logged if result.device == device)
