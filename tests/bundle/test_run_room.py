"""A run's bundles have a limit together, and the last one is as cheap to write as the first."""

import os

import numpy as np
import pytest
from helpers import bundle_of, command, compare_assertion, normal

from pytest_perfguard import load_bundle
from pytest_perfguard.bundle.run_room import Claim, RunRoom
from pytest_perfguard.bundle.store import STORE

MANY_FAILURES = """
    X = np.random.default_rng(0).random(100_000)

    @pytest.mark.parametrize("i", range(16))
    def test(perfguard, i):
        perfguard.compare(lambda x: x * (i + 2), lambda x: x * (i + 2) + 0.5, X, diagnosis_budget=0)
"""
REPORTS = ("report.txt", "report.html", "manifest.json", "repro.py", "requirements.txt", ".gitattributes")


@pytest.mark.parametrize("flags", [[], ["-n2"]], ids=["one process", "two workers"])
def test_past_five_times_the_cap_a_failure_keeps_its_report(run_tests, pytester, flags):
    result = run_tests(MANY_FAILURES, "-operfguard_max_bundle_size=2.5 MiB", *flags, subprocess=True)
    result.assert_outcomes(failed=16)
    result.stdout.fnmatch_lines(
        ["*not captured: *this run's bundles have used up their 12.5 MiB; run this test alone*"]
    )
    files = [path for path in (pytester.path / ".perfguard").rglob("*") if path.is_file()]
    sizes = {path.stat().st_ino: path.stat().st_size for path in files if path.name not in REPORTS}
    assert 10 * 2**20 < sum(sizes.values()) <= 12.5 * 2**20
    bundles = [load_bundle(path) for path in pytester.path.glob(".perfguard/bundles/test*")]
    assert len(bundles) == 16 and sum(each.candidate is not None for each in bundles) >= 6
    assert all("differs from" in each.manifest["result"]["message"] for each in bundles)


def test_workers_agree_on_who_gets_the_last_room(tmp_path):
    one, other = RunRoom(20), RunRoom(20)
    for room in (one, other):
        room.share_through(tmp_path / "ledger")
    assert one.claim(Claim(10, {"weights": 50}, False)) and other.left() == 40
    assert other.claim(Claim(30, {"weights": 50}, False))
    assert not one.claim(Claim(30, {}, False))
    assert one.left() == other.left() == 10
    assert one.claim(Claim(30, {}, True)) and other.left() == 0


def test_a_later_bundle_does_not_go_through_the_store(tmp_path, monkeypatch):
    for seed in range(3):
        bundle_of(compare_assertion(np.sin, np.cos, normal(20_000, seed=seed)), tmp_path, str(seed))
    others = {path.name for path in (tmp_path / STORE).iterdir() if path.stat().st_nlink == 2}
    touched = []
    for name in ("stat", "listdir", "scandir"):
        real = getattr(os, name)
        monkeypatch.setattr(os, name, lambda path, real=real, **how: touched.append(str(path)) or real(path, **how))
    bundle_of(compare_assertion(np.sin, np.cos, normal(20_000, seed=3)), tmp_path, "next")
    assert others and touched and not any(name in path for name in others for path in touched)


def test_outside_pytest_a_later_run_keeps_the_earlier_bundle(tmp_path):
    (tmp_path / "check.py").write_text(
        "import sys, pytest_perfguard\npytest_perfguard.compare(abs, lambda x: x, -float(sys.argv[1]))"
    )
    assert [command("check.py", number, cwd=tmp_path).returncode for number in (1, 2)] == [1, 1]
    assert sorted(load_bundle(path).args for path in tmp_path.glob(".perfguard/bundles/check*")) == [(-2.0,), (-1.0,)]
