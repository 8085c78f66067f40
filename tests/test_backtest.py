"""Backtests with refits, their metrics, and searches over panels."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from joblib import parallel_config
from scipy.stats import norm
from sklearn import config_context
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.metrics import mean_pinball_loss
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import ltts
from ltts import ATMForecaster
from ltts.forecasting import PanelTimeSeriesSplit
from ltts.metrics import forecast_scorers, interval_coverage, mase

DAYS = pd.date_range("2024-01-01", periods=90)
METRICS = ["mase", "wape", "bias", "quantile_loss", "coverage"]


def make_forecaster(**parameters):
    options = {"horizon": 9, "lookback": 14, "components": ("linear",), "future_covariates": ["promotion"]}
    return ATMForecaster(**options | parameters, random_state=0)


@pytest.fixture(scope="module")
def stores():
    rng = np.random.default_rng(0)
    frame = pd.MultiIndex.from_product([["a", "b"], DAYS], names=["unique_id", "ds"]).to_frame(index=False)
    frame["promotion"] = (rng.random(180) < 0.2) * 1.0
    profile = np.tile(rng.normal(0, 5, 10), 18)  # a period that only a lookback of 10 or more can show
    return frame.assign(
        y=(50 + profile + 20 * frame["promotion"] + rng.normal(size=180)) * np.repeat([1, 9], 90)
    )


@pytest.fixture(scope="module")
def forecaster(stores):
    return make_forecaster().fit(stores[stores["ds"] < DAYS[72]])


@pytest.fixture(scope="module")
def backtest(forecaster, stores):
    return forecaster.backtest(stores, 72, 9)


@pytest.mark.parametrize(("refit", "fit_ends"), [(True, [60, 70, 80]), (2, [60, 60, 80])])
def test_refit_equals_fits_on_earlier_rows(stores, refit, fit_ends):
    model = make_forecaster(gap=1, quantiles=[0.9])
    result = model.backtest(stores, DAYS[60], 10, refit=refit)
    assert not model.__sklearn_is_fitted__()
    for index, (origin, fit_end) in enumerate(zip([60, 70, 80], fit_ends, strict=True)):
        fitted, history = clone(model).fit(stores[stores["ds"] < DAYS[fit_end]]), stores["ds"] < DAYS[origin]
        expected = fitted.predict_quantiles(stores[history], future=stores)["y_q0.9"]
        np.testing.assert_allclose(result.quantiles[index::3].ravel(), expected, rtol=1e-4)


def test_refit_sees_no_target_of_discontinued_or_new_series(stores):
    ended, new = stores[:50].assign(unique_id="ended"), stores[75:90].assign(unique_id="new")
    X = pd.concat([stores, ended, new], ignore_index=True)
    cutoffs = X["unique_id"].map({"a": DAYS[72], "b": DAYS[72], "ended": DAYS[32], "new": DAYS[72]})
    original, changed = (
        make_forecaster().backtest(frame, -18, 9, refit=True)
        for frame in (X, X.assign(y=X["y"] + 99 * (X["ds"] >= cutoffs)))
    )
    assert original.series.tolist() == ["a", "a", "b", "b", "ended", "ended", "new"]
    np.testing.assert_array_equal(original.forecast[:6:2], changed.forecast[:6:2])


def test_in_sample_error_names_refit(forecaster, stores):
    with pytest.raises(ValueError, match="refit=True"):
        forecaster.backtest(stores, 60)
    with pytest.raises(ValueError, match="refit == -1"):
        forecaster.backtest(stores, 60, refit=-1)


def test_metrics_match_their_definitions(forecaster, backtest, stores):
    values = stores["y"].to_numpy().reshape(2, 90)
    histories = [row[:end] for row in values for end in (72, 81)]
    actual, levels = backtest.actual[:, 0], [0.1, 0.5, 0.9]
    differences = [history[7:] - history[:-7] for history in histories]
    naive = np.array([np.resize(history[-7:], 9) for history in histories])
    stds = np.outer([np.mean(each**2) ** 0.5 for each in differences], np.sqrt([1] * 7 + [2] * 2))
    quantiles = [
        forecaster.predict_quantiles(stores[stores["ds"] < DAYS[end]], future=stores).iloc[:, 2:]
        for end in (72, 81)
    ]
    methods = {
        "forecast": (
            backtest.forecast[:, 0],
            np.reshape(quantiles, (2, 2, 9, 3)).swapaxes(0, 1).reshape(4, 9, 3),
        ),
        "seasonal_naive": (naive, naive[..., None] + stds[..., None] * norm.ppf(levels)),
    }
    metrics = backtest.compute_metrics()
    assert (list(metrics), list(metrics.index)) == (METRICS, list(methods))
    for method, (forecast, quantiles) in methods.items():
        losses = [
            2 * mean_pinball_loss(actual[i], quantiles[i, :, j], alpha=level) / np.abs(differences[i]).mean()
            for i in range(4)
            for j, level in enumerate(levels)
        ]
        expected = [
            mase(actual, forecast, histories, 7),
            np.abs(forecast - actual).sum() / actual.sum(),
            (forecast - actual).sum() / actual.sum(),
            np.mean(losses),
            interval_coverage(actual, quantiles[..., 0], quantiles[..., -1]),
        ]
        np.testing.assert_allclose(metrics.loc[method], expected, atol=1e-5)


@pytest.mark.parametrize("by", [["series"], ["step"], ["origin", "channel", "series"]])
def test_metrics_by_group_match_the_frame(backtest, by):
    rows = backtest.to_frame().eval("error = forecast - actual")
    sums = rows.groupby([name.replace("series", "unique_id") for name in by])[["error", "actual"]].sum()
    bias = backtest.compute_metrics(by).xs("forecast", level="method")["bias"]
    pd.testing.assert_series_equal(bias, sums["error"] / sums["actual"], check_names=False)


def test_metrics_skip_missing_values_and_constant_histories(forecaster, stores):
    X = stores.assign(y=stores["y"].where(stores["unique_id"] == "a", 0.0))
    X.loc[[66, 75], "y"] = np.nan
    result = forecaster.backtest(X, 72, 9)
    overall, by_series = result.compute_metrics(), result.compute_metrics("series")
    assert by_series.loc["b", "mase"].isna().all()
    np.testing.assert_allclose(overall["mase"], by_series.loc["a", "mase"])
    assert np.isfinite(overall).all(axis=None)
    with pytest.raises(ValueError, match=r"by=\['store'\] is invalid"):
        result.compute_metrics("store")


@pytest.mark.parametrize("name", ["mase", "wape", "quantile_loss"])
def test_scorers_match_the_backtest(forecaster, stores, name, tmp_path):
    X = stores[stores["ds"] < DAYS[81]]
    metrics = forecaster.backtest(X, 72).compute_metrics(quantiles=np.arange(1, 10) / 10)
    forecaster.save(tmp_path / "model")
    score = forecast_scorers()[f"neg_{name}"](ltts.load(tmp_path / "model"), X[X["ds"] >= DAYS[72]])
    assert score == pytest.approx(-metrics.loc["forecast", name], rel=1e-5)


@pytest.mark.parametrize("metric", ["mase", "wape"])
def test_score_without_a_scale_is_the_absolute_error(metric):
    model = make_forecaster(future_covariates=[]).fit(np.full(40, 3.0))
    assert model.score(np.zeros(9), metric=metric) == pytest.approx(-3)


def test_score_counts_omitted_zero_rows(stores):
    X = stores.assign(y=stores["promotion"] + (stores["ds"].isin(DAYS[[0, 71, 89]])))[
        ["unique_id", "ds", "y"]
    ]
    model = make_forecaster(future_covariates=[], missing_rows="zero").fit(X[X["ds"] < DAYS[72]])
    block = X[X["ds"] >= DAYS[72]]
    sparse = block[(block["y"] > 0) | (block.index == 72)]
    assert model.score(sparse, metric="mase") == model.score(block, metric="mase")


@pytest.mark.parametrize("is_routed", [False, True])
def test_search_selects_the_better_lookback(stores, is_routed):
    options = {"scoring": forecast_scorers(), "refit": "neg_mase", "cv": PanelTimeSeriesSplit(2, test_size=9)}
    with config_context(enable_metadata_routing=is_routed):
        search = GridSearchCV(make_forecaster(), {"lookback": [2, 20]}, **options).fit(stores)
    assert search.best_params_ == {"lookback": 20}
    assert search.cv_results_["rank_test_neg_quantile_loss"].tolist() == [2, 1]


def test_supervised_scoring_stops_the_search(stores):
    cv = PanelTimeSeriesSplit(2, test_size=9)
    with pytest.raises(ValueError, match=r"(?s)mean_absolute_error.*forecast_scorers"):
        GridSearchCV(make_forecaster(), {"lookback": [2, 20]}, scoring="neg_mean_absolute_error", cv=cv).fit(
            stores
        )
    with pytest.raises(ValueError, match=r"(?s)r2_score.*forecast_scorers"):
        cross_validate(make_pipeline(make_forecaster()), stores, stores["y"], scoring=["r2"], cv=cv)
    nested = make_pipeline(make_pipeline(make_forecaster()))
    with parallel_config("threading"), pytest.raises(ValueError, match="forecast_scorers"):
        cross_validate(nested, stores, scoring="neg_max_error", cv=cv, n_jobs=2)


@pytest.mark.parametrize("n_jobs", [None, 2])
@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X,
        lambda X: X.sort_values("ds"),
        lambda X: X.set_index("ds")["y"][:90],
        lambda X: X["y"].to_numpy(),
        lambda X: pl.DataFrame({"y": X["y"].to_numpy()}),
    ],
    ids=["sorted by id", "sorted by time", "series", "array", "polars"],
)
def test_default_folds_stop_the_search(stores, convert, n_jobs):
    model, X = make_forecaster(future_covariates=[]), convert(stores)
    search = GridSearchCV(make_pipeline(model), {"atmforecaster__lookback": [2, 20]}, n_jobs=n_jobs)
    with pytest.raises(ValueError, match=r"^cv .*PanelTimeSeriesSplit"):
        search.fit(X)
    for estimator in (model, search.set_params(cv=TimeSeriesSplit(2))):
        with pytest.raises(ValueError, match=r"^cv .*PanelTimeSeriesSplit"):
            cross_val_score(estimator, X, cv=2, n_jobs=n_jobs)


def test_time_series_split_needs_rows_in_time_order(stores):
    X, cv = stores.sort_values("ds", kind="stable"), TimeSeriesSplit(2, test_size=19)
    expected = make_forecaster().fit(X[:-19]).score(X[-19:])
    assert cross_val_score(make_forecaster(), X, cv=cv)[-1] == pytest.approx(expected)
    with pytest.raises(ValueError, match="up to 2024-03-30 00:00:00, and score the forecast for the earlier"):
        cross_val_score(make_forecaster(), X[::-1], cv=cv)
    with pytest.raises(ValueError, match="row 142 after row 138"):
        cross_val_score(make_forecaster(), X["y"].to_numpy(), cv=TimeSeriesSplit(2, test_size=19, gap=3))


def test_folds_may_be_masks_and_may_cut_a_list_of_numbers(stores):
    model, values = make_forecaster(future_covariates=[]), stores["y"].to_numpy()[:90]
    expected, is_test = clone(model).fit(values[:70]).score(values[70:]), np.arange(90) >= 70
    assert cross_val_score(model, values, cv=[(~is_test, is_test)]) == pytest.approx([expected])
    cv = PanelTimeSeriesSplit(2, test_size=20)
    assert cross_val_score(model, values.tolist(), cv=cv)[-1] == pytest.approx(expected)


def test_folds_may_cut_each_series_at_its_own_end(stores):
    X = stores[:150]
    is_test = X.groupby("unique_id").cumcount(ascending=False) < 9
    expected = make_forecaster().fit(X[~is_test]).score(X[is_test])
    cv = [(np.flatnonzero(~is_test), np.flatnonzero(is_test))]
    assert cross_val_score(make_forecaster(), X, cv=cv) == pytest.approx([expected])


def test_folds_of_a_list_hold_out_whole_series(stores):
    X, model = list(stores["y"].to_numpy().reshape(4, 45)), make_forecaster(future_covariates=[])
    assert cross_val_score(model, X, cv=4)[-1] == pytest.approx(clone(model).fit(X[:3]).score(X[3:]))
    with pytest.raises(ValueError, match="three folds or more"):
        cross_val_score(model, X, cv=2)


def test_forecaster_inside_a_supervised_model_is_not_rejected(stores):
    def fit_forecaster(X):
        clone(make_forecaster()).fit(stores)
        return X

    model, X = make_pipeline(FunctionTransformer(fit_forecaster), LinearRegression()), np.arange(6.0)[:, None]
    assert cross_validate(model, X, X[:, 0], scoring="r2", cv=2)["test_score"] == pytest.approx(1)


@pytest.mark.parametrize(
    "convert",
    [
        lambda X: X,
        lambda X: X.set_index(["unique_id", "ds"])["y"],
        lambda X: X.assign(ds=X["ds"].dt.strftime("%d.%m.%Y")).rename(
            columns={"ds": "day", "unique_id": "store"}
        ),
        lambda X: pl.DataFrame(X.to_dict("list")),
    ],
)
def test_splitter_cuts_unordered_rows_by_time(stores, convert):
    X = stores[20:].sample(frac=1, random_state=0, ignore_index=True)
    folds = PanelTimeSeriesSplit(2, test_size=9).split(convert(X))
    for (train, test), start in zip(folds, [72, 81], strict=True):
        np.testing.assert_array_equal(train, np.flatnonzero(X["ds"] < DAYS[start]))
        np.testing.assert_array_equal(test, np.flatnonzero(X["ds"].isin(DAYS[start : start + 9])))


def test_splitter_rejects_a_list_of_series():
    with pytest.raises(ValueError, match="rows are not time steps"):
        next(PanelTimeSeriesSplit().split([np.zeros(9)] * 9))
