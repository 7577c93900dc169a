"""Rules for devices, as far as torch's meta device, the CPU and a stand-in for a missing GPU can show them."""

import gc
import pickle
import threading
import time
from types import SimpleNamespace

import cupy
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import bundle_of, compare, compare_assertion, load, matmul_model, normal, passes

from pytest_perfguard import PerfguardError, load_bundle
from pytest_perfguard.arrays.libraries import Filler, library_named
from pytest_perfguard.backends import cuda_driver
from pytest_perfguard.backends.cupy import library as cupy_library
from pytest_perfguard.backends.onnx_model import OnnxModel
from pytest_perfguard.backends.onnxruntime import executor
from pytest_perfguard.backends.onnxruntime.calls import FixedBinding
from pytest_perfguard.backends.onnxruntime.optimiser import forms_of
from pytest_perfguard.backends.onnxruntime.settings import CPU, CUDA, describe_settings
from pytest_perfguard.backends.runners import Setup
from pytest_perfguard.backends.torch import devices
from pytest_perfguard.backends.torch.devices import able_to_hold
from pytest_perfguard.backends.torch.module import ModuleRunner, on_device
from pytest_perfguard.cli import main
from pytest_perfguard.errors import NotCapturedError, UnsupportedModelError

X = torch.from_numpy(normal(6, 4))
TORCH, META = library_named("torch"), torch.device("meta")
ASSERT = "CUDA error: device-side assert triggered"


class Gpu:
    """torch's tensors count as lying on it. Once it is broken, waiting for it and reading from it raise."""

    def __init__(self, monkeypatch):
        self.is_broken, to_host = False, type(TORCH).to_host
        monkeypatch.setattr(type(TORCH), "synchronizers", lambda *_: {"cuda:0": self.wait})
        monkeypatch.setattr(type(TORCH), "is_on_host", lambda *_: False)
        monkeypatch.setattr(type(TORCH), "to_host", lambda *given: self.wait() or to_host(*given))

    def wait(self):
        if self.is_broken:
            raise RuntimeError("CUDA error: the context is lost")

    def breaking(self, function, when):
        def kernel(*args):
            self.is_broken |= bool(when(*args))  # As on a real one, the error comes only with the next wait.
            return function(*args)

        return kernel


@pytest.fixture
def gpu(monkeypatch):
    return Gpu(monkeypatch)


def test_an_error_that_breaks_the_device_is_no_refusal_of_a_varied_input(gpu):
    outcome = compare(gpu.breaking(torch.sin, lambda x: len(x) == 1), torch.sin, X, vary=True)
    assert outcome.kind == "error" and "refuses all further work" in outcome.message
    assert any("on a varied input: axis 0 of length 1" in note for note in outcome.error.__notes__)


@pytest.mark.parametrize("text", [ASSERT, "CUDA failure 700: an illegal memory access was encountered"])
def test_nor_is_one_from_a_library_that_cannot_be_asked(text):
    def reference(x):
        if len(x) == 1:
            raise RuntimeError(text)
        return x

    assert compare(reference, np.copy, X.numpy(), vary=True).kind == "error"
    text = "CUDA out of memory"
    passes(reference, np.copy, X.numpy(), vary=True)


def test_nor_is_one_in_a_run_for_evidence_and_diagnosis_keeps_its_failure(gpu):
    in_float64 = gpu.breaking(torch.sin, lambda x: x.dtype == torch.float64)
    assert compare(in_float64, torch.cos, X).kind == "error"
    gpu.is_broken = False
    outcome = compare(torch.sin, gpu.breaking(torch.cos, lambda x: len(x) < 6), X)
    assert outcome.kind == "mismatch" and outcome.message.count("refuses all further work") == 1


def test_the_bundle_still_gets_the_inputs_that_broke_it(gpu, tmp_path):
    kernel = gpu.breaking(torch.sin, lambda x: len(x) == 1)
    path = bundle_of(compare_assertion(torch.sin, kernel, X, vary=True), tmp_path).path
    gpu.is_broken = False
    assert load_bundle(path).args[0].shape == (1, 4)


def test_its_failure_stands_though_the_random_state_cannot_be_put_back(gpu, monkeypatch):
    def set_rng_state(*_):
        if gpu.is_broken:
            raise torch.AcceleratorError(ASSERT)

    monkeypatch.setattr(devices, "random_states", lambda: {"cuda:0": np.zeros(16, np.uint8)})
    monkeypatch.setattr(devices, "require", lambda _: None)
    monkeypatch.setattr(torch.cuda, "set_rng_state", set_rng_state)
    assert "refuses all further work" in compare(torch.sin, gpu.breaking(torch.sin, lambda _: True), X).message


def test_no_test_runs_after_it(run_tests):
    source = f"""
def kernel(x):
    raise RuntimeError({ASSERT!r})
def test_first(perfguard):
    perfguard.compare(abs, kernel, cases=[1])
def test_second():
    pass
"""
    result = run_tests(source)
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*this was on case 0", "*test_first has broken the GPU for this process*"])


def test_nor_after_the_original_of_a_recording_has_broken_it(run_tests):
    source = f"""
from pytest_perfguard import recorded
def kernel(x):
    raise RuntimeError({ASSERT!r})
def test_first(perfguard):
    perfguard.compare(recorded(lambda: kernel), abs, 1)
def test_second():
    pass
"""
    run_tests(source, "--perfguard-record").assert_outcomes(failed=1)


def test_an_axis_that_labels_point_into_is_not_cut_on_a_device(gpu):
    loss = gpu.breaking(torch.nn.functional.cross_entropy, lambda x, labels: labels.max() >= x.shape[1])
    outcome = passes(loss, loss, X, torch.tensor([0, 3, 1, 2, 3, 0]), vary=["shapes"])
    assert "could be a bad index were not tried" in outcome.notes[-1]


@pytest.mark.parametrize("view", [X[:, ::2], X.T, X[1:], X[:1].expand(3, 4), X.numpy()[::2]])
def test_a_view_reaches_the_device_as_it_lies(view):
    here, there = on_device(view, None), on_device(view, META)
    assert (there.device, there.stride(), there.storage_offset()) == (META, here.stride(), here.storage_offset())


def needs_alignment(x):
    return x * (x.data_ptr() % 16 == 0)


def test_a_copy_is_no_more_aligned_than_the_view_and_nor_is_that_of_a_bundle(tmp_path):
    passes(torch.clone, needs_alignment, X.reshape(-1)[4:].clone())
    path = bundle_of(compare_assertion(torch.clone, needs_alignment, X.reshape(-1)[1:]), tmp_path).path
    assert main(["replay", "--trust", str(path)]) == 1


def test_all_large_blocks_that_a_device_keeps_are_filled(monkeypatch):
    size, filled = 2**23, []
    monkeypatch.setattr(type(TORCH), "fillers", lambda _: [Filler(lambda size, _: filled.append(size), 3 * size)])
    passes(np.sin, np.sin, np.zeros(size // 4, np.float32))
    assert filled == [size] * 4


def test_lengths_stay_on_the_cpu_beside_a_tensor_that_the_user_has_placed():
    bind = ModuleRunner(torch.nn.Linear(4, 2, device=META)).open(Setup())
    assert [each.device.type for each in bind((X.to(META), X, X.numpy()), {}).args] == ["meta", "cpu", "meta"]
    assert bind((X,), {}).args[0].device == META


@pytest.mark.parametrize("wanted", [None, META])
def test_a_module_on_two_devices_runs_as_it_is(wanted):
    module = torch.nn.Sequential(torch.nn.Linear(4, 2), torch.nn.Linear(2, 2, device=META))
    assert ModuleRunner(module, wanted).open(Setup())((X,), {}).fn is module


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_module_with_weight_norm_is_copied_to_the_device():
    module = torch.nn.utils.weight_norm(torch.nn.Linear(4, 2))
    assert ModuleRunner(module, META).open(Setup())((X,), {}).run().device == META
    assert module.weight.device.type == "cpu"


def test_float64_leaves_only_mps():
    mps, cuda = torch.device("mps"), torch.device("cuda")
    places = [able_to_hold(*each) for each in ((torch.float64, mps), (torch.float32, mps), (torch.float64, cuda))]
    assert places == [torch.device("cpu"), mps, cuda]


def test_the_memory_of_a_cuda_graph_is_not_taken_for_none(monkeypatch):
    monkeypatch.setattr(torch.cuda.CUDAGraph.__base__, "replay", lambda _: None, raising=False)
    graph = object.__new__(torch.cuda.CUDAGraph)
    graph._tracker = None
    with pytest.raises(PerfguardError, match="uses a CUDA graph, whose allocations cannot be seen"):
        compare(torch.clone, lambda x: graph.replay() or x, X, max_memory_ratio=0.5)


def test_another_allocator_of_cupys_concerns_only_the_sides_that_use_cupy(monkeypatch):
    monkeypatch.setattr(cupy_library, "has_device", lambda: True)
    monkeypatch.setattr(cupy_library, "_has_started", lambda: False)
    monkeypatch.setattr(cupy.cuda, "get_allocator", lambda: print)
    passes(np.sin, np.sin, X.numpy(), max_memory_ratio=2)
    with pytest.raises(PerfguardError, match="uses CuPy with another allocator"):
        compare(np.sin, lambda x: cupy.get_array_module(x).sin(x), X.numpy(), max_memory_ratio=2)


def test_a_garbage_collection_is_no_use_of_jax():
    import jax  # noqa: F401 (it adds a callback to the collector)

    passes(np.sin, lambda x: np.sin(x) + 0 * gc.collect(0), X.numpy(), max_memory_ratio=100)


def test_kernels_that_no_known_library_launches_are_waited_for(monkeypatch):
    queue = []

    def get_current(context):
        context._obj.value = 1

    def synchronize():
        time.sleep(sum(queue))
        queue.clear()

    driver = SimpleNamespace(cuCtxGetCurrent=get_current, cuCtxSynchronize=synchronize)
    monkeypatch.setattr(cuda_driver, "_loaded_driver", lambda: driver)
    outcome = compare(lambda: queue.append(0.001), lambda: queue.append(0.02), check=False, max_slowdown=2, budget=1)
    assert outcome.kind == "speed"


def test_a_device_array_that_cannot_be_copied_must_not_carry_the_answer_over():
    class DeviceArray:
        __cuda_array_interface__ = property(lambda _: {})

        def __init__(self):
            self._lock, self._memory = threading.Lock(), np.zeros(3)

        def __array__(self, dtype=None, copy=None):
            return self._memory.copy()

    with pytest.raises(PerfguardError, match="a DeviceArray among the arguments cannot be copied"):
        compare(lambda out: out._memory.fill(1) or out, lambda out: out, DeviceArray())


def test_cupys_kernels_are_stored_without_their_compiled_code():
    reduce, compiled = library_named("cupy").reduce, cupy.cuda.function.Module()
    kernel, fused = cupy.ElementwiseKernel("T x", "T y", "y = 2 * x", "double"), cupy.fuse(np.sin)
    kernel._elementwise_kernel_memo[0] = fused._memo[0] = compiled
    make, arguments, state = reduce(kernel)
    (restored := make(*arguments)).__setstate__(state)
    assert (restored.operation, restored._elementwise_kernel_memo) == ("y = 2 * x", {})
    assert b"Module" not in pickle.dumps(reduce(fused))
    with pytest.raises(NotCapturedError, match="lasts only in this process"):
        reduce(compiled)


@pytest.fixture
def asked_providers(monkeypatch):
    """Sessions run on the CPU, and claim the providers that they were asked for."""
    asked, real = [], onnxruntime.InferenceSession

    class Session(real):
        def __init__(self, source, options, providers, **others):
            asked.append(providers)
            super().__init__(source, options, providers=[CPU], **others)

        def get_providers(self):
            return [name for name, _ in asked[-1]]

    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, CPU])
    return asked


def test_cuda_keeps_float32_and_must_take_a_node(asked_providers):
    model = matmul_model(normal(4, 3))
    with pytest.raises(UnsupportedModelError, match="takes none of this model's nodes"):
        executor.launch_session(OnnxModel.read(model), None, default_provider=CUDA)
    with pytest.raises(PerfguardError, match="takes none of this model's nodes"):
        load("onnxruntime", model, providers=[(CUDA, {"use_tf32": "1"})])(X.numpy())
    assert [each[0][1]["use_tf32"] for each in asked_providers] == ["0", "1"]


def test_a_session_with_a_cuda_graph_gets_the_same_addresses_in_every_call(monkeypatch):
    weights, addresses = normal(4, 3), set()
    session = onnxruntime.InferenceSession(matmul_model(weights).SerializeToString())
    run = session.run_with_iobinding
    monkeypatch.setattr(session, "get_provider_options", lambda: {CPU: {"enable_cuda_graph": "1"}})
    monkeypatch.setattr(executor, "FixedBinding", lambda *_: FixedBinding("cpu", 0))
    monkeypatch.setattr(
        session, "run_with_iobinding", lambda to: run(to) or addresses.add(to.get_outputs()[0].data_ptr())
    )
    cases = [normal(6, 4, seed=seed) for seed in range(3)]
    passes(lambda x: x @ weights, session, cases=cases, max_slowdown=1000, budget=0.1)
    passes(lambda x: x @ weights, session, cases[1], transfers=True)
    assert len(addresses) == 1
    with pytest.raises(PerfguardError, match="takes only the shapes and the outputs of its first run"):
        compare(lambda x: x @ weights, session, cases[0][:2])


@pytest.mark.parametrize(("provider", "has_levels"), [(CUDA, True), ("CoreMLExecutionProvider", False)])
def test_no_optimised_model_is_asked_of_a_provider_that_compiles(provider, has_levels):
    model = OnnxModel.read(matmul_model(normal(4, 3)))
    settings = describe_settings(onnxruntime.InferenceSession(model.source))
    settings["providers"].insert(0, (provider, {}))
    assert (len(list(forms_of(model, settings, executor.SessionExecutor))) > 1) == has_levels
