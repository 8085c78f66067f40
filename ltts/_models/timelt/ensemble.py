"""Combining fitted members into one model."""

from dataclasses import replace

import numpy as np

from ltts._models.timelt.config import TimeLTConfig
from ltts._models.timelt.fitting import FitResult, OutOfFoldPredictions
from ltts._models.timelt.network import TimeLT


def combine_members(
    config: TimeLTConfig, results: list[FitResult]
) -> tuple[TimeLT, list[OutOfFoldPredictions]]:
    """Return the model and its out-of-fold predictions. Baseline heads without any weight are removed."""
    network = TimeLT(config, [result.member for result in results]).eval()
    if not any(member.host_weights[1][2] for member in network.members):
        network.config = replace(config, baseline=None)
        for member in network.members:
            member.baseline_head = None
    by_mode = list(zip(*(result.out_of_fold for result in results), strict=True))
    return network, [
        replace(members[0], probabilities=np.mean([member.probabilities for member in members], axis=0))
        for members in by_mode[: 2 if network.config.baseline else 1]
    ]
