"""TimeLT's objective (eq. 9), for its own encoder or any other."""

import torch.nn.functional as F
from torch import Tensor, nn

from ltts._models.classification.batch_sampler import MIN_PRIOR
from ltts._models.classification.boundaries import BoundaryLosses
from ltts._models.classification.sequence_lengths import SequenceLengths

LABEL_SMOOTHING = 0.05


def compute_label_smoothing(log_prior: Tensor) -> float:
    """Return the smoothing for batches of this prior: less if a class has under half of a uniform prior.

    Smoothing sets a minimum probability, which division by a much smaller prior would turn into a prediction.
    """
    prior = log_prior.exp()
    prior = prior[prior > 2 * MIN_PRIOR]
    return LABEL_SMOOTHING * min(1.0, 2 * len(prior) * float(prior.min()))


class EncoderWithHead(nn.Module):
    """An encoder with `n_features` outputs per case, and a head whose logits assume a uniform prior."""

    def __init__(self, encoder: nn.Module, head: nn.Module, n_features: int, n_classes: int) -> None:
        super().__init__()
        self.encoder, self.head, self.n_classes = encoder, head, n_classes
        self.boundary_losses = BoundaryLosses(n_classes, n_features)

    def forward(self, x: Tensor, sequence_lengths: SequenceLengths) -> Tensor:
        return self.head(self.encoder(x, sequence_lengths))

    def compute_losses(
        self,
        x: Tensor,
        sequence_lengths: SequenceLengths,
        y: Tensor,
        log_prior: Tensor,
        boundary_weight: float,
        direction_weight: float,
        label_smoothing: float = LABEL_SMOOTHING,
    ) -> dict[str, Tensor]:
        """Return the terms of eq. 9. `log_prior` is that of the batches, so the logits need not learn it."""
        z = self.encoder(x, sequence_lengths)
        repelling, directional = self.boundary_losses(z.float(), y)
        return {
            "cross_entropy": F.cross_entropy(self.head(z) + log_prior, y, label_smoothing=label_smoothing),
            "boundary": boundary_weight * repelling,
            "direction": direction_weight * directional,
        }
