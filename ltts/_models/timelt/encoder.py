"""The multi-scale temporal encoder (eqs. 4 to 6)."""

from typing import Any

import torch
from torch import Tensor, nn

from ltts._models.classification.sequence_lengths import SequenceLengths, apply_along_time
from ltts._models.timelt.config import EncoderConfig


class Downsampling(nn.Module):
    """Eq. 4: halves the resolution."""

    def __init__(self, kind: str, n_channels: int) -> None:
        super().__init__()
        self.kind = kind
        self.taps = nn.Parameter(torch.full((2, n_channels), 0.5)) if kind == "conv" else None

    def forward(self, x: Tensor, sequence_lengths: SequenceLengths) -> Tensor:
        pairs = sequence_lengths.pad_replicate(x, 0, x.shape[1] % 2).unflatten(1, (-1, 2))
        if self.taps is not None:
            return (pairs * self.taps).sum(2)
        first, second = pairs.unbind(2)
        return first.maximum(second) if self.kind == "max" else (first + second) / 2


class Embedding(nn.Module):
    """Eq. 5: a depthwise convolution, a convolution that mixes the channels, and means over segments."""

    def __init__(self, config: EncoderConfig, n_channels: int) -> None:
        super().__init__()
        self.config = config
        n_filters, (depthwise_size, mixing_size) = config.n_depthwise_filters, config.kernel_sizes
        stride = 1, config.stride
        self.padding = depthwise_size // 2 + config.stride * (mixing_size // 2)
        depthwise = nn.Conv2d(
            n_channels, n_filters, (1, depthwise_size), stride, groups=n_channels, bias=False
        )
        with torch.no_grad():  # otherwise a channel's mean dominates the responses
            is_zero_mean = (torch.arange(n_filters) % 4 < 3)[:, None, None, None]
            depthwise.weight -= is_zero_mean * depthwise.weight.mean(-1, keepdim=True)
        self.layers = nn.Sequential(
            depthwise,
            nn.BatchNorm2d(n_filters),
            nn.ReLU(inplace=True),
            nn.Conv2d(n_filters, config.width, (1, mixing_size), stride, bias=False),
            nn.BatchNorm2d(config.width),
            nn.ReLU(inplace=True),
        )

    def forward(self, x: Tensor, sequence_lengths: SequenceLengths) -> Tensor:
        """Return (cases, segments, width)."""
        steps = apply_along_time(self.layers, sequence_lengths.pad_replicate(x, self.padding, self.padding))
        output_lengths = sequence_lengths.apply_stride(self.config.stride**2)
        return output_lengths.compute_segment_means(steps, self.config.n_segments)


class GRUBackbone(nn.GRU):
    """Eq. 6."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__(config.width, config.width, num_layers=config.n_backbone_layers, batch_first=True)

    def forward(self, segments: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(segments)[0]


class MLPBackbone(nn.Sequential):
    def __init__(self, config: EncoderConfig) -> None:
        n_inputs = config.n_segments * config.width
        layers = nn.Linear(n_inputs, config.width), nn.ReLU(), nn.Linear(config.width, n_inputs)
        super().__init__(nn.Flatten(), *layers, nn.Unflatten(1, (config.n_segments, config.width)))


class TransformerBackbone(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.positions = nn.Parameter(0.1 * torch.randn(config.n_segments, config.width))
        options: dict[str, Any] = {
            "nhead": config.n_attention_heads,
            "dim_feedforward": config.feedforward_ratio * config.width,
            "dropout": 0.0,
            "batch_first": True,
        }
        self.layers = nn.Sequential(
            *(nn.TransformerEncoderLayer(config.width, **options) for _ in range(config.n_backbone_layers))
        )

    def forward(self, segments: Tensor) -> Tensor:
        return self.layers(segments + self.positions)


BACKBONES = {"gru": GRUBackbone, "mlp": MLPBackbone, "transformer": TransformerBackbone}


class MultiScaleEncoder(nn.Module):
    """Maps a batch of cases to their embeddings z, of shape (cases, `n_features`)."""

    def __init__(self, config: EncoderConfig, n_channels: int) -> None:
        super().__init__()
        self.config = config
        self.downsampling = Downsampling(config.downsampling, n_channels)
        self.embeddings = nn.ModuleList(Embedding(config, n_channels) for _ in range(config.n_scales))
        self.backbone = BACKBONES[config.backbone](config) if config.backbone else None
        self.n_features = config.n_scales * config.width * (3 if config.backbone else 1)
        self.norm = nn.BatchNorm1d(self.n_features)

    def forward(self, x: Tensor, sequence_lengths: SequenceLengths) -> Tensor:
        x = x.clamp(-self.config.input_limit, self.config.input_limit)
        scales = []
        for scale, embedding in enumerate(self.embeddings):
            if scale:
                x, sequence_lengths = self.downsampling(x, sequence_lengths), sequence_lengths.apply_stride(2)
            scales.append(embedding(x, sequence_lengths))
        segments = torch.stack(scales, 1).flatten(0, 1)  # one backbone call serves all scales
        summaries = [(segments.mean(1) + self.config.log_offset).log()]
        if self.backbone is not None:
            states = self.backbone(segments)
            summaries += [states.mean(1), states[:, -1]]
        return self.norm(torch.cat(summaries, 1).view(-1, self.n_features))
