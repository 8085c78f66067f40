"""What a default forecast must get right: covariates, outliers, signs, sparse demand and interval widths."""

import holidays
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.signal import lfilter

from ltts import ATMForecaster
from ltts._data.panel import Panel
from ltts._data.series import build_panel
from ltts._models.atm.blend import average_medians, bound_medians, interpolate_knots
from ltts._models.atm.config import ATMConfig
from ltts._models.atm.decoder.features import DecoderFeatures
from ltts._models.atm.decoder.planning import plan_decoder
from ltts._models.atm.inference import read_window
from ltts._models.atm.inputs import Batch, ScaledWindows
from ltts._models.atm.seasonality import find_periods


def make_forecaster(horizon, **params):
    return ATMForecaster(horizon, random_state=0, **{"max_steps": 100} | params)


def make_long_frame(values, frequency="D", **covariates):
    """Return a long frame for `values` (series, time). The covariates broadcast to that shape."""
    series_count, length = values.shape
    columns = {name: np.broadcast_to(column, values.shape).ravel() for name, column in covariates.items()}
    timestamps = np.tile(pd.date_range("2020-03-02", periods=length, freq=frequency), series_count)
    ids = np.repeat(np.arange(series_count), length)
    return pd.DataFrame({"unique_id": ids, "ds": timestamps, "y": values.ravel(), **columns})


def split_frame(frame, horizon):
    is_test = frame["ds"] >= frame["ds"].unique()[-horizon]
    return frame[~is_test], frame[is_test].reset_index(drop=True)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def weekly_pattern():
    """Return a fitted model, its series, and the noise-free next week."""
    pattern = np.array([50.0, 55, 52, 58, 70, 90, 40])
    values = np.tile(pattern, 40) + np.random.default_rng(0).normal(0, 2, 280)
    series = pd.Series(values, pd.date_range("2023-01-02", periods=280))
    return make_forecaster(7).fit(series), series, pattern


@pytest.mark.parametrize("outliers", [[-9999], [9999] * 6, [5000], [-3000, 4000]], ids=str)
def test_outliers_in_the_context_are_ignored(weekly_pattern, outliers):
    model, series, expected = weekly_pattern
    series = series.copy()
    series.iloc[-len(outliers) :] = outliers
    np.testing.assert_allclose(model.predict(series), expected, atol=5)


def test_interval_widens_with_short_or_stale_history(weekly_pattern):
    model, series, _ = weekly_pattern
    stale = series.where(series.index < series.index[-20])
    full_width, short_width, stale_width = (
        np.diff(model.predict_quantiles(X, quantiles=[0.1, 0.9])).mean() for X in (series, series[-3:], stale)
    )
    assert short_width > 2 * full_width
    assert stale_width > full_width


def test_regular_spike_is_kept(rng):
    values = np.where(np.arange(1200) % 30 == 4, 900, 5) + rng.normal(0, 0.3, 1200)
    forecast = make_forecaster(10).fit(values).predict()
    np.testing.assert_allclose(forecast, np.where(np.arange(10) == 4, 900, 5), rtol=0.1, atol=3)


def test_nonlinear_effect_is_learned_beside_useless_covariates(rng):
    temperature = rng.uniform(0, 30, (1, 407))
    demand = 100 + 4 * np.abs(temperature - 15)
    tariff = np.where(np.arange(407) == 50, 4.99, 5.0)
    covariates = {"temperature": temperature, "noise": rng.normal(size=407), "tariff": tariff}
    train, test = split_frame(make_long_frame(demand + rng.normal(0, 2, 407), **covariates), 7)
    model = make_forecaster(7, future_covariates=list(covariates)).fit(train)
    np.testing.assert_allclose(model.predict(future=test.assign(tariff=3.0))["y"], demand[0, -7:], atol=12)


def test_component_that_does_not_help_is_dropped(rng):
    temperature = rng.uniform(0, 30, (1, 300))
    frame = make_long_frame(np.abs(temperature - 15), temperature=temperature)
    model = make_forecaster(
        2, future_covariates=["temperature"], components=["linear", "gaussian_process"]
    ).fit(frame)
    assert model.component_weights_["gaussian_process"] == 1
    assert model.network_.direct is None


def test_holiday_effect_is_learned(rng):
    days = pd.date_range("2021-01-01", "2024-07-07")
    is_holiday = pd.Index(days.date).isin(list(holidays.country_holidays("US", years=range(2021, 2025))))
    visits = pd.Series(200 + 15 * (days.day_of_week > 4) - 60 * is_holiday, days)
    model = make_forecaster(7, holidays="US", lookback=200).fit((visits + rng.normal(0, 4, len(days)))[:-7])
    np.testing.assert_allclose(model.predict(), visits[-7:], atol=12)


def test_interval_width_follows_a_covariate(rng):
    is_event = rng.random((1, 500)) < 0.3
    is_event[0, -4:] = [True, False, True, False]
    frame = make_long_frame(50 + rng.normal(0, np.where(is_event, 10, 1)), event=is_event)
    train, test = split_frame(frame, 4)
    model = make_forecaster(4, future_covariates=["event"], quantiles=[0.1, 0.9]).fit(train)
    widths = np.diff(model.predict_quantiles(future=test).iloc[:, 2:])[:, 0]
    np.testing.assert_allclose(widths, 2.56 * np.array([10, 1, 10, 1]), rtol=0.5)


def test_effect_is_shared_with_a_series_that_never_had_it(rng):
    discount = rng.random((12, 124)) < 0.2
    discount[0], discount[:, -4:] = False, [False, True, False, False]
    levels = np.geomspace(30, 300, 12)[:, None]
    values = levels * (1 + 0.6 * discount + rng.normal(0, 0.03, discount.shape))
    train, test = split_frame(make_long_frame(values, discount=discount), 4)
    forecast = make_forecaster(4, future_covariates=["discount"]).fit(train).predict(future=test)
    np.testing.assert_allclose(forecast["y"][:4], [30, 48, 30, 30], rtol=0.15)


def test_peak_of_the_only_december_is_repeated(rng):
    weeks = pd.date_range("2020-03-02", periods=96, freq="W")
    is_peak = (weeks.month == 12) & (weeks.day > 10) & (weeks.day < 23)
    train, test = split_frame(make_long_frame(np.where(is_peak, 60, 20) + rng.normal(size=(6, 96)), "W"), 8)
    forecast = make_forecaster(8, max_steps=30).fit(train).predict()["y"]
    np.testing.assert_allclose(forecast, test["y"], rtol=0.25)


def test_series_without_history_is_forecast_from_similar_series(rng):
    kinds = np.array(["kiosk", "store", "depot"] * 5)[:, None]
    levels = np.array([5, 80, 2000] * 5)[:, None]
    train = make_long_frame(levels * rng.uniform(0.9, 1.1, (15, 30)), kind=kinds)
    model = make_forecaster(2, static_covariates=["kind"], max_steps=2).fit(train)
    new = pd.DataFrame(
        {"unique_id": [20, 21, 22], "ds": train["ds"].max(), "y": np.nan, "kind": kinds[:3, 0]}
    )
    quantiles = model.predict_quantiles(new).iloc[::2, 2:]
    np.testing.assert_allclose(quantiles, levels[:3] * [0.92, 1, 1.08], rtol=0.06)


def test_sparse_demand_gets_its_mean_and_no_negative_quantile(rng):
    model = make_forecaster(3, quantiles=[0.01, 0.5]).fit(make_long_frame(rng.poisson(0.25, (40, 60))))
    assert model.predict()["y"].mean() == pytest.approx(0.25, abs=0.07)
    pd.testing.assert_frame_equal(model.predict(), model.predict(statistic="mean"))
    assert model.predict(statistic="median")["y"].mean() < 0.1
    assert model.predict_quantiles()["y_q0.01"].min() == 0


@pytest.mark.parametrize(
    ("unit", "is_rounded"), [(1, True), (0.7, False), (100, False)], ids=["counts", "fractions", "large"]
)
def test_median_of_small_counts_is_an_integer(rng, unit, is_rounded):
    model = make_forecaster(7, max_steps=20).fit(unit * rng.poisson(3.2, 300))
    median, quantiles = model.predict(), model.predict_quantiles(quantiles=np.arange(1, 20) / 20)
    np.testing.assert_allclose(median, 3 * unit, atol=0 if is_rounded else 0.7 * unit)
    assert (median % 1 == 0).all() == is_rounded
    np.testing.assert_allclose(quantiles[:, 9], median)
    assert (np.diff(quantiles) >= 0).all()
    assert (model.predict(statistic="mean") % 1 != 0).all()


def test_decoder_reverts_to_the_training_level_only_from_nearby(rng):
    values = lfilter([1], [1, -0.98], rng.normal(size=6000))
    model = make_forecaster(48, lookback=24, components=["atm", "linear"], max_steps=150)
    network = model.fit(values / values.std()).network_
    network.weights = {"atm": 1.0}
    windows = np.diff(values[:721]).reshape(-1, 24).cumsum(1) / values.std()
    low, high, shifted = (
        np.mean([model.predict(window + level)[-1] - level for window in windows]) for level in (-1, 1, 10)
    )
    assert low - high > 0.2
    assert abs(shifted) < 1


def test_steady_decline_crosses_zero(rng):
    level = 61 - np.arange(60) + rng.normal(0, 0.2, 60)
    assert make_forecaster(10).fit(level).predict()[-1] == pytest.approx(-8, abs=4)


def test_divergent_component_is_bounded():
    history = torch.tensor([[9.0, 12, 10]])
    assert bound_medians(torch.tensor([[[11.0, 1e9]]]), history).tolist() == [[[11, 14]]]
    assert bound_medians(torch.tensor([[[30.0, 35, -1e9]]]), history).tolist() == [[[30, 35, 10]]]


def test_knots_are_interpolated_and_extended():
    values = interpolate_knots(
        torch.tensor([0.0, 1, 5]), torch.tensor([-1.0, 0, 1]), torch.tensor([-2, 0.5, 2])
    )
    assert values.tolist() == [-1, 3, 9]


@pytest.mark.parametrize("periods", [(), (11,), (6, 30)], ids=str)
def test_periods_are_found_without_timestamps(rng, periods):
    values = rng.normal(0, 0.3, 900).cumsum()
    for period in periods:
        values += np.tile(rng.normal(size=period), 200)[:900] * 30 / period
    empty = np.empty((900, 0), np.float32)
    panel = Panel(values[:, None], np.array([0, 900]), empty, (), empty, empty, empty[:1])
    assert find_periods(panel, panel.lengths) == periods


@pytest.mark.parametrize("lookback", [1, 2, 25])
def test_any_lookback_gives_sorted_finite_quantiles(rng, lookback):
    train, test = split_frame(make_long_frame(rng.normal(size=(2, 40)), price=rng.normal(size=40)), 5)
    model = make_forecaster(5, lookback=lookback, max_steps=3, future_covariates=["price"]).fit(train)
    assert model.lookback_ == lookback
    assert (np.diff(model.predict_quantiles(future=test).iloc[:, 2:]) > 0).all()


def test_a_seasonal_rise_in_a_short_history_is_not_extrapolated_as_a_trend():
    rng, days = np.random.default_rng(0), np.arange(400)
    temperature = 15 - 10 * np.cos(2 * np.pi * days / 365) + rng.normal(0, 2, 400)
    load = 100 + 20 * np.sin(2 * np.pi * days / 365) + 2 * temperature + rng.normal(0, 2, 400)
    frame = make_long_frame(load[None], temperature=temperature)
    forecaster = ATMForecaster(14, future_covariates=["temperature"], random_state=0).fit(frame[:90])
    backtest = forecaster.backtest(frame, 180, stride=14)
    assert forecaster.component_weights_["atm"] < 0.15
    assert np.abs(backtest.forecast - backtest.actual).mean() < 3.5


def test_medians_are_averaged_geometrically_only_for_a_nonnegative_window():
    medians, history = (
        torch.tensor([[0.0, 30.0]]).expand(3, 1, 2),
        torch.tensor([[4.0, 16], [-4, 24], [0, 0]]),
    )
    actual = average_medians(medians.double(), torch.full([2], 0.5).double(), history.double(), 1.0)
    torch.testing.assert_close(actual[:, 0].float(), torch.tensor([(10 * 40) ** 0.5 - 10, 15, 15]))


def test_a_trend_over_many_cycles_is_extrapolated():
    months = np.arange(108)
    values = -50 + months + 5 * np.sin(2 * np.pi * months / 12) + np.random.default_rng(0).normal(0, 3, 108)
    frame = make_long_frame(values[None], "MS")
    forecaster = ATMForecaster(24, components=["gaussian_process"], random_state=0).fit(frame[:84])
    assert abs((forecaster.predict()["y"] - values[84:])[12:].mean()) < 6


@pytest.mark.parametrize("is_multiplicative", [False, True])
def test_decoder_takes_the_logarithm_of_multiplicative_changes_only(is_multiplicative):
    rng, steps = np.random.default_rng(0), np.arange(420)
    pattern = 3 * np.sin(2 * np.pi * steps / 14)
    values = (
        np.exp(pattern + rng.normal(0, 0.3, 420))
        if is_multiplicative
        else 50 + pattern + rng.normal(0, 0.3, 420)
    )
    forecaster = make_forecaster(14, components=["linear", "atm"], max_steps=40).fit(values[:-14])
    network, schema = forecaster.network_, forecaster.schema_
    assert (network.config.decoder.log_offset is not None) == is_multiplicative
    batch = read_window(network, build_panel(schema, schema.read(values)), series=0, origin=406, channel=0)
    median = network.decoder(batch, torch.ones(1, 1).bool(), True)["atm"].median[0].detach().numpy()
    assert np.abs((np.log(median) if is_multiplicative else median - 50) - pattern[-14:]).mean() < 0.4


@pytest.mark.parametrize(("event_lags", "expected"), [([728], 1.0), ([364, 728], 5.0)])
def test_event_two_years_ago_is_a_feature_only_if_another_year_has_it(event_lags, expected):
    config = ATMConfig(lookback=1100, horizon=1, seasonal_periods=(7, 365))
    decoder = plan_decoder(config, (7, 365), 1100, logarithm_gain=0)
    values = torch.ones(1, decoder.lookback)
    values[0, [-lag for lag in event_lags]] = 5
    empty = torch.empty(1, 0, decoder.lookback + 1)
    phases = torch.zeros(1, 2, decoder.lookback + 1)
    batch = Batch(values.double(), torch.zeros(1).long(), phases, empty[..., 1:], empty, empty[..., 0])
    scaled = ScaledWindows(values, torch.ones_like(values), torch.zeros(1, 1), torch.ones(1, 1))
    lags = DecoderFeatures(config, decoder)(batch, scaled, torch.zeros(1, 1).long()).lags
    assert lags[0, 0, decoder.seasonal_lags.index((728, 728))] == expected
