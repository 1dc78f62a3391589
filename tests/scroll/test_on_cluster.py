from itertools import count

import numpy as np
import psutil
from scrolls import field, in_blocks, store
from search import test_cluster

import sheetlab
from sheetlab.scroll.workspace import Progress

scheduler, start_worker, workers = test_cluster.scheduler, test_cluster.start_worker, test_cluster.workers


def test_a_cluster_that_loses_a_worker_gives_the_in_memory_result(scheduler, workers, monkeypatch):
    recorded, record, listening = count(1), Progress.record, set()

    def kill_part_way(*arguments):
        record(*arguments)
        if next(recorded) == 1:
            for process in psutil.Process(), *workers, *workers[0].children(recursive=True):
                listening.update(s.laddr.ip for s in process.net_connections("inet") if s.status == psutil.CONN_LISTEN)
            workers[0].kill()

    monkeypatch.setattr(Progress, "record", kill_part_way)
    values = field(0, (30, 30, 30), 2)
    result = in_blocks(store("p.zarr", values, 16), "median_vote", 16, scheduler=scheduler.scheduler_address)
    assert np.array_equal(result, sheetlab.load_strategy("median_vote")(values))
    assert result.any()
    assert workers[0].poll() is not None
    assert listening == {"127.0.0.1"}
