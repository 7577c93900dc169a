"""A check is new only by the old code's doing. Everything else that keeps it from being gated is an error."""

import json
from pathlib import Path

import pytest
from helpers import environment_beside
from projects import FINDER, LIBRARY, TEST

pytestmark = pytest.mark.gate

UNTIMED = "--perfguard-no-timing"
IMPATIENT = "from pytest_perfguard.revisions import remote_side as r; r.LEAST_PATIENCE, r.PATIENCE_FACTOR = 5, 1"


def test_warnings_as_errors_and_a_function_that_returns_none(project):
    project.shortcuts = []
    project.write("pytest.ini", "[pytest]\nfilterwarnings = error")
    project.write("tests/test_it.py", "import lib\ndef test(perfguard): perfguard.track(lambda: lib.work(1) and None)")
    assert project.run("--perfguard-require-gate", "-operfguard_max_regression=3") == 0, project.output
    project.write_library(seconds=0.02)
    assert project.run() == 1
    assert project.checks[0]["kind"] == "speed"


def test_none_against_a_value_is_a_mismatch(project):
    project.write("src/lib/__init__.py", "def work(x): pass")
    assert project.run(UNTIMED) == 1
    assert project.checks[0]["kind"] == "mismatch"


def test_every_file_keeps_its_fixtures(project):
    project.write("tests/conftest.py", "import pytest\n@pytest.fixture\ndef n(): return 1")
    project.write("tests/test_a.py", "import lib\ndef test(perfguard, n): perfguard.track(lib.work, n)")
    project.write("tests/test_new.py", "from lib import added\ndef test(perfguard): perfguard.track(added)")
    plain = "import lib, pytest_perfguard\ndef test(n): pytest_perfguard.compare(lib.work, lib.work, n)"
    project.write("tests/test_plain.py", plain)
    project.write_library(factor=3, more="added = int")
    project.run(UNTIMED)
    gated = {check["test"][11:-9]: check["kind"] if not check["new"] else "new" for check in project.checks}
    assert gated == {"a": "mismatch", "it": "mismatch", "new": "new", "plain": "mismatch"}


def test_what_another_test_left_in_the_helper_does_not_make_a_check_new(project):
    source = """
    import lib
    registry = set()
    def test(perfguard):
        assert not registry
        registry.add(1)
        perfguard.track(int)
        perfguard.track(lib.work, 1)
    """
    project.write("tests/test_it.py", source)
    project.write_library(factor=3)
    project.run(UNTIMED)
    assert [check["kind"] for check in project.checks] == ["pass", "mismatch"]


@pytest.mark.parametrize(
    ("ending", "message"),
    [("os._exit(9)", "ended with status 9"), ("1 / 0", "ZeroDivisionError"), ("time.sleep(999)", "gave no answer in")],
)
def test_an_old_side_that_fails_after_its_first_call_is_an_error(project, ending, message):
    old = f"import os, time\ncalls = iter(range(99))\ndef work(x): return {ending} if next(calls) == 9 else x * 2"
    project.write("src/lib/__init__.py", old)
    project.commit()
    project.write_library()
    project.write("tests/conftest.py", IMPATIENT)
    assert project.run() == 1
    assert "got through its first call, and then failed" in project.output and message in project.output


@pytest.mark.parametrize(("call", "reason"), [("time.sleep(999)", "no answer"), ("os.abort()", "on SIGABRT")])
def test_a_fix_for_a_hang_or_a_crash_merges_once_it_is_waived(project, call, reason):
    project.write("src/lib/__init__.py", f"import os, time\ndef work(x): {call}")
    project.commit()
    project.write_library()
    project.write("tests/conftest.py", IMPATIENT)
    assert project.run() == 1
    assert reason in project.output and "give max_regression=None" in project.output
    project.write("tests/test_it.py", TEST.replace("max_regression=2", "max_regression=None"))
    assert project.run("--perfguard-on-new=fail") == 0, project.output
    assert reason in project.checks[0]["new"]


def test_a_file_that_git_ignores_does_not_make_a_check_new(project):
    project.write(".gitignore", "data")
    project.write("data/size.txt", "4")
    project.write("tests/today.py", "SIZE = int(open('data/size.txt').read())")
    assert project.run() == 1
    assert "even on today's code: FileNotFoundError" in project.output and "absolute path" in project.output


def test_a_helper_that_cannot_start_shows_why(project):
    conftest = """
    def pytest_configure(config):
        if config.pluginmanager.has_plugin("perfguard-helper"):
            raise RuntimeError("the port is taken")
    """
    project.write("conftest.py", conftest)
    assert project.run() == 1
    assert "RuntimeError: the port is taken" in project.output


def test_flags_that_turn_a_gate_that_did_nothing_into_a_failure(project, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(FINDER.format(folder=str(project.root / "src")))
    project.environment["PYTHONPATH"] = str(tmp_path / "site")
    project.write("src/lib/added.py", "")
    project.write("tests/test_it.py", "import lib.added\n" + TEST.replace("track(work", "track(lib.added and work"))
    assert project.run() == 0, project.output
    assert "NOTHING WAS GATED against main" in project.output
    assert project.run("--perfguard-on-new=fail") == 1
    assert (project.checks[0]["kind"], project.checks[0]["bundle"]) == ("new", None)
    assert project.run("--perfguard-require-gate") == 1
    assert json.loads((project.root / "report.json").read_text())["gated"] == 0
    assert project.run("--perfguard-require-gate", against=None) == 1
    assert "but no --perfguard-against" in project.output


@pytest.mark.parametrize("folder", ["pkg_benchmarks", "speed", "src/lib/benchmarks"])
def test_support_files_are_carried_over_from_a_folder_of_any_name(project, folder):
    project.write(f"{folder}/test_it.py", TEST)
    project.write(f"{folder}/today.py", "import pathlib\nSIZE = int(pathlib.Path(__file__).with_name('n').read_text())")
    project.write(f"{folder}/n", "4")
    project.write_library(factor=3)
    project.run(UNTIMED, folder)
    assert project.checks[0]["kind"] == "mismatch", project.output


@pytest.mark.parametrize(("test", "module"), [("src/lib/test_it.py", "lib.fresh"), ("tools/test_fresh.py", "fresh")])
def test_source_beside_its_tests_is_never_carried_over(project, test, module):
    project.write(test, f"from {module} import work\ndef test(perfguard): perfguard.track(work)")
    project.write(Path(test).with_name("fresh.py"), "work = int")
    assert project.run(UNTIMED, test) == 0
    assert "No module named" in project.checks[0]["new"]


def test_a_submodule_is_exported_at_its_old_commit(project, tmp_path):
    project.write("src/vendored/__init__.py", "FACTOR = 2")
    inner = ["-C", "src/vendored", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        project.git(*inner, *arguments)
    project.write("src/lib/__init__.py", "import vendored\ndef work(x): return x * vendored.FACTOR")
    project.commit()
    project.write("src/vendored/__init__.py", "FACTOR = 3")
    project.run(UNTIMED)
    assert project.checks[0]["kind"] == "mismatch", project.output


@pytest.fixture
def other_site(tmp_path):
    return environment_beside(tmp_path / "other")


def test_another_environments_own_copy_wins_over_the_checkout(project, tmp_path, other_site):
    flag = f"--perfguard-against-python={tmp_path / 'other'}"
    assert project.run(UNTIMED, flag, against=None) == 0
    assert "both sides imported the same files for lib" in project.output
    (other_site / "lib.py").write_text(LIBRARY.format(seconds=0, factor=3))
    assert project.run(UNTIMED, flag, against=None) == 1
    assert project.checks[0]["imported"] == {
        "old": {"lib": str(other_site / "lib.py")},
        "current": {"lib": str(project.root / "src/lib/__init__.py")},
    }


def test_a_fixture_that_the_other_environment_lacks_is_an_error(project, tmp_path, other_site):
    (other_site / "sitecustomize.py").write_text("import os; os.environ['PYTEST_ADDOPTS'] = '-pno:xdist'")
    project.write("tests/test_it.py", "def test(perfguard, worker_id): perfguard.track(int)")
    assert project.run(f"--perfguard-against-python={tmp_path / 'other'}", against=None) == 1
    assert "fixture 'worker_id' not found" in project.output


def test_another_clone_of_the_project_is_refused(project, tmp_path):
    project.git("clone", "-q", ".", str(tmp_path / "clone"))
    project.environment["PYTHONPATH"] = str(tmp_path / "clone/src")
    assert project.run() == 1
    assert "lib was imported from another copy" in project.output


def test_a_full_temporary_folder(project):
    conftest = """
    import shutil
    def full(*_, **__):
        raise OSError(28, "No space left on device")
    shutil.copyfile = full
    """
    project.write("conftest.py", conftest)
    assert project.run() == 1
    assert "No space left on device" in project.output and "set TMPDIR" in project.output


def test_a_child_process_runs_its_own_sides_revision(project):
    source = """
    import subprocess, sys
    def test(perfguard):
        perfguard.track(subprocess.check_output, [sys.executable, "-Sc", "import lib; print(lib.work(1))"])
    """
    project.write("tests/test_it.py", source)
    project.write_library(factor=3)
    project.run(UNTIMED)
    assert project.checks[0]["kind"] == "mismatch"


def test_the_order_of_a_set_hides_no_change(project):
    project.environment.pop("PYTHONHASHSEED", None)
    test = "import lib\ndef test(perfguard): perfguard.track(lambda: (list(set('abcdefghij')), lib.work(1)))"
    project.write("tests/test_it.py", test)
    project.shortcuts = []
    assert project.run(UNTIMED, "-Werror") == 0
    project.write_library(factor=3)
    assert project.run(UNTIMED) == 1


@pytest.mark.full_install
def test_a_gate_that_another_plugins_flag_switched_off_is_no_gate(project):
    project.plugins = project.plugins[1:]
    assert project.run("--benchmark-disable", "--perfguard-require-gate") == 1
    assert "--benchmark-disable switched timing off" in project.output
