"""ATMForecaster's contracts. They hold for any weights, so the fits are a few steps long."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.utils.estimator_checks import parametrize_with_checks

from ltts import ATMForecaster

COVARIATES = {"future_covariates": ["event"], "past_covariates": ["visits"], "static_covariates": ["region"]}


def make_forecaster(**params):
    defaults = {"horizon": 4, "lookback": 16, "max_steps": 4, "batch_size": 16, "random_state": 0}
    return ATMForecaster(**defaults | params)


def assert_close(a, b):
    np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4, equal_nan=False)


def have_equal_weights(a, b):
    return all(map(torch.equal, a.network_.parameters(), b.network_.parameters()))


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    seasonality = np.sin(np.arange(200) * 2 * np.pi / 24)
    columns = {
        "load": 100 + 10 * seasonality + rng.normal(size=200),
        "heat": seasonality + rng.normal(size=200),
    }
    return pd.DataFrame(columns, pd.date_range("2024-01-01", periods=200, freq="h", name="time"))


@pytest.fixture(scope="module")
def fitted(frame):
    return make_forecaster(quantiles=[0.9, 0.1]).fit(frame[:150])


@pytest.fixture(scope="module")
def shops():
    rng = np.random.default_rng(1)
    return pd.concat(
        pd.DataFrame(
            {
                "unique_id": name,
                "ds": pd.date_range(start, periods=n),
                "y": level + rng.normal(size=n),
                "event": rng.choice(["none", "sale"], n),
                "visits": rng.poisson(9, n),
                "region": region,
            }
        )
        for name, start, n, level, region in [
            ("a", "2024-01-01", 80, 10, "north"),
            ("b", "2024-02-11", 60, 500, "south"),
            ("c", "2023-12-25", 9, 3, "north"),
        ]
    ).reset_index(drop=True)


def split_last_rows(shops, row_count=4):
    future_rows = shops.groupby("unique_id").tail(row_count)
    return shops.drop(future_rows.index), future_rows


@pytest.fixture(scope="module")
def shop_model(shops):
    """Has no Gaussian process, which reads only future covariates and would get all the weight."""
    forecaster = make_forecaster(max_steps=10, components=["mlp", "atm"], **COVARIATES)
    return forecaster.fit(split_last_rows(shops)[0])


@parametrize_with_checks(
    [ATMForecaster(max_steps=1, random_state=0)],
    expected_failed_checks=lambda _: {
        "check_methods_sample_order_invariance": "rows are the steps of a series: their order is the data",
        "check_methods_subset_invariance": "predict gives the rows after X, not one for each row of X",
        "check_fit1d": "a 1-D array is a valid series",
    },
)
def test_sklearn_estimator_checks(estimator, check):
    check(estimator)


def test_predict_returns_input_columns_units_and_next_timestamps(fitted, frame):
    forecast = fitted.predict()
    pd.testing.assert_index_equal(forecast.index, frame.index[150:154])
    assert forecast.columns.tolist() == fitted.feature_names_in_.tolist() == ["load", "heat"]
    assert forecast["load"].between(70, 130).all()
    pd.testing.assert_frame_equal(forecast, fitted.predict(frame[:150]))


def test_predict_accepts_horizon_up_to_fitted_horizon(fitted):
    pd.testing.assert_frame_equal(fitted.predict(horizon=3), fitted.predict()[:3])
    with pytest.raises(ValueError, match="horizon=5 exceeds the fitted horizon of 4"):
        fitted.predict(horizon=5)


def test_predict_matches_columns_by_name(fitted, frame):
    swapped = fitted.predict(frame[["heat", "load"]].assign(note="x"))
    pd.testing.assert_frame_equal(swapped, fitted.predict(frame)[["heat", "load"]])
    with pytest.raises(ValueError, match=r"\['heat'\], seen in fit, are missing"):
        fitted.predict(frame.rename(columns={"heat": "cold"}))


def test_fit_ignores_row_order_and_duplicates(fitted, frame):
    shuffled = pd.concat([frame[:150], frame[40:45]]).sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(
        make_forecaster(quantiles=[0.1, 0.9]).fit(shuffled).predict(), fitted.predict()
    )


def test_absent_timestamps_equal_nan_rows(frame):
    absent = frame.index[[5, 6, 90, 190, 195]]
    with_nan = frame.copy()
    with_nan.loc[absent] = np.nan
    assert_close(
        make_forecaster().fit(frame.drop(absent)).predict(), make_forecaster().fit(with_nan).predict()
    )


def test_predict_returns_last_value_if_window_is_missing(fitted, frame):
    history = frame + 10_000
    history.iloc[150:, 0] = np.nan
    assert fitted.predict(history)["load"].tolist() == pytest.approx([history["load"].iloc[149]] * 4)


@pytest.mark.parametrize("stride", [1, 7])
def test_backtest_equals_predict_at_each_origin(fitted, frame, stride):
    X = frame.drop(frame.index[[160, 161, 185]])
    X.iloc[135:170, 1] = np.nan
    result = fitted.backtest(X, start=150, stride=stride)
    row_indices = range(150, len(X) - 3, stride)
    assert result.forecast.shape == result.actual.shape == (len(row_indices), 2, 4)
    for i, row_index in enumerate(row_indices):
        forecast = fitted.predict(X[:row_index])
        assert result.origins[i] == forecast.index[0]
        assert_close(result.forecast[i], forecast.T)
        np.testing.assert_array_equal(result.actual[i], X.reindex(forecast.index).T)
    assert_close(result.quantiles[-1, 0], fitted.predict_quantiles(X[: row_indices[-1]])["load"])


def test_backtest_accepts_index_or_timestamp_as_start(fitted, frame):
    for start in (190, -10, "2024-01-08 22:00", frame.index[190]):
        assert fitted.backtest(frame, start).origins.equals(frame.index[190:197])
    for start, message in ((0, "no history"), (198, "No forecast of 4 steps"), (0.8, "got 0.8")):
        with pytest.raises(ValueError, match=message):
            fitted.backtest(frame, start)


def test_backtest_to_frame_aligns_actual_values(shop_model, shops):
    result = shop_model.backtest(shops, start=-5, allow_in_sample=True)
    rows = result.to_frame()
    assert rows.columns.tolist() == ["unique_id", "origin", "channel", "step", "time", "forecast", "actual"]
    assert result.series.tolist() == list("aabbcc")
    expected = shops.set_index(["unique_id", "ds"])["y"]
    np.testing.assert_array_equal(
        rows["actual"], expected[list(zip(rows["unique_id"], rows["time"], strict=True))]
    )
    assert (rows["time"] - rows["origin"]).dt.days.add(1).equals(rows["step"])


def test_backtest_reads_only_future_covariates_after_origin(shop_model, shops):
    history, future_rows = split_last_rows(shops)
    forecast = shop_model.backtest(shops, -4).forecast
    assert_close(forecast.ravel(), shop_model.predict(future=future_rows)["y"])

    def compute_forecast(rows):
        return shop_model.backtest(pd.concat(rows), -4).forecast

    np.testing.assert_array_equal(
        compute_forecast([history, future_rows.assign(y=1e6, visits=999)]), forecast
    )
    assert not np.allclose(compute_forecast([history, future_rows.assign(event="sale")]), forecast)
    assert not np.allclose(
        compute_forecast([history.assign(visits=history["visits"] ** 2), future_rows]), forecast
    )
    assert not np.allclose(compute_forecast([shops.assign(region="south")]), forecast)


def test_predict_raises_if_future_does_not_cover_horizon(shop_model, shops, fitted):
    _, future_rows = split_last_rows(shops)
    with pytest.raises(ValueError, match=r"Expected future=, with the columns \['event'\]"):
        shop_model.predict()
    with pytest.raises(ValueError, match="no row for 2024-01-02 00:00:00 of series c"):
        shop_model.predict(future=future_rows[:-1])
    assert len(shop_model.predict(future=future_rows[:-1], horizon=3)) == 9
    with pytest.raises(ValueError, match="fitted without future_covariates"):
        fitted.predict(future=future_rows)


def test_future_without_timestamps_must_match_horizon(frame):
    model = make_forecaster(future_covariates=["heat"]).fit(frame[:196])
    heat = frame["heat"].to_numpy()
    pd.testing.assert_frame_equal(model.predict(future=heat[196:]), model.predict(future=frame))
    with pytest.raises(ValueError, match="200 rows and no times"):
        model.predict(future=heat)


def test_forecast_is_independent_of_other_series(shop_model, shops):
    history, future_rows = split_last_rows(shops)
    joint_forecast = shop_model.predict(history, future=shops)
    assert joint_forecast["ds"].tolist() == future_rows["ds"].tolist()
    for name, rows in history.groupby("unique_id"):
        unseen = {"unique_id": "new"}
        single_forecast = shop_model.predict(
            rows.assign(**unseen), future=future_rows[future_rows["unique_id"] == name].assign(**unseen)
        )
        assert_close(single_forecast["y"], joint_forecast["y"][joint_forecast["unique_id"] == name])


@pytest.mark.parametrize("convert", [lambda rows: rows, pd.DataFrame.to_numpy])
def test_update_appends_without_refitting(fitted, frame, convert):
    updated = copy.deepcopy(fitted).update(frame[140:160]).update(convert(frame[160:161]))
    pd.testing.assert_frame_equal(updated.predict(), fitted.predict(frame[:161]))
    assert have_equal_weights(updated, fitted)


def test_update_accepts_subset_and_new_series(shops):
    shops = shops[["unique_id", "ds", "y"]]
    model = make_forecaster().fit(shops[:130]).update(shops[130:])
    pd.testing.assert_frame_equal(model.predict(), model.predict(shops))


def test_failed_update_or_fit_preserves_state(frame):
    model = make_forecaster().fit(frame.reset_index(drop=True))
    before = model.predict()
    with pytest.raises(ValueError, match="restarts at 0"):
        model.update(frame[:5].reset_index(drop=True))
    with pytest.raises(ValueError, match="2 series, but the preceding rows have 1"):
        model.update([np.ones((3, 2))] * 2)
    with pytest.raises(ValueError, match="at least 6 rows"):
        model.fit(np.arange(5.0))
    pd.testing.assert_frame_equal(model.predict(), before)


def test_warm_start_continues_from_fitted_weights(frame):
    model = make_forecaster(max_steps=20).fit(frame)
    before = model.predict()
    model.set_params(warm_start=True, learning_rate=1e-9, max_steps=1).fit(frame)
    assert_close(model.predict(), before)
    assert not np.allclose(model.set_params(learning_rate=0.01, max_steps=5).fit(frame).predict(), before)
    with pytest.raises(ValueError, match="change of horizon"):
        model.set_params(horizon=9).fit(frame)


def test_x_val_extends_context_without_changing_weights(frame):
    a, b = (make_forecaster(max_steps=1).fit(frame[:150], X_val=rows) for rows in (frame[150:], -frame[150:]))
    assert all(map(torch.equal, a.network_.decoder.parameters(), b.network_.decoder.parameters()))
    assert a.predict().index[0] == frame.index[-1] + pd.Timedelta(hours=1)
    with pytest.raises(ValueError, match="X_val starts at 2024-01-05 04:00:00"):
        make_forecaster().fit(frame[:150], X_val=frame[100:])


def test_quantiles_parameter_only_sets_default_levels(fitted, frame):
    model = make_forecaster().fit(frame[:150])
    pd.testing.assert_frame_equal(model.predict(), fitted.predict())
    quantiles = model.predict_quantiles()["load"]
    assert quantiles.columns.tolist() == [0.1, 0.5, 0.9]
    pd.testing.assert_frame_equal(quantiles[[0.1, 0.9]], fitted.predict_quantiles()["load"])
    assert_close(quantiles[0.5], model.predict()["load"])


def test_latest_rows_are_used_for_training(frame):
    changed = pd.concat([frame[:190], frame[190:][::-1].set_axis(frame.index[190:])])
    a, b = (make_forecaster(components=["atm", "linear"]).fit(X).network_.decoder for X in (frame, changed))
    assert not torch.equal(a.head.weight, b.head.weight)


@pytest.mark.parametrize(
    "components",
    [["linear"], ["mlp"], ["atm"], ["gaussian_process"], ["linear", "mlp"], ["atm", "mlp"]],
    ids="+".join,
)
def test_components_selects_the_fitted_components(shops, components):
    history, future_rows = split_last_rows(shops)
    model = make_forecaster(components=components, **COVARIATES).fit(history)
    weights = model.component_weights_
    assert list(weights) == ["linear", "mlp", "atm", "gaussian_process"]
    assert sum(weights[name] for name in components) == pytest.approx(1)
    assert {record["component"] for record in model.history_} == set(components) - {"linear"}
    quantiles = model.predict_quantiles(future=future_rows).iloc[:, 2:].to_numpy()
    assert (np.diff(quantiles) > 0).all()


@pytest.mark.parametrize(
    "params", [{"components": []}, {"components": ["gp"]}, {"components": ["atm"], "body": False}]
)
def test_fit_raises_on_invalid_components(frame, params):
    with pytest.raises(ValueError, match="expected one or more of"):
        make_forecaster(**params).fit(frame)


def test_predict_raises_on_invalid_statistic(fitted):
    with pytest.raises(ValueError, match="statistic='mode' is invalid"):
        fitted.predict(statistic="mode")


@pytest.mark.parametrize("with_x_val", [False, True])
def test_calibrated_quantiles_cover_skewed_noise(with_x_val):
    X = np.random.default_rng(0).gamma(3, size=8000)
    model = make_forecaster(quantiles=[0.025, 0.1, 0.5, 0.9, 0.975], lookback=64, body=False, max_steps=200)
    model.fit(X[:4000], X_val=X[4000:6000]) if with_x_val else model.fit(X[:6000])
    result = model.backtest(X, start=6000, stride=4)
    np.testing.assert_allclose(
        (result.actual[..., None] <= result.quantiles).mean((0, 1, 2)), result.levels, atol=0.03
    )
    assert (np.diff(result.quantiles) > 0).all()


def test_predict_quantiles_returns_input_container(fitted, frame, shops):
    wide = fitted.predict_quantiles(quantiles=[0.99, 0.5, 0.01])
    assert wide.columns.tolist() == [(name, level) for name in frame for level in (0.01, 0.5, 0.99)]
    assert fitted.predict_quantiles(frame.to_numpy()).shape == (4, 2, 2)
    assert fitted.predict_quantiles(np.ones((3, 2, 9))).shape == (3, 2, 4, 2)
    model = make_forecaster(quantiles=[0.1, 0.9]).fit(shops[["unique_id", "ds", "y"]])
    assert model.predict_quantiles().columns.tolist() == ["unique_id", "ds", "y_q0.1", "y_q0.9"]
    assert model.predict_quantiles(pd.Series([1.0, 2.0])).columns.tolist() == [0.1, 0.9]


def test_constant_series_has_finite_quantiles():
    assert_close(
        make_forecaster(quantiles=[0.1, 0.9]).fit(np.full(40, 7.0)).predict_quantiles(), np.full((4, 2), 7)
    )


@pytest.mark.parametrize("quantiles", [[], [0.0, 0.5], [10, 90], [[0.1, 0.9]]])
def test_fit_raises_on_invalid_quantile_levels(frame, quantiles):
    with pytest.raises(ValueError, match="strictly between 0 and 1"):
        make_forecaster(quantiles=quantiles).fit(frame)


def test_methods_raise_if_not_fitted(frame):
    for method in ("predict", "predict_quantiles", "score", "update", "tokenize"):
        with pytest.raises(NotFittedError):
            getattr(make_forecaster(), method)(frame)


@pytest.mark.parametrize("lookback", [8, 64])
@pytest.mark.parametrize("convert", [lambda rows: rows, pd.DataFrame.to_numpy])
def test_score_covers_all_rows_for_any_lookback(frame, lookback, convert):
    model = make_forecaster(lookback=lookback).fit(convert(frame[:150]))
    result = model.backtest(convert(frame), start=150)
    errors = (result.forecast - result.actual) / frame[:150].std(ddof=0).to_numpy()[:, None]
    assert model.score(convert(frame[150:])) == pytest.approx(-np.mean(errors**2), rel=1e-4)


def test_score_starts_at_second_row_of_unseen_series():
    X = list(np.random.default_rng(0).normal(size=(5, 30)))
    model = make_forecaster().fit(X[:3])
    result = model.backtest(X[3:], start=1)
    assert model.score(X[3:]) == pytest.approx(
        -np.mean((result.forecast - result.actual) ** 2) / np.var(X[:3])
    )


def test_parallel_grid_search_matches_direct_scores(frame):
    search = GridSearchCV(
        make_forecaster(), {"lookback": [8, 32]}, cv=TimeSeriesSplit(3), n_jobs=2, error_score="raise"
    )
    search.fit(frame)
    expected_scores = [make_forecaster(lookback=n).fit(frame[:150]).score(frame[150:]) for n in (8, 32)]
    np.testing.assert_allclose(search.cv_results_["split2_test_score"], expected_scores, rtol=1e-3)
    assert search.best_estimator_.predict().index[0] > frame.index[-1]


def test_tokenize_marks_patch_starts(fitted, frame):
    starts = fitted.tokenize(frame)
    assert starts.index.equals(frame.index[-16:])
    assert starts.dtypes.tolist() == [bool, bool]
    assert starts.iloc[0].all()


def test_pickle_preserves_forecasts_and_stores_only_context(shop_model, shops):
    restored = pickle.loads(pickle.dumps(shop_model))
    pd.testing.assert_frame_equal(restored.predict(future=shops), shop_model.predict(future=shops))
    assert len(restored.context_.data) == 16 + 16 + 5
