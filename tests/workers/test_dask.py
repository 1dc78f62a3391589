"""What Dask sees of our work, and what we make of its faults."""

import json
import os
import subprocess
import sys
import time
from contextlib import closing
from functools import partial

import dask
import distributed  # noqa: F401 (its defaults must be there before a setting is changed, or they go with it)
import psutil
import pytest
from processes import wait_until
from search import test_cluster

from sheetlab import SheetlabError
from sheetlab.workers import cluster
from sheetlab.workers.pool import Job, map_cases, open_pool

scheduler, start_worker = test_cluster.scheduler, test_cluster.start_worker


@pytest.fixture(autouse=True)
def no_stealing():
    """Dask would move a case to a worker that is idle for a moment, which is wanted, but depends on timing."""
    with dask.config.set({"distributed.scheduler.work-stealing": False}):
        yield


def test_blocks_are_plain_tasks_also_on_a_late_worker_and_cases_stay_put(scheduler, start_worker, monkeypatch):
    monkeypatch.setattr(cluster, "_CHECK_SECONDS", 0.1)
    started, seen = [start_worker()], set()
    with closing(open_pool(None, scheduler.scheduler_address, 0, keep_cases=True)) as pool:
        calls = ((n, lambda: time.sleep(0.05) or os.getpid()) for n in range(5000) if len(seen) < 2)
        for _, pid in pool.stream(calls, 5000, 60, "Pass 1 of 2"):
            seen.add(pid)
            started += [start_worker() for _ in range(2 - len(started))]
        assert seen == {worker.pid for worker in started}
        assert "pass_1_of_2" in scheduler.scheduler.task_prefixes

        def serving(cases):
            jobs = [Job(case, [os.getpid]) for case in cases]
            return {cases[position]: pid for position, _, pid in pool.run(jobs)}

        assert "stealing" not in scheduler.scheduler.extensions
        first = serving("abcd")
        assert len(set(first.values())) == 4
        assert [serving(cases) for cases in ("dcba", "badc", "abcd")] == [first] * 3
    assert not any(map(psutil.pid_exists, first.values()))


def test_a_worker_of_another_version_is_refused(scheduler, start_worker, monkeypatch, tmp_path):
    start_worker()
    monkeypatch.setattr(cluster, "package_digest", lambda: "another")
    with pytest.raises(SheetlabError, match=r"worker tcp://127\S+ does not run this version of sheetlab"):
        map_cases(os.mkdir, {"a": tmp_path / "made"}, scheduler=scheduler.scheduler_address)
    assert not (tmp_path / "made").exists()


def test_a_lost_scheduler_is_one_line(start_worker, tmp_path, monkeypatch, capfd, caplog):
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 2)
    options = "--host 127.0.0.1 --port 0 --no-dashboard --dashboard-address 127.0.0.1:0 --scheduler-file found.json"
    command = [sys.executable, "-m", "distributed.cli.dask_scheduler", *options.split()]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        try:
            found = tmp_path / "found.json"
            wait_until(lambda: found.exists() and found.read_text().endswith("}"))
            address = json.loads(found.read_text())["address"]
            start_worker(address)
            with (
                pytest.raises(SheetlabError, match=r"^tcp://\S+ lost the scheduler[^\n]*$"),
                closing(open_pool(None, address, 0)) as pool,
            ):
                for _ in pool.stream(((n, partial(time.sleep, 0.1)) for n in range(5000)), 5000, 60, "Sleeping"):
                    process.kill()
        finally:
            process.kill()
    assert "Traceback" not in capfd.readouterr().err + caplog.text
