"""Every size and constant that a TimeLT prediction reads. A model file stores them."""

import math
from dataclasses import dataclass

MIN_BASELINE_CASES = 10


@dataclass(frozen=True, kw_only=True)
class EncoderConfig:
    """The multi-scale encoder and its head."""

    n_scales: int
    downsampling: str
    backbone: str | None
    width: int
    n_depthwise_filters: int
    n_attention_heads: int
    head_width: int
    n_backbone_layers: int = 2
    feedforward_ratio: int = 2  # of the transformer backbone
    kernel_sizes: tuple[int, int] = (9, 3)  # of the depthwise and the mixing convolution
    stride: int = 2  # of each of the two
    n_segments: int = 6  # steps that the backbone receives of each scale
    input_limit: float = 20.0  # keeps an outlier from dominating the batch statistics
    log_offset: float = 0.03  # added to the mean activations before their logarithm


@dataclass(frozen=True, kw_only=True)
class FeatureConfig:
    """The fixed features of the kernel head."""

    filter_strides: tuple[int, ...]  # one per scale
    n_filters: int  # per scale
    frame_length: int  # of the spectrum
    n_bands: int
    n_segments: int  # of the piecewise aggregate approximation
    n_quantiles: int  # of the values and their differences; 0 omits this feature group
    n_competitions: int  # sets of filters per scale that compete for the largest response; 0 omits them
    has_peakedness: bool
    n_taps: int = 9
    dilation: int = 2  # of every scale but the first
    n_dct_terms: int = 4
    n_tapers: int = 3
    std_offset: float = 1e-3  # added to a standard deviation before a division or a logarithm
    response_offset: float = 0.02  # added to a mean absolute response before its logarithm
    power_offset: float = 1e-7  # added to a band's power before its logarithm
    asinh_scale: float = 4.0  # values well below it stay linear
    n_differences: int = 2  # orders whose quantiles are computed
    n_competition_segments: int = 4
    competition_slope: float = 8.0  # of the ramp that replaces the argmax


@dataclass(frozen=True, kw_only=True)
class KernelConfig:
    """A kernel head."""

    n_support: int
    max_rank: int  # principal components of a feature group in which distances are computed
    is_updatable: bool
    inverse_length_scale: float = 1.5  # of the exponential kernel, in base 2
    distance_offset: float = 0.02  # added to a squared distance, whose root is ill-conditioned at 0


@dataclass(frozen=True, kw_only=True)
class ImputationConfig:
    """The imputation of the features that read a missing channel."""

    temperature: float = 0.25  # of the softmax over squared distances to the support cases
    noise: float = 1e-3  # variance of a feature, given its group's principal components


@dataclass(frozen=True, kw_only=True)
class NoveltyConfig:
    """The p-value of a case under the training distribution, and its effect on the probabilities."""

    max_rank: int = 16  # principal components of a feature group in which distances are computed
    distance_offset: float = 0.01  # added to a distance before its logarithm
    bandwidth: float = 0.15  # smooths the reference distribution, in units of its upper spread
    min_reliable_p_value: float = 0.005  # below it, the probabilities approach the uniform distribution


@dataclass(frozen=True, kw_only=True)
class BaselineConfig:
    """The comparison of a case with the baseline of its group."""

    kernel: KernelConfig
    min_cases: int = MIN_BASELINE_CASES
    max_cases: int = 256
    min_reference_fraction: float = 0.6  # of a group's cases make its baseline: those that look most normal
    normal_quantile_level: float = 0.1  # of a group's log odds of an alarm; taken as that of a normal case
    alarm_margin: float = 4.0  # log odds above that quantile make an alarm evident
    exclusions_per_alarm: int = 3  # faults shift the median toward them, so only some of them are evident
    max_alarm_fraction: float = 0.5  # evident alarms are excluded up to it, below min_reference_fraction too
    residual_std_weight: float = 0.5  # in the residual scale, against the waveforms' standard deviation
    std_offset: float = 0.01  # added to both standard deviations
    ranking_slope: float = 6.0  # from scores to logits, to rank a group's cases before the calibration
    spread_weight: float = 0.3  # of a group's own spread of scores, against that of the training groups


@dataclass(frozen=True, kw_only=True)
class TimeLTConfig:
    """The whole model. A component whose config is None is absent."""

    n_channels: int
    n_classes: int
    length: int  # the median of the training cases
    n_members: int
    min_length: int  # of the training cases; the logits of a shorter case shrink
    n_static_features: int
    encoder: EncoderConfig | None
    features: FeatureConfig | None
    kernel: KernelConfig | None
    imputation: ImputationConfig | None
    novelty: NoveltyConfig | None
    baseline: BaselineConfig | None


def choose_scale_count(length: int) -> int:
    """Return three scales, and up to five for long cases."""
    return min(5, max(3, (length // 32).bit_length()))


def make_encoder_config(
    n_channels: int, n_scales: int, downsampling: str, backbone: str | None, width: int
) -> EncoderConfig:
    return EncoderConfig(
        n_scales=n_scales,
        downsampling=downsampling,
        backbone=backbone,
        width=width,
        n_depthwise_filters=n_channels * max(4, math.ceil(width / n_channels)),
        n_attention_heads=math.gcd(width, 4),
        head_width=4 * width,
    )


def make_kernel_config(n_support: int) -> KernelConfig:
    return KernelConfig(n_support=n_support, max_rank=min(64, n_support), is_updatable=True)


def make_feature_config(n_channels: int, length: int, is_small: bool = False) -> FeatureConfig:
    """Return filters that span 9, 18, 36, ... steps, up to about `length`, and a bounded resolution.

    A training set that `is_small` gets more filters, which reduces the variance of its few cases' kernels.
    """
    n_scales = min(10, max(1, int(1.2 * length / 8).bit_length()))
    scale_lengths = [length >> max(0, scale - 1) for scale in range(n_scales)]
    frame_length, resolution = min(length, 512), min(64, max(8, 1024 // n_channels))
    return FeatureConfig(
        # Long inputs need fewer responses per step. A stride of at most 4 still reads every step.
        filter_strides=tuple(min(4, max(1, steps // 40)) for steps in scale_lengths),
        n_filters=128 if n_channels == 1 and not is_small else 256,
        frame_length=frame_length,
        n_bands=min(resolution, frame_length // 2 + 1),
        n_segments=min(resolution, length),
        # These three groups raised the validation scores on univariate data only.
        n_quantiles=16 if n_channels == 1 else 0,
        n_competitions=8 if n_channels == 1 else 0,
        has_peakedness=n_channels == 1,
    )
