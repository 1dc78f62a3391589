import threading
import time

import pytest

from sheetlab.kernels import threads
from sheetlab.kernels.threads import cached, limit_threads, map_in_threads, map_ranges


def test_items_run_together_and_come_back_in_order():
    together = threading.Barrier(3, timeout=60)

    class Square:
        def __init__(self, side):
            self.side = side

        @cached
        def area(self):
            together.wait()
            return self.side**2

    squares = [Square(side) for side in range(9)]
    with limit_threads(3):
        assert map_in_threads(lambda square: square.area, squares) == [side**2 for side in range(9)]
    assert squares[4].area == 16  # alone, computing it again would break the barrier


@pytest.mark.parametrize("outer", [1, 2, 7])
def test_calls_inside_share_the_same_threads(outer):
    def inner(item):
        time.sleep(0.002)
        return item, threading.get_ident()

    with limit_threads(3):
        found = map_in_threads(lambda _: map_in_threads(inner, range(9)), range(outer))
    assert all([item for item, _ in results] == list(range(9)) for results in found)
    assert len({thread for results in found for _, thread in results}) <= 3


@pytest.mark.parametrize("count", [0, 5, 16_001, 100_003])
def test_ranges_hold_each_row_once(count):
    with limit_threads(3):
        assert [row for rows in map_ranges(range(count).__getitem__, count) for row in rows] == list(range(count))


@pytest.mark.parametrize("count", [1, 4])
def test_the_first_error_is_raised_and_no_thread_is_left(count):
    def fail_from_three(item):
        if item >= 3:
            raise ValueError(item)

    before = set(threading.enumerate())
    with limit_threads(count), pytest.raises(ValueError, match=r"^3$"):
        map_in_threads(fail_from_three, range(100))
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(("asked", "count"), [("", 8), ("2", 2), ("64", 8), ("0", 1)])
def test_the_environment_can_allow_fewer(monkeypatch, asked, count):
    monkeypatch.setenv("OMP_NUM_THREADS", asked)
    monkeypatch.setattr(threads, "usable_cpus", lambda: 8)
    assert threads._machine_threads.__wrapped__() == count
