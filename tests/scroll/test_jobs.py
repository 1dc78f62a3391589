"""The output, refusals, resuming and workers."""

import errno
import shutil
import subprocess
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from numcodecs import Blosc
from scrolls import chain, field, in_blocks, read, store

import sheetlab
import sheetlab.api.apply
from sheetlab import InputError
from sheetlab.io.claim import Claim, Kind, claim_file
from sheetlab.plans.plan import Plan
from sheetlab.scroll.passes import Work
from sheetlab.scroll.workspace import Progress
from sheetlab.volumes.read import open_store
from sheetlab.workers import pool
from sheetlab.workers.pool import TaskStream

VALUES = field(0, (20, 20, 30), 2)


@pytest.fixture(autouse=True)
def predictions(in_scratch):
    store("p.zarr", VALUES, 20)


def expected():
    return sheetlab.load_strategy("public_notebook")(VALUES)


def names():
    return sorted(path.name for path in Path().iterdir() if path.name != ".sheetlab")


def interrupt(owner, method, after):
    """Run the usual job until `method` has been called `after` times."""
    calls, original = count(), getattr(owner, method)

    def counted(*arguments, **keywords):
        if next(calls) == after:
            raise KeyboardInterrupt
        return original(*arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, method, counted)
        in_blocks("p.zarr", "public_notebook", 20)


def test_a_region_of_a_level_keeps_its_place_and_records_its_strategy(cli):
    datasets = [
        {
            "path": f"s{n}",
            "coordinateTransformations": [{"type": "scale", "scale": [7.5 * 2**n, 4.0 * 2**n, 4.0 * 2**n]}],
        }
        for n in (0, 1)
    ]
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    group = zarr.create_group(
        "s.zarr", zarr_format=2, attributes={"multiscales": [{"axes": axes, "datasets": datasets}]}
    )
    group.create_array("s0", shape=(40, 40, 60), dtype="u1")
    group.create_array("s1", data=VALUES, chunks=(8, 8, 8))
    command = "apply s.zarr --strategy public_notebook --out m.zarr --level 1 --region 3:17,:,10: --workers 0"
    done = cli(*command.split())
    assert done.returncode == 0, done.stderr
    mask, strategy = open_store("m.zarr"), sheetlab.load_strategy("public_notebook")
    assert np.array_equal(mask.read(), 255 * np.pad(strategy(VALUES[3:17, :, 10:]), [(3, 3), (0, 0), (10, 0)]))
    assert (mask.voxel_size, mask.origin, mask.units) == ((15, 8, 8), (0, 0, 0), ("micrometer",) * 3)
    assert "each of which is 2 of the scan's wide" in done.stderr
    assert mask.stamp["strategy"] == strategy.to_data()
    assert sheetlab.load_strategy("m.zarr.applied-strategy.yaml") == strategy
    assert names() == ["m.zarr", "m.zarr.applied-strategy.yaml", "p.zarr", "s.zarr"]


def test_a_large_volume_goes_block_by_block_unasked(monkeypatch):
    monkeypatch.setattr(pool, "_LARGE", 1000)
    result = sheetlab.apply("p.zarr", "public_notebook", "out.zarr", workers=0)
    assert np.array_equal(read("out.zarr"), expected())
    assert result.cases["p"].surface_share == expected().mean()


def test_a_scroll_with_no_chunks_gives_an_empty_mask_but_never_a_tiff():
    zarr.create_array("big.zarr", shape=(24_000, 8000, 8000), chunks=(192,) * 3, dtype="u1")
    assert sheetlab.apply("big.zarr", "public_notebook", "out.zarr", workers=0).cases["big"].surface_share == 0
    assert open_store("out.zarr").array.nchunks_initialized == 0
    with pytest.raises(InputError, match=r"too large for memory.*ends in \.zarr"):
        sheetlab.apply("big.zarr", "raw", "masks")
    with pytest.raises(InputError, match="use larger blocks"):
        sheetlab.apply("big.zarr", "raw", "out.zarr", block=8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"block": 0}, "from 1 to 1024"),
        ({"region": "0:5,0:5"}, "write the region as"),
        ({"region": "0-5,0-5,0-5"}, "write the region as"),
        ({"region": np.s_[::2, :, :]}, "write the region as"),
        ({"region": [(0, 21), (0, 5), (0, 5)]}, "not inside"),
        ({"region": "5:5,:,:"}, "empty"),
        ({"level": 1}, "has no level 1"),
        ({"out": "masks"}, r"ends in \.zarr"),
        ({"out": "p.zarr"}, "would change the input"),
        ({"out": "p.zarr/inside.zarr"}, "would change the input"),
        ({"out": "two/a.zarr"}, "sheetlab did not write it"),
        ({"out": "mine.zarr"}, "sheetlab did not write it"),
        ({"predictions": "v.tif"}, "reads only zarr"),
        ({"predictions": "two"}, "there are 2 cases"),
        ({"strategy": Plan("plan", {"raw": sheetlab.load_strategy("raw")}, "raw")}, "a plan picks one"),
    ],
)
def test_refusals_leave_nothing(options, message):
    tifffile.imwrite("v.tif", VALUES)
    for path in "two/a.zarr", "two/b.zarr", "mine.zarr.unfinished":
        store(path, VALUES, 30)
    before = sorted(Path().rglob("*"))
    with pytest.raises(InputError, match=message):
        sheetlab.apply(
            **{"predictions": "p.zarr", "strategy": "raw", "out": "o.zarr", "block": 9, **options}, workers=0
        )
    assert sorted(Path().rglob("*")) == before


def test_a_damaged_chunk_is_named_and_the_old_output_stays():
    in_blocks("p.zarr", "public_notebook", 20)
    Path("p.zarr/c/0/0/1").write_bytes(b"torn")
    with pytest.raises(InputError, match=r"^\S*p\.zarr: the file is cut off or damaged \(in chunk c/0/0/1\)"):
        in_blocks("p.zarr", "raw", 20)
    assert np.array_equal(read("out.zarr"), expected())


@pytest.mark.parametrize("after", [*range(1, 12), 13, 14, 19])
def test_a_job_stopped_anywhere_resumes_without_redoing_blocks(after, monkeypatch):
    interrupt(Progress, "record", after)  # of 2 blocks in each of 4 passes, 2 joins and the count, and 6 levels
    assert names() == ["out.zarr.unfinished", "p.zarr"]
    assert not list(Path("out.zarr.unfinished").rglob(".z*"))
    assert len(list(Path("out.zarr.unfinished").glob("*/pass?"))) <= 2
    recorded, record = [], Progress.record
    monkeypatch.setattr(Progress, "record", lambda *arguments: recorded.append(record(*arguments)))
    assert np.array_equal(in_blocks("p.zarr", "public_notebook", 20), expected())
    assert len(recorded) == 20 - after
    assert "out.zarr.unfinished" not in names()


def test_a_job_stopped_at_its_very_end_resumes():
    interrupt(Claim, "publish", 0)
    assert np.array_equal(in_blocks("p.zarr", "public_notebook", 20), expected())


def test_a_failed_last_rename_keeps_the_finished_work(monkeypatch):
    def rename(source, target, rename=Path.rename):
        if target.name == "out.zarr":
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="cross-device"):
        patch.setattr(Path, "rename", rename)
        in_blocks("p.zarr", "public_notebook", 20)
    monkeypatch.setattr(Progress, "record", None)  # no block may be done again
    assert np.array_equal(in_blocks("p.zarr", "public_notebook", 20), expected())


def test_a_dangling_link_as_the_output_is_refused_before_any_work(monkeypatch):
    Path("out.zarr").symlink_to("nowhere")
    monkeypatch.setattr(Work, "run", None)
    with pytest.raises(InputError, match=r"out\.zarr: is a link"):
        in_blocks("p.zarr", "raw", 20)


@pytest.mark.parametrize(
    ("chunk", "options"),
    [
        ("c/0/0/1", {}),
        ("c/0/0/1", {"shards": (20, 20, 20)}),
        ("c/0/0/1", {"compressors": zarr.codecs.BloscCodec(clevel=0)}),
        ("0.0.1", {"zarr_format": 2, "compressors": Blosc(clevel=0)}),
        ("0.0.1", {"zarr_format": 2, "compressors": None}),
    ],
)
def test_a_cut_off_chunk_is_named_and_the_job_goes_on_once_it_is_restored(chunk, options, capsys):
    path = Path(store("p.zarr", VALUES, 20, **options), chunk)
    content = path.read_bytes()
    path.write_bytes(content[:-100])
    for block in None, 20:
        with pytest.raises(InputError, match=rf"cut off or damaged \(in chunk {chunk}\)"):
            sheetlab.apply("p.zarr", "raw", "out.zarr", block=block, encoding="uint8", workers=0)
    path.write_bytes(content)
    assert np.array_equal(in_blocks("p.zarr", "raw", 20, encoding="uint8"), VALUES > 127)
    assert "Resuming" in capsys.readouterr().err


def test_a_copy_of_the_input_resumes(capsys):
    interrupt(Work, "run", 3)
    shutil.copytree("p.zarr", "copy.zarr", copy_function=shutil.copyfile)
    assert np.array_equal(in_blocks("copy.zarr", "public_notebook", 20), expected())
    assert "Resuming" in capsys.readouterr().err


def test_the_tasks_of_an_abandoned_job_cannot_write_into_the_next(monkeypatch):
    """As on a Dask cluster, whose running tasks go on after Ctrl-C."""
    stale, run = [], TaskStream.run

    def keeping(tasks, calls, *rest):
        stale.extend(calls := list(calls))
        return run(tasks, calls, *rest)

    def with_stale_tasks(tasks, *arguments):
        yield from run(tasks, *arguments)
        for _, call in stale:
            with suppress(sheetlab.SheetlabError):
                call()

    monkeypatch.setattr(TaskStream, "run", keeping)
    interrupt(Claim, "publish", 0)
    shutil.rmtree("out.zarr.unfinished")
    monkeypatch.setattr(TaskStream, "run", with_stale_tasks)
    strict = chain(("threshold", {"level": 0.9}))
    assert np.array_equal(in_blocks("p.zarr", strict, 20), strict(VALUES))
    assert len(stale) >= 20


def test_a_full_disk_is_reported_and_loses_no_work(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    interrupt(Work, "run", 3)
    with monkeypatch.context() as patch, pytest.raises(sheetlab.SheetlabError, match="unfinished: No space left"):
        patch.setattr(Path, "write_bytes", full)
        in_blocks("p.zarr", "public_notebook", 20)
    assert np.array_equal(in_blocks("p.zarr", "public_notebook", 20), expected())


def test_resuming_refuses_whatever_changed():
    interrupt(Work, "run", 3)
    with pytest.raises(InputError, match="different strategy"):
        in_blocks("p.zarr", "median_vote", 20)
    with pytest.raises(InputError, match="different region and block"):
        in_blocks("p.zarr", "public_notebook", 10, region="1:,:,:")
    zarr.open_array("p.zarr", mode="r+")[:5, :5, :5] = 7
    with pytest.raises(InputError, match="different input"):
        in_blocks("p.zarr", "public_notebook", 20)
    assert list(Path("out.zarr.unfinished").glob("*/output"))


def test_two_jobs_cannot_share_an_output():
    with claim_file(Path("out.zarr"), Kind("a mask")), pytest.raises(InputError, match="another command is writing"):
        in_blocks("p.zarr", "raw", 20)


SCRIPT = """
import os, sys
from pathlib import Path
import psutil
sys.modules["distributed"] = None
import sheetlab

@sheetlab.operation(reach=0)
def fatal_once(mask: sheetlab.Mask) -> sheetlab.Mask:
    parent = int(os.environ["PARENT"])
    family = [psutil.Process(parent), *psutil.Process(parent).children(recursive=True)]
    assert not [socket for process in family for socket in process.net_connections("inet")]
    if not Path("killed").exists():
        Path("killed").touch()
        os.kill(parent, 9)
        os._exit(1)
    return mask

os.environ["PARENT"] = str(os.getpid())  # a global that it read would count as a change to the operation
steps = (*sheetlab.load_strategy("public_notebook").steps, sheetlab.Step.of("fatal_once"))
sheetlab.apply("p.zarr", sheetlab.Strategy("mine", steps), "out.zarr", block=20, workers=1)
"""


def test_a_plain_script_opens_no_port_and_resumes_after_a_kill():
    Path("script.py").write_text(SCRIPT)
    store("p.zarr", VALUES, 20, zarr_format=2)
    killed = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert Path("killed").exists(), killed.stderr
    assert not Path("out.zarr").exists()
    resumed = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert resumed.stderr.startswith("Resuming")
    assert np.array_equal(read("out.zarr"), expected())
