"""The configs of an ATM network and of its training.

`ATMConfig` holds every constant that a prediction reads, and is stored in the model file. A changed default
therefore applies to new fits only.
"""

from dataclasses import dataclass
from typing import Literal

COMPONENT_NAMES = ("linear", "mlp", "atm", "gaussian_process")
WEIGHT_NAMES = (*COMPONENT_NAMES, "pretrained")


@dataclass(frozen=True, kw_only=True)
class InputScalingConfig:
    """The standardization of the windows."""

    clip_limit: float = 8.0  # in standard deviations, for the inputs of nonlinear layers
    half_support_count: float = 8.0  # a covariate that varies on so few rows gets half its nonlinear effect
    constant_tolerance: float = 1e-13  # a window is constant if its std is at most this fraction of |loc|


@dataclass(frozen=True, kw_only=True)
class LinearBranchConfig:
    """The lag features, which the linear and the MLP branch share."""

    exact_lag_count: int = 256  # the latest steps, which are never pooled
    pooled_lag_count: int = 256  # older steps are average-pooled to at most this many features
    max_past_lag_count: int = 256  # summed over all past covariates
    past_lag_horizons: int = 2  # the longest lag of a past covariate, in horizons

    @property
    def max_lag_count(self) -> int:
        """The largest number of features for the target's lags."""
        return self.exact_lag_count + self.pooled_lag_count


@dataclass(frozen=True, kw_only=True)
class ContextEmbeddingConfig:
    """The embedding of a window's channel, phase and static covariates."""

    channel_gain: float = 10.0  # raises the effective learning rate of the channel embedding
    harmonic_count: int = 2  # of the shortest seasonal period


@dataclass(frozen=True, kw_only=True)
class MLPBranchConfig:
    """The MLP branch."""

    width: int = 256
    decoder_width: int = 16  # of the decoder for future covariates
    hidden_gain: float = 0.15  # lowers the effective learning rate of the heads
    statistics_gain: float = 2.0  # a window statistic enters as gain * log(statistic + offset)
    statistics_offset: float = 0.01


@dataclass(frozen=True, kw_only=True)
class TimeTokenizerConfig:
    """The Time Tokenizer."""

    level_count: int = 3
    width: int = 16
    radius: int = 1  # p of eqs. 4 and 5
    boundary_threshold: float = 0.5  # in standard deviations above the window's mean score
    inverse_temperature: float = 2.0  # of the boundary logits

    @property
    def coarsest_stride(self) -> int:
        """The number of positions in one position of the coarsest level."""
        return 2 ** (self.level_count - 1)


@dataclass(frozen=True, kw_only=True)
class ATMEncoderConfig:
    """The ATM encoder, apart from `ATMConfig.width` and the ablation switches."""

    max_position_count: int = 12
    attention_head_width: int = 16
    tokenizer: TimeTokenizerConfig = TimeTokenizerConfig()
    query_count: int = 4  # of the Semantic Extractor
    max_query_score: float = 15.0  # keeps exp finite without a maximum per patch
    expert_count: int = 4  # without the shared expert
    routed_expert_count: int = 2  # per position
    expert_width_fraction: float = 0.5  # an expert's hidden width, as a fraction of the encoder's width
    cluster_similarity: float = 0.9  # r of eq. 7


@dataclass(frozen=True, kw_only=True)
class KnotHeadConfig:
    """The piecewise linear head on the ATM encoder."""

    width: int = 8  # features per position
    max_knot_count: int = 16  # one output per step would overfit
    output_gain: float = 0.25
    blend_fraction: float = 0.25  # its weight in the correction; the MLP branch has the rest


@dataclass(frozen=True, kw_only=True)
class DirectConfig:
    """The parts of the direct network, which maps a window to all steps of the horizon at once."""

    lookback: int
    linear: bool = True
    mlp: bool = True
    encoder: bool = False  # the ATM encoder with the knot head
    quantile_head: bool = False
    quantile_margin: float = 0.1  # the fraction of the head's interval that is added to each side


@dataclass(frozen=True, kw_only=True)
class DecoderConfig:
    """The per-step decoder. A lag counts steps before the forecast step."""

    lookback: int
    encoder_lookback: int
    scaling_length: int  # the latest steps, which give a window's loc and scale
    seasonal_lags: tuple[tuple[int, int], ...]  # (period, lag); reduced by whole periods to reach the window
    lag_years: tuple[int, ...]  # of the last seasonal lags, which are about whole years; ascending
    covariate_lag_indices: tuple[int, ...]  # the seasonal lags at which future covariates are read too
    pooled_ranges: tuple[tuple[int, int], ...]  # (start, stop) in steps before the origin
    period: int  # of the window's seasonal profile and seasonal differences; 1 if there is none
    moving_average_lengths: tuple[int, ...]  # of the future covariates
    calendar_gains: tuple[float, ...]  # of each calendar period's harmonics
    weekday_counts: tuple[int, ...]  # of each calendar period that is a week, and 0 for the others
    log_offset: float | None = None  # relative to a window's mean; None if the target takes no logarithm
    harmonic_count: int = 3
    median_lag_count: int = 5
    width: int = 64
    layer_count: int = 2
    older_weight: float = 1e-3  # of the steps before `scaling_length` in the loc and the scale
    window_variance_fraction: float = 0.1  # the weight of the whole window's variance in the scale
    winsorization_limit: float = 3.0  # in mean absolute deviations, for the loc and the scale
    winsorization_round_count: int = 2
    asinh_scale: float = 2.0
    output_limit: float = 6.0  # of the argument of sinh
    statistics_offset: float = 0.02
    level_distances: tuple[float, float] = (1.0, 3.0)  # in standard deviations: a weight of 1, and of 0
    head_gain: float = 0.3
    gate_gain: float = 0.1
    naive_weight: float = 0.25  # of the seasonal lags' mean and of the last value in the initial forecast
    initial_spread: float = 0.35  # the distance between quantiles per unit of logit


@dataclass(frozen=True, kw_only=True)
class GaussianProcessConfig:
    """The Gaussian process."""

    lookback: int
    periods: tuple[float, ...]  # in steps; a year need not be a whole number
    weekday_counts: tuple[int, ...]  # of each calendar period that is a week, and 0 for the others
    moving_average_scales: tuple[float, ...]  # the time constants of the covariates' averages, in steps
    time_unit: float  # of the kernels' initial length scales, in steps
    drift_unit: float  # of the learned drift, in typical standard deviations per step
    constant_variance: float = 100.0  # large and fixed, so that the window's mean is not a forecast
    min_noise_variance: float = 1e-6
    covariate_variance_floor: float = 0.05  # relative to a covariate's variance in training
    projection_gain: float = 0.15  # lowers the effective learning rate of the projection
    mean_slope_gain: float = 0.07  # the same for the covariates' slopes in the prior mean
    noise_slope_gain: float = 0.25  # and in the logarithm of the noise
    max_log_noise_ratio: float = 6.0
    box_cox_offset: float = 0.05  # relative to the window's mean
    min_box_cox_exponent: float = -1.0
    min_absolute_exponent: float = 1e-3  # since the exponent is a divisor
    tail_exponent_gain: float = 4.0  # maps a negative exponent to that above the window's maximum
    output_limit: float = 5.0  # of the argument of sinh, and of the logarithm of the inverse Box-Cox


@dataclass(frozen=True, kw_only=True)
class PretrainedConfig:
    """A Chronos-2 model, whose weights are not stored."""

    name: str  # on the Hugging Face Hub, or a directory
    revision: str  # the commit, or the checksum of the directory's files
    lookback: int


@dataclass(frozen=True, kw_only=True)
class SafeguardConfig:
    """The treatment of outliers, signs, intermittent demand and empty windows."""

    periods: tuple[int, ...] = ()  # an extreme value that recurs after one of these is not an outlier
    reference_count: int = 1  # training series that an empty window is compared with
    reference_value_count: int = 64  # values per channel, sampled from those series
    reference_temperature: float = 0.25  # of the softmax over squared distances of static covariates
    sentinels: tuple[float, ...] = (999.0, 9999.0, 99999.0, 999999.0)  # in absolute value
    max_outlier_count: int = 2  # on each side of a window
    min_observed_count: int = 16  # for a window to have outliers
    outlier_distance: float = 8.0  # in ranges of the other values
    event_threshold: float = 3.0  # a covariate so many standard deviations out explains an extreme value
    max_log_effect: float = 3.0  # of the covariates' effect that the series share
    trend_length: int = 12  # the fewest steps of a steady decline
    trend_correlation: float = 0.95
    sparse_fraction: float = 0.5  # of zeros, above which `statistic="auto"` is the mean
    max_rounded_median: float = 20.0  # of a window of integers; above it, rounding gains nothing


@dataclass(frozen=True, kw_only=True)
class BlendConfig:
    """The combination of the components, and the quantiles of the result."""

    weights: tuple[float, ...] = (0.0, 1.0, 0.0, 0.0, 0.0)  # in the order of `WEIGHT_NAMES`
    quantile_levels: tuple[float, ...] = (0.01, 0.05, *(i / 10 for i in range(1, 10)), 0.95, 0.99)
    score_count: int = 1999  # calibrated quantile levels; 0 if the model has no quantiles
    geometric_offset: float = 0.2  # relative to a window's mean, in the geometric mean of the medians
    disagreement_gain: float = 0.55  # turns a level's logit into about its standard normal quantile
    mean_level_count: int = 100  # quantiles whose average is the mean
    copula_coefficients: tuple[float, ...] = (0.0, -0.5, 0.5, 0.8, 0.95, 1.0)  # of its autoregressions
    predicts_mean: bool = False  # for every window under `statistic="auto"`


@dataclass(frozen=True, kw_only=True)
class ATMConfig:
    """The dimensions of the data, and each part's config. A part whose config is None does not exist."""

    lookback: int  # the longest of the components'
    horizon: int
    n_channels: int = 1
    seasonal_periods: tuple[int, ...] = ()  # of the calendar, in steps, shortest first
    n_past: int = 0
    n_future: int = 0
    n_static: int = 0
    width: int = 32  # of the ATM encoder
    tokenizer: bool = True
    extractor: bool = True
    direct: DirectConfig | None = None
    decoder: DecoderConfig | None = None
    gaussian_process: GaussianProcessConfig | None = None
    pretrained: PretrainedConfig | None = None
    safeguards: SafeguardConfig | None = None
    blend: BlendConfig = BlendConfig()
    scaling: InputScalingConfig = InputScalingConfig()
    linear: LinearBranchConfig = LinearBranchConfig()
    context_embedding: ContextEmbeddingConfig = ContextEmbeddingConfig()
    mlp: MLPBranchConfig = MLPBranchConfig()
    encoder: ATMEncoderConfig = ATMEncoderConfig()
    knot_head: KnotHeadConfig = KnotHeadConfig()


@dataclass(frozen=True, kw_only=True)
class TrainingConfig:
    """The settings of a fit that no prediction reads. A model file does not store them."""

    components: tuple[str, ...] = COMPONENT_NAMES
    pretrained: str | None = None
    select_components: bool = True  # if True, a component that does not help is dropped
    search_lookback: bool = False  # if True, `ATMConfig.lookback` is the upper bound of the search
    loss: Literal["spectral", "l1", "mse", "smape"] = "spectral"
    str_weight: float = 0.01
    max_steps: int | Literal["auto"] = "auto"
    batch_size: int | Literal["auto"] = "auto"
    learning_rate: float = 0.005
    device: str = "auto"

    def resolve_budget(self, step_count: float, batch_size: int) -> tuple[int, int]:
        """Return the step count and the batch size. The arguments are the values for "auto"."""
        return (
            round(step_count) if self.max_steps == "auto" else self.max_steps,
            batch_size if self.batch_size == "auto" else self.batch_size,
        )
