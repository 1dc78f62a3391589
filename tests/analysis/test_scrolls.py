"""`analyze` on a region or on cubes of a store, and its table of strategies."""

import csv
from pathlib import Path

import numpy as np
import pytest
import zarr
from scrolls import chain, field, store
from servers import serving

import sheetlab
from sheetlab.scroll import cubes


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_regions_strategies_are_tabulated_without_labels(cli):
    values = np.zeros((60, 40, 50), np.uint8)
    values[:, 10:13] = 255
    values[30:32, 10:13, 20:22] = 0  # a hole
    values[20:23, 30:33, 20:23] = 255  # a speck
    Path("clean.yaml").write_text("steps: [threshold, remove_small_objects, anisotropic_closing]")
    options = "--region 10:50,:,: --strategy raw --strategy clean.yaml --out out --workers 0"
    done = cli("analyze", store("p.zarr", values, 30), *options.split())
    assert done.returncode == 0, done.stderr
    raw, clean = csv.DictReader(Path("out/strategies.csv").read_text().splitlines())
    assert [raw[key] for key in ("case", "pieces", "tunnels", "dropped")] == ["z10_y0_x0", "2.0", "1", "0.0"]
    assert [clean[key] for key in ("strategy", "pieces", "tunnels", "invented")] == ["clean.yaml", "1.0", "0", "0.0"]
    assert float(clean["dropped"]) == pytest.approx(27 / np.count_nonzero(values[10:50]))
    assert "invented" in done.stdout and "sheetlab sweep" not in done.stdout
    assert Path("out/analysis.html").read_text(encoding="utf-8").count('alt="A slice after') == 2
    assert sorted(path.name for path in Path("out").glob("[!.]*")) == [
        "analysis.csv",
        "analysis.html",
        "strategies.csv",
        "thresholds.csv",
    ]
    sheetlab.analyze("p.zarr", out="out", workers=0)
    assert not Path("out/strategies.csv").exists()


def test_cubes_are_sampled_where_a_store_has_surface_wherever_it_lies(monkeypatch):
    monkeypatch.setattr(cubes, "SIDE", 32)
    monkeypatch.setattr(cubes, "CUBE", 32)
    scroll = zarr.create_array("site/p.zarr", shape=(96, 64, 70), chunks=(32,) * 3, dtype="u1", zarr_format=2)
    scroll[32:, :32, :64] = field(0, (64, 32, 64), 2)
    scroll[:32] = 3
    options = {"cubes": 3, "strategies": [chain("hysteresis")], "workers": 0}
    with serving("site") as server:
        analyses = [sheetlab.analyze(f"{where}/p.zarr", **options) for where in ("site", server.url)]
    for analysis in analyses:
        assert len(analysis.cases) == len(analysis.candidates) == 3
        for case in analysis.cases:
            z, y, x = (int(part[1:]) for part in case.id.split("_"))
            assert case.measures["foreground"] == np.mean(scroll[z : z + 32, y : y + 32, x : x + 32] > 127) > 0
    assert list(analyses[0].candidates) == list(analyses[1].candidates)
    with pytest.raises(sheetlab.InputError, match="none of the cubes"):
        sheetlab.analyze("site/p.zarr", region=":32,:,:", encoding="uint8", workers=0)


def test_a_whole_scroll_is_sampled_unasked(monkeypatch):
    monkeypatch.setattr(cubes, "SIDE", 48)
    scroll = zarr.create_array("p.zarr", shape=(9600, 2400, 2400), chunks=(48,) * 3, dtype="u1")
    scroll[4800:4848, 960:1008, 480:528] = field(0, (48, 48, 48), 2)
    analysis = sheetlab.analyze("p.zarr", strategies=["raw"], workers=0)
    assert list(analysis.candidates) == ["z4800_y960_x480"] and analysis.notes[0].startswith("Only 1 of the cubes")
