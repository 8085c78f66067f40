"""DGMSCL (Qian et al., 2025): a graph network over the channels, with supervised contrastive losses.

Features have the shape (cases, nodes, time, features), and adjacency matrices (slots, nodes, nodes).
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltts._models.baselines.contrast import compute_hierarchical_loss, encode_overlapping_views
from ltts._training.seeds import apply_dropout

N_SLOTS = 4  # equal intervals of time, each with its own graph
KERNEL_SIZES = (9, 5, 3)
POOLING_FRACTION = 0.2  # of the channels; each layer removes this many nodes
GRAPH_DROPOUT = 0.5


def draw_adjacency(n_nodes: int) -> Tensor:
    """Return each slot's `n_nodes` edges: the largest off-diagonal products of two random vectors."""
    sources, targets = (nn.init.xavier_uniform_(torch.empty(N_SLOTS, n_nodes)) for _ in range(2))
    scores = sources[:, :, None] * targets[:, None]
    scores.diagonal(dim1=1, dim2=2).fill_(-torch.inf)  # a single node still gets its self-loop
    edges = scores.flatten(1).topk(n_nodes).indices
    return torch.zeros(N_SLOTS, n_nodes**2).scatter(1, edges, 1).view_as(scores)


class DGMSCL(nn.Module):
    """The features are the last layer's means over the nodes and the steps."""

    adjacency: Tensor

    def __init__(self, n_channels: int, length: int, width: int) -> None:
        super().__init__()
        self.register_buffer("adjacency", draw_adjacency(n_channels))  # top-k passes no gradient
        widths = [1, width // 2, width, 2 * width]
        node_counts = [max(1, round(n_channels * (1 - POOLING_FRACTION * depth))) for depth in range(4)]
        self.layers = nn.ModuleList(
            GraphLayer(
                widths[depth], widths[depth + 1], node_counts[depth], node_counts[depth + 1], kernel_size
            )
            for depth, kernel_size in enumerate(KERNEL_SIZES)
        )
        # Applied to the nonnegative features themselves, the contrastive loss stops them from learning.
        self.contrastive_projection = nn.Linear(widths[-1], width)

    def forward(self, x: Tensor) -> Tensor:
        return self.encode_steps(x).mean(1)

    def encode_steps(self, x: Tensor) -> Tensor:
        """Map cases (cases, channels, time) of any length to (cases, time, features)."""
        length, padding = x.shape[2], -x.shape[2] % N_SLOTS
        features, adjacency = F.pad(x, (padding // 2, padding - padding // 2))[..., None], self.adjacency
        for layer in self.layers:
            features, adjacency = layer(features, adjacency)
        return features.mean(1).narrow(1, padding // 2, length)

    def compute_contrastive_loss(self, x: Tensor, y: Tensor, log_prior: Tensor) -> Tensor:
        """Contrast three crops of each case, weighting a case by the inverse of its class's prior."""
        weights = (-log_prior[y]).exp()
        views = self.contrastive_projection(encode_overlapping_views(self.encode_steps, x))
        return compute_hierarchical_loss(views.float(), y, weights / weights.mean())


class GraphLayer(nn.Module):
    """A convolution over time, message passing within each slot, and pooling to fewer nodes."""

    def __init__(
        self, n_inputs: int, n_outputs: int, n_nodes: int, n_pooled_nodes: int, kernel_size: int
    ) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(n_inputs, n_outputs, (1, kernel_size), padding="same")
        self.epsilon = nn.Parameter(torch.zeros(()))
        self.slot_projections = nn.ModuleList(
            nn.Linear(n_outputs, n_outputs, bias=False) for _ in range(N_SLOTS)
        )
        self.pooling = nn.Conv2d(n_nodes, n_pooled_nodes, (kernel_size, 1), padding="same")
        self.tap_weights = nn.Parameter(nn.init.xavier_uniform_(torch.empty(kernel_size, 1)))
        self.norm = nn.BatchNorm2d(n_outputs)

    def forward(self, x: Tensor, adjacency: Tensor) -> tuple[Tensor, Tensor]:
        x = self.convolution(x.movedim(3, 1)).movedim(1, 3)
        x = self.pooling(self.pass_messages(x, adjacency))
        x = self.norm(x.movedim(3, 1)).movedim(1, 3).relu()
        if self.training:  # on a CPU, three times as fast as F.dropout
            generator = (
                torch.cuda.default_generators[x.device.index] if x.is_cuda else torch.default_generator
            )
            x = apply_dropout(x, GRAPH_DROPOUT, generator)
        assignment = (self.pooling.weight * self.tap_weights).sum((2, 3))
        return x, assignment @ adjacency @ assignment.T

    def pass_messages(self, x: Tensor, adjacency: Tensor) -> Tensor:
        """Return W_g((1 + epsilon) H_g + D^-1/2 A_g D^-1/2 H_g + H_(g-1)) for each slot g."""
        scales = adjacency.sum(2).clamp(min=1).rsqrt()
        self_loops = (1 + self.epsilon) * torch.eye(x.shape[1], device=x.device)
        operators = self_loops + scales[:, :, None] * adjacency * scales[:, None]
        slots, outputs = x.chunk(N_SLOTS, 2), []
        for index, (slot, projection) in enumerate(zip(slots, self.slot_projections, strict=True)):
            messages = (operators[index].expand(len(x), -1, -1) @ slot.flatten(2)).view_as(slot)
            outputs.append(projection(messages + slots[index - 1] if index else messages))
        return torch.cat(outputs, 2)
