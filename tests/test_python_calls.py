"""Reading, looking and submitting from Python, and how errors are worded there and in a shell."""

import ast
import io
import re
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import pytest
import tifffile
from operations.scenes import hole, sheet

import sheetlab
from sheetlab import InputError
from sheetlab.cli.output import with_flags

MASK = (sheet(20) & ~hole(3)) | sheet(40)


def test_read_gives_the_stored_values_or_probabilities(tmp_path):
    values = (np.arange(4 * 5 * 13) % 256).astype(np.uint8).reshape(4, 5, 13)
    nibabel.save(nibabel.Nifti1Image(values.T, np.eye(4)), tmp_path / "case.nii.gz")
    np.savez(tmp_path / "case.npz", probabilities=np.stack([1 - values / 255, values / 255]))
    stored = sheetlab.read(tmp_path / "case.nii.gz")
    assert stored.dtype == np.uint8 and np.array_equal(stored, values)
    assert np.allclose(sheetlab.read(tmp_path / "case.nii.gz", probabilities=True), values / 255)
    assert np.allclose(sheetlab.read(tmp_path / "case.npz"), values / 255)
    assert np.allclose(sheetlab.read(tmp_path / "case.npz", channel=0), 1 - values / 255)
    for path, cause in [(tmp_path, "is a folder"), (tmp_path / "none.tif", "No such file")]:
        with pytest.raises(InputError, match=cause):
            sheetlab.read(path)


def test_show_picks_the_slice_with_the_fault_and_colours_each_sheet():
    figure = sheetlab.show(
        MASK * 0.9, label=sheet(20) + 2 * sheet(60), scan=np.random.default_rng(0).random(MASK.shape)
    )
    _, cut, label = figure.axes
    assert [axes.get_title() for axes in figure.axes] == [
        f"{name}, z = 16" for name in ("probabilities", "p > 0.5", "label")
    ]
    ((x, y),) = cut.lines[0].get_xydata()
    assert 17 <= y <= 21 and 20 <= x <= 22
    colours = cut.images[-1].get_array()
    assert colours[0, 0, 3] == 0 and len({tuple(colours[0, x]) for x in (21, 41)}) == 2
    assert np.array_equal(colours[0, 21], colours[-1, 21]) and label.images[-1].get_array()[0, 61, 3] > 0
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_show_takes_ids_slices_points_and_lists_of_faults():
    ids = 7 * sheet(20) + 9 * sheet(23)
    rows = sheetlab.show(mask=ids, axis=1, index=[3, 5]).axes
    assert [axes.get_title() for axes in rows] == ["mask, y = 3", "mask, y = 5"]
    assert len({tuple(rows[0].images[-1].get_array()[0, x]) for x in (21, 24)}) == 2
    faults = sheetlab.Scorer(sheet(20) | sheet(40)).unmatched(MASK & ~hole(3, z=5, y=8))
    close_ups = sheetlab.show(mask=MASK, faults=faults, at=faults[0].position).axes
    assert len(close_ups) == 3 and all(len(axes.lines[0].get_xydata()) for axes in close_ups)
    assert sheetlab.show(scan=ids).axes[0].get_title() == "scan, z = 16"
    wrong = [({}, "at least one"), ({"mask": MASK, "index": 99}, "no slice z = 99"), ({"mask": MASK * 0.5}, "whole")]
    for given, cause in [*wrong, ({"mask": MASK, "scan": MASK[1:]}, "shapes differ")]:
        with pytest.raises(InputError, match=cause):
            sheetlab.show(**given)


def test_a_submission_from_memory_is_whole_or_absent(tmp_path):
    path = tmp_path / "submission.zip"
    with sheetlab.open_submission(path, [{"threshold": {"level": 0.3}}]) as submission:
        submission.add(7, MASK * 0.4)
        submission.add("b", MASK)
        for case, cause in [("7", "already has"), ("../up", "not a case id"), ("c.tif", "not a case id")]:
            with pytest.raises(InputError, match=cause):
                submission.add(case, MASK)
        assert not path.exists()
    written = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        assert archive.namelist() == ["7.tif", "b.tif"]
        assert all(np.array_equal(tifffile.imread(io.BytesIO(archive.read(name))), MASK) for name in archive.namelist())
    assert str(sheetlab.load_strategy(f"{path}.applied-strategy.yaml")) == "threshold(level=0.3)"

    with pytest.raises(InputError, match=r"case b: .* apply a sigmoid"), sheetlab.open_submission(path) as submission:
        submission.add("a", MASK)
        submission.add("b", MASK * 9.5 - 4)
    with pytest.raises(InputError, match="no case was added"), sheetlab.open_submission(path):
        pass
    assert path.read_bytes() == written
    path.write_bytes(b"somebody's")
    with pytest.raises(InputError, match="has changed"), sheetlab.open_submission(path):
        pass


def test_one_error_has_a_python_remedy_and_a_shell_remedy(tmp_path, cli):
    np.save(tmp_path / "case.npy", MASK + 2 * sheet(60).astype(np.uint8))
    with pytest.raises(InputError, match="with `encoding=`"):
        sheetlab.read(tmp_path / "case.npy", probabilities=True)
    with pytest.raises(InputError, match="such as `array == 1`"):
        sheetlab.load_strategy("raw")(np.load(tmp_path / "case.npy"))
    result = cli("apply", tmp_path / "case.npy", "-s", "raw", "--out", tmp_path / "mask.tif", "--workers", 0)
    assert "with --encoding" in result.stderr
    assert with_flags(
        "`sheetlab.ingest(transpose=(2,0,1))`, `ignore_label=2`, `overwrite=True` or `sheetlab.build_report`"
    ) == ("`sheetlab ingest --transpose 2,0,1`, --ignore-label 2, --overwrite or `sheetlab report`")


def test_no_error_of_the_library_names_a_flag():
    root = Path(sheetlab.__file__).parent
    flagged = [
        f"{path.relative_to(root)}:{node.lineno}"
        for path in root.rglob("*.py")
        if path.parent.name != "cli"
        for raised in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(raised, ast.Raise)
        for node in ast.walk(raised)
        if isinstance(node, ast.Constant) and re.search(r"(^|\s)--[a-z]", str(node.value))
    ]
    assert flagged == [], "write `name=` in place of --name; see errors.py"


def test_the_commands_agree(tmp_path, cli):
    from typer.main import get_command

    from sheetlab.cli import app

    commands = get_command(app).commands
    options = {name: {flag: p for p in command.params for flag in p.opts} for name, command in commands.items()}
    assert all("-s" in flags for flags in options.values() if "--strategy" in flags)
    assert all("--labels" in flags for flags in options.values() if any("labels" in flag for flag in flags))
    assert len({flags["--weights"].help for flags in options.values() if "--weights" in flags}) == 1
    np.save(case := tmp_path / "case.npy", MASK)
    given = [cli("score", case, *labels, "--json", "--workers", 0) for labels in ([case], ["--labels", case], [])]
    assert given[0].stdout == given[1].stdout != "" and "give the labels once" in given[2].stderr


def test_version_and_one_entry_of_the_catalogue(cli):
    assert re.fullmatch(r"sheetlab \d+\.\d+\S*\n", cli("--version").stdout)
    described = cli("operations", "Median-Vote").stdout
    assert "- median_vote: {rounds: 8}" in described and "sheetlab.ops.median_vote(mask, rounds=8)" in described
    assert "did you mean 'median_vote'" in cli("operations", "median_vot").stderr
    assert "threshold(level=0.5)" in (raw := cli("strategies", "raw").stdout) and "default" not in raw
