"""The classifier, the sampler and the pipeline inside scikit-learn's and imbalanced-learn's tools."""

import subprocess
import sys

import numpy as np
import pytest
from sklearn import clone, config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    StratifiedGroupKFold,
    TunedThresholdClassifierCV,
    cross_val_predict,
    cross_validate,
)
from sklearn.utils.estimator_checks import parametrize_with_checks
from sktime.classification.distance_based import KNeighborsTimeSeriesClassifier

from ltts import PersonalizedOversampler, Pipeline, TimeLTClassifier


def make_classifier(**params):
    return TimeLTClassifier(**{"max_steps": 4, "random_state": 0, **params})


@pytest.fixture
def model():
    return Pipeline([PersonalizedOversampler(random_state=0), make_classifier()])


@pytest.fixture
def data(make_sinusoids):
    return make_sinusoids((45, 15), length=24)


@parametrize_with_checks(
    [make_classifier()],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "Weights and repeats give other minibatches."
    },
)
def test_sklearn_contract(estimator, check):
    check(estimator)


def test_steps_are_named_whenever_they_are_set(model):
    assert list(clone(model).named_steps) == ["personalizedoversampler", "timeltclassifier"]
    model.set_params(steps=[("sampler", PersonalizedOversampler()), make_classifier()], sampler__beta=0.2)
    assert (model["sampler"].beta, model["timeltclassifier"].max_steps) == (0.2, 4)


def test_grid_search_in_two_processes(model, data):
    grid = {"personalizedoversampler__beta": [0.4, 0.6], "timeltclassifier__n_scales": [2, 3]}
    search = GridSearchCV(model, grid, scoring="balanced_accuracy", cv=2, n_jobs=2, error_score="raise").fit(
        *data
    )
    assert search.cv_results_["mean_test_score"].min() > 0.9


def test_halving_search(model, data):
    grid = {"timeltclassifier__kernel_weight": [0, 0.7]}
    search = HalvingGridSearchCV(model, grid, cv=2, factor=2, random_state=0, error_score="raise").fit(*data)
    assert search.best_params_ == {"timeltclassifier__kernel_weight": 0.7}


def test_grouped_predictions_of_a_list(model, data):
    X, y = data
    X = [x[:, : 20 + i % 5] for i, x in enumerate(X)]
    proba = cross_val_predict(
        model, X, y, groups=np.arange(60) % 6, cv=StratifiedGroupKFold(3), method="predict_proba"
    )
    assert (proba.argmax(1) == y).mean() > 0.9


@pytest.mark.parametrize("wrapper", [CalibratedClassifierCV, TunedThresholdClassifierCV])
def test_wrappers(model, make_sinusoids, wrapper):
    assert wrapper(model, cv=2).fit(*make_sinusoids((45, 15))).score(*make_sinusoids((20, 20), seed=1)) > 0.85


def test_copies_inherit_routed_weights(model, data):
    X, y = data
    with config_context(enable_metadata_routing=True):
        model[-1].set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        params = {"sample_weight": 1 + 2 * y}
        result = cross_validate(model, X, y, cv=3, params=params, return_estimator=True, error_score="raise")
    assert result["estimator"][0][-1].class_counts_.tolist() == [30, 3 * (10 + 10)]


def test_validation_data_passes_the_sampler(model, data):
    model.fit(*data, timeltclassifier__X_val=data[0], timeltclassifier__y_val=data[1])
    assert "val_loss" in model[-1].history_[0]


def test_sampler_before_another_classifier(data):
    model = Pipeline(
        [PersonalizedOversampler(random_state=0), KNeighborsTimeSeriesClassifier(distance="euclidean")]
    )
    assert (model.fit(*data).predict(data[0]) == data[1]).all()


def test_import_loads_no_extra_and_no_baseline():
    others = {"dask", "sktime", "matplotlib", "pypots", "neuralforecast", "ltts._models.baselines"}
    code = f"import sys, ltts; print({others} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
