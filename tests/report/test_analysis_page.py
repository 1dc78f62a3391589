import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

import sheetlab

VOLUMES = {
    "empty": np.zeros((8, 9, 10), np.float32),
    "constant": np.full((8, 9, 10), 0.4, np.float32),
    "binary": np.indices((8, 9, 10))[1] % 4 == 0,
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kinds", [["empty"], list(VOLUMES)])
def test_degenerate_predictions_get_a_page(tmp_path, kinds):
    (tmp_path / "predictions").mkdir()
    for number, kind in enumerate(kinds):
        np.save(tmp_path / "predictions" / f"{number}.npy", VOLUMES[kind])
    sheetlab.analyze(tmp_path / "predictions", out=tmp_path / "out", workers=0)
    page = (tmp_path / "out" / "analysis.html").read_text(encoding="utf-8")
    assert all(f">{kind}</span>" in page for kind in kinds)
    assert page.count("There is no persistence diagram") == len(kinds)
    assert ">nan" not in page and "Calibration" not in page


def test_the_page_does_without_gudhi(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "gudhi", None)
    np.save(tmp_path / "case.npy", np.random.default_rng(0).random((8, 9, 10), np.float32))
    sheetlab.analyze(tmp_path / "case.npy", out=tmp_path / "out", workers=0)
    assert "it takes gudhi" in (tmp_path / "out" / "analysis.html").read_text(encoding="utf-8")


def test_arm_linux_does_not_need_gudhi():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    (gudhi,) = [Requirement(line) for line in project["dependencies"] if line.startswith("gudhi")]
    machines = [{"sys_platform": "linux", "platform_machine": machine} for machine in ("x86_64", "aarch64")]
    assert [gudhi.marker.evaluate(machine) for machine in machines] == [True, False]
