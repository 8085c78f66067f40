"""The forecaster's calendars: `freq`, weekly schedules, closed days, `holidays` and `gap`."""

import sys

import numpy as np
import pandas as pd
import pytest
from pandas.tseries import offsets

from ltts import ATMForecaster, load
from ltts._data.series import Schema, build_panel

SUNDAY_TO_THURSDAY = offsets.CustomBusinessDay(weekmask="Sun Mon Tue Wed Thu")
HOLIDAYS = ["2024-01-15", "2024-02-26", "2024-02-27"]


def make_forecaster(**params):
    return ATMForecaster(
        **{"horizon": 9, "lookback": 8, "max_steps": 1, "body": False, "random_state": 0} | params
    )


def make_series(index):
    return pd.Series(np.random.default_rng(0).normal(50, 5, len(index)), index, name="y")


def make_frame(index):
    return make_series(index).to_frame().assign(rate=np.cos(np.arange(len(index))))


@pytest.mark.parametrize(
    "freq",
    [
        SUNDAY_TO_THURSDAY,
        offsets.CustomBusinessDay(holidays=HOLIDAYS),
        offsets.BusinessHour(start="09:30", end="15:30"),
        offsets.CustomBusinessHour(weekmask="Tue Wed Sat", holidays=["2024-01-10", "2024-01-13"]),
        "SME",
        "WOM-2TUE",
    ],
    ids=str,
)
@pytest.mark.parametrize("is_parameter", [False, True], ids=["index", "parameter"])
def test_declared_frequency_is_continued(freq, is_parameter, tmp_path):
    index = pd.date_range("2024-01-01 09:30", periods=45, freq=freq, tz="Asia/Dubai")
    history = make_series(index[:36]).drop(index[[3, 20]]) if is_parameter else make_series(index[:36])
    make_forecaster(freq=freq if is_parameter else None).fit(history).save(tmp_path / "model.ltts")
    model = load(tmp_path / "model.ltts")
    assert model.predict().index.equals(index[36:])
    assert model.make_future_frame().index.equals(index[36:])


def select_hours(is_open):
    hours = pd.date_range("2024-03-04", periods=24 * 36, freq="h", tz="Europe/Berlin")
    return hours[is_open(hours.day_of_week, hours.hour)]


@pytest.mark.parametrize(
    ("index", "seasonal_periods"),
    [
        (pd.date_range("2024", periods=90, freq=SUNDAY_TO_THURSDAY), (5, 261)),
        (pd.bdate_range("2024", periods=90, freq="C", weekmask="1111110"), (6, 313)),
        (pd.bdate_range("2024", periods=90, freq="C", weekmask="Tue Thu Sat"), (3, 156)),
        (select_hours(lambda day, hour: (hour >= 8) & (hour < 20)), (12, 84)),
        (
            select_hours(lambda day, hour: (hour >= 9) & (hour < np.select([day < 5, day < 6], [17, 13]))),
            (8, 44),
        ),
    ],
)
def test_weekly_schedule_is_inferred_despite_missing_rows(index, seasonal_periods):
    frame = make_series(index[:-9].delete([5, 30])).rename_axis("ds").reset_index()
    assert make_forecaster().fit(frame).predict()["ds"].tolist() == index[-9:].tolist()
    panel = build_panel(*Schema.infer(frame))
    assert panel.seasonal_periods == seasonal_periods
    assert np.isnan(panel.values).sum() == 2
    week = 0 if seasonal_periods[1] > 100 else 1
    assert set(np.diff(panel.phases[:, week]) % seasonal_periods[week]) == {1}


def test_random_missing_rows_imply_no_schedule():
    hours = pd.date_range("2024", periods=24 * 22, freq="h")
    schema, _ = Schema.infer(make_series(hours).sample(frac=0.7, random_state=0))
    assert (
        schema.frequency.get_seasonal_periods()
        == Schema.infer(make_series(hours))[0].frequency.get_seasonal_periods()
    )


def test_freq_overrides_inference():
    weekdays = make_series(pd.bdate_range("2024-01-01", periods=30))
    assert make_forecaster(freq="D").fit(weekdays).predict().index[0].day_name() == "Saturday"
    assert make_forecaster(freq=1).fit(make_series(range(0, 60, 2))).predict().index[0] == 59
    months = make_series(pd.period_range("2020-01", periods=20, freq="M"))
    assert str(make_forecaster(freq="M").fit(months).predict().index[0]) == "2021-09"
    for freq, message in [("W", "expected frequency is 7 day"), (2, "freq=2 does not apply")]:
        with pytest.raises(ValueError, match=message):
            Schema.infer(weekdays, freq=freq)


def test_days_omitted_by_history_and_future_are_skipped():
    days = pd.bdate_range("2024-01-01", periods=72)
    frame = make_frame(days).drop(days[[10, 33, 63, 64]])
    model = make_forecaster(future_covariates=["rate"]).fit(frame[:-9])
    forecast = model.predict(future=frame[-9:])
    assert forecast.index.equals(frame.index[-9:])
    with_closed_days = model.predict(future=frame.reindex(days))  # the same steps have the same values
    pd.testing.assert_frame_equal(forecast[:2], with_closed_days[:2], check_freq=False)
    assert model.inspect_window(future=frame).forecast.index.equals(forecast.index)
    with pytest.raises(ValueError, match="no row for"):
        model.predict(future=frame[-9:-1])


def test_day_omitted_by_future_alone_raises():
    frame = make_frame(pd.bdate_range("2024-01-01", periods=60))
    model = make_forecaster(future_covariates=["rate"]).fit(frame[:40])
    with pytest.raises(ValueError, match="no row for 2024-02-27"):
        model.predict(future=frame.drop(frame.index[41]), horizon=3)


def test_gap_drops_the_first_steps_of_a_longer_forecast():
    frame = make_frame(pd.date_range("2024-01-01", periods=60))
    params = {"future_covariates": ["rate"], "quantiles": [0.1, 0.9]}
    model, longer = (
        make_forecaster(**params, **steps).fit(frame[:50])
        for steps in ({"horizon": 3, "gap": 2}, {"horizon": 5})
    )
    for method in ("predict", "predict_quantiles"):
        pd.testing.assert_frame_equal(
            getattr(model, method)(future=frame), getattr(longer, method)(future=frame)[2:]
        )
    assert model.make_future_frame().index.equals(frame.index[52:55])
    pd.testing.assert_frame_equal(
        model.predict(future=frame["rate"].to_numpy()[52:55]), model.predict(future=frame[52:55])
    )
    result = model.backtest(frame, 50)
    assert result.origins[0] == frame.index[52]
    np.testing.assert_array_equal(result.forecast, longer.backtest(frame, 50).forecast[:, :, 2:])
    np.testing.assert_array_equal(result.actual[0, 0], frame["y"][52:55])
    expected_score = -np.mean((result.forecast - result.actual) ** 2) / frame["y"][:50].var(ddof=0)
    assert model.score(frame[50:]) == pytest.approx(expected_score, rel=1e-4)


def read_holiday_counts(index, code):
    """Return the features of all holidays, with a column per offset."""
    schema, table = Schema.infer(make_series(index), holidays=code)
    return pd.DataFrame(build_panel(schema, table).future[:, :5], index, schema.holidays.offsets)


def test_holiday_features_mark_each_holiday_and_its_neighbors():
    days = pd.date_range("2024-01-01", "2024-01-31")
    bavaria = read_holiday_counts(days, "DE-BY")
    assert days[bavaria[0] > 0].day.tolist() == [1, 6]
    assert days[bavaria[1] > 0].day.tolist() == [5]
    assert days[read_holiday_counts(days, "de")[0] > 0].day.tolist() == [1]
    hours = pd.date_range("2024-07-03", "2024-07-06", freq="h", tz="America/Denver")
    assert hours[read_holiday_counts(hours, "US")[0] > 0].day.tolist() == [4] * 24
    for freq in ("MS", "ME"):
        months = pd.date_range("2024-01-01", periods=12, freq=freq)
        assert read_holiday_counts(months, "DE")[0].tolist() == [1, 0, 1, 1, 3, 0, 0, 0, 0, 1, 0, 2]


def test_holidays_act_as_future_covariates_and_are_saved(tmp_path, monkeypatch):
    days = pd.date_range("2023-11-01", "2024-01-05")
    sales = make_series(days)
    make_forecaster(holidays="DE").fit(sales[:-9]).save(tmp_path / "model.ltts")
    monkeypatch.setitem(sys.modules, "holidays", None)
    model = load(tmp_path / "model.ltts")
    features = model.onnx_inputs()["future"][0, :, -9:]
    assert len(features) == len(model.schema_.list_feature_sources("future"))
    assert model.predict().index[features[2] > 0].tolist() == [pd.Timestamp("2024-01-01")]


@pytest.mark.parametrize(
    ("index", "code", "message"),
    [
        (pd.date_range("2024", periods=9), "US-XX", "is not a code"),
        (range(9), "US", "needs series with dates"),
    ],
)
def test_invalid_holidays_raise(index, code, message):
    with pytest.raises(ValueError, match=message):
        Schema.infer(make_series(index), holidays=code)
