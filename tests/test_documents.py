import pytest

import sheetlab
from sheetlab.io.claim import refuse_inputs
from sheetlab.io.files import replacing

CLEAN = "steps:\n  - hysteresis: {low: 0.4, high: 0.9}\n  - fill_cavities\n"


def chained(value, count):
    """Each line holds `value`, with the line before it in place of each star."""
    return "a0: &a0 {k: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {value.replace('*', f'*a{n}')}\n" for n in range(count))


def load(tmp_path, content):
    path = tmp_path / "mine.yaml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return sheetlab.load_strategy(path)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.upper(),
        "# mine\n---\n\n" + CLEAN.replace("fill_cavities", "Fill-Cavities:").replace("0.4", "4e-1"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    assert load(tmp_path, content) == load(tmp_path, CLEAN)


def test_a_saved_strategy_reads_back(tmp_path):
    strategy = sheetlab.load_strategy("first_place")
    strategy.save(tmp_path / "saved.yaml")
    assert sheetlab.load_strategy(tmp_path / "saved.yaml") == strategy


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "found nothing"),
        ("stesp: []", r"line 1 \(stesp\): unknown key 'stesp'; did you mean 'steps'"),
        (CLEAN + "steps: []", "line 4.*duplicate key"),
        (CLEAN + "Steps: []", "given twice"),
        (CLEAN.replace("high", "LOW"), "given twice"),
        (CLEAN.replace("  - f", "\t- f"), "line 3: not valid YAML"),
        (CLEAN.replace("0.4", ".nan"), r"line 2 \(steps\[0\].hysteresis.low\): low must be a number from 0 to 1"),
        (CLEAN.replace("0.4", "0,4"), "decimal"),
        ("format: 2\nnovelty: 1", "later sheetlab"),
        ("steps: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("steps: " + "[" * 5000, "nested deeper"),
        ("steps: &a [*a]", "aliases expand"),
        pytest.param(chained("{<<: [*, *, *]}", 30), "aliases expand", id="merge keys"),
        pytest.param(chained("[*, *, *, *]", 12), "aliases expand", id="aliases"),
        pytest.param(chained("[*]", 40), "nested deeper", id="deep aliases"),
        pytest.param("#" * 3_000_000, "over the limit", id="large"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_cause(tmp_path, content, message):
    with pytest.raises(sheetlab.InputError, match=f"mine.yaml.*{message}"):
        load(tmp_path, content)


def test_a_failed_write_leaves_what_was_there(tmp_path):
    path = tmp_path / "result.txt"
    path.write_text("old")
    with pytest.raises(OSError, match="result.txt"), replacing(path) as draft:  # noqa: RUF043
        draft.write_text("half")
        raise OSError(28, "No space left on device")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("result.txt", "old")]


@pytest.mark.parametrize("output", ["in/case.zarr", "in/case.zarr/c", "in", "link"])
def test_an_output_may_not_touch_an_input(tmp_path, output):
    (tmp_path / "in/case.zarr").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "in")
    with pytest.raises(sheetlab.InputError, match="would change the input"):
        refuse_inputs(tmp_path, [tmp_path / output], [tmp_path / "in/case.zarr"])
