"""What every backend must do. With a GPU, `make test-gpu` runs this on the CUDA backends too."""

import copy
import dataclasses

import numpy as np
import pytest
import torch
from helpers import compare, matmul_model, normal, onnx_model, save_with_external_data

from pytest_perfguard import PerfguardError, diff

ARRAY_API = ["numpy", "torch", "jax", "cupy", "torch-cuda"]
ONNX = ["numpy", "onnxruntime", "onnxruntime-cuda", "openvino"]
MODULES = ["torch", "torch-cuda", *ONNX]
X, WEIGHTS = normal(6, 4), normal(4, 3, seed=1)
# A GPU may multiply in TF32.
LOOSE = {"rtol": {"cuda": 1e-2, "jax": 1e-2}, "atol": {"cuda": 1e-2, "jax": 1e-2}}
pytestmark = pytest.mark.perfguard(**LOOSE, budget=0.2)


def on(backends):
    return pytest.mark.perfguard(backends=backends)


@on([*ARRAY_API, "onnxruntime", "onnxruntime-cuda", "openvino"])
@pytest.mark.parametrize("x", [X, X[::-1, ::2], X.astype(np.int32), X > 0], ids=["plain", "strided", "int", "bool"])
def test_asarray_keeps_values_and_dtype(perfguard_backend, x):
    array = perfguard_backend.asarray(x)
    perfguard_backend.synchronize()
    back = perfguard_backend.to_numpy(array)
    assert back.dtype == x.dtype
    assert np.array_equal(back, x)


@on(ARRAY_API)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64, np.int64])
def test_a_function_gets_the_backends_arrays_and_returns_numpy(perfguard_backend, dtype):
    xp, native = perfguard_backend.xp, type(perfguard_backend.asarray(X))

    def double(pair, *, times):
        assert type(pair["x"]) is native
        return {"y": xp.multiply(pair["x"], times)}

    x = (X * 2**40).astype(dtype)
    y = perfguard_backend.load(double)({"x": x}, times=2)["y"]
    assert (type(y), y.dtype) == (np.ndarray, dtype)
    assert np.array_equal(y, 2 * x)


@on(ARRAY_API)
@pytest.mark.parametrize("transfers", [False, True])
def test_checks_on_a_function(perfguard, transfers):
    xp, load = perfguard.backend.xp, perfguard.backend.load
    assert perfguard.compare(np.sin, load(xp.sin), X, measure=True, transfers=transfers).speedup > 0
    assert perfguard.batch_vs_loop(load(xp.sin), X, measure=True, transfers=transfers).speedup > 0
    assert compare(np.sin, load(xp.cos), X, rtol=1e-2, atol=1e-2).kind == "mismatch"


@on([*ARRAY_API, "onnxruntime", "onnxruntime-cuda"])
def test_one_implementation_each(perfguard):
    def multiply(x):
        return x @ perfguard.backend.asarray(WEIGHTS)

    linear = torch.nn.Linear(4, 3, bias=False)
    linear.weight.data = torch.from_numpy(WEIGHTS.T)
    onnx = matmul_model(WEIGHTS)
    loaded = perfguard.backend.load(numpy=multiply, torch=linear, jax=multiply, cupy=multiply, onnxruntime=onnx)
    perfguard.compare(lambda x: x @ WEIGHTS, loaded, X)


@dataclasses.dataclass
class Prediction:
    logits: object
    extras: object


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.norm = torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3)

    def forward(self, x, shift=None, scale=1.0):
        assert not torch.is_grad_enabled()
        logits = self.norm(self.linear(x)) * scale + (0 if shift is None else shift)
        return Prediction(logits, {"total": logits.sum(1), "nothing": None})


@pytest.fixture(scope="module")
def net():
    torch.manual_seed(0)
    return Net().eval()


@on(MODULES)
@pytest.mark.parametrize("transfers", [False, True])
def test_a_module_keeps_its_output_structure_for_any_batch_size(perfguard, net, transfers):
    loaded = perfguard.backend.load(net)
    output = loaded(X[:1])
    assert (type(output), type(output.logits), output.extras["nothing"]) == (Prediction, np.ndarray, None)
    perfguard.compare(net, loaded, X, measure=True, transfers=transfers)
    perfguard.batch_vs_loop(loaded, X, kwargs={"shift": X[:, :3], "scale": 2.0})
    assert perfguard.backend.load(net, outputs=["logits"])(X).shape == (6, 3)
    assert {parameter.device.type for parameter in net.parameters()} == {"cpu"}


@on(MODULES)
def test_a_module_is_left_as_it_was(perfguard):
    net = Net()
    before = copy.deepcopy(net.state_dict())
    perfguard.compare(net, perfguard.backend.load(net), X, measure=True, check=False)
    assert diff(before, net.state_dict(), rtol=0, atol=0)
    assert all(part.training for part in net.modules())


@on(MODULES)
def test_changed_weights_are_seen(perfguard):
    net = torch.nn.Linear(4, 3)
    loaded = perfguard.backend.load(net)
    first = loaded(X)
    with torch.no_grad():
        net.bias += 1
    assert diff(first + 1, loaded(X), atol=1e-2)
    net.weight.data.mul_(2)
    perfguard.compare(net, loaded, X)
    net.register_forward_hook(lambda module, inputs, output: output + 1)
    perfguard.compare(net, loaded, X)


@on(MODULES)
def test_dtypes_are_never_cast(perfguard, net):
    loaded = perfguard.backend.load(net)
    for call in (lambda x: loaded(x), lambda x: perfguard.compare(loaded, loaded, x)):
        with pytest.raises(PerfguardError, match=r"float64.*float32.*never cast"):
            call(X.astype(np.float64))


@on(ONNX)
@pytest.mark.parametrize("form", ["path", "text", "bytes", "proto", "external"])
def test_an_onnx_model_in_any_form(perfguard, tmp_path, form):
    model, path = matmul_model(WEIGHTS), tmp_path / "model.onnx"
    path.write_bytes(model.SerializeToString())
    forms = {"path": path, "text": str(path), "bytes": path.read_bytes(), "proto": model}
    loaded = perfguard.backend.load(forms.get(form) or save_with_external_data(model, path))
    assert type(loaded(X)) is np.ndarray
    perfguard.compare(lambda x: x @ WEIGHTS, loaded, X, measure=True, threads=1)


TWO_WAYS = onnx_model(
    [("Add", ["a", "b"], ["sum"]), ("Sub", ["a", "b"], ["gap"])], {"a": ["n", 1], "b": ["n", 1]}, ["sum", "gap"]
)
A, B = X[:, :1], X[:, 1:2]


@on(ONNX)
def test_onnx_inputs_and_outputs(perfguard):
    import pandas as pd

    loaded = perfguard.backend.load(TWO_WAYS)
    frame = pd.DataFrame({"unused": "text", "b": B[:, 0], "a": A[:, 0]})
    calls = (loaded(A, B), loaded(A, b=B), loaded(b=B, a=A), loaded({"a": A, "b": B}), loaded(frame))
    for outputs in (*calls, loaded(A.tolist(), torch.from_numpy(B))):
        assert np.array_equal(outputs["gap"], A - B)
        assert np.array_equal(outputs[0], A + B)
    perfguard.compare(lambda a, b: (a + b, a - b), loaded, A, B)
    perfguard.compare(np.subtract, perfguard.backend.load(TWO_WAYS, outputs=["gap"]), A, B, post=np.ravel)
    both = perfguard.backend.load(TWO_WAYS, outputs=[-1])
    perfguard.compare(lambda a, b: {"gap": a - b, "more": a}, both, A, B, post=lambda output: output["gap"])


@on(ONNX)
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda load: load("missing.onnx"), "cannot read the ONNX file .*missing.onnx"),
        (lambda load: load(b"not a model"), "damaged"),
        (lambda load: load(b""), "damaged"),
        (lambda load: load(TWO_WAYS.SerializeToString()[:-20]), "damaged"),
        (lambda load: load(b"version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
        (lambda load: load(TWO_WAYS, outputs=["gaps"]), "Did you mean 'gap'"),
        (lambda load: load(TWO_WAYS, outputs="gap"), "must be a list"),
        (lambda load: load(TWO_WAYS)(A, bb=B), "no input named 'bb'. Did you mean 'b'"),
        (lambda load: load(TWO_WAYS)(A), "needs 'b' too"),
        (lambda load: load(TWO_WAYS)(A, B, B), "takes 2 inputs"),
        (lambda load: load(TWO_WAYS)(A, a=A), "by position and by keyword"),
        (lambda load: load(TWO_WAYS)(A, B.astype(float)), "'b' is float64.*takes float32"),
        (lambda load: load(TWO_WAYS)(A, X), r"shape \(6, 4\).*takes \(n, 1\)"),
        (lambda load: load(3), "cannot take 3"),
        (lambda load: load(), "takes one model"),
        (lambda load: load(nunpy=abs), "Did you mean 'numpy'"),
    ],
)
def test_bad_input(perfguard_backend, call, message):
    with pytest.raises(PerfguardError, match=message):
        call(perfguard_backend.load)


@on(ONNX[:-1])  # OpenVINO has none of ONNX's operators for classical models
@pytest.mark.parametrize(
    ("name", "classes", "method"),
    [
        ("linear_model.LogisticRegression", ["no", "yes"], "predict"),
        ("linear_model.LogisticRegression", [0, 1], "predict_proba"),
        ("linear_model.LogisticRegression", [0, 1], "decision_function"),
        ("linear_model.LogisticRegression", [0, 1, 2], "decision_function"),
        ("linear_model.LogisticRegression", [0, 1, 2], "predict_log_proba"),
        ("svm.LinearSVC", [0, 1], "predict"),
        ("svm.LinearSVC", [0, 1], "decision_function"),
        ("svm.SVC", [0, 1], "decision_function"),
        ("ensemble.IsolationForest", [0], "predict"),
        ("linear_model.Ridge", [0.0, 1.0], "predict"),
        ("tree.DecisionTreeClassifier", [0, 1, 2], "predict_proba"),
        ("decomposition.PCA", [0], "transform"),
        ("cluster.KMeans", [0], "transform"),
        ("cluster.KMeans", [0], "predict"),
    ],
)
def test_a_scikit_learn_method(perfguard, name, classes, method):
    import importlib

    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    module, _, kind = name.partition(".")
    estimator = getattr(importlib.import_module(f"sklearn.{module}"), kind)(random_state=0)
    if kind == "IsolationForest":
        estimator.set_params(n_estimators=5)  # converting its default 100 trees takes 10 s
    x = normal(60, 4)
    for model in (estimator, make_pipeline(StandardScaler(), estimator)):
        reference = getattr(model.fit(x, np.resize(classes, 60)), method)
        perfguard.compare(reference, perfguard.backend.load(reference), x[:9])
