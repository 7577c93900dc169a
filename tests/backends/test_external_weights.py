"""A loaded ONNX file runs with the weights that it had when it was loaded, or not at all."""

import os
import shutil

import numpy as np
import pytest
from helpers import compare, load, matmul_model, passes, save_with_external_data

from pytest_perfguard import PerfguardError
from pytest_perfguard.backends import watched_file

X = np.ones((4, 64), np.float32)
BACKENDS = ["onnxruntime", "numpy", "openvino"]


def saved(folder, value):
    (folder / "m.onnx.data").unlink(missing_ok=True)
    return save_with_external_data(matmul_model(np.full((64, 64), value, np.float32)), folder / "m.onnx")


@pytest.mark.parametrize("backend", ["onnxruntime", "openvino"])
def test_a_second_session_does_not_read_newer_weights(backend, tmp_path):
    one, other = load(backend, saved(tmp_path, 1)), load(backend, saved(tmp_path, 2))
    with pytest.raises(PerfguardError, match=r"m\.onnx\.data has changed since .* folder of its own"):
        compare(one, other, X, threads=1)


@pytest.mark.parametrize("backend", BACKENDS)
def test_weights_that_are_written_over_in_place(backend, tmp_path):
    loaded, weights = load(backend, saved(tmp_path, 1)), tmp_path / "m.onnx.data"
    times = weights.stat()
    with weights.open("r+b") as file:
        file.write(np.full((64, 64), 2, np.float32).tobytes())
    os.utime(weights, ns=(times.st_atime_ns, times.st_mtime_ns))
    with pytest.raises(PerfguardError, match="has changed since"):
        compare(lambda x: x * 128, loaded, X)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_session_that_exists_outlives_its_files(backend, tmp_path):
    (folder := tmp_path / "model").mkdir()
    loaded = load(backend, saved(folder, 1))
    shutil.rmtree(folder)
    passes(lambda x: x * 64, loaded, X)


def test_the_same_weights_saved_again_are_no_change(tmp_path):
    loaded = load("onnxruntime", saved(tmp_path, 1))
    saved(tmp_path, 1)
    passes(lambda x: x * 64, loaded, X, threads=1)


def test_a_file_that_has_settled_is_read_only_once(tmp_path, monkeypatch):
    (path := tmp_path / "weights").write_bytes(b"one")
    monkeypatch.setattr(watched_file, "_SETTLING_SECONDS", -1)
    watched = watched_file.WatchedFile(path)
    with monkeypatch.context() as patch:
        patch.delattr(watched_file, "_checksum")
        assert not watched.has_changed()
    path.write_bytes(b"three")
    assert watched.has_changed()
