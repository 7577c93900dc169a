"""Recordings and bundles travel. `make test-windows` names a folder from the other system; else it is made here."""

import os
import shutil

import pytest
from helpers import command
from travelling import BUNDLES, make, run_pytest


@pytest.fixture(scope="module")
def arrived(tmp_path_factory):
    if not (source := os.environ.get("MADE_ELSEWHERE")):
        make(source := tmp_path_factory.mktemp("made"))
    return shutil.copytree(source, tmp_path_factory.mktemp("arrived") / "project")


def bundle_in(folder, test):
    (bundle,) = folder.glob(f".perfguard/bundles/{test}-*")
    return bundle


def test_recordings_pass_the_same_code_and_fail_other_code(arrived, monkeypatch, tmp_path):
    output = run_pytest(arrived, "test_recorded.py", f"--perfguard-dir={tmp_path}")
    assert "= 5 passed" in output, output
    monkeypatch.setenv("ERROR", "0.5")
    output = run_pytest(arrived, "test_recorded.py", f"--perfguard-dir={tmp_path}", "--tb=line")
    assert "= 5 failed" in output and len(list(tmp_path.glob("bundles/test_*"))) == 5, output


@pytest.mark.parametrize("test", BUNDLES)
def test_a_bundle_replays(arrived, tmp_path, test):
    replay = command(bundle_in(arrived, test) / "repro.py", cwd=tmp_path)
    assert replay.stdout.endswith("The failure reproduces.\n"), replay.stdout + replay.stderr
    assert replay.stdout.count("the saved one") == 2 and "DIFFERS" not in replay.stdout


def test_pytest_finds_a_bundles_test(arrived, tmp_path):
    bundle = bundle_in(arrived, "test_module")
    output = run_pytest(arrived, f"--perfguard-replay={bundle}", f"--perfguard-dir={tmp_path}")
    assert "= 1 failed" in output and "the reference times 3" in output, output
