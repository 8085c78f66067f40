import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.metrics import accuracy_score
from sktime.benchmarking.classification import ClassificationBenchmark
from sktime.classification.dummy import DummyClassifier
from sktime.classification.model_evaluation import evaluate
from sktime.classification.model_selection import TSCGridSearchCV
from sktime.datasets import load_basic_motions, load_japanese_vowels
from sktime.datatypes import convert_to
from sktime.utils.estimator_checks import check_estimator

from ltts import PersonalizedOversampler, Pipeline, TimeLTClassifier
from ltts.sktime import SktimeClassifier, SortedStratifiedKFold


@pytest.fixture
def adapter():
    return SktimeClassifier(
        Pipeline([PersonalizedOversampler(), TimeLTClassifier(max_steps=4, random_state=0)])
    )


def test_sktime_estimator_checks():
    results = check_estimator(SktimeClassifier, raise_exceptions=True, verbose=False)
    assert len(results) > 50
    assert set(results.values()) == {"PASSED"}


def test_folds_are_sorted_and_stratified():
    y = np.random.default_rng(0).permutation(np.repeat([0, 1], [27, 3]))
    for train, test in SortedStratifiedKFold(y, 3).split(np.zeros(30)):
        assert (np.diff(train) > 0).all()
        assert (np.diff(test) > 0).all()
        assert np.bincount(y[test]).tolist() == [9, 1]
    with pytest.raises(ValueError, match="30 labels, but X has 5"):
        next(SortedStratifiedKFold(y).split(np.zeros(5)))


def test_evaluate_on_unequal_lengths(adapter):
    X, y = load_japanese_vowels(split="train")
    results = evaluate(
        adapter, cv=SortedStratifiedKFold(y, 2), X=X, y=y, scoring=accuracy_score, error_score="raise"
    )
    assert (results["test_accuracy_score"] > 0.9).tolist() == [True, True]


def test_classification_benchmark_scores_adapter(adapter):
    X, y = load_basic_motions(split="train")
    benchmark = ClassificationBenchmark()
    benchmark.add_estimator(adapter)
    benchmark.add_estimator(DummyClassifier())
    benchmark.add_task(lambda: (X, y), SortedStratifiedKFold(y, 2), [accuracy_score])
    accuracy = benchmark.run().set_index("model_id")["accuracy_score_mean"]
    assert accuracy["SktimeClassifier"] > 0.9
    assert accuracy["DummyClassifier"] == 0.25


def test_grid_search(adapter, make_sinusoids):
    grid = {"estimator__timeltclassifier__kernel_weight": [0, 0.7]}
    search = TSCGridSearchCV(adapter, grid, cv=2, error_score="raise").fit(*make_sinusoids())
    assert search.best_params_ == {"estimator__timeltclassifier__kernel_weight": 0.7}
    assert search.score(*make_sinusoids(seed=1)) > 0.9


def test_labels_are_aligned_by_case_id(adapter, make_sinusoids):
    X, y = make_sinusoids()
    frame, labels = convert_to(X, "pd-multiindex"), pd.Series(y).sample(frac=1, random_state=0)
    assert (adapter.fit(frame, labels).predict(frame) == y).all()
    assert adapter.score(frame, labels) == 1


class MetadataEcho(BaseEstimator):
    """Predicts from the metadata alone."""

    def fit(self, X, y, groups, X_static):
        assert (list(X), list(X_static)) == (["var_0", "var_1"], ["model"])
        np.testing.assert_array_equal(self.predict(X, groups, X_static), y)
        return self

    def predict(self, X, groups, X_static):
        return (groups + (X_static["model"] == "pump")).to_numpy() % 2


@pytest.mark.parametrize("mtype", ["pd-multiindex", "df-list"])
def test_metadata_columns_follow_the_cases_through_evaluate(make_sinusoids, mtype):
    frame = convert_to(make_sinusoids((12,))[0], "pd-multiindex")
    case_ids = frame.index.get_level_values(0)
    frame = frame.assign(site=case_ids // 3, model=np.where(case_ids % 2, "pump", "fan"))
    X, y = convert_to(frame, mtype), (np.arange(12) // 3 + np.arange(12)) % 2
    adapter = SktimeClassifier(MetadataEcho(), group_column="site", static_columns=["model"])
    results = evaluate(
        adapter, SortedStratifiedKFold(y, 2), X, y, scoring=accuracy_score, error_score="raise"
    )
    assert results["test_accuracy_score"].tolist() == [1, 1]
    assert adapter.fit(X, y).score(X, y) == 1
    for column, message in ("var_0", "'var_0' varies within a case"), ("plant", "lacks the columns"):
        with pytest.raises(ValueError, match=message):
            adapter.set_params(group_column=column).fit(X, y)
