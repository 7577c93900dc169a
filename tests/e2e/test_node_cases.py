"""The cases that ship in the onnx package, against a plain session. `make test-onnx-nodes` runs them all."""

import os
import random
import warnings

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import load

from pytest_perfguard import PerfguardError, diff

SAMPLE = 150


@pytest.fixture(scope="module")
def cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return sorted(collect_testcases(None), key=lambda case: case.name)


def as_arrays(values):
    return [onnx.numpy_helper.to_array(each) if isinstance(each, onnx.TensorProto) else each for each in values]


def is_narrow(case):
    values = as_arrays(each for values in case.data_sets[0] for each in values)
    return any(getattr(each, "dtype", np.dtype(int)).type.__module__ == "ml_dtypes" for each in values)


def sampled(cases):
    return cases if os.environ.get("ALL_NODE_CASES") else random.Random(0).sample(cases, min(SAMPLE, len(cases)))


def feed_of(case):
    values = (np.asarray(each) if isinstance(each, np.generic) else each for each in as_arrays(case.data_sets[0][0]))
    return dict(zip((each.name for each in case.model.graph.input), values, strict=False))


def session_for(case):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(case.model.SerializeToString(), options)


def our_outputs(case):
    outputs = load("onnxruntime", case.model)(**feed_of(case))
    return list(outputs) if len(case.model.graph.output) > 1 else [outputs]


def is_same(one, other):
    if isinstance(one, list):
        return isinstance(other, list) and len(one) == len(other) and all(map(is_same, one, other))
    if not isinstance(one, np.ndarray):
        return one == other
    return (one.dtype, one.shape) == (other.dtype, other.shape) and np.array_equal(one, other, one.dtype.kind in "fc")


def test_we_agree_with_a_plain_session(cases):
    ran, differing = 0, []
    for case in sampled([each for each in cases if not is_narrow(each)]):
        try:
            expected, again = (session_for(case).run(None, feed_of(case)) for _ in range(2))
        except Exception:  # onnxruntime does not run it
            continue
        outputs, ran = our_outputs(case), ran + 1
        is_random = not is_same(expected, again)
        if not (np.shape(expected[0]) == np.shape(outputs[0]) if is_random else is_same(expected, outputs)):
            differing.append(case.name)
    print(f"\n{ran} cases ran in a plain session, and we differ on {len(differing)}")
    assert differing == []
    assert ran > SAMPLE / 2


def test_each_narrow_case_that_onnxruntime_loads_gives_the_expected_values(cases):
    narrow, ran, differing = [each for each in cases if is_narrow(each)], 0, []
    for case in narrow:
        try:
            session_for(case)
        except Exception:  # it has no kernel for these types
            with pytest.raises(PerfguardError):
                our_outputs(case)
            continue
        outputs, expected, ran = our_outputs(case), as_arrays(case.data_sets[0][1]), ran + 1
        assert [(each.dtype, each.shape) for each in outputs] == [(each.dtype, each.shape) for each in expected]
        if case.name.startswith("test_cast") and "int" in expected[0].dtype.name:
            # ONNX leaves a cast out of range undefined.
            given, limits = as_arrays(case.data_sets[0][0])[0].astype(float), ml_dtypes.iinfo(expected[0].dtype)
            is_defined = (limits.min <= given) & (given <= limits.max)
            outputs, expected = outputs[0][is_defined], expected[0][is_defined]
        if not diff(expected, outputs):
            differing.append(case.name)
    print(f"\n{ran} of {len(narrow)} cases with narrow types ran, and {len(differing)} differ from the expected values")
    assert differing == []
    assert ran > len(narrow) / 2
