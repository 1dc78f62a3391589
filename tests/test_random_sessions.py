"""Random commands, edits, interruptions and simultaneous pairs over one folder lose nothing and mix nothing.

Set SHEETLAB_SESSIONS to try more seeds.
"""

import csv
import errno
import os
import random
import shutil
import threading
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest
import zarr
from ruamel.yaml import YAML
from scipy import ndimage

import sheetlab
from sheetlab.io.claim import is_half_published
from sheetlab.volumes.cache import read_stamp
from sheetlab.volumes.cases import find_cases
from sheetlab.volumes.listing import case_id

IDS = ("1.a", "1.b", "2")
STRATEGIES = [sheetlab.Strategy(f"p{level}", (sheetlab.Step.of("threshold", level=level),)) for level in (0.4, 0.6)]
SWEEP = {"steps": ["threshold"], "baselines": ["raw"], "trials": 1, "holdout": 0}
FOLDERS = ("out", "out", "out", "out", "other", "other", "a", "labels")
IN_THE_WAY = (
    "out/2.tif",
    "out/analysis.csv",
    "other/applied-strategy.yaml",
    "out/all.zip",
    "out/best.yaml",
    "other/scores.csv",
)


IN_PLACE = (".unfinished", ".db")


@cache
def prediction(model, case):
    field = ndimage.gaussian_filter(np.random.default_rng([ord(model), IDS.index(case)]).normal(size=(8, 8, 8)), 1)
    return (0.5 + 0.5 * field / np.abs(field).max()).astype(np.float32)


def random_command(rng):
    model, folder, strategy = rng.choice("ab"), rng.choice(FOLDERS), rng.choice(STRATEGIES)
    cases, one = rng.choice([IDS, IDS, IDS[:1], IDS[1:]]), f"{model}/2.zarr"
    name = "2" if folder.startswith("o") else "mask"  # beside an input, the id 2 would be claimed twice
    kinds = [
        partial(sheetlab.apply, model, strategy, folder, cases=cases),
        partial(sheetlab.apply, model, strategy, folder, cases=cases),
        partial(sheetlab.apply, model, strategy, folder, cases=cases, format="zarr"),
        partial(sheetlab.apply, model, strategy, f"{folder}/all.zip", cases=cases),
        partial(sheetlab.apply, one, strategy, f"{folder}/{name}.tif"),
        partial(sheetlab.apply, one, strategy, f"{folder}/{name}.zarr", block=4),
        partial(sheetlab.ingest, model, folder, cases=cases, overwrite=rng.random() < 0.5),
        partial(sheetlab.score_cases, model, "labels", strategy, cases=IDS, csv=f"{folder}/scores.csv"),
        partial(sheetlab.recommend, one, out=f"{folder}/{rng.choice(['plan', 'applied-strategy'])}.yaml"),
    ]
    slow = [
        partial(sheetlab.analyze, model, out=folder, cases=IDS),
        partial(sheetlab.sweep, SWEEP, folder, predictions=model, labels="labels", cases=IDS),
    ]
    if rng.random() < 0.1:
        return partial(sheetlab.predict, np.positive, model, folder, window=8, cases=cases)
    return partial(rng.choice(slow if rng.random() < 0.08 else kinds), workers=0)


def attempt(command):
    with suppress(sheetlab.SheetlabError, OSError, KeyboardInterrupt):
        command()


@contextmanager
def at_rename(number, event):
    """Call `event` just before this thread's rename of that number. Every write ends in one."""
    thread, left = threading.get_ident(), [number]

    def hooked(rename, *arguments):
        if threading.get_ident() == thread:
            left[0] -= 1
            if left[0] == -1:
                event()
        return rename(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        for name in ("rename", "replace"):
            patch.setattr(os, name, partial(hooked, getattr(os, name)))
        yield


class Session:
    def __init__(self, seed):
        self.rng = random.Random(seed)
        Path("labels").mkdir()
        for case in IDS:
            np.save(f"labels/{case}.npy", prediction("a", case) > 0.5)
            for model in "ab":
                zarr.create_array(f"{model}/{case}.zarr", data=prediction(model, case))
        self.mine = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    def run(self):
        attempt(random_command(self.rng))

    def interrupt(self):
        def stop():
            raise self.rng.choice([KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])

        with at_rename(self.rng.randrange(16), stop):
            self.run()

    def kill(self):
        """The folder as it is at one moment is what SIGKILL would leave."""
        with at_rename(self.rng.randrange(16), partial(shutil.copytree, ".", "../killed")):
            self.run()
        if Path("../killed").exists():
            for path in Path().iterdir():
                shutil.rmtree(path)
            for path in Path("../killed").iterdir():
                path.rename(path.name)
            Path("../killed").rmdir()

    def pair(self):
        second = threading.Thread(target=attempt, args=[random_command(self.rng)])
        with at_rename(self.rng.randrange(8), lambda: (second.start(), second.join())):
            self.run()

    def edit(self):
        written = [path for path in sorted(Path().glob("o*/[!.]*")) if path.suffix not in IN_PLACE]
        path = self.rng.choice([*written, Path(self.rng.choice(IN_THE_WAY))])
        path = path / "notes.txt" if path.is_dir() else path
        path.parent.mkdir(exist_ok=True)
        self.mine[path] = (path.read_bytes() if path.exists() else b"") + b"\n# mine"
        path.write_bytes(self.mine[path])

    def check(self):
        assert {path: path.read_bytes() for path in self.mine} == self.mine
        for path in Path().glob("*/[!.]*"):
            if path in self.mine or path / "notes.txt" in self.mine or path.suffix == ".npy":
                continue
            if is_half_published(path.parent):
                with pytest.raises(sheetlab.InputError, match="killed halfway"):
                    find_cases(path.parent)
            elif path.name.endswith("applied-strategy.yaml") and path.read_text().startswith("# Written by"):
                self.check_record(path)
            elif path.suffix == ".csv":
                assert {row["case"] for row in csv.DictReader(path.read_text().splitlines())} == set(IDS)
            elif path.suffix == ".zarr" and (origin := read_stamp(path).get("origin")):
                source = Path(origin["inputs"][-1])
                expected = prediction(source.parent.name, case_id(source.name))
                assert source.name == path.name and np.array_equal(find_cases(path)[0].load_probabilities(), expected)

    def check_record(self, record):
        comments = [line[2:] for line in record.read_text().splitlines()[1:] if line.startswith("# ")]
        provenance, strategy = YAML(typ="safe").load("\n".join(comments)), sheetlab.load_strategy(record)
        model, single = Path(provenance["predictions"][0]).name, record.with_suffix("").with_suffix("")
        if "masks" not in provenance:  # a block-wise job names its one store
            store = Path(provenance["predictions"][0])
            model, provenance["masks"] = store.parent.name, {single.name: {"names": [store.name]}}
        if record.name == "applied-strategy.yaml":
            stamped = [path for path in record.parent.iterdir() if "strategy" in read_stamp(path)]
            unlisted = [path for path in stamped if path.name not in provenance["masks"]]
            assert all(path.with_name(f"{path.name}.{record.name}").exists() for path in unlisted)
        elif any(record.parent.glob(f".sheetlab/{single.name}.partial/*/moves.json")) and not single.exists():
            return
        for name, inputs in provenance["masks"].items():
            path = single if single.suffix == ".zip" else record.parent / name
            if path not in self.mine:
                mask = find_cases(path).by_id[case_id(name)].load_probabilities()
                assert np.array_equal(mask, strategy(prediction(model, case_id(inputs["names"][0]))))


@pytest.mark.parametrize("seed", range(int(os.environ.get("SHEETLAB_SESSIONS", 4))))
def test_a_random_session(tmp_path, monkeypatch, seed):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    session = Session(seed)
    steps = [session.run, session.run, session.interrupt, session.kill, session.pair, session.pair, session.edit]
    for _ in range(20):
        session.rng.choice(steps)()
        session.check()
    assert any(Path().glob("o*/[!.]*"))
