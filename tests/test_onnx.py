"""Exported graphs give the estimators' predictions in onnxruntime."""

import runpy
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.preprocessing import FunctionTransformer

from ltts import ATMForecaster, PersonalizedOversampler, Pipeline, TimeLTClassifier, load
from ltts._models.atm import COMPONENT_NAMES, fitting, planning

SAVED_DIRECTORY = Path(__file__).parent / "saved"
FIXTURES = runpy.run_path(str(SAVED_DIRECTORY / "fixtures.py"))["FIXTURES"]


def export_and_load(model, output_directory):
    model.to_onnx(output_directory / "model.onnx")
    session = onnxruntime.InferenceSession(output_directory / "model.onnx")
    return lambda **inputs: session.run(None, inputs)[0]


def test_pipeline_graph_matches_predict_proba(make_sinusoids, tmp_path):
    X, y = make_sinusoids(length=150)
    X = (100 + 30 * X).astype(np.float32)
    classifier = TimeLTClassifier(max_steps=5, class_prior="empirical", random_state=0)
    model = Pipeline([PersonalizedOversampler(random_state=0), classifier]).fit(X, np.roll(y, 1))
    run_graph = export_and_load(model, tmp_path)
    for batch_size in 1, 7:
        np.testing.assert_allclose(
            run_graph(X=X[:batch_size]), model.predict_proba(X[:batch_size]), atol=1e-4
        )
    X[1, 0, 3] = np.nan
    assert np.isnan(run_graph(X=X[:3])).all(axis=1).tolist() == [False, True, False]


@pytest.fixture
def keep_all_components(monkeypatch):
    monkeypatch.setattr(
        fitting, "select_weights", lambda forecasts, *_: dict.fromkeys(forecasts, 1 / len(forecasts))
    )


def corrupt_windows(values):
    """Return a copy of `values` (8 or more series, time) with one kind of irregular window per series."""
    values = values.copy()
    values[1, -3:], values[1, -30:-20] = np.nan, np.nan
    values[2, :-2] = np.nan
    values[3] = np.nan
    values[4, -2], values[4, -9] = -9999, 1e7
    values[5] *= np.arange(values.shape[1]) % 5 == 0
    values[6] = 7
    values[7] -= 1.05 * values[7].mean()
    return values


@pytest.mark.parametrize("components", [COMPONENT_NAMES, ("atm",), ("linear",)], ids="+".join)
@pytest.mark.usefixtures("keep_all_components")
def test_forecaster_graph_matches_predict_for_arrays(components, tmp_path, monkeypatch):
    monkeypatch.setattr(planning, "compute_logarithm_gain", lambda *_: 1.0)
    monkeypatch.setattr(planning, "find_periods", lambda *_: (6, 52))  # with a lag of two years
    noise = np.random.default_rng(0).normal(size=(150, 2, 120))
    X = (100 + noise.cumsum(2) + 5 * (np.arange(120) % 6)).astype(np.float32)
    model = ATMForecaster(5, lookback=110, gap=1, components=components, max_steps=3, random_state=0)
    run_graph = export_and_load(model.fit(X[:3]), tmp_path)
    X[:, 0] = corrupt_windows(X[:, 0])
    for series_count in 1, 150:  # the latter takes several chunks
        np.testing.assert_allclose(
            run_graph(X=X[:series_count, :, -110:]), model.predict(X[:series_count]), rtol=1e-5, atol=1e-3
        )


@pytest.mark.parametrize(("freq", "components"), [("W", COMPONENT_NAMES), ("D", ("gaussian_process",))])
@pytest.mark.usefixtures("keep_all_components")
def test_forecaster_graph_matches_predict_with_timestamps_and_covariates(freq, components, tmp_path):
    rng, timestamps = np.random.default_rng(0), pd.date_range("2024", periods=74, freq=freq)
    frame = pd.MultiIndex.from_product([range(8), timestamps], names=["unique_id", "ds"]).to_frame(
        index=False
    )
    frame["visitors"], frame["price"] = rng.normal(size=(2, len(frame)))
    frame["offer"], frame["region"] = rng.integers(2, size=len(frame)), frame["unique_id"] % 3
    is_peak = frame["ds"] == timestamps[20]
    frame["y"] = (50 + 9 * frame["region"] + frame["visitors"]) * (1 + frame["offer"] / 2) * (1 + is_peak)
    roles = {"past_covariates": ["visitors"], "future_covariates": ["price", "offer"]}
    model = ATMForecaster(
        4, components=components, static_covariates=["region"], max_steps=3, random_state=0, **roles
    )
    history = frame[frame["ds"] < timestamps[70]].copy()
    run_graph = export_and_load(model.fit(history), tmp_path)
    assert model.network_.shared_effects.slopes.any()
    assert model.network_.shared_effects.peaks.any() == (freq == "W")
    history["y"] = corrupt_windows(history["y"].to_numpy().reshape(8, -1)).ravel()
    history.loc[history.index[::11], ["visitors", "price"]] = np.nan
    frame.loc[frame.index[::3], "price"] *= 100
    for rows in history, history[:5]:
        np.testing.assert_allclose(
            run_graph(**model.onnx_inputs(rows, future=frame)).ravel(),
            model.predict(rows, future=frame)["y"],
            rtol=1e-5,
            atol=1e-3,
        )


def test_format_1_pipeline_graph_gives_recorded_probabilities(tmp_path):
    run_graph = export_and_load(load(SAVED_DIRECTORY / "format1/sampler_pipeline.ltts"), tmp_path)
    probabilities = run_graph(X=FIXTURES["sampler_pipeline"].make_test_cases().astype(np.float32))
    expected = np.load(SAVED_DIRECTORY / "format1/sampler_pipeline.npz")["probabilities"]
    np.testing.assert_allclose(probabilities, expected, atol=1e-3)


def test_format_1_forecaster_graph_gives_recorded_forecast(tmp_path):
    model = load(SAVED_DIRECTORY / "format1/panel_forecaster.ltts")
    inputs = model.onnx_inputs(future=FIXTURES["panel_forecaster"].split_frame()[1])
    expected = np.load(SAVED_DIRECTORY / "format1/panel_forecaster.npz")["stored_forecast"]
    np.testing.assert_allclose(
        export_and_load(model, tmp_path)(**inputs).ravel(), expected.ravel(), rtol=1e-3
    )


def test_to_onnx_rejects_pipeline_with_transformer(tmp_path):
    with pytest.raises(ValueError, match="'functiontransformer' cannot be exported"):
        Pipeline([FunctionTransformer(np.log), TimeLTClassifier()]).to_onnx(tmp_path / "model.onnx")
