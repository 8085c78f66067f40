"""CFAMG (Wang et al., 2025): minority cases decoded from a minority code and a majority code.

Cases are flattened to (cases, values). A code has the shape (cases, 2, `CODE_SIZE`): its causal half, which
is meant to determine the class, and its non-causal half.
"""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltts._training.seeds import apply_dropout, fork_seeded_rng

HIDDEN_SIZES = (32, 64, 128)  # of the encoder; the decoder reverses them and `DROPOUT_RATES`
DROPOUT_RATES = (0.1, 0.1, 0.2)
CODE_SIZE = 32
CRITIC_SIZE, CRITIC_DROPOUT = 16, 0.1
MAX_BATCH_SIZE = 32
LEARNING_RATE, WEIGHT_DECAY = 1e-3, 1e-4
FREEZE_EPOCH, FROZEN_LEARNING_RATE = 30, 1e-4  # both for the minority autoencoder only
N_ITER_NO_CHANGE = 10  # epochs without a lower minority loss


class LatentCode(NamedTuple):
    sample: Tensor
    mean: Tensor
    spread: Tensor  # as in the authors' code, a standard deviation in `sample` but a variance in the KL term


class DropoutMLP(nn.Module):
    """Stages of dropout, a linear layer and ReLU. Dropout draws from `generator`, and is off without one."""

    def __init__(self, sizes: tuple[int, ...], dropout_rates: tuple[float, ...]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))
        self.dropout_rates = dropout_rates

    def forward(self, x: Tensor, generator: torch.Generator | None) -> Tensor:
        for layer, rate in zip(self.layers, self.dropout_rates, strict=True):
            x = layer(apply_dropout(x, rate, generator)).relu()
        return x


class ClassAutoencoder(nn.Module):
    """One class's variational autoencoder, with a critic of the dependence between the halves of a code."""

    def __init__(self, n_values: int) -> None:
        super().__init__()
        self.encoder = DropoutMLP((n_values, *HIDDEN_SIZES), DROPOUT_RATES)
        self.code_projection = nn.Linear(HIDDEN_SIZES[-1], 4 * CODE_SIZE)
        self.decoder = DropoutMLP((2 * CODE_SIZE, *HIDDEN_SIZES[::-1]), DROPOUT_RATES[::-1])
        self.output_projection = nn.Linear(HIDDEN_SIZES[0], n_values)
        self.critic = DropoutMLP((2 * CODE_SIZE, CRITIC_SIZE), (CRITIC_DROPOUT,))
        self.critic_projection = nn.Linear(CRITIC_SIZE, 1)

    def encode(self, x: Tensor, generator: torch.Generator) -> LatentCode:
        hidden = self.encoder(x, generator if self.training else None)
        mean, raw_spread = self.code_projection(hidden).view(len(x), 2, 2, CODE_SIZE).unbind(1)
        spread = F.softplus(raw_spread) + 1e-6
        return LatentCode(mean + spread * torch.randn(mean.shape, generator=generator), mean, spread)

    def decode(self, code: Tensor, generator: torch.Generator | None = None) -> Tensor:
        return self.output_projection(self.decoder(code.flatten(1), generator))

    def criticize(self, code: Tensor, generator: torch.Generator) -> Tensor:
        hidden = apply_dropout(self.critic(code.flatten(1), generator), CRITIC_DROPOUT, generator)
        return self.critic_projection(hidden).sigmoid()


class CFAMG(nn.Module):
    """Index 0 of `autoencoders` and `heads` is the minority class, and index 1 the majority class.

    With `detach_codes`, the critics and the heads do not train the encoders. Without it they do, and the
    classes share one linear head.
    """

    def __init__(self, n_values: int, detach_codes: bool) -> None:
        super().__init__()
        self.detach_codes = detach_codes
        self.autoencoders: Any = nn.ModuleList(ClassAutoencoder(n_values) for _ in range(2))
        self.heads = nn.ModuleList(
            [nn.Sequential(nn.Linear(2 * CODE_SIZE, 2), nn.ReLU(), nn.Softmax(1)) for _ in range(2)]
            if detach_codes
            else [nn.Linear(2 * CODE_SIZE, 2)] * 2
        )

    def compute_losses(self, batches: list[Tensor], generator: torch.Generator) -> Tensor:
        """Return each class's loss, from a minority batch and a majority batch of equal size."""
        codes = [model.encode(x, generator) for model, x in zip(self.autoencoders, batches, strict=True)]
        samples = [code.sample.detach() if self.detach_codes else code.sample for code in codes]
        losses = []
        for label, (model, x, code) in enumerate(zip(self.autoencoders, batches, codes, strict=True)):
            sample = samples[label]
            shuffled = swap_noncausal_half(sample, sample[torch.randperm(len(x), generator=generator)])
            swapped = swap_noncausal_half(sample, samples[1 - label])
            scores = model.criticize(torch.cat([sample, shuffled]), generator)
            logits = self.heads[label](torch.cat([shuffled, swapped]).flatten(1))
            losses.append(
                F.mse_loss(model.decode(code.sample, generator), x)
                + compute_kl_loss(code)
                + compute_dependence_loss(*scores.chunk(2))
                + 2 * F.cross_entropy(logits, torch.full((len(logits),), label))
            )
        return torch.stack(losses)

    @torch.no_grad()
    def generate(self, minority: Tensor, majority: Tensor, generator: torch.Generator) -> Tensor:
        """Return one synthetic minority case for each pair of a minority case and a majority case."""
        minority_model, majority_model = self.autoencoders
        code = swap_noncausal_half(
            minority_model.encode(minority, generator).sample,
            majority_model.encode(majority, generator).sample,
        )
        return minority_model.decode(code)


def swap_noncausal_half(code: Tensor, other: Tensor) -> Tensor:
    """Return the causal half of `code` with the non-causal half of `other`."""
    return torch.stack([code[:, 0], other[:, 1]], 1)


def compute_kl_loss(code: LatentCode) -> Tensor:
    """Return the divergence from a standard normal distribution, averaged over the cases and both halves."""
    return (code.mean.square() + code.spread - 1 - code.spread.log()).sum(2).mean() / 2


def compute_dependence_loss(joint_scores: Tensor, shuffled_scores: Tensor) -> Tensor:
    """Return the mutual information term, from the critic's scores of intact and of shuffled codes."""
    difference = joint_scores - shuffled_scores
    return (difference + difference.clamp(max=0).square()).mean()


def fit_cfamg(minority: Tensor, majority: Tensor, max_epochs: int, detach_codes: bool, seed: int) -> CFAMG:
    """Train on full batches in the given order. An epoch is one pass over `majority`."""
    with fork_seeded_rng(seed):
        network = CFAMG(minority.shape[1], detach_codes)
    generator = torch.Generator().manual_seed(seed)
    groups = [list(model.parameters()) for model in network.autoencoders]
    for group, head in zip(groups, network.heads.children(), strict=False):  # a shared head occurs once
        group.extend(head.parameters())
    optimizer = torch.optim.Adam(
        [{"params": group} for group in groups], LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True
    )
    batch_size = min(MAX_BATCH_SIZE, len(minority), len(majority))
    minority_batches, majority_batches = (
        x.split(batch_size)[: len(x) // batch_size] for x in (minority, majority)
    )
    best_loss, best_epoch = math.inf, 0
    for epoch in range(max_epochs):
        if epoch == FREEZE_EPOCH:
            network.autoencoders[0].encoder.requires_grad_(False)
            optimizer.param_groups[0]["lr"] = FROZEN_LEARNING_RATE
        minority_loss = 0.0
        for index, batch in enumerate(majority_batches):
            optimizer.zero_grad()
            losses = network.compute_losses(
                [minority_batches[index % len(minority_batches)], batch], generator
            )
            losses.sum().backward()
            for group in groups:
                nn.utils.clip_grad_norm_(group, 1.0, foreach=True)
            optimizer.step()
            minority_loss += losses[0].item()
        if minority_loss < best_loss:
            best_loss, best_epoch = minority_loss, epoch
        elif epoch - best_epoch >= N_ITER_NO_CHANGE:
            break
    return network.eval()
