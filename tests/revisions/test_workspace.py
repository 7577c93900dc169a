"""The folder in which the gate's helpers run."""

import shutil

from pytest_perfguard.revisions.workspace import copy_package


def test_the_package_is_copied_while_another_process_writes_its_bytecode(tmp_path, monkeypatch):
    (cache := tmp_path / "package/__pycache__").mkdir(parents=True)
    (cache / "one.cpython-311.pyc").touch()
    (temporary := cache / "other.cpython-311.pyc.140307123202480").touch()
    copy_file = shutil.copyfile

    def copy_after_the_rename(*args, **kwargs):
        temporary.unlink(missing_ok=True)
        return copy_file(*args, **kwargs)

    monkeypatch.setattr(shutil, "copyfile", copy_after_the_rename)
    copy_package(cache.parent, tmp_path / "copy")
    assert [each.name for each in (tmp_path / "copy/__pycache__").iterdir()] == ["one.cpython-311.pyc"]
