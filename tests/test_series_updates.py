"""The forecaster's later input: `update`, `future`, and backtests on training rows."""

import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ltts import ATMForecaster, load

DAYS = pd.date_range("2024-01-01", periods=60)
VALUES = np.random.default_rng(0).normal(50, 5, (3, 60))


def make_forecaster(**params):
    return ATMForecaster(
        **{"horizon": 3, "lookback": 8, "max_steps": 1, "body": False, "random_state": 0} | params
    )


def make_sales():
    frame = pd.MultiIndex.from_product([[7, 12, 30], DAYS], names=["unique_id", "ds"]).to_frame(index=False)
    rng = np.random.default_rng(1)
    offers = rng.choice(["none", "sale"], len(frame))
    return frame.assign(y=VALUES.ravel(), offer=offers, price=rng.normal(9, 1, len(frame)))


SALES = make_sales()
HISTORY, NEW_ROWS = SALES[SALES["ds"] < DAYS[50]], SALES[SALES["ds"].between(DAYS[50], DAYS[52])]


@pytest.fixture(scope="module")
def shared_forecaster():
    return make_forecaster(future_covariates=["offer", "price"]).fit(HISTORY)


@pytest.fixture
def forecaster(shared_forecaster):
    return copy.deepcopy(shared_forecaster)


@pytest.mark.parametrize("freq", ["h", "D", "B", "W", "MS", "QE"])
def test_update_raises_on_mistyped_year_and_keeps_the_context(freq):
    series = pd.Series(VALUES[0], pd.date_range("2001", periods=60, freq=freq))
    model = make_forecaster(lookback=48).fit(series[:59])
    expected, year = model.predict(), pd.DateOffset(**{"years": 1} if freq in ("MS", "QE") else {"weeks": 52})
    mistyped = series[59:].set_axis(series.index[59:] + year)
    with pytest.raises(ValueError, match=r"gap of .*allow_gap=True"):
        model.update(mistyped)
    pd.testing.assert_series_equal(model.predict(), expected)
    assert model.update(mistyped, allow_gap=True).predict().index[0] > mistyped.index[0]


@pytest.mark.parametrize(
    ("freq", "lookback"), [("h", 48), ("D", 14), ("D", 364), ("D", 400), ("MS", 36), ("QE", 12)]
)
def test_update_raises_on_a_year_mistyped_into_the_past(freq, lookback):
    index = pd.date_range(end="2023-06-30", periods=420, freq=freq)
    series = pd.Series(np.random.default_rng(0).normal(size=420), index)
    model = make_forecaster(lookback=lookback, components=["linear"]).fit(series[:417])
    expected, earlier = model.predict(), index - pd.DateOffset(years=1)
    for start, mistyped_rows in [(417, [417]), (416, [417]), (417, [419]), (417, [417, 418, 419])]:
        mistyped = series.set_axis(index.where(~np.isin(np.arange(420), mistyped_rows), earlier))[start:]
        with pytest.raises(ValueError, match=r"row for 202[12].*allow_gap=True"):
            model.update(mistyped)
    pd.testing.assert_series_equal(model.predict(), expected)
    pd.testing.assert_series_equal(model.update(series).predict(), model.predict(series))


def test_update_accepts_resent_and_revised_rows():
    series = pd.Series(np.random.default_rng(0).normal(size=800), pd.date_range("2021", periods=800))
    model = make_forecaster(lookback=400, components=["linear"]).fit(series)
    expected = model.predict()
    for rows in (series[:400], series[-365:-364], series[-365:], series.drop(series.index[100:300])):
        pd.testing.assert_series_equal(model.update(rows).predict(), expected)
    revised = series + np.isin(np.arange(800), [435, 500])
    model.update(revised[500:501]).update(revised[435:436], allow_gap=True)
    pd.testing.assert_series_equal(model.predict(), model.predict(revised))


def test_update_raises_on_one_early_row_of_a_panel(forecaster):
    for offset in (pd.DateOffset(years=1), pd.DateOffset(months=1)):
        mistyped = NEW_ROWS.copy()
        mistyped.loc[mistyped.index[3], "ds"] -= offset
        with pytest.raises(ValueError, match=r"of series 12.*allow_gap=True"):
            forecaster.update(mistyped)


def make_random_series(freq, end="2023-12-31", length=420):
    index = pd.date_range(end=end, periods=length, freq=freq)
    return pd.Series(np.random.default_rng(0).normal(50, 5, length), index)


def fit_linear(X, **params):
    return make_forecaster(components=["linear"], **params).fit(X)


def test_update_raises_on_a_mistyped_year_of_a_new_series(forecaster):
    rows = NEW_ROWS[:3].assign(unique_id=99)
    for years in ([1, 1, 1], [1, 0, 0], [0, 0, 2]):
        timestamps = [day - pd.DateOffset(years=count) for day, count in zip(rows["ds"], years, strict=True)]
        with pytest.raises(ValueError, match=r"of series 99.*allow_gap=True"):
            forecaster.update(pd.concat([NEW_ROWS, rows.assign(ds=timestamps)]))
    for days in (pd.date_range(end=DAYS[49], periods=365), pd.date_range("2023-05-01", periods=30)):
        model = copy.deepcopy(forecaster).update(rows.iloc[[0] * len(days)].assign(ds=days))
        assert model.make_future_frame(horizon=1)["ds"].iloc[-1] == days[-1] + days.freq


@pytest.mark.parametrize(("freq", "row_count"), [("MS", 12), ("QS", 4), ("D", 365)])
def test_update_distinguishes_a_mistyped_block_from_a_revision_of_the_last_year(freq, row_count):
    series = make_random_series(freq)
    model = fit_linear(series, lookback=24)
    with pytest.raises(ValueError, match=r"row for 2023-01-01.*allow_gap=True"):
        model.update(series[:row_count].set_axis(series.index[-row_count:]))
    revised = pd.concat([series[:-row_count], 1.1 * series[-row_count:]])
    pd.testing.assert_series_equal(model.update(revised[-row_count:]).predict(), model.predict(revised))


def test_update_raises_on_a_mistyped_year_after_a_correction():
    series = make_random_series("D", length=900)
    model, rows = fit_linear(series[:-30], lookback=24), series[-30:]
    mistyped = rows.rename({rows.index[20]: rows.index[20] - pd.DateOffset(years=1)})
    with pytest.raises(ValueError, match=r"row for 2022-12-22.*allow_gap=True"):
        model.update(pd.concat([series[5:6] + 1, mistyped]))


@pytest.mark.parametrize(("freq", "row"), [("D", -200), ("D", -20), ("W", -54), ("B", -261), ("YS", -6)])
def test_update_accepts_the_correction_of_an_old_row(freq, row):
    series = make_random_series(freq, length=300)
    model, revised = fit_linear(series[:-3]), series + 9 * (series.index == series.index[row])
    model.update(revised.iloc[[row]]).update(revised.iloc[[row, -3, -2, -1]])
    pd.testing.assert_series_equal(model.predict(), model.predict(revised))


def test_update_accepts_the_correction_of_a_discontinued_series():
    series = make_random_series("D", length=900)
    panel = pd.concat({"active": series, "discontinued": series[:400]})
    model = fit_linear(panel.drop(series.index[-1], level=1))
    panel.iloc[-3] += 9
    pd.testing.assert_series_equal(model.update(panel.iloc[[899, -3]]).predict(), model.predict(panel))


@pytest.mark.parametrize("missing_rows", ["auto", "nan", "zero"])
@pytest.mark.parametrize("rows", [[60], [99], [97, 98, 99], [70, 71, 85]])
def test_history_with_a_year_mistyped_into_the_future_raises(rows, missing_rows):
    history = HISTORY[["unique_id", "ds", "y"]].reset_index(drop=True)
    model, mistyped = fit_linear(history, missing_rows=missing_rows), history.copy()
    mistyped.loc[rows, "ds"] += pd.DateOffset(years=1)
    for call in (model.predict, model.fit):
        with pytest.raises(ValueError, match=r"row for 2025.* of series 12.*allow_gap=True"):
            call(mistyped)
    completed = pd.concat([mistyped, history.loc[rows].assign(y=np.nan)])
    assert model.predict(completed)["ds"].max().year == 2025
    assert model.fit(mistyped, allow_gap=True).predict(mistyped)["ds"].max().year == 2025


@pytest.mark.parametrize("freq", ["D", "B", "W"])
def test_history_with_a_long_gap_before_the_last_rows_is_accepted(freq):
    series = make_random_series(freq, length=1200)
    model = fit_linear(series[:100])
    for gap_days in (40, 380, 500):
        for start in range(1190, 1196):
            history = series[: series.index[start] - pd.Timedelta(days=gap_days)]
            for stop in (start + 1, start + 3):
                resumed = pd.concat([history, series[start:stop]])
                assert model.make_future_frame(resumed).index[0] == series.index[stop]


def test_first_row_of_a_new_season_is_accepted():
    series = make_random_series("D", length=1200)
    seasons = pd.concat([series["2021-11-05":"2021-12-31"], series["2022-11-03":"2022-12-31"]])
    assert fit_linear(pd.concat([seasons, series[["2023-11-01"]]]), freq="D").predict().index[0].day == 2


def test_update_accepts_a_short_gap_and_a_resumed_series(forecaster):
    history = HISTORY[(HISTORY["unique_id"] != 7) | (HISTORY["ds"] < DAYS[15])]
    model = forecaster.fit(history).update(SALES[SALES["ds"] == DAYS[54]])
    assert model.make_future_frame(horizon=1)["ds"].tolist() == [DAYS[55]] * 3


def test_nan_in_update_keeps_the_stored_value(forecaster):
    corrected = HISTORY.assign(price=HISTORY["price"] + 1)
    expected = forecaster.predict(corrected, future=SALES)
    forecaster.update(corrected.assign(y=np.nan, offer=None))
    pd.testing.assert_frame_equal(forecaster.predict(future=SALES), expected)


def test_context_stays_bounded_when_a_column_stops_reporting():
    frame = pd.DataFrame(VALUES.T, DAYS)
    frame.iloc[20:, 0] = np.nan
    model = make_forecaster().fit(frame[:20])
    for start in range(20, 60, 10):
        model.update(frame[start : start + 10])
    assert len(model.context_.data) <= len(make_forecaster().fit(frame[20:].fillna(0)).context_.data) + 1
    pd.testing.assert_frame_equal(model.predict(), model.predict(frame))


ID_TYPES = {
    "integer": lambda ids: ids,
    "float": lambda ids: ids.astype(float),
    "string": lambda ids: ids.map("{:03}".format),
    "category": lambda ids: ids.map("{:03}".format).astype("category"),
}


@pytest.mark.parametrize("fitted_type", ID_TYPES)
def test_update_and_future_reuse_the_fitted_id_type(forecaster, fitted_type):
    def convert(frame, id_type):
        return frame.assign(unique_id=ID_TYPES[id_type](frame["unique_id"]))

    history = convert(pd.concat([HISTORY, NEW_ROWS]), fitted_type)
    expected = forecaster.fit(convert(HISTORY, fitted_type)).predict(
        history, future=convert(SALES, fitted_type)
    )
    for id_type in ID_TYPES:
        model = copy.deepcopy(forecaster).update(convert(NEW_ROWS, id_type))
        pd.testing.assert_frame_equal(model.predict(future=convert(SALES, id_type)), expected)


def test_update_raises_on_an_id_variant(forecaster):
    with pytest.raises(ValueError, match="'A7' is not a number"):
        forecaster.update(NEW_ROWS[:3].assign(unique_id="A7"))
    forecaster.fit(HISTORY.astype({"unique_id": str}))
    with pytest.raises(ValueError, match="differ only in spaces"):
        forecaster.update(NEW_ROWS[:3].assign(unique_id="7 "))


@pytest.mark.parametrize("row_count", [5, 20, 40])
def test_update_raises_on_a_reset_index_but_accepts_the_whole_history(row_count):
    series = pd.Series(VALUES[0])
    model = make_forecaster().fit(series[:20])
    with pytest.raises(ValueError, match="restarts at 0"):
        model.update(series[20 : 20 + row_count].reset_index(drop=True))
    pd.testing.assert_series_equal(model.update(series).predict(), model.predict(series))


def test_unknown_category_raises_unless_ignored(forecaster):
    unknown = NEW_ROWS.assign(offer="clearance")
    for call in (
        lambda: forecaster.predict(future=unknown),
        lambda: forecaster.predict(unknown, future=SALES),
        lambda: forecaster.update(unknown),
    ):
        with pytest.raises(ValueError, match=r"'offer' contains \['clearance'\].*handle_unknown"):
            call()
    later_unknown = SALES.assign(offer=SALES["offer"].where(SALES["ds"] <= DAYS[52], "clearance"))
    pd.testing.assert_frame_equal(forecaster.predict(future=later_unknown), forecaster.predict(future=SALES))
    assert len(forecaster.set_params(handle_unknown="ignore").predict(future=unknown)) == 9


def test_category_matches_despite_letter_case_and_spaces(forecaster):
    variant = NEW_ROWS.assign(offer=NEW_ROWS["offer"].str.title() + " ")
    pd.testing.assert_frame_equal(forecaster.predict(future=variant), forecaster.predict(future=NEW_ROWS))


def test_empty_future_covariate_raises_unless_the_history_is_sparse(forecaster):
    empty = NEW_ROWS.assign(price=NEW_ROWS["price"].where(NEW_ROWS["unique_id"] != 12))
    with pytest.raises(ValueError, match="'price' of series 12 is NaN at every step"):
        forecaster.predict(future=empty)
    assert len(forecaster.predict(future=NEW_ROWS.assign(price=NEW_ROWS["price"][::2]))) == 9
    sparse = HISTORY.assign(price=HISTORY["price"][::4])
    assert len(forecaster.predict(sparse, future=NEW_ROWS.assign(price=np.nan))) == 9


def test_future_series_without_history_raises(forecaster):
    with pytest.raises(ValueError, match=r"the series \[99\], which have no history"):
        forecaster.predict(future=pd.concat([NEW_ROWS, NEW_ROWS[:3].assign(unique_id=99)]))
    assert set(forecaster.predict(HISTORY[:50], future=NEW_ROWS)["unique_id"]) == {7}


def test_discontinued_series_does_not_block_the_panel(forecaster):
    history = HISTORY[(HISTORY["unique_id"] != 7) | (HISTORY["ds"] < DAYS[30])]
    expected, active_rows = forecaster.predict(future=NEW_ROWS)[3:], NEW_ROWS[3:]
    merged = forecaster.make_future_frame(history).merge(active_rows, how="left")
    for future, first_day in [(active_rows, DAYS[30]), (merged, DAYS[30]), (NEW_ROWS, DAYS[50])]:
        forecast = forecaster.predict(history, future=future)
        pd.testing.assert_frame_equal(forecast[3:], expected)
        assert forecast["ds"][0] == first_day
    with pytest.raises(ValueError, match="no row for 2024-02-20 00:00:00 of series 7"):
        forecaster.predict(future=active_rows)


def test_future_frame_has_the_layout_of_the_history(forecaster):
    pd.testing.assert_frame_equal(
        forecaster.make_future_frame(), NEW_ROWS[["unique_id", "ds"]].reset_index(drop=True)
    )
    indexed_history, indexed_rows = (frame.set_index(["unique_id", "ds"]) for frame in (HISTORY, NEW_ROWS))
    assert forecaster.make_future_frame(indexed_history).index.equals(indexed_rows.index)
    frames = forecaster.make_future_frame([indexed_history.loc[7], indexed_history.loc[12][:-1]], horizon=1)
    assert [frame.index.tolist() for frame in frames] == [[DAYS[50]], [DAYS[49]]]


CONTAINERS = {
    "long frame": lambda values: pd.DataFrame(values, columns=DAYS[: values.shape[1]]).stack().to_frame("y"),
    "series": lambda values: pd.Series(values[0], DAYS[: values.shape[1]]),
    "vector": lambda values: values[0],
    "list": list,
}


@pytest.mark.parametrize("kind", CONTAINERS)
@pytest.mark.parametrize("values", [VALUES, (VALUES > 55) * 1.0], ids=["real", "binary"])
def test_backtest_raises_on_training_targets(kind, values):
    convert = CONTAINERS[kind]
    model = make_forecaster().fit(convert(values[:, :40]))
    for X, start in [(values, 39), (values[:, :25], 15)]:
        with pytest.raises(ValueError, match=r"targets that fit has seen.*allow_in_sample"):
            model.backtest(convert(X), start)
    in_sample = model.backtest(convert(values), 39, allow_in_sample=True)
    np.testing.assert_allclose(
        model.backtest(convert(values), 40).forecast[0], in_sample.forecast[1], rtol=1e-4
    )


def test_backtest_recognizes_training_rows_in_another_container():
    model = make_forecaster().fit(CONTAINERS["long frame"](VALUES[:, :40]))
    with pytest.raises(ValueError, match="fit has seen"):
        model.backtest(VALUES[1, 20:], 19)
    assert model.backtest(VALUES[1, 20:], 20).origins[0] == 20


def test_backtest_recognizes_rounded_training_rows():
    series = pd.Series(VALUES[0], DAYS)
    with pytest.raises(ValueError, match="fit has seen"):
        make_forecaster().fit(series[:40]).backtest(series.round(1), 30)


@pytest.mark.parametrize("kind", ["series", "vector"])
def test_backtest_accepts_another_series_at_training_times(kind):
    model = make_forecaster().fit(CONTAINERS[kind](VALUES))
    assert len(model.backtest(CONTAINERS[kind](VALUES[1:]), 1).forecast) == 57


def test_backtest_counts_validation_and_warm_start_rows_but_not_updates():
    series = pd.Series(VALUES[0], DAYS)
    model = make_forecaster(warm_start=True).fit(series[:30], X_val=series[30:40]).update(series[40:])
    assert model.backtest(series, 40).origins[0] == DAYS[40]
    for fitted in (model, copy.deepcopy(model).fit(series[:20])):
        with pytest.raises(ValueError, match="extends to 2024-02-09"):
            fitted.backtest(series, 39)


def test_backtest_of_a_format_1_model_starts_after_its_context():
    model = load(Path(__file__).parent / "saved" / "format1" / "hourly_forecaster.ltts")
    first_unseen = model.predict().index[0]
    index = pd.date_range(end=first_unseen + pd.Timedelta(hours=9), periods=2000, freq="h")
    X = pd.DataFrame(np.nan, index, model.schema_.columns.names)
    assert model.backtest(X, first_unseen, horizon=1).origins[0] == first_unseen
    with pytest.raises(ValueError, match="fit has seen"):
        model.backtest(X, -11, horizon=1)
