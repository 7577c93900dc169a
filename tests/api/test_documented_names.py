"""Each name that docs/reference.md shows exists and works as it says. tests/e2e/test_docs.py has the converse."""

import re
from pathlib import Path

import numpy as np
import pytest
from helpers import compare

import pytest_perfguard
from pytest_perfguard import Backend, PerfguardError, PerfguardFailure, PerfguardWarning
from pytest_perfguard.cli import main

REFERENCE = (Path(__file__).parents[2] / "docs/reference.md").read_text()


def first_cells(title):
    section = REFERENCE.partition(f"\n## {title}\n")[2].partition("\n## ")[0]
    cells = re.findall(r"^\| (.*?) \|", section, re.M)[1:]
    assert cells
    return cells


def names_in(title):
    return [name for cell in first_cells(title) for name in re.findall(r"`([\w-]+)", cell)]


@pytest.mark.parametrize("name", names_in("What you import"))
def test_what_you_import(name):
    assert getattr(pytest_perfguard, name)


def test_the_kinds_of_errors():
    assert issubclass(PerfguardFailure, AssertionError) and issubclass(PerfguardWarning, Warning)
    assert issubclass(PerfguardError, Exception) and not issubclass(PerfguardError, AssertionError)


def test_ini_keys(pytestconfig):
    by_call_alone = {"kwargs", "per_output", "truth", "post", "constrain"}
    keys = {f"perfguard_{name}" for name in names_in("Options") if name not in by_call_alone}
    for key in keys | set(re.findall(r"`(perfguard_\w+)`.*?(?=.*ini keys)", REFERENCE)):
        pytestconfig.getini(key)  # It raises for one that is unknown.
    with pytest.raises(ValueError, match="unknown"):
        pytestconfig.getini("perfguard_post")


@pytest.mark.parametrize("cell", first_cells("The command"))
def test_commands(cell, capsys):
    _, command, *arguments = cell.strip("`").split()
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    text = capsys.readouterr().out
    assert all(word in text for word in [command, *arguments])


class Boxed:
    def __init__(self, array):
        self.array = array


class ThirdPartyBackend(Backend):
    """Uses all that the docs show, and never calls the base class's constructor."""

    name = "third-party"
    xp = np

    def __init__(self):
        self.waits = 0

    def unavailable(self):
        return None

    def asarray(self, x):
        return Boxed(np.asarray(x))

    def to_numpy(self, x):
        return x.array if isinstance(x, Boxed) else x

    def synchronize(self):
        self.waits += 1


def test_a_backend_that_another_package_adds():
    backend, x = ThirdPartyBackend(), np.arange(4.0)
    sine = backend.load(lambda box: Boxed(np.sin(box.array)))
    assert np.array_equal(sine(x), np.sin(x))
    assert compare(np.cos, sine, x).kind == "mismatch"
    assert not compare(np.sort, backend.load(lambda box: box.array.sort()), -x).failed
    backend.waits = 0
    outcome = compare(np.sin, sine, x, measure=True, budget=0.02)
    assert (outcome.failed, outcome.labels[1]) == (False, "candidate (third-party)")
    assert backend.waits >= 2 * len(outcome.timing.pairs)
