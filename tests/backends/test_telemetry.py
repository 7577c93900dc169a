"""A runtime that we import finds its opt-out set. These tests stop the import there, so none can send anything."""

import os
import subprocess
import sys

import pytest

VARIABLES = {"openvino": "OPENVINO_TELEMETRY_OPTOUT", "onnxruntime": "ORT_DISABLE_TELEMETRY"}
WATCHED = """
import os, sys

class Watcher:
    def find_spec(name, path=None, target=None):
        if name == {library!r}:
            print(os.environ.get({variable!r}), flush=True)
            os._exit(0)

sys.meta_path.insert(0, Watcher)
import pytest_perfguard
{statement}
"""


def value_at_import(library, home, statement=None, **chosen):
    statement = statement or f"pytest_perfguard.get_backend({library!r})"
    environment = {name: value for name, value in os.environ.items() if name not in VARIABLES.values()}
    script = WATCHED.format(library=library, variable=VARIABLES[library], statement=statement)
    environment |= {"HOME": str(home), **chosen}
    return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).strip()


@pytest.mark.parametrize("library", VARIABLES)
def test_it_is_declined_unless_the_user_has_chosen(library, tmp_path):
    assert value_at_import(library, tmp_path) == "1"
    assert value_at_import(library, tmp_path, **{VARIABLES[library]: "0"}) == "0"


@pytest.mark.parametrize(("recorded", "expected"), [("1", "None"), ("0", "1")])
def test_the_choice_that_openvino_has_recorded(recorded, expected, tmp_path):
    (tmp_path / "intel").mkdir()
    (tmp_path / "intel/openvino_telemetry").write_text(recorded)
    assert value_at_import("openvino", tmp_path) == expected


def test_a_value_of_onnxruntime_in_a_bundle(tmp_path):
    statement = "from pytest_perfguard.arrays.libraries import library_named; library_named('onnxruntime')"
    assert value_at_import("onnxruntime", tmp_path, statement) == "1"


@pytest.mark.full_install
def test_openvino_honours_the_variable(monkeypatch):
    from openvino_telemetry.main import Telemetry

    monkeypatch.setenv(VARIABLES["openvino"], "1")
    assert Telemetry.opted_out_by_env()
