"""No exception vanishes."""

import ast
import logging
from pathlib import Path

import numpy as np
from helpers import compare, normal

import pytest_perfguard


def is_broad(kinds):
    return kinds is None or any(getattr(node, "id", "") in ("Exception", "BaseException") for node in ast.walk(kinds))


def swallows(node):
    if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("suppress"):
        return any(map(is_broad, node.args))
    if not (isinstance(node, ast.ExceptHandler) and is_broad(node.type)):
        return False
    return not isinstance(node.body[-1], ast.Raise) and "exc_info=True" not in ast.unparse(node)


def test_every_broad_catch_raises_or_logs():
    assert swallows(ast.parse("try: 1\nexcept Exception: 2").body[0].handlers[0])
    files = Path(pytest_perfguard.__file__).parent.rglob("*.py")
    found = [
        f"{file}:{node.lineno}" for file in files for node in ast.walk(ast.parse(file.read_bytes())) if swallows(node)
    ]
    assert found == []


def test_a_broken_diagnosis_is_logged_and_the_failure_stands(caplog, monkeypatch):
    assert compare(np.sin, np.cos, normal(4, 3)).kind == "mismatch"
    assert caplog.records == []
    monkeypatch.setattr("pytest_perfguard.diagnosis.causes.shrink_rows", lambda *_: 1 / 0)
    assert compare(np.sin, np.cos, normal(4, 3)).kind == "mismatch"
    (record,) = caplog.records
    assert (record.name, record.levelno, record.exc_info[0]) == ("pytest_perfguard", logging.WARNING, ZeroDivisionError)
