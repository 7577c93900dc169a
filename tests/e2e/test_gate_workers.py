"""Each side's child processes run that side's code, and none outlives the run."""

import contextlib
import sys

import psutil
import pytest
from helpers import has_ended, soon
from projects import FINDER

pytestmark = pytest.mark.gate

UNTIMED = "--perfguard-no-timing"
POOLS = """
import multiprocessing, pytest
from lib import added, work

def in_worker(): return work(1)

@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test(perfguard, method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        perfguard.track(lambda: pool.apply(in_worker))
"""
CHILD = """
import os, subprocess, sys
def test(perfguard):
    command = [sys.executable, *{flags}, "-c", "import lib; print(lib.work(1))"]
    perfguard.track(lambda: subprocess.check_output(command, env={env}))
"""


@pytest.fixture
def editable(project, tmp_path):
    """Only a finder leads to the source, as after `pip install -e`."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(FINDER.format(folder=str(project.root / "src")))
    project.environment["PYTHONPATH"] = str(tmp_path / "site")
    project.write_library(factor=3, more="added = 1")
    return project


def test_every_start_method(editable):
    editable.write("tests/test_it.py", POOLS)
    editable.run(UNTIMED, "-Wignore")
    assert len(editable.checks) >= 2 and set(editable.outcomes.values()) == {"mismatch"}, editable.output


def test_a_python_that_a_side_starts(editable):
    editable.write("tests/test_it.py", CHILD.format(flags=[], env="{**os.environ, 'MORE': '1'}"))
    editable.run(UNTIMED)
    assert editable.outcomes == {"test": "mismatch"}, editable.output


@pytest.mark.parametrize(
    ("flags", "env", "cause"),
    [
        (["-I"], None, "with -I or -E"),
        (["-W", "ignore", "-BE"], None, "with -I or -E"),
        ([], {}, "without the PYTHONPATH"),
    ],
)
def test_a_child_that_cannot_be_redirected_is_an_error(project, flags, env, cause):
    path = f"import sys; sys.path.append({str(project.root / 'src')!r}); import lib"
    project.write("tests/test_it.py", CHILD.format(flags=flags, env=env).replace('"import lib', f'"{path}'))
    assert project.run(UNTIMED) == 1
    assert cause in project.output and "max_regression=None" in project.output


def test_an_installed_copy_that_only_a_child_imports(project, tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/lib.py").write_text("def work(x): return x")
    project.environment["PYTHONPATH"] = str(tmp_path / "site-packages")
    project.write("tests/test_it.py", CHILD.format(flags=[], env=None))
    assert project.run(UNTIMED) == 1
    assert "lib was imported from an installed copy" in project.output


def test_a_child_in_a_session_of_its_own_ends_with_its_helper(project, tmp_path):
    source = f"""
    import pathlib, subprocess, sys
    def test(perfguard, pytestconfig):
        if pytestconfig.pluginmanager.has_plugin("perfguard-helper"):
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(300)"], start_new_session=True)
            pathlib.Path({str(tmp_path / "pid")!r}).write_text(str(child.pid))
        perfguard.track(int)
    """
    project.write("tests/test_it.py", source)
    assert project.run(UNTIMED) == 0, project.output
    with contextlib.suppress(psutil.NoSuchProcess):
        child = psutil.Process(int((tmp_path / "pid").read_text()))
        assert soon(lambda: has_ended(child))


def test_a_build_ends_with_a_pytest_that_is_killed(project, tmp_path):
    (tmp_path / "build.py").write_text(
        f"import os, pathlib, time\npathlib.Path({str(tmp_path)!r}, f'pid-{{os.getpid()}}').touch()\ntime.sleep(300)"
    )
    with project.start(
        "--perfguard-against=main", f"--perfguard-build={sys.executable} {tmp_path}/build.py; true"
    ) as run:
        (marker,) = soon(lambda: list(tmp_path.glob("pid-*")))
        build = psutil.Process(int(marker.name.removeprefix("pid-")))
        run.kill()
    assert soon(lambda: has_ended(build))
