"""The windows on which the components are compared and the quantiles are calibrated."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ltts._models.atm.blend import clip_negative
from ltts._models.atm.component import Component, Forecast
from ltts._models.atm.inputs import Batch
from ltts._models.atm.network import ATMNetwork
from ltts._models.atm.stages import Stage
from ltts._models.atm.window_sampler import compute_validation_origins
from ltts._models.atm.windows import get_inference_batch_size

_HOLDOUT_FRACTION, _MAX_HOLDOUT_FRACTION = 0.2, 1 / 3  # the latter to reach one horizon
_MAX_HOLDOUT_HORIZONS = 200
_MIN_WINDOW_COUNT, _MAX_WINDOW_COUNT = 48, 1024
_EVIDENCE_EXPONENT, _MAX_EVIDENCE = 0.65, 64.0  # the independent windows in one horizon of so many series
_MAX_TARGET_COUNT = 2**18
_MAX_COVARIANCE_ENTRY_COUNT = 2**25  # of the windows that each need a factorization
_MAX_PRETRAINED_VALUE_COUNT = 2**16


def get_min_train_length(horizon: int) -> int:
    """Return the number of training rows that the longest series needs."""
    return horizon + 2


def compute_holdout_starts(lengths: np.ndarray, horizon: int) -> np.ndarray:
    """Return the row of each series from which on the first stage of a fit takes no gradient."""
    counts = np.maximum(_HOLDOUT_FRACTION * lengths, np.minimum(horizon, _MAX_HOLDOUT_FRACTION * lengths))
    max_count = min(_MAX_HOLDOUT_HORIZONS * horizon, lengths.max() - get_min_train_length(horizon))
    return lengths - counts.astype(int).clip(max=max_count)


@dataclass(frozen=True)
class ValidationSet:
    """Windows that are prepared as in a prediction, with their targets."""

    batch: Batch
    is_nonnegative: Tensor  # (windows, 1)
    targets: Tensor  # (windows, horizon), NaN where missing
    loss_scales: Tensor  # (windows, 1)
    independent_count: float  # an estimate of how many windows have independent errors
    batch_size: int
    is_squared: bool  # whether errors count by their square

    @torch.no_grad()
    def compute_forecasts(self, component: Component, median_only: bool = False) -> dict[str, Forecast]:
        """Return the forecasts of `component`, by name."""
        arguments = zip(
            self.batch.split(self.batch_size), self.is_nonnegative.split(self.batch_size), strict=True
        )
        chunks = [component(batch, is_nonnegative, median_only) for batch, is_nonnegative in arguments]
        return {
            name: Forecast(
                torch.cat([chunk[name].median for chunk in chunks]),
                None
                if first.offsets is None
                else torch.cat([offsets for chunk in chunks if (offsets := chunk[name].offsets) is not None]),
            )
            for name, first in chunks[0].items()
        }

    def compute_errors(self, forecasts: Tensor) -> Tensor:
        """Return the scaled errors (observed targets, values) of `forecasts` (windows, horizon, values)."""
        forecasts = clip_negative(forecasts, self.is_nonnegative[..., None])
        errors = (forecasts - self.targets[..., None]) / self.loss_scales[..., None]
        return errors[~self.targets.isnan()]

    def compute_mean_error(self, forecast: Forecast) -> float:
        errors = self.compute_errors(forecast.median[..., None])
        return float((errors.square().mean().sqrt() if self.is_squared else errors.abs().mean()).nan_to_num())

    def compute_loss(self, component: Component) -> float:
        """Return the mean error of the last of `component`'s forecasts."""
        return self.compute_mean_error([*self.compute_forecasts(component, median_only=True).values()][-1])


@torch.no_grad()
def sample_validation_set(
    network: ATMNetwork, stage: Stage, starts: np.ndarray, ends: np.ndarray
) -> ValidationSet:
    """Sample windows whose targets are in rows `starts` to `ends` of their series.

    If there is no such row, the windows are in-sample, and count as no evidence.
    """
    config = network.config
    origins = compute_validation_origins(starts, ends, config.horizon)
    column_count = int(np.count_nonzero(origins.counts)) * config.n_channels
    # The errors of different series at one time are correlated, so more series add evidence only slowly.
    horizon_count = (ends - starts).sum() * config.n_channels / config.horizon / max(1, column_count)
    independent_count = horizon_count * min(column_count**_EVIDENCE_EXPONENT, _MAX_EVIDENCE)
    if not column_count:
        origins = compute_validation_origins(ends - config.horizon, ends, config.horizon)
    sampler = stage.make_sampler(origins)
    count = min(_MAX_WINDOW_COUNT, _MAX_TARGET_COUNT // config.horizon)
    if config.gaussian_process and not stage.can_share_factor:
        row_count = min(config.gaussian_process.lookback, ends.max()) + config.horizon
        count = min(count, _MAX_COVARIANCE_ENTRY_COUNT // row_count**2)
    if config.pretrained:
        row_count = min(config.pretrained.lookback, ends.max()) + config.horizon
        count = min(count, _MAX_PRETRAINED_VALUE_COUNT // (row_count * (1 + config.n_past + config.n_future)))
    count = int(min(max(count, _MIN_WINDOW_COUNT), 2 * sampler.window_count))
    batch, targets = sampler.read_examples(
        sampler.sample_indices(count, stage.make_generator()), config.lookback
    )
    batch, is_nonnegative = network.prepare_batch(batch)
    is_unusable = batch.history.isnan().all(1, keepdim=True) | targets.loss_scale.isinf()
    return ValidationSet(
        batch,
        is_nonnegative,
        targets.values.masked_fill(is_unusable, torch.nan),
        targets.loss_scale,
        float(min(independent_count, count)),
        get_inference_batch_size(config, is_nonnegative.device),
        stage.training.loss == "mse",
    )
