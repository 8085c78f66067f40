"""The combination of the components' forecasts, and its quantile function."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from ltts._models.atm.component import Forecast
from ltts._models.atm.inputs import compute_bounds, compute_nonnegative_mean, get_last_observed


def bound_medians(medians: Tensor, history: Tensor) -> Tensor:
    """Clip the components' `medians` (batch, horizon, components), so that none can dominate their mean.

    The center is their median, with the last value as the tiebreaker. The radius is the window's range or, if
    larger, the center's distance from the last value.
    """
    last_values = get_last_observed(history).nan_to_num()[..., None]
    voters = (
        medians
        if medians.shape[-1] % 2
        else torch.cat([medians, last_values.expand(-1, medians.shape[1], 1)], -1)
    )
    center = voters.sort(-1).values[..., voters.shape[-1] // 2, None]
    lower, upper = compute_bounds(history, ~history.isnan())
    radius = torch.maximum((upper - lower)[..., None], (center - last_values).abs())
    return medians.clamp(center - radius, center + radius)


def average_medians(medians: Tensor, weights: Tensor, history: Tensor, relative_offset: float) -> Tensor:
    """Return the weighted mean of `medians` (batch, horizon, components).

    For a nonnegative window it is geometric, since a component that errs upward can be wrong by a large
    factor. An offset, relative to the window's mean, keeps a forecast of 0 from dominating.
    """
    offset = relative_offset * compute_nonnegative_mean(history)
    logarithms = (medians.clamp(min=0) / offset[..., None] + 1).log()
    geometric = offset * ((logarithms @ weights).exp() - 1) + medians.clamp(max=0) @ weights
    return geometric.where(offset > 0, medians @ weights)


def blend_forecasts(
    forecasts: Mapping[str, Forecast],
    weights: Mapping[str, float],
    history: Tensor,
    disagreement_offsets: Tensor,
    geometric_offset: float,
) -> Forecast:
    """Return the weighted mean of the medians, and that of the offsets that the components have.

    The variance between the medians widens the offsets, by `disagreement_offsets` per standard deviation.
    """
    if len(weights) == 1:
        return forecasts[next(iter(weights))]
    medians = bound_medians(torch.stack([forecasts[name].median for name in weights], -1), history)
    weight_vector = medians.new_tensor(list(weights.values()))
    median = average_medians(medians, weight_vector, history, geometric_offset)
    offsets = {name: each for name in weights if (each := forecasts[name].offsets) is not None}
    if not offsets:
        return Forecast(median)
    total_weight = sum(weights[name] for name in offsets)
    mean_offsets = torch.stack([weights[name] * offsets[name] for name in offsets]).sum(0) / total_weight
    variance = ((medians - median[..., None]).square() @ weight_vector)[..., None]
    squares = mean_offsets.square() + variance * disagreement_offsets.square()
    return Forecast(median, squares.sqrt() * disagreement_offsets.sign())


def interpolate_knots(knots: Tensor, knot_scores: Tensor, scores: Tensor) -> Tensor:
    """Return at `scores` the line through `knots` (..., knots) at `knot_scores`, extended at both ends."""
    fractions = (scores - knot_scores[:-1, None]) / knot_scores.diff()[:, None]
    segments = torch.arange(fractions.shape[0], device=scores.device)[:, None]
    fractions = torch.where((segments > 0) & (fractions < 0), 0.0, fractions)
    fractions = torch.where((segments < fractions.shape[0] - 1) & (fractions > 1), 1.0, fractions)
    return knots[..., :1] + knots.diff() @ fractions


def look_up_scores(scores: Tensor, quantile_levels: Tensor) -> Tensor:
    """Interpolate `scores`, whose entry i belongs to the level (i + 1) / (len(scores) + 1)."""
    positions = (quantile_levels * (len(scores) + 1) - 1).clamp(0, len(scores) - 1)
    indices = positions.long()
    return scores[indices].lerp(scores[(indices + 1).clamp(max=len(scores) - 1)], positions - indices)


def clip_to_median(quantiles: Tensor, levels: Sequence[float], median: Tensor) -> Tensor:
    """Return `quantiles` (batch, horizon, levels), each on its level's side of `median` (batch, horizon)."""
    signs = (quantiles.new_tensor(levels) - 0.5).sign()
    return quantiles.where((quantiles - median[..., None]) * signs > 0, median[..., None])


def clip_negative(forecasts: Tensor, is_nonnegative: Tensor) -> Tensor:
    """Return `forecasts` with 0 for the negative values where `is_nonnegative`."""
    return forecasts.masked_fill(is_nonnegative & (forecasts < 0), 0.0)
