import socket
import subprocess
import sys

import psutil
import pytest
from processes import wait_until, wait_until_gone

import sheetlab
from sheetlab import InputError, SheetlabError
from sheetlab.search.sweep import Monitor
from sheetlab.workers import cluster
from sheetlab.workers.pool import CasesFailed, map_cases, open_pool


@pytest.fixture
def scheduler():
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0", scheduler_kwargs={"dashboard": False}
    ) as local:
        yield local


@pytest.fixture
def start_worker(scheduler, tmp_path):
    options = "--host 127.0.0.1 --nthreads 1 --no-nanny --no-dashboard --dashboard-address 127.0.0.1:0"
    started = []

    def start(address=scheduler.scheduler_address):
        command = [sys.executable, "-m", "distributed.cli.dask_worker", address, *options.split()]
        started.append(psutil.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            process.kill()
            process.wait()


@pytest.fixture
def workers(scheduler, start_worker):
    started = [start_worker(), start_worker()]
    wait_until(lambda: len(scheduler.scheduler.workers) == 2)
    return started


def test_a_cluster_that_loses_a_worker_gives_the_same_run(
    base, finished, outcome, scheduler, workers, tmp_path, monkeypatch
):
    scores, orphans = [], []

    def kill_part_way(_):
        scores.append(1)
        if len(scores) == 30:
            orphans.extend(workers[0].children(recursive=True))
            workers[0].kill()

    monkeypatch.setattr(Monitor, "scored", kill_part_way)
    run = sheetlab.sweep(base, tmp_path / "run", scheduler=scheduler.scheduler_address)
    assert outcome(run) == outcome(finished)
    assert orphans
    wait_until_gone(orphans)

    with pytest.raises(CasesFailed, match="case b: its worker died") as caught:
        map_cases(
            lambda task: task or __import__("os")._exit(1), {"a": 1, "b": 0}, scheduler=scheduler.scheduler_address
        )
    assert caught.value.results == {"a": 1}


def test_a_scheduler_without_workers_is_reported(scheduler, monkeypatch):
    monkeypatch.setattr(cluster, "WORKER_SECONDS", 0.1)
    with pytest.raises(SheetlabError, match="has no workers"):
        open_pool(None, scheduler.scheduler_address, 0)


def test_an_address_that_does_not_answer_is_reported(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="no Dask scheduler answers"):
            open_pool(None, f"tcp://127.0.0.1:{ours.getsockname()[1]}", 0)


def test_a_missing_package_is_reported(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(SheetlabError, match="pip install distributed"):
        open_pool(None, "unused", 0)
