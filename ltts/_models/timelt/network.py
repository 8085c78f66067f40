"""TimeLT as a whole: the neural classifier, one ensemble member and the ensemble."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltts._models.classification.datasets import CaseBatch
from ltts._models.classification.objective import EncoderWithHead
from ltts._models.timelt.calibration import Calibration
from ltts._models.timelt.config import EncoderConfig, TimeLTConfig
from ltts._models.timelt.encoder import MultiScaleEncoder
from ltts._models.timelt.features import FeatureExtractor
from ltts._models.timelt.group_baselines import BaselineHead
from ltts._models.timelt.imputation import impute_features
from ltts._models.timelt.kernel_head import KernelHead
from ltts._models.timelt.novelty import NoveltyDetector


def build_neural_classifier(config: EncoderConfig, n_channels: int, n_classes: int) -> EncoderWithHead:
    """Return the paper's network: the multi-scale encoder and a feed-forward head."""
    encoder = MultiScaleEncoder(config, n_channels)
    head = nn.Sequential(
        nn.Linear(encoder.n_features, config.head_width), nn.ReLU(), nn.Linear(config.head_width, n_classes)
    )
    return EncoderWithHead(encoder, head, encoder.n_features, n_classes)


class CaseBaselines(NamedTuple):
    """Each case's baseline, and whether it has one."""

    values: Tensor  # (cases, members, baseline size), or without the members' axis for one member
    is_present: Tensor  # (cases,)


class EnsembleMember(nn.Module):
    """Blends the logits of the neural classifier, the kernel head and the baseline head."""

    blend_weights: Tensor  # (2, 3): of these three, for a case without and with a baseline

    def __init__(self, config: TimeLTConfig) -> None:
        super().__init__()
        self.imputation, self.min_length = config.imputation, config.min_length
        self.register_buffer("blend_weights", torch.zeros(2, 3))
        self.neural_classifier: Any = None
        self.feature_extractor: Any = None
        self.kernel_head: Any = None
        self.calibration: Any = None
        self.novelty_detector: Any = None
        self.baseline_head: Any = None
        n_classes, n_static = config.n_classes, config.n_static_features
        if config.encoder:
            self.neural_classifier = build_neural_classifier(config.encoder, config.n_channels, n_classes)
        if config.features and config.kernel:
            self.feature_extractor = FeatureExtractor(config.features, config.n_channels)
            group_sizes = self.feature_extractor.group_sizes + [n_static] * bool(n_static)
            self.kernel_head = KernelHead(config.kernel, group_sizes, n_classes, bool(n_static))
            self.calibration = Calibration(n_classes)
            if config.novelty:
                self.novelty_detector = NoveltyDetector(config.novelty, self.kernel_head)
            if config.baseline:
                self.baseline_head = BaselineHead(config)

    @cached_property
    def host_weights(self) -> list[list[float]]:
        """`blend_weights` on the host, so that a prediction skips the components without weight."""
        return self.blend_weights.tolist()

    def set_blend_weights(self, weights: Tensor) -> None:
        self.blend_weights = weights
        vars(self).pop("host_weights", None)

    def extract_features(self, batch: CaseBatch, group_mask: Sequence[bool] | None = None) -> Tensor:
        """Return the features with missing channels imputed, followed by any static attributes.

        The groups that are False in `group_mask` may be 0. The imputation reads all of them.
        """
        is_complete = batch.missing_channels is None
        features = self.feature_extractor(
            batch.x, batch.sequence_lengths, group_mask if is_complete else None
        )
        features = features if batch.static is None else torch.cat([features, batch.static], 1)
        if self.imputation and batch.missing_channels is not None:
            impute_features(
                self.imputation, self.feature_extractor, self.kernel_head, features, batch.missing_channels
            )
        return features

    def describe_cases(self, batches: Iterable[CaseBatch]) -> Tensor:
        """Return the descriptors that the baseline head compares with their groups' centers."""
        head = self.baseline_head
        return torch.cat([head.describe_cases(batch, self.extract_features(batch)) for batch in batches])

    def compute_embeddings(self, batch: CaseBatch) -> Tensor:
        """Return the encoder's output or, without one, the weighted principal components of the features."""
        if self.neural_classifier:
            return self.neural_classifier.encoder(batch.x, batch.sequence_lengths)
        head, group_sizes = self.kernel_head, self.feature_extractor.group_sizes
        static = batch.x.new_zeros(len(batch.x), len(head.mean) - sum(group_sizes))
        points = head.transform(self.extract_features(batch._replace(static=static))).points
        points = points * head.kernel_weights.sum(0).sqrt()[:, None, None]
        return points[: len(group_sizes)].transpose(0, 1).flatten(1)

    def forward(
        self, batch: CaseBatch, baselines: CaseBaselines | None = None, needs_p_values: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Return the probabilities under a uniform prior, and the p-values: 1 if they are not computed."""
        weights, logits = self._get_case_weights(batch, baselines), []
        p_values = batch.x.new_ones(batch.x.shape[0])
        if any(row[0] for row in self.host_weights[: 1 if baselines is None else 2]):
            logits.append(weights[:, :1] * self.neural_classifier(batch.x, batch.sequence_lengths))
        if self.kernel_head:
            needs_p_values = needs_p_values and self.novelty_detector is not None
            needs_descriptors = baselines is not None and self.host_weights[1][2]
            group_mask = None if needs_p_values else self.kernel_head.weighted_group_mask
            features = self.extract_features(batch, None if needs_descriptors else group_mask)
            inputs = self.kernel_head.transform(features, group_mask)
            scores, similarity = self.kernel_head(inputs)
            logits.append(weights[:, 1:2] * self.calibration(scores))
            if needs_p_values:
                p_values = self.novelty_detector(self.kernel_head, inputs, similarity)
            if baselines is not None and needs_descriptors:
                descriptors = self.baseline_head.describe_cases(batch, features)
                logits.append(weights[:, 2:] * self.baseline_head(descriptors, baselines.values))
        observed_fractions = (batch.sequence_lengths.lengths[:, None] / self.min_length).clamp(max=1)
        return (torch.stack(logits).sum(0) * observed_fractions.sqrt()).softmax(1), p_values

    def _get_case_weights(self, batch: CaseBatch, baselines: CaseBaselines | None) -> Tensor:
        weights = (
            self.blend_weights[:1] if baselines is None else self.blend_weights[baselines.is_present.long()]
        )
        if not self.imputation or batch.missing_channels is None:
            return weights
        kernel_weights = F.normalize(F.pad(weights[:, 1:], (1, 0)), p=1)  # the encoder cannot impute
        return kernel_weights.where(batch.missing_channels.any(1, keepdim=True), weights)


class TimeLT(nn.Module):
    """The mean of its members' probabilities and p-values."""

    members: Any  # a ModuleList of EnsembleMember

    def __init__(self, config: TimeLTConfig, members: Sequence[EnsembleMember] = ()) -> None:
        super().__init__()
        self.config = config
        self.members = nn.ModuleList(members or [EnsembleMember(config) for _ in range(config.n_members)])

    def forward(
        self, batch: CaseBatch, baselines: CaseBaselines | None = None, needs_p_values: bool = True
    ) -> tuple[Tensor, Tensor]:
        outputs = [
            member(batch, baselines and baselines._replace(values=baselines.values[:, index]), needs_p_values)
            for index, member in enumerate(self.members)
        ]
        probabilities, p_values = (torch.stack(values).mean(0) for values in zip(*outputs, strict=True))
        return probabilities, p_values

    def compute_embeddings(self, batch: CaseBatch) -> Tensor:
        return torch.cat([member.compute_embeddings(batch) for member in self.members], 1)
