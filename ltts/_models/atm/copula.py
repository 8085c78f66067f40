"""The Gaussian copula that joins the quantile functions of the forecast steps.

A step's normal score is a weighted sum of independent processes with unit variance: autoregressions that
start at the origin, with the coefficients `BlendConfig.copula_coefficients`, and a shift of all steps. The
coefficient 0 is white noise and 1 is a random walk. `ATMNetwork.copula_weights` has their variances.
"""

import numpy as np
import torch
from scipy.optimize import nnls
from scipy.signal import lfilter
from scipy.special import ndtr
from torch import Tensor

from ltts._models.atm.blend import interpolate_knots, look_up_scores
from ltts._models.atm.component import Forecast
from ltts._models.atm.network import ATMNetwork
from ltts._models.atm.validation import ValidationSet

NORMAL_SCORES = np.linspace(-3.3, 3.3, 67)  # at which a quantile function is tabulated
QUANTILE_LEVELS: list[float] = ndtr(NORMAL_SCORES).tolist()
_MAX_STEP_COUNT = 48  # the correlations of a longer horizon are estimated on a subset of its steps
_SUM_PENALTY = 100.0  # holds the sum of the weights at 1


@torch.no_grad()
def fit_copula(network: ATMNetwork, forecast: Forecast, validation: ValidationSet) -> None:
    """Set `copula_weights` from the calibrated network's `forecast` for the validation windows."""
    horizon, coefficients = network.config.horizon, network.config.blend.copula_coefficients
    steps = np.unique((np.linspace(0, 1, _MAX_STEP_COUNT) ** 1.5 * (horizon - 1)).round().astype(int))
    steps = np.arange(horizon) if horizon <= _MAX_STEP_COUNT else steps
    knots = network.compute_knots(validation.batch, forecast)[:, steps]
    scores = look_up_scores(network.scores, network.scores.new_tensor(QUANTILE_LEVELS))
    quantiles = interpolate_knots(knots, network.knot_scores, scores)
    correlations, counts = _estimate_correlations(*_compute_normal_scores(quantiles, validation, steps))
    pairs = np.triu_indices(len(steps), 1)
    lags = steps[pairs[1]] - steps[pairs[0]]
    processes = [
        coefficient**lags * np.divide(*_compute_stds(coefficient, horizon)[steps[np.array(pairs)]])
        for coefficient in coefficients
    ]
    design = np.column_stack([*processes, np.ones(len(lags))])
    # Close steps are in more sums than distant ones, so their correlations count more.
    pair_weights = np.sqrt(counts[pairs] / max(1, counts.max()) / lags)
    weights, _ = nnls(
        np.vstack([design * pair_weights[:, None], np.full(design.shape[1], _SUM_PENALTY)]),
        np.append(correlations[pairs] * pair_weights, _SUM_PENALTY),
    )
    network.copula_weights.copy_(torch.from_numpy(weights / weights.sum()))


def sample_copula(
    network: ATMNetwork, quantiles: np.ndarray, sample_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return paths (..., horizon, samples), given `quantiles` (..., horizon, levels) at `QUANTILE_LEVELS`."""
    *weights, shift_weight = network.copula_weights.tolist()
    *leading_shape, horizon, level_count = quantiles.shape
    shape = (*leading_shape, horizon, sample_count)
    scores = np.zeros(shape) + shift_weight**0.5 * rng.standard_normal((*leading_shape, 1, sample_count))
    for coefficient, weight in zip(network.config.blend.copula_coefficients, weights, strict=True):
        if weight:
            process = lfilter([1], [1, -coefficient], rng.standard_normal(shape), axis=-2)
            scores += process * (weight**0.5 / _compute_stds(coefficient, horizon))[:, None]
    positions = ((scores - NORMAL_SCORES[0]) / np.ptp(NORMAL_SCORES)).clip(0, 1) * (level_count - 1)
    indices = positions.astype(int).clip(max=level_count - 2)
    lower, upper = (np.take_along_axis(quantiles, indices + offset, -1) for offset in (0, 1))
    return lower + (positions - indices) * (upper - lower)


def _compute_stds(coefficient: float, horizon: int) -> np.ndarray:
    """Return the standard deviation at each step of an autoregression that starts at 0."""
    return np.sqrt(np.cumsum(coefficient ** (2.0 * np.arange(horizon))))


def _compute_normal_scores(
    quantiles: Tensor, validation: ValidationSet, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the variance (windows, steps) of each target's normal score, or NaN.

    A zero in a nonnegative series only bounds its score from above: it stands for every level whose quantile
    is nearer to 0 than to the smallest positive value.
    """
    targets = validation.targets[:, steps]
    values = torch.cat([validation.batch.history, targets], 1)
    smallest_positive = values.where(values > 0, torch.inf).amin(1, keepdim=True)
    is_zero = validation.is_nonnegative & (targets == 0)
    bounds = targets.where(~is_zero, smallest_positive / 2)[..., None]
    ranks = ((quantiles < bounds).sum(-1) + (quantiles <= bounds).sum(-1) - 1).cpu().numpy() / 2
    scores = np.interp(ranks, np.arange(len(NORMAL_SCORES)), NORMAL_SCORES)
    ratios = np.exp(-(scores**2) / 2) / np.sqrt(2 * np.pi) / ndtr(scores)  # inverse Mills ratios
    is_censored, is_missing = is_zero.cpu().numpy(), targets.isnan().cpu().numpy()
    means, variances = np.where(is_censored, -ratios, scores), is_censored * (1 - ratios * (scores + ratios))
    # A continuous quantile function misplaces the mass at 0. The mean score that this gives is no real shift.
    is_intermittent = (
        validation.is_nonnegative & (values == 0).any(1, keepdim=True)
    ).cpu().numpy() & ~is_missing
    means -= is_intermittent * means[is_intermittent].sum() / max(1, is_intermittent.sum())
    return np.where(is_missing, np.nan, means), np.where(is_missing, np.nan, variances)


def _estimate_correlations(means: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the correlation of the scores at each pair of steps, and the number of windows with both.

    The scores are not centered, since a bias adds up over the steps as a common shift does. Censoring
    attenuates a correlation by the scores' reliability, which is divided out.
    """
    observed, means = 1.0 - np.isnan(means), np.nan_to_num(means)
    squares, residuals = np.square(means).T @ observed, np.nan_to_num(variances).T @ observed
    with np.errstate(divide="ignore", invalid="ignore"):
        norms = squares / np.sqrt(squares + residuals)
        correlations = means.T @ means / (norms * norms.T)
    return np.nan_to_num(correlations).clip(-1, 1), observed.T @ observed
