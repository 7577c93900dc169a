"""One fitted model, three ways to predict: scikit-learn, onnxruntime and hand-written numpy."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

pytestmark = [
    pytest.mark.perfguard(threads=1),
    pytest.mark.parametrize("method", ["predict", "predict_proba"]),
    pytest.mark.parametrize("rows", [1, 10, 100], ids="{}rows".format),
]


@pytest.fixture(scope="module", params=[5, 30], ids="{}features".format)
def fitted(request):
    x, y = load_breast_cancer(return_X_y=True)
    x = scale(x[:, : request.param]).astype(np.float32)
    return LogisticRegression().fit(x, y), x


@pytest.mark.perfguard(backends=["onnxruntime"], min_speedup=2)
def test_converted(perfguard, fitted, method, rows):
    model, x = fitted
    reference = getattr(model, method)
    perfguard.compare(reference, perfguard.backend.load(reference), x[:rows])


@pytest.mark.perfguard(min_speedup=2)
def test_by_hand(perfguard, fitted, method, rows):
    model, x = fitted
    weights, bias = model.coef_[0], model.intercept_[0]

    def predict(x):
        return model.classes_[(x @ weights + bias > 0).astype(int)]

    def predict_proba(x):
        positive = 1 / (1 + np.exp(-(x @ weights + bias)))
        return np.stack([1 - positive, positive], axis=1)

    by_hand = predict if method == "predict" else predict_proba
    perfguard.compare(getattr(model, method), by_hand, x[:rows])
