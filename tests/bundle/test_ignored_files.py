"""What git ignores stays out of a bundle."""

import json
import os
import shutil

import pytest
from helpers import command

from pytest_perfguard.bundle.ignored import why_private

PRIVATE = "made-up-0b6e52c1d7"
FILES = {
    ".gitignore": "credentials.json\nlocal.py\n_version.py\n*.txt\nreport.json\nscratch/\n",
    "src/app/__init__.py": "from ._version import version",
    "src/app/_version.py": "version = '1.0'",
    "src/app/local.py": f"PASSWORD = {PRIVATE!r}",
    "src/app/credentials.json": PRIVATE,
    "src/app/k.txt": "3",
    "src/app/ops.py": """
        from pathlib import Path

        def never_called():
            from . import local
            return open("credentials.json"), open("linked.json")

        def scale(x):
            return x * int((Path(__file__).parent / "k.txt").read_text())
    """,
    "tests/test_it.py": "from app.ops import scale\ndef test(perfguard): perfguard.compare(abs, scale, 1.0)",
}


@pytest.fixture
def app(project):
    for name, text in FILES.items():
        project.write(name, text)
    (project.root / "src/app/linked.json").symlink_to("credentials.json")
    project.git("add", "--force", "src/app/k.txt")
    project.commit()
    return project


def only_bundle(project):
    (bundle,) = project.root.glob(".perfguard/bundles/test*")
    assert not [path for path in bundle.rglob("*") if path.is_file() and PRIVATE.encode() in path.read_bytes()]
    return bundle


def test_ignored_files_and_modules_are_named_and_the_rest_replays(app):
    app.environment["GIT_DIR"] = "nowhere"  # As in a hook of another repository.
    assert app.run(against=None) == 1
    assert "not captured: app/credentials.json, app/linked.json, app/local.py (git ignores it)" in app.output
    assert command(only_bundle(app) / "repro.py", cwd=app.temp).returncode == 1


def test_a_replay_that_lacks_an_ignored_module_names_it(app):
    app.write("src/app/ops.py", "from . import local\ndef scale(x): return 3")
    app.run(against=None)
    replay = command(only_bundle(app) / "repro.py", cwd=app.temp)
    assert replay.returncode == 2 and "app/local.py (git ignores it)" in replay.stderr


def test_of_an_ignored_test_file_only_the_functions_are_stored(app):
    app.write("scratch/test_it.py", f"KEY = {PRIVATE!r}\ndef test(perfguard): perfguard.compare(abs, lambda x: 3, 1)")
    assert app.run("scratch", against=None) == 1 and "not captured: test_it.py" in app.output
    assert command(only_bundle(app) / "repro.py", cwd=app.temp).returncode == 1


def test_the_old_side_of_a_gate_leaves_them_out_too(app):
    app.write("tests/credentials.json", PRIVATE)
    app.write("tests/support.py", "import lib\nNAME = 'credentials.json'\ndef work(x): return lib.work(x)")
    app.write("tests/test_it.py", "import support\ndef test(perfguard): perfguard.track(support.work, 1.0)")
    app.write_library(factor=3)
    assert app.run() == 1
    assert (only_bundle(app) / "old/code/modules/support.py").exists()


def test_a_package_that_was_installed_from_the_checkout(app):
    site = app.root / "scratch/site-packages"
    (info := site / "app-1.0.dist-info").mkdir(parents=True)
    shutil.copytree(app.root / "src/app", site / "app", symlinks=True)
    (info / "METADATA").write_text("Name: app\nVersion: 1.0\n")
    (info / "RECORD").write_text("app/__init__.py,,\n")
    (info / "WHEEL").write_text("Root-Is-Purelib: true\n")
    (info / "direct_url.json").write_text(json.dumps({"url": app.root.as_uri(), "dir_info": {}}))
    app.environment["PYTHONPATH"] = str(site)
    assert app.run("tests", against=None) == 1
    assert command(only_bundle(app) / "repro.py", cwd=app.temp).returncode == 1


def test_where_git_cannot_answer_nothing_may_be_copied(app, tmp_path, monkeypatch):
    tracked, outside = app.root / "src/app/ops.py", tmp_path / "other.py"
    assert why_private([tracked, outside]) == {}
    (app.root / ".git/HEAD").unlink()
    assert "git cannot tell" in why_private([tracked])[tracked]
    monkeypatch.setenv("PATH", os.fspath(tmp_path / "empty"))
    assert list(why_private([tracked, outside])) == [tracked]
