"""Comparing a case with the normal cases of its own group: the same patient, subject or machine."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from ltts._models.classification.datasets import CaseBatch
from ltts._models.classification.sequence_lengths import SequenceLengths
from ltts._models.timelt.calibration import Calibration
from ltts._models.timelt.config import TimeLTConfig
from ltts._models.timelt.features import FeatureExtractor
from ltts._models.timelt.kernel_head import KernelHead, register_zero_buffers

FEATURE_HEAD, RESIDUAL_HEAD, SCALED_RESIDUAL_HEAD = HEAD_INDICES = range(3)


class BaselineHead(nn.Module):
    """Three kernel heads on a case's deviation from its group's baseline.

    A baseline is one vector of medians over the group's reference cases, which are those that look most
    normal. It has two parts:

    - The *center* is the median of the descriptors, which are the features and the waveform, followed by a
      residual scale per channel. The first head receives the deviations of the features. The second receives
      the features of the residual waveform, which suits aligned cases. The third receives those of the
      residual divided by its scale, which suits faults that grow with a group's gain or noise.
    - The *score statistics* are the spread and the median of the heads' scores. Standardizing by them removes
      what is left of the group's influence.
    """

    residual_extractors: Any  # a ModuleList of FeatureExtractor, for the heads from RESIDUAL_HEAD on
    kernel_heads: Any  # a ModuleList of KernelHead
    head_weights: Tensor
    pooled_statistics: Tensor  # the mean score statistics of the training groups
    is_normal: Tensor  # (classes,): 1 for the majority class
    max_alarm_score: Tensor  # of reference cases that are accepted as normal

    def __init__(self, config: TimeLTConfig) -> None:
        super().__init__()
        assert config.baseline is not None
        assert config.features is not None
        self.config, self.length, n_static = config.baseline, config.length, config.n_static_features
        self.residual_extractors = nn.ModuleList(
            FeatureExtractor(config.features, config.n_channels) for _ in HEAD_INDICES[RESIDUAL_HEAD:]
        )
        group_sizes, n_classes = self.residual_extractors[0].group_sizes, config.n_classes
        self.descriptor_sizes = [sum(group_sizes), n_static, config.length * config.n_channels]
        self.kernel_heads = nn.ModuleList(
            KernelHead(self.config.kernel, group_sizes + [n_static] * bool(n_static), n_classes, n_static > 0)
            for _ in HEAD_INDICES
        )
        self.calibration = Calibration(n_classes)
        register_zero_buffers(self, head_weights=[len(HEAD_INDICES)], pooled_statistics=[1 + n_classes])
        register_zero_buffers(self, is_normal=[n_classes], max_alarm_score=[])

    @cached_property
    def host_weights(self) -> list[float]:
        """`head_weights` on the host, so that a prediction skips a head without weight."""
        return self.head_weights.tolist()

    def describe_cases(self, batch: CaseBatch, features: Tensor) -> Tensor:
        """Return the descriptors: `features`, and the waveform at `length` steps, NaN if it is missing."""
        steps = torch.arange(self.length, device=batch.x.device) * batch.sequence_lengths.lengths[:, None]
        waveforms = batch.x.gather(
            1, (steps // self.length)[..., None].expand(batch.x.shape[0], -1, batch.x.shape[2])
        )
        if batch.missing_channels is not None:
            waveforms = waveforms.masked_fill(batch.missing_channels[:, None], torch.nan)
        return torch.cat([features, waveforms.flatten(1)], 1)

    def compute_alarm_scores(self, logits: Tensor) -> Tensor:
        """Return the log odds of the most probable other class against the majority class."""
        return logits.masked_fill(self.is_normal > 0, -torch.inf).amax(1) - logits @ self.is_normal

    def select_references(
        self, members: Sequence[Tensor], scores: Sequence[Tensor], plain_logits: Tensor
    ) -> list[Tensor]:
        """Return the reference cases among each group's `members`, which are indices into `plain_logits`.

        A group's `scores` are against the median of all of its cases, and `plain_logits` are without a
        baseline. The host reads the counts of all groups at once.
        """
        rankings, alarm_counts = [], []
        for rows, group_scores in zip(members, scores, strict=True):
            logits = self.config.ranking_slope * group_scores
            alarm_scores = self.compute_alarm_scores(logits)
            threshold = alarm_scores.quantile(self.config.normal_quantile_level) + self.config.alarm_margin
            alarm_counts.append((alarm_scores > threshold).sum())
            rankings.append(rows[self.compute_alarm_scores(plain_logits[rows] + logits).argsort(stable=True)])
        pairs = zip(rankings, torch.stack(alarm_counts).tolist(), strict=True)
        return [rows[: self._count_references(len(rows), n_alarms)] for rows, n_alarms in pairs]

    def _count_references(self, n_cases: int, n_alarms: int) -> int:
        """The number of excluded cases follows that of the evident alarms.

        A fixed fraction would bias the baseline of a group whose normal cases vary widely.
        """
        config = self.config
        return max(
            n_cases - config.exclusions_per_alarm * n_alarms,
            min(math.ceil(config.min_reference_fraction * n_cases), n_cases - n_alarms),
            math.ceil((1 - config.max_alarm_fraction) * n_cases),
        )

    def compute_center(self, descriptors: Tensor) -> Tensor:
        """Return the center of the `descriptors` of one group's reference cases.

        The residual scale is a weighted geometric mean of the standard deviations of the residuals and of
        the waveforms. It cancels the group's gain, and attenuates the residuals of a noisy group.
        """
        medians = descriptors.nanmedian(0).values
        waveforms = self._get_waveforms(descriptors)
        stds = torch.stack([waveforms, waveforms - self._get_waveforms(medians[None])]).std(2, correction=0)
        log_stds = (stds.nanmedian(1).values + self.config.std_offset).log()
        return torch.cat([medians, log_stds[0].lerp(log_stds[1], self.config.residual_std_weight).exp()])

    def _get_waveforms(self, descriptors: Tensor) -> Tensor:
        """Return the waveforms (cases, length, channels) of descriptors or of centers."""
        *other_sizes, size = self.descriptor_sizes
        return descriptors.narrow(1, sum(other_sizes), size).unflatten(1, (self.length, -1))

    def split_baselines(self, baselines: Tensor) -> tuple[Tensor, ...]:
        """Return the centers and the score statistics."""
        return baselines.tensor_split([baselines.shape[-1] - len(self.pooled_statistics)], -1)

    def compute_residuals(
        self, head_index: int, descriptors: Tensor, centers: Tensor
    ) -> tuple[Tensor, SequenceLengths]:
        """Return each waveform minus that of its center. A missing channel's residual is 0."""
        residuals = self._get_waveforms(descriptors) - self._get_waveforms(centers)
        if head_index == SCALED_RESIDUAL_HEAD:
            residuals = residuals / centers[:, None, sum(self.descriptor_sizes) :]
        return residuals.nan_to_num(), SequenceLengths.get_unpadded(self.length, residuals.device)

    def compute_features(
        self, head_index: int, descriptors: Tensor, centers: Tensor, group_mask: Sequence[bool] | None = None
    ) -> Tensor:
        """Return the features of one of `kernel_heads`, at least for the groups of `group_mask`."""
        features, static, _ = descriptors.split_with_sizes(self.descriptor_sizes, 1)
        if head_index == FEATURE_HEAD:
            deviations = features - centers[:, : features.shape[1]]
        else:
            extractor = self.residual_extractors[head_index - RESIDUAL_HEAD]
            deviations = extractor(*self.compute_residuals(head_index, descriptors, centers), group_mask)
        return torch.cat([deviations, static], 1) if static.shape[1] else deviations

    def compute_scores(self, descriptors: Tensor, centers: Tensor) -> Tensor:
        scores = [
            weight
            * head.compute_scores(
                self.compute_features(index, descriptors, centers, head.weighted_group_mask)
            )
            for index, (head, weight) in enumerate(zip(self.kernel_heads, self.host_weights, strict=True))
            if weight
        ]
        return torch.stack(scores).sum(0)

    def standardize_scores(self, scores: Tensor, statistics: Tensor) -> Tensor:
        """Move `scores` from the `statistics` (cases, 1 + classes) of their groups to the pooled ones."""
        pooled_spread, pooled_median = self.pooled_statistics[:1], self.pooled_statistics[1:]
        relative_spread = pooled_spread.lerp(statistics[:, :1], self.config.spread_weight) / pooled_spread
        return (scores - statistics[:, 1:]) / relative_spread + pooled_median

    def forward(self, descriptors: Tensor, baselines: Tensor) -> Tensor:
        """Return the logits of cases with the given `baselines` (cases or 1, size)."""
        centers, statistics = self.split_baselines(baselines)
        return self.calibration(
            self.standardize_scores(self.compute_scores(descriptors, centers), statistics)
        )


def compute_score_statistics(scores: Tensor) -> Tensor:
    """Return the spread of `scores` (cases, classes), followed by each class's median."""
    median = scores.median(0).values
    return torch.cat([(scores - median).abs().median(0).values.mean(0, keepdim=True), median])
