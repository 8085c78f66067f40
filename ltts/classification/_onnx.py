"""The classifier as one module from raw values to probabilities and decisions, for ONNX."""

import json
import os
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ltts._models.classification.datasets import CaseBatch
from ltts._models.classification.scaling import Scaling
from ltts._models.classification.sequence_lengths import SequenceLengths
from ltts._models.timelt.network import CaseBaselines, TimeLT
from ltts.classification._priors import apply_prior, reduce_confidence
from ltts.persistence._onnx import write_onnx


class ClassifierGraph(nn.Module):
    """Its class index is -1 for a case with missing values, or with a p-value below `unknown_p_value`."""

    def __init__(
        self,
        network: TimeLT,
        scaling: Scaling,
        length: int,
        prior: np.ndarray,
        decision_factors: np.ndarray,
        unknown_p_value: float,
        baseline: np.ndarray | None,
    ) -> None:
        super().__init__()
        self.network, self.limit, self.unknown_p_value = network, scaling.limit, unknown_p_value
        self.sequence_lengths = SequenceLengths(torch.tensor([length], device="cpu"), length)
        self.center, self.scale, self.prior, self.decision_factors = (
            nn.Buffer(torch.from_numpy(values).float())
            for values in (scaling.center, scaling.scale, prior, decision_factors)
        )
        self.baseline = None if baseline is None else nn.Buffer(torch.tensor(baseline[None], device="cpu"))

    def forward(self, X: Tensor, X_static: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
        x = ((X.mT - self.center) / self.scale).clamp(-self.limit, self.limit)
        baselines = None if self.baseline is None else CaseBaselines(self.baseline, torch.ones(1).bool())
        likelihoods, p_values = self.network(CaseBatch(x, self.sequence_lengths, None, X_static), baselines)
        probabilities = apply_prior(likelihoods, self.prior)
        class_indices = (probabilities * self.decision_factors).argmax(1)
        if novelty := self.network.config.novelty:
            probabilities = reduce_confidence(
                probabilities, p_values, self.prior, novelty.min_reliable_p_value
            )
        is_complete = X.isfinite().flatten(1).all(1)  # the graph does not interpolate
        return (
            probabilities.where(is_complete[:, None], torch.nan),
            class_indices.where(is_complete & (p_values >= self.unknown_p_value), -1),
            p_values.where(is_complete, torch.nan),
        )

    def export(self, path: str | os.PathLike[str], metadata: dict[str, Any]) -> None:
        """Write the graph, with each value of `metadata` as JSON."""
        config = self.network.config
        shapes: dict[str, tuple[int, ...]] = {"X": (config.n_channels, self.sequence_lengths.n_steps)}
        shapes |= {"X_static": (config.n_static_features,)} if config.n_static_features else {}
        write_onnx(
            self,
            {name: self.center.new_zeros(2, *shape) for name, shape in shapes.items()},
            ["probabilities", "class_indices", "p_values"],
            path,
            {name: json.dumps(value, default=str, ensure_ascii=False) for name, value in metadata.items()},
        )
