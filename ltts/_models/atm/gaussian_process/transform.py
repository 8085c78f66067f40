"""A monotone transform of the target, under which a Gaussian process fits it better."""

import torch
from torch import Tensor

from ltts._models.atm.config import GaussianProcessConfig
from ltts._models.atm.gaussian_process.hyperparameters import Hyperparameters
from ltts._models.atm.inputs import compute_weighted_mean


def compute_median(x: Tensor, is_included: Tensor) -> Tensor:
    """Return the lower median (batch, 1) of `x` where `is_included`, or 0 if nothing is."""
    counts = is_included.sum(1, keepdim=True)
    medians = x.where(is_included, torch.inf).sort(1).values.gather(1, (counts - 1).clamp(min=0) // 2)
    return medians.where(counts > 0, 0.0)


class TargetTransform:
    """Box-Cox for a nonnegative window, then asinh around its median. Both parameters are learned.

    `values` (batch, rows) holds the transformed windows, with 0 where missing. They are in units of
    `prior_std` (batch, 1) near the window's mean.
    """

    def __init__(
        self,
        config: GaussianProcessConfig,
        theta: Hyperparameters,
        y: Tensor,
        is_nonnegative: Tensor,
        prior_std: Tensor,
    ) -> None:
        is_observed, y = ~y.isnan(), y.nan_to_num()
        self.config, self.is_nonnegative, observed = config, is_nonnegative, is_observed.double()
        exponent = 1 - (1 - config.min_box_cox_exponent) * (-2 * theta["box_cox_logit"]).sigmoid()
        is_near_zero = exponent.abs() < config.min_absolute_exponent
        self.exponent = exponent + 2 * config.min_absolute_exponent * is_near_zero
        magnitude = compute_weighted_mean(y.abs(), observed)
        self.magnitude = magnitude.where(magnitude > 0, prior_std.where(prior_std > 0, 1.0))
        self.unit = (prior_std / self.magnitude).clamp(min=1e-12)
        relative = y / self.magnitude
        self.logarithms = (relative.clamp(min=0) + config.box_cox_offset).log()
        powers = (self.exponent * self.logarithms).exp()
        box_cox = torch.where(is_nonnegative, (powers - 1) / self.exponent, relative) / self.unit
        self.median = compute_median(box_cox, is_observed)
        self.deviations = (box_cox - self.median) * observed
        self.asinh_scale = theta["asinh_scale"] * (
            compute_weighted_mean(self.deviations.detach().abs(), observed) + 1e-3
        )
        self.values = (self.deviations / self.asinh_scale).asinh() * self.asinh_scale
        self.is_positive = is_nonnegative & ((y > 0) | ~is_observed).all(1, keepdim=True)

    def compute_likelihood_terms(self) -> tuple[Tensor, Tensor]:
        """Return `values` and the logarithms of the transform's slopes. Only the exponent gets a gradient.

        A window with zeros gives no gradient, since its likelihood grows as tied values are spread apart.
        """
        scale = self.asinh_scale.detach()
        ratios = self.deviations / scale
        log_slopes = (self.exponent - 1) * self.logarithms - ratios.square().log1p() / 2
        values = torch.where(self.is_positive, ratios.asinh() * scale, self.values.detach())
        return values, log_slopes * self.is_positive

    def invert(self, x: Tensor) -> Tensor:
        """Map `x` (batch, values) to the user's units. Both inverses are bounded, so they cannot diverge."""
        limit = self.config.output_limit
        box_cox = (
            (x / self.asinh_scale).clamp(-limit, limit).sinh() * self.asinh_scale + self.median
        ) * self.unit
        logarithm = self._invert_box_cox(box_cox)
        nonnegative = (logarithm.clamp(max=2 * limit).exp() - self.config.box_cox_offset).clamp(min=0)
        return torch.where(self.is_nonnegative, nonnegative, box_cox) * self.magnitude

    def _invert_box_cox(self, x: Tensor) -> Tensor:
        """Return the logarithm of the inverse.

        A negative exponent gives it a pole, so above the window's maximum it continues with a positive one.
        """
        max_logarithm = self.logarithms.amax(1, keepdim=True)
        max_power = (self.exponent * max_logarithm).exp()
        excess = (x - (max_power - 1) / self.exponent).clamp(min=0)
        tail_exponent = torch.maximum(self.exponent, -self.config.tail_exponent_gain * self.exponent)
        logarithm = ((x - excess) * self.exponent + 1).clamp(min=1e-12).log() / self.exponent
        return logarithm + (excess / max_power * tail_exponent + 1).log() / tail_exponent
