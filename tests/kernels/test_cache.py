"""The kernel cache's lock and files only save work: a kernel runs without them."""

import ast
import errno
import importlib.util
import re
from pathlib import Path

import pytest

from sheetlab.kernels import jit

SOURCE = "from sheetlab.kernels.jit import kernel\n\n@kernel\ndef double(x):\n    return 2 * x\n"


def fresh_kernel(folder):
    spec = importlib.util.spec_from_file_location("sample", folder / "sample.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.double


def refuse(number):
    def call(*_, **__):
        raise OSError(number, "refused")

    return call


@pytest.mark.parametrize(
    ("target", "number"),
    [
        ("fcntl.flock", errno.ENOLCK),
        ("fcntl.flock", errno.ENOSYS),
        ("pathlib.Path.touch", errno.EACCES),
        ("numba.core.caching.IndexDataCacheFile.load", errno.EACCES),
        ("numba.core.caching.IndexDataCacheFile.save", errno.ENOSPC),
    ],
)
def test_a_mount_without_locks_or_another_users_cache(tmp_path, monkeypatch, target, number):
    (tmp_path / "sample.py").write_text(SOURCE)
    double = fresh_kernel(tmp_path)
    monkeypatch.setattr(target, refuse(number))
    assert double(21) == 42


def test_a_lock_file_that_cannot_be_opened(tmp_path):
    (tmp_path / "sample.py").write_text(SOURCE)
    double = fresh_kernel(tmp_path)
    Path(double.stats.cache_path, f"{double.py_func.__qualname__}.lock").mkdir()  # even root cannot open that
    assert double(21) == 42


def test_no_kernel_returns_an_array_but_its_own_argument():
    """Without reference counts, a view would come back as the whole array."""
    checked = 0
    for path in Path(jit.__file__).parent.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if not any(ast.unparse(name) == "kernel" for name in getattr(node, "decorator_list", ())):
                continue
            if set(re.findall(r"\w+", ast.unparse(node.returns))) <= {"None", "int", "float", "bool", "tuple", "Word"}:
                continue
            inside = list(ast.walk(node))
            assigned = {name.id for name in inside if isinstance(name, ast.Name) and isinstance(name.ctx, ast.Store)}
            returned = {ast.unparse(line.value) for line in inside if isinstance(line, ast.Return)}
            assert returned <= {argument.arg for argument in node.args.args} - assigned, node.name
            checked += 1
    assert checked
