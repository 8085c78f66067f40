"""Group labels, the group baseline and pooled folds in the classification benchmark."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from ltts import benchmark
from ltts.benchmark import _classification
from ltts.benchmark._profiler import ResourceProfiler
from ltts.datasets import Cases, ClassificationData


def make_cases(group_labels):
    """Return interleaved groups of 12 cases. A case is 10 times its group, plus its class, plus noise."""
    groups = np.tile(group_labels, 12)
    y = (np.arange(len(groups)) < 3 * len(group_labels)).astype(int)
    noise = np.random.default_rng(0).normal(0, 0.05, (len(y), 1, 4))
    return Cases((10 * groups + y)[:, None, None] + noise, y, groups)


DATA = ClassificationData("patients", make_cases([0, 1, 2, 3]), make_cases([4, 5, 6]))


def run_task(estimator, data=DATA, **options):
    (task,) = benchmark.classification_tasks([data], seeds=[0], **options)
    return task.run(estimator, ResourceProfiler())


@pytest.fixture
def recorder(monkeypatch):
    """A classifier that records the group counts of each call, and checks that groups match their cases."""

    class RecordingClassifier(ClassifierMixin, BaseEstimator):
        def record(self, method_name, X, groups):
            if groups is not None:
                np.testing.assert_array_equal((X[:, 0] + 1) // 10, groups)
                calls.append((method_name, set(np.unique_counts(groups).counts)))

        def fit(self, X, y, groups=None):
            self.record("fit", X, groups)
            self.classes_ = np.unique(y)
            return self

        def predict(self, X, groups=None):
            self.record("predict", X, groups)
            return np.zeros(len(X), int)

    calls = []
    monkeypatch.setattr(_classification, "_PREDICT_BATCH_SIZE", 30)
    return RecordingClassifier(), calls


@pytest.mark.parametrize("in_pipeline", [False, True])
@pytest.mark.parametrize(
    ("groups", "test_cases", "expected"),
    [
        ("auto", DATA.test, ["fit", "predict", "predict"]),
        ("auto", make_cases([3, 4, 5]), []),
        ("auto", replace(DATA.test, groups=None), []),
        ("fit+predict", make_cases([3, 4, 5]), ["fit", "predict", "predict"]),
        ("fit", DATA.test, ["fit"]),
        ("none", DATA.test, []),
    ],
)
def test_selected_methods_receive_complete_groups(recorder, in_pipeline, groups, test_cases, expected):
    estimator, calls = recorder
    estimator = make_pipeline(FunctionTransformer(), estimator) if in_pipeline else estimator
    run_task(estimator, replace(DATA, test=test_cases), groups=groups)
    assert calls == [(method_name, {12}) for method_name in expected]


def test_missing_groups_raise():
    with pytest.raises(ValueError, match="test split of patients has no groups"):
        run_task(None, replace(DATA, test=replace(DATA.test, groups=None)), groups="fit+predict")


def test_group_baseline_removes_each_group_offset(monkeypatch):
    monkeypatch.setattr(_classification, "_PREDICT_BATCH_SIZE", 5)
    name = "sklearn.linear_model.LogisticRegression(C=100)"
    plain, with_baseline = benchmark.make_estimators(name, f"group_baseline({name})").values()
    assert run_task(plain)["balanced_accuracy"] == 0.5
    scores = run_task(with_baseline)
    assert scores["balanced_accuracy"] == 1
    assert scores["ece"] < 0.01


def test_folds_score_the_pooled_predictions():
    cases = make_cases(range(5))
    cases = replace(cases, X=np.random.default_rng(1).normal(cases.y[:, None, None], size=cases.X.shape))
    splitter = StratifiedGroupKFold(3, shuffle=True, random_state=0)
    expected = cross_val_predict(
        LogisticRegression(), cases.X[:, 0], cases.y, groups=cases.groups, cv=splitter
    )
    scores = run_task(LogisticRegression(), ClassificationData("patients", *cases.hold_out()), n_folds=3)
    assert scores["macro_f1"] == pytest.approx(f1_score(cases.y, expected, average="macro"))
    assert scores["n_train"] == 40
