"""The data that the displays plot."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

from ltts import ATMForecaster, PersonalizedOversampler, Pipeline, TimeLTClassifier, inspection


@pytest.fixture(autouse=True)
def render_and_close_figures():
    yield
    for number in pyplot.get_fignums():
        pyplot.figure(number).canvas.draw()
    pyplot.close("all")


@pytest.fixture(scope="module")
def frame():
    values = np.random.default_rng(0).normal(size=(200, 2)).cumsum(0)
    return pd.DataFrame(values, pd.date_range("2024", periods=200, tz="UTC"), ["a", r"$\b$"])


@pytest.fixture(scope="module")
def forecaster(frame):
    return ATMForecaster(5, lookback=50, quantiles=[0.1, 0.5, 0.9], max_steps=6, random_state=0).fit(frame)


def test_class_size_and_perturbation_displays(make_sinusoids):
    X, codes = make_sinusoids((4, 30, 10))
    y, sampler = np.array([r"$\rare$", "head", "middle"])[codes], PersonalizedOversampler(random_state=0)
    ax = pyplot.subplots()[1]
    sizes = inspection.ClassSizeDisplay.from_labels(y, sampler.fit_resample(X, y)[1], ax=ax)
    assert (sizes.before.tolist(), sizes.after.tolist(), sizes.ax_) == ([30, 10, 4], [30, 20, 17], ax)
    copies = inspection.PerturbationDisplay.from_sampler(sampler, X, y, channel=1)
    assert (X[codes == 0, 1] == copies.original).all(axis=1).any()
    assert 0 < np.abs(copies.copies - copies.original).max() < 0.4
    with pytest.raises(ValueError, match="no copy"):
        inspection.PerturbationDisplay.from_sampler(sampler, X, y, label="head")


def test_divergence_is_0_for_equal_and_1_for_disjoint_distributions():
    X = np.random.default_rng(0).random((4, 64))
    display = inspection.DivergenceDisplay.from_cases(
        np.r_[X, X[:, ::-1], X + 2, X + 2], np.repeat([0, 1, 2, 3], 4)
    )
    np.testing.assert_allclose(display.divergence, np.kron([[0, 1], [1, 0]], np.ones((2, 2))), atol=1e-6)


def test_recall_embedding_and_training_curve_displays_accept_pipeline(make_sinusoids):
    X, y = make_sinusoids((4, 30, 10))
    classifier = TimeLTClassifier(max_steps=20, n_estimators=2, random_state=0)
    model = Pipeline([PersonalizedOversampler(random_state=0), classifier]).fit(X, y)
    recall = inspection.RecallDisplay.from_estimator(model, X, np.where(y == 0, 2, y), y_train=y)
    np.testing.assert_allclose(recall.recall, [1, 10 / 14, np.nan])
    embedding = inspection.EmbeddingDisplay.from_estimator(model, X, y)
    np.testing.assert_allclose(embedding.ax_.texts[0].get_position(), embedding.points[y == 1].mean(0))
    curves = inspection.TrainingCurveDisplay.from_estimator(model).losses
    assert (list(curves), list(curves.index)) == (
        ["cross_entropy", "boundary", "direction"],
        [*range(2, 21, 2)],
    )


def test_attribution_peaks_at_injected_pattern():
    X, y = np.random.default_rng(0).normal(0, 0.3, (81, 3, 96)), np.arange(81) % 4 == 0
    X[y, 1, 60:70] += 2 * np.sin(np.arange(10) * 1.3)
    model = TimeLTClassifier(max_steps=20, random_state=0).fit(X[:-1], y[:-1])
    display = inspection.AttributionDisplay.from_estimator(model, X[-1])
    channel, step = np.unravel_index(display.attribution.argmax(), (3, 96))
    assert (display.label, channel) == (True, 1)
    assert 60 <= step < 70
    assert inspection.AttributionDisplay.from_estimator(model, X[-1], label=False).attribution[1, step] < 0


def test_forecast_display_matches_predict(forecaster, frame):
    display = inspection.ForecastDisplay.from_estimator(forecaster, frame[:150], channel=1)
    name = frame.columns[1]
    pd.testing.assert_series_equal(display.history, frame[name][100:150], check_freq=False)
    pd.testing.assert_series_equal(display.forecast, forecaster.predict(frame[:150])[name], check_freq=False)
    np.testing.assert_array_equal(display.quantiles, forecaster.predict_quantiles(frame[:150])[name])
    with pytest.raises(ValueError, match="channel=2 is out of range"):
        inspection.ForecastDisplay.from_estimator(forecaster, channel=2)


def test_horizon_error_display_averages_backtest_errors(forecaster, frame):
    backtest = forecaster.backtest(frame, -20, allow_in_sample=True)
    rows = backtest.to_frame()
    expected = (
        (rows["forecast"] - rows["actual"]).abs().groupby([rows["step"], rows["channel"]]).mean().unstack()
    )
    errors = inspection.HorizonErrorDisplay.from_backtest(backtest).errors
    np.testing.assert_allclose(errors, expected[errors.columns])


def test_horizon_error_legend_keeps_channel_with_leading_underscore():
    display = inspection.HorizonErrorDisplay(pd.DataFrame({"_a": [1.0, 2.0], "b": [3.0, 4.0]})).plot()
    assert [text.get_text() for text in display.ax_.get_legend().get_texts()] == ["_a", "b"]


def test_encoder_displays_match_tokenize_and_routing(forecaster):
    patches = inspection.PatchDisplay.from_estimator(forecaster)
    np.testing.assert_array_equal(patches.starts, np.flatnonzero(forecaster.tokenize()["a"]))
    assert len(patches.clusters) == len(patches.ax_.patches) == len(patches.starts)
    assert inspection.ExpertLoadDisplay.from_estimator(forecaster).loads.sum() == pytest.approx(2)


def test_encoder_displays_raise_without_body(frame):
    forecaster = ATMForecaster(5, lookback=8, body=False, max_steps=1).fit(frame)
    assert len(inspection.ForecastDisplay.from_estimator(forecaster).forecast) == 5
    for display_class in inspection.PatchDisplay, inspection.ExpertLoadDisplay:
        with pytest.raises(ValueError, match="body=False"):
            display_class.from_estimator(forecaster)


def test_classifier_displays_pass_static_attributes(make_sinusoids):
    X, y = make_sinusoids()
    X_static = pd.DataFrame({"load": y + 0.5})
    model = TimeLTClassifier(max_steps=4, random_state=0).fit(X, y, X_static=X_static)
    assert inspection.AttributionDisplay.from_estimator(model, X[0], X_static=X_static[:1]).label == y[0]
    recall = inspection.RecallDisplay.from_estimator(model, X, y, y_train=y, X_static=X_static).recall
    assert recall.tolist() == [1, 1, 1]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("figure_width", [2.2, 4])
@pytest.mark.parametrize(("freq", "length"), [("MS", 144), ("MS", 23), ("D", 60), ("D", 14), ("h", 47)])
def test_date_labels_and_legend_fit_narrow_axes(figure_width, freq, length):
    series = pd.Series(np.arange(length), pd.date_range("2024-06-17", periods=length, freq=freq))
    figure, ax = pyplot.subplots(figsize=(figure_width, 3), layout="constrained")
    inspection.ForecastDisplay(series[:-3], series[-3:], pd.DataFrame(), series[-3:]).plot(ax)
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    assert len(boxes) >= 2
    assert all(left.x1 < right.x0 for left, right in pairwise(boxes))
    assert ax.get_legend().get_window_extent().x1 < ax.bbox.x1
