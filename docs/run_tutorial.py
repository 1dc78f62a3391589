"""Run the tutorial as it is typed, from a wheel and outside the checkout, and put what it prints into the page."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "tutorial.md"
FENCE = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def install(scratch: Path) -> Path:
    """Build the wheel from a copy, so that no stale build folder counts. The dependencies are this environment's."""
    source, site = scratch / "source", scratch / "site"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "__pycache__", "*.egg-info"))
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", scratch, source], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", site, *scratch.glob("*.whl")], check=True)
    return site


def wrapped(line: str) -> str:
    """Sentences are broken to fit the page. Tables are not."""
    return textwrap.fill(line, 110, break_on_hyphens=False) if line.endswith(".") else line.rstrip()


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        site, folder = install(Path(scratch)), Path(scratch, "work")
        folder.mkdir()
        path = os.pathsep.join([str(site / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
        environment = {**os.environ, "PATH": path, "PYTHONPATH": str(site)}

        def shell(script: str) -> str:
            command = ["sh", "-ec", script]
            return subprocess.run(
                command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True, check=True
            ).stdout

        assert shell("python -c 'import sheetlab; print(sheetlab.__file__)'").startswith(str(site))
        printed = ""

        def run(fence: re.Match[str]) -> str:
            nonlocal printed
            language, title, body = fence.groups()
            if title:
                (folder / title).write_text(body, encoding="utf-8")
            elif language == "sh":
                printed = "".join(f"{wrapped(line)}\n" for line in shell(body).splitlines())
            return f"```output\n{printed}```" if language == "output" else fence[0]

        PAGE.write_text(FENCE.sub(run, PAGE.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main()
