"""Runs the examples of each page in order, in a folder of small generated cases.

`python` and `sh` fences are run, a fence with a title is written to that file, and other fences are only shown.
"""

import doctest
import importlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

from sheetlab.simulate import write_cases

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
SHELL_SYNTAX = re.compile(r"[|<>$*&;]")
# All 24 would take a minute. docs/run_tutorial.py runs the page as it is typed.
FEWER_TUTORIAL_CASES = "number in range(26)", "number in range(21, 26)"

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
    (tmp_path / "page.py").write_text(PRELUDE + program.replace(*FEWER_TUTORIAL_CASES), encoding="utf-8")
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


def headings(page):
    """The anchors that GitHub makes for a page."""
    titles = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    slugs = [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles]
    return {f"{slug}-{slugs[:n].count(slug)}".removesuffix("-0") for n, slug in enumerate(slugs)}


@each_page
def test_links_to_sections_lead_somewhere(page):
    links = re.findall(r"\]\((?!\w+://)([^)#]*)#([^)]+)", FENCE.sub("", page.read_text(encoding="utf-8")))
    assert [link for link in links if link[1] not in headings(page.parent / link[0] if link[0] else page)] == []


def test_the_notebook_runs_and_shows_its_results(tmp_path):
    notebook = nbformat.read(ROOT / "docs/tour.ipynb", as_version=4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [kind for cell in notebook.cells for output in cell.get("outputs", ()) for kind in output.get("data", ())]
    assert (shown.count("image/png"), shown.count("text/html")) == (2, 3)


@pytest.mark.parametrize("module", ["api.meter", "strategy.chain"])
def test_examples_in_docstrings_run(module):
    failed, tried = doctest.testmod(importlib.import_module(f"sheetlab.{module}"))
    assert tried and not failed


def test_a_wheel_holds_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["tool"]["setuptools"]["packages"]
    found = {".".join(["sheetlab", *path.relative_to(ROOT / "lab").parts[:-1]]) for path in ROOT.glob("lab/**/*.py")}
    assert found <= set(listed)
