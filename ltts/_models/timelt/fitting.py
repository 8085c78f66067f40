"""Fitting one ensemble member: its kernel heads, its neural classifier and their blend."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ltts._models.classification.datasets import LabeledDataset
from ltts._models.classification.training import ClassifierTrainingConfig, train_classifier
from ltts._models.timelt.baseline_fitting import fit_baseline_head
from ltts._models.timelt.blending import cross_validate_network, select_blend
from ltts._models.timelt.calibration import Calibration
from ltts._models.timelt.config import TimeLTConfig
from ltts._models.timelt.folds import Support, make_cluster_folds, make_group_folds
from ltts._models.timelt.imputation import impute_features
from ltts._models.timelt.kernel_fitting import solve_head
from ltts._models.timelt.network import EnsembleMember
from ltts._models.timelt.support import draw_filter_examples
from ltts._training.loop import History
from ltts._training.seeds import fork_seeded_rng
from ltts._training.trainer import RunConfig


@dataclass(frozen=True)
class FitPlan:
    """What the members of an ensemble share."""

    config: TimeLTConfig
    training: ClassifierTrainingConfig
    data: LabeledDataset
    validation_data: LabeledDataset | None
    support_indices: Tensor
    baseline_positions: Tensor | None  # in `support_indices`
    kernel_weights: tuple[float, ...]  # the candidates
    cross_validates_network: bool


@dataclass(frozen=True)
class OutOfFoldPredictions:
    """The support cases' probabilities under a uniform prior, each from a model without the case's fold."""

    y: np.ndarray
    weights: np.ndarray
    folds: np.ndarray
    probabilities: np.ndarray


@dataclass(frozen=True)
class FitResult:
    """Not a tuple, since Dask would traverse the module in one and fail on the GRU's weak references."""

    member: EnsembleMember
    history: History
    out_of_fold: list[OutOfFoldPredictions]  # without baselines and, given a baseline head, with them


def fit_member(plan: FitPlan, run: RunConfig) -> FitResult:
    config, data, indices = plan.config, plan.data, plan.support_indices
    with fork_seeded_rng(run.seed):
        member = EnsembleMember(config).to(data.y.device)
    generator = torch.Generator(data.y.device).manual_seed(run.seed)
    y, groups = data.y[indices], None if data.groups is None else data.groups[indices]
    folds = torch.arange(len(y), device=y.device) if groups is None else make_group_folds(groups, y)
    support = Support(y, data.weights[indices], folds, groups)
    logits = data.weights.new_zeros(3, len(y), config.n_classes)  # in the order of `blend_weights`
    history: History = []

    if member.kernel_head:
        features = _fit_features(member, data, indices, generator)
        support, logits[1], history = _fit_kernel_head(member, features, support, generator)
        if (positions := plan.baseline_positions) is not None:
            logits[2, positions] = fit_baseline_head(
                member, data, indices[positions], support.take(positions), logits[1, positions], generator
            )
    if network := member.neural_classifier:
        history = train_classifier(network, plan.training, data, plan.validation_data, generator, run)
        if plan.cross_validates_network:
            scores = cross_validate_network(config, plan.training, data, indices, support, generator, run)
            logits[0] = _calibrate_network(network.head[-1], scores, support)
        else:
            logits[0] = logits[1]

    blend_weights, out_of_fold = [], []
    for use_baselines, positions in enumerate(
        [torch.arange(len(y), device=y.device), plan.baseline_positions]
    ):
        if positions is not None:
            subset, subset_logits = support.take(positions), logits[:, positions]
            blend_weights.append(
                select_blend(subset_logits, subset, plan.kernel_weights, bool(use_baselines))
            )
            probabilities = torch.tensordot(blend_weights[-1], subset_logits, 1).softmax(1)
            columns = subset.y, subset.weights, subset.folds, probabilities
            out_of_fold.append(OutOfFoldPredictions(*(column.cpu().numpy() for column in columns)))
    has_gain = bool(blend_weights[-1][2])
    member.set_blend_weights(torch.stack([blend_weights[0], blend_weights[has_gain]]))
    return FitResult(member.eval(), history, out_of_fold)


def _fit_features(
    member: EnsembleMember, data: LabeledDataset, indices: Tensor, generator: torch.Generator
) -> Tensor:
    """Adapt the filters, and return the features of the support cases at `indices`."""
    cases, extractor = data.cases, member.feature_extractor
    examples = indices[draw_filter_examples(data, data.y[indices], generator)]
    extractor.fit(*cases.read_batch(examples, cases.window_length), generator)
    features = torch.cat([extractor(*batch) for batch in cases.iterate_batches(indices)])
    features = features if data.static is None else torch.cat([features, data.static[indices]], 1)
    is_complete = ~cases.missing_channels[indices].any(1)
    if member.imputation and is_complete.any() and not is_complete.all():
        member.kernel_head.fit_transform(features[is_complete], generator)
        impute_features(
            member.imputation, extractor, member.kernel_head, features, cases.missing_channels[indices]
        )
    return features


def _fit_kernel_head(
    member: EnsembleMember, features: Tensor, support: Support, generator: torch.Generator
) -> tuple[Support, Tensor, History]:
    """Return the support with its final folds, its out-of-fold logits, and the kernel weights' history."""
    head = member.kernel_head
    inputs = head.fit_transform(features, generator)
    if len(support.folds.unique()) == len(support.folds):  # no groups, or none that can be left out
        points = inputs.points.transpose(0, 1).flatten(1) / len(inputs.points) ** 0.5
        support = support._replace(folds=make_cluster_folds(points, support.y), groups=None)
    scores, max_similarity, losses = solve_head(head, inputs, support, generator)
    member.novelty_detector.fit(head, inputs, support.folds, max_similarity)
    history: History = [
        {"step": step, "loss": loss, "marginal_likelihood": loss}
        for step, loss in enumerate(losses.tolist(), 1)
    ]
    return support, member.calibration.fit_transform(scores, support), history


def _calibrate_network(output_layer: torch.nn.Linear, scores: Tensor, support: Support) -> Tensor:
    """Fold the calibration of the out-of-fold `scores` into `output_layer`, and return them calibrated."""
    calibration = Calibration(scores.shape[1])
    logits = calibration.fit_transform(scores - scores.mean(1, keepdim=True), support, default_slope=1.0)
    with torch.no_grad():
        weight, bias = output_layer.weight, output_layer.bias
        weight.copy_(calibration.matrix.T @ (weight - weight.mean(0)))
        bias.copy_(calibration((bias - bias.mean())[None])[0])
    return logits
