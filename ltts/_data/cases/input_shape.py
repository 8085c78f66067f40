"""The shape of the training cases, and checks of later cases against it."""

from typing import Any

import numpy as np

from ltts._compat import _check_feature_names
from ltts._data.cases.cases import CaseCollection
from ltts._data.cases.frames import check_case_order

MAX_LENGTH_RATIO = 4  # between the 2-D inputs of fit and predict
MIN_AUTOCORRELATION_LENGTH = 8
MIN_AUTOCORRELATION_MARGIN = 0.2
AXIS_CHECK_VALUES = 2**16


def record_input_shape(estimator: Any, cases: CaseCollection) -> None:
    """Set `n_channels_`, scikit-learn's `n_features_in_` (the size of axis 1) and any column names."""
    estimator.n_channels_ = cases.n_channels
    estimator.n_features_in_ = int(cases.stored_lengths[0]) if cases.is_2d else cases.n_channels
    _check_feature_names(estimator, cases.header, reset=True)


def check_input_shape(estimator: Any, cases: CaseCollection) -> None:
    """Raise a ValueError if `cases` do not match the fitted channels and columns, or are transposed."""
    name = type(estimator).__name__
    if cases.n_channels != estimator.n_channels_:
        is_swapped = not cases.is_2d and (cases.stored_lengths == estimator.n_channels_).all()
        hint = " The time and channel axes appear to be swapped; pass X.transpose(0, 2, 1)."
        raise ValueError(
            f"X has {cases.n_channels} channel(s), but {name} was fitted on {estimator.n_channels_}; "
            f"expected (cases, {estimator.n_channels_}, time).{hint if is_swapped else ''}"
        )
    if cases.long_format_index is not None:
        check_case_order(cases.long_format_index)
    if cases.header is not None and hasattr(estimator, "feature_names_in_"):
        _check_feature_names(estimator, cases.header, reset=False)
    length, fitted_length = int(cases.stored_lengths[0]), estimator.n_features_in_
    are_both_2d = cases.is_2d and fitted_length != estimator.n_channels_
    if are_both_2d and max(length, fitted_length) >= MAX_LENGTH_RATIO * min(length, fitted_length):
        raise ValueError(
            f"X has {length} features, but {name} is expecting {fitted_length} features as input. Is the "
            "table transposed? If the lengths do differ this much, pass them as (cases, 1, time)."
        )


def check_axis_order(cases: CaseCollection) -> None:
    """Raise a ValueError if an array appears to have the shape (cases, time, channels).

    The evidence is more channels than steps, together with a stronger autocorrelation across the channels
    than over time. Frames are not checked, since their columns are the channels.
    """
    n_channels, length = cases.n_channels, int(cases.stored_lengths[0])
    if cases.header is not None or n_channels <= max(length, MIN_AUTOCORRELATION_LENGTH - 1):
        return
    if (cases.stored_lengths != length).any():
        return
    n_samples = min(len(cases), max(8, AXIS_CHECK_VALUES // (n_channels * length)))
    indices = np.linspace(0, len(cases) - 1, n_samples).astype(int)
    batch = np.ma.masked_invalid(cases.take(indices).astype(float))
    margin = _compute_autocorrelation(batch.transpose(0, 2, 1)) - _compute_autocorrelation(batch)
    if length == 1 or margin > MIN_AUTOCORRELATION_MARGIN + 4 / np.sqrt(batch.size):
        raise ValueError(
            f"X has {n_channels} channels of {length} time step(s), and its time and channel axes appear to "
            "be swapped. Pass X.transpose(0, 2, 1) to get the shape (cases, channels, time), or set "
            "check_axis_order=False if the shape is correct."
        )


def _compute_autocorrelation(series: np.ma.MaskedArray) -> float:
    """Return the larger absolute autocorrelation at lags 1 and 2 along the last axis, averaged over series.

    The estimate is one minus von Neumann's ratio, which is unbiased for exchangeable values of any length.
    """
    if series.shape[-1] < MIN_AUTOCORRELATION_LENGTH:
        return 0.0
    # Ordered offsets or scales of the channels would otherwise count as autocorrelation.
    series = (series - series.mean(axis=(0, 1))) / series.std(axis=(0, 1))
    variance = series.var(axis=-1, ddof=1)
    ratios = [
        ((series[..., lag:] - series[..., :-lag]) ** 2).mean(axis=-1) / (2 * variance) for lag in (1, 2)
    ]
    return max(abs(1 - float(np.ma.filled(ratio.mean(), 1))) for ratio in ratios)
