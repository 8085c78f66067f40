"""The size of the Gaussian process, and the training of its hyperparameters."""

from dataclasses import replace

import numpy as np
import torch

from ltts._data.panel import Panel
from ltts._models.atm.config import ATMConfig, GaussianProcessConfig
from ltts._models.atm.gaussian_process.network import GaussianProcess
from ltts._models.atm.seasonality import YEAR_LENGTHS, count_weekdays
from ltts._models.atm.stages import Stage
from ltts._models.atm.window_sampler import OriginRange
from ltts._training.loop import History
from ltts._training.trainer import OptimizerConfig

MAX_HORIZON = 1024
_MIN_LOOKBACK, _MAX_LOOKBACK = 192, 1024
# The time of a factorization grows with about this power of the rows, at these sizes.
_COST_EXPONENT = 2.5
_FULL_LOOKBACK_SERIES_COUNT = 4  # more series that each need a factorization get a shorter lookback
_MAX_GAP_FRACTION = 0.002  # of the rows, for the windows to share a factor in training
_MAX_AVERAGED_COVARIATES = 5
_DRIFT_RANGE = 2.0  # in typical standard deviations over a typical series
# With few series and few seasonal cycles, the range is smaller: a drift may be chance, or part of a cycle.
_FULL_DRIFT_SERIES_COUNT, _FULL_DRIFT_CYCLE_COUNT = 100, 10
_DEFAULT_CYCLE_LENGTH = 12
_TRAINING_LENGTH, _MAX_TRAINING_LENGTH = 384, 600
_MAX_SHARED_BATCH_SIZE, _MAX_BATCH_SIZE = 48, 32
_STEP_COUNT = 64
_LEARNING_RATE_FACTOR, _MAX_LEARNING_RATE = 32.0, 0.16  # the hyperparameters are logarithms, and move far
_RECENCY = 2.0


def can_share_factor(config: ATMConfig, panel: Panel) -> bool:
    """Return whether nearly all windows of `panel` have one covariance."""
    is_observed = ~np.isnan(panel.values)
    counts = is_observed.cumsum(0)
    series = np.repeat(np.arange(len(panel.lengths)), panel.lengths)
    first_rows, last_rows = panel.offsets[:-1], panel.offsets[1:] - 1
    is_inside = (counts > (counts - is_observed)[first_rows][series]) & (counts < counts[last_rows][series])
    return not config.n_future and (is_inside & ~is_observed).mean() <= _MAX_GAP_FRACTION


def plan_gaussian_process(
    config: ATMConfig, periods: tuple[int, ...], lengths: np.ndarray, is_shared: bool
) -> GaussianProcessConfig:
    """Return a config that reads at most `config.lookback` steps of series of these `lengths`."""
    factorization_count = 1 if is_shared else len(lengths) * config.n_channels
    affordable = _MAX_LOOKBACK * (_FULL_LOOKBACK_SERIES_COUNT / factorization_count) ** (1 / _COST_EXPONENT)
    # Only a yearly cycle gains from more rows. With covariates, they would make each forecast too slow.
    if config.n_future or config.n_past or not {*periods} & {*YEAR_LENGTHS}:
        affordable = min(affordable, _MAX_LOOKBACK)
    # Twice the training length leaves room for the rows that later histories add.
    lookback = int(min(config.lookback, max(_MIN_LOOKBACK, affordable), 2 * lengths.max()))
    usable_periods = [period for period in periods if period <= min(lookback, lengths.max() - 1)]
    time_unit = float(min(max(usable_periods[0], 4), 24) if usable_periods else 4)
    typical_length = np.median(lengths[lengths > 0])
    cycle_count = typical_length / max(periods, default=_DEFAULT_CYCLE_LENGTH)
    drift_evidence = max(
        (len(lengths) / _FULL_DRIFT_SERIES_COUNT) ** 0.5, cycle_count / _FULL_DRIFT_CYCLE_COUNT
    )
    return GaussianProcessConfig(
        lookback=lookback,
        periods=tuple(
            float(YEAR_LENGTHS.get(period, period) if config.seasonal_periods else period)
            for period in usable_periods
        ),
        time_unit=time_unit,
        drift_unit=float(_DRIFT_RANGE * min(1, drift_evidence) / typical_length),
        weekday_counts=count_weekdays(config.seasonal_periods),
        moving_average_scales=(time_unit / 6, time_unit)
        if config.n_future <= _MAX_AVERAGED_COVARIATES
        else (),
    )


def set_binary_scales(network: GaussianProcess, future: np.ndarray) -> None:
    """Scale each two-valued column of `future` (rows, features) so that its values are 2 apart."""
    masked = np.ma.masked_invalid(future)
    lower, upper = masked.min(0), masked.max(0)
    is_binary = ((masked == lower) | (masked == upper)).all(0)
    network.binary_scales.copy_(torch.from_numpy((2 * is_binary / (upper - lower)).filled(0)))


def train_gaussian_process(network: GaussianProcess, stage: Stage) -> History:
    """Train the hyperparameters in place, on windows that are shorter than those of a prediction."""
    config, lengths, is_shared = network.config, stage.lengths, stage.can_share_factor
    length = max(_TRAINING_LENGTH, 2 * max(network.process.periods, default=0), 2 * config.horizon)
    length = int(
        min(
            length,
            _MAX_TRAINING_LENGTH,
            np.quantile(lengths[lengths > 0], 0.9),
            network.lookback + config.horizon,
        )
    )
    lookback = max(1, length - config.horizon)
    last_origins = np.where(lengths > 2, np.maximum(lengths - config.horizon, 1), 0)
    value_count = lengths.sum() * config.n_channels
    affordable = _MAX_SHARED_BATCH_SIZE if is_shared else (_TRAINING_LENGTH / length) ** _COST_EXPONENT
    batch_size = int(
        np.clip(
            min(affordable, 2 * value_count / length),
            1,
            _MAX_SHARED_BATCH_SIZE if is_shared else _MAX_BATCH_SIZE,
        )
    )
    horizon_count = float(value_count / max(config.horizon, 4))
    step_count = min(_STEP_COUNT, stage.training.resolve_budget(_STEP_COUNT, batch_size)[0])
    learning_rate = min(_MAX_LEARNING_RATE, _LEARNING_RATE_FACTOR * stage.training.learning_rate)
    # A CUDA graph cannot capture the factorization, and so few hyperparameters need no early stopping.
    run = replace(stage.run, cuda_graph=False, mixed_precision=False)
    return replace(stage, run=run, compute_validation_loss=None).train(
        "gaussian_process",
        network,
        lambda batch, targets, generator: network.compute_losses(
            batch, targets, is_shared, horizon_count, generator
        ),
        OptimizerConfig(step_count, learning_rate, weight_decay=0.0, warmup_fraction=0.01, n_checks=2),
        OriginRange(np.clip(last_origins, 1, lookback), last_origins, lengths),
        lookback,
        batch_size,
        _RECENCY,
    )
