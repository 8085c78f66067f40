import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sktime.datatypes import convert_to

from ltts._data.cases.cases import restore_container, validate_cases
from ltts._data.cases.labels import validate_labels
from ltts._data.cases.missing_values import fill_missing_values

nan = np.nan
finite_floats = st.floats(-1e6, 1e6)


@st.composite
def draw_ragged_cases(draw):
    n_channels = draw(st.integers(1, 3))
    lengths = draw(st.lists(st.integers(1, 8), min_size=1, max_size=5))
    return [draw(arrays(float, (n_channels, n), elements=finite_floats)) for n in lengths]


@given(draw_ragged_cases(), st.sampled_from(["arrays", "df-list", "nested_univ", "pd-multiindex"]))
def test_panels_round_trip(series, mtype):
    X = (
        series
        if mtype == "arrays"
        else convert_to([pd.DataFrame(case.T).add_prefix("c") for case in series], mtype)
    )
    cases = validate_cases(X)
    restored = restore_container(cases.data, X, cases)
    assert type(restored) is type(X)
    for collection in (cases, validate_cases(restored)):
        for case, expected in zip(collection.data, series, strict=True):
            np.testing.assert_array_equal(case, expected)


@given(
    arrays(float, st.tuples(st.integers(1, 4), st.integers(1, 4)), elements=finite_floats | st.just(nan)),
    st.booleans(),
)
def test_tables_round_trip(table, as_frame):
    X = pd.DataFrame(table).add_prefix("t") if as_frame else table
    cases = validate_cases(X)
    restored = restore_container(cases.data, X, cases)
    assert type(restored) is type(X)
    np.testing.assert_array_equal(restored, table)


@given(draw_ragged_cases(), st.integers(1, 60))
def test_chunks_cover_each_case_once_and_padding_is_stripped(series, max_values):
    cases = validate_cases(series)
    chunks = list(cases.iterate_chunks(max_values=max_values))
    assert sorted(np.concatenate(chunks)) == list(range(len(series)))
    for indices in chunks:
        batch, lengths = fill_missing_values(cases.take(indices))
        assert len(indices) == 1 or batch.size <= max_values
        for index, case, length in zip(indices, batch, lengths, strict=True):
            np.testing.assert_array_equal(case[:, :length], series[index])


def test_missing_values_are_interpolated_and_edges_replicated():
    batch, lengths = fill_missing_values(
        np.array([[[nan, 1, nan, nan, 4, nan], [nan, nan, 5, 7, nan, nan], [nan] * 6]])
    )
    assert lengths.tolist() == [4]
    assert batch.tolist() == [[[1, 2, 3, 4], [5, 5, 7, 7], [0, 0, 0, 0]]]


def test_masked_and_nullable_values_are_missing():
    for X in (
        np.ma.masked_equal([[1, -9, 3]], -9),
        pd.DataFrame([[1, None, 3]], dtype="Int64"),
        [[1, None, 3]],
        [np.ma.masked_equal([1, -9, 3], -9)],
        [pd.DataFrame({"a": [1, None, 3]}, dtype="Int64")],
        [pd.Series([1, pd.NA, 3])],
    ):
        np.testing.assert_array_equal(validate_cases(X).take(np.array([0])), [[[1, nan, 3]]])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.array([[[0, 0], [0, np.inf]]]), r"infinity \(case 0, channel 1, step 1\)"),
        ([np.zeros(3), np.array([0, -np.inf])], r"infinity \(case 1"),
        (np.zeros((0, 2, 5)), "0 sample"),
        (np.zeros((3, 2, 0)), "none of them 0"),
        (np.zeros((3, 2, 4, 4)), r"expected \(cases, channels, time\)"),
        (np.zeros(5), "Expected 2D array"),
        ([], "Expected 2D array"),
        ([np.zeros((2, 5)), np.zeros((3, 5))], "Case 1 has 3 channels but case 0 has 2"),
        ([np.zeros(5), np.zeros(0)], "Case 1 .* at least one step"),
        ([["a", "b"]], "Case 0 is not an array of numbers"),
        (pd.DataFrame({"t0": [1.0], "label": ["rare"]}), r"non-numeric columns \['label'\]"),
        (
            pd.DataFrame({"t0": [1.0], "day": pd.to_datetime(["2020-01-01"])}),
            r"non-numeric columns \['day'\]",
        ),
    ],
)
def test_invalid_cases_raise_value_error(X, message):
    with pytest.raises(ValueError, match=message):
        validate_cases(X)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0.5, 1.2, 3.0], "continuous"),
        ([0, nan, 1], "NaN or None, first at case 1"),
        (["a", "b", nan], "NaN or None, first at case 2"),
        (pd.Series(["a", None, "b"]), "NaN or None"),
        (np.array(["a", 1, "b"], object), "mixes labels"),
        ([0, 1], "3 cases, but 2 labels"),
        (None, "requires y"),
    ],
)
def test_invalid_labels_raise_value_error(y, message):
    with pytest.raises(ValueError, match=message):
        validate_labels(y, 3)
