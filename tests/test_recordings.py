"""From a recording to windows, back to a timeline, and on to event metrics."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ltts.datasets import make_timeline, make_windows
from ltts.metrics import event_sensitivity, false_alarms_per_hour

COLUMNS = {"id_column": "machine", "timestamp_column": "time"}
SEGMENTS = [("fan", range(12)), ("fan", range(13, 21)), ("fan", range(40, 42)), ("pump", range(42, 52))]


def make_recording():
    """Return four segments whose channel `seconds` equals the time."""
    rows = [(machine, second) for machine, seconds in SEGMENTS for second in seconds]
    table = pd.DataFrame(rows, columns=["machine", "seconds"])
    return table.assign(time=pd.to_datetime(table["seconds"], unit="s"))


@given(st.integers(1, 8), st.integers(1, 9), st.integers(0, 9))
def test_windows_and_timeline_match_a_direct_computation(length, stride, seed):
    table = make_recording().sample(frac=1, random_state=seed)
    X, y, groups = make_windows(table, length, stride, **COLUMNS)
    expected = [
        (machine, list(seconds[start : start + length]))
        for machine, seconds in SEGMENTS
        for start in range(0, len(seconds) - length + 1, stride)
    ]
    assert y is None
    assert sorted(zip(groups, X[:, 0].tolist(), strict=True)) == expected
    centers = make_timeline(X.mean(axis=2), table, length, stride, **COLUMNS)[0]
    assert centers.index.equals(table.index)
    for second, center in zip(table["seconds"], centers, strict=True):
        distances = [abs(np.mean(window) - second) for _, window in expected if second in window]
        np.testing.assert_allclose(abs(center - second), min(distances, default=np.nan), atol=1e-9)


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table.set_index(["machine", "time"]),
        lambda table: table.assign(time=table["time"].dt.tz_localize("Asia/Tokyo")),
        lambda table: table.assign(
            time=table["time"].astype(str), machine=table["machine"].astype("category")
        ),
        lambda table: table.assign(time=pd.to_timedelta(table["seconds"], unit="ms")),
        lambda table: table.assign(time=table["seconds"] / 64 + 0.002 * np.sin(table["seconds"])),
        lambda table: table.assign(time=table["seconds"].astype("uint8")).convert_dtypes(),
        pl.from_pandas,
        pa.Table.from_pandas,
    ],
)
def test_table_variants_give_the_same_windows(convert):
    table = make_recording()
    X, _, groups = make_windows(convert(table), 4, 4, **COLUMNS)
    assert X[:, 0, 0].tolist() == [0, 4, 8, 13, 17, 42, 46]
    assert groups.tolist() == ["fan"] * 5 + ["pump"] * 2
    timeline = make_timeline(groups, convert(table), 4, 4, **COLUMNS)
    assert type(timeline).__module__.split(".")[0] == type(convert(table)).__module__.split(".")[0]
    assert (
        pd.Series(np.asarray(timeline)).fillna("").tolist()
        == ["fan"] * 20 + [""] * 2 + ["pump"] * 8 + [""] * 2
    )


def test_index_is_the_default_time_and_max_gap_joins_segments():
    table = make_recording()[:20]
    for indexed in table.set_index("time"), table.set_axis(table["seconds"]):
        assert make_windows(indexed, 5, 5, channel_columns=["seconds"])[0][:, 0, 0].tolist() == [0, 5, 13]
    assert make_windows(table, 5, 5, **COLUMNS, max_gap="2s")[0][:, 0, 0].tolist() == [0, 5, 10, 16]


@pytest.mark.parametrize(("label_rule", "expected"), [("majority", "abba-"), ("rarest", "bbba-")])
def test_label_rules(label_rule, expected):
    table = pd.DataFrame({"x": 0.0, "state": list("aaab" + "aabb" + "b---" + "aaaa" + "----")}).replace(
        "-", None
    )
    _, y, groups = make_windows(table, 4, 4, label_column="state", label_rule=label_rule)
    assert ("".join(pd.Series(y).fillna("-")), groups) == (expected, None)


def test_default_time_order_must_be_unambiguous():
    table = pd.DataFrame({"machine": list("aaabbb"), "x": range(6)}, [0, 1, 2] * 2)
    assert make_windows(table, 2, 2, "machine")[0][:, 0].tolist() == [[0, 1], [3, 4]]
    for ambiguous_table in table, table[2::-1]:
        with pytest.raises(ValueError, match="time order is ambiguous"):
            make_windows(ambiguous_table[["x"]], 2, 2)


def test_smoothing_stays_within_a_source():
    table = pd.DataFrame({"machine": np.repeat([1, 2], [7, 4])})
    predictions = np.array([0, 0, 1, 0, 0, 1, 1, 1, 0, 0, 0])
    labels = make_timeline(predictions, table, 1, 1, "machine", smoothing=5)
    assert labels.tolist() == [0, 0, 0, 0, 1, 1, 1, 0, 0, 0, 0]
    scores = make_timeline(predictions[:, None], table, 1, 1, "machine", smoothing=3)
    np.testing.assert_allclose(scores[0][5:9], [2 / 3, 1, 1 / 2, 1 / 3])


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"id_column": "subject"}, "id_column='subject' is not a column"),
        ({}, {"timestamp_column": None}, r"\['time'\] are not numeric"),
        ({}, {"length": 13}, "has 12 rows"),
        ({}, {"channel_columns": "speed"}, "channel_columns='speed' is not a column"),
        ({}, {"stride": 0}, "stride"),
        ({}, {"max_gap": 2}, "expected a duration"),
        ({}, {"label_rule": "last"}, "label_rule"),
        ({"state": np.linspace(0, 1, 32)}, {"label_column": "state"}, "continuous"),
        ({"time": np.arange(32) // 2}, {}, "occurs more than once"),
        ({"time": "01/02/2024"}, {}, "ISO 8601"),
        ({"time": np.nan}, {}, "timestamp of row 0 is missing"),
        ({"machine": None}, {}, "id of row 0 is missing"),
        ({"time": np.r_[:22, :20:2]}, {}, "differ in duration"),
        ({"time": np.arange(32) + np.arange(32).clip(3) // 3}, {}, "irregular"),
    ],
)
def test_invalid_recording_raises_value_error(changes, options, message):
    with pytest.raises(ValueError, match=message):
        make_windows(make_recording().assign(**changes), **{"length": 4, "stride": 4, **COLUMNS, **options})


def test_timeline_rejects_mismatched_arguments():
    with pytest.raises(ValueError, match="3 predictions, but table has 7 windows"):
        make_timeline([0, 0, 1], make_recording(), 4, 4, **COLUMNS)
    with pytest.raises(ValueError, match="odd"):
        make_timeline([0] * 7, make_recording(), 4, 4, **COLUMNS, smoothing=2)


def test_oversized_windows_raise_memory_error():
    with pytest.raises(MemoryError, match="Increase stride"):
        make_windows(pd.DataFrame({"x": np.zeros(10**6)}), 500_000, 1)


def parse_labels(text):
    return [None if character == "?" else character for character in text]


@pytest.mark.parametrize(
    ("true", "predicted", "groups", "sensitivity", "false_alarm_rate"),
    [
        (".aa..a....", "..aa...a.a", None, 1 / 2, 2 * 6),
        (".aabb.....", ".b.....ab.", None, 1 / 2, 6),
        ("....aa....", "aaaaa.....", None, 1, 0),
        ("....aa....", "aaaaa.....", [1] * 5 + [2] * 5, 1 / 2, 0),
        ("...a......", "...aaaa...", [1] * 5 + [2] * 5, 1, 6),
        ("a.........", "aaaaaaaaaa", None, 1, 6),
        ("aa......??", "???.a...aa", None, 0, 12),
        ("..........", "..........", None, np.nan, 0),
    ],
)
def test_event_metrics(true, predicted, groups, sensitivity, false_alarm_rate):
    labels, options = (parse_labels(true), parse_labels(predicted)), {"normal_class": ".", "groups": groups}
    np.testing.assert_equal(event_sensitivity(*labels, **options), sensitivity)
    assert false_alarms_per_hour(*labels, **options, sampling_rate=1 / 60) == pytest.approx(false_alarm_rate)


def test_event_metrics_sort_by_time_and_exclude_time_gaps():
    times = pd.to_datetime([0, 1, 2, 60, 61, 62], unit="m")
    true, predicted = pd.Series([0, 0, 1, 1, 0, 0], times), pd.Series([1, 0, 1, 0, 0, 0], times)
    true = true.iloc[[3, 0, 5, 2, 4, 1]]
    assert event_sensitivity(true, predicted, normal_class=0) == 0.5
    assert event_sensitivity(true, predicted, normal_class=0, max_gap="1h") == 1
    assert false_alarms_per_hour(true, predicted, normal_class=0) == pytest.approx(10)


def test_event_metrics_reject_unknown_duration_and_normal_class():
    with pytest.raises(ValueError, match="sampling_rate"):
        false_alarms_per_hour([0, 1], [0, 1], normal_class=0, timestamps=[0, 20])
    with pytest.raises(ValueError, match="normal_class=2 occurs in neither"):
        event_sensitivity([0, 1], [0, 1], normal_class=2)
    with pytest.raises(ValueError, match="expected one type"):
        event_sensitivity([0, 1], ["0", "0"], normal_class=0)
