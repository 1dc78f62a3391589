import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest
from processes import wait_until, wait_until_gone

from sheetlab import InputError
from sheetlab.io import machine
from sheetlab.kernels.threads import limit_threads, thread_count
from sheetlab.workers import local
from sheetlab.workers import pool as pools
from sheetlab.workers.local import ProcessPool
from sheetlab.workers.pool import CasesFailed, Job, map_cases

UNGUARDED = """
import os
from sheetlab.workers.pool import map_cases
print("main runs")
OFFSET = 10
def work(task):
    print("chatter")
    return task + OFFSET, os.getpid()
results = map_cases(work, {"a": 1, "b": 2}, workers=2)
print([value for value, _ in results.values()], os.getpid() in [pid for _, pid in results.values()])
"""


@pytest.mark.parametrize("can_fork", [local.CAN_FORK, False])
def test_each_case_gets_a_fresh_process_and_results_keep_their_order(monkeypatch, can_fork):
    monkeypatch.setattr(local, "CAN_FORK", can_fork)
    before = set(psutil.Process().children(recursive=True))
    results = map_cases(lambda delay: time.sleep(delay) or os.getpid(), {"b": 0.2, "a": 0, "c": 0}, workers=2)
    assert list(results) == ["b", "a", "c"]
    assert len({*results.values(), os.getpid()}) == 4
    assert set(psutil.Process().children(recursive=True)) <= before


def test_no_workers_means_this_process_and_a_debuggable_exception():
    assert map_cases(lambda _: os.getpid(), {"a": 0}, workers=0) == {"a": os.getpid()}
    with pytest.raises(ZeroDivisionError):
        map_cases(lambda task: 1 / task, {"a": 0}, workers=0)


@pytest.mark.parametrize("how", ["script", "stdin"])
def test_the_main_module_needs_no_guard_and_workers_keep_off_stdout(tmp_path, how):
    (tmp_path / "script.py").write_text(UNGUARDED)
    command = [sys.executable, "script.py" if how == "script" else "-"]
    done = subprocess.run(command, input=UNGUARDED, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stdout == "main runs\n[11, 12] False\n"


def test_a_failure_costs_only_its_case_and_only_a_lost_worker_is_retried(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "STALL_SECONDS", 0.6)

    def work(task):
        with (tmp_path / task).open("a") as tally:
            tally.write("x")
        if task == "dies" or (task == "dies once" and (tmp_path / task).read_text() == "x"):
            os.kill(os.getpid(), signal.SIGKILL)
        if task == "hangs":
            time.sleep(600)
        if task == "refuses":
            raise InputError("a.tif: not a volume")
        return 1 / (task != "raises")

    tasks = ["hangs", "dies", "dies once", "refuses", "raises", "sound"]
    with pytest.raises(CasesFailed) as caught:
        map_cases(work, {task: task for task in tasks}, workers=2)
    failures = caught.value.failures
    assert caught.value.results == {"dies once": 1, "sound": 1}
    assert [len((tmp_path / task).read_text()) for task in tasks] == [2, 2, 2, 1, 1, 1]
    assert failures["refuses"] == "a.tif: not a volume"
    assert "Traceback" in failures["raises"]
    assert "case dies: its worker died of signal 9" in str(caught.value)
    assert "case hangs: its worker hung" in str(caught.value)
    assert not isinstance(caught.value, InputError)


@pytest.mark.parametrize("workers", [0, 1])
def test_bad_input_stays_an_input_error(workers):
    def refuse(name):
        raise InputError(f"{name}.tif: holds NaN")

    with pytest.raises(InputError, match=r"^007\.tif: holds NaN$"):
        map_cases(refuse, {"007": "007"}, workers=workers)


def test_a_busy_hang_ends_at_its_timeout_and_earlier_calls_are_kept():
    def spin():
        while True:
            pass

    pool = ProcessPool(1)
    replies = [reply for _, _, reply in pool.run([Job("a", [lambda: "first", spin, lambda: "never"], timeout=1.5)])]
    pool.close()
    assert [replies[0], replies[1].kind, len(replies)] == ["first", "hung", 2]


def test_workers_wait_with_their_case_as_far_as_there_is_room():
    pool = ProcessPool(1, keep=2)
    jobs = [Job(case, [os.getpid]) for case in "abc"]
    first, second = ({jobs[position].case: pid for position, _, pid in pool.run(jobs)} for _ in range(2))
    pool.close()
    assert [first[case] == second[case] for case in "abc"] == [True, False, True]
    assert not any(map(psutil.pid_exists, [*first.values(), *second.values()]))


@pytest.mark.parametrize(
    ("can_fork", "sent"), [(local.CAN_FORK, signal.SIGKILL), (local.CAN_FORK, signal.SIGINT), (False, signal.SIGKILL)]
)
def test_no_process_outlives_its_parent(tmp_path, can_fork, sent):
    script = f"""
import pathlib, signal, time
from sheetlab.io import machine
from sheetlab.kernels.threads import limit_threads, thread_count
from sheetlab.workers import local, pool
signal.signal(signal.SIGINT, signal.default_int_handler)
local.CAN_FORK = {can_fork}
pool.map_cases(lambda name: pathlib.Path(name).touch() or time.sleep(600), dict(a="a", b="b", c="c"), workers=2)
"""
    parent = psutil.Popen([sys.executable, "-c", script], cwd=tmp_path, stderr=subprocess.DEVNULL)
    wait_until(lambda: len(list(tmp_path.iterdir())) == 2)
    family = parent.children(recursive=True)
    parent.send_signal(sent)
    parent.wait(60)
    assert len(family) >= 2
    wait_until_gone(family)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/pod/job",
            {
                "pod/cpu.max": "50000 100000",
                "pod/job/cpu.max": "max 100000",
                "pod/memory.max": "3000000",
                "pod/memory.stat": "anon 1000000\nfile 900",
            },
        ),
        (
            "3:cpu,cpuacct:/gone\n2:memory:/gone",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "90000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "2000000",
            },
        ),
    ],
)
def test_a_container_limits_the_pool(tmp_path, monkeypatch, membership, files):
    for name, text in {**files, "self": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "self")
    assert (machine.usable_cpus(), machine.usable_memory()) == (1, 2_000_000)


def test_memory_limits_the_pool_but_never_below_one(monkeypatch):
    monkeypatch.setattr(pools, "usable_cpus", lambda: 64)
    monkeypatch.setattr(pools, "usable_memory", lambda: 8e9)
    assert [pools.default_workers(size**3) for size in (320, 1000)] == [5, 1]


@pytest.mark.parametrize(
    ("variables", "cpus", "megabytes"),
    [
        ({"CPUS_PER_TASK": "4", "CPUS_ON_NODE": "16", "MEM_PER_CPU": "2000"}, 4, 8000),
        ({"CPUS_ON_NODE": "16", "MEM_PER_NODE": "9000"}, 16, 9000),
        ({"CPUS_PER_TASK": "", "MEM_PER_NODE": "0"}, 64, 500_000),
    ],
)
def test_a_slurm_job_limits_the_pool(tmp_path, monkeypatch, variables, cpus, megabytes):
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "none")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=500_000 * 2**20))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=0))
    monkeypatch.setattr(os, "environ", {f"SLURM_{name}": value for name, value in variables.items()})
    assert (machine.usable_cpus(), machine.usable_memory()) == (cpus, megabytes * 2**20)


@pytest.mark.parametrize(("cases", "workers", "threads"), [(2, None, 3), (7, None, 1), (2, 4, 2), (2, 1, 1), (2, 0, 6)])
def test_workers_share_the_cpus(monkeypatch, cases, workers, threads):
    monkeypatch.setattr(pools, "usable_cpus", lambda: 6)
    with limit_threads(6):
        counts = map_cases(lambda _: thread_count(), dict.fromkeys(range(cases)), workers=workers)
    assert set(counts.values()) == {threads}


@pytest.mark.parametrize(
    ("options", "has_users", "in_process"),
    [({}, False, True), ({}, True, False), ({"workers": 1}, False, False), ({"voxels": 10**12}, False, False)],
)
def test_a_single_case_gets_a_worker_only_for_a_reason(monkeypatch, options, has_users, in_process):
    monkeypatch.setattr("sheetlab.workers.pool.has_user_operations", lambda: has_users)
    pid = map_cases(lambda _: os.getpid(), {"a": 0}, **{"voxels": 1, **options})["a"]
    assert (pid == os.getpid()) == in_process


def test_a_single_case_fails_as_it_would_in_a_worker(monkeypatch):
    monkeypatch.setattr("sheetlab.workers.pool.has_user_operations", lambda: False)
    with pytest.raises(CasesFailed, match=r"(?s)case a: Traceback.*ZeroDivisionError"):
        map_cases(lambda task: 1 / task, {"a": 0}, voxels=1)
