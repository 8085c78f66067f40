"""The calibration of the blend's quantiles on validation windows."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ltts._models.atm.blend import clip_negative, interpolate_knots
from ltts._models.atm.component import Forecast
from ltts._models.atm.network import ATMNetwork
from ltts._models.atm.validation import ValidationSet

_LEVELS = (0.025, 0.1, 0.25, 0.75, 0.9, 0.975)
_LOG_FACTORS = np.linspace(-1.2, 1.2, 61)
# The windows that the components' own quantiles are worth: against the common factor, and a level's own.
_PRIOR_WINDOW_COUNTS = 40.0, 200.0
_FIRST_STAGE_EXCESS = 0.12  # in the log factor: the first stage's errors exceed those of the final model
_SMALL_SAMPLE_MARGIN = 0.15  # in the log factor, for one window: a model of few rows has overfitted them
_MAX_TARGET_COUNT = 2**13


def check_quantile_levels(levels: Sequence[float]) -> list[float]:
    """Return the distinct `levels` in ascending order, or raise a ValueError if one is not in (0, 1)."""
    array = np.asarray(levels)
    if array.ndim != 1 or not array.size or array.dtype.kind != "f" or not ((array > 0) & (array < 1)).all():
        raise ValueError(f"Expected quantiles as a list of levels strictly between 0 and 1; got {levels!r}.")
    return np.unique(array).tolist()


@torch.no_grad()
def calibrate_quantiles(
    network: ATMNetwork, forecast: Forecast, validation: ValidationSet, is_first_stage: bool
) -> None:
    """Set the network's `step_errors` and `scores` from its `forecast` for the validation windows.

    A level's score is its logit times a factor. The factor that gives the 80% interval its coverage is shrunk
    toward 1, and the factor that gives each level its own coverage is shrunk toward that.
    """
    network.step_errors.copy_(_estimate_step_errors(network, forecast, validation))
    knots = network.compute_knots(validation.batch, forecast)
    tail_fractions = _compute_tail_fractions(knots, network.knot_scores, validation)
    excess = tail_fractions - np.minimum(_LEVELS, np.subtract(1, _LEVELS))[:, None]
    common = _find_root(excess[[_LEVELS.index(0.1), _LEVELS.index(0.9)]].sum(0), 0.0)
    deviations = np.array([_find_root(row, common) for row in excess]) - common
    count = validation.independent_count
    common_weight, level_weight = (count / (count + prior_count) for prior_count in _PRIOR_WINDOW_COUNTS)
    # With ample data, the second stage hardly improves on the first.
    first_stage_excess = is_first_stage * _FIRST_STAGE_EXCESS * min(1.0, 2 * (1 - common_weight))
    common = common_weight * (common - first_stage_excess) + _SMALL_SAMPLE_MARGIN / (1 + count) ** 0.5
    level_factors = np.exp(common + level_weight * deviations)
    levels = np.arange(1, len(network.scores) + 1) / (len(network.scores) + 1)
    scores = np.log(levels / (1 - levels)) * np.interp(levels, _LEVELS, level_factors)
    # Each half is made monotone from the median outward, so that the median keeps the score 0.
    ascending = (
        np.maximum.accumulate(scores.clip(min=0)) + np.minimum.accumulate(scores.clip(max=0)[::-1])[::-1]
    )
    network.scores.copy_(torch.from_numpy(ascending))


def _find_root(excess: np.ndarray, default: float) -> float:
    """Return the log factor whose `excess` is closest to 0. A tie, as for counts, goes toward `default`."""
    return float(_LOG_FACTORS[(np.abs(excess) + 0.01 * np.abs(_LOG_FACTORS - default)).argmin()])


def _estimate_step_errors(network: ATMNetwork, forecast: Forecast, validation: ValidationSet) -> Tensor:
    """Return each step's logistic scale, in window scales. It does not fall with the step."""
    errors = (forecast.median - validation.targets).abs() / network.compute_window_scales(validation.batch)
    mean_errors = errors.nanmean(0).nan_to_num(0, 0).cummax(0).values
    return (mean_errors / (2 * math.log(2))).where(mean_errors > 0, 1.0)


def _compute_tail_fractions(knots: Tensor, knot_scores: Tensor, validation: ValidationSet) -> np.ndarray:
    """Return the fraction of the targets (levels, factors) that lie beyond each quantile, on its side."""
    observed = (~validation.targets.isnan()).nonzero()
    order = torch.randperm(len(observed), generator=torch.Generator().manual_seed(0))[:_MAX_TARGET_COUNT]
    windows, steps = observed[order.to(observed.device)].T
    scores = torch.outer(knots.new_tensor(_LEVELS).logit(), knots.new_tensor(_LOG_FACTORS).exp()).flatten()
    quantiles = interpolate_knots(knots[windows, steps], knot_scores, scores)
    errors = validation.targets[windows, steps, None] - clip_negative(
        quantiles, validation.is_nonnegative[windows]
    )
    return ((errors * scores > 0).sum(0) / max(1, len(errors))).view(len(_LEVELS), -1).cpu().numpy()
