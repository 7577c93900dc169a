"""What can be known of device code without a device."""

from types import SimpleNamespace

import cupy
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import QuietHost, bundle_of, compare, compare_assertion, matmul_model, normal

from pytest_perfguard import Perfguard, PerfguardError, get_backend
from pytest_perfguard.arrays.libraries import library_named, library_of
from pytest_perfguard.backends.cupy import library as cupy_library
from pytest_perfguard.backends.onnxruntime import executor
from pytest_perfguard.backends.onnxruntime.calls import bound_call
from pytest_perfguard.backends.runners import Call, Runner
from pytest_perfguard.backends.torch import devices
from pytest_perfguard.backends.torch.module import running_device
from pytest_perfguard.backends.torch.settings import current_settings, tf32_hint, using_settings
from pytest_perfguard.bundle.array_files import arrays_in
from pytest_perfguard.bundle.decoding import Decoder
from pytest_perfguard.cli import main
from pytest_perfguard.running import waiting

X = normal(6, 4)
TORCH = library_named("torch")


def wait_for(synchronizers):
    for wait in synchronizers.values():
        wait()


@pytest.fixture
def accelerator(monkeypatch):
    """A build of torch for two accelerators, of which the second holds memory. Gives the devices waited for."""
    waited = []

    def install(kind, reserved=lambda index: index):
        answers = {"is_initialized": lambda: True, "device_count": lambda: 2, "current_device": lambda: 0}
        for name, answer in {**answers, "memory_reserved": reserved, "synchronize": waited.append}.items():
            monkeypatch.setattr(getattr(torch, kind), name, answer)
        return waited

    return install


@pytest.mark.parametrize("kind", ["cuda", "xpu"])
def test_each_accelerator_in_use_is_waited_for_and_no_other(accelerator, kind):
    waited = accelerator(kind)
    wait_for(TORCH.synchronizers([]))
    assert waited == [torch.device(kind, 1)]


def test_under_a_pluggable_allocator_the_current_device_and_those_of_the_values_are(accelerator, monkeypatch):
    def refuse(*_):
        raise RuntimeError("CUDAPluggableAllocator does not yet support getDeviceStats")

    waited = accelerator("cuda", refuse)
    wait_for(TORCH.synchronizers([SimpleNamespace(device=torch.device(each)) for each in ("cuda:1", "xla")]))
    assert waited == [torch.device("cuda", 0), torch.device("cuda", 1)]
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", refuse)
    with pytest.raises(PerfguardError, match="keeps no count"):
        devices.cuda_peak(int)


def test_a_module_on_the_second_gpu_gets_its_inputs_there():
    def module_on(*places):
        return SimpleNamespace(parameters=lambda: [SimpleNamespace(device=each) for each in places], buffers=list)

    first, second, cpu = map(torch.device, ("cuda:0", "cuda:1", "cpu"))
    modules = module_on(second), module_on(cpu), module_on(), module_on(cpu, second)
    assert [running_device(module, first) for module in modules] == [second, first, first, second]
    assert [running_device(module_on(second), wanted) for wanted in (None, cpu)] == [second, cpu]


def test_memory_on_a_device_without_counters_is_refused_for_the_sides_that_may_use_it(accelerator, monkeypatch):
    accelerator("xpu")
    monkeypatch.setattr(type(TORCH), "fillers", lambda _: [])
    with pytest.raises(PerfguardError, match="uses xpu, whose allocations cannot be seen"):
        compare(np.sin, lambda x: torch.from_numpy(x).sin().cpu(), X, max_memory_ratio=2)
    assert not compare(np.sin, np.sin, X, max_memory_ratio=2).failed


def test_an_older_torch_does_no_harm(monkeypatch):
    monkeypatch.delattr(torch, "accelerator")
    assert not compare(abs, abs, X).failed


def test_a_device_that_two_libraries_use_is_waited_for_once(accelerator, monkeypatch):
    accelerator("cuda")
    monkeypatch.setattr(type(library_named("cupy")), "synchronizers", lambda *_: {"cuda:1": int})
    assert len(waiting.waits_for(Runner(abs))) == 1


@pytest.mark.parametrize(
    ("result", "ending"), [(X, "finished"), (1.0, "finished"), (None, "unknown"), ([object()], "unknown")]
)
def test_a_result_that_we_do_not_know_is_not_taken_for_queued_work(accelerator, result, ending):
    accelerator("cuda")
    assert waiting.devices_of(Runner(abs), Call(abs), result).ending == ending


def test_a_first_call_is_not_charged_for_our_look_at_its_values(accelerator, monkeypatch, pretend):
    accelerator("cuda")
    real = waiting._leaves_of
    monkeypatch.setattr(waiting, "_leaves_of", lambda value: (pretend(1)(), real(value))[1])
    assert not Perfguard(QuietHost()).cold_start(pretend(0.01), [()], max_cold_ratio=1.5).failed


@pytest.mark.parametrize("device", ["mps:0", "xpu:0", "cuda:99", "npu:0"])
def test_a_stored_tensor_whose_device_is_missing_comes_back_as_numpy(tmp_path, device):
    np.save(tmp_path / "x.npy", X)
    host = {"type": "array", "file": "x.npy", "writeable": True}
    parts = {"host": host, "device": device, "dtype": "float32", "layout": "strided", "requires_grad": False}
    value = Decoder(arrays_in(tmp_path.joinpath)).decode({"type": "library", "library": "torch", "parts": parts})
    assert type(value) is np.ndarray
    assert np.array_equal(value, X)


@pytest.fixture
def torch_settings():
    with using_settings({}):
        yield


@pytest.mark.parametrize("advice", ["ours", "one precision alone"])
def test_a_module_exports_with_tf32_off(torch_settings, advice):
    if advice == "ours":
        assert tf32_hint().endswith("set torch.backends.cudnn.allow_tf32 = False")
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

    written = bundle_of(compare_assertion(abs, flagged, X), tmp_path)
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


def test_cupys_copy_of_a_view_starts_as_far_from_an_aligned_address():
    clone = cupy_library.copy_with_strides(X[0], np, skipped=3)
    assert np.array_equal(clone, X[0]) and clone.ctypes.data % 16 == 12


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
    wait_for(library_named("cupy").synchronizers(values))
    assert waited == expected


@pytest.mark.parametrize("provider", ["TensorrtExecutionProvider", "CUDAExecutionProvider"])
def test_inputs_are_bound_for_each_provider_that_reads_cuda_memory(monkeypatch, provider):
    session, bound = onnxruntime.InferenceSession(matmul_model(normal(4, 3)).SerializeToString()), []
    monkeypatch.setattr(session, "get_providers", lambda: [provider, "CPUExecutionProvider"])
    monkeypatch.setattr(session, "get_provider_options", lambda: {provider: {"device_id": "1"}})
    monkeypatch.setattr(executor, "bound_call", lambda *given: bound.append(given[3:]) or bound_call(*given[:3], "cpu"))
    assert compare(session, session, X).labels[1] == "candidate (onnxruntime-cuda)"
    assert set(bound) == {("cuda", 1)}
