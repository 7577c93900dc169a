"""What can be known of device code without a device."""

from types import SimpleNamespace

import cupy
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import bundle_of, compare, compare_case, matmul_model, normal

from pytest_perfguard import PerfguardError, get_backend
from pytest_perfguard.arrays.libraries import library_named, library_of
from pytest_perfguard.backends.cupy import library as cupy_library
from pytest_perfguard.backends.onnxruntime import executor
from pytest_perfguard.backends.onnxruntime.calls import bound_call
from pytest_perfguard.backends.torch import devices
from pytest_perfguard.backends.torch.module import running_device
from pytest_perfguard.backends.torch.settings import current_settings, tf32_hint, using_settings
from pytest_perfguard.bundle.decoding import Decoder
from pytest_perfguard.cli import main

X = normal(6, 4)
TORCH = library_named("torch")


@pytest.fixture
def accelerator(monkeypatch):
    """A build of torch for two accelerators, of which the second holds memory. Gives the devices waited for."""
    waited = []

    def install(kind, reserved=lambda index: index):
        monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: torch.device(kind))
        monkeypatch.setattr(torch.accelerator, "synchronize", waited.append)
        answers = {"is_initialized": lambda: True, "device_count": lambda: 2, "current_device": lambda: 0}
        for name, answer in {**answers, "memory_reserved": reserved}.items():
            monkeypatch.setattr(getattr(torch, kind), name, answer)
        return waited

    return install


@pytest.mark.parametrize("kind", ["cuda", "xpu"])
def test_each_accelerator_in_use_is_waited_for_and_no_other(accelerator, kind):
    waited = accelerator(kind)
    TORCH.synchronizer([])()
    assert waited == [torch.device(kind, 1)]


def test_under_a_pluggable_allocator_the_current_device_and_those_of_the_values_are(accelerator, monkeypatch):
    def refuse(*_):
        raise RuntimeError("CUDAPluggableAllocator does not yet support getDeviceStats")

    waited = accelerator("cuda", refuse)
    TORCH.synchronizer([SimpleNamespace(device=torch.device("cuda", 1))])()
    assert waited == [torch.device("cuda", 0), torch.device("cuda", 1)]
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", refuse)
    with pytest.raises(PerfguardError, match="keeps no count"):
        devices.cuda_peak(int)


def test_a_module_on_the_second_gpu_gets_its_inputs_there():
    first, second, cpu = map(torch.device, ("cuda:0", "cuda:1", "cpu"))
    assert [running_device(own, first) for own in (second, cpu, None)] == [second, first, first]
    assert [running_device(second, wanted) for wanted in (None, cpu)] == [second, cpu]


def test_memory_on_a_device_without_counters_is_refused(monkeypatch):
    assert TORCH.unmetered_device(SimpleNamespace(device=torch.device("mps"), is_cuda=False)) == "mps"
    monkeypatch.setattr(type(TORCH), "unmetered_device", lambda *_: "mps")
    with pytest.raises(PerfguardError, match="uses mps, whose allocations cannot be seen"):
        compare(torch.sin, torch.sin, torch.ones(3), max_memory_ratio=2)


@pytest.mark.parametrize("device", ["mps:0", "xpu:0", "cuda:99", "npu:0"])
def test_a_stored_tensor_whose_device_is_missing_comes_back_as_numpy(tmp_path, device):
    np.save(tmp_path / "x.npy", X)
    host = {"type": "array", "file": "x.npy", "writeable": True}
    parts = {"host": host, "device": device, "dtype": "float32", "layout": "strided", "requires_grad": False}
    value = Decoder(tmp_path.joinpath).decode({"type": "library", "library": "torch", "parts": parts})
    assert type(value) is np.ndarray
    assert np.array_equal(value, X)


@pytest.fixture
def torch_settings():
    with using_settings({}):
        yield


@pytest.mark.parametrize("advice", ["ours", "one precision alone"])
def test_a_module_exports_with_tf32_off(torch_settings, advice):
    if advice == "ours":
        assert tf32_hint().endswith("set torch.backends.cudnn.allow_tf32 to False")
        torch.backends.cudnn.allow_tf32 = False
        assert tf32_hint() is None
    else:
        torch.backends.cudnn.conv.fp32_precision = "ieee"
    before, module = current_settings(), torch.nn.Linear(4, 3)
    assert not compare(module, get_backend("onnxruntime").load(module), X).failed
    assert current_settings() == before


@pytest.mark.parametrize("precision", ["high", "medium"])
def test_restored_settings_can_be_read_the_older_way_too(torch_settings, precision):
    with using_settings({}):
        torch.set_float32_matmul_precision(precision)
        torch.backends.cudnn.allow_tf32 = False
        recorded = current_settings()
    assert (torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32) == ("highest", True)
    with using_settings(recorded):
        assert current_settings() == recorded
        assert (torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32) == (precision, False)


def test_a_callable_that_mentions_torchs_backends_is_bundled(tmp_path):
    def flagged(x):
        return x + torch.backends.cudnn.enabled + torch.backends.mkldnn.enabled

    written = bundle_of(compare_case(abs, flagged, X), tmp_path)
    assert written.manifest["not_captured"] == []
    assert main(["replay", "--trust", str(written.path)]) == 1


BASE = normal(8, 6)
VIEWS = [BASE[::2, 1:4], BASE[::-1, ::-2], BASE.T, BASE[:0], np.broadcast_to(BASE[0], (3, 6))]


@pytest.mark.parametrize("view", VIEWS)
def test_cupys_copies_keep_their_strides(view):
    clone = cupy_library.copy_with_strides(view, np)  # numpy has the same functions
    assert np.array_equal(clone, view)
    assert not np.shares_memory(clone, view)
    assert clone.strides == view.strides or not view.size


def test_cupys_sparse_arrays_are_recognised():
    import cupyx.scipy.sparse

    for kind in (cupyx.scipy.sparse.csr_array, cupyx.scipy.sparse.csr_matrix):
        assert library_of(object.__new__(kind)).name == "cupy"


@pytest.mark.parametrize(("context", "expected"), [(0, []), (1, [0, 1])])
def test_cupy_is_waited_for_only_once_it_has_started_and_then_wherever_the_values_lie(monkeypatch, context, expected):
    waited = []
    monkeypatch.setattr(cupy_library, "has_device", lambda: True)
    monkeypatch.setattr(cupy.cuda.driver, "ctxGetCurrent", lambda: context)
    monkeypatch.setattr(cupy.cuda.runtime, "getDevice", lambda: 0)
    monkeypatch.setattr(cupy.cuda, "Device", lambda number: SimpleNamespace(synchronize=lambda: waited.append(number)))
    values = [SimpleNamespace(data=SimpleNamespace(device=SimpleNamespace(id=1)))] * context
    if synchronize := library_named("cupy").synchronizer(values):
        synchronize()
    assert (waited, bool(synchronize)) == (expected, bool(context))


@pytest.mark.parametrize("provider", ["TensorrtExecutionProvider", "CUDAExecutionProvider"])
def test_inputs_are_bound_for_each_provider_that_reads_cuda_memory(monkeypatch, provider):
    session, bound = onnxruntime.InferenceSession(matmul_model(normal(4, 3)).SerializeToString()), []
    monkeypatch.setattr(session, "get_providers", lambda: [provider, "CPUExecutionProvider"])
    monkeypatch.setattr(session, "get_provider_options", lambda: {provider: {"device_id": "1"}})
    monkeypatch.setattr(executor, "bound_call", lambda *given: bound.append(given[3:]) or bound_call(*given[:3], "cpu"))
    assert compare(session, session, X).labels[1] == "candidate (onnxruntime-cuda)"
    assert set(bound) == {("cuda", 1)}
