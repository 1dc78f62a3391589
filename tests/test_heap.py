import platform
import subprocess
import sys

import pytest

_FREED = """
import numpy as np, psutil, sys
from sheetlab.io import heap
if sys.argv[1] == "ours":
    heap.own_process()
heap.keep_freed_memory()
before = psutil.Process().memory_info().rss
np.ones(100_000_000, np.uint8)
print(psutil.Process().memory_info().rss - before)
"""


def kept(whose):
    return int(subprocess.check_output([sys.executable, "-c", _FREED, whose]))


def test_a_caller_s_process_gives_its_memory_back():
    assert kept("theirs") < 10_000_000


@pytest.mark.skipif(platform.libc_ver() < ("glibc", "2.35"), reason="needs a recent glibc")
def test_our_own_process_keeps_it():
    assert kept("ours") > 90_000_000
