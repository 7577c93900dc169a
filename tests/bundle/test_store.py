"""What killed processes leave behind goes, and what live ones work on stays."""

import os
import subprocess
import sys

import filelock
import numpy as np
import pytest
from helpers import bundle_of, command, compare_assertion

from pytest_perfguard.bundle import store
from pytest_perfguard.bundle.store import STORE, partial_folder, remove_abandoned, remove_abandoned_once

WRITER = """
import pathlib, sys
from pytest_perfguard.bundle.store import partial_folder
with partial_folder(pathlib.Path(sys.argv[1])) as folder:
    print(folder, flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def writer(tmp_path):
    (tmp_path / STORE).mkdir()
    arguments = [sys.executable, "-c", WRITER, tmp_path / STORE]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process, tmp_path / process.stdout.readline().strip()


def make_old(folder):
    os.utime(folder, (0, 0))


def first_bundle_of_a_process(place):
    remove_abandoned_once.cache_clear()
    bundle_of(compare_assertion(np.sin, np.cos, 1), place)


@pytest.mark.parametrize("sweep", [remove_abandoned, first_bundle_of_a_process])
def test_a_folder_goes_once_its_process_is_dead(tmp_path, writer, sweep):
    process, folder = writer
    sweep(tmp_path)
    assert folder.exists()
    process.kill()
    process.wait()
    sweep(tmp_path)
    assert not folder.exists()


def test_another_machines_folder_must_be_unlocked_and_old(tmp_path, writer, monkeypatch):
    process, folder = writer
    monkeypatch.setattr(store.platform, "node", lambda: "elsewhere")
    make_old(folder)
    remove_abandoned(tmp_path)
    process.kill()
    process.wait()
    os.utime(folder)
    remove_abandoned(tmp_path)
    assert folder.exists()
    make_old(folder)
    remove_abandoned(tmp_path)
    assert not folder.exists()


def test_our_own_folder_stays_however_old(tmp_path):
    (tmp_path / STORE).mkdir()
    with partial_folder(tmp_path / STORE) as folder:
        make_old(folder)
        remove_abandoned(tmp_path)
        assert folder.exists()
    assert not folder.exists()


def test_without_locks_only_age_counts(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise NotImplementedError

    monkeypatch.setattr(filelock, "FileLock", refuse)
    (tmp_path / STORE).mkdir()
    with partial_folder(tmp_path / STORE) as folder:
        remove_abandoned(tmp_path)
        assert folder.exists()
        make_old(folder)
        remove_abandoned(tmp_path)
        assert not folder.exists()


def test_with_no_store_nothing_is_made_or_imported(tmp_path):
    script = (
        "import pathlib, sys; from pytest_perfguard.bundle.store import remove_abandoned;"
        "remove_abandoned(pathlib.Path('.perfguard')); print({'numpy', 'filelock'} & set(sys.modules))"
    )
    assert command("-c", script, cwd=tmp_path).stdout == "set()\n"
    assert not list(tmp_path.iterdir())
