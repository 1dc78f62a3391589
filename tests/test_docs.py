"""Runs the examples of each page in order, in a folder of small generated cases.

`python` and `sh` fences are run, a fence with a title is written to that file, and other fences are only shown.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sheetlab.simulate import write_cases

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
SHELL_SYNTAX = re.compile(r"[|<>$*&;]")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def as_program(page):
    """One program for the page: its commands then share a process, and the time that kernels take to load."""
    lines = []
    for language, title, body in FENCE.findall(page.read_text(encoding="utf-8")):
        if title:
            lines.append(f"write({title!r}, {body!r})")
        elif language == "python":
            lines.append(body)
        elif language == "sh":
            commands = (
                [shlex.split(line, comments=True) for line in body.replace("\\\n", " ").splitlines()]
                if not SHELL_SYNTAX.search(body)
                else [["sh"]]
            )
            if all(words[0] == "sheetlab" for words in commands if words):
                lines += [f"run_sheetlab({words!r})" for words in commands if words]
            else:
                lines.append(f"run_shell({body!r})")
    return "\n".join(lines)


PRELUDE = """
def write(name, text):
    import pathlib
    pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
    pathlib.Path(name).write_text(text, encoding="utf-8")

def run_shell(script):
    import subprocess
    subprocess.run(["sh", "-ec", script], check=True)

def run_sheetlab(words):
    import sys, sheetlab.cli
    sys.argv = words
    try:
        sheetlab.cli.main()
    except SystemExit as stop:
        assert not stop.code, words
"""


@pytest.fixture(scope="module")
def example_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    write_cases(folder, count=6, size=48, seed=0)
    shutil.copytree(ROOT / "configs", folder / "configs")
    return folder


@each_page
def test_examples_run(page, example_folder, tmp_path):
    if not (program := as_program(page)):
        pytest.skip("no examples")
    folder = shutil.copytree(example_folder, tmp_path / "work")
    (tmp_path / "page.py").write_text(PRELUDE + program, encoding="utf-8")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "PYTHONPATH": str(folder)}
    result = subprocess.run(
        [sys.executable, tmp_path / "page.py"], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


@each_page
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!\w+://)([^)#]+)", FENCE.sub("", page.read_text(encoding="utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []
