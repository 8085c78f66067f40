"""The accuracy of a fit: the linear branch, the lookback, the patch boundaries and the corrections."""

import numpy as np
import pandas as pd
import pytest
from sktime.datasets import load_airline, load_lynx, load_shampoo_sales

from ltts import ATMForecaster

LINEAR_ONLY = {"components": ["linear"], "random_state": 0}


def compute_backtest_mae(model, X, start):
    result = model.fit(X[:start]).backtest(X, start)
    return np.nanmean(np.abs(result.forecast - result.actual))


def test_linear_branch_recovers_autoregression():
    rng, x = np.random.default_rng(0), np.zeros(4000)
    for t in range(2, len(x)):
        x[t] = 1.2 * x[t - 1] - 0.7 * x[t - 2] + rng.normal()
    forecast = ATMForecaster(lookback=32, **LINEAR_ONLY).fit(x[:3000]).backtest(x, 3000).forecast[:, 0, 0]
    assert np.abs(forecast - (1.2 * x[2999:-1] - 0.7 * x[2998:-2])).mean() < 0.2


def test_auto_lookback_covers_long_seasonal_period():
    rng = np.random.default_rng(0)
    seasonal = np.tile(rng.normal(size=100), 30) + rng.normal(0, 0.1, 3000)
    assert ATMForecaster(8, **LINEAR_ONLY).fit(seasonal).lookback_ >= 100


def test_random_walk_error_is_close_to_naive():
    walk = np.random.default_rng(0).normal(size=3000).cumsum()
    origins = np.arange(2000, 2993)[:, None]
    naive_mae = np.abs(walk[origins + np.arange(8)] - walk[origins - 1]).mean()
    assert compute_backtest_mae(ATMForecaster(8, max_steps=60, random_state=0), walk, 2000) < 1.04 * naive_mae


def test_timestamps_give_seasonality_longer_than_lookback():
    rng = np.random.default_rng(0)
    values = np.tile(rng.normal(size=24), 60) + rng.normal(0, 0.2, 1440)
    timestamped = pd.Series(values, pd.date_range("2024-01-01", periods=1440, freq="h"))
    model = ATMForecaster(4, lookback=12, **LINEAR_ONLY)
    assert compute_backtest_mae(model, timestamped, 1200) < 0.5 * compute_backtest_mae(model, values, 1200)


def test_seasonal_profiles_do_not_overfit_noise():
    noise = pd.Series(np.random.default_rng(0).normal(size=1500), pd.date_range("2020-01-01", periods=1500))
    model = ATMForecaster(7, lookback=56, **LINEAR_ONLY)
    assert compute_backtest_mae(model, noise, 1100) < 1.03 * compute_backtest_mae(
        model, noise.to_numpy(), 1100
    )


def test_training_fits_nonlinear_map():
    x = np.full(2500, 0.3)
    for t in range(1, len(x)):
        x[t] = 3.9 * x[t - 1] * (1 - x[t - 1])
    trained = ATMForecaster(lookback=16, max_steps=300, components=["linear", "mlp"], random_state=0)
    assert compute_backtest_mae(trained, x, 2000) < 0.6 * compute_backtest_mae(
        ATMForecaster(lookback=16, **LINEAR_ONLY), x, 2000
    )


def test_paper_model_fits_seasonal_pattern_with_default_budget():
    rng = np.random.default_rng(0)
    x = np.tile(rng.normal(size=12), 25) + rng.normal(0, 0.05, 300)
    model = ATMForecaster(24, lookback=24, components=["atm"], random_state=0)
    assert compute_backtest_mae(model, x, 240) < 0.1  # the noise alone gives 0.04


def test_patch_boundaries_follow_regime_changes():
    rng = np.random.default_rng(0)
    regime = np.repeat(np.arange(300), rng.integers(8, 20, 300))
    x = rng.normal(0, 2, 300)[regime] + rng.normal(0, 0.2, len(regime))
    model = ATMForecaster(
        4, lookback=48, max_steps=60, batch_size=64, components=["atm"], random_state=0
    ).fit(x[:3000])
    windows = np.arange(3000, len(x) - 48, 8)[:, None] + np.arange(48)
    patch_starts = model.tokenize(x[windows][:, None])[:, 0, 1:]
    change_points = np.flatnonzero(np.diff(regime)) + 1
    is_near_change = (np.abs(windows[:, 1:, None] - change_points).min(2) <= 1) & (np.arange(1, 48) % 4 == 0)
    assert 2 < patch_starts.sum(1).mean() < 6  # of 11 positions
    assert is_near_change[patch_starts].mean() > 2 * is_near_change[:, 3::4].mean()


def test_training_outlier_does_not_increase_error():
    x = np.sin(np.arange(1500) / 4) + np.random.default_rng(0).normal(0, 0.1, 1500)
    model = ATMForecaster(12, lookback=48, **LINEAR_ONLY)
    clean_mae = compute_backtest_mae(model, x, 1200)
    x[400] = -9999
    assert compute_backtest_mae(model, x, 1200) < 1.05 * clean_mae


def test_forecast_is_equivariant_to_scale():
    x = np.random.default_rng(0).normal(size=200).cumsum()
    model = ATMForecaster(5, max_steps=5, random_state=0)
    expected = model.fit(x).predict()
    np.testing.assert_allclose(model.fit(1e-9 * x).predict() * 1e9, expected, atol=1e-3)


def test_large_offset_loses_no_precision():
    x = np.tile([0.0, 3, 1, 5], 60)
    forecast = ATMForecaster(4, max_steps=30, random_state=0).fit(1e9 + x).predict()
    np.testing.assert_allclose(forecast - 1e9, x[:4], atol=0.5)


def test_constant_window_has_constant_forecast_and_nonzero_interval():
    demand = np.random.default_rng(0).poisson(0.15, 800)
    model = ATMForecaster(4, lookback=8, quantiles=[0.05, 0.95], max_steps=60, random_state=0).fit(demand)
    assert model.predict(np.zeros(8), statistic="median").max() < 0.05
    assert (model.predict_quantiles(np.zeros(8))[:, 1] > 0).all()


@pytest.mark.parametrize(
    ("load", "horizon", "period"), [(load_airline, 12, 12), (load_lynx, 10, 10), (load_shampoo_sales, 3, 12)]
)
def test_short_series_error_is_at_most_seasonal_naive(load, horizon, period):
    series = load()
    start, steps = 3 * len(series) // 4, np.arange(horizon)
    origins, values = np.arange(start, len(series) - horizon + 1)[:, None], series.to_numpy()
    naive_mae = np.abs(values[origins - period + steps % period] - values[origins + steps]).mean()
    assert compute_backtest_mae(ATMForecaster(horizon, random_state=0), series, start) <= naive_mae
