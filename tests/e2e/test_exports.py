"""Models through the real exporters of torch and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import batch_vs_loop, compare, load, normal
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from pytest_perfguard import PerfguardError
from pytest_perfguard.backends.torch import export as torch_export

X = normal(6, 4)


@pytest.fixture
def exports(monkeypatch):
    made, real = [], torch_export._export
    monkeypatch.setattr(torch_export, "_export", lambda *args, **kwargs: made.append(1) or real(*args, **kwargs))
    return made


def test_a_model_is_exported_once_for_each_signature_and_quietly(exports, capfd, recwarn, caplog):
    module = torch.nn.Softmax(-1)
    for backend, x in [("onnxruntime", X[:1]), ("onnxruntime", X), ("numpy", X[:3])]:
        assert not compare(module, load(backend, module), x).failed
    assert len(exports) == 1
    assert not caplog.records
    assert not compare(module, load("onnxruntime", module), X[:, :2]).failed
    assert len(exports) == 2
    assert (capfd.readouterr(), recwarn.list) == (("", ""), [])


class DependsOnBatchSize(torch.nn.Module):
    def __init__(self, rule):
        super().__init__()
        self.rule = rule

    def forward(self, x):
        return x + 1 if self.rule(x.shape[0]) else x - 1


@pytest.mark.parametrize("rule", [lambda n: n > 4, lambda n: n == 6])
def test_an_export_is_redone_for_a_batch_size_that_it_does_not_fit(rule):
    module = DependsOnBatchSize(rule)
    loaded = load("onnxruntime", module)
    for rows in (6, 3, 1):
        assert not compare(module, loaded, X[:rows]).failed


def test_a_branch_that_the_exporter_drops_shows_as_a_mismatch():
    # torch records no condition for this one, so the dynamic export really is wrong for one row.
    module = DependsOnBatchSize(lambda n: n == 1)
    assert compare(module, load("onnxruntime", module), X[:1]).kind == "mismatch"


def test_a_failed_export_is_an_error():
    class Branching(torch.nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    with pytest.raises(PerfguardError, match="Branching could not be exported"):
        load("onnxruntime", Branching())(X)


def test_scikit_learn_with_a_data_frame_and_after_a_refit():
    frame = pd.DataFrame({"size": X[:, 0], "kind": list("ababab")})
    columns = make_column_transformer((StandardScaler(), ["size"]), (OneHotEncoder(), ["kind"]))
    for model, data in [(make_pipeline(columns, LogisticRegression()), frame), (LogisticRegression(), frame[["size"]])]:
        loaded = load("onnxruntime", model.fit(data, [0, 1, 0, 1, 1, 0]).predict_proba)
        assert not compare(model.predict_proba, loaded, data).failed
        model.fit(data, [1, 1, 0, 0, 0, 0])
        assert not batch_vs_loop(loaded, data).failed
        assert np.allclose(loaded(data), model.predict_proba(data), atol=1e-5)


# A fault that users have reported to skl2onnx. The expected verdicts are model-labelled.


def test_tree_thresholds_rounded_to_float32():
    from sklearn.ensemble import HistGradientBoostingRegressor

    train = np.linspace(0, 9.8, 50, dtype=np.float32).repeat(4)[:, None]
    model = HistGradientBoostingRegressor(max_iter=5, min_samples_leaf=2).fit(train, np.sin(3 * train[:, 0]))
    loaded, levels = load("onnxruntime", model.predict), np.unique(train).astype(float)
    assert not compare(model.predict, loaded, train).failed
    midpoints = ((levels[1:] + levels[:-1]) / 2).astype(np.float32)[:, None]
    assert compare(model.predict, loaded, midpoints).kind == "mismatch"


OFFSET = 0.0


def shifted(x):
    return x + OFFSET


def test_an_export_follows_what_the_modules_code_reads(exports, monkeypatch):
    power = 1

    class Base(torch.nn.Module):
        factor = 2.0

    class Scaled(Base):
        def forward(self, x):
            return shifted(x**power * self.factor)

    module = Scaled().eval()

    def exports_so_far():
        assert not compare(module, load("onnxruntime", module), X).failed
        return len(exports)

    assert exports_so_far() == exports_so_far() == 1
    Base.factor = 3.0
    assert exports_so_far() == 2
    monkeypatch.setitem(globals(), "OFFSET", 1.0)
    assert exports_so_far() == 3
    power = 2
    assert exports_so_far() == 4
    Scaled.forward = lambda self, x: -x
    assert exports_so_far() == exports_so_far() == 5
