"""The stored form of the forecaster."""

import math
from typing import Any

import numpy as np

from ltts.persistence._document import Record, rename_keys
from ltts.persistence._schemas._kinds import ConfigSchema, DataclassSchema, EstimatorSchema, NetworkSchema

SCHEMAS = [
    EstimatorSchema(
        "ATMForecaster",
        "ltts.forecasting",
        attributes=[
            "schema_",
            "steps_",
            "context_",
            "training_sample_",
            "target_stds_",
            "naive_errors_",
            "network_",
            "history_",
            "quantile_levels_",
        ],
    ),
    DataclassSchema("NaiveErrors", "ltts.forecasting._scoring", ["keys", "errors"]),
    NetworkSchema("ATMNetwork", "ltts._models.atm.network"),
    ConfigSchema("ATMConfig", "ltts._models.atm.config"),
    ConfigSchema("InputScalingConfig", "ltts._models.atm.config"),
    ConfigSchema("LinearBranchConfig", "ltts._models.atm.config"),
    ConfigSchema("ContextEmbeddingConfig", "ltts._models.atm.config"),
    ConfigSchema("MLPBranchConfig", "ltts._models.atm.config"),
    ConfigSchema("ATMEncoderConfig", "ltts._models.atm.config"),
    ConfigSchema("TimeTokenizerConfig", "ltts._models.atm.config"),
    ConfigSchema("KnotHeadConfig", "ltts._models.atm.config"),
    ConfigSchema("DirectConfig", "ltts._models.atm.config"),
    ConfigSchema("DecoderConfig", "ltts._models.atm.config"),
    ConfigSchema("GaussianProcessConfig", "ltts._models.atm.config"),
    ConfigSchema("PretrainedConfig", "ltts._models.atm.config"),
    ConfigSchema("SafeguardConfig", "ltts._models.atm.config"),
    ConfigSchema("BlendConfig", "ltts._models.atm.config"),
]

_V1_STATE_DICT_NAMES = {
    "linear.cycles": "linear.seasonal_profiles",
    "linear.relevance": "linear.feature_importance",
    "linear.error": "linear.error_scale",
    "spread": "quantile_head",
    "dense": "mlp",
    "character": "statistics_projection",
    "layer": "residual_layer",
    "decoder.covariates": "decoder.covariate_projection",
    "decoder.history": "decoder.hidden_projection",
    "body.narrow": "knot_head.projection",
    "body.head": "knot_head.output",
    "body": "encoder",
    "embed": "embedding",
    "context": "context_embedding",
    "positions": "position_embedding",
    "project": "input_projection",
    "merge": "output_projection",
    "refine": "upsampling",
    "fuse": "fusion",
    "extractor.relevance": "extractor.fusion_score",
    "within_patches": "patch_attention",
    "across_patches": "global_attention",
    "expand": "up_projection",
    "contract": "down_projection",
}


def migrate_v1_to_v2(record: Record) -> None:
    """Upgrade `record` in place, if it has one of this module's types."""
    match record.type_name:
        case "ATMForecaster":
            rename_keys(
                record["fitted"],
                {"last_seen_": "context_", "levels_": "quantile_levels_", "deviations_": "target_stds_"},
            )
            _add_input_options(record)
            record["parameters"].update(components="auto", pretrained=None)
            if record["fitted"]:
                _add_blend(record["fitted"])
        case "ATMNetwork":
            rename_keys(record["state_dict"], _V1_STATE_DICT_NAMES)
        case "ATMConfig":
            rename_keys(record, {"cycles": "seasonal_periods"})
            _add_v1_constants(record)


def _add_v1_constants(config: Record) -> None:
    """Add the values that release 0.1 had in its code. They must not follow the defaults of `ATMConfig`."""
    config.update(
        scaling=Record(
            "InputScalingConfig", clip_limit=8.0, half_support_count=8.0, constant_tolerance=1e-13
        ),
        linear=Record(
            "LinearBranchConfig",
            exact_lag_count=256,
            pooled_lag_count=256,
            max_past_lag_count=256,
            past_lag_horizons=2,
        ),
        context_embedding=Record("ContextEmbeddingConfig", channel_gain=10.0, harmonic_count=2),
        mlp=Record(
            "MLPBranchConfig",
            width=256,
            decoder_width=16,
            hidden_gain=0.15,
            statistics_gain=2.0,
            statistics_offset=0.01,
        ),
        encoder=Record(
            "ATMEncoderConfig",
            max_position_count=24,
            attention_head_width=16,
            tokenizer=Record(
                "TimeTokenizerConfig",
                level_count=3,
                width=16,
                radius=1,
                boundary_threshold=0.5,
                inverse_temperature=2.0,
            ),
            query_count=4,
            max_query_score=15.0,
            expert_count=4,
            routed_expert_count=2,
            expert_width_fraction=0.5,
            cluster_similarity=0.9,
        ),
        knot_head=Record("KnotHeadConfig", width=8, max_knot_count=16, output_gain=0.25, blend_fraction=0.25),
    )


def _add_input_options(forecaster: Record) -> None:
    """Add the parameters and attributes that describe the input, with the behavior of format 1."""
    parameters, fitted = forecaster["parameters"], forecaster["fitted"]
    parameters.update(dict.fromkeys(["holidays", "freq", "id_column", "timestamp_column"]))
    parameters.update(gap=0, missing_rows="nan", max_categories=64, handle_unknown="ignore")
    if fitted:
        horizon = fitted["network_"]["config"]["horizon"]
        fitted["steps_"] = Record("ForecastSteps", horizon=horizon, gap=0, spare=0)
        # The file does not record where the training data ended. The context ends there or later.
        fitted["training_sample_"] = fitted["context_"]
        fitted["naive_errors_"] = None


def _add_blend(fitted: dict[str, Any]) -> None:
    """Make the format-1 network the only component of a blend, with the other parts switched off."""
    network, scores = fitted["network_"], fitted.pop("conformity_scores_")
    config = network["config"]
    config.update(
        direct=Record(
            "DirectConfig",
            lookback=config["lookback"],
            linear=True,
            mlp=True,
            encoder=config.pop("body"),
            quantile_head=config.pop("quantiles"),
            quantile_margin=0.1,
        ),
        blend=Record(
            "BlendConfig",
            weights=(0.0, 1.0, 0.0, 0.0, 0.0),
            quantile_levels=(0.1, 0.5, 0.9),
            score_count=len(scores),
            geometric_offset=0.2,
            disagreement_gain=0.55,
            mean_level_count=100,
            copula_coefficients=(0.0, -0.5, 0.5, 0.8, 0.95, 1.0),
            predicts_mean=False,
        ),
        decoder=None,
        gaussian_process=None,
        pretrained=None,
        safeguards=None,
    )
    tensors = network["state_dict"]
    network["state_dict"] = {f"direct.{key}": tensor for key, tensor in tensors.items()} | {
        "scores": scores * math.log(9),  # the outer knots were at -1 and 1, and are now at the logits
        "step_errors": np.zeros_like(tensors["linear.error_scale"], float),
        "copula_weights": np.zeros(7, np.float32),
        "prior.variations": np.zeros_like(tensors["channel_scales"]),
        "prior.scales": tensors["channel_scales"],
        "prior.is_signed": np.ones_like(tensors["channel_scales"], bool),
    }
    fitted["history_"] = [{"component": "mlp", **record} for record in fitted["history_"]]
