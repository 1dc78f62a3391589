"""Waiting for other processes, without assuming how fast they are."""

import time

import psutil


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def wait_until_gone(processes):
    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE  # a container may have nobody to collect orphans
        except psutil.NoSuchProcess:
            return True

    wait_until(lambda: all(map(is_gone, processes)), 30)
