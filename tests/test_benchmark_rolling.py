"""The rolling-origin protocol, on a task whose scores follow from its definition."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator

from ltts import ATMForecaster, benchmark
from ltts.__main__ import main
from ltts.benchmark._profiler import ResourceProfiler
from ltts.benchmark._windows import iterate_windows
from ltts.datasets import LongFrameData, load_forecasting_suite

NAIVE = "sktime.forecasting.naive.NaiveForecaster"


def make_frame(lengths=(30, 24)):
    """Return ramps: in series `i`, y rises by `i + 1` per day and z falls by 10 times that."""
    steps = np.concatenate([np.arange(length) for length in lengths])
    ids = np.repeat(range(len(lengths)), lengths)
    y = steps * (ids + 1.0)
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(steps, "D")
    return pd.DataFrame(
        {"unique_id": ids, "ds": dates, "y": y, "z": -10 * y, "price": steps % 3, "visits": steps}
    )


DATA = LongFrameData(
    "ramps",
    make_frame(),
    horizon=2,
    window_count=3,
    step=3,
    targets=["y", "z"],
    future_covariates=["price"],
    past_covariates=["visits"],
    references={"other": {"mase": 3.0}},
)


class LastValueForecaster(BaseEstimator):
    """Repeats the last value. Each decile is 1.5 last steps away from it, except for the median."""

    def __init__(self, horizon=1):
        self.horizon, self.fit_lengths = horizon, []

    def fit_window(self, window, quantiles):
        self.fit_lengths.append(len(window.history))

    def predict_window(self, window, quantiles):
        last_values = np.array([values[-2:] for values in window.get_filled_series()]).reshape(-1, 2, 1, 2)
        medians = last_values[..., 1].repeat(self.horizon, axis=2)
        return medians, medians[..., None] + 1.5 * np.abs(np.diff(last_values)) * np.sign(np.arange(-4, 5))


def run_task(estimator, data=DATA, **options):
    (task,) = benchmark.forecasting_tasks([data], **options)
    return task.run(estimator, ResourceProfiler())


@pytest.mark.parametrize(("part", "origins"), [("test", [22, 25, 28]), ("val", [14, 17, 20])])
def test_windows_expose_no_future_target(part, origins):
    shuffled = replace(DATA, frame=DATA.frame.sample(frac=1, random_state=0))
    for (window, actual), origin in zip(iterate_windows(shuffled, part), origins, strict=True):
        assert window.history.groupby("unique_id").size().tolist() == [origin, origin - 6]
        assert window.future.columns.tolist() == ["unique_id", "ds", "price"]
        assert actual[:, 0].tolist() == [[origin, origin + 1], [2 * origin - 12, 2 * origin - 10]]
        assert (actual[:, 1] == -10 * actual[:, 0]).all()


def test_series_without_history_is_skipped():
    windows = iterate_windows(replace(DATA, frame=make_frame((30, 6))), "test")
    assert [len(actual) for _, actual in windows] == [1, 2, 2]


def test_scores_match_their_definitions():
    scores = run_task(model := LastValueForecaster())
    levels = np.arange(1, 10) / 10
    errors = np.array([[1, 2], [-1, -2]])[..., None] - 1.5 * np.sign(
        levels - 0.5
    )  # y and z, in units of the scale
    quantile_loss = 2 * np.maximum(levels * errors, (levels - 1) * errors).mean()
    assert scores == pytest.approx({"mase": 1.5, "sql": quantile_loss, "coverage_80": 0.5, "mase/other": 0.5})
    assert model.fit_lengths == [22 + 16]
    assert "mase/other" not in run_task(LastValueForecaster(), part="val")


def test_mase_skips_missing_values_and_constant_series():
    frame = make_frame()
    frame.loc[frame["unique_id"] == 1, ["y", "z"]] = 5.0
    frame.loc[29, ["y", "z"]] = np.nan
    assert run_task(LastValueForecaster(), replace(DATA, frame=frame, window_count=1))["mase"] == 1


def test_atm_is_fitted_with_covariates_before_the_first_window():
    data = replace(DATA, window_count=1)
    scores = run_task(model := ATMForecaster(max_steps=2, random_state=0), data)
    assert (model.future_covariates, model.past_covariates) == (["price"], ["visits"])
    actual = data.frame.groupby("unique_id").tail(2)
    forecast = model.predict(future=actual[["unique_id", "ds", "price"]])
    errors = np.abs(forecast[["y", "z"]].to_numpy() - actual[["y", "z"]].to_numpy())
    assert scores["mase"] == pytest.approx((errors / np.outer([1, 1, 2, 2], [1, 10])).mean(), abs=1e-4)
    assert {"sql", "coverage_80"} <= set(scores)


@pytest.fixture
def suite_directory(tmp_path):
    entry = {"horizon": 2, "windows": 3, "step": 3, "season": 1, "targets": ["y"], "group": "ramps"}
    entries = {
        "first": entry | {"other": {"MASE": 3.0, "MASE_source": "published"}},
        "second": entry | {"other": {"MASE": 0.1875}, "future": ["price"]},
        "third": entry | {"group": "unused", "seasonal_naive": 2.0},
    }
    (tmp_path / "tasks.json").write_text(json.dumps(entries))
    for file_name in "first.csv", "second.csv.xz", "third.csv":
        make_frame().to_csv(tmp_path / file_name, index=False)
    return tmp_path


def test_cli_reports_geometric_mean_of_ratios(suite_directory, capsys):
    options = ["--only", "ramps", "-e", NAIVE, "--threads", "1", "--out", str(suite_directory / "results")]
    assert main(["benchmark", "forecasting", str(suite_directory), *options]) == 0
    assert pd.read_csv(suite_directory / "results/runs.csv")["mase/other"].tolist() == [0.5, 8]
    assert "| 2.000 " in capsys.readouterr().out.partition("Geometric mean")[2]


def test_suite_is_selected_by_task_or_group(suite_directory):
    (data,) = load_forecasting_suite(suite_directory, ["third"])
    assert data.references == {"seasonal_naive": {"mase": 2.0}}
    assert data.frame["ds"].tolist() == make_frame()["ds"].tolist()
    with pytest.raises(ValueError, match=r"\['fourth'\] are neither tasks nor groups"):
        load_forecasting_suite(suite_directory, ["fourth"])
