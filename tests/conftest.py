import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

# Seeded, and without deadlines because a kernel's first call compiles it.
settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run the command line in this process, and return its exit code and output."""
    from sheetlab.cli import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["sheetlab", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return subprocess.CompletedProcess(sys.argv, stop.value.code or 0, *capsys.readouterr())

    return run
