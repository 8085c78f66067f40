"""The Gaussian process as a component. All series share its hyperparameters."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ltts._models.atm.component import ChannelPrior, Forecast, accumulate_gaps
from ltts._models.atm.config import ATMConfig, GaussianProcessConfig
from ltts._models.atm.gaussian_process import posterior
from ltts._models.atm.gaussian_process.hyperparameters import Hyperparameters, HyperparameterVector
from ltts._models.atm.gaussian_process.kernel import (
    compute_covariance,
    compute_covariate_features,
    factorize_shared_covariance,
)
from ltts._models.atm.gaussian_process.transform import TargetTransform
from ltts._models.atm.inputs import Batch, compute_support, compute_weighted_mean, mark_observed
from ltts._models.atm.losses import Targets, compute_pinball_losses, sample_steps

_CPU_CHUNK_SIZE, _CUDA_CHUNK_SIZE = 2**19, 2**27  # entries of the covariances that are factorized at once
_TRAINING_FORECAST_COUNT = 64  # origins in a training batch
_TRAINING_STEP_COUNT = 8  # of the horizon, per origin
_MIN_CONTEXT_FRACTION = 0.3  # of a training window, before its first origin
_LIKELIHOOD_WEIGHT = 0.5
_HALF_FORECAST_COUNT = 60.0  # with so many horizons of data, the forecast loss gets half its weight
_PRIOR_WEIGHT, _MAX_PRIOR_HORIZON = 0.1, 14  # divided by the number of horizons, of at most so many steps


class Conditioning(NamedTuple):
    """Left-aligned windows, whitened by the Cholesky factor of their covariance."""

    transform: TargetTransform
    factor: Tensor
    prior_mean: Tensor  # (batch, rows)
    observed: Tensor  # (batch, rows), 0 or 1
    innovations: Tensor  # (batch, rows)


class GaussianProcess(nn.Module):
    """Windows are aligned at their first value, so those without gaps or covariates share one factor."""

    quantile_levels: Tensor
    binary_scales: Tensor  # (future covariates,): 0 for one with more than two values

    def __init__(self, config: ATMConfig, process: GaussianProcessConfig) -> None:
        super().__init__()
        self.config, self.process, self.lookback = config, process, process.lookback
        self.hyperparameters = HyperparameterVector(config, process)
        self.prior = ChannelPrior(config.n_channels)
        self.register_buffer("binary_scales", torch.zeros(config.n_future))
        self.register_buffer("quantile_levels", torch.tensor(config.blend.quantile_levels), persistent=False)

    def forward(self, batch: Batch, is_nonnegative: Tensor, median_only: bool) -> dict[str, Forecast]:
        batch = batch.take_last_steps(self.lookback)
        if torch.compiler.is_exporting():
            quantiles = self._forecast_windows(batch, is_nonnegative, median_only, is_shared=False)
            return {"gaussian_process": Forecast.from_quantiles(quantiles)}
        is_observed = ~batch.history.isnan()
        lengths = self.lookback - is_observed.byte().argmax(1)
        is_shared = (is_observed.sum(1) == lengths) & (self.config.n_future == 0)
        row_count = int(lengths.max()) + self.config.horizon
        chunk_size = max(1, (_CUDA_CHUNK_SIZE if lengths.is_cuda else _CPU_CHUNK_SIZE) // row_count**2)
        chunks = [is_shared.nonzero()[:, 0], *(~is_shared).nonzero()[:, 0].split(chunk_size)]
        quantiles = batch.history.new_empty(
            len(lengths), self.config.horizon, 1 if median_only else len(self.quantile_levels)
        )
        for index, chunk in enumerate(chunks):
            if len(chunk):
                windows = Batch(*(tensor[chunk] for tensor in batch)).take_last_steps(
                    int(lengths[chunk].max())
                )
                quantiles[chunk] = self._forecast_windows(
                    windows, is_nonnegative[chunk], median_only, is_shared=index == 0
                )
        return {"gaussian_process": Forecast.from_quantiles(quantiles)}

    def compute_losses(
        self,
        batch: Batch,
        targets: Targets,
        is_shared: bool,
        horizon_count: float,
        generator: torch.Generator,
    ) -> dict[str, Tensor]:
        """Return the loss terms for forecasts from random origins inside the windows and their targets.

        If `is_shared`, each window ends at its first missing value, so that all have one covariance.
        `horizon_count` is the size of the training data. The smaller it is, the more the prior counts, and
        the less the forecast loss, which overfits sooner than the likelihood.
        """
        theta, horizon = self.hyperparameters(), self.config.horizon
        batch = batch._replace(history=torch.cat([batch.history, targets.values], 1))
        batch, _ = align_windows(batch)
        if is_shared:
            batch = batch._replace(history=batch.history + 0 * batch.history.cumsum(1))
        rows = torch.arange(batch.history.shape[1], device=batch.channel.device)
        lengths = ((rows + 1) * ~batch.history.isnan()).amax(1, keepdim=True)
        state = self._condition(theta, batch, lengths, self.prior.find_nonnegative(batch), is_shared)
        first_origins = (_MIN_CONTEXT_FRACTION * lengths).long() + 1
        origin_count = math.ceil(_TRAINING_FORECAST_COUNT / len(lengths))
        origins = first_origins + sample_steps((lengths - first_origins)[:, 0], origin_count, generator)
        steps = sample_steps(
            (lengths - origins).clamp(max=horizon), min(horizon, _TRAINING_STEP_COUNT), generator
        )
        quantiles = self._compute_quantiles(theta, state, origins, steps).flatten(1, 2)
        expected = batch.history.gather(1, (origins[..., None] + steps).flatten(1))
        errors = (
            (quantiles - expected.nan_to_num()[..., None]) * ~expected.isnan()[..., None]
        ) / targets.loss_scale[..., None]
        prior_weight = _PRIOR_WEIGHT * min(1, _MAX_PRIOR_HORIZON / horizon) / horizon_count
        forecast_weight = horizon_count / (horizon_count + _HALF_FORECAST_COUNT)
        pinball_loss = compute_pinball_losses(errors, self.quantile_levels).mean()
        return {
            "forecast": forecast_weight * (pinball_loss + 1e-9).log(),
            "likelihood": _LIKELIHOOD_WEIGHT * _compute_negative_log_likelihood(state),
            "prior": prior_weight * self.hyperparameters.compute_penalty(),
        }

    def _forecast_windows(
        self, batch: Batch, is_nonnegative: Tensor, median_only: bool, is_shared: bool
    ) -> Tensor:
        """Return the quantiles (batch, horizon, levels) after each window, or the median as the one level."""
        theta, horizon, lookback = self.hyperparameters(), self.config.horizon, batch.history.shape[1]
        batch, shifts = align_windows(
            batch._replace(history=F.pad(batch.history, (0, horizon), value=torch.nan))
        )
        origins = lookback - shifts
        state = self._condition(theta, batch, origins, is_nonnegative, is_shared)
        steps = torch.arange(horizon, device=origins.device).expand(origins.shape[0], 1, -1)
        if median_only:
            return state.transform.invert(_compute_means(state, origins, steps)[:, 0])[..., None]
        return self._compute_quantiles(theta, state, origins, steps)[:, 0]

    def _condition(
        self, theta: Hyperparameters, batch: Batch, lengths: Tensor, is_nonnegative: Tensor, is_shared: bool
    ) -> Conditioning:
        """Factorize the covariance of aligned windows whose context is their first `lengths` rows."""
        transform = TargetTransform(
            self.process, theta, batch.history, is_nonnegative, self.prior.compute_std(batch)
        )
        rows = torch.arange(batch.history.shape[1], device=lengths.device)
        is_context = rows < lengths
        is_missing, observed = batch.history.isnan() & is_context, mark_observed(batch.history)
        covariates, prior_mean = None, (self.process.drift_unit * theta["drift"] * rows).expand_as(observed)
        if self.config.n_future:
            centered, features = compute_covariate_features(
                self.process, batch.future, is_context, self.binary_scales
            )
            features = torch.cat([features, *self._compute_weekend_features(batch.phases)], 1)
            gains = compute_support(features * is_context[:, None], self.config.scaling)
            covariates = features.mT.double(), gains.mT.double()
            prior_mean = prior_mean + centered.mT.double() @ (
                self.process.mean_slope_gain * theta["mean_slopes"]
            )
        if is_shared:
            factor = factorize_shared_covariance(self.process, theta, len(rows))
        else:
            covariance = compute_covariance(self.process, theta, is_missing, covariates)
            factor = torch.linalg.cholesky_ex(covariance).L
        innovations = posterior.solve_factor(factor, (transform.values - prior_mean) * observed) * observed
        return Conditioning(transform, factor, prior_mean, observed, innovations)

    def _compute_weekend_features(self, phases: Tensor) -> list[Tensor]:
        """Return indicators (batch, 1, rows) of the last two days of the week, if the calendar has weeks."""
        for index, day_count in enumerate(self.process.weekday_counts):
            if day_count:
                days = phases[:, index, None].long() * day_count // self.config.seasonal_periods[index]
                return [2 * (days == day_count - offset).float() for offset in (2, 1)]
        return []

    def _compute_quantiles(
        self, theta: Hyperparameters, state: Conditioning, origins: Tensor, steps: Tensor
    ) -> Tensor:
        """Return the quantiles (batch, origins, steps, levels) for `steps` (batch, origins, steps)."""
        means = _compute_means(state, origins, steps)
        variances = posterior.compute_variances(state.factor, origins, origins[..., None] + steps)
        scales = posterior.estimate_scales(theta, state.innovations, state.observed, origins)[..., None]
        stds = variances.sqrt() * scales * (theta["spread_growth"] / 10 * (steps + 1).double().log()).exp()
        quantiles = means[..., None] + stds[..., None] * accumulate_gaps(theta["quantile_gaps"])
        return state.transform.invert(quantiles.flatten(1)).view_as(quantiles)


def align_windows(batch: Batch) -> tuple[Batch, Tensor]:
    """Roll each window so that it starts with an observed value, and return the shifts (batch, 1).

    `batch.history` must have as many steps as `batch.future`.
    """
    row_count = batch.history.shape[1]
    shifts = (~batch.history.isnan()).int().argmax(1, keepdim=True)
    rows = (torch.arange(row_count, device=shifts.device) + shifts) % row_count
    phases, future = (
        x.gather(2, rows[:, None].expand_as(x)) if x.shape[1] else x for x in (batch.phases, batch.future)
    )
    return batch._replace(history=batch.history.gather(1, rows), phases=phases, future=future), shifts


def _compute_means(state: Conditioning, origins: Tensor, steps: Tensor) -> Tensor:
    """Return the posterior means, in the transform's units, for `steps` (batch, origins, steps)."""
    rows = origins[..., None] + steps
    means = posterior.compute_means(state.factor, state.innovations, origins, rows)
    return means + state.prior_mean.gather(1, rows.flatten(1)).view_as(means)


def _compute_negative_log_likelihood(state: Conditioning) -> Tensor:
    """Return that of Laplace innovations, per row, with each window's scale profiled out."""
    values, log_slopes = state.transform.compute_likelihood_terms()
    residuals = (values - state.prior_mean) * state.observed
    magnitudes = compute_weighted_mean(posterior.solve_factor(state.factor, residuals).abs(), state.observed)
    log_stds = compute_weighted_mean(
        state.factor.diagonal(dim1=-2, dim2=-1).log() - log_slopes, state.observed
    )
    return (((magnitudes + 1e-9).log() + log_stds) * (magnitudes > 0)).mean()
