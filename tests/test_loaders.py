"""The splits that `load_classification` and `load_forecasting` make from users' files."""

import numpy as np
import pandas as pd
import pytest

from ltts.datasets import load_classification, load_forecasting


def test_test_file_gets_the_label_type_of_the_train_file(tmp_path):
    (tmp_path / "toy_test.csv").write_text("7;8;1\n")
    (tmp_path / "toy_train.csv").write_text("4;5;1\n1.250;4;other\n")
    data = load_classification(tmp_path / "toy_train.csv", label_column=-1, decimal=",")
    assert (data.train.y.tolist(), data.test.y.tolist()) == (["1", "other"], ["1"])
    assert data.train.X[1, 0, 0] == 1250


def test_train_file_is_paired_with_test_file(tmp_path):
    (tmp_path / "toy_test.csv").write_text("b,7,8,9\n")
    (tmp_path / "Toy_TRAIN.csv").write_text("a,4,5\nb,3,4\n")
    data = load_classification(tmp_path / "Toy_TRAIN.csv")
    assert (data.name, data.train.X.shape, data.test.X.tolist()) == ("Toy", (2, 1, 3), [[[7, 8, 9]]])


def test_unsplit_file_is_split_by_group(tmp_path):
    np.savez(tmp_path / "toy.npz", X=np.ones((100, 8)), y=np.arange(100) % 2, groups=np.arange(100) // 10)
    data = load_classification(tmp_path / "toy.npz")
    assert (data.train.X.shape, len(data.test)) == ((80, 1, 8), 20)
    assert not set(data.train.groups) & set(data.test.groups)


def test_npz_provides_splits_draws_and_scored_classes(tmp_path):
    arrays = {
        f"{kind}_{split}": np.zeros(shape)
        for split in ("train", "val", "test")
        for kind, shape in [("X", (4, 2, 8)), ("y", 4)]
    }
    np.savez(tmp_path / "mitbih.npz", **arrays, draws_ir10=[[0, 3]])
    data = load_classification(tmp_path / "mitbih.npz")
    assert (data.draws[10].tolist(), data.scored_classes, len(data.val)) == ([[0, 3]], (0, 1, 2, 3), 4)


def test_pm25_label_windows_stay_within_their_split(tmp_path):
    np.savez(tmp_path / "air.npz", pm25=np.arange(1000.0)[None])  # each value is its hour
    data = load_classification(tmp_path / "air.npz")
    first_label_hours = [split.X[[0, -1], 0, -1] + 1 for split in (data.train, data.val, data.test)]
    np.testing.assert_array_equal(first_label_hours, [[168, 600 - 24], [600, 800 - 24], [800, 1000 - 24]])


def test_pm25_labels_come_from_the_observed_hours(tmp_path):
    concentrations = np.full((1, 1000), 100.0)
    concentrations[0, 300:330] = np.nan  # seven label windows contain only NaN
    np.savez(tmp_path / "air.npz", pm25=concentrations)
    train = load_classification(tmp_path / "air.npz").train
    assert train.y.tolist() == [1] * (409 - 7)
    assert np.isnan(train.X).any()


def test_irregular_table_gets_regular_index_and_warning(tmp_path):
    timestamps = pd.date_range("2020-01-01", periods=101, freq="10min").delete(50)
    pd.DataFrame({"a": range(100)}, index=timestamps).to_csv(tmp_path / "data.csv")
    with pytest.warns(UserWarning, match="evenly spaced"):
        data = load_forecasting(tmp_path / "data.csv")
    assert (data.borders, data.frame.index.freq, data.frame["a"].tolist()) == (
        (70, 80, 100),
        "10min",
        [*range(100)],
    )


def test_npz_panel_is_split_at_offsets(tmp_path):
    arrays = {"train_values": [1, 2, 3, 4, 5], "train_offsets": [0, 2, 5], "test_values": [3, 6]}
    np.savez(tmp_path / "m4.npz", **arrays, horizon=1, period=1)
    data = load_forecasting(tmp_path / "m4.npz")
    assert ([history.tolist() for history in data.histories], data.futures.tolist()) == (
        [[1, 2], [3, 4, 5]],
        [[3], [6]],
    )


def test_invalid_source_raises(tmp_path):
    (tmp_path / "text.npz").write_text("text")
    (tmp_path / "ETTm1.csv").write_text("OT\n1\n2\n")
    np.savez(tmp_path / "other.npz", values=[1])
    with pytest.raises(ValueError, match="expected X_train and y_train"):
        load_classification(tmp_path / "other.npz")
    with pytest.raises(ValueError, match=r"not a complete \.npz"):
        load_forecasting(tmp_path / "text.npz")
    with pytest.raises(ValueError, match="incompatible with training"):
        load_forecasting(tmp_path / "ETTm1.csv")
    with pytest.raises(FileNotFoundError, match="neither a file nor"):
        load_classification(tmp_path / "absent.csv")
