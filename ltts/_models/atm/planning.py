"""The untrained network for a panel, and the trained network without the components that it does not need."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch

from ltts._data.panel import Panel
from ltts._models.atm.cold_start import MAX_REFERENCE_COUNT
from ltts._models.atm.component import ChannelPrior
from ltts._models.atm.config import (
    WEIGHT_NAMES,
    ATMConfig,
    DirectConfig,
    KnotHeadConfig,
    SafeguardConfig,
)
from ltts._models.atm.decoder.logarithm import compute_logarithm_gain
from ltts._models.atm.decoder.planning import plan_decoder
from ltts._models.atm.gaussian_process.fitting import MAX_HORIZON, plan_gaussian_process, set_binary_scales
from ltts._models.atm.inputs import compute_support
from ltts._models.atm.network import ATMNetwork
from ltts._models.atm.pretrained.network import plan_pretrained
from ltts._models.atm.seasonality import find_periods
from ltts._models.atm.stages import Stage
from ltts._models.atm.statistics import PanelStatistics, label_rows
from ltts._training.seeds import fork_seeded_rng

_PAPER_CHANNEL_GAIN = 1.0
_VALUES_PER_REFERENCE = 4


def plan_network(config: ATMConfig, panel: Panel, stage: Stage) -> ATMConfig:
    """Return `config` with the components that the fit asks for, each within `config.lookback`."""
    lengths, training = stage.budget_lengths, stage.training
    periods, components = find_periods(panel, lengths), training.components
    reference_count = min(len(lengths), MAX_REFERENCE_COUNT)
    value_count = max(SafeguardConfig.reference_value_count, _VALUES_PER_REFERENCE * reference_count)
    config = replace(
        config,
        safeguards=SafeguardConfig(
            periods=periods, reference_count=reference_count, reference_value_count=value_count
        ),
        blend=replace(config.blend, predicts_mean=training.loss == "mse"),
    )
    if training.pretrained is not None:
        pretrained = plan_pretrained(config, training.pretrained, lengths, stage.device)
        config = replace(config, pretrained=pretrained)
    if components == ("atm",):  # the paper's model: one linear head for all steps, and no other component
        return replace(
            config,
            direct=DirectConfig(lookback=config.lookback, linear=False, mlp=False, encoder=True),
            context_embedding=replace(config.context_embedding, channel_gain=_PAPER_CHANNEL_GAIN),
            knot_head=KnotHeadConfig(width=config.width, max_knot_count=config.horizon, blend_fraction=1.0),
        )
    # The direct branches give a future covariate one slope, so the other components make them redundant.
    is_redundant = (
        training.select_components and "atm" in components and config.n_future and not config.n_past
    )
    if {"linear", "mlp"} & {*components} and not is_redundant:
        direct = DirectConfig(
            lookback=config.lookback, linear="linear" in components, mlp="mlp" in components
        )
        config = replace(config, direct=direct)
    if "atm" in components:
        length, gain = int(np.quantile(lengths[lengths > 0], 0.9)), compute_logarithm_gain(panel, lengths)
        config = replace(config, decoder=plan_decoder(config, periods, length, gain))
    if "gaussian_process" in components and config.horizon <= MAX_HORIZON:
        config = replace(
            config, gaussian_process=plan_gaussian_process(config, periods, lengths, stage.can_share_factor)
        )
    elif "gaussian_process" in components and not training.select_components:
        raise ValueError(
            f"The Gaussian process takes a horizon of at most {MAX_HORIZON}; got {config.horizon}. "
            "Remove it from components."
        )
    return config


def shorten_lookback(config: ATMConfig) -> ATMConfig:
    """Return `config` with the longest lookback of its components."""
    parts = config.direct, config.decoder, config.gaussian_process, config.pretrained
    return replace(config, lookback=max(part.lookback for part in parts if part))


@torch.no_grad()
def initialize_network(
    config: ATMConfig, panel: Panel, lengths: np.ndarray, statistics: PanelStatistics, seed: int
) -> ATMNetwork:
    """Return a network with random weights, and the statistics of the series' first `lengths` rows."""
    with fork_seeded_rng(seed):
        network = ATMNetwork(config)
    for module in network.modules():
        if isinstance(module, ChannelPrior):
            module.set_statistics(statistics)
    _, is_training = label_rows(panel, lengths)
    past, future = panel.past[is_training], panel.future[is_training]
    if network.safeguards and network.cold_start:
        network.safeguards.set_covariate_bounds(torch.from_numpy(past), torch.from_numpy(future))
        network.cold_start.set_references(panel, lengths, statistics.channel_means)
    if network.gaussian_process and config.n_future:
        set_binary_scales(network.gaussian_process, future)
    if network.decoder:
        network.decoder.features.future_gains.copy_(
            compute_support(torch.from_numpy(future).T.nan_to_num(), config.scaling)
        )
    if network.direct:
        network.direct.channel_means.copy_(torch.from_numpy(statistics.channel_means))
        network.direct.channel_scales.copy_(torch.from_numpy(statistics.channel_scales))
    return network


def prune_network(network: ATMNetwork, weights: Mapping[str, float], keep_lookback: bool) -> ATMNetwork:
    """Return a copy of `network` with `weights`, and without the components that have none.

    The decoder stays in any case, since its encoder gives the patches.
    """
    config, direct = network.config, network.config.direct
    if direct and not direct.encoder:
        direct = replace(direct, mlp="mlp" in weights) if {"linear", "mlp"} & set(weights) else None
    config = replace(
        config,
        direct=direct,
        gaussian_process=config.gaussian_process if "gaussian_process" in weights else None,
        pretrained=config.pretrained if "pretrained" in weights else None,
        blend=replace(config.blend, weights=tuple(weights.get(name, 0.0) for name in WEIGHT_NAMES)),
    )
    with fork_seeded_rng(0):
        pruned = ATMNetwork(config if keep_lookback else shorten_lookback(config))
    pruned.load_state_dict(network.state_dict(), strict=False)
    return pruned.to(network.scores.device).eval()
