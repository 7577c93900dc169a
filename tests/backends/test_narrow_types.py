"""bfloat16, 8-bit floats and 4-bit integers, into and out of ONNX models."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from helpers import bundle_of, compare, compare_assertion, load

from pytest_perfguard import PerfguardError, load_bundle
from pytest_perfguard.backends.onnxruntime.calls import bound_call
from pytest_perfguard.cli import main

X = np.float32([[1, 2, 3], [4, 6, 1], [2, 2, 4]])  # an odd number, which 4-bit types pad
TYPES = {
    "bfloat16": ml_dtypes.bfloat16,
    "float8e4m3fn": ml_dtypes.float8_e4m3fn,
    "float8e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    "int4": ml_dtypes.int4,
    "uint4": ml_dtypes.uint4,
}


def model_of(signature, body):
    return onnx.parser.parse_model(f'<ir_version: 11, opset_import: ["": 23]> g {signature} {{ {body} }}')


def cast(source, target):
    return model_of(
        f"({source}[n, 3] x) => ({target}[n, 3] y)", f"y = Cast<to={getattr(onnx.TensorProto, target.upper())}>(x)"
    )


@pytest.mark.parametrize("backend", ["onnxruntime", "numpy"])
@pytest.mark.parametrize("name", TYPES)
def test_in_and_out(backend, name):
    narrow = X.astype(TYPES[name])
    output = load(backend, cast("float", name))(X)
    assert (output.dtype, output.tobytes()) == (narrow.dtype, narrow.tobytes())
    assert np.array_equal(load(backend, cast(name, "float"))(narrow[::-1]), X[::-1])
    assert load(backend, cast(name, name))(narrow[:0]).shape == (0, 3)
    assert not compare(lambda x: x, load(backend, cast(name, name)), narrow, measure=True, budget=0.05).failed
    assert compare(lambda x: x[::-1], load(backend, cast(name, name)), narrow).kind == "mismatch"


@pytest.mark.parametrize("name", ["bfloat16", "int4"])
def test_through_a_binding(name):
    session, narrow = onnxruntime.InferenceSession(cast(name, name).SerializeToString()), X.astype(TYPES[name])
    (output,) = bound_call(session, {"x": narrow}, ["y"], "cpu").run()
    assert (output.dtype, output.tobytes()) == (narrow.dtype, narrow.tobytes())


def test_a_tensor_into_a_bare_session_with_its_profile_and_bundle(tmp_path):
    session = onnxruntime.InferenceSession(cast("bfloat16", "float8e4m3fn").SerializeToString())
    x = torch.from_numpy(X).bfloat16()
    assert "Cast" in compare(lambda x: x.to(torch.float8_e4m3fn), session, x, min_speedup=1000, budget=0.1).message
    path = bundle_of(compare_assertion(lambda x: 2 * x, session, x), tmp_path).path
    assert load_bundle(path).candidate[0].dtype == ml_dtypes.float8_e4m3fn
    assert main(["replay", "--trust", str(path)]) == 1


def test_what_cannot_be_done_says_so():
    with pytest.raises(PerfguardError, match="is float32, but the ONNX model takes float8_e4m3fn"):
        load("onnxruntime", cast("float8e4m3fn", "float"))(X)
    both = model_of(
        "(float[n, 3] x) => (bfloat16[n, 3] y, seq(float[n, 3]) z)", "y = Cast<to=16>(x)\nz = SequenceConstruct(x)"
    )
    with pytest.raises(PerfguardError, match=r"cannot return tensor\(bfloat16\).*outputs="):
        load("onnxruntime", both)(X)
    assert load("onnxruntime", both, outputs=["y"])(X).dtype == ml_dtypes.bfloat16
