"""The gate against another revision, on real repositories."""

import os
import re
import signal
import subprocess
import sysconfig
from importlib.metadata import requires
from pathlib import Path

import pytest
from helpers import environment_with, soon
from projects import FINDER, LIBRARY, TEST
from systems import IS_WINDOWS

from pytest_perfguard import load_bundle

pytestmark = pytest.mark.gate


def test_the_same_code_passes_on_unseeded_inputs_and_nothing_is_touched(project):
    def state():
        files = [path for path in project.root.rglob("*") if path.is_file() and path.name != "report.json"]
        return {path: path.read_bytes() for path in files}

    before = state()
    assert project.run() == 0, project.output
    (check,) = project.checks
    assert (check["verdict"], check["max_abs"], check["against"], check["note"]) == ("pass", 0, "main", None)
    assert state() == before


def test_the_plugin_may_be_loaded_by_name(project):
    assert project.run("--disable-plugin-autoload", "-p", "perfguard") == 0, project.output
    assert project.checks[0]["against"] == "main"


@pytest.mark.skipif(IS_WINDOWS, reason="a file's name is never bytes on Windows")
def test_file_names_in_any_encoding_and_room_on_a_gpu(project):
    source = """
    import os, pathlib
    def seen():
        return os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"], sorted(map(ascii, os.listdir("data")))
    def test(perfguard):
        assert seen() == ("false", ["'caf\\\\udce9'", "'caf\\\\xe9'"])
        perfguard.track(seen)
    """
    for name in ("café", os.fsdecode(b"caf\xe9")):
        project.write(f"data/{name}", "")
    project.commit()
    project.write("tests/test_it.py", source)
    project.environment.pop("XLA_PYTHON_CLIENT_PREALLOCATE", None)
    assert project.run("--perfguard-no-timing") == 0, project.output
    assert (project.checks[0]["new"], project.checks[0]["warnings"]) == (None, [])


def test_without_the_flag_track_only_measures(project):
    assert project.run(against=None) == 0
    assert project.checks[0]["timing"]["seconds_per_call"][0] >= 0.001
    assert "1 check: 1 measured" in project.output


@pytest.mark.parametrize("install", ["path", "finder", "ini"])
def test_a_regression_fails_however_the_project_is_installed(project, tmp_path, install):
    if install == "finder":
        (tmp_path / "site").mkdir()
        (tmp_path / "site/sitecustomize.py").write_text(FINDER.format(folder=str(project.root / "src")))
        project.environment["PYTHONPATH"] = str(tmp_path / "site")
    elif install == "ini":
        del project.environment["PYTHONPATH"]
        project.write("pytest.ini", "[pytest]\npythonpath = src")
    project.write_library(seconds=0.02)
    assert project.run(str(project.root / "tests")) == 1
    assert "slower than the code at main, max_regression=2 required" in project.output
    assert load_bundle(project.checks[0]["bundle"]).args[0].shape == (4,)


def test_the_candidates_of_other_checks_are_gated_too_also_under_xdist(project):
    source = """
    import numpy as np, pytest
    from lib import work

    @pytest.mark.perfguard(backends=["numpy"], max_regression=None)
    def test_compare(perfguard):
        assert perfguard.compare(abs, abs, -1).diff.max_abs == 0
        perfguard.compare(work, perfguard.backend.load(work), np.ones(3))

    def test_batch(perfguard):
        perfguard.batch_vs_loop(work, np.ones(3))
    """
    project.write("tests/test_it.py", source)
    project.write_library(factor=3)
    assert project.run("-n2", "--perfguard-no-timing", "--cov=lib") == 1
    assert "6 checks: 4 passed, 2 failed" in project.output
    assert "the candidate is the reference" not in project.output
    assert {(each["kind"], each["max_abs"]) for each in project.checks if each["bundle"]} == {("mismatch", 1)}


def test_an_output_that_differs_between_processes_is_neither_a_mismatch_nor_a_pass(project):
    source = """
    import random
    def test(perfguard):
        weight = random.random()
        perfguard.track(lambda: weight, check=False)
        perfguard.track(lambda: weight)
    """
    project.write("tests/test_it.py", source)
    assert project.run("--perfguard-no-timing") == 1
    assert "no part of the output can be compared" in project.output and "Seed what the test builds" in project.output
    assert "both revisions ran the same Python code" in project.output


def test_changes_are_gated_and_both_revisions_draw_alike(project):
    step = """
    import numpy as np
    def work({w}):
        {w} -= {rate} * np.random.standard_normal(4)
        return np.random.rand()
    """
    project.write("src/lib/__init__.py", step.format(w="w", rate=1e-7))
    project.write(
        "tests/test_it.py", "import lib, numpy as np\ndef test(perfguard): perfguard.track(lib.work, np.ones(4))"
    )
    project.commit()
    project.write("src/lib/__init__.py", step.format(w="renamed", rate=1e-7))
    assert project.run("--perfguard-no-timing") == 0, project.output
    assert not project.checks[0]["left_out"]
    project.write("src/lib/__init__.py", step.format(w="w", rate=1.001e-7))
    assert project.run("--perfguard-no-timing") == 1
    assert 'per_output={"change of w": {"check": False}}' in project.output


def test_state_that_the_test_leaves_behind_neither_fails_nor_hides_a_change(project):
    source = """
    import lib, numpy as np, pytest

    @pytest.fixture(scope="module")
    def rng():
        return np.random.default_rng(0)

    @pytest.mark.parametrize("path", ["first", __file__])
    def test_same(perfguard, rng, path):
        weight = rng.random()
        perfguard.track(lambda: weight)

    def test_changed(perfguard, rng):
        state = {}
        perfguard.track(lambda: state.setdefault("fitted", 1))
        perfguard.track(lambda: lib.work(state["fitted"]) + rng.random())
    """
    project.write("tests/test_it.py", source)
    project.write_library(factor=300, more='def documented():\n    """>>> 1\n    1\n    """')
    project.run("--perfguard-no-timing", "--doctest-modules")
    verdicts = [(check["verdict"], check["warnings"]) for check in project.checks]
    assert verdicts == [("pass", [])] * 3 + [("fail", [])], project.output


def test_a_check_that_no_helper_can_reach_is_an_error_and_not_new(project):
    source = """
    import os, pytest
    @pytest.mark.parametrize("pid", [os.getpid()])
    def test(perfguard, pid):
        perfguard.track(int)
    """
    project.write("tests/test_it.py", source)
    assert project.run() == 1
    assert "cannot reach this check, even on today's code" in project.output


def test_a_generated_version_file_is_carried_over(project):
    project.write(".gitignore", "_version.py")
    project.write("src/lib/_version.py", "")
    project.write("tests/conftest.py", "import lib._version")
    assert project.run("--perfguard-no-timing") == 0
    assert project.checks[0]["verdict"] == "pass"


def test_a_failure_that_fresh_processes_do_not_confirm_passes(project):
    source = """
    import time
    def test(perfguard, pytestconfig):
        seconds = 0.001 if pytestconfig.pluginmanager.has_plugin("perfguard-helper") else 0.02
        perfguard.track(lambda: time.sleep(seconds) or 1, max_regression=2)
    """
    project.write("tests/test_it.py", source)
    assert project.run() == 0, project.output


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        (
            {"tests/test_it.py": "from lib import added\n" + TEST.replace("(SIZE)", "(added)")},
            "cannot import name 'added'",
        ),
        ({"tests/conftest.py": "import lib\ndef pytest_configure(): lib.added"}, "has no attribute 'added'"),
        ({"tests/test_it.py": "import lib\ndef test(perfguard): perfguard.track(lambda: lib.added)"}, "AttributeError"),
        (
            {
                "tests/test_it.py": "import lib, os\ndef test(perfguard): "
                "perfguard.track(lambda: vars(lib).get('added') or os._exit(7))"
            },
            "ended with status 7",
        ),
    ],
)
def test_what_cannot_run_at_the_old_revision_is_new_and_no_pass(project, files, reason):
    project.write_library(more="added = 1")
    for name, text in files.items():
        project.write(name, text)
    assert project.run() == 0
    assert "1 check: 1 new" in project.output
    assert re.search(r"SKIPPED \[1\] tests/test_it.py:\d+: new: ", project.output)
    assert reason in project.checks[0]["new"]


def test_the_wrong_source_is_refused(project, tmp_path):
    installed = tmp_path / "site-packages/lib"
    installed.mkdir(parents=True)
    (installed / "__init__.py").write_text(LIBRARY.format(seconds=0, factor=2))
    project.environment["PYTHONPATH"] = str(installed.parent)
    assert project.run() == 1
    assert "lib was imported from an installed copy" in project.output
    by_path = f"""
    import importlib.util, sys
    spec = importlib.util.spec_from_file_location("lib", {str(project.root / "src/lib/__init__.py")!r})
    sys.modules["lib"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["lib"])
    """
    project.write("tests/conftest.py", by_path)
    assert project.run() == 1
    assert "lib was imported from today's checkout" in project.output


def test_an_unknown_ref_gets_the_command_that_mends_it(project, tmp_path):
    project.git("checkout", "-qb", "feature")
    project.git("add", ".")
    project.git("-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", "Second")
    project.git("clone", "-q", "--depth=1", project.root.as_uri(), str(tmp_path / "shallow"))
    project.root = tmp_path / "shallow"
    project.environment["PYTHONPATH"] = str(project.root / "src")
    assert project.run(against="origin/main") == pytest.ExitCode.USAGE_ERROR
    subprocess.run(project.output.partition("shallow clone, so run: ")[2], shell=True, cwd=project.root, check=True)
    assert project.run(against="origin/main") == 0
    assert project.run() == pytest.ExitCode.USAGE_ERROR
    assert "Did you mean 'origin/main'?" in project.output


@pytest.mark.skipif(IS_WINDOWS, reason="Windows has no such signals")
@pytest.mark.parametrize("how", ["SIGINT", "SIGKILL"])
def test_nothing_is_left_after_an_interruption(project, tmp_path, how):
    source = f"""
    import os, pathlib, subprocess, sys
    def test(perfguard, pytestconfig):
        def work():
            if pytestconfig.pluginmanager.has_plugin("perfguard-helper"):
                pathlib.Path({str(tmp_path)!r}, f"pid-{{os.getpid()}}").touch()
                subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"])
                sum(range(10**12))  # it holds the GIL, and does not come back
            return 1
        perfguard.track(work)
    """
    project.write("tests/test_it.py", source)

    # A shell starts background jobs with SIGINT ignored, and children inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with project.start("--perfguard-against=main") as process:
        signal.signal(signal.SIGINT, before)
        (marker,) = soon(lambda: list(tmp_path.glob("pid-*")))
        process.send_signal(signal.Signals[how])
        process.communicate()

    def is_running():
        """The helper, or a process that it started."""
        rows = map(str.split, subprocess.check_output(["ps", "-Ao", "pgid=,stat="], text=True).splitlines())
        return any(f"pid-{group}" == marker.name and state[0] != "Z" for group, state in rows)

    assert soon(lambda: not is_running())
    assert not list(project.temp.glob("perfguard-against-*"))


def test_against_another_environment(project, tmp_path):
    python = environment_with(
        tmp_path / "venv", [each for each in requires("pytest-perfguard") if "extra ==" not in each]
    )
    site = Path(sysconfig.get_path("purelib", vars={"base": tmp_path / "venv"}))
    (site / "sitecustomize.py").write_text("import builtins\nbuiltins.UPGRADED = False")
    project.write(
        "tests/test_it.py",
        "import builtins\ndef test(perfguard): perfguard.track(lambda: vars(builtins).get('UPGRADED', True))",
    )
    assert project.run(f"--perfguard-against-python={python.parents[1]}", against=None) == 1
    assert "current code differs from code in" in project.output
    empty = environment_with(tmp_path / "empty", [])
    assert project.run(f"--perfguard-against-python={empty}", against=None) == 1
    assert "No module named 'pytest'" in project.output
    assert project.run("--perfguard-against-python=nowhere", against=None) == pytest.ExitCode.USAGE_ERROR


def test_a_candidate_that_raises_while_it_is_timed_keeps_its_outputs(project):
    source = """
    calls = iter(range(3))
    def work(x):
        return x * 2 + 0 * [0, 0, 0][next(calls, 3)]
    """
    project.write("src/lib/__init__.py", source)
    assert project.run() == 1
    (check,) = project.checks
    assert (check["error"], check["max_abs"]) == ("IndexError", 0)
    assert load_bundle(check["bundle"]).reference.shape == (4,)
