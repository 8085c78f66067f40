"""Makes TimeMixer++'s prediction for a case independent of the other cases in its batch."""

from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM = 0.1  # the weight of a training batch in the running spectrum


class RunningPeriodMixer(nn.Module):
    """Applies a `MixerBlock` of PyPOTS, which by itself would select its periods from each batch's spectrum.

    As in batch normalization, training uses the batch's spectrum and prediction its running mean. `n_steps`
    is the length of the coarsest scale.
    """

    running_spectrum: Tensor

    def __init__(self, block: Any, n_steps: int) -> None:
        super().__init__()
        self.block = block
        self.register_buffer("running_spectrum", torch.zeros(n_steps // 2 + 1))

    def forward(self, scales: list[Tensor]) -> list[Tensor]:
        """Mix `scales`, each (cases, time, features), from the finest to the coarsest."""
        amplitudes, spectrum = torch.fft.rfft(scales[-1].float(), dim=1).abs().mean(2), self.running_spectrum
        if self.training:
            spectrum = amplitudes.detach().mean(0)
            self.running_spectrum.lerp_(spectrum, MOMENTUM)
        bins = 1 + spectrum[1:].topk(self.block.k).indices
        branches = [self._mix_scales(scales, scales[-1].shape[1] // index) for index in bins.tolist()]
        return [
            self.block.layer_norm(
                self.block.multi_reso_mixing(amplitudes[:, bins], x, torch.stack(outputs, -1))
            )
            for x, *outputs in zip(scales, *branches, strict=True)
        ]

    def _mix_scales(self, scales: list[Tensor], period: int) -> list[Tensor]:
        images = [self.block.dual_axis_attn(self.block.time_imaging(x, period)) for x in scales]
        seasons, trends = map(list, zip(*images, strict=True))
        return self.block.multi_scale_mixing(seasons, trends, [x.shape[1] for x in scales])
