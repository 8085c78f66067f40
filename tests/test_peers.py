"""The peers, for a few steps each. They need the `peers` extra."""

import numpy as np
import pandas as pd
import pytest

from ltts import benchmark
from ltts.benchmark._profiler import ResourceProfiler
from ltts.benchmark._windows import DECILES, iterate_windows
from ltts.datasets import Cases, ClassificationData, LongFrameData, PanelData, TableData

WAVES = np.sin(np.arange(400)[:, None] * np.pi / 12 + [0, 1]) + 3
TABLE = TableData(
    "make_sinusoids", pd.DataFrame(WAVES, pd.date_range("2024", periods=400, freq="h")), (280, 320, 400)
)
PANEL = PanelData("make_sinusoids", [WAVES[:390, 0], WAVES[100:390, 1]], WAVES[390:].T, period=24)


def make_peer(specification, library):
    pytest.importorskip(library)
    return benchmark.make_estimators(specification)[specification]


@pytest.mark.parametrize(
    ("specification", "library"),
    [
        ("minirocket", "aeon"),
        ("quant", "aeon"),
        ("inceptiontime(num_epochs=15, depth=3, n_filters=4)", "sktime"),
    ],
)
def test_classifier_separates_two_frequencies(specification, library):
    y = np.arange(40) % 2
    X = np.sin(np.arange(48) * (0.2 + 2 * y[:, None, None]) + np.arange(40)[:, None, None]).astype("float32")
    (task,) = benchmark.classification_tasks(
        [ClassificationData("make_sinusoids", *Cases(X, y).hold_out())], seeds=[0]
    )
    assert (
        task.run(make_peer(specification, library).set_params(random_state=0), ResourceProfiler())["accuracy"]
        == 1
    )


@pytest.mark.parametrize(
    ("specification", "library"),
    [
        ("seasonal_naive", "statsforecast"),
        ("autoets(model=ANA)", "statsforecast"),
        ("aeon.forecasting.NaiveForecaster(strategy=seasonal_last, seasonal_period=24)", "aeon"),
    ],
)
def test_seasonal_forecaster_predicts_sine_wave(specification, library):
    table, panel = benchmark.forecasting_tasks([TABLE, PANEL], [10], stride=13)
    assert table.run(make_peer(specification, library), ResourceProfiler())["mae"] < 0.01
    assert panel.run(make_peer(specification, library), ResourceProfiler())["smape"] < 0.1


@pytest.mark.parametrize("name", ["nhits", "patchtst", "dlinear", "itransformer"])
def test_neural_backtest_matches_predict(name):
    model = make_peer(f"{name}(max_steps=1, windows_batch_size=4)", "neuralforecast").set_params(horizon=10)
    model.fit(TABLE.frame.iloc[:300])
    backtest = model.backtest(TABLE.frame, start=286, stride=7).forecast
    np.testing.assert_allclose(backtest[2], model.predict(), atol=1e-4)


def make_long_frame_task(noise_std=0.0, **options):
    """Return a task with two targets that follow a random future covariate, on top of a weekly cycle."""
    rng = np.random.default_rng(0)
    dates = pd.date_range("2024", periods=210)
    frame = pd.MultiIndex.from_product([["b", "a"], dates], names=["unique_id", "ds"]).to_frame(index=False)
    frame["promotion"] = rng.choice(["off", "on"], len(frame))
    frame["y"] = (
        frame["ds"].dt.day_of_week + 10.0 * (frame["promotion"] == "on") + 50 * (frame["unique_id"] == "a")
    )
    frame["y"] += rng.normal(0, noise_std, len(frame))
    frame["z"] = 100 + 2 * frame["y"]
    data = LongFrameData("sales", frame, 5, 2, 5, 7, targets=["y", "z"], future_covariates=["promotion"])
    return benchmark.forecasting_tasks([data], **options)[0]


def test_lightgbm_reads_future_covariates():
    scores = make_long_frame_task(0.2).run(make_peer("lightgbm", "mlforecast"), ResourceProfiler())
    assert scores["mase"] < 0.2
    assert scores["sql"] < scores["mase"]


@pytest.mark.parametrize("quantiles", [False, True])
def test_seasonal_naive_repeats_the_last_period(quantiles):
    task = make_long_frame_task(quantiles=quantiles)
    window, _ = next(iterate_windows(task.data, "test"))
    model = make_peer("seasonal_naive", "statsforecast").set_params(horizon=5, period=7)
    medians, deciles = model.predict_window(window, quantiles)
    expected = window.history.groupby("unique_id").nth[-7:-2][["y", "z"]].to_numpy()
    np.testing.assert_allclose(medians, window.unstack(expected), rtol=1e-6)
    assert (np.diff(deciles) > 0).all() if quantiles else deciles is None


def test_neural_peer_forecasts_from_each_window_without_refitting():
    (first_window, _), (window, _) = iterate_windows(make_long_frame_task().data, "test")
    model = make_peer("dlinear(max_steps=1)", "neuralforecast").set_params(horizon=5)
    model.fit_window(first_window, quantiles=False)
    table = pd.DataFrame(np.transpose(window.get_filled_series())).reindex(range(210))
    expected = model.backtest(table, start=205).forecast.reshape(2, 2, 5)
    np.testing.assert_allclose(model.predict_window(window, quantiles=False)[0], expected, atol=1e-3)


def test_chronos2_peer_matches_predict_df(tmp_path):
    pytest.importorskip("chronos")
    from chronos.chronos2 import Chronos2CoreConfig, Chronos2Model

    patches = dict.fromkeys(["input_patch_size", "input_patch_stride", "output_patch_size"], 16)
    chronos_config = patches | {"context_length": 64, "use_reg_token": True, "quantiles": DECILES}
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    Chronos2Model(Chronos2CoreConfig(**sizes, chronos_config=chronos_config)).save_pretrained(tmp_path)
    model = make_peer(f"chronos2(model={str(tmp_path)!r}, horizon=5)", "chronos")
    window, _ = next(iterate_windows(make_long_frame_task().data, "test"))
    model.fit_window(window, quantiles=True)
    table = model.pipeline_.predict_df(window.history, window.future, "unique_id", "ds", ["y", "z"], 5)
    expected = table[list(map(str, DECILES))].to_numpy().reshape(2, 2, 5, 9)
    np.testing.assert_allclose(model.predict_window(window, quantiles=True)[1], expected, atol=1e-3)
