"""pytest-xdist, subtests, xfail and strict settings."""

import json
import os
import subprocess
import sys
import threading
import time

import pytest
from helpers import compare

from pytest_perfguard import load_bundle
from pytest_perfguard.timing.quiet import own_turn


@pytest.fixture
def own_lock(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


def test_workers_take_turns_to_time(run_tests, pytester, own_lock):
    source = """
    import os, time

    @pytest.mark.parametrize("number", range(4))
    def test(perfguard, number):
        moments = []
        def work():
            if "PERFGUARD_HAS_TURN" in os.environ:
                moments.append(time.time())
            return time.sleep(0.002) or 1
        perfguard.compare(work, work, measure=True, budget=0.3, alpha=1e-300)
        with open(f"span-{number}", "w") as file:
            print([moments[0], moments[-1]], file=file)
    """
    run_tests(source, "-n2", subprocess=True).assert_outcomes(passed=4)
    spans = sorted(json.loads(path.read_text()) for path in pytester.path.glob("span-*"))
    moments = [moment for span in spans for moment in span]
    assert (len(moments), moments) == (8, sorted(moments))


def test_a_killed_holder_releases_the_turn_and_waiting_costs_no_budget(own_lock):
    hold = "from pytest_perfguard.timing.quiet import own_turn\nwith own_turn(): print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        start = time.perf_counter()
        threading.Timer(1.5, holder.kill).start()
        outcome = compare(lambda: sum(range(9999)), lambda: 49_985_001, min_speedup=2)
        whole = time.perf_counter() - start
        assert holder.wait(1) != 0
    assert outcome.verdict == "pass"
    assert whole - outcome.timing.elapsed >= 1.5  # `elapsed` is what the budget is spent on


def test_another_users_lock_file_is_shared(own_lock, tmp_path, monkeypatch):
    hold = "from pytest_perfguard.timing.quiet import own_turn\nwith own_turn(): print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", hold], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        (file,) = tmp_path.glob("*.lock")
        assert file.stat().st_mode & 0o777 == 0o666
        for name in ("getuid", "geteuid"):
            monkeypatch.setattr(os, name, lambda: file.stat().st_uid + 1)
        waits = []
        with own_turn(lambda seconds: (waits.append(seconds), holder.kill())):
            assert waits


def test_a_link_in_place_of_the_lock_file_is_not_followed(own_lock, tmp_path):
    (target := tmp_path / "precious").write_text("kept")
    target.chmod(0o600)
    (tmp_path / "pytest-perfguard.lock").symlink_to(target)
    with own_turn():
        assert (target.read_text(), target.stat().st_mode & 0o777) == ("kept", 0o600)


def test_bundles_from_a_worker_in_another_folder_reach_the_controller(run_tests, pytester, tmp_path):
    source = "def test(perfguard):\n    perfguard.compare(np.sin, np.cos, np.ones(3))"
    remote = [
        "-d",
        "--tx",
        f"popen//chdir={tmp_path}",
        f"--rsyncdir={pytester.path}",
        str(pytester.path / "test_it.py"),
        "--perfguard-dir=out",
    ]
    result = run_tests(source, *remote, "--perfguard-json=report.json", subprocess=True)
    result.assert_outcomes(failed=1, warnings=None)
    (bundle,) = (pytester.path / "out/bundles").iterdir()
    assert list(tmp_path.rglob("manifest.json"))
    assert load_bundle(bundle).args[0].tolist() == [1, 1, 1]
    assert json.loads((pytester.path / "report.json").read_text())["checks"][0]["bundle"] == str(bundle)


@pytest.mark.full_install
def test_subtests_xfail_and_strict_settings(run_tests, pytester):
    source = """
    def test_parts(perfguard, subtests):
        for value in (1, -1, -2):
            with subtests.test(value=value):
                perfguard.compare(abs, lambda x: x, value)

    @pytest.mark.xfail(strict=True)
    @pytest.mark.perfguard(backends=["numpy"], measure=True, budget=0.01)
    def test_known(perfguard):
        perfguard.compare(abs, abs, 1)
        perfguard.compare(abs, lambda x: x, -1)
    """
    result = run_tests(
        source, "--strict-markers", "--strict-config", "-Werror", "--perfguard-require=numpy", subprocess=True
    )
    result.stdout.fnmatch_lines(["test_known*xfail (outputs)", "5 checks: 2 passed, 2 failed, 1 xfailed"])
    assert len(list((pytester.path / ".perfguard/bundles").iterdir())) == 3
