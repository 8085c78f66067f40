"""The baselines that PyPOTS and neuralforecast supply, assembled from their layers as encoders."""

from typing import Any

import torch
import torch.nn.functional as F
from neuralforecast.models import timexer
from pypots.nn.modules import (
    autoformer,
    dlinear,
    fedformer,
    informer,
    patchtst,
    pyraformer,
    segrnn,
    timemixer,
    timemixerpp,
    transformer,
)
from pypots.nn.modules.transformer.embedding import DataEmbedding
from torch import Tensor, nn

from ltts._compat import import_neuralforecast_layers
from ltts._models.baselines.attention import PyramidAttention, SparseAttention, permute_attention_outputs
from ltts._models.baselines.running_periods import RunningPeriodMixer
from ltts._models.baselines.sizes import (
    DROPOUT,
    EXPANSION_FACTOR,
    MOVING_AVERAGE_LENGTH,
    N_HEADS,
    N_LAYERS,
    PATCH_LENGTH,
)


def _flatten_tokens(tokens: Tensor, n_cases: int) -> Tensor:
    """Apply GELU to per-case or per-channel tokens, and reshape them to (cases, features)."""
    return F.gelu(tokens).reshape(n_cases, -1)


class _StepwiseEncoder(nn.Module):
    """Embeds each step, and passes the sequence to one of PyPOTS's encoders."""

    def __init__(
        self, n_channels: int, length: int, width: int, encoder: nn.Module, use_positional_encoding: bool
    ) -> None:
        super().__init__()
        self.embedding = DataEmbedding(
            n_channels, width, dropout=DROPOUT, with_pos=use_positional_encoding, n_max_steps=length
        )
        self.encoder = encoder

    def forward(self, x: Tensor) -> Tensor:
        return _flatten_tokens(self.encoder(self.embedding(x.mT))[0], len(x))


def _build_transformer_encoder(width: int) -> nn.Module:
    head_size = width // N_HEADS
    return transformer.TransformerEncoder(
        N_LAYERS, width, N_HEADS, head_size, head_size, EXPANSION_FACTOR * width, DROPOUT, 0
    )


class Autoformer(_StepwiseEncoder):
    def __init__(self, n_channels: int, length: int, width: int) -> None:
        encoder = autoformer.AutoformerEncoder(
            N_LAYERS, width, N_HEADS, EXPANSION_FACTOR * width, 1, MOVING_AVERAGE_LENGTH, DROPOUT, "gelu"
        )
        super().__init__(
            n_channels,
            length,
            width,
            permute_attention_outputs(encoder, (0, 2, 1, 3)),
            use_positional_encoding=False,
        )


class Informer(_StepwiseEncoder):
    def __init__(self, n_channels: int, length: int, width: int) -> None:
        def build_layer() -> nn.Module:
            head_size, sparse = width // N_HEADS, SparseAttention(mask_flag=False)
            attention = transformer.MultiHeadAttention(sparse, width, N_HEADS, head_size, head_size)
            return informer.InformerEncoderLayer(attention, width, EXPANSION_FACTOR * width, DROPOUT, "gelu")

        distilling = [informer.ConvLayer(width) for _ in range(N_LAYERS - 1)]
        encoder = informer.InformerEncoder(
            [build_layer() for _ in range(N_LAYERS)], distilling, nn.LayerNorm(width)
        )
        super().__init__(
            n_channels,
            length,
            width,
            permute_attention_outputs(encoder, (0, 2, 1, 3)),
            use_positional_encoding=True,
        )


class FEDformer(_StepwiseEncoder):
    """PyPOTS's Fourier block needs 8 heads, and would move any but the lowest modes to other frequencies."""

    def __init__(self, n_channels: int, length: int, width: int) -> None:
        encoder = fedformer.FEDformerEncoder(
            length,
            N_LAYERS,
            width,
            8,
            EXPANSION_FACTOR * width,
            MOVING_AVERAGE_LENGTH,
            DROPOUT,
            "Fourier",
            64,
            "lowest",
            "gelu",
        )
        super().__init__(
            n_channels,
            length,
            width,
            permute_attention_outputs(encoder, (0, 1, 3, 2)),
            use_positional_encoding=True,
        )


class Pyraformer(_StepwiseEncoder):
    def __init__(self, n_channels: int, length: int, width: int) -> None:
        encoder = pyraformer.PyraformerEncoder(
            length,
            N_LAYERS,
            width,
            N_HEADS,
            EXPANSION_FACTOR * width,
            DROPOUT,
            0,
            window_size=[4, 4],
            inner_size=5,
        )
        for layer in encoder.layer_stack:
            layer.slf_attn.attention_operator = PyramidAttention()
        super().__init__(n_channels, length, width, encoder, use_positional_encoding=True)


class SegRNN(nn.Module):
    """The features are a forecast of one segment."""

    def __init__(self, n_channels: int, length: int, width: int) -> None:
        super().__init__()
        self.backbone = segrnn.BackboneSegRNN(length, n_channels, PATCH_LENGTH, PATCH_LENGTH, width, DROPOUT)

    def forward(self, x: Tensor) -> Tensor:
        return self.backbone(x.mT)


class DLinear(nn.Module):
    """The features are a forecast as long as the case."""

    def __init__(self, n_channels: int, length: int, width: int) -> None:
        super().__init__()
        self.decomposition = autoformer.SeriesDecompositionBlock(MOVING_AVERAGE_LENGTH)
        self.backbone = dlinear.BackboneDLinear(length, n_channels, d_model=width)

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(*self.backbone(*self.decomposition(x.mT)))


class PatchTST(nn.Module):
    def __init__(self, n_channels: int, length: int, width: int) -> None:
        super().__init__()
        self.embedding = patchtst.PatchEmbedding(
            width, PATCH_LENGTH, PATCH_LENGTH // 2, PATCH_LENGTH // 2, DROPOUT
        )
        self.encoder = _build_transformer_encoder(width)

    def forward(self, x: Tensor) -> Tensor:
        return _flatten_tokens(self.encoder(self.embedding(x))[0], len(x))


class ITransformer(nn.Module):
    def __init__(self, n_channels: int, length: int, width: int) -> None:
        super().__init__()
        self.embedding = nn.Sequential(nn.Linear(length, width), nn.Dropout(DROPOUT))
        self.encoder = _build_transformer_encoder(width)

    def forward(self, x: Tensor) -> Tensor:
        return _flatten_tokens(self.encoder(self.embedding(x))[0], len(x))


class _MixerEncoder(nn.Module):
    """One of the two TimeMixer backbones in its classification mode, without its own head."""

    def __init__(self, backbone: type, n_channels: int, length: int, width: int, **options: Any) -> None:
        super().__init__()
        self.backbone = backbone(
            task_name="classification",
            n_steps=length,
            n_features=n_channels,
            n_pred_steps=0,
            n_pred_features=0,
            n_classes=1,
            n_layers=N_LAYERS,
            d_model=width,
            dropout=DROPOUT,
            channel_independence=False,
            downsampling_layers=2,
            downsampling_window=2,
            use_future_temporal_feature=False,
            **options,
        )
        self.backbone.projection = nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.backbone.classification(x.mT, torch.ones_like(x[:, 0]))


class TimeMixer(_MixerEncoder):
    def __init__(self, n_channels: int, length: int, width: int) -> None:
        options = {
            "decomp_method": "moving_avg",
            "moving_avg": MOVING_AVERAGE_LENGTH,
            "downsampling_method": "avg",
        }
        backbone = timemixer.BackboneTimeMixer
        super().__init__(
            backbone, n_channels, length, width, d_ffn=EXPANSION_FACTOR * width, top_k=0, **options
        )


class TimeMixerPP(_MixerEncoder):
    def __init__(self, n_channels: int, length: int, width: int) -> None:
        options = {"n_heads": N_HEADS, "n_kernels": 2, "channel_mixing": False, "downsampling_method": "conv"}
        backbone = timemixerpp.BackboneTimeMixerPP
        super().__init__(backbone, n_channels, length, width, d_ffn=width, top_k=2, **options)
        self.backbone.encoder_model = nn.ModuleList(
            RunningPeriodMixer(block, length // 4) for block in self.backbone.encoder_model
        )


class TimeXer(nn.Module):
    """Every channel is endogenous in turn, with all of them as the exogenous ones."""

    def __init__(self, n_channels: int, length: int, width: int) -> None:
        shared_layers = import_neuralforecast_layers()

        def build_attention() -> nn.Module:
            full_attention = shared_layers.FullAttention(mask_flag=False, attention_dropout=0)
            return shared_layers.AttentionLayer(full_attention, width, N_HEADS)

        super().__init__()
        self.endogenous = timexer.EnEmbedding(n_channels, width, PATCH_LENGTH, DROPOUT)
        self.exogenous = shared_layers.DataEmbedding_inverted(length, width, DROPOUT)
        layers = [
            timexer.EncoderLayer(
                build_attention(), build_attention(), width, EXPANSION_FACTOR * width, DROPOUT, "gelu"
            )
            for _ in range(N_LAYERS)
        ]
        self.encoder = timexer.Encoder(layers, nn.LayerNorm(width))

    def forward(self, x: Tensor) -> Tensor:
        return _flatten_tokens(self.encoder(self.endogenous(x)[0], self.exogenous(x.mT, None)), len(x))
