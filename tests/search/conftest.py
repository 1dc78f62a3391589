from unittest import mock

import pytest

import sheetlab
from sheetlab.registry import operation as registry
from sheetlab.simulate import write_cases


@pytest.fixture(scope="module", autouse=True)
def no_report():
    """The page has tests of its own, and takes longer than these sweeps."""
    with mock.patch("sheetlab.api.sweep.report_sweep"):
        yield


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_cases(folder, count=8, size=32, seed=3)
    return folder


@pytest.fixture(scope="session")
def base(data):
    """A small config as a mapping."""
    return {
        "predictions": str(data / "predictions"),
        "labels": str(data / "labels"),
        "baselines": ["raw"],
        "trials": 36,
        "shortlist": 3,
        "steps": ["threshold", {"optional": {"anisotropic_closing": {"plane_radius": [0, 1]}}}],
    }


@pytest.fixture(scope="session")
def finished(base, tmp_path_factory):
    with mock.patch("sheetlab.api.sweep.report_sweep"):
        return sheetlab.sweep(base, tmp_path_factory.mktemp("run"), workers=0)


@pytest.fixture
def sweep(base, tmp_path):
    """Sweep the small config with some keys changed, in this process."""

    def run(out="run", workers=0, **keys):
        return sheetlab.sweep(base | keys, tmp_path / out, workers=workers)

    return run


@pytest.fixture
def outcome():
    """All of a run that must not depend on how it was run."""

    def of(run):
        rows = [line.rpartition(",")[0] for line in (run.path / "scores.csv").read_text().splitlines()]
        return [(t.number, t.state, t.parameters) for t in run.trials], rows, run.best_path.read_text()

    return of


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Write a user's module, and forget its operations afterwards."""
    registry.all_operations()
    monkeypatch.setattr(registry, "_operations", dict(registry._operations))

    def write(source):
        header = "import os, time\nfrom typing import Annotated\nfrom sheetlab import Mask, Range, operation\n"
        (tmp_path / "mine.py").write_text(f"# {tmp_path}\n{header}{source}")
        return [str(tmp_path / "mine.py")]

    return write
