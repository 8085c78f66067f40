"""Adapts a fixed-length encoder to variable-length cases, the shared head and TimeLT's objective."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from ltts._models.baselines.dgmscl import DGMSCL
from ltts._models.classification.objective import EncoderWithHead
from ltts._models.classification.sequence_lengths import SequenceLengths
from ltts._training.seeds import fork_seeded_rng


class Adapter(nn.Module):
    """Applies `module` to windows of shape (cases, channels, `length`), and averages each case's features.

    A shorter case is padded with its last value. In a longer case, the last window may overlap the previous.
    """

    seed: Tensor

    def __init__(self, module: nn.Module, length: int) -> None:
        super().__init__()
        self.module, self.length = module, length
        self.register_buffer("seed", torch.randint(2**31, ()))  # a buffer, so that checkpoints store it

    def forward(self, x: Tensor, sequence_lengths: SequenceLengths) -> Tensor:
        lengths, windows = sequence_lengths.lengths[:, None], sequence_lengths.apply_stride(self.length)
        features = []
        for index in range(windows.n_steps):
            window_starts = (lengths - self.length).clamp(0, index * self.length)
            steps = (window_starts + torch.arange(self.length, device=x.device)).minimum(lengths - 1)
            features.append(self._encode(x.take_along_dim(steps[..., None], 1).mT.contiguous()))
        return windows.compute_segment_means(torch.stack(features, 1), 1).squeeze(1)

    def fork_rng(self) -> AbstractContextManager[None]:
        """Seed the global generator, from which dropout draws in training, and Informer always."""
        return fork_seeded_rng(int(self.seed.add_(1) if self.training else self.seed), self.seed.device)

    def _encode(self, x: Tensor) -> Tensor:
        with self.fork_rng():
            return self.module(x).reshape(len(x), -1)


class ContrastiveEncoderWithHead(EncoderWithHead):
    """Adds DGMSCL's contrastive loss, times `contrastive_weight`, to the shared objective."""

    encoder: Any  # an `Adapter` of `DGMSCL`

    def __init__(self, *args: Any, contrastive_weight: float) -> None:
        super().__init__(*args)
        self.contrastive_weight = contrastive_weight

    def compute_losses(
        self,
        x: Tensor,
        sequence_lengths: SequenceLengths,
        y: Tensor,
        log_prior: Tensor,
        *args: Any,
        **kwargs: Any,
    ) -> dict[str, Tensor]:
        losses = super().compute_losses(x, sequence_lengths, y, log_prior, *args, **kwargs)
        padded = sequence_lengths.pad_replicate(x, 0, self.encoder.length - x.shape[1])
        with self.encoder.fork_rng():
            loss = self.encoder.module.compute_contrastive_loss(padded.mT, y, log_prior)
        return losses | {"contrastive": self.contrastive_weight * loss}


class Baseline(nn.Module):
    """Class probabilities under equal priors, from a linear head on the `n_features` outputs of `module`."""

    def __init__(
        self, module: nn.Module, length: int, n_features: int, n_classes: int, contrastive_weight: float
    ) -> None:
        super().__init__()
        arguments = Adapter(module, length), nn.Linear(n_features, n_classes), n_features, n_classes
        self.neural_classifier = (
            ContrastiveEncoderWithHead(*arguments, contrastive_weight=contrastive_weight)
            if contrastive_weight and isinstance(module, DGMSCL)
            else EncoderWithHead(*arguments)
        )

    def forward(self, x: Tensor, sequence_lengths: SequenceLengths) -> Tensor:
        return self.neural_classifier(x, sequence_lengths).softmax(1)
