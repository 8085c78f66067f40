"""Conversion of containers and time axes to the panel and back."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ltts import ATMForecaster, load
from ltts._data.series import Schema, build_index, build_output, build_panel

DAYS = pd.date_range("2024-01-01", periods=60)
HOURS = pd.date_range("2024-01-01", periods=100, freq="h")
MONTHS = pd.date_range("2020-01-01", periods=30, freq="MS")


def make_series(index):
    return pd.Series(np.arange(len(index), dtype=float), index, name="sales")


def read_panel(X, **roles):
    return build_panel(*Schema.infer(X, **roles))


def get_next_timestamps(X, n_steps=3):
    table = Schema.infer(X)[1]
    return build_index(table, table.lengths[:, None] + np.arange(n_steps))


def assert_same_panel(a, b):
    for name, value in vars(a).items():
        np.testing.assert_array_equal(value, getattr(b, name), err_msg=name)


def assert_same(a, b):
    assert type(a) is type(b)
    if isinstance(a, list):
        for pair in zip(a, b, strict=True):
            assert_same(*pair)
    elif isinstance(a, np.ndarray):
        np.testing.assert_array_equal(a, b, strict=True)
    else:
        assert a.equals(b)
        assert (a.index.names, getattr(a, "name", None)) == (b.index.names, getattr(b, "name", None))


def make_frames(cube):
    """Return a frame for each series of a (series, channels, time) array, each with its own start."""
    return [
        pd.DataFrame(item.T, DAYS[i : i + cube.shape[2]].rename("ds")).add_prefix("c")
        for i, item in enumerate(cube)
    ]


def make_multiindex(cube):
    return pd.concat({f"id{i}": frame for i, frame in enumerate(make_frames(cube))}, names=["unique_id"])


CONTAINERS = {
    "vector": lambda cube: cube[0, 0],
    "matrix": lambda cube: cube[0].T,
    "cube": lambda cube: cube,
    "series": lambda cube: make_frames(cube)[0]["c0"],
    "frame": lambda cube: make_frames(cube)[0],
    "date column": lambda cube: make_frames(cube)[0].rename_axis("day").reset_index(),
    "vectors": lambda cube: list(cube[:, 0]),
    "matrices": lambda cube: [item.T for item in cube],
    "list of series": lambda cube: [frame["c0"].rename(i) for i, frame in enumerate(make_frames(cube))],
    "frames": make_frames,
    "frames with date column": lambda cube: [frame.reset_index() for frame in make_frames(cube)],
    "multiindex": make_multiindex,
    "multiindex series": lambda cube: make_multiindex(cube)["c0"],
    "hierarchy": lambda cube: pd.concat(
        {1: make_multiindex(cube), 2: make_multiindex(-cube)}, names=["region"]
    ),
    "long": lambda cube: make_multiindex(cube).reset_index(),
}


@pytest.mark.parametrize("kind", CONTAINERS)
@given(shape=st.tuples(st.integers(1, 3), st.integers(1, 3), st.integers(2, 6)), seed=st.integers(0, 99))
def test_container_round_trip(kind, shape, seed):
    rng = np.random.default_rng(seed)
    cube = rng.normal(size=shape)
    cube[:, :, 1:][rng.random(shape)[:, :, 1:] < 0.2] = np.nan
    X = CONTAINERS[kind](cube)
    schema, table = Schema.infer(X)
    values = build_panel(schema, table).values.reshape(len(table.keys), shape[2], -1).swapaxes(1, 2)
    assert_same(build_output(table, schema.columns.targets, values, np.indices(values[:, 0].shape)[1]), X)


def assert_same_after_loading(X, path, future=None, **params):
    model = ATMForecaster(horizon=2, quantiles=[0.1, 0.9], max_steps=1, body=False, **params).fit(X)
    model.save(path)
    loaded = load(path)
    assert_same(loaded.predict(future=future), model.predict(future=future))
    assert_same(loaded.predict_quantiles(X, future=future), model.predict_quantiles(X, future=future))


@pytest.mark.parametrize("kind", CONTAINERS)
def test_save_preserves_container_type(kind, tmp_path):
    X = CONTAINERS[kind](np.random.default_rng(0).normal(size=(2, 2, 20)))
    assert_same_after_loading(X, tmp_path / "model.ltts")


@pytest.mark.parametrize(
    "index",
    [
        HOURS.tz_localize("Europe/Berlin"),
        DAYS.tz_localize("UTC+05:30"),
        MONTHS.to_period(),
        pd.bdate_range("2024", periods=30),
        HOURS - HOURS[0],
        pd.RangeIndex(0, 60, 2),
    ],
)
def test_save_preserves_time_axis_and_covariates(index, tmp_path):
    frame = make_series(index).rename_axis("ds").reset_index()
    frame = frame.assign(
        unique_id=pd.Categorical(["a"] * len(index)), event=["on", "off"] * (len(index) // 2)
    )
    roles = {"future_covariates": ["event"], "static_covariates": ["size"]}
    assert_same_after_loading(frame[:-2].assign(size=3), tmp_path / "model.ltts", frame, **roles)


FREQUENCIES = ["250ms", "15min", "7h", "D", "B", "W-WED", "MS", "ME", "BMS", "BME", "QS-FEB", "YE"]


@pytest.mark.parametrize("freq", FREQUENCIES)
@given(
    start=st.integers(0, 1500),
    missing=st.sets(st.integers(1, 38), max_size=10),
    zone=st.sampled_from([None, "Europe/Berlin", "Australia/Sydney"]),
)
def test_next_timestamps_match_date_range_with_missing_rows(freq, start, missing, zone):
    first = pd.Timestamp("2019-01-01") + pd.Timedelta(days=start)
    index = pd.date_range(first, periods=43, freq=freq, tz=zone)
    history = make_series(index[:40]).drop(index[sorted(missing)])
    assert get_next_timestamps(history).equals(index[40:])
    assert set(np.flatnonzero(np.isnan(read_panel(history).values))) == missing


@pytest.mark.parametrize(
    "index",
    [
        pd.period_range("1821", periods=30, freq="Y"),
        pd.period_range("2001", periods=30, freq="Q-NOV"),
        pd.period_range("2001", periods=30, freq="2M"),
        pd.period_range("2001", periods=30, freq="W"),
        pd.RangeIndex(100, 250, 5),
        pd.timedelta_range(0, periods=30, freq="10ms"),
        pd.date_range("2024-03-30", periods=30, freq="h", tz="Europe/Berlin"),  # daylight saving time starts
        pd.date_range("2024-10-26", periods=30, freq="h", tz="Europe/Berlin"),  # it ends in the forecast
        pd.date_range("2024-03-27", periods=30, freq="6h").tz_localize("Europe/Berlin"),
        pd.date_range("2024-03-15", periods=30, tz="UTC").tz_convert("Europe/Berlin"),
        DAYS[:30].as_unit("s"),
    ],
)
def test_next_timestamps_keep_index_dtype(index):
    next_timestamps = get_next_timestamps(make_series(index[:26].delete(4)), 4)
    assert next_timestamps.equals(index[26:])
    assert next_timestamps.dtype == index.dtype


def test_weekly_series_keep_their_weekday_and_length():
    tuesdays, sundays = (pd.date_range("2020", periods=9, freq=freq) for freq in ("W-TUE", "W-SUN"))
    assert get_next_timestamps([make_series(tuesdays[:8]), make_series(sundays[:3])], 1).tolist() == [
        tuesdays[8],
        sundays[3],
    ]


@pytest.mark.parametrize(
    ("index", "seasonal_periods", "expected"),
    [
        (HOURS, (24, 168), lambda t: [t.hour, 24 * t.day_of_week + t.hour]),
        (
            pd.date_range("2024-03-30", periods=60, freq="h", tz="Europe/Berlin"),
            (24, 168),
            lambda t: [t.hour],
        ),
        (DAYS, (7, 365), lambda t: [t.day_of_week, t.day_of_year - 1]),
        (pd.bdate_range("2024-01-03", periods=20), (5, 261), lambda t: [t.day_of_week]),
        (MONTHS[3:], (12,), lambda t: [t.month - 1]),
        (pd.period_range("1950Q3", periods=9, freq="Q"), (4,), lambda t: [t.quarter - 1]),
    ],
)
def test_phases_use_local_time(index, seasonal_periods, expected):
    panel = read_panel(make_series(index))
    assert panel.seasonal_periods == seasonal_periods
    np.testing.assert_array_equal(panel.phases.T[: len(expected(index))], expected(index))


@pytest.mark.parametrize("history", [np.arange(30.0), pd.Series(np.arange(30.0))])
def test_phases_are_unknown_without_timestamps(history):
    schema, _ = Schema.infer(make_series(HOURS))
    np.testing.assert_array_equal(
        build_panel(schema, schema.read(history), horizon=2).phases, np.full((32, 2), -1)
    )


def test_phases_are_invariant_to_time_zone_conversion():
    local = make_series(HOURS.tz_localize("Asia/Tokyo"))
    schema, table = Schema.infer(local)
    other = schema.read(local.tz_convert("UTC"))
    assert_same_panel(build_panel(schema, other), build_panel(schema, table))
    assert str(build_index(other, other.lengths[:, None]).tz) == "UTC"
    with pytest.raises(ValueError, match="with a time zone"):
        schema.read(make_series(HOURS))


@given(order=st.permutations(range(12)), duplicates=st.lists(st.integers(0, 11), max_size=4))
def test_unsorted_and_duplicate_rows_give_same_panel(order, duplicates):
    clean = make_multiindex(np.arange(24.0).reshape(3, 2, 4)).reset_index().replace(5.0, np.nan)
    assert_same_panel(read_panel(clean.iloc[[*order, *duplicates]]), read_panel(clean))


@pytest.mark.parametrize(
    "date_format",
    ["%Y-%m-%d", " %Y/%m/%d ", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%B %d, %Y", "%m/%d/%Y %I:%M %p"],
)
@pytest.mark.parametrize("options", [{}, {"index_col": 0}])
def test_csv_with_date_strings_and_empty_rows_gives_same_panel(date_format, options):
    text = make_series(DAYS.strftime(date_format).rename("Day")).to_csv(lineterminator=",\n") + ",,\n,,\n"
    assert_same_panel(read_panel(pd.read_csv(io.StringIO(text), **options)), read_panel(make_series(DAYS)))


def test_strings_with_mixed_utc_offsets_are_parsed_as_utc():
    index = pd.date_range("2024-10-26", periods=40, freq="h", tz="Europe/Berlin")
    frame = pd.read_csv(io.StringIO(make_series(index[:37]).to_csv()))
    assert get_next_timestamps(frame).equals(index[37:].tz_convert("UTC"))


def test_duplicate_row_is_dropped_and_missing_rows_are_nan():
    times = pd.date_range("2020-05-12", periods=40, freq="10min")
    frame = pd.DataFrame({"date": times.astype(str), "SWDR (W/m\ufffd)": np.arange(40.0)})
    values = read_panel(frame.iloc[[*range(11), *range(10, 20), *range(29, 40)]]).values[:, 0]
    np.testing.assert_array_equal(
        values, np.where((np.arange(40) // 10 == 2) & (np.arange(40) < 29), np.nan, range(40))
    )


def make_series_with_timestamp(time):
    return make_series(HOURS.insert(0, pd.Timestamp(time)))


def make_frame_with_dates(texts):
    return pd.DataFrame({"when": texts, "sales": 1.0})


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (make_series_with_timestamp("2024-01-02 10:00"), "Conflicting rows for 2024-01-02 10:00:00"),
        (pd.DataFrame({"unique_id": "a", "ds": [1, 2, 2], "y": [1, 2, 3]}), "rows for 2 of series a"),
        (make_series_with_timestamp("1970-01-01"), "gap from 1970-01-01"),
        (make_series_with_timestamp("2024-01-02 10:00:01"), "frequency of 1 h.* to 2024-01-02 10:00:01"),
        (make_series((MONTHS + pd.offsets.MonthEnd()).insert(0, pd.Timestamp("2020-03-15"))), "2020-03-15"),
        (
            [make_series(DAYS), make_series(pd.date_range("2020", periods=20, freq="W"))],
            "differ in frequency",
        ),
        ([make_series(DAYS), make_series(DAYS.tz_localize("UTC"))], "one time zone"),
        (make_series_with_timestamp(None), "Row 0 has values but no timestamp"),
        (make_frame_with_dates(MONTHS.strftime("%d/%m/%Y")), "'01/02/2020' is ambiguous"),
        (make_frame_with_dates(DAYS.strftime("%m/%d/%y")), "four-digit year"),
        (make_frame_with_dates(["2024-01-01", "2024-01-02", "total"]), "Cannot parse 'total'"),
        (make_series(DAYS.strftime("%Y%m%d").astype(int)), "dates encoded as integers"),
        (make_series(pd.Index([2024010122, 2024010123, 2024010200])), "dates encoded as integers"),
        (make_series(pd.Index([0.0, 0.5, 1.0])), "0.5 is not an integer"),
        (make_series(DAYS[:1]), "no frequency"),
        (pd.read_csv(io.StringIO("day;sales\n2024-01-01;3\n")), "'day;sales'.*separator"),
        (pd.DataFrame({"sales": ["1,5", "2,5"]}), "'1,5'.*decimal mark"),
        (pd.DataFrame({"sales": [1.0, np.inf]}), "'sales' contains infinity"),
        (pd.DataFrame({"sales": [1.0, 2.0], "note": np.nan}), "'note' is empty"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "'a' occurs twice"),
        (pd.DataFrame({"unique_id": [1, 2], "y": 1.0}), "no column 'ds'"),
        (pd.DataFrame({"Unique ID": ["a", "a "], "ds": 1, "y": 1.0}), "'a', 'a '. differ only in spaces"),
        ([np.ones(3), make_series(DAYS)], "mixes arrays with pandas"),
        ([np.ones((3, 2)), np.ones((3, 1))], r"each as \(time, channels\)"),
        ([np.ones(3), np.ones(0)], "Series 1 is empty"),
        (np.ones((2, 2, 2, 2)), r"shape \(2, 2, 2, 2\)"),
    ],
)
def test_invalid_input_raises_value_error(X, message):
    with pytest.raises(ValueError, match=message):
        Schema.infer(X)


def test_oversized_grid_raises_memory_error():
    n_series, times = 20_000, [0, 1, 2, 9_000, 18_000]
    index = pd.MultiIndex.from_product([range(n_series), times])
    with pytest.raises(MemoryError, match="360,020,000 rows"):
        read_panel(pd.DataFrame(np.ones((len(index), 100), np.int8), index), missing_rows="nan")


@pytest.mark.parametrize(
    ("fitted", "given"),
    [
        (HOURS, DAYS),
        (DAYS, HOURS),
        (DAYS, MONTHS),
        (DAYS, pd.bdate_range("2024", periods=20)),
        (pd.bdate_range("2024", periods=20), DAYS),
        (MONTHS, MONTHS[::3]),
        (pd.RangeIndex(20), pd.RangeIndex(0, 40, 2)),
    ],
)
def test_read_raises_on_frequency_mismatch(fitted, given):
    schema, _ = Schema.infer(make_series(fitted))
    with pytest.raises(ValueError, match="the expected frequency"):
        schema.read(make_series(given))


@pytest.mark.parametrize("index", [MONTHS + pd.offsets.MonthEnd(), MONTHS.to_period(), MONTHS[:1]])
def test_read_accepts_other_month_labels(index):
    schema, _ = Schema.infer(make_series(MONTHS))
    np.testing.assert_array_equal(
        build_panel(schema, schema.read(make_series(index))).phases[:, 0], index.month - 1
    )


def test_covariates_are_standardized_or_one_hot_encoded():
    frame = pd.DataFrame(
        {
            "unique_id": ["a", "a", "b", "b"],
            "ds": [0, 1, 0, 1],
            "y": 1.0,
            "price": [1, 3, 1, 3],
            "event": ["none", "sale", None, "none"],
            "region": pd.Categorical(["north", None, "south", "south"]),
        }
    )
    schema, table = Schema.infer(frame, past=["price"], future=["event"], static=["region"])
    panel = build_panel(schema, table)
    np.testing.assert_array_equal(panel.past[:, 0], [-1, 1, -1, 1])
    np.testing.assert_array_equal(panel.future, [[1, 0], [0, 1], [np.nan, np.nan], [1, 0]])
    np.testing.assert_array_equal(panel.static, [[0, 1], [1, 0]])  # the most frequent comes first
    assert not build_panel(schema, schema.read(frame.assign(region="east"))).static.any()
    with pytest.raises(ValueError, match="'price' of series a changes over time"):
        Schema.infer(frame.drop(columns=["event", "region"]), static=["price"])
    with pytest.raises(ValueError, match="'cost' is not among the columns"):
        Schema.infer(frame, past=["cost"])
    with pytest.raises(ValueError, match="'price' is declared twice"):
        Schema.infer(frame, past=["price"], future=["price"])


def test_next_timestamps_for_100_000_series_of_unequal_length():
    lengths = np.arange(100_000) % 3 + 2
    ids = np.repeat(np.arange(100_000), lengths)
    steps = np.arange(len(ids)) - np.repeat(lengths.cumsum() - lengths, lengths)
    frame = pd.DataFrame({"unique_id": ids, "ds": MONTHS[steps + ids % 7], "y": 1.0})
    next_timestamps = get_next_timestamps(frame, 1)
    assert next_timestamps.get_level_values("ds").equals(MONTHS[lengths + np.arange(100_000) % 7])
