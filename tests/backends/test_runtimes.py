"""``providers=`` and ``session_options=``, the ``Engine`` protocol, OpenVINO, and the files that models come in."""

import gc
import os

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from helpers import (
    bundle_of,
    compare,
    compare_assertion,
    load,
    matmul_model,
    normal,
    onnx_model,
    save_with_external_data,
)

from pytest_perfguard import Engine, PerfguardError
from pytest_perfguard.backends.engine import EngineBackend
from pytest_perfguard.backends.onnxruntime.backend import OrtCudaBackend
from pytest_perfguard.backends.torch import export
from pytest_perfguard.cli import main

X, WEIGHTS = normal(6, 4), normal(4, 3, seed=1)
MODEL = matmul_model(WEIGHTS)
LEVELS = onnxruntime.GraphOptimizationLevel
CPU = "CPUExecutionProvider"


def options_of(loaded):
    return loaded._runner._executor._session.get_session_options()


def unoptimised():
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads = LEVELS.ORT_DISABLE_ALL, 2
    options.add_session_config_entry("session.disable_prepacking", "1")
    return options


@pytest.mark.parametrize(
    "make",
    [
        unoptimised,
        lambda: {"graph_optimization_level": "ORT_DISABLE_ALL", "session.disable_prepacking": True},
        lambda: {"graph_optimization_level": LEVELS.ORT_DISABLE_ALL, "session.disable_prepacking": "1"},
    ],
)
def test_session_options_reach_the_session_and_the_replay(make, tmp_path, monkeypatch):
    loaded = load("onnxruntime", MODEL, session_options=(given := make()), providers=[(CPU, {})])
    path = bundle_of(compare_assertion(lambda x: 2 * x @ WEIGHTS, loaded, X, threads=1), tmp_path).path
    assert getattr(given, "intra_op_num_threads", 2) == 2
    made, real = [], onnxruntime.InferenceSession.__init__
    monkeypatch.setattr(
        onnxruntime.InferenceSession, "__init__", lambda self, *a, **k: (real(self, *a, **k), made.append(self))[0]
    )
    assert main(["replay", "--trust", str(path)]) == 1
    for options in (options_of(loaded), made[1].get_session_options()):
        assert (options.graph_optimization_level, options.intra_op_num_threads) == (LEVELS.ORT_DISABLE_ALL, 1)
        assert options.get_session_config_entry("session.disable_prepacking") == "1"


def test_a_bundle_with_a_runtimes_options_needs_trust(tmp_path):
    sides = load("onnxruntime", matmul_model(2 * WEIGHTS)), load("openvino", MODEL, session_options={"NUM_STREAMS": 1})
    path = str(bundle_of(compare_assertion(*sides, X), tmp_path).path)
    assert (main(["replay", path]), main(["replay", "--trust", path])) == (2, 1)


def test_two_loads_of_one_module_share_its_export_and_not_their_options():
    module, options = torch.nn.Linear(4, 3), unoptimised()
    plain, given = load("onnxruntime", module), load("onnxruntime", module, session_options=options)
    stale = load("onnxruntime", module, session_options=options)
    assert not compare(plain, given, X).failed
    assert plain._runner.exported() is given._runner.exported()
    assert [options_of(each).graph_optimization_level for each in (plain, given)] == [
        LEVELS.ORT_ENABLE_ALL,
        LEVELS.ORT_DISABLE_ALL,
    ]
    options.graph_optimization_level = LEVELS.ORT_ENABLE_BASIC
    with pytest.raises(PerfguardError, match="was changed after load"):
        stale(X)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"providers": ["TensorrtExecutionProvider", CPU]},
            "names TensorrtExecutionProvider, which this build .* lacks",
        ),
        ({"providers": ["AzureExecutionProvider"]}, "takes none of this model's nodes, so onnxruntime fell back"),
        ({"providers": CPU}, "must be a list of names"),
        ({"providers": []}, "must be a list of names"),
        ({"session_options": {"intra_op_threads": 1}}, "Did you mean 'intra_op_num_threads'"),
        ({"session_options": {"graph_optimization_level": "all"}}, "takes a value like"),
        ({"session_options": "fast"}, "must be an onnxruntime.SessionOptions or a dict"),
    ],
)
def test_a_fall_back_and_bad_options_are_errors(options, message):
    with pytest.raises(PerfguardError, match=message):
        load("onnxruntime", MODEL, **options)


def test_the_cuda_backend_takes_no_provider_that_is_not():
    backend = OrtCudaBackend()
    backend.name = "onnxruntime-cuda"
    with pytest.raises(PerfguardError, match="would not run on CUDA"):
        backend.load(MODEL, providers=[CPU])


class Recorded(Engine):
    events = []  # noqa: RUF012

    def __init__(self, model, threads, options):
        self.session = onnxruntime.InferenceSession(model)
        self.events.append(("open", threads, options))

    def run(self, inputs):
        return self.session.run(None, inputs)

    def close(self):
        self.events.append("close")


def backend_for(engine):
    backend = EngineBackend(engine)
    backend.name = "mine"
    return backend


def test_each_engine_is_closed_once_when_its_model_goes(monkeypatch):
    monkeypatch.setattr(Recorded, "events", [])
    loaded = backend_for(Recorded).load(MODEL, session_options={"fast": True})
    assert not compare(lambda x: x @ WEIGHTS, loaded, X, threads=1, measure=True, budget=0.05).failed
    assert Recorded.events == [("open", None, {"fast": True}), ("open", 1, {"fast": True})]
    del loaded
    gc.collect()
    assert Recorded.events[2:] == ["close", "close"]


def test_an_engine_that_returns_a_bare_array_is_told():
    class Bare(Recorded):
        def run(self, inputs):
            return super().run(inputs)[0]

    with pytest.raises(PerfguardError, match=r"Bare\.run returned 6 outputs, and the model has 1"):
        backend_for(Bare).load(MODEL)(X)


def test_openvino_keeps_float32_unless_asked_and_takes_threads():
    import openvino

    def compiled(loaded):
        return loaded._runner._executor._engine._compiled

    loaded = load("openvino", MODEL)
    assert compare(lambda x: x @ WEIGHTS, loaded, X, threads=1).diff.max_abs < 1e-6
    assert compiled(loaded).get_property("INFERENCE_PRECISION_HINT") == openvino.Type.f32
    assert compiled(loaded).get_property("INFERENCE_NUM_THREADS") == 1
    asked = load("openvino", MODEL, session_options={"EXECUTION_MODE_HINT": "PERFORMANCE"})
    assert "PERFORMANCE" in str(compiled(asked).get_property("EXECUTION_MODE_HINT"))


def test_an_openvino_failure_is_located_and_replays_without_trust(tmp_path):
    def net(activation):
        return onnx_model(
            [("MatMul", ["x", "w"], ["m"]), (activation, ["m"], ["a"]), ("Neg", ["a"], ["y"])],
            {"x": ["n", 4], "unread": [1]},
            ["y"],
            {"w": WEIGHTS},
        )

    written = bundle_of(
        compare_assertion(load("onnxruntime", net("Tanh")), load("openvino", net("Sigmoid")), X, X[0, :1]), tmp_path
    )
    assert written.manifest["result"]["layer"] == "a"
    assert "openvino==" in (written.path / "requirements.txt").read_text()
    assert main(["replay", str(written.path)]) == 1


def test_an_operator_that_openvino_lacks_is_named():
    from sklearn.linear_model import Ridge

    with pytest.raises(PerfguardError, match="OpenVinoEngine cannot load") as raised:
        load("openvino", Ridge().fit(X, X[:, 0]).predict)(X)
    assert "LinearRegressor" in str(raised.value.__cause__)


@pytest.mark.parametrize("backend", ["numpy", "onnxruntime", "openvino"])
@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_weights_behind_a_link(tmp_path, backend, link):
    save_with_external_data(matmul_model(WEIGHTS), tmp_path / "m.onnx")
    (tmp_path / "snapshot").mkdir()
    for name in ("m.onnx", "m.onnx.data"):
        link(tmp_path / name, tmp_path / "snapshot" / name)
    assert not compare(lambda x: x @ WEIGHTS, load(backend, tmp_path / "snapshot/m.onnx"), X).failed


@pytest.mark.parametrize(
    ("location", "message"), [("../m.onnx.data", "do not lie beside"), ("short", "cut short"), ("gone", "No such file")]
)
def test_weights_that_are_elsewhere_or_incomplete(tmp_path, location, message):
    model = onnx.load(save_with_external_data(matmul_model(WEIGHTS), tmp_path / "m.onnx"), load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    (tmp_path / "short").write_bytes(b"1234")
    with pytest.raises(PerfguardError, match=message):
        load("numpy", tmp_path / "m.onnx")


def test_a_newer_or_an_ort_file_is_not_called_damaged(tmp_path):
    by_version, by_opset = matmul_model(WEIGHTS), matmul_model(WEIGHTS)
    by_version.ir_version = by_opset.opset_import[0].version = 99
    for newer in (by_version, by_opset):
        with pytest.raises(PerfguardError, match="is newer than this runtime"):
            load("onnxruntime", newer)
    load(
        "onnxruntime",
        matmul_model(normal(4, 5000)),
        session_options={"optimized_model_filepath": str(tmp_path / "m.ort")},
    )
    with pytest.raises(PerfguardError, match=r"in the \.ort format, which only onnxruntime reads"):
        load("numpy", tmp_path / "m.ort")
    sides = load("numpy", matmul_model(normal(4, 5000, seed=1))), load("onnxruntime", tmp_path / "m.ort")
    assert main(["replay", str(bundle_of(compare_assertion(*sides, X), tmp_path).path)]) == 1


def test_a_module_too_large_for_one_message_keeps_its_weights_beside_it(monkeypatch, tmp_path):
    monkeypatch.setattr(export, "LARGEST_MESSAGE", 1000)
    module = torch.nn.Linear(4, 5000)
    loaded = load("onnxruntime", module)
    assert not compare(module, loaded, X).failed
    assert not compare(module, load("numpy", module), X).failed
    path = loaded._runner.exported().path
    assert path.stat().st_size < module.weight.nbytes
    written = bundle_of(compare_assertion(lambda x: np.zeros((6, 5000), np.float32), loaded, X), tmp_path)
    assert written.manifest["not_captured"] == []


def test_openvino_gets_each_input_whatever_it_calls_it():
    nodes = [("Dropout", ["b"], ["kept"]), ("Identity", ["a"], ["same"]), ("Sub", ["same", "kept"], ["y"])]
    model = onnx_model(nodes, {"a": [4], "unread": [4], "b": [4]}, ["y"])
    assert np.array_equal(load("openvino", model)(b=X[1], unread=X[2], a=X[0]), X[0] - X[1])


def test_openvino_refuses_a_value_for_an_input_that_it_has_frozen():
    loaded = load("openvino", onnx_model([("Mul", ["x", "w"], ["y"])], {"x": [4], "w": [4]}, ["y"], {"w": X[0]}))
    assert np.array_equal(loaded(X[1]), X[1] * X[0])
    with pytest.raises(PerfguardError, match="made a constant of 'w'"):
        loaded(X[1], w=X[2])
