import numpy as np
import pytest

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
