"""The old tree is what git itself would check out."""

import os
import shutil
import subprocess

import pytest
from projects import Project

from pytest_perfguard import PerfguardError
from pytest_perfguard.revisions.checkout import export, find_commit, relink
from pytest_perfguard.revisions.overlay import Overlay


@pytest.fixture(autouse=True)
def local_submodules(monkeypatch):
    for name, value in {"COUNT": "1", "KEY_0": "protocol.file.allow", "VALUE_0": "always"}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)


def exported(root, tree, ref="HEAD"):
    shutil.rmtree(tree, ignore_errors=True)
    export(find_commit(root, ref), tree, lambda _: True)
    return tree


def mended(root, tree, ref):
    """Runs the command that the error gives."""
    with pytest.raises(PerfguardError, match="was not fetched") as caught:
        exported(root, tree, ref)
    subprocess.run(str(caught.value).partition("Run: ")[2], shell=True, cwd=root, check=True, capture_output=True)
    return exported(root, tree, ref)


def clone(project, target, *flags):
    project.git("clone", "-q", *flags, project.root.as_uri(), str(target))
    return target


def test_it_has_its_own_attributes_and_leaves_the_repository_alone(project, tmp_path):
    project.change({".gitattributes": "a.txt eol=crlf\nb.txt export-ignore", "a.txt": "a\n", "b.txt": "b\n"}, {})
    project.change({".gitattributes": "b.txt eol=crlf"}, {})
    project.git("sparse-checkout", "set", "src")
    before = {path: path.read_bytes() for path in project.root.rglob("*") if path.is_file()}
    tree = exported(project.root, tmp_path / "tree", "HEAD^")
    assert [(tree / name).read_bytes() for name in ("a.txt", "b.txt")] == [b"a\r\n", b"b\n"]
    assert (tree / "tests/test_it.py").exists() and not (tree / ".git").exists()
    assert before == {path: path.read_bytes() for path in project.root.rglob("*") if path.is_file()}


def test_from_a_hook_in_a_linked_worktree(project, tmp_path, monkeypatch):
    project.commit()
    project.git("worktree", "add", "-q", "--detach", str(linked := tmp_path / "linked"))
    monkeypatch.setenv("GIT_DIR", str(project.root / ".git/worktrees/linked"))
    monkeypatch.setenv("GIT_INDEX_FILE", str(project.root / ".git/worktrees/linked/index"))
    assert find_commit(linked / "tests", "HEAD").top == linked
    assert (exported(linked / "tests", tmp_path / "tree") / "src/lib/__init__.py").exists()


def test_a_clone_without_blobs_fetches_them_at_once(project, tmp_path, monkeypatch):
    project.git("config", "uploadpack.allowFilter", "true")
    project.change({f"{n}.txt": f"old {n}" for n in range(5)}, {f"{n}.txt": f"new {n}" for n in range(5)})
    project.commit()
    root = clone(project, tmp_path / "clone", "--filter=blob:none")
    monkeypatch.setenv("GIT_TRACE", str(tmp_path / "trace"))
    assert (exported(root, tmp_path / "tree", "HEAD^") / "4.txt").read_text() == "old 4"
    assert (tmp_path / "trace").read_text().count("built-in: git fetch") == 1


@pytest.fixture
def with_submodule(project, tmp_path):
    """Its submodule has moved on by three commits since HEAD^."""
    (tmp_path / "other").mkdir()
    library = Project(tmp_path / "other")
    library.change({"version": "old"}, {})
    project.git("submodule", "add", library.root.as_uri(), "vendored")
    project.commit()
    for text in "abc":
        library.change({"version": text}, {})
    project.git("-C", "vendored", "pull", "-q")
    project.commit()
    return project


def test_a_submodule_without_its_old_commit(with_submodule, tmp_path):
    root = clone(with_submodule, tmp_path / "clone", "--depth=2", "--recurse-submodules", "--shallow-submodules")
    assert (mended(root, tmp_path / "tree", "HEAD^") / "vendored/version").read_text() == "old"


def test_a_submodule_that_was_removed_since(with_submodule, tmp_path):
    with_submodule.git("rm", "-q", "vendored")
    with_submodule.commit()
    assert (exported(with_submodule.root, tmp_path / "tree", "HEAD^") / "vendored/version").read_text() == "c"
    root = clone(with_submodule, tmp_path / "clone")
    assert (mended(root, tmp_path / "tree", "HEAD^") / "vendored/version").read_text() == "c"


def test_a_submodule_that_the_user_has_not_checked_out_stays_empty(with_submodule, tmp_path):
    root = clone(with_submodule, tmp_path / "clone")
    assert not list((exported(root, tmp_path / "tree", "HEAD^") / "vendored").iterdir())


@pytest.mark.full_install
def test_lfs_files_that_are_not_smudged(project, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    project.git("lfs", "install", "--skip-smudge", "--skip-repo")
    project.git("lfs", "track", "*.bin")
    project.change({"weights.bin": "old"}, {"weights.bin": "new"})
    project.commit()
    assert (exported(project.root, tmp_path / "tree", "HEAD^") / "weights.bin").read_text() == "old"
    root = clone(project, tmp_path / "clone")
    assert "git-lfs" in (exported(root, tmp_path / "tree", "HEAD^") / "weights.bin").read_text()
    subprocess.run(["git", "lfs", "pull"], cwd=root, check=True)
    assert (mended(root, tmp_path / "tree", "HEAD^") / "weights.bin").read_text() == "old"


def test_links_lead_to_the_old_source_and_to_the_users_own_data(project, tmp_path):
    links = {
        "tests/relative": "../src/table",
        "tests/absolute": project.root / "src/table",
        "tests/beside": "today.py",
        "tests/ignored": "../downloads",
        "tests/outside": "../../outside",
        "tests/to_new_source": "../src/added",
        "src/absolute": project.root / "src/table",
    }
    for name, target in links.items():
        (project.root / name).symlink_to(target)
    (tmp_path / "outside").write_text("outside")
    old = {"src/table": "old", ".gitignore": "downloads", "downloads": "data"}
    project.change(old, {"src/table": "new", "src/added": "new", "tests/today.py": "today"})
    tree = exported(project.root, tmp_path / "deep/tree")
    Overlay(project.root, [project.root / "tests/test_it.py"], None).lay_over(tree)
    relink(tree, project.root)
    found = [(tree / name).read_text() if (tree / name).exists() else None for name in links]
    assert found == ["old", "old", "today", "data", "outside", None, "old"]
    assert os.readlink(project.root / "tests/relative") == "../src/table"  # noqa: PTH115
