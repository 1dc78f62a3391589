import json

import numpy as np
import pytest
import tifffile
from scipy.spatial import distance
from skimage.metrics import structural_similarity

from sheetlab import InputError
from sheetlab.challenges.lightmycells import ORGANELLES, compare, rank, score

ROW, COLUMN = np.mgrid[:32, :32]
TRUTH = ((7 * ROW**2 + 13 * COLUMN + 3 * ROW * COLUMN) % 1000).astype(np.uint16)
PREDICTION = (TRUTH // 2 + (11 * ROW + 5 * COLUMN**2) % 200).astype(np.uint16)
VECTOR = {
    "MAE": 0.08897062,
    "PCC": 0.93065217,
    "SSIM": 0.92012961,
    "SSIM_alpha0": 0.92164365,
    "E_dist": 3.42824696,
    "C_dist": 0.01865524,
}
INPUTS = [f"image_{name}.ome.tiff" for name in ("1_BF_z0", "1_BF_z2", "1_BF_z10", "2_DIC_z0")]
FOCUS = "name,modality,image_z,best_z\n" + "".join(
    f"{name},x,{z},2\n" for name, z in zip(INPUTS, (0, 2, 10, 0), strict=True)
)


def save(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, image[None, None, None], bigtiff=True, ome=True, metadata={"axes": "TCZYX"})


def team(folder, images):
    for organelle in ORGANELLES:
        for name, image in zip(INPUTS, images, strict=True):
            save(folder / f"{organelle}-fluorescence-ome-tiff" / name, image)
    return folder


@pytest.fixture
def files(tmp_path):
    for name in ("1_Nucleus", "1_Actin", "2_Nucleus", "1_BF_z0"):
        save(tmp_path / "truth" / "Study_1" / f"image_{name}.ome.tiff", TRUTH)
    (tmp_path / "focus.csv").write_text(FOCUS)
    return team(tmp_path / "a", [PREDICTION, TRUTH, PREDICTION, TRUTH]), tmp_path / "truth", tmp_path / "focus.csv"


def test_the_test_vector():
    assert compare(PREDICTION, TRUTH).metrics == pytest.approx(VECTOR, abs=5e-9)
    assert set(compare(PREDICTION, TRUTH, "Tubulin").metrics) == {"PCC", "SSIM", "SSIM_alpha0"}


def test_constant_images_stay_raw():
    found = compare(np.full((32, 32), 100), TRUTH)
    values = [found.metrics[name] for name in ("MAE", "PCC", "C_dist")]
    assert values == pytest.approx([99.53140499, 0, 0.14903259], abs=5e-9)
    assert "raw values" in found.warnings[0]
    assert compare(0 * TRUTH, TRUTH).metrics["C_dist"] == 1
    assert compare(0 * TRUTH, 0 * TRUTH).metrics["SSIM"] is None


@pytest.mark.parametrize("height", [7, 118, 119, 250])
def test_metrics_agree_with_whole_image_library_calls(height):
    images = np.random.default_rng(height).gamma(2, size=(2, height, 133)).cumsum(axis=0)
    x, y = ((image - np.percentile(image, 2)) / np.ptp(np.percentile(image, [2, 99.8])) for image in images)
    found = compare(*images).metrics
    ssim = structural_similarity(x, y, data_range=max(np.ptp(x), np.ptp(y)))
    expected = [ssim, 1 - distance.correlation(x.ravel(), y.ravel()), distance.cosine(x.ravel(), y.ravel())]
    assert [found["SSIM"], found["PCC"], found["C_dist"]] == pytest.approx(expected, abs=1e-12)


def test_a_hot_pixel_is_pointed_out():
    assert "hot pixel" in compare(np.where(ROW + COLUMN, PREDICTION, 60000), TRUTH).warnings[0]


@pytest.mark.parametrize(
    ("image", "message"), [(TRUTH[:6], "7 x 7"), (TRUTH[:9], "9 x 32 but"), (np.where(ROW, TRUTH, np.nan), "NaN")]
)
def test_bad_planes_are_refused(image, message):
    with pytest.raises(InputError, match=message):
        compare(image, TRUTH)


def test_means_and_the_matrix(cli, files):
    arguments = ("challenge", "lightmycells", *files[:2], "--focus", files[2])
    result, ssim = json.loads(cli(*arguments, "--json").stdout), VECTOR["SSIM"]
    assert list(result["aggregate"]) == ["nucleus", "actin"]
    assert result["aggregate"]["nucleus"]["MAE"] == pytest.approx(VECTOR["MAE"] / 2)
    assert result["transmitted_light"]["BF"]["actin"]["SSIM"] == pytest.approx((2 * ssim + 1) / 3)
    nucleus = {z: cell["SSIM"] for z, cell in result["z_deviation"]["nucleus"].items()}
    assert nucleus == pytest.approx({"0": 1, "2": (1 + ssim) / 2})
    assert result["beyond_matrix"]["nucleus"]["8"] == pytest.approx(VECTOR, abs=5e-9)
    assert "0.9601" in cli(*arguments).stdout


def test_truth_may_be_laid_out_like_predictions(files, tmp_path):
    result = score(files[0], team(tmp_path / "platform", [TRUTH] * 4))
    assert result.results[INPUTS[0]]["mitochondria"] == pytest.approx(VECTOR, abs=5e-9)
    assert (len(result.aggregate), result.z_deviation) == (4, {})


def test_a_focus_table_from_a_spreadsheet(files):
    clean = score(*files[:2], focus=files[2])
    header, *rows = FOCUS.upper().replace(",", ";").splitlines()
    files[2].write_text("\n".join(["\ufeffPhase 1", header, ";;;", *rows[::-1]]), encoding="utf-8")
    assert score(*files[:2], focus=files[2]) == clean


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (FOCUS + "image_9_PC_z0.ome.tiff,x,0,0", "row 6: .* has no predictions"),
        (FOCUS + INPUTS[0] + ",x,0,0", "row 6: .* already in row 2"),
        (FOCUS.replace(",10,", ",,"), "row 4: image_z is not filled in"),
        (FOCUS.rsplit("\n", 2)[0], "no row for 'image_2_DIC_z0"),
    ],
)
def test_a_focus_table_must_match_the_inputs(files, text, message):
    files[2].write_text(text)
    with pytest.raises(InputError, match=message):
        score(*files[:2], focus=files[2])


def test_no_prediction_may_be_left_out(files):
    first, *others = files[0].glob(f"*/{INPUTS[3]}")
    first.unlink()
    with pytest.raises(InputError, match="needs all four"):
        score(*files[:2])
    for path in others:
        path.unlink()
    with pytest.raises(InputError, match=r"no predictions for the truth .*image_2_Nucleus"):
        score(*files[:2])


def test_teams_are_ranked_by_mean_rank(cli, files, tmp_path):
    worse = [team(tmp_path / name, [PREDICTION] * 4) for name in "bc"]
    standings = json.loads(cli("challenge", "lightmycells-rank", *worse, *files[:2], "--json").stdout)["standings"]
    assert [(s["team"][-1], s["place"], s["mean_rank"]) for s in standings] == [
        ("a", 1, 1),
        ("b", 2, 2.5),
        ("c", 2, 2.5),
    ]
    results = {path.name: score(path, files[1], focus=files[2]) for path in (files[0], worse[0])}
    winner = rank(results, by_matrix=True)[0]
    assert (winner.team, len(winner.ranks), winner.ranks["actin 2 SSIM"]) == ("a", 14, 1.5)
    for path in worse[1].glob(f"*/{INPUTS[0]}"):
        path.unlink()
    assert "same inputs" in cli("challenge", "lightmycells-rank", *worse, files[1]).stderr
