"""A program written for a release keeps working. Never edit the stored surface: add a file for a new release."""

import dataclasses
import inspect
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import bundle_of, compare, compare_case

import pytest_perfguard
from pytest_perfguard import Backend, diff, load_bundle
from pytest_perfguard.cli import main
from pytest_perfguard.options import Options
from pytest_perfguard.plugin import pytest_addoption

RELEASED = json.loads((Path(__file__).parents[1] / "data/surface-0.2.0.json").read_text())
EXPORTED_SINCE = ["Engine", "Perfguard", "batch_vs_loop", "compare", "get_backend"]


def parameters_of(function):
    """Each as its kind, its name if callers can use that, and its default."""
    return [
        [
            each.kind.name,
            each.name if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY) else None,
            None if each.default is each.empty else repr(each.default),
        ]
        for each in inspect.signature(function).parameters.values()
    ]


def resolve(name, perfguard):
    owner, _, attribute = name.rpartition(".")
    return getattr({"": pytest_perfguard, "perfguard": perfguard, "Backend": Backend}[owner], attribute)


class RecordingParser:
    def __init__(self):
        self.flags, self.ini_keys = {}, []

    def getgroup(self, *_):
        return self

    def addoption(self, flag, action="store", **_):
        self.flags[flag] = action

    def addini(self, key, *_, **__):
        self.ini_keys.append(key)


def test_exported_names():
    assert sorted(pytest_perfguard.__all__) == sorted(RELEASED["exports"] + EXPORTED_SINCE)
    assert all(hasattr(pytest_perfguard, name) for name in pytest_perfguard.__all__)
    for name, base in RELEASED["errors"].items():
        assert base in [each.__name__ for each in getattr(pytest_perfguard, name).__mro__]


@pytest.mark.parametrize("name", RELEASED["signatures"])
def test_a_signature_only_gains_optional_keywords(perfguard, name):
    released, today = RELEASED["signatures"][name], parameters_of(resolve(name, perfguard))

    def is_new_and_optional(parameter):
        kind, _, default = parameter
        return parameter not in released and kind == "KEYWORD_ONLY" and default is not None

    assert [parameter for parameter in today if not is_new_and_optional(parameter)] == released


def test_fields_of_results(tmp_path):
    data = load_bundle(bundle_of(compare_case(abs, str, 1), tmp_path).path)
    for name, value in {"Result": pytest_perfguard.Result("pass"), "Diff": diff(1, 1), "bundle": data}.items():
        released = RELEASED["fields"][name]
        assert [field.name for field in dataclasses.fields(value)][: len(released)] == released
    assert set(data.manifest) >= set(RELEASED["manifest"])
    assert set(data.manifest["result"]) >= set(RELEASED["manifest result"])


def test_options_and_their_defaults():
    assert {name: getattr(Options(), name) for name in RELEASED["options"]} == RELEASED["options"]


def test_flags_and_ini_keys():
    pytest_addoption(parser := RecordingParser())
    assert parser.flags.items() >= RELEASED["flags"].items()
    assert set(parser.ini_keys) >= set(RELEASED["ini keys"])


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_commands(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    text = capsys.readouterr().out
    assert all(word in text for word in RELEASED["commands"][command])


EVERY_CHECK = """
    def test(perfguard):
        perfguard.compare(abs, abs, 1, measure=True, max_memory_ratio=100)
        perfguard.scaling(abs, lambda n: (n,), [1, 2])
        perfguard.cold_start(abs, [(1,)])
        perfguard.tune(lambda way: abs, {"way": [1]}, 1)
"""


def test_json_keys(run_tests, pytester):
    run_tests(EVERY_CHECK, "--perfguard-json=report.json", "--perfguard-budget=0.01").assert_outcomes(passed=1)
    report = json.loads((pytester.path / "report.json").read_text())
    timed, scaled, cold, tuned = report["checks"]
    parts = {"report": report, "environment": report["environment"], "check": timed}
    for name, part in {**parts, "timing": timed["timing"], "cold_pass": cold["cold_pass"]}.items():
        assert set(part) >= set(RELEASED["json"][name])
    assert [len(timed["memory"]), len(scaled["exponent"]), len(scaled["by_size"][0])] == [2, 3, 2]
    assert [type(cell) for cell in tuned["ranking"][0]] == [str] * 5


class Boxed:
    def __init__(self, array):
        self.array = array


class ThirdPartyBackend(Backend):
    """Uses all that 0.2.0 documents, and never calls the base class's constructor."""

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


def test_a_backend_written_for_the_first_release():
    backend, x = ThirdPartyBackend(), np.arange(4.0)
    sine = backend.load(lambda box: Boxed(np.sin(box.array)))
    assert np.array_equal(sine(x), np.sin(x))
    assert compare(np.cos, sine, x).kind == "mismatch"
    assert not compare(np.sort, backend.load(lambda box: box.array.sort()), -x).failed
    backend.waits = 0
    outcome = compare(np.sin, sine, x, measure=True, budget=0.02)
    assert (outcome.failed, outcome.labels[1]) == (False, "candidate (third-party)")
    assert backend.waits >= 2 * len(outcome.timing.pairs)
