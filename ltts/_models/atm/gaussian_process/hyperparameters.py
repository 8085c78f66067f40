"""The hyperparameters of the Gaussian process: their initial values, and a normal prior around those."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

from ltts._models.atm.config import ATMConfig, GaussianProcessConfig

Hyperparameters = dict[str, Tensor]

# The prior's standard deviations, where they are not 1. The variances differ between data sets by orders of
# magnitude, and the others below overfit a short series.
_PRIOR_STDS = {
    2.0: (
        "noise_variance",
        "exponential_variances",
        "matern_variances",
        "periodic_variances",
        "periodic_widths",
        "periodic_scales",
        "local_periodic_variance",
        "product_variance",
        "prior_scale",
        "drift",
    ),
    0.5: ("rbf_weights", "projection", "noise_slopes", "mean_slopes", "quantile_gaps", "spread_growth"),
}
# A short series understates the slow changes, so their variances get this narrower prior against a decrease.
_SLOW_VARIANCE_STD = 0.7


def _list_initial_values(
    config: ATMConfig, process: GaussianProcessConfig
) -> tuple[dict[str, list[float]], dict[str, list[float]]]:
    """Return the initial values of the positive hyperparameters, and of the unconstrained ones."""
    periods, time_unit, covariate_count = process.periods, process.time_unit, config.n_future
    derived_count = covariate_count * len(process.moving_average_scales) + 2 * any(process.weekday_counts)
    weights = [1.0] * covariate_count + [0.35] * derived_count if covariate_count else []
    logits = [math.log(level / (1 - level)) for level in config.blend.quantile_levels]
    positive = {
        "noise_variance": [0.1],
        "exponential_variances": [0.1, 1.0],
        "exponential_scales": [time_unit / 2, 30 * time_unit],
        "matern_variances": [0.03, 0.3],
        "matern_scales": [time_unit, 15 * time_unit],
        "periodic_variances": [0.2] * len(periods) + [0.1] * len(periods),
        "periodic_widths": [0.7] * len(periods) + [min(0.5, 6 / period) for period in periods],
        "periodic_scales": [15 * period for period in periods] * 2,
        "local_periodic_variance": [0.05],
        "local_periodic_width": [0.7],
        "product_variance": [0.05],
        "product_widths": [0.7, 0.7],
        "decay_scales": [3 * time_unit, 200 * time_unit],
        "rbf_variances": [0.2, 0.1, 0.05],
        "linear_weights": [0.3 * weight / covariate_count**0.5 for weight in weights],
        "rbf_weights": [0.5 * weight / covariate_count**0.5 for weight in weights],
        "asinh_scale": [4.0],
        "volatility_time_scale": [max(30.0, 4 * time_unit)],
        "prior_count": [1.0],
        "prior_scale": [1.0],
        "quantile_gaps": [0.7 * (upper - lower) for lower, upper in pairwise(logits)],
    }
    unconstrained = {
        "projection": [0.3] * len(weights),
        "noise_slopes": [0.0] * covariate_count,
        "mean_slopes": [0.0] * covariate_count,
        "drift": [0.0],
        "box_cox_logit": [0.55],  # an exponent of 0.5
        "spread_growth": [0.0],
    }
    return positive, unconstrained


class HyperparameterVector(nn.Module):
    """Holds all hyperparameters in one tensor, the positive ones as logarithms."""

    initial_values: Tensor
    prior_stds: Tensor  # (2, values): for a value below its initial value, and for one above it

    def __init__(self, config: ATMConfig, process: GaussianProcessConfig) -> None:
        super().__init__()
        positive, unconstrained = _list_initial_values(config, process)
        self.sizes = {name: len(values) for name, values in (positive | unconstrained).items()}
        logarithms = [math.log(value) for values in positive.values() for value in values]
        self.positive_count = len(logarithms)
        others = [value for values in unconstrained.values() for value in values]
        initial_values = torch.tensor(logarithms + others, dtype=torch.float64)
        self.values = nn.Parameter(initial_values.clone())
        self.register_buffer("initial_values", initial_values, persistent=False)
        self.register_buffer("prior_stds", self._make_prior_stds(), persistent=False)

    def forward(self) -> Hyperparameters:
        values = torch.cat([self.values[: self.positive_count].exp(), self.values[self.positive_count :]])
        return self._split_by_name(values)

    def compute_penalty(self) -> Tensor:
        """Return the sum of the squared distances from the initial values, in prior standard deviations."""
        distances = self.values - self.initial_values
        lower_stds, upper_stds = self.prior_stds
        return (distances / torch.where(distances < 0, lower_stds, upper_stds)).square().sum()

    def _make_prior_stds(self) -> Tensor:
        stds = torch.ones(2, len(self.values))
        views = self._split_by_name(stds)
        for std, names in _PRIOR_STDS.items():
            for name in names:
                views[name].fill_(std)
        for name in "exponential_variances", "matern_variances":
            views[name][0, -1] = _SLOW_VARIANCE_STD
        return stds

    def _split_by_name(self, values: Tensor) -> Hyperparameters:
        return dict(zip(self.sizes, values.split(list(self.sizes.values()), -1), strict=True))
