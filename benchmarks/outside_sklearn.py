"""Outside pairs from scikit-learn: fitted estimators against skl2onnx's conversion."""

from collections.abc import Iterator

import numpy as np
from outside_pairs import Pair, seed_for
from sklearn.base import is_regressor
from sklearn.utils import all_estimators

from pytest_perfguard import get_backend

# These cover the families that skl2onnx converts and that take a matrix of real numbers.
_ESTIMATORS = """
    AdaBoostClassifier AdaBoostRegressor BaggingClassifier BaggingRegressor BayesianGaussianMixture BayesianRidge
    BernoulliNB Binarizer CalibratedClassifierCV DecisionTreeClassifier DecisionTreeRegressor ElasticNet
    ExtraTreesClassifier ExtraTreesRegressor GaussianMixture GaussianNB GaussianProcessRegressor
    GaussianRandomProjection GradientBoostingClassifier GradientBoostingRegressor HistGradientBoostingClassifier
    HistGradientBoostingRegressor HuberRegressor IncrementalPCA IsolationForest KMeans KNNImputer KNeighborsClassifier
    KNeighborsRegressor KernelPCA LinearDiscriminantAnalysis LinearRegression LinearSVC LinearSVR LogisticRegression
    MLPClassifier MLPRegressor MaxAbsScaler MinMaxScaler Normalizer NuSVR OneClassSVM PCA PLSRegression
    PolynomialFeatures PowerTransformer QuadraticDiscriminantAnalysis QuantileTransformer RandomForestClassifier
    RandomForestRegressor Ridge RidgeClassifier RobustScaler SGDClassifier SVC SVR SelectKBest SimpleImputer
    StandardScaler TruncatedSVD TweedieRegressor
"""


def sklearn_pairs(seed: int) -> Iterator[Pair]:
    backend, classes = get_backend("onnxruntime"), dict(all_estimators())
    for name in _ESTIMATORS.split():
        rng = np.random.default_rng(seed_for(name, seed))
        train, test = np.split(rng.standard_normal((144, 6)).astype(np.float32), [120])
        score = train @ rng.standard_normal(6) + rng.standard_normal(120) / 2
        model = classes[name]()
        settings = {"random_state": seed, "n_estimators": 10, "n_quantiles": 10}  # Small models keep the run short.
        if name == "GaussianRandomProjection":  # Its default size is larger than our six columns.
            settings["n_components"] = 3
        if name.startswith("Hist"):
            settings["max_iter"] = 10
        model.set_params(**{key: value for key, value in settings.items() if key in model.get_params()})
        labels = np.digitize(score, np.quantile(score, [1 / 3, 2 / 3]))
        model.fit(train, score.astype(np.float32) if is_regressor(model) else labels)
        method = next(each for each in ("predict_proba", "predict", "transform") if hasattr(model, each))
        reference = getattr(model, method)
        yield Pair("sklearn", f"{name}.{method}", reference, backend.load(reference), (test,))
