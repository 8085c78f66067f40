"""ATMForecaster on Dask DataFrames. test_scale.py has the test on a cluster."""

import copy
import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import torch

from ltts import ATMForecaster, load
from ltts.forecasting._dask import sampling, task_settings
from ltts.forecasting._dask.partitions import SeriesHasher

KEYS = ["unique_id", "ds"]
DATES = pd.date_range("2024-01-01", periods=33)
COVARIATES = {"future_covariates": ["promo"], "static_covariates": ["region"]}


def make_sales(series_count=12):
    """Return 30 days of history, and the covariates of the next 3."""
    rng = np.random.default_rng(0)
    ids = [f"item{index:02}" for index in range(series_count)]
    frame = pd.MultiIndex.from_product([ids, DATES], names=KEYS).to_frame(index=False)
    frame["promo"] = rng.integers(0, 2, len(frame)).astype(float)
    frame["region"] = np.repeat(rng.choice(["north", "south"], series_count), len(DATES))
    frame["y"] = 10 + 3 * frame.promo + frame.ds.dt.day_of_week + rng.normal(size=len(frame))
    is_history = frame.ds < DATES[30]
    return frame[is_history].reset_index(drop=True), frame.loc[~is_history, [*KEYS, "promo"]]


HISTORY, FUTURE = make_sales()


def make_forecaster(**parameters):
    return ATMForecaster(3, lookback=14, components=("linear",), random_state=0, **parameters)


def to_dask(frame, partition_count=3):
    """Return `frame` in equal blocks of rows, which splits series."""
    return dd.from_pandas(frame, npartitions=partition_count, sort=False)


def sort_rows(frame):
    frame = frame.reset_index(drop=frame.index.name is None)
    return frame.astype(dict.fromkeys(frame.select_dtypes(exclude="number"), str)).sort_values(
        [name for name in frame if frame[name].dtype.kind != "f"], ignore_index=True
    )


def assert_result_equal(lazy, expected):
    actual = lazy.compute()
    assert lazy.dtypes.astype(str).to_dict() == actual.dtypes.astype(str).to_dict()
    assert lazy.index.name == actual.index.name == expected.index.name
    pd.testing.assert_frame_equal(sort_rows(actual), sort_rows(expected), rtol=1e-5, atol=1e-5)


@pytest.fixture(autouse=True)
def use_synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="module")
def model():
    return make_forecaster(**COVARIATES).fit(HISTORY)


@pytest.fixture(scope="module")
def dask_model():
    with dask.config.set(scheduler="synchronous"):
        return make_forecaster(**COVARIATES).fit(to_dask(HISTORY))


@pytest.mark.parametrize(
    ("method_name", "future", "options"),
    [
        ("predict", FUTURE, {"statistic": "mean", "horizon": 2}),
        ("predict_quantiles", to_dask(FUTURE, 7), {"quantiles": [0.2, 0.95]}),
        ("explain", to_dask(FUTURE, 1), {}),
    ],
)
def test_results_equal_those_of_pandas(model, method_name, options, future):
    method = getattr(model, method_name)
    expected = method(HISTORY, future=FUTURE, **options)
    assert_result_equal(method(to_dask(HISTORY), future=future, **options), expected)


LAYOUTS = {
    "by_time": lambda frame: frame.sort_values("ds").astype({"unique_id": "category"}),
    "id_index": lambda frame: frame.set_index("unique_id"),
    "time_index": lambda frame: frame.set_index("ds"),
    "text_dates": lambda frame: frame.assign(ds=frame.ds.dt.strftime("%Y-%m-%d")),
    "time_zone": lambda frame: frame.assign(ds=frame.ds.dt.tz_localize("Europe/Paris").dt.as_unit("ns")),
    "blank_rows": lambda frame: frame.reset_index(drop=True).reindex(range(len(frame) + 200)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_fit_and_forecast_equal_those_of_pandas_in_any_layout(layout):
    history, future = LAYOUTS[layout](HISTORY), LAYOUTS[layout](FUTURE)
    expected = make_forecaster(**COVARIATES).fit(history)
    fitted = make_forecaster(**COVARIATES).fit(to_dask(history))
    assert_result_equal(fitted.predict(future=to_dask(future, 2)), expected.predict(future=future))
    assert_result_equal(fitted.make_future_frame(), expected.make_future_frame())


def test_future_is_matched_by_several_id_columns_of_other_types():
    def split_ids(frame):
        return frame.assign(store=frame.unique_id.str[-2], item=frame.unique_id.str[-1]).drop(columns=KEYS[0])

    history, future = split_ids(HISTORY), split_ids(FUTURE).astype({"store": int, "item": float})
    fitted = make_forecaster(id_column=["store", "item"], **COVARIATES).fit(to_dask(history))
    assert_result_equal(fitted.predict(future=future), fitted.predict(history, future=future))


def test_zero_rows_extend_to_the_end_of_the_whole_panel():
    history = HISTORY.loc[(HISTORY.ds < DATES[25]) | (HISTORY.unique_id == "item00"), [*KEYS, "y"]]
    fitted = make_forecaster(missing_rows="zero").fit(history)
    assert fitted.predict().ds.min() == DATES[30]
    assert_result_equal(fitted.predict(to_dask(history)), fitted.predict())


def test_discontinued_and_resumed_series_are_relative_to_the_whole_panel(model):
    history = HISTORY[(HISTORY.ds < DATES[20]) | (HISTORY.unique_id == "item00")]
    future = FUTURE[FUTURE.unique_id < "item03"]
    # With more partitions than series, some have no history and some have no future.
    lazy = model.predict(to_dask(history, 14), future=future)
    assert_result_equal(lazy, model.predict(history, future=future))


@pytest.mark.parametrize(
    ("history", "future", "message"),
    [
        (HISTORY, FUTURE[FUTURE.unique_id != "item03"], "no row for .* item03"),
        (HISTORY, pd.concat([FUTURE, FUTURE[:3].assign(unique_id="new")]), "no history"),
        (HISTORY[:30], pd.concat([FUTURE, FUTURE[:3].assign(unique_id="new")]), "no history"),
        (HISTORY.replace({"south": "west"}), FUTURE, "fit has not seen"),
        (pd.concat([HISTORY, HISTORY[:1].assign(y=0.0)]), FUTURE, "Conflicting rows"),
        (pd.concat([HISTORY, HISTORY[:1].assign(unique_id="item00 ")]), FUTURE, "differ only in spaces"),
    ],
)
def test_invalid_rows_raise_on_compute(model, history, future, message):
    lazy = model.predict(to_dask(history), future=future)
    with pytest.raises(ValueError, match=message):
        lazy.compute()


def test_arguments_are_checked_without_computing(model):
    def fail_on_compute(*args, **kwargs):
        pytest.fail("A Dask collection was computed.")

    X = to_dask(HISTORY)
    with dask.config.set(scheduler=fail_on_compute):
        lazy = model.predict_quantiles(X, future=FUTURE)
        assert lazy.columns.tolist() == [*KEYS, "y_q0.1", "y_q0.5", "y_q0.9"]
        for call, message in [
            (lambda: model.predict(X), "Expected future="),
            (lambda: model.predict(X, future=FUTURE, horizon=9), "exceeds the fitted horizon"),
            (lambda: model.predict(X.drop(columns="region"), future=FUTURE), "are missing"),
            (lambda: model.predict(X.drop(columns="unique_id"), future=FUTURE), "Set id_column"),
            (lambda: make_forecaster().fit(X, X_val=X), "X_val is not supported"),
        ]:
            with pytest.raises(ValueError, match=message):
                call()


def test_other_methods_reject_dask_frames(model):
    X = to_dask(HISTORY)
    for method in model.update, model.score, model.sample_paths, model.tokenize, model.onnx_inputs:
        with pytest.raises(TypeError, match="Got a Dask DataFrame"):
            method(X)
    with pytest.raises(TypeError, match="Got a Dask DataFrame"):
        model.backtest(X, -3, refit=True)


def test_lazy_result_is_unchanged_by_a_later_fit(model):
    refitted = copy.deepcopy(model)
    lazy = refitted.predict(to_dask(HISTORY), future=FUTURE)
    refitted.fit(HISTORY.assign(y=HISTORY.y[::-1].to_numpy()))
    assert_result_equal(lazy, model.predict(future=FUTURE))


@pytest.mark.parametrize(
    ("limit_name", "limit", "expected_count"),
    [("MAX_SAMPLE_SERIES", 4, 4), ("MAX_SAMPLE_VALUES", 500, 3), ("MAX_SAMPLE_VALUES", 1, 1)],
)
def test_sample_is_bounded_and_independent_of_partitions(
    monkeypatch, model, limit_name, limit, expected_count
):
    monkeypatch.setattr(sampling, limit_name, limit)
    hasher = SeriesHasher(model.schema_.key_format, ["region"])
    first, second = (
        sampling.sample_series(X, hasher) for X in (to_dask(HISTORY, 1), to_dask(HISTORY.sort_values("ds")))
    )
    assert first.groupby("unique_id").size().tolist() == [30] * expected_count
    pd.testing.assert_frame_equal(first, second.sort_index())


def test_fit_on_a_sample_forecasts_all_series_and_knows_all_categories(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_SAMPLE_SERIES", 4)
    history = HISTORY.assign(region="of " + HISTORY.unique_id)
    fitted = make_forecaster(**COVARIATES).fit(to_dask(history))
    assert len(fitted.training_sample_.keys) == 4
    assert_result_equal(fitted.predict(future=FUTURE), fitted.predict(history, future=FUTURE))


def test_saved_model_has_no_history(dask_model, model, tmp_path):
    dask_model.save(tmp_path / "model.ltts")
    for restored in load(tmp_path / "model.ltts"), pickle.loads(pickle.dumps(dask_model)):
        with pytest.raises(ValueError, match="stores no history"):
            restored.predict(future=FUTURE)
        assert_result_equal(restored.predict(to_dask(HISTORY), future=FUTURE), model.predict(future=FUTURE))


def test_methods_of_the_stored_context_raise_until_a_pandas_fit(dask_model):
    for call in (
        lambda: dask_model.update(HISTORY),
        lambda: dask_model.score(HISTORY),
        lambda: dask_model.sample_paths(future=FUTURE),
        lambda: dask_model.inspect_window(future=FUTURE),
    ):
        with pytest.raises(ValueError, match="stores no history"):
            call()
    refitted = make_forecaster(**COVARIATES).fit(to_dask(HISTORY)).fit(HISTORY)
    assert isinstance(refitted.predict(future=FUTURE), pd.DataFrame)


def test_tasks_use_one_torch_thread(model, monkeypatch):
    lazy, thread_counts = model.predict(to_dask(HISTORY), future=FUTURE), []
    predict = ATMForecaster._predict

    def record_thread_count(*arguments):
        thread_counts.append(torch.get_num_threads())
        return predict(*arguments)

    monkeypatch.setattr(ATMForecaster, "_predict", record_thread_count)
    torch.set_num_threads(2)
    try:
        lazy.compute(scheduler="threads", num_workers=2)
        lazy.compute()
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)
    assert set(thread_counts) == {1}


@pytest.mark.parametrize("environment", [{"MALLOC_TRIM_THRESHOLD_": "65536"}, {}])
def test_fixed_malloc_settings_are_raised_until_the_last_task_ends(monkeypatch, environment):
    monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", "2.36"))
    monkeypatch.setattr("psutil.Process.environ", lambda _: environment)
    monkeypatch.setattr(task_settings, "_configure_malloc", (calls := []).append)
    settings = task_settings.TaskSettings()
    with settings.apply():
        with settings.apply():
            pass
        assert [call[-1] for call in calls] == ([2**26] if environment else [])
    assert calls[1:] == ([{-1: 65536, -2: 2**17, -3: 2**17}] if environment else [])
