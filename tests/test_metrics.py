import numpy as np
import pandas as pd
import pytest
from sklearn import config_context, metrics
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, TunedThresholdClassifierCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sktime.performance_metrics.forecasting import mean_absolute_scaled_error

from ltts.metrics import (
    expected_calibration_error,
    interval_coverage,
    long_tail_report,
    long_tail_scorers,
    mase,
    naive2,
    owa,
    smape,
)


def test_report_agrees_with_scikit_learn():
    true, predicted = np.random.default_rng(0).integers(4, size=(2, 200))
    report = long_tail_report(true, predicted, true)
    assert report["accuracy"] == pytest.approx(metrics.accuracy_score(true, predicted))
    assert report["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(true, predicted))
    assert report["macro_f1"] == pytest.approx(metrics.f1_score(true, predicted, average="macro"))


def test_head_is_more_frequent_half_of_training_classes():
    train = ["z"] * 9 + ["m"] * 5 + ["a"]
    report = long_tail_report(list("zzmmaaaa"), list("zzmzazzz"), train)
    assert (report["head_accuracy"], report["tail_accuracy"]) == (0.75, 0.25)
    assert np.isnan(long_tail_report(list("zm"), list("zm"), train)["tail_accuracy"])


def test_unscored_classes_still_count_as_false_positives():
    report = long_tail_report([0, 1, 2], [0, 1, 1], [0, 1, 2], labels=[0, 1])
    assert report["macro_f1"] == pytest.approx((1 + 2 / 3) / 2)
    assert report["recall"] == {0: 1, 1: 1}


def test_tail_accuracy_scorer_selects_balanced_class_weight():
    y = np.repeat([0, 1], [180, 20])
    X = np.random.default_rng(0).normal(y)[:, None]
    grid = {"class_weight": [None, "balanced"]}
    search = GridSearchCV(LogisticRegression(), grid, scoring=long_tail_scorers(y), refit="tail_accuracy")
    assert search.fit(X, y).best_params_ == {"class_weight": "balanced"}
    assert search.cv_results_["rank_test_head_accuracy"].tolist() == [1, 2]


def test_calibration_error_sums_absolute_bin_errors():
    proba = [[0.9, 0.1]] * 10 + [[0.4, 0.6]] * 10
    true = ["a"] * 7 + ["b"] * 3 + ["b"] * 8 + ["a"] * 2
    assert expected_calibration_error(true, proba, ["a", "b"]) == pytest.approx(0.2)


def test_coverage_skips_missing_values():
    assert interval_coverage([1, 2, 5, np.nan], lower=[1] * 4, upper=[3] * 4) == pytest.approx(2 / 3)


def test_mase_matches_sktime_for_unequal_history_lengths():
    rng = np.random.default_rng(0)
    histories = [rng.normal(size=length) for length in (9, 30, 50)]
    actual, forecast = rng.normal(size=(2, 3, 5))
    expected = [
        mean_absolute_scaled_error(a, f, y_train=history, sp=4)
        for a, f, history in zip(actual, forecast, histories, strict=True)
    ]
    assert mase(actual, forecast, histories, period=4) == pytest.approx(np.mean(expected))


def test_smape_of_an_exact_zero_is_zero():
    assert smape([0, 1], [0, 3]) == 50


@pytest.mark.parametrize("season", [[1, 3, 2, 2], [1, 5, 2, 3, 1]])
def test_naive2_continues_a_season_from_any_phase(season):
    values = np.tile(season, 12) * 10.0
    np.testing.assert_allclose(naive2(values[:-7], 7, len(season)), values[-7:])


@pytest.mark.parametrize(
    "history", [[1, 9, 1, 1] * 2 + [4], [4] * 40, [*np.random.default_rng(1).uniform(3, 5, 60), 4]]
)
def test_naive2_repeats_the_last_value_without_evidence_of_a_season(history):
    assert naive2(history, 3, period=4).tolist() == [4, 4, 4]


def test_owa_takes_its_ratios_after_averaging():
    histories, actual = [[1, 2], [10, 20]], [[3], [60]]  # Naive2 has SMAPE 40 and 100, MASE 1 and 4
    assert owa(actual, [[3], [20]], histories) == pytest.approx((100 / 140 + 4 / 5) / 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: smape([1, 2], [[1], [2]]), "shape"),
        (lambda: mase([[1], [2]], [[1], [2]], [[1, 2]]), "2 series but 1 histories"),
        (lambda: smape([1, 2], [1, np.nan]), r"forecast is nan at index \[1\]"),
        (lambda: smape([np.nan], [1]), "actual is empty or all NaN"),
        (lambda: mase([1], [np.inf], [1, 2]), "forecast is inf"),
        (lambda: mase([1], [1], [1, np.inf]), "history contains infinity"),
        (lambda: mase([1], [1], [1, np.nan, 2]), "series 0 has no two observed values"),
        (lambda: owa([1], [2], [3, 3, 3]), "undefined"),
        (lambda: naive2([np.nan], 1), "observed value"),
        (lambda: interval_coverage([1, 2], [0, np.nan], 3), "lower is nan"),
        (lambda: interval_coverage([1, 2], [[0], [0]], 3), "shape"),
        (lambda: long_tail_report(["a", np.nan], ["a", "b"], ["a"]), "y_true contains NaN"),
        (lambda: long_tail_report([0, 1], [0, 1], [0, np.nan]), "y_train contains NaN"),
        (lambda: long_tail_report([0, 1], [0, 1], ["0", "1"]), "expected one type"),
        (lambda: expected_calibration_error([0], [[np.nan, 0.5]], [0, 1]), "y_proba contains NaN"),
        (lambda: expected_calibration_error(["0"], [[0.5, 0.5]], [0, 1]), "expected one type"),
        (lambda: mase([1], [1], [1, 2], period=2), "shortest history"),
        (lambda: expected_calibration_error([0], [[0.5, 0.5]], [0, 1, 2]), "one column per class"),
    ],
)
def test_invalid_input_raises_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "missing_steps", [[7], [0, 1, 2], [57, 58, 59], range(10, 25), range(1, 60, 7)], ids=str
)
def test_missing_history_values_leave_naive2_and_owa_unchanged(missing_steps):
    history = np.tile([5.0, 9, 20, 7, 3], 12) + np.random.default_rng(0).normal(0, 0.01, 60)
    actual, forecast = [6, 8, 22, 7, 4], [6, 9, 21, 8, 4]
    expected = owa(actual, forecast, history, 5)
    history[missing_steps] = np.nan
    np.testing.assert_allclose(naive2(history, 5, 5), [5, 9, 20, 7, 3], rtol=0.01)
    assert owa(actual, forecast, history, 5) == pytest.approx(expected, rel=0.05)


def test_naive2_is_finite_for_zeros_and_an_unobserved_phase():
    assert naive2([4, 8, 4, 0] * 9, 2, period=4).tolist() == [0, 0]
    np.testing.assert_allclose(naive2([4, 8, 2, np.nan] * 9, 3, period=4), [4, 8, 2])


@pytest.mark.parametrize("metric", [mase, owa])
def test_missing_actual_values_are_skipped(metric):
    actual, forecast = [[3, np.nan], [np.nan, np.nan]], [[5, np.nan], [1, 1]]
    assert metric(actual, forecast, [[1, 2], [np.nan] * 2]) == metric([3], [5], [1, 2])
    assert smape(pd.Series([100, None], dtype="Int64"), [300, 1]) == 100


def test_constant_history_counts_in_the_smape_ratio_of_owa_only():
    assert owa([[3], [60]], [[3], [20]], [[1, 2], [20, 20]]) == pytest.approx((100 / 140 + 0) / 2)
    assert mase([[3], [20]], [[5], [20]], [[1, 2], [20, 20]]) == 1


def test_pandas_arguments_are_aligned_by_their_labels():
    actual = pd.DataFrame({"north": [1.0, 2], "south": [3.0, 4]}, ["first", "second"])
    assert smape(actual, actual.iloc[::-1, ::-1]) == 0
    panel = actual.stack().to_frame()
    assert smape(panel, panel[::-1]) == 0
    history = pd.Series([1.0, 3, 4], pd.date_range("2024", periods=3))
    assert naive2(history[::-1], 1).tolist() == [4]
    labels = pd.Series([0, 1], ["first", "second"])
    assert long_tail_report(labels, labels[::-1], labels)["accuracy"] == 1


class MetadataClassifier(ClassifierMixin, BaseEstimator):
    """Predicts the parity of X + groups + X_static, and counts its predictions."""

    def fit(self, X, y):
        self.classes_, self.prediction_count_ = np.unique(y), 0
        return self

    def predict(self, X, groups=0, X_static=0):
        self.prediction_count_ += 1
        return (X[:, 0] + groups + X_static) % 2


def test_scorers_route_metadata_to_one_predict_call():
    values, groups, X_static = np.random.default_rng(0).integers(4, size=(3, 80))
    X, y = values[:, None], (values + 1 + groups + X_static) % 2
    pipeline = make_pipeline(FunctionTransformer(lambda X: X + 1), MetadataClassifier())
    options = {
        "cv": GroupKFold(2),
        "params": {"groups": groups, "X_static": X_static},
        "error_score": "raise",
    }
    with config_context(enable_metadata_routing=True):
        scoring = {"without_metadata": "accuracy", **long_tail_scorers(y)}
        results = cross_validate(pipeline, X, y, scoring=scoring, return_estimator=True, **options)
        other = cross_validate(LogisticRegression(), y[:, None], y, scoring=scoring["mcc"], **options)
    assert results["test_macro_f1"].tolist() == other["test_score"].tolist() == [1, 1]
    assert results["test_without_metadata"].max() < 0.8
    assert results["estimator"][0][-1].prediction_count_ == 2


def test_scorer_tunes_a_decision_threshold():
    y = np.repeat([0, 1], [180, 20])
    model = TunedThresholdClassifierCV(
        LogisticRegression(), scoring=long_tail_scorers(y)["balanced_accuracy"]
    )
    assert model.fit(np.random.default_rng(0).normal(y)[:, None], y).best_threshold_ < 0.3


@pytest.mark.parametrize(
    ("classes", "unknown_label"), [([0, 1], "unknown"), (["a", "b"], -1), ([False, True], "?")]
)
def test_unknown_label_of_another_type_counts_as_an_error(classes, unknown_label):
    predicted = np.array([*classes, classes[0], unknown_label], object)
    report = long_tail_report(classes * 2, predicted, classes)
    assert (report["accuracy"], list(report["recall"].values())) == (0.75, [1, 0.5])
