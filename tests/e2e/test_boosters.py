"""LightGBM's and XGBoost's estimators on onnxruntime."""

import lightgbm
import numpy as np
import pytest
import xgboost
from helpers import compare, load, normal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pytest_perfguard.backends import exporting
from pytest_perfguard.errors import UnsupportedModelError

X = normal(200, 4)
X[::17, 2] = np.nan
SCORE = X[:, 0] + X[:, 1] ** 2
TARGETS = {"two": (SCORE > 1).astype(int), "three": np.digitize(SCORE, [0, 1.5]), "number": SCORE}
SMALL = {"n_estimators": 8, "max_depth": 3, "n_jobs": 1}
MAKERS = {
    "lightgbm": lambda kind: getattr(lightgbm, f"LGBM{kind}")(verbose=-1, **SMALL),
    "xgboost": lambda kind: getattr(xgboost, f"XGB{kind}")(**SMALL),
}


@pytest.mark.parametrize("library", MAKERS)
@pytest.mark.parametrize(
    ("target", "method"),
    [
        ("two", "predict"),
        ("two", "predict_proba"),
        ("three", "predict"),
        ("three", "predict_proba"),
        ("number", "predict"),
    ],
)
def test_a_method_alone_and_in_a_pipeline(library, target, method):
    estimator = MAKERS[library]("Regressor" if target == "number" else "Classifier")
    for model in (estimator, make_pipeline(StandardScaler(), estimator)):
        reference = getattr(model.fit(X, TARGETS[target]), method)
        outcome = compare(reference, load("onnxruntime", reference), normal(40, 4, seed=1) * (X[:40] * 0 + 1))
        assert not outcome.failed, outcome.message


@pytest.mark.parametrize("library", MAKERS)
def test_fitting_again_is_seen_and_frames_and_searches_work(library):
    import pandas as pd

    frame, search = (
        pd.DataFrame(X, columns=list("abcd")),
        GridSearchCV(MAKERS[library]("Regressor"), {"max_depth": [2]}, cv=2),
    )
    for model in (search, search.estimator):
        loaded = load("onnxruntime", model.fit(frame, SCORE).predict)
        first = loaded(frame)
        model.fit(frame, -SCORE)
        assert not compare(model.predict, loaded, frame).failed
        assert not np.allclose(first, loaded(frame))


def test_without_onnxmltools_it_says_what_to_install(monkeypatch):
    monkeypatch.setattr(exporting, "find_spec", lambda name: None if name == "onnxmltools" else name)
    with pytest.raises(UnsupportedModelError, match=r"pip install onnxmltools$"):
        load("onnxruntime", MAKERS["xgboost"]("Regressor").fit(X, SCORE).predict)
