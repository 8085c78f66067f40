"""MPTSNet (Mu, Shahzad and Zhu, 2025): convolutions and attention on a series folded by its main periods.

Tensors have the shape (cases, time, features) unless stated.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltts._models.baselines.sizes import DROPOUT, EXPANSION_FACTOR, N_HEADS, N_LAYERS
from ltts._models.classification.sequence_lengths import apply_along_time

N_PERIODS = 5
KERNEL_SIZES = (1, 3, 5, 7, 9, 11)
GATE_REDUCTION = 16  # the number of features, divided by the hidden size of their gate
GATE_KERNEL_SIZE = 7
TOKEN_WIDTH_FACTOR = 4  # the width of a period's attention, divided by the network's width


def find_periods(series: Tensor) -> list[int]:
    """Return the distinct periods of the strongest Fourier bins of `series` (time,), strongest first."""
    length = len(series)
    bins = 2 + torch.fft.rfft(series).abs()[2 : length // 2].argsort(descending=True, stable=True)
    return list(dict.fromkeys(round(length / index) for index in bins.tolist()))[:N_PERIODS]


def compute_period_weights(x: Tensor, periods: Sequence[int]) -> Tensor:
    """Return the softmax (cases, periods) of the feature mean's amplitudes at `periods`."""
    length = x.shape[1]
    amplitudes = torch.fft.rfft(x.detach().float().mean(2)).abs() * 2 / length
    return amplitudes[:, [round(length / period) for period in periods]].softmax(1)


def add_positional_encoding(x: Tensor) -> Tensor:
    """Add the Transformer's sinusoids: sines to the even features and cosines to the odd ones."""
    _, length, width = x.shape
    frequencies = 1e4 ** (-torch.arange(0, width, 2, device=x.device) / width)
    angles = torch.arange(length, device=x.device)[:, None] * frequencies
    return x + torch.stack([angles.sin(), angles.cos()], 2).flatten(1)


class MPTSNet(nn.Module):
    """`periods` are in steps, and come from `find_periods`."""

    def __init__(self, n_channels: int, length: int, width: int, periods: Sequence[int]) -> None:
        super().__init__()
        self.embedding = nn.Conv1d(n_channels, width, 3, padding=1, padding_mode="circular", bias=False)
        self.blocks = nn.ModuleList(PeriodicBlock(width, periods) for _ in range(N_LAYERS))
        self.norm, self.dropout = nn.LayerNorm(width), nn.Dropout(DROPOUT)

    def forward(self, x: Tensor) -> Tensor:
        x = self.dropout(add_positional_encoding(self.embedding(x).mT.contiguous()))
        for block in self.blocks:
            x = self.norm(block(x))
        return self.dropout(F.gelu(x))


class PeriodicBlock(nn.Module):
    """Adds to its input the attention over all steps, and a weighted mean of one branch per period."""

    def __init__(self, width: int, periods: Sequence[int]) -> None:
        super().__init__()
        self.periods, hidden_size = periods, EXPANSION_FACTOR * width
        self.convolutions = nn.Sequential(
            GatedInception(width, hidden_size), nn.GELU(), GatedInception(hidden_size, width)
        )
        token_width = TOKEN_WIDTH_FACTOR * width
        self.period_attentions = nn.ModuleList(
            nn.Sequential(
                nn.Linear(period * width, token_width),
                SummaryTokenAttention(token_width, hidden_size, period * width),
            )
            for period in periods
        )
        self.step_attention = SummaryTokenAttention(width, hidden_size, width)

    def forward(self, x: Tensor) -> Tensor:
        output, weights = x + self.step_attention(x), compute_period_weights(x, self.periods)
        for index in range(len(self.periods)):
            output = output + weights[:, index, None, None] * self.apply_period_branch(x, index)
        return output

    def apply_period_branch(self, x: Tensor, index: int) -> Tensor:
        """Convolve each of n = ceil(time / period) slices, then attend across them.

        Slice j holds the steps j, j + n, j + 2n and so on, not a run of consecutive steps.
        """
        (n_cases, length, width), period = x.shape, self.periods[index]
        padded = F.pad(x, (0, 0, 0, -length % period))
        slices = padded.unflatten(1, (period, -1)).transpose(1, 2).flatten(0, 1)
        tokens = (slices + self.convolutions(slices)).reshape(n_cases, -1, period * width)
        slices = self.period_attentions[index](tokens).unflatten(2, (period, width))
        return slices.transpose(1, 2).flatten(1, 2)[:, :length]


class GatedInception(nn.Module):
    """The mean of one convolution per size in `KERNEL_SIZES`, gated by feature and then by step."""

    def __init__(self, n_inputs: int, n_outputs: int) -> None:
        super().__init__()
        self.branches: Any = nn.ModuleList(nn.Conv1d(n_inputs, n_outputs, size) for size in KERNEL_SIZES)
        hidden_size = max(1, n_outputs // GATE_REDUCTION)
        self.feature_gate = nn.Sequential(
            nn.Linear(n_outputs, hidden_size, bias=False),
            nn.ReLU(),
            nn.Linear(hidden_size, n_outputs, bias=False),
        )
        self.step_gate = nn.Conv1d(2, 1, GATE_KERNEL_SIZE, padding="same", bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x = self.convolve(x)
        x = x * (self.feature_gate(x.mean(1)) + self.feature_gate(x.max(1).values)).sigmoid()[:, None]
        return x * self.step_gate(torch.stack([x.mean(2), x.max(2).values], 1)).sigmoid().mT

    def convolve(self, x: Tensor) -> Tensor:
        """Return the branches' mean, as one convolution with the mean of their centered kernels."""
        radius = min(max(KERNEL_SIZES) // 2, x.shape[1] - 1)  # further taps would read only padding
        kernels = [
            F.pad(branch.weight, [radius - size // 2] * 2)
            for branch, size in zip(self.branches, KERNEL_SIZES, strict=True)
        ]
        bias = torch.stack([branch.bias for branch in self.branches]).mean(0)
        kernel = torch.stack(kernels).mean(0)[:, :, None]
        return apply_along_time(lambda images: F.conv2d(images, kernel, bias, padding=(0, radius)), x)


class SummaryTokenAttention(nn.Module):
    """A Transformer layer with a learned first token, whose output is concatenated to every other token's."""

    def __init__(self, width: int, hidden_size: int, n_outputs: int) -> None:
        super().__init__()
        self.token = nn.Parameter(torch.randn(1, 1, width))
        self.layer = nn.TransformerEncoderLayer(width, N_HEADS, hidden_size, dropout=0, batch_first=True)
        self.projection = nn.Linear(2 * width, n_outputs)

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.layer(add_positional_encoding(torch.cat([self.token.expand(len(x), 1, -1), x], 1)))
        return self.projection(torch.cat([tokens[:, 1:], tokens[:, :1].expand_as(x)], 2))
