"""A pipeline with text and numeric columns against the ONNX file that it ships as."""

import numpy as np
import pytest
from skl2onnx import to_onnx
from sklearn.compose import ColumnTransformer
from sklearn.datasets import load_diabetes
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

NUMBERS, TEXT = ["bmi", "blood pressure", "glucose"], ["sex", "age group"]


@pytest.fixture(scope="module")
def patients():
    data = load_diabetes(as_frame=True, scaled=False).frame
    table = data[["bmi", "bp", "s6"]].set_axis(NUMBERS, axis=1).astype("float32")
    table.loc[::7, "glucose"] = np.nan
    table["sex"] = data["sex"].map({1: "first", 2: "second"})
    table["age group"] = (data["age"] // 20 * 20).map("from {:.0f}".format)
    return table, data["target"] > 140


@pytest.fixture(scope="module")
def model(patients):
    numbers = Pipeline([("impute", SimpleImputer(strategy="median")), ("scale", StandardScaler())])
    prepare = ColumnTransformer([("numbers", numbers, NUMBERS), ("text", OneHotEncoder(), TEXT)])
    return Pipeline([("prepare", prepare), ("classify", LogisticRegression())]).fit(*patients)


@pytest.fixture(scope="module")
def shipped(model, patients):
    return to_onnx(model, patients[0][:1], options={"zipmap": False})


# Taking the frame apart is timed on both sides, and the lead shrinks as the batch grows.
@pytest.mark.perfguard(backends=["onnxruntime"], threads=1)
@pytest.mark.parametrize(("rows", "min_speedup"), [(1, 5), (100, 5), (10_000, 1.2)])
def test_shipped_file(perfguard, model, shipped, patients, rows, min_speedup):
    batch = patients[0].sample(rows, replace=True, random_state=0)
    loaded = perfguard.backend.load(shipped, outputs=["probabilities"])
    perfguard.compare(model.predict_proba, loaded, batch, min_speedup=min_speedup)
