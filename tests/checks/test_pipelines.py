"""scikit-learn pipelines on frames against their ONNX models, with bugs that were planted in one step each."""

import copy
import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import compare, load, passes
from onnxruntime import InferenceSession
from skl2onnx import to_onnx
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import FeatureUnion, Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from pytest_perfguard import PerfguardError, adapt
from pytest_perfguard.backends.tables.base import NarwhalsLibrary

RNG = np.random.default_rng(0)
NUMBERS = ["mean radius", "2nd size", "age"]
FRAME = pd.DataFrame(RNG.normal([0, 50, 9], [1, 20, 3], (60, 3)), columns=NUMBERS, dtype="float32").assign(
    **{"home town": RNG.choice(["Oslo", "Rome", "Lima", "?"], 60)}
)
Y = (FRAME["mean radius"] + FRAME["age"] / 3 + (FRAME["home town"] == "Oslo") > 3).astype(int)
FRAME.loc[::5, "age"] = np.nan


def fitted(final=None, output="default"):
    numbers = Pipeline([("impute", SimpleImputer()), ("scale", StandardScaler())])
    text = Pipeline(
        [
            ("impute", SimpleImputer(missing_values="?", strategy="constant", fill_value="Oslo")),
            ("encode", OneHotEncoder(sparse_output=output == "default", handle_unknown="ignore")),
        ]
    )
    prepare = ColumnTransformer([("numbers", numbers, NUMBERS), ("text", text, ["home town"])])
    steps = [("prepare", prepare), ("reduce", PCA(5)), ("classify", LogisticRegression() if final is None else final)]
    return Pipeline(steps).set_output(transform=output).fit(FRAME, Y)


def shipped(model, frame=FRAME):
    return load("onnxruntime", to_onnx(model, frame[:1], options={"zipmap": False}), outputs=["probabilities"])


def step(model, name):
    for part in name.split("."):
        model = (getattr(model, "named_transformers_", None) or model.named_steps)[part]
    return model


BUGS = {
    "prepare.numbers.impute": lambda each: setattr(each, "statistics_", each.statistics_ + 1),
    "prepare.numbers.scale": lambda each: setattr(each, "scale_", each.scale_ * 1.05),
    "prepare.text.impute": lambda each: setattr(each, "statistics_", np.array(["Rome"], object)),
    "prepare.text.encode": lambda each: setattr(each, "categories_", [each.categories_[0][::-1]]),
    "reduce": lambda each: setattr(each, "mean_", each.mean_ + 0.1),
    "classify": lambda each: setattr(each, "intercept_", each.intercept_ + 0.1),
}


@pytest.mark.parametrize("output", ["default", "pandas"])
@pytest.mark.parametrize("name", BUGS)
def test_the_step_is_named(name, output):
    wrong = copy.deepcopy(model := fitted(output=output))
    BUGS[name](step(wrong, name))
    assert compare(model.predict_proba, shipped(wrong), FRAME).result().layer == name
    assert "transform" not in vars(step(model, "reduce"))


def test_of_two_steps_the_first_is_named_whichever_side_the_pipeline_is():
    wrong = copy.deepcopy(model := fitted())
    for name in ("prepare.numbers.impute", "classify"):
        BUGS[name](step(wrong, name))
    assert compare(shipped(wrong), model.predict_proba, FRAME).result().layer == "prepare.numbers.impute"


def test_a_gross_error_in_a_union_is_named_and_not_the_union():
    union = FeatureUnion([("pca", PCA(2)), ("best", SelectKBest(k=2))])
    frame = FRAME[NUMBERS].fillna(0)
    wrong = copy.deepcopy(model := Pipeline([("both", union), ("classify", LogisticRegression())]).fit(frame, Y))
    wrong["both"].transformer_list[0][1].components_[0] *= -1
    assert compare(model.predict_proba, shipped(wrong, frame.values), frame).result().layer == "both.pca"


def test_outputs_of_another_form_blame_no_step():
    outcome = compare(fitted().predict_proba, load("onnxruntime", to_onnx(fitted(), FRAME[:1])), FRAME)
    assert "load(..., outputs=[...])" in outcome.message and outcome.result().layer is None


def test_an_encoder_with_other_categories_is_named():
    wrong = fitted().fit(FRAME.replace({"home town": {"Lima": "Rome"}}), Y)
    assert compare(fitted().predict_proba, shipped(wrong), FRAME).result().layer == "prepare.text.encode"


def test_the_search_sees_through_adapt():
    wrong = copy.deepcopy(model := fitted(RandomForestClassifier(5, random_state=0)))
    BUGS["prepare.text.encode"](step(wrong, "prepare.text.encode"))
    sides = (adapt(each, pd.DataFrame, lambda y: y[:, 1]) for each in (model.predict_proba, shipped(wrong)))
    assert compare(*sides, dict(FRAME.items())).result().layer == "prepare.text.encode"


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table], ids=["pandas", "polars", "Arrow"])
def test_a_file_takes_its_frame_and_the_advice_for_float64_works(convert):
    model = fitted()
    expected, wide = model.predict_proba(FRAME), FRAME.astype(dict.fromkeys(NUMBERS, "float64"))
    passes(lambda _: expected, shipped(model), convert(FRAME))
    with pytest.raises(PerfguardError, match="the frame has float64 in 'mean radius'") as raised:
        compare(lambda _: expected, shipped(model), convert(wide))
    advice = re.search(r"adapt\(.*\)", str(raised.value))[0]
    passes(
        lambda _: expected, eval(advice, {"side": shipped(model), "adapt": adapt, "pl": pl, "pa": pa}), convert(wide)
    )


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas], ids=["pandas", "polars"])
def test_advice_for_many_columns_goes_by_type(convert):
    wide = pd.DataFrame(RNG.random((30, 40))).add_prefix("c").assign(n=np.arange(30))
    model = LogisticRegression(max_iter=999).fit(wide.to_numpy("float32"), Y[:30])
    side, expected = shipped(model, wide.to_numpy("float32")), model.predict_proba(wide.to_numpy("float32"))
    with pytest.raises(PerfguardError) as raised:
        compare(lambda _: expected, side, convert(wide))
    advice = re.search(r"adapt\(.*\)", str(raised.value))[0]
    assert len(advice) < 150
    passes(lambda _: expected, eval(advice, {"side": side, "adapt": adapt, "pl": pl}), convert(wide))


def test_our_own_export_takes_names_with_spaces_and_advises_on_float64():
    model = fitted()
    side = load("onnxruntime", model.predict_proba)
    passes(model.predict_proba, side, FRAME)
    wide = FRAME.astype(dict.fromkeys(NUMBERS, "float64"))
    with pytest.raises(PerfguardError, match=r"adapt\(side, before") as raised:
        compare(model.predict_proba, side, wide)
    assert "damaged" not in str(raised.value)


@pytest.mark.parametrize("by_column", [False, True])
def test_the_booleans_of_get_dummies(by_column):
    frame = pd.get_dummies(FRAME.fillna(0))
    first = [make_column_transformer((StandardScaler(), NUMBERS), remainder="passthrough")] * by_column
    model = make_pipeline(*first, StandardScaler(), LogisticRegression()).fit(frame, Y)
    as_floats = frame.astype("float32")
    for side in (
        load("onnxruntime", model.predict_proba),
        shipped(model, as_floats if by_column else as_floats.values),
    ):
        passes(model.predict_proba, side, frame)


def test_unpacking_a_frame_is_timed_unless_adapt_does_it(pretend, monkeypatch):
    model, expected = fitted(), fitted().predict_proba(FRAME)
    for owner, name, seconds in ((NarwhalsLibrary, "for_a_model", 0.001), (InferenceSession, "run", 0.002)):
        real, tick = getattr(owner, name), pretend(seconds)
        monkeypatch.setattr(owner, name, lambda *args, real=real, tick=tick: tick() and real(*args))

    def seconds_of(side):
        return compare(lambda _: tick() * expected, side, FRAME, measure=True, threads=1).result().seconds[1]

    assert seconds_of(shipped(model)) == pytest.approx(0.006)
    unpacked = adapt(shipped(model), lambda frame: {name: frame[[name]].to_numpy() for name in frame})
    assert seconds_of(unpacked) == pytest.approx(0.002)


def test_two_columns_for_one_input_are_refused():
    with pytest.raises(PerfguardError, match="both fit the ONNX input 'mean_radius'"):
        compare(lambda _: 1, shipped(fitted()), FRAME.assign(**{"mean-radius": FRAME["age"]}))
