"""Folders in the benchmarks' cache, which are named by the code that fills them."""

import ast
import shutil
from pathlib import Path

from filelock import FileLock

from benchmarks import CACHE
from reelkit.hashing import digest

ROOT = Path(__file__).parents[2]


def code_hash(*patterns):
    """Return a hash of the files that match these patterns. Comments, docstrings and layout do not count."""
    paths = []
    for pattern in patterns:
        matches = sorted(ROOT.glob(pattern))
        assert matches, f"{pattern} has moved"
        paths += matches
    return digest([ast.unparse(_without_docstrings(ast.parse(path.read_bytes()))) for path in paths])


def cached(name, key, make, resumes=False):
    """Return the path for this name and key. If it is missing, `make(path)` first writes it under another name.

    With `resumes`, `make` is given what an interrupted call left. A second process waits for the first.
    """
    path = CACHE / "robosuite" / key / name
    partial = path.with_name(f"partial-{name}")
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f"{name}.lock")):
        if not path.exists():
            if partial.is_dir() and not resumes:
                shutil.rmtree(partial)
            make(partial)
            partial.rename(path)
    return path


def _without_docstrings(module):
    for node in ast.walk(module):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
    return module
