"""From the classifier's parameters and its training data to the plan of a fit."""

from dataclasses import replace
from typing import Any

from ltts._models.classification.datasets import LabeledDataset
from ltts._models.classification.training import ClassifierTrainingConfig
from ltts._models.timelt import config as configs
from ltts._models.timelt.fitting import FitPlan
from ltts._models.timelt.memory import check_fit_memory
from ltts._models.timelt.support import draw_support, find_baseline_support

# Setting one of these asks for the network, with its full budget.
NETWORK_PARAMETERS = (
    *("alpha", "beta", "noise_scale", "boundary_weight", "direction_weight"),
    *("n_scales", "downsampling", "backbone", "width"),
    *("max_steps", "batch_size", "learning_rate", "mixed_precision", "cuda_graph"),
)
MIN_NETWORK_CASES = 1000  # with fewer, the network does not improve on the kernel head
CASES_PER_STEP, MIN_STEPS = 75, 40  # more steps add about 0.1 points of validation accuracy
DEFAULT_KERNEL_WEIGHT = 0.75
GROUPED_KERNEL_WEIGHTS = (1.0, 0.75)
MIN_COMPLETE_FRACTION = 0.25  # of the training cases must have every channel, for imputation


def plan_fit(
    parameters: dict[str, Any],
    is_network_requested: bool,
    training: ClassifierTrainingConfig,
    data: LabeledDataset,
    validation_data: LabeledDataset | None,
    n_classes: int,
    seed: int,
) -> FitPlan:
    """Resolve each "auto" among the `parameters` of a `TimeLTClassifier`, and check the memory."""
    cases, kernel_weight, n_scales = data.cases, parameters["kernel_weight"], parameters["n_scales"]
    has_groups, has_kernel = data.groups is not None, kernel_weight != 0
    if data.static is not None and not has_kernel:
        raise ValueError(
            "X_static is used by the kernel head, but kernel_weight=0; expected a positive weight."
        )
    n_cases = len(data.original_indices)
    is_small = n_cases < MIN_NETWORK_CASES
    kernel_weights: tuple[float, ...] = (kernel_weight,)
    if kernel_weight == "auto":
        kernel_weights = GROUPED_KERNEL_WEIGHTS if has_groups else (DEFAULT_KERNEL_WEIGHT,)
        if not is_network_requested:
            kernel_weights = (1.0,) if is_small else kernel_weights
            training = replace(
                training, n_steps=min(training.n_steps, max(MIN_STEPS, n_cases // CASES_PER_STEP))
            )
    support_indices = draw_support(data, parameters["max_support"], seed)
    baseline_positions = find_baseline_support(data, support_indices) if has_kernel else None
    complete_fraction = (~cases.missing_channels.any(1)).float().mean()
    can_impute = has_kernel and cases.n_channels > 1 and complete_fraction >= MIN_COMPLETE_FRACTION

    encoder = configs.make_encoder_config(
        cases.n_channels,
        configs.choose_scale_count(cases.median_length) if n_scales == "auto" else n_scales,
        **{name: parameters[name] for name in ("downsampling", "backbone", "width")},
    )
    baseline = None
    if baseline_positions is not None:
        baseline_kernel = configs.make_kernel_config(len(baseline_positions))
        baseline = configs.BaselineConfig(kernel=baseline_kernel)
    config = configs.TimeLTConfig(
        n_channels=cases.n_channels,
        n_classes=n_classes,
        length=cases.median_length,
        n_members=parameters["n_estimators"],
        min_length=cases.min_length,
        n_static_features=0 if data.static is None else data.static.shape[1],
        encoder=encoder if min(kernel_weights) < 1 else None,
        features=configs.make_feature_config(cases.n_channels, cases.median_length, is_small)
        if has_kernel
        else None,
        kernel=configs.make_kernel_config(len(support_indices)) if has_kernel else None,
        imputation=configs.ImputationConfig() if can_impute else None,
        novelty=configs.NoveltyConfig() if has_kernel else None,
        baseline=baseline,
    )
    check_fit_memory(config, training.batch_size, data.y.device)
    cross_validates_network = has_groups or parameters["max_false_alarm_rate"] is not None
    return FitPlan(
        config,
        training,
        data,
        validation_data,
        support_indices,
        baseline_positions,
        kernel_weights,
        cross_validates_network,
    )
