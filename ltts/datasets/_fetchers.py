"""Fetchers for the papers' public datasets, in their publishers' formats."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.io
import scipy.signal
from sklearn.model_selection import train_test_split

from ltts.datasets._data import Cases, ClassificationData, PanelData, TableData
from ltts.datasets._downloads import OptionalDirectory, get_dataset_directory, read_file, read_files
from ltts.datasets._sources import ETT_NAMES, ISRUC_SUBJECTS, M4_SEASONAL_PERIODS, SOURCES
from ltts.datasets._splits import split_pm25, split_table

_HAR_CHANNELS = [f"{signal}_{axis}" for signal in ("body_acc", "body_gyro", "total_acc") for axis in "xyz"]
_EPILEPSY_SETS = "SFNOZ"  # classes 1 to 5
_EPILEPSY_CHUNK_SHAPE = (23, 178)  # (chunks per recording, chunk length)
_ISRUC_CHANNELS = ["C3_A2", "C4_A1", "F3_A2", "F4_A1", "O1_A2", "O2_A1", "LOC_A2", "ROC_A1", "X1", "X2"]


def fetch_har(folder: OptionalDirectory = None) -> ClassificationData:
    """UCI HAR: six activities from a phone's inertial sensors, 9 x 128.

    The training split is the official one. The official test subjects' windows are divided 1:2 into the
    validation and test splits.

    Parameters
    ----------
    folder : path, optional
        A read-only directory with the publisher's files, archived or extracted. If None, the files are
        downloaded once into the cache: `$LTTS_DATA`, or else the user's cache directory.

    Returns
    -------
    ClassificationData
        Its `source` gives the citation and the licence.
    """
    directory = get_dataset_directory("har", folder)

    def read_split(name: str) -> Cases:
        X = [
            np.loadtxt(read_file(directory, f"{channel}_{name}.txt"), np.float32) for channel in _HAR_CHANNELS
        ]
        y, subjects = (
            np.loadtxt(read_file(directory, f"{kind}_{name}.txt"), int) for kind in ("y", "subject")
        )
        return Cases(np.stack(X, axis=1), y, subjects)

    test, val = _split_stratified(read_split("test"), 1 / 3)
    return ClassificationData("har", read_split("train"), test, val, source=SOURCES["har"])


def fetch_epilepsy(folder: OptionalDirectory = None) -> ClassificationData:
    """Bonn EEG: five brain states, 1 x 178, split 64/16/20 at random over one-second chunks.

    As in the literature, chunks of one recording (`groups`) occur in every split.
    See `fetch_har` for `folder`.
    """
    directory = get_dataset_directory("epilepsy", folder)
    recordings = [
        (label, np.loadtxt(io.BytesIO(content), np.float32))
        for label, letter in enumerate(_EPILEPSY_SETS, start=1)
        for content in read_files(directory, rf"{letter}\d+[.]txt").values()
    ]
    chunk_count, length = _EPILEPSY_CHUNK_SHAPE
    X = np.concatenate(
        [values[: chunk_count * length].reshape(chunk_count, 1, length) for _, values in recordings]
    )
    y = np.repeat([label for label, _ in recordings], chunk_count)
    remainder, test = _split_stratified(Cases(X, y, np.arange(len(y)) // chunk_count), 0.2)
    train, val = _split_stratified(remainder, 0.2)
    return ClassificationData("epilepsy", train, test, val, source=SOURCES["epilepsy"])


def fetch_isruc(folder: OptionalDirectory = None) -> ClassificationData:
    """ISRUC-S3: five sleep stages (W, N1, N2, N3, REM as 0 to 4) of ten people, 10 x 3,000 at 100 Hz.

    The first scorer's labels are used, and the epochs are split 70/10/20 at random, so a person (`groups`)
    occurs in every split. The labels come in RAR archives, which require `unrar` or `unar` on the PATH.
    The download host is reported to be retired: get subgroup III and its extracted channels from
    https://sleeptight.isr.uc.pt, and pass their directory as `folder` (see `fetch_har`).
    """
    directory = get_dataset_directory("isruc", folder)
    recordings = [_read_isruc_recording(directory, subject) for subject in ISRUC_SUBJECTS]
    X, y, subjects = map(np.concatenate, zip(*recordings, strict=True))
    remainder, test = _split_stratified(Cases(X, y, subjects), 0.2)
    train, val = _split_stratified(remainder, 0.125)
    return ClassificationData("isruc", train, test, val, source=SOURCES["isruc"])


def _read_isruc_recording(directory: Path, subject: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    signals = scipy.io.loadmat(read_file(directory, f"subject{subject}.mat"), variable_names=_ISRUC_CHANNELS)
    X = np.stack([scipy.signal.resample(signals[name], 3000, axis=1) for name in _ISRUC_CHANNELS], axis=1)
    # The signal files omit the last epochs of each recording.
    stages = np.loadtxt(read_file(directory, f"{subject}_1.txt"), int)[: len(X)]
    return X.astype(np.float32), np.minimum(stages, 4), np.full(len(X), subject)  # REM is scored as 5


def fetch_pm25(folder: OptionalDirectory = None, stride: int = 1) -> ClassificationData:
    """Beijing PM2.5: from 168 hours, is the next day's mean up to 75 (0), up to 150 (1) or above (2)?

    The twelve stations are split 60/20/20 by time, and no label window crosses a split boundary.
    Missing values stay NaN.
    `stride` is the number of hours between a station's cases. See `fetch_har` for `folder`.
    """
    stations = read_files(get_dataset_directory("pm25", folder), r"PRSA_Data_.+[.]csv").values()
    return split_pm25(np.stack([pd.read_csv(io.BytesIO(text))["PM2.5"] for text in stations]), stride)


def fetch_ett(name: str, folder: OptionalDirectory = None) -> TableData:
    """Load and oil temperature of an electricity transformer: "ETTh1", "ETTh2", "ETTm1" or "ETTm2".

    See `fetch_har` for `folder`.
    """
    if name not in ETT_NAMES:
        raise ValueError(f"name must be one of {list(ETT_NAMES)}, but is {name!r}.")
    file = read_file(get_dataset_directory("ett", folder, [f"{name}.csv"]), f"{name}.csv")
    return split_table(name, pd.read_csv(file, index_col=0, parse_dates=True), SOURCES["ett"])


def fetch_weather(folder: OptionalDirectory = None) -> TableData:
    """21 weather readings at Jena in 2020, every 10 minutes.

    As in published results, the rows are treated as evenly spaced and the sentinel -9999 is kept.
    See `fetch_har` for `folder`.
    """
    directory = get_dataset_directory("weather", folder)
    halves = [read_file(directory, f"mpi_roof_2020{half}.csv") for half in "ab"]
    frame = pd.concat(pd.read_csv(half, index_col=0, encoding="latin-1") for half in halves)
    start = pd.to_datetime(frame.index[0], dayfirst=True)
    frame.index = pd.date_range(start, periods=len(frame), freq="10min")
    return split_table("weather", frame, SOURCES["weather"])


def fetch_electricity(folder: OptionalDirectory = None) -> TableData:
    """Hourly consumption of 321 clients from 2012 to 2014. See `fetch_har` for `folder`."""
    name, content = read_files(
        get_dataset_directory("electricity", folder), "electricity[.]txt([.]gz)?"
    ).popitem()
    frame = pd.read_csv(io.BytesIO(content), header=None, compression="gzip" if name.endswith("gz") else None)
    frame.index = pd.date_range("2012-01-01", periods=len(frame), freq="h")
    return split_table("electricity", frame, SOURCES["electricity"])


def fetch_m4(frequency: str, folder: OptionalDirectory = None) -> PanelData:
    """The M4 competition's "yearly", "quarterly", "monthly", "weekly", "daily" or "hourly" series.

    See `fetch_har` for `folder`.
    """
    if frequency not in M4_SEASONAL_PERIODS:
        raise ValueError(f"frequency must be one of {list(M4_SEASONAL_PERIODS)}, but is {frequency!r}.")
    names = [f"{frequency.title()}-{split}.csv" for split in ("train", "test")]
    directory = get_dataset_directory("m4", folder, names)
    train, test = (pd.read_csv(read_file(directory, name), index_col=0) for name in names)
    histories = [row[~np.isnan(row)] for row in train.to_numpy(float)]
    futures = test.loc[train.index].to_numpy(float)
    return PanelData(f"m4_{frequency}", histories, futures, M4_SEASONAL_PERIODS[frequency], SOURCES["m4"])


def _split_stratified(cases: Cases, holdout_fraction: float) -> tuple[Cases, Cases]:
    """Return the remainder and a stratified `holdout_fraction`, ignoring groups as the papers do."""
    remainder, holdout = train_test_split(
        np.arange(len(cases)), test_size=holdout_fraction, stratify=cases.y, random_state=0
    )
    return cases.take(np.sort(remainder)), cases.take(np.sort(holdout))
