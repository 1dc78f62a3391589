import os
import pickle
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from sheetlab.errors import InputError
from sheetlab.io import identity
from sheetlab.io.claim import Kind, claim_file, claim_folder, is_half_published
from sheetlab.io.identity import fingerprint, is_unchanged

NOTES = Kind("notes")
OUT = Path("out")


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(text, names=("a", "b"), kind=NOTES):
    with claim_folder(OUT, kind, names) as claim:
        for name in names:
            claim.write_text(name, text)
        pickle.loads(pickle.dumps(claim)).publish(origin=[text])


def files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def test_an_output_replaces_its_own_kind_even_in_a_copy_without_times():
    write("old")
    shutil.copytree(OUT.rename("first"), OUT, copy_function=shutil.copy)
    write("new")
    with claim_folder(OUT, NOTES) as claim:
        assert (claim.owned(), claim.origin("a"), (OUT / "b").read_text()) == (["a", "b"], ["new"], "new")
        claim.publish(remove=["a"])
    assert sorted(path.name for path in OUT.rglob("*")) == [".sheetlab", "b", "b.json"]


def test_foreign_edited_and_other_kinds_of_file_are_refused_before_work():
    write("old")
    (OUT / "a").write_text("own")
    (OUT / "c").write_text("mine")
    (OUT / "d").symlink_to("nowhere")
    before = files()
    for name, kind, message in [
        ("a", NOTES, "has changed"),
        ("b", Kind("lists"), "was written as notes"),
        ("c", NOTES, "did not write it"),
        ("d", NOTES, "is a link"),
    ]:
        with pytest.raises(InputError, match=f"^out/{name}: .*{message}"), claim_file(OUT / name, kind):
            pytest.fail("the work began")
    assert files() == before
    write("new", ["c"], Kind("notes", Path.is_file))
    assert (OUT / "c").read_text() == "new"


def test_a_file_that_appears_during_the_work_is_kept():
    with pytest.raises(InputError, match="did not write it"), claim_file(Path("a"), NOTES) as claim:
        claim.write_text("a", "new")
        Path("a").write_text("mine")
        claim.publish()
    assert files() == {Path("a"): b"mine"}


def test_one_command_at_a_time():
    with claim_folder(OUT, NOTES), claim_file(OUT / "c", NOTES):
        for second in (claim_folder(OUT, Kind("lists")), claim_file(OUT / "c", NOTES)):
            with pytest.raises(InputError, match="another command"), second:
                pass
    assert files() == {}


@pytest.mark.parametrize("failing", range(8))
def test_an_interruption_at_any_rename_leaves_the_old_output(monkeypatch, failing):
    write("old")
    before, rename, calls = files(), Path.rename, iter(range(99))

    def interrupted(source, target):
        rename(source, target)
        if next(calls) == failing:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write("new")
    assert files() == before


def test_finished_work_outlives_a_failed_rename(monkeypatch):
    rename = Path.rename
    with pytest.raises(OSError, match="x"), claim_file(Path("x"), NOTES) as claim:
        work = claim.reserve("x.unfinished", {"job": 1})
        work.mkdir()
        (work / "result").write_text("hours")
        monkeypatch.setattr(Path, "rename", lambda source, target: rename(source, "no/where"))
        claim.publish(made_at={"x": work / "result"})
    monkeypatch.setattr(Path, "rename", rename)
    with claim_file(Path("x"), NOTES) as claim:
        assert claim.origin("x.unfinished") == {"job": 1}
        claim.publish(made_at={"x": work / "result"}, remove=["x.unfinished"])
    assert Path("x").read_text() == "hours" and not work.exists()


STOPPED = """
import os, sys
from pathlib import Path
from sheetlab.io.claim import Kind, claim_folder
def rename(source, target):
    os.rename(source, target)
    if source.parent == claim.drafts:
        os.kill(os.getpid(), int(sys.argv[1]))
Path.rename = rename
with claim_folder(Path("out"), Kind("notes")) as claim:
    claim.write_text("a", "new")
    claim.write_text("b", "new")
    claim.publish()
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_command_is_cleaned_up_then_or_by_the_next(number):
    write("old")
    before = files()
    assert subprocess.run([sys.executable, "-c", STOPPED, str(int(number))]).returncode in (128 + number, -number)
    if number == signal.SIGKILL:
        assert is_half_published(OUT) and not (OUT / "b").exists()
        with claim_folder(OUT, NOTES):
            pass
    assert files() == before


def test_content_decides_and_times_only_spare_reading(monkeypatch):
    Path("store/c").mkdir(parents=True)
    chunk = Path("store/c/0")
    chunk.write_text("one")
    time.sleep(0.03)
    monkeypatch.setattr(identity, "_CLOCK_TICK_NS", 20_000_000)
    stored, status = fingerprint([Path("store")]), chunk.stat()
    with monkeypatch.context() as patch:
        patch.delattr(identity, "content_digest")
        assert is_unchanged([Path("store")], stored)
    shutil.copytree("store", "copy", copy_function=shutil.copy)
    Path("copy/.DS_Store").write_text("litter")
    assert is_unchanged([Path("copy")], stored)
    chunk.write_text("two")
    os.utime(chunk, ns=(status.st_atime_ns, status.st_mtime_ns))
    time.sleep(0.03)
    assert not is_unchanged([Path("store")], stored)


def test_a_shared_folder_stays_shared_and_a_read_only_one_is_refused_before_work(monkeypatch):
    OUT.mkdir()
    OUT.chmod(0o1777)
    write("old")
    assert (OUT / ".sheetlab").stat().st_mode == OUT.stat().st_mode
    monkeypatch.setattr(os, "access", lambda path, mode: False)  # root may write anywhere
    with pytest.raises(InputError, match=r"^out: cannot be written: Permission denied$"), claim_folder(OUT, NOTES):
        pytest.fail("the work began")
