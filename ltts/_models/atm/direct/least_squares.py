"""The linear branch in closed form: an average of ridge regressions, cross-validated over blocks of time."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ltts._models.atm.config import ATMConfig
from ltts._models.atm.direct.effects import fit_effects
from ltts._models.atm.direct.linear import LinearBranch
from ltts._models.atm.direct.ridge import RidgeSolver
from ltts._models.atm.inputs import fill_forward
from ltts._models.atm.window_sampler import WindowSampler

_PENALTIES = (3e-5, 3e-4, 3e-3, 0.02, 0.1, 0.5, 3.0, 30.0)
# Divided by the number of independent windows and added to each penalty: overlapping folds understate errors.
_PENALTY_OFFSET = 0.2
_INVERSE_TEMPERATURE = 4.0  # of the softmax over the candidates' log errors
_SCORED_STEP_COUNT = 16  # of the horizon, in cross-validation
_MAX_TARGET_COUNT = 2**24
_PILOT_WINDOW_COUNT = 8192


class RegressionData(NamedTuple):
    """Windows in time order, divided by their loss scales."""

    x: Tensor  # (windows, features + 1); the last column, for the bias, is the window's scale
    y: Tensor  # (windows, horizon)
    observed: Tensor  # (windows, horizon) bool


def fit_linear_branch(
    config: ATMConfig, sampler: WindowSampler, window_indices: Tensor, is_robust: bool
) -> tuple[LinearBranch, float]:
    """Return the branch fitted to the windows at `window_indices`, and its cross-validated absolute error.

    There is one candidate for each penalty and each naive forecast that it shrinks toward. The candidates are
    averaged by a softmax of their errors, which is more uniform when there are few independent windows.
    """
    branch = LinearBranch(config).to(window_indices.device)
    window_indices = window_indices[:, :: 1 + window_indices.shape[1] * config.horizon // _MAX_TARGET_COUNT]
    fit_effects(branch, sampler, window_indices)
    x, y, observed = _build_regression_data(branch, sampler, window_indices)
    independent_count = sampler.window_count / config.horizon
    penalties = x.new_tensor(_PENALTIES) + _PENALTY_OFFSET / independent_count
    penalty_factors, priors = _compute_penalty_factors(branch), _compute_prior_coefficients(branch, x)
    steps = torch.linspace(0, config.horizon - 1, min(config.horizon, _SCORED_STEP_COUNT)).round().long()

    row_weights = observed.sum(1, keepdim=True) / config.horizon
    if is_robust:  # one iteration of reweighted least squares, from a pilot fit, approximates L1
        rows = slice(None, None, 1 + len(x) // _PILOT_WINDOW_COUNT)
        pilot_solver = RidgeSolver(x[rows], row_weights[rows], penalty_factors)
        pilot = pilot_solver.fit_coefficients(y[rows, steps], penalties[2:3], priors[0][:, steps])[0]
        rmse = (x @ pilot - y[:, steps]).square().mean(1, keepdim=True).sqrt()
        row_weights = row_weights / (rmse + 0.2 * rmse.mean() + 1e-12)
    solver = RidgeSolver(x, row_weights, penalty_factors)

    tiled_y = y[:, steps].repeat(1, len(priors))
    residuals = solver.predict_out_of_fold(tiled_y, penalties, torch.cat([*priors[..., steps]], 1)) - tiled_y
    errors = (residuals.abs_().unflatten(2, (len(priors), -1)) * observed[:, None, steps]).mean((1, 3))
    logits = -_INVERSE_TEMPERATURE * independent_count**0.5 * (errors + 1e-12).log()
    candidate_weights = logits.flatten().softmax(0).view_as(errors)  # (penalties, priors)

    penalty_weights = candidate_weights.sum(1)
    is_used = penalty_weights > 1e-3
    mean_priors = torch.tensordot(candidate_weights[is_used] / penalty_weights[is_used, None], priors, 1)
    solutions = solver.fit_coefficients(y, penalties[is_used], mean_priors)
    branch.weight.copy_(
        torch.tensordot(penalty_weights[is_used] / penalty_weights[is_used].sum(), solutions, 1)
    )
    norms = branch.weight[:-1].norm(dim=1) + 1e-6
    # More features overfit more, so the MLP branch's unimportant inputs are attenuated more.
    exponent = min(1, branch.feature_count / config.linear.max_lag_count)
    branch.feature_importance.copy_((norms / norms.max()) ** exponent)
    error_sums = ((x @ branch.weight - y).abs() * observed).sum(0)
    branch.error_scale.copy_(error_sums / (x[:, -1].sum() + 1e-12) + 0.01)
    return branch, float((candidate_weights * errors).sum())


def _build_regression_data(
    branch: LinearBranch, sampler: WindowSampler, window_indices: Tensor
) -> RegressionData:
    chunks = []
    for batch, scaled, targets in sampler.iterate_scaled_batches(window_indices, branch.config):
        decomposition = branch.decompose_windows(batch, scaled)
        relative_scale = (scaled.scale / targets.loss_scale).float()
        x = F.pad(decomposition.features, (0, 1), value=1.0) * relative_scale
        y = (
            (targets.values - scaled.loc) / targets.loss_scale
        ).float() - decomposition.effects * relative_scale
        # All steps share one Gram matrix, so missing targets are filled forward, starting from the last lag.
        sequence = torch.cat([x[:, branch.lag_count - 1, None], y], 1)
        observed = ~sequence.isnan()
        chunks.append((x, fill_forward(sequence, observed)[:, 1:], observed[:, 1:]))
    return RegressionData(*map(torch.cat, zip(*chunks, strict=True)))


def _compute_penalty_factors(branch: LinearBranch) -> Tensor:
    """Return each feature's factor: the square root of its lag, times 3 for covariates; 10 for the bias."""
    target_factors, past_factors = (
        torch.arange(count, 0, -1, dtype=torch.float64).sqrt()
        for count in (branch.lag_count, branch.past_lag_count)
    )
    factors = [target_factors, 3 * past_factors.repeat(branch.config.n_past), 10 * target_factors[-1:]]
    return torch.cat(factors).to(branch.weight.device)


def _compute_prior_coefficients(branch: LinearBranch, x: Tensor) -> Tensor:
    """Return the coefficients of the mean, the naive and the best seasonal naive forecast."""
    lags = x[:: 1 + len(x) // 256, : branch.lag_count][:, -branch.config.linear.exact_lag_count :]
    periods = range(2, lags.shape[1] // 2 + 1)
    errors = [(lags[:, period:] - lags[:, :-period]).abs().mean() for period in periods]
    best_period = periods[int(torch.stack(errors).argmin())] if errors else 1
    steps = torch.arange(branch.config.horizon, device=x.device)
    priors = x.new_zeros(3, *branch.weight.shape)
    for prior, period in zip(priors[1:], (1, best_period), strict=True):
        prior[branch.lag_count - period + steps % period, steps] = 1
    return priors
