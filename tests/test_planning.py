"""Explanations and sample paths recover what synthetic data contains, and the displays show them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import ltts
from ltts import ATMForecaster
from ltts.inspection import BacktestDisplay, ExplanationDisplay, ForecastDisplay

WEEKLY_PROFILE = np.array([-8.0, -6, -4, 0, 2, 10, 6])
PARTS = ["level", "seasonality", "promotion", "price", "weather", "noise", "visitors", "region"]


def make_forecaster(horizon, **parameters):
    options = {"components": ("linear",), "max_steps": 2, "random_state": 0} | parameters
    return ATMForecaster(horizon, **options)


@pytest.fixture(scope="module")
def stores():
    """Two stores, whose sales are a trend, a weekly profile, three effects and a little noise."""
    rng = np.random.default_rng(0)
    frame = pd.MultiIndex.from_product(
        [["a", "b"], pd.date_range("2024-01-01", periods=203)], names=["unique_id", "ds"]
    ).to_frame(index=False)
    count = len(frame)
    frame = frame.assign(
        promotion=(rng.random(count) < 0.3) * 1.0,
        price=rng.choice([4.0, 5, 5, 5, 6], count),
        weather=rng.choice(["sun", "sun", "sun", "rain"], count),
        noise=rng.normal(size=count),
        visitors=rng.normal(size=count),
        region=frame["unique_id"].map({"a": "north", "b": "south"}),
    )
    expected = pd.DataFrame(
        {
            "level": np.where(frame["unique_id"] == "a", 100, 150) + 0.1 * (frame.index % 203),
            "seasonality": WEEKLY_PROFILE[frame["ds"].dt.day_of_week],
            "promotion": 30 * frame["promotion"],
            "price": -10 * (frame["price"] - 5),
            "weather": -15.0 * (frame["weather"] == "rain"),
            "noise": 0.0,
            "visitors": 0.0,
            "region": 0.0,
        }
    )
    frame["y"] = expected.sum(axis=1) + rng.normal(0, 0.5, count)
    is_future = frame.index % 203 >= 196
    return frame[~is_future], frame[is_future], expected[is_future].reset_index(drop=True)


@pytest.fixture(scope="module")
def forecaster(stores):
    return make_forecaster(
        7,
        lookback=56,
        components="auto",
        max_steps=40,
        future_covariates=PARTS[2:6],
        past_covariates=["visitors"],
        static_covariates=["region"],
    ).fit(stores[0])


def test_explain_recovers_planted_effects(forecaster, stores):
    _, future, expected = stores
    parts = forecaster.explain(future=future)
    assert list(parts) == ["unique_id", "ds", *PARTS]
    np.testing.assert_allclose(parts[PARTS], expected, atol=3)
    assert (parts["promotion"][expected["promotion"] == 0].abs() < 0.5).all()


@pytest.mark.parametrize("options", [{}, {"statistic": "mean", "horizon": 3}])
def test_explain_sums_to_predict(forecaster, stores, options):
    parts, forecast = (
        method(future=stores[1], **options) for method in (forecaster.explain, forecaster.predict)
    )
    np.testing.assert_allclose(parts[PARTS].sum(axis=1), forecast["y"], rtol=1e-12)
    pd.testing.assert_frame_equal(parts.iloc[:, :2], forecast.iloc[:, :2])


def test_explain_finds_seasonality_with_horizon_below_period():
    days = pd.date_range("2024-01-01", periods=145)
    trend = 50 + 0.5 * np.arange(145)
    sales = pd.Series(trend + WEEKLY_PROFILE[days.day_of_week], days)
    parts = make_forecaster(2, gap=1, lookback=28).fit(sales[:-3]).explain()
    assert parts.index.equals(days[-2:])
    np.testing.assert_allclose(parts["seasonality"], WEEKLY_PROFILE[days[-2:].day_of_week], atol=0.5)
    np.testing.assert_allclose(parts["level"], trend[-2:], atol=0.5)


def test_explain_keeps_covariate_named_level_and_adds_holidays(stores):
    frame = (
        stores[0].query("unique_id == 'a'").set_index("ds")[["y", "price"]].rename(columns={"price": "level"})
    )
    model = make_forecaster(2, lookback=14, future_covariates=["level"], holidays="US").fit(frame[:-2])
    parts = model.explain(future=frame[-2:])
    assert list(parts) == ["level_", "seasonality", "level", "holidays"]
    np.testing.assert_allclose(parts.sum(axis=1), model.predict(future=frame[-2:])["y"])


def test_parts_and_paths_follow_the_container():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"])
    model = make_forecaster(3, lookback=8).fit(frame)
    parts, paths = model.explain(frame.to_numpy()), model.sample_paths(frame.to_numpy(), None, 5, 0)
    assert (parts.shape, paths.shape) == ((3, 2, 2), (3, 2, 5))
    assert not parts[..., 1].any()  # the data has no period
    np.testing.assert_array_equal(model.explain()["b", "level"], parts[:, 1, 0])
    np.testing.assert_array_equal(
        model.explain(pl.DataFrame(frame.to_dict("list")))["b_level"], parts[:, 1, 0]
    )
    np.testing.assert_array_equal(model.sample_paths(n_samples=5, random_state=0)["b"], paths[:, 1])


def test_paths_follow_the_quantiles(forecaster, stores):
    paths = forecaster.sample_paths(future=stores[1], n_samples=4000, random_state=0)
    assert list(paths)[:4] == ["unique_id", "ds", "y_sample0", "y_sample1"]
    quantiles = forecaster.predict_quantiles(future=stores[1], quantiles=[0.02, 0.5, 0.9])
    is_below = paths.iloc[:, 2:].to_numpy()[..., None] <= quantiles.iloc[:, 2:].to_numpy()[:, None]
    np.testing.assert_allclose(is_below.mean(1), np.tile([0.02, 0.5, 0.9], (14, 1)), atol=0.03)


def test_paths_depend_on_the_seed_and_survive_saving(forecaster, stores, tmp_path):
    forecaster.save(tmp_path / "model")
    first, loaded, other = (
        model.sample_paths(future=stores[1], n_samples=3, random_state=seed)
        for model, seed in [(forecaster, 0), (ltts.load(tmp_path / "model"), 0), (forecaster, 1)]
    )
    assert first.equals(loaded)
    assert not first.equals(other)
    with pytest.raises(ValueError, match="n_samples == 0"):
        forecaster.sample_paths(future=stores[1], n_samples=0)
    with pytest.raises(MemoryError, match="Lower n_samples"):
        forecaster.sample_paths(future=stores[1], n_samples=10**12)


def test_paths_raise_for_format_1_model(request):
    with pytest.raises(ValueError, match="Refit it for sample_paths"):
        ltts.load(request.path.parent / "saved/format1/hourly_forecaster.ltts").sample_paths()


@pytest.mark.parametrize("process", ["noise", "random walk", "sparse", "sparse with runs"])
def test_sums_of_paths_have_the_spread_of_the_errors(process):
    rng, shape = np.random.default_rng(0), (400, 1, 48)
    X = {
        "noise": 10 + rng.normal(size=shape),
        "random walk": 100 + rng.normal(size=shape).cumsum(-1),
        "sparse": rng.poisson(rng.gamma(2, 0.2, (400, 1, 1)), shape),
        "sparse with runs": rng.poisson(2.0 * ((rng.random(shape) < 0.12).cumsum(-1) % 3 == 0)),
    }[process]
    model = make_forecaster(8, lookback=24, components=("atm", "gaussian_process"), max_steps=30)
    paths, actual = model.fit(X[..., :-8]).sample_paths(random_state=0), X[..., -8:]
    errors = actual - paths.mean(-1)
    # The std of a sum over that of a step is 2.8 for independent steps, and 8 for identical ones.
    ratio = np.sqrt(paths.sum(2).var(-1).mean() / paths.var(-1).mean())
    assert ratio == pytest.approx(errors.sum(-1).std() / errors.std(), rel=0.2)
    step_coverage = np.mean(actual <= np.quantile(paths, 0.9, axis=-1))
    sum_coverage = np.mean(actual.sum(-1) <= np.quantile(paths.sum(2), 0.9, axis=-1))
    assert sum_coverage == pytest.approx(step_coverage, abs=0.06)


def test_forecast_display_overlays_the_selected_series(forecaster, stores):
    history, future, _ = stores
    options = {"future": future, "actual": future, "covariates": ["promotion", "price", "weather"]}
    display = ForecastDisplay.from_estimator(forecaster, series="b", channel="y", **options)
    expected = pd.concat([history, future]).query("unique_id == 'b'")[-57:]
    np.testing.assert_array_equal(pd.concat([display.history, display.actual]), expected["y"])
    np.testing.assert_array_equal(display.covariates, expected[options["covariates"]])
    np.testing.assert_allclose(display.forecast, forecaster.predict(future=future)["y"][7:], rtol=1e-5)
    assert display.ax_.get_title() == "unique_id b"
    labels = [text.get_text() for text in display.ax_.get_legend().get_texts()]
    assert labels == ["history", "forecast", "10 to 90%", "actual", "promotion", "price", "weather: rain"]
    with pytest.raises(ValueError, match=r"series_id='c' is unknown.*\['a', 'b'\]"):
        ForecastDisplay.from_estimator(forecaster, series_id="c", **options)
    with pytest.raises(ValueError, match="actual has no row of unique_id b"):
        ForecastDisplay.from_estimator(forecaster, future=future, series="b", actual=future[:7])


def test_explanation_display_matches_explain(forecaster, stores):
    display = ExplanationDisplay.from_estimator(forecaster, future=stores[1], series_id="b")
    np.testing.assert_allclose(display.parts, forecaster.explain(future=stores[1])[PARTS][7:], atol=1e-3)
    labels = [text.get_text() for text in display.ax_.get_legend().get_texts()]
    assert {"promotion", "price", "other parts"} <= set(labels)


def test_backtest_display_omits_overlapping_forecasts(forecaster, stores):
    backtest = forecaster.backtest(stores[0], -14, allow_in_sample=True)
    display = BacktestDisplay.from_backtest(backtest, series="b")
    drawn = [line.get_ydata() for line in display.ax_.lines if line.get_label() == "forecast"]
    np.testing.assert_array_equal(drawn, backtest.forecast[[8, 15], 0])
    np.testing.assert_array_equal(display.actual, stores[0]["y"][-28:])
    assert (display.quantiles[0.1] < display.forecast).all()
