import numpy as np
import pandas as pd
import pytest
from sktime.benchmarking.forecasting import ForecastingBenchmark
from sktime.datasets import load_airline
from sktime.forecasting.base import ForecastingHorizon
from sktime.forecasting.model_evaluation import evaluate
from sktime.forecasting.model_selection import ForecastingGridSearchCV
from sktime.forecasting.naive import NaiveForecaster
from sktime.forecasting.reconcile import ReconcilerForecaster
from sktime.performance_metrics.forecasting import MeanAbsoluteError
from sktime.split import ExpandingWindowSplitter
from sktime.transformations.hierarchical.aggregate import Aggregator
from sktime.utils.estimator_checks import check_estimator

from ltts import ATMForecaster
from ltts.sktime import SktimeForecaster

AIRLINE = load_airline()
FOLDS = ExpandingWindowSplitter(fh=[1, 2, 3], initial_window=132, step_length=6)


def make_forecaster(**params):
    return ATMForecaster(**{"lookback": 16, "max_steps": 3, "batch_size": 16, "random_state": 0} | params)


class SingleStepForecaster(ATMForecaster):
    def fit(self, X):
        return ATMForecaster.fit(self.set_params(max_steps=1), X)


def compute_expected_error(model, end):
    return np.abs(model.predict(AIRLINE[:end]) - AIRLINE[end : end + 3]).mean()


@pytest.fixture(scope="module")
def expected_errors():
    return [compute_expected_error(make_forecaster(horizon=3).fit(AIRLINE[:end]), end) for end in (132, 138)]


@pytest.fixture
def panel():
    index = pd.date_range("2024-01-01", periods=50, name="day")
    values = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 2)), index, ["a", "b"])
    return pd.concat({"long": values, "early": 9 + values[5:45]}, names=["shop"]).sort_index()


@pytest.mark.filterwarnings("ignore")
def test_sktime_contract():
    results = check_estimator(SktimeForecaster, raise_exceptions=True, verbose=False)
    assert len(results) > 500
    assert set(results.values()) == {"PASSED"}


def test_evaluate_refits_or_updates(expected_errors):
    def run_evaluation(strategy):
        options = {"scoring": MeanAbsoluteError(), "strategy": strategy, "error_score": "raise"}
        return evaluate(SktimeForecaster(make_forecaster()), FOLDS, AIRLINE, **options)[
            "test_MeanAbsoluteError"
        ]

    np.testing.assert_allclose(run_evaluation("refit"), expected_errors)
    np.testing.assert_allclose(
        run_evaluation("update"),
        [expected_errors[0], compute_expected_error(make_forecaster(horizon=3).fit(AIRLINE[:132]), 138)],
    )


def test_benchmark_reports_adapter_and_naive_forecaster(expected_errors):
    benchmark = ForecastingBenchmark()
    benchmark.add_estimator(SktimeForecaster(make_forecaster()), "atm")
    benchmark.add_estimator(NaiveForecaster(sp=12), "naive")
    benchmark.add_task(load_airline, FOLDS, [MeanAbsoluteError()])
    rows = benchmark.run().set_index("model_id")["MeanAbsoluteError_mean"]
    naive = np.abs(AIRLINE.diff(12).iloc[[132, 133, 134, 138, 139, 140]]).mean()
    assert rows.to_dict() == pytest.approx({"atm": np.mean(expected_errors), "naive": naive})


def test_grid_search_sets_wrapped_estimator_parameters(expected_errors):
    grid = {"estimator__lookback": [16, 24]}
    search = ForecastingGridSearchCV(
        SktimeForecaster(make_forecaster()), FOLDS, grid, scoring=MeanAbsoluteError()
    )
    scores = search.fit(AIRLINE, fh=[1, 2, 3]).cv_results_["mean_test_MeanAbsoluteError"]
    assert scores[0] == pytest.approx(np.mean(expected_errors))
    assert scores[1] != scores[0]
    assert search.best_forecaster_.estimator_.lookback_ == [16, 24][scores.argmin()]


def test_default_estimator_takes_horizon_from_fh(monkeypatch):
    monkeypatch.setattr("ltts.sktime._forecaster.ATMForecaster", SingleStepForecaster)
    assert SktimeForecaster().fit(AIRLINE[:20], fh=[2, 5]).estimator_.horizon == 5
    with pytest.raises(ValueError, match="Expected fh in fit"):
        SktimeForecaster().fit(AIRLINE)


@pytest.mark.parametrize("freq", ["B", "ME", "h"])
def test_relative_absolute_and_noncontiguous_fh_with_missing_rows(freq):
    index = pd.date_range("2024-03-29", periods=56, freq=freq, tz="Europe/Berlin")
    y = pd.Series(np.sin(np.arange(50.0)), index[:50]).drop(index[[7, 47]])
    expected = make_forecaster(horizon=6).fit(y).predict().iloc[[0, 2, 5]]
    for fh in ([1, 3, 6], ForecastingHorizon(index[[50, 52, 55]], is_relative=False)):
        forecaster = SktimeForecaster(make_forecaster()).fit(y, fh=fh)
        pd.testing.assert_series_equal(forecaster.predict(), expected)
    assert forecaster.predict(fh=[3]).to_dict() == expected[1:2].to_dict()
    with pytest.raises(NotImplementedError, match="in-sample"):
        forecaster.predict_quantiles(fh=ForecastingHorizon(index[48:51], is_relative=False))
    with pytest.raises(ValueError, match="not among the 6 steps"):
        forecaster.predict(fh=ForecastingHorizon(index[55:] + index.freq, is_relative=False))


def test_panel_forecast_starts_at_each_series_end(panel):
    forecaster = SktimeForecaster(make_forecaster()).fit(panel, fh=[1, 2])
    pd.testing.assert_frame_equal(forecaster.predict(), make_forecaster(horizon=2).fit(panel).predict())
    day = pd.Timestamp("2024-02-21")
    absolute = forecaster.predict(fh=ForecastingHorizon(pd.DatetimeIndex([day]), is_relative=False))
    assert absolute.index.tolist() == [("early", day), ("long", day)]


@pytest.mark.parametrize("quantiles", [None, [0.25, 0.75]])
def test_intervals_equal_estimator_quantiles(quantiles):
    forecaster = SktimeForecaster(make_forecaster(quantiles=quantiles)).fit(AIRLINE, fh=[1, 3])
    expected = make_forecaster(horizon=3, quantiles=[0.1, 0.9]).fit(AIRLINE).predict_quantiles().iloc[[0, 2]]
    np.testing.assert_allclose(forecaster.predict_interval(coverage=0.8), expected)
    np.testing.assert_allclose(forecaster.predict_quantiles(alpha=[0.1, 0.9]), expected)


def test_x_supports_every_covariate_role(panel):
    X = pd.DataFrame({"event": np.where(panel["b"] > 0, "on", "off"), "visits": panel["b"], "size": 1.0})
    future_index = panel.groupby("shop").tail(3).index
    y, roles = panel[["a"]].drop(future_index), {"past_covariates": ["visits"], "static_covariates": ["size"]}
    forecaster = SktimeForecaster(make_forecaster(**roles)).fit(y, X.drop(future_index), fh=[1, 2, 3])
    unwrapped = make_forecaster(horizon=3, future_covariates=["event"], **roles).fit(y.join(X))
    pd.testing.assert_frame_equal(
        forecaster.predict(X=X.loc[future_index, ["event"]]), unwrapped.predict(future=X)
    )
    sparse_index = future_index[[0, 2, 3, 5]]
    assert forecaster.predict(fh=[1, 3], X=X.loc[sparse_index]).index.equals(sparse_index)
    with pytest.raises(ValueError, match="no row for"):
        forecaster.predict(fh=[1, 3], X=X.loc[sparse_index[:-1]])


@pytest.mark.parametrize("warm_start", [False, True])
def test_weights_are_updated_only_with_warm_start(panel, warm_start):
    y = panel.loc["long"]
    fixed_weight_forecast = make_forecaster(horizon=2).fit(panel).predict(y)
    pretrained = SktimeForecaster(make_forecaster(warm_start=warm_start)).pretrain(panel, fh=[1, 2]).fit(y)
    assert np.allclose(pretrained.predict(fh=[1, 2]), fixed_weight_forecast) != warm_start
    fixed_weight_forecast = make_forecaster(horizon=2).fit(y[:40]).predict(y)
    updated = SktimeForecaster(make_forecaster(warm_start=warm_start)).fit(y[:40], fh=[1, 2]).update(y[30:])
    assert np.allclose(updated.predict(), fixed_weight_forecast) != warm_start


def test_update_moves_the_cutoff_back_and_keeps_later_rows(panel):
    days = panel.index.get_level_values("day")
    forecaster = SktimeForecaster(make_forecaster()).fit(panel, fh=[1])
    estimator, earlier = make_forecaster().fit(panel), panel[days < "2024-02-01"]
    pd.testing.assert_frame_equal(forecaster.update(earlier).predict(), estimator.predict(earlier))
    forecaster.update(panel[days == days.max()] * np.nan)
    pd.testing.assert_frame_equal(forecaster.predict(), estimator.predict(panel))


def test_update_and_predict_use_the_covariates_given_to_fit(panel):
    y, X = panel.loc["long", "a"], panel.loc["long", ["b"]]
    expected = SktimeForecaster(make_forecaster()).fit(y[:40], X[:40], fh=[1, 2]).update(y[40:48], X[40:48])
    forecaster = SktimeForecaster(make_forecaster()).fit(y[:40], X, fh=[1, 2]).update(y[38:48])
    pd.testing.assert_series_equal(forecaster.predict(), expected.predict(X=X[48:]))


def test_in_sample_forecasts_are_one_step_ahead(panel):
    forecaster = SktimeForecaster(make_forecaster()).fit(panel, fh=[-2, 0, 1])
    forecast, estimator = forecaster.predict(), make_forecaster().fit(panel)
    for shop in ("early", "long"):
        rows = panel.loc[shop]
        expected = pd.concat([estimator.predict(rows[:end]) for end in (-3, -1, None)])
        pd.testing.assert_frame_equal(forecast.loc[shop], expected, atol=1e-4, check_freq=False)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("method", ["mint_shrink", "wls_var"])
def test_reconciled_forecasts_sum_to_the_total(method):
    index = pd.MultiIndex.from_product(
        [list("abc"), pd.period_range("2024", periods=30, freq="M")], names=["shop", "month"]
    )
    y = Aggregator().fit_transform(pd.DataFrame({"y": np.random.default_rng(0).normal(50, 5, 90)}, index))
    forecast = ReconcilerForecaster(SktimeForecaster(make_forecaster()), method).fit(y, fh=[1, 2]).predict()
    np.testing.assert_allclose(forecast.loc["__total"], forecast.drop("__total").groupby("month").sum())
    np.testing.assert_allclose(forecast.loc["__total"], 150, atol=30)
