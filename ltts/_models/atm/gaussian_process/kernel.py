"""The covariance function: stationary kernels of time, and kernels of the future covariates."""

import math
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from ltts._models.atm.config import GaussianProcessConfig
from ltts._models.atm.gaussian_process.hyperparameters import Hyperparameters
from ltts._models.atm.inputs import compute_weighted_mean, mark_observed

_MISSING_VARIANCE = 1e12  # the noise of a missing row, which decouples it from the others


def make_toeplitz(values: Tensor) -> Tensor:
    """Return the symmetric matrix whose entry (i, j) is `values[|i - j|]`."""
    return torch.cat([values[1:].flip(0), values]).unfold(0, len(values), 1).flip(0)


def compute_time_kernels(
    config: GaussianProcessConfig, theta: Hyperparameters, length: int
) -> tuple[Tensor, Tensor]:
    """Return, by lag, the kernel of time alone and the factor of the covariates' RBF kernel."""
    lags = torch.arange(length, dtype=torch.float64, device=theta["noise_variance"].device)
    matern_distances = math.sqrt(3) * lags / theta["matern_scales"][:, None]
    kernel = (
        config.constant_variance
        + theta["exponential_variances"] @ (-lags / theta["exponential_scales"][:, None]).exp()
        + theta["matern_variances"] @ ((1 + matern_distances) * (-matern_distances).exp())
    )
    short_decay, long_decay = (-lags / theta["decay_scales"][:, None]).exp()
    slow_variance, seasonal_variance, fast_variance = theta["rbf_variances"]
    factor = slow_variance * long_decay + fast_variance * short_decay
    if config.periods:
        sines = torch.stack([(math.pi / period * lags).sin().abs() for period in config.periods])
        smooth_widths, rough_widths = theta["periodic_widths"].view(2, -1, 1)
        distances = torch.cat([2 * (sines / smooth_widths).square(), sines / rough_widths])
        kernel = (
            kernel
            + theta["periodic_variances"] @ (-distances - lags / theta["periodic_scales"][:, None]).exp()
        )
        periodic = (-2 * (sines[0] / theta["local_periodic_width"]).square()).exp()
        kernel = kernel + theta["local_periodic_variance"] * periodic * short_decay
        factor = factor + seasonal_variance * periodic * long_decay
        if len(config.periods) == 2:  # the shorter cycle's shape changes over the longer cycle
            distance = 2 * (sines / theta["product_widths"][:, None]).square().sum(0)
            decay = lags / theta["periodic_scales"][1]
            kernel = kernel + theta["product_variance"] * (-distance - decay).exp()
    return kernel, factor


def compute_covariance(
    config: GaussianProcessConfig,
    theta: Hyperparameters,
    is_missing: Tensor,
    covariates: tuple[Tensor, Tensor] | None,
) -> Tensor:
    """Return the covariance (batch, rows, rows) for `is_missing` (batch, rows), with the noise.

    `covariates` holds the features (batch, rows, features), and their gains (batch, 1, features) in the RBF
    kernel. It is None without future covariates.
    """
    kernel, factor = compute_time_kernels(config, theta, is_missing.shape[1])
    noise = config.min_noise_variance + theta["noise_variance"]
    if covariates is None:
        covariance = make_toeplitz(kernel).repeat(is_missing.shape[0], 1, 1)
    else:
        features, gains = covariates
        # The projection lets different features stand for one another, such as a holiday and a Sunday.
        points = torch.cat(
            [
                features * (gains * theta["rbf_weights"]),
                features @ (config.projection_gain * gains * theta["projection"]).mT,
            ],
            -1,
        )
        half_norms = -0.5 * points.square().sum(-1, keepdim=True)
        ones = torch.ones_like(half_norms)
        rbf = (
            torch.cat([points, half_norms, ones], -1) @ torch.cat([points, ones, half_norms], -1).mT
        ).exp_()
        weighted = features * theta["linear_weights"]
        covariance = torch.addcmul(make_toeplitz(kernel), rbf, make_toeplitz(factor)).baddbmm_(
            weighted, weighted.mT
        )
        log_ratios = features[..., : len(theta["noise_slopes"])] @ (
            config.noise_slope_gain * theta["noise_slopes"]
        )
        noise = noise * log_ratios.clamp(-config.max_log_noise_ratio, config.max_log_noise_ratio).exp()
    covariance.diagonal(dim1=1, dim2=2).add_(noise + is_missing.double() * _MISSING_VARIANCE)
    return covariance


def factorize_shared_covariance(config: GaussianProcessConfig, theta: Hyperparameters, length: int) -> Tensor:
    """Return the Cholesky factor for `length` rows without gaps or covariates. It must not be modified."""
    kernel, _ = compute_time_kernels(config, theta, length)
    column = kernel + F.pad(config.min_noise_variance + theta["noise_variance"], (0, length - 1))
    if column.is_cpu and not column.requires_grad:
        return _factorize_cached(column.numpy().tobytes())
    return torch.linalg.cholesky_ex(make_toeplitz(column)).L


@lru_cache(maxsize=2)
def _factorize_cached(column: bytes) -> Tensor:
    """Successive forecasts from full windows have the same factor, which is most of their time."""
    values = torch.frombuffer(bytearray(column), dtype=torch.float64)
    return torch.linalg.cholesky_ex(make_toeplitz(values)).L


def compute_covariate_features(
    config: GaussianProcessConfig, future: Tensor, is_context: Tensor, binary_scales: Tensor
) -> tuple[Tensor, Tensor]:
    """Return `future` (batch, covariates, rows) centered on the context, and standardized with its averages.

    A binary covariate is multiplied by its entry in `binary_scales` instead of being standardized.
    """
    observed = mark_observed(future)
    weights = observed * is_context[:, None]
    centered = (future - compute_weighted_mean(future.nan_to_num(), weights)).nan_to_num()
    inverse_stds = (
        compute_weighted_mean(centered.square(), weights) + config.covariate_variance_floor
    ).rsqrt()
    standardized = centered * torch.where(binary_scales[:, None] > 0, binary_scales[:, None], inverse_stds)
    features = [standardized]
    for scale in config.moving_average_scales:
        length = math.ceil(4 * scale)
        taps = (torch.arange(length, device=future.device) / scale).softmax(0)
        features.append((F.pad(standardized, (length - 1, 0)).unfold(2, length, 1) * taps).sum(-1))
    return centered, torch.cat(features, 1)
