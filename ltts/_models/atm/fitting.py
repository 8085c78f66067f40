"""The fit of the whole model: train the components, weigh them, and calibrate the quantiles of their blend.

Without validation rows from the user, the latest rows of each series serve as such during a first stage. A
second stage then continues on all rows, so the final weights have seen the latest ones.
"""

import copy
from dataclasses import replace

import numpy as np

from ltts._data.panel import Panel
from ltts._models.atm.calibration import calibrate_quantiles
from ltts._models.atm.component import Forecast
from ltts._models.atm.config import ATMConfig, SafeguardConfig, TrainingConfig
from ltts._models.atm.copula import fit_copula
from ltts._models.atm.decoder.fitting import train_decoder
from ltts._models.atm.direct.fitting import refit_linear_branch, search_linear_branch, train_direct_network
from ltts._models.atm.gaussian_process.fitting import can_share_factor, train_gaussian_process
from ltts._models.atm.memory import check_training_memory
from ltts._models.atm.network import ATMNetwork
from ltts._models.atm.planning import initialize_network, plan_network, prune_network, shorten_lookback
from ltts._models.atm.shared_effects import SharedEffects
from ltts._models.atm.stages import Stage
from ltts._models.atm.statistics import PanelStatistics, compute_panel_statistics, mask_outliers
from ltts._models.atm.validation import (
    ValidationSet,
    compute_holdout_starts,
    get_min_train_length,
    sample_validation_set,
)
from ltts._models.atm.weighting import compute_data_sufficiency, select_weights
from ltts._models.atm.windows import WindowReader
from ltts._training.devices import resolve_device
from ltts._training.distributed import broadcast_object
from ltts._training.loop import History
from ltts._training.trainer import RunConfig

_MAX_LINEAR_EXCESS = 1.15  # if the linear branch is so much worse than another component, the MLP is skipped


def fit_network(
    config: ATMConfig, panel: Panel, train_lengths: np.ndarray, training: TrainingConfig, run: RunConfig
) -> tuple[ATMNetwork, History]:
    """Train a new network on the first `train_lengths` rows of each series. Later rows are for validation."""
    _check_fit(config, train_lengths, training)
    panel, effects = mask_outliers(panel, train_lengths, config), SharedEffects(config, SafeguardConfig())
    effects.fit(panel, train_lengths)
    panel = effects.remove_effects(panel)
    stage, statistics = _make_stage(config, panel, train_lengths, training, run)
    has_validation_rows = bool((train_lengths < panel.lengths).any())
    starts = train_lengths if has_validation_rows else compute_holdout_starts(train_lengths, config.horizon)
    first_stage, second_stage = (stage, None) if has_validation_rows else stage.split(starts)
    network = _build_network(config, panel, statistics, first_stage)
    network.shared_effects = effects
    validation = sample_validation_set(network.to(stage.device), stage, starts, panel.lengths)
    if has_validation_rows:
        first_stage = replace(first_stage, compute_validation_loss=validation.compute_loss)
    history, forecasts = _train_and_validate(network, first_stage, validation)
    weights = broadcast_object(
        select_weights(forecasts, validation, compute_data_sufficiency(config, train_lengths))
    )
    network = prune_network(network, weights, keep_lookback=not training.search_lookback)
    _calibrate_blend(
        network, network.blend_forecasts(forecasts, validation.batch), validation, second_stage is not None
    )
    if second_stage:
        if network.direct and network.direct.direct.linear:
            refit_linear_branch(network.direct, second_stage)
        history += _train_components(network, second_stage)
    return network, history


def continue_fit(
    fitted: ATMNetwork, panel: Panel, train_lengths: np.ndarray, training: TrainingConfig, run: RunConfig
) -> tuple[ATMNetwork, History]:
    """Train a copy of `fitted` further. With validation rows, stop early and calibrate again."""
    _check_fit(fitted.config, train_lengths, training)
    panel = mask_outliers(panel, train_lengths, fitted.config)
    panel = fitted.shared_effects.remove_effects(panel) if fitted.shared_effects else panel
    stage, _ = _make_stage(fitted.config, panel, train_lengths, training, run)
    network = copy.deepcopy(fitted).to(stage.device)
    if (train_lengths == panel.lengths).all():
        return network, _train_components(network, stage)
    validation = sample_validation_set(network, stage, train_lengths, panel.lengths)
    history = _train_components(network, replace(stage, compute_validation_loss=validation.compute_loss))
    if len(network.scores):
        forecasts = validation.compute_forecasts(network.run_components)
        _calibrate_blend(network, network.blend_forecasts(forecasts, validation.batch), validation, False)
    return network, history


def _check_fit(config: ATMConfig, train_lengths: np.ndarray, training: TrainingConfig) -> None:
    if train_lengths.max() < (min_length := get_min_train_length(config.horizon)):
        raise ValueError(
            f"horizon={config.horizon} needs a series of at least {min_length} rows to train on, but the "
            f"longest has {train_lengths.max()} sample(s). Pass a longer series or lower horizon."
        )
    check_training_memory(config, training, resolve_device(training.device))


def _make_stage(
    config: ATMConfig, panel: Panel, train_lengths: np.ndarray, training: TrainingConfig, run: RunConfig
) -> tuple[Stage, PanelStatistics]:
    """Return a stage with all training rows and the whole step budget, and the statistics of those rows."""
    statistics = compute_panel_statistics(panel, train_lengths, config)
    stage = Stage(
        reader=WindowReader(panel, config, resolve_device(training.device)),
        loss_scales=statistics.loss_scales,
        lengths=train_lengths,
        budget_lengths=train_lengths,
        can_share_factor=can_share_factor(config, panel),
        training=training,
        run=run,
    )
    return stage, statistics


def _build_network(config: ATMConfig, panel: Panel, statistics: PanelStatistics, stage: Stage) -> ATMNetwork:
    """Return an untrained network with its lookbacks selected and its linear branch fitted."""
    config, linear_branch = plan_network(config, panel, stage), None
    if config.direct and (config.direct.linear or stage.training.search_lookback):
        linear_branch = search_linear_branch(config, stage)
        config = replace(config, direct=replace(config.direct, lookback=linear_branch.config.lookback))
    config = shorten_lookback(config) if stage.training.search_lookback else config
    network = initialize_network(config, panel, stage.budget_lengths, statistics, stage.run.seed)
    if network.direct and network.direct.direct.linear and linear_branch:
        network.direct.linear = linear_branch
    return network


def _train_and_validate(
    network: ATMNetwork, stage: Stage, validation: ValidationSet
) -> tuple[History, dict[str, Forecast]]:
    """Train each component from its initial weights, and return its forecast for the validation windows."""
    history: History = []
    forecasts: dict[str, Forecast] = {}
    if network.gaussian_process:
        history += train_gaussian_process(network.gaussian_process, stage)
        forecasts |= validation.compute_forecasts(network.gaussian_process)
    if network.decoder:
        for decoder_stage in stage.split(stage.lengths) if stage.stop == 1 else [stage]:
            history += train_decoder(network.decoder, decoder_stage)
        forecasts |= validation.compute_forecasts(network.decoder)
    if direct := network.direct:
        is_promising = True
        if direct.direct.linear:
            forecasts["linear"] = validation.compute_forecasts(direct)["linear"]
            errors = {name: validation.compute_mean_error(forecast) for name, forecast in forecasts.items()}
            is_promising = broadcast_object(errors["linear"] <= _MAX_LINEAR_EXCESS * min(errors.values()))
        if is_promising or not stage.training.select_components:
            if direct.direct.linear and stage.stop == 1:
                refit_linear_branch(direct, stage)
            history += train_direct_network(direct, stage) if direct.mlp or direct.encoder else []
            forecasts |= validation.compute_forecasts(direct)
    if network.pretrained:
        forecasts |= validation.compute_forecasts(network.pretrained)
    return history, forecasts


def _calibrate_blend(
    network: ATMNetwork, forecast: Forecast, validation: ValidationSet, is_first_stage: bool
) -> None:
    calibrate_quantiles(network, forecast, validation, is_first_stage)
    fit_copula(network, forecast, validation)


def _train_components(network: ATMNetwork, stage: Stage) -> History:
    history: History = []
    if network.gaussian_process:
        history += train_gaussian_process(network.gaussian_process, stage)
    if network.decoder:  # even without a weight, since its encoder gives the patches
        history += train_decoder(network.decoder, stage)
    if network.direct and (network.direct.mlp or network.direct.encoder):
        history += train_direct_network(network.direct, stage)
    return history
