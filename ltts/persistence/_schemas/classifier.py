"""The stored form of the classifier, the sampler and the pipeline."""

import math

import numpy as np

from ltts.persistence._document import Record, rename_keys
from ltts.persistence._schemas._kinds import ConfigSchema, DataclassSchema, EstimatorSchema, NetworkSchema

SCHEMAS = [
    DataclassSchema(
        "ConformalSets",
        "ltts.conformal",
        ["estimator", "thresholds", "estimator_state", "metadata_names", "typical_p_value"],
    ),
    EstimatorSchema("Pipeline", "ltts.pipeline"),
    EstimatorSchema(
        "PersonalizedOversampler",
        "ltts.sampling",
        attributes=["n_channels_", "sampling_strategy_"],
        optional_attributes=["n_features_in_", "feature_names_in_", "sample_indices_"],
    ),
    EstimatorSchema(
        "TimeLTClassifier",
        "ltts.classification",
        attributes=[
            "classes_",
            "class_counts_",
            "original_class_counts_",
            "prior_exponent_",
            "baseline_prior_exponent_",
            "mean_sample_weight_",
            "static_encoder_",
            "baselines_",
            "out_of_fold_",
            "n_channels_",
            "scaling_",
            "history_",
            "network_",
        ],
        optional_attributes=["n_features_in_", "feature_names_in_"],
    ),
    DataclassSchema("Scaling", "ltts._models.classification.scaling", ["center", "scale", "limit"]),
    DataclassSchema(
        "StaticEncoder", "ltts.classification._metadata", ["columns", "categories", "centers", "scales"]
    ),
    DataclassSchema(
        "OutOfFoldPredictions", "ltts._models.timelt.fitting", ["y", "weights", "folds", "probabilities"]
    ),
    NetworkSchema("TimeLT", "ltts._models.timelt.network"),
    *(
        ConfigSchema(name, "ltts._models.timelt.config")
        for name in [
            "TimeLTConfig",
            "EncoderConfig",
            "FeatureConfig",
            "KernelConfig",
            "ImputationConfig",
            "NoveltyConfig",
            "BaselineConfig",
        ]
    ),
]


def migrate_v1_to_v2(record: Record) -> None:
    """Upgrade `record` in place, if it has one of this module's types."""
    match record.type_name:
        case "PersonalizedOversampler":
            record["parameters"]["sampling_strategy"] = "auto"
        case "TimeLTClassifier":
            _migrate_classifier(record)
        case "Scaling":
            record["limit"] = 1e6
        case "TimeLT":
            _migrate_network(record)


_STATE_DICT_NAMES = {
    "learned": "neural_classifier",
    "kernel.views.bank": "feature_extractor.filter_bank",
    "kernel": "kernel_head",
    "channel_share": "channel_weights",
}


def _migrate_classifier(record: Record) -> None:
    record["parameters"].update(
        class_weight=None,
        max_false_alarm_rate=None,
        normal_class=None,
        unknown_label=None,
        unknown_p_value=0.01,
        check_axis_order=True,
    )
    if fitted := record["fitted"]:
        fitted.update(
            original_class_counts_=fitted["class_counts_"],
            prior_exponent_=0.5,
            baseline_prior_exponent_=0.5,
            mean_sample_weight_=1.0,
            static_encoder_=None,
            baselines_={},
            out_of_fold_=[],
        )


def _migrate_network(record: Record) -> None:
    config, state_dict = record["config"], record["state_dict"]
    rename_keys(state_dict, _STATE_DICT_NAMES)
    blend_weights = np.array([[1 - config["kernel_weight"], config["kernel_weight"], 0]] * 2, np.float32)
    for member in {key.split(".")[1] for key in state_dict}:
        state_dict[f"members.{member}.blend_weights"] = blend_weights
        if config["kernel_weight"] > 0:
            _migrate_kernel_head(state_dict, f"members.{member}", min(64, config["n_support"]))
    for key, values in state_dict.items():
        if ".filter_bank." in key and key.endswith(".weight"):
            state_dict[key] = values.reshape(len(values), -1)
    _migrate_config(config)


def _migrate_kernel_head(state_dict: dict[str, np.ndarray], member: str, rank: int) -> None:
    """Concatenate the tensors of the seven feature groups. The head's scores were calibrated already."""
    head = f"{member}.kernel_head"
    means, gains, limits, bases, supports = (
        [state_dict.pop(f"{head}.kernels.{index}.{name}") for index in range(7)]
        for name in ["mean", "gain", "limit", "basis", "support"]
    )
    bases, supports = (
        [np.pad(values, [(0, 0), (0, rank - values.shape[1])]) for values in arrays]
        for arrays in (bases, supports)
    )
    bias = state_dict[f"{head}.bias"]
    state_dict |= {
        f"{head}.mean": np.concatenate(means),
        f"{head}.gain": np.concatenate(gains),
        f"{head}.limit": np.repeat(limits, list(map(len, means))),
        f"{head}.basis": np.concatenate(bases),
        f"{head}.support": np.stack(supports),
        f"{head}.support_squares": np.square(supports).sum(2),
        f"{member}.calibration.matrix": np.diag(np.ones_like(bias)),
        f"{member}.calibration.offsets": np.zeros_like(bias),
    }


def _migrate_config(config: Record) -> None:
    """Add the constants and the results of the sizing rules of format 1, which must never change here."""
    n_channels, length, width = config["n_channels"], config["length"], config["width"]
    encoder = Record(
        "EncoderConfig",
        {name: config.pop(name) for name in ["n_scales", "downsampling", "backbone", "width"]},
        n_depthwise_filters=n_channels * max(4, math.ceil(width / n_channels)),
        n_attention_heads=math.gcd(width, 4),
        head_width=4 * width,
        n_backbone_layers=2,
        feedforward_ratio=2,
        kernel_sizes=(9, 3),
        stride=2,
        n_segments=6,
        input_limit=20.0,
        log_offset=0.03,
    )
    scales = range(min(10, max(1, int(1.2 * length / 8).bit_length())))
    resolution = min(64, max(8, 1024 // n_channels))
    features = Record(
        "FeatureConfig",
        filter_strides=tuple(min(4, max(1, math.isqrt((length >> max(0, s - 1)) // 40))) for s in scales),
        n_filters=128 if n_channels == 1 else 256,
        frame_length=min(length, 512),
        n_bands=min(resolution, length // 2 + 1),
        n_segments=min(resolution, length),
        n_quantiles=0,
        n_competitions=0,
        has_peakedness=False,
        n_taps=9,
        dilation=2,
        n_dct_terms=4,
        n_tapers=3,
        std_offset=1e-3,
        response_offset=0.02,
        power_offset=1e-7,
        asinh_scale=4.0,
        n_differences=2,
        n_competition_segments=4,
        competition_slope=8.0,
    )
    n_support, kernel_weight = config.pop("n_support"), config.pop("kernel_weight")
    kernel = Record(
        "KernelConfig",
        n_support=n_support,
        max_rank=min(64, n_support),
        is_updatable=False,
        inverse_length_scale=1.5,
        distance_offset=0.02,
    )
    config.update(
        encoder=encoder if kernel_weight < 1 else None,
        features=features if kernel_weight > 0 else None,
        kernel=kernel if kernel_weight > 0 else None,
        min_length=1,
        n_static_features=0,
        imputation=None,
        novelty=None,
        baseline=None,
    )
