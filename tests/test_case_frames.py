"""Row order, index alignment, axis order, and polars and pyarrow frames in classification inputs."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ltts import PersonalizedOversampler, TimeLTClassifier
from ltts._data.cases.alignment import align_with_cases
from ltts._data.cases.cases import validate_cases
from ltts._data.cases.input_shape import check_axis_order

VALUES = np.arange(24.0).reshape(3, 2, 4)
CASE_IDS = ["pump", "fan", "motor"]


def make_long_frame(case_ids=CASE_IDS, times=range(4)):
    index = pd.MultiIndex.from_product([case_ids, times])
    return pd.DataFrame(VALUES.transpose(0, 2, 1).reshape(-1, 2), index)


def read_values(X):
    cases = validate_cases(X)
    return cases.take(np.arange(len(cases)))


@given(st.permutations(range(12)), st.permutations(range(3)))
def test_indexed_labels_follow_their_cases_in_any_row_order(row_order, label_order):
    X, y = make_long_frame().iloc[row_order], pd.Series(range(3), CASE_IDS).iloc[label_order]
    np.testing.assert_array_equal(read_values(X), VALUES[align_with_cases(y, X, "y")])


def test_positional_labels_raise_for_shuffled_rows_only():
    X, y = make_long_frame(), np.arange(3)
    assert align_with_cases(y, X, "y") is y
    assert align_with_cases(y, X.sort_index(level=[1, 0]), "y") is y
    with pytest.raises(ValueError, match="order of the cases is ambiguous"):
        align_with_cases(y, X.iloc[np.arange(12) * 5 % 12], "y")


@pytest.mark.parametrize(
    ("case_ids", "label_ids", "expected"),
    [
        ([7, 8, 9], [9, 7, 8], [1, 2, 0]),
        ([7, 7, 9], [7, 7, 9], [0, 1, 2]),
        ([9, 7, 8], None, [0, 1, 2]),
        (None, [5, 0, 3], [0, 1, 2]),
        (list("abc"), [2, 1, 0], [0, 1, 2]),
        ([2, 0, 1], None, None),
        (None, [2, 0, 1], None),
        ([7, 8, 9], [8, 9, 10], [0, 1, 2]),
        ([7, 8, 9], [10, 8, 9], None),
        (list("abc"), list("bcd"), None),
        ([7, 7, 9], [7, 9, 7], None),
    ],
)
def test_table_labels_are_aligned_unless_ambiguous(case_ids, label_ids, expected):
    X, groups = pd.DataFrame(VALUES[:, 0], case_ids), pd.Series([0, 1, 2], label_ids)
    if expected is None:
        with pytest.raises(ValueError, match=r"groups\.to_numpy\(\)"):
            align_with_cases(groups, X, "groups")
    else:
        assert align_with_cases(groups, X, "groups").tolist() == expected


def test_timestamps_define_the_step_order_in_every_container():
    times, order = pd.date_range("2024", periods=4), [2, 0, 3, 1]
    case_frames = [pd.DataFrame(case.T, times).iloc[order] for case in VALUES]
    nested_frame = pd.DataFrame([[frame[0], frame[1]] for frame in case_frames])
    for X in case_frames, nested_frame, pd.concat(case_frames, keys=CASE_IDS):
        np.testing.assert_array_equal(read_values(X), VALUES)
    np.testing.assert_array_equal(read_values([frame[0] for frame in case_frames]), VALUES[:, :1])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (make_long_frame(["a", "b", "a"]), "duplicate rows for case a at time 0"),
        (make_long_frame(["a", None, "b"]), "index of X contains missing values"),
        (make_long_frame(times=["t8", "t9", "t10", "t11"]), "alphabetical order"),
        ([pd.Series([1.0, 2], [1, 0])], "case 0 is not ascending"),
        ([pd.Series([1.0, 2], pd.to_datetime(["2024", "2024"]))], "duplicate or missing timestamps"),
        ([pd.DataFrame({"day": pd.date_range("2024", periods=2)})], r"non-numeric columns \['day'\]"),
        (pl.DataFrame({"t0": [1.0], "label": ["rare"]}), r"non-numeric columns \['label'\]"),
    ],
)
def test_ambiguous_frames_raise_value_error(X, message):
    with pytest.raises(ValueError, match=message):
        validate_cases(X)


@pytest.mark.parametrize(("make_frame", "make_series"), [(pl.DataFrame, pl.Series), (pa.table, pa.array)])
@pytest.mark.parametrize("layout", ["table", "nested", "list"])
def test_sampler_returns_polars_and_pyarrow_frames(make_frame, make_series, layout):
    values = VALUES[:, :1] if layout == "table" else VALUES
    X = {
        "table": make_frame({f"t{step}": values[:, 0, step] for step in range(4)}),
        "nested": make_frame({"a": VALUES[:, 0].tolist(), "b": VALUES[:, 1].tolist()}),
        "list": [make_frame({"a": case[0], "b": case[1]}) for case in VALUES],
    }[layout]
    y = make_series(["normal", "normal", "fault"])
    sampler = PersonalizedOversampler(beta=1, random_state=0)
    X_resampled, y_resampled = sampler.fit_resample(X, y)
    np.testing.assert_array_equal(read_values(X_resampled), sampler.fit_resample(values, [0, 0, 1])[0])
    frame, original = (X_resampled[-1], X[0]) if layout == "list" else (X_resampled, X)
    assert (type(frame), frame.schema) == (type(original), original.schema)
    assert type(y_resampled) is type(y)
    assert np.asarray(y_resampled).tolist() == ["normal", "normal", "fault", "fault"]


@pytest.mark.parametrize("make_frame", [pl.DataFrame, pa.table])
def test_nulls_are_missing_values(make_frame):
    for X in make_frame({"a": [1, 1], "b": [None, 2]}), make_frame({"a": [[1, None], [1, 2]]}):
        np.testing.assert_array_equal(read_values(X), [[[1, np.nan]], [[1, 2]]])


def test_polars_decimals_are_numbers_and_lazy_frames_are_rejected():
    X = pl.DataFrame({"t0": [1.5], "t1": [2.25]})
    assert read_values(X.cast(pl.Decimal(5, 2))).tolist() == [[[1.5, 2.25]]]
    with pytest.raises(TypeError, match="collect"):
        validate_cases(X.lazy())


def test_polars_array_columns_are_channels():
    np.testing.assert_array_equal(read_values(pl.DataFrame({"a": VALUES[:, 0], "b": VALUES[:, 1]})), VALUES)


@pytest.mark.parametrize("n_channels", [1, 2, 3, 9])
def test_swapped_axes_raise_value_error(make_sinusoids, n_channels):
    X = make_sinusoids(n_channels=n_channels)[0] * np.logspace(0, 3, n_channels)[:, None]
    X += 5000 * np.arange(n_channels)[:, None]
    X[::3, :, 30:] = np.nan
    check_axis_order(validate_cases(X))
    for swapped in X.transpose(0, 2, 1), [case.T for case in X]:
        with pytest.raises(ValueError, match="axes appear to be swapped"):
            check_axis_order(validate_cases(swapped))


@pytest.mark.parametrize(("n_channels", "length"), [(500, 3), (64, 16), (9, 2)])
def test_more_channels_than_steps_is_accepted(make_sinusoids, n_channels, length):
    noise = np.random.default_rng(0).normal(size=(20, n_channels, length))
    offsets = np.arange(n_channels)[:, None]
    common_signal = make_sinusoids((20,), 1, length)[0]
    for X in (
        make_sinusoids((20,), n_channels, length)[0],
        noise,
        common_signal + 0.1 * noise,
        0 * noise,
        noise + offsets,
    ):
        assert check_axis_order(validate_cases(X)) is None


def test_prediction_rejects_swapped_axes_and_shuffled_rows():
    model = TimeLTClassifier(kernel_weight=1).fit(VALUES, [0, 0, 1])
    with pytest.raises(ValueError, match="axes appear to be swapped"):
        model.predict(VALUES.transpose(0, 2, 1))
    with pytest.raises(ValueError, match="order of the cases is ambiguous"):
        model.predict(make_long_frame().iloc[np.arange(12) * 5 % 12])
