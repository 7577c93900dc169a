"""What a regression comes with: the same core, what changed, a bundle that replays, and recipes that work."""

import json
import os
import pstats
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from helpers import command

pytestmark = pytest.mark.gate

DOCS = Path(__file__).parents[2] / "docs"
PARSER = """
import re

PATTERN = re.compile("a+")

def parse(words):
    return sum(count(word) for word in words)

def count(word):
    pattern = {pattern}
    return len(pattern.findall(word))
"""
SLOW_PATTERN = "re.compile(re.purge() or 'a+')"
TEST = "import lib\ndef test(perfguard): perfguard.track(lib.parse, ['banana'] * 50, max_regression=2)"


@pytest.fixture
def parser(project):
    project.write("src/lib/__init__.py", PARSER.format(pattern="PATTERN"))
    project.write("tests/test_it.py", TEST)
    project.commit()
    return project


def replayed_elsewhere(project, tmp_path):
    bundle = shutil.copytree(project.checks[0]["bundle"], tmp_path / "bundle")
    shutil.rmtree(project.root)
    return bundle, command("-I", bundle / "repro.py")


def test_it_says_what_changed_and_replays_with_no_repository(parser, tmp_path):
    parser.write("src/lib/__init__.py", PARSER.format(pattern=SLOW_PATTERN))
    assert parser.run() == 1
    message = parser.checks[0]["message"]
    assert re.search(r"changed +re.compile \(src/lib/__init__.py:10\): 0 -> 50 calls, \+\S+ \w+ of the \+", message)
    assert "perfguard" not in message and " sum (" not in message
    bundle, replay = replayed_elsewhere(parser, tmp_path)
    names = [
        {key[2] for key in pstats.Stats(str(bundle / name)).stats} for name in ("profile-old.prof", "profile.prof")
    ]
    assert ["compile" in each for each in names] == [False, True]
    assert replay.returncode == 1, replay.stderr
    assert "slower than the code at main" in replay.stdout and "re.compile (lib/__init__.py:10)" in replay.stdout
    untrusted = command("-m", "pytest_perfguard", "replay", bundle)
    assert untrusted.returncode == 2 and "--trust" in untrusted.stderr


def test_time_that_is_spread_is_put_down_to_its_file_and_caller(project):
    def steps(size):
        functions = "".join(f"def step{n}():\n    for _ in range({size}): pass\n" for n in range(20))
        return functions + "def every():\n" + "".join(f"    step{n}()\n" for n in range(20))

    library = "from . import steps\ndef work(): sum(range(2000)), steps.every()"
    test = "import lib\ndef test(perfguard): perfguard.track(lib.work, max_regression=2)"
    old = {"src/lib/__init__.py": library, "src/lib/steps.py": steps(100), "tests/test_it.py": test}
    project.change(old, {"src/lib/steps.py": steps(4000)})
    assert project.run() == 1
    message = project.checks[0]["message"]
    assert "the functions of src/lib/steps.py together: +" in message and "compiled" not in message
    assert "every (src/lib/steps.py:41) with all that it calls: +" in message


def test_a_changed_output_replays_too(project, tmp_path):
    project.write_library(factor=3)
    assert project.run() == 1
    _, replay = replayed_elsewhere(project, tmp_path)
    assert replay.returncode == 1 and "the output of the code at main equals the saved one" in replay.stdout


WATCHED = """
import json, os, pathlib, threading
from concurrent.futures import ThreadPoolExecutor
import lib
from pytest_perfguard.timing.starving import CoreWatch

CoreWatch.pair_was_starved = lambda _: False  # What else runs here must not make the pool unmeasurable.
pool = ThreadPoolExecutor(1)

def test(perfguard, pytestconfig):
    before, seen = os.sched_getaffinity(0), []

    def work():
        seen.append(sorted(os.sched_getaffinity(0)))
        return {call}

    try:
        perfguard.track(work, max_regression=3)
    finally:
        found = dict(timed_on=seen[len(seen) // 2], is_restored=os.sched_getaffinity(0) == before)
        assert found["is_restored"]
        if pytestconfig.pluginmanager.has_plugin("perfguard-helper"):
            pathlib.Path({folder!r}, str(os.getpid())).write_text(json.dumps(found))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux pins threads")
@pytest.mark.parametrize("threaded", [False, True])
def test_both_sides_share_a_core_unless_one_uses_threads(project, tmp_path, threaded):
    (folder := tmp_path / "seen").mkdir()
    call = "pool.submit(sum, range(20_000)).result()" if threaded else "sum(range(20_000))"
    project.write("tests/test_it.py", WATCHED.format(call=call, folder=str(folder)))
    assert project.run() == 0, project.output
    seen = [json.loads(file.read_text()) for file in folder.iterdir()]
    (cores,) = {tuple(each["timed_on"]) for each in seen}
    assert len(cores) == (len(os.sched_getaffinity(0)) if threaded else 1)
    assert len(seen) == 2 * len(project.checks[0]["process_speedups"]) >= (4 if threaded else 2)
    assert all(each["is_restored"] for each in seen)


def test_a_lucky_process_does_not_hide_a_regression(project, tmp_path):
    source = f"""
    import lib, os, pathlib
    def test(perfguard):
        is_lucky = os.environ.get("PYTHONHASHSEED") == "1" and "perfguard-against-" not in __file__
        pathlib.Path({str(tmp_path)!r}, str(os.getpid()) + ".hash").write_text(str(hash("key")))
        perfguard.track(lambda: 2 if is_lucky else lib.work(1), max_regression=2)
    """
    project.write("tests/test_it.py", source)
    project.write_library(seconds=0.012)
    project.environment["PYTHONHASHSEED"] = "random"
    assert project.run() == 1
    assert [speedup > 1 for speedup in project.checks[0]["process_speedups"]] == [True, False, False, False]
    # Each pair shares a hash seed of its own, so that a dict's collisions favour neither side.
    processes_by_hash = Counter(file.read_text() for file in tmp_path.glob("*.hash"))
    assert sorted(processes_by_hash.values()) == [1, 2, 2, 2, 2]


def shell(script, project, **variables):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    options = " ".join(project.plugins)
    environment = {**project.environment, "PATH": path, "PYTEST_ADDOPTS": options, **variables}
    environment["PYTHONDONTWRITEBYTECODE"] = "1"
    return subprocess.run(["sh", "-c", script], cwd=project.root, env=environment, capture_output=True, text=True)


def test_the_recipe_for_bisecting(parser):
    parser.git("tag", "v1.0")
    commits = []
    for number, pattern in enumerate(["PATTERN", "PATTERN", SLOW_PATTERN, SLOW_PATTERN, SLOW_PATTERN]):
        parser.write("src/lib/__init__.py", PARSER.format(pattern=pattern) + f"# {number}")
        commits.append(parser.commit())
    (recipe,) = re.findall(r"```sh\n(git bisect start.*?)```", (DOCS / "gate.md").read_text(), re.S)
    done = shell(recipe.replace("tests/test_speed.py::test_parse", "tests/test_it.py"), parser)
    assert f"{commits[2]} is the first bad commit" in done.stdout, done.stdout + done.stderr


def test_the_ci_recipes_compare_with_what_was_merged_into(parser):
    branch_point = parser.git("rev-parse", "HEAD").strip()
    parser.git("checkout", "-qb", "feature")
    parser.write("README", "Only words change.")
    parser.commit()
    parser.git("checkout", "-q", "main")
    parser.write("src/lib/__init__.py", PARSER.format(pattern=SLOW_PATTERN))  # not the feature's doing
    target = parser.commit()
    parser.git("checkout", "-q", "--detach")
    parser.git("merge", "-q", "--no-ff", "--no-edit", "feature")
    variables = {
        "GITHUB_STEP_SUMMARY": "summary.md",
        "CI_MERGE_REQUEST_TARGET_BRANCH_SHA": target,
        "CI_MERGE_REQUEST_DIFF_BASE_SHA": branch_point,
    }
    recipes = re.findall(r">-\n((?: +(?:pytest )?--perfguard.*\n)+)", (DOCS / "ci.md").read_text())
    assert len(recipes) == 2
    for recipe in recipes:
        done = shell(" ".join(recipe.split()), parser, **variables)
        assert done.returncode == 0 and "1 check: 1 passed" in done.stdout, done.stdout
