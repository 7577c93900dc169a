"""A real git repository, on which pytest runs in a process of its own."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

from systems import LACKS_GIT, skip_without_git

# Each costs start-up time in every inner run; the tests that need one ask for it.
OTHER_PLUGINS = ["-pno:benchmark", "-pno:hypothesispytest", "-pno:anyio", "-pno:cacheprovider"]
PLUGINS_APART = Path(sys.prefix, "plugins")  # The Makefile puts pytest-codspeed and pytest-randomly there.
LIBRARY = """
import time
def work(x):
    time.sleep({seconds})
    return x * {factor}
"""
TEST = """
import numpy as np, pytest
from lib import work
from today import SIZE

def test(perfguard):
    perfguard.track(work, np.random.default_rng().random(SIZE), max_regression=2)
"""
# How setuptools makes an editable install of a package that has no folder of its own on the path.
FINDER = """
import sys, importlib.machinery
class Finder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        parent = {{"lib": {folder!r}, "lib.added": {folder!r} + "/lib"}}.get(name)
        return parent and importlib.machinery.PathFinder.find_spec(name, [parent])
sys.meta_path.append(Finder)
"""


class Project:
    """A src layout whose first commit has no tests yet. Where git is missing, a test is skipped once it needs git."""

    def __init__(self, home):
        self.root, self.temp = home / "project", home / "temp"
        self.temp.mkdir()
        self.environment = {**os.environ, "TMPDIR": str(self.temp), "PYTHONPATH": str(self.root / "src")}
        self.environment["OPENBLAS_NUM_THREADS"] = "1"  # its idle pool spins in each of the many processes
        self.write_library()
        self.write(".gitignore", "__pycache__\nreport.json")
        if not LACKS_GIT:
            self.git("init", "-qb", "main")
            self.git("config", "user.name", "test")
            self.git("config", "user.email", "test@example.com")
            self.commit()
        self.plugins = OTHER_PLUGINS
        # These save a fifth of each process's time. Tests of warnings, and the tutorials, run without them.
        self.shortcuts = ["--assert=plain", "-pno:unraisableexception"]
        self.write("pytest.ini", "")
        self.write("tests/today.py", "SIZE = 4")
        self.write("tests/test_it.py", TEST)

    def git(self, *arguments):
        skip_without_git()
        return subprocess.run(["git", *arguments], cwd=self.root, check=True, capture_output=True, text=True).stdout

    def commit(self):
        self.git("add", ".")
        self.git("commit", "-qm", "Next")
        return self.git("rev-parse", "HEAD").strip()

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(textwrap.dedent(text))

    def change(self, old, new):
        """Commit the first files, and then write the second over them."""
        for name, text in old.items():
            self.write(name, text)
        self.commit()
        for name, text in new.items():
            self.write(name, text)

    @property
    def outcomes(self):
        """What became of each check, by its test's name."""
        return {check["name"].partition(" vs ")[0]: "new" if check["new"] else check["kind"] for check in self.checks}

    def write_library(self, seconds=0.001, factor=2, more=""):
        self.write("src/lib/__init__.py", LIBRARY.format(seconds=seconds, factor=factor) + more)

    def start(self, *arguments):
        flags = [*self.shortcuts, "-rs", "--perfguard-json=report.json"]
        return subprocess.Popen(
            [sys.executable, "-B", "-m", "pytest", *self.plugins, *flags, *arguments],
            cwd=self.root,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, *arguments, against="main"):
        if against:
            skip_without_git()
        with self.start(*arguments, *[f"--perfguard-against={against}"] * bool(against)) as process:
            self.output = process.communicate()[0]
        assert not list(self.temp.glob("perfguard-against-*"))
        return process.returncode

    def command(self, *arguments):
        line = [sys.executable, "-m", "pytest_perfguard", *arguments]
        return subprocess.run(line, cwd=self.root, env=self.environment, capture_output=True, text=True)

    @property
    def checks(self):
        return json.loads((self.root / "report.json").read_text())["checks"]
