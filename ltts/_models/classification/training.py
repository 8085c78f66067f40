"""Training an encoder and its head on oversampled batches."""

from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ltts._models.classification.batch_sampler import BatchSampler
from ltts._models.classification.datasets import CaseDataset, LabeledDataset, StreamingDataset
from ltts._models.classification.objective import EncoderWithHead, compute_label_smoothing
from ltts._training.distributed import get_local_batch_size
from ltts._training.loop import History, run_training_loop
from ltts._training.trainer import OptimizerConfig, RunConfig

WEIGHT_DECAY = 0.05


@dataclass(frozen=True)
class ClassifierTrainingConfig:
    """The budget, the augmentation and the loss weights. `TimeLTClassifier` documents them."""

    n_steps: int
    batch_size: int
    learning_rate: float
    alpha: float
    beta: float
    noise_scale: str
    boundary_weight: float
    direction_weight: float


def choose_step_count(data: LabeledDataset, is_blended: bool) -> int:
    """Return the default number of steps. A network that is blended with a kernel head needs fewer."""
    return max(60, round((4 if is_blended else 6) * len(data.original_indices) ** 0.5))


def choose_batch_size(data: LabeledDataset) -> int:
    """Return the default batch size: larger for more cases, and smaller for cases of many values."""
    n_cases = len(data.original_indices)
    batch_size = 32 if n_cases < 1000 else 64 if n_cases < 20_000 else 128
    return max(8, min(batch_size, 2**20 // (data.cases.window_length * data.cases.n_channels)))


def train_classifier(
    network: EncoderWithHead,
    config: ClassifierTrainingConfig,
    data: LabeledDataset,
    validation_data: LabeledDataset | None,
    generator: torch.Generator,
    run: RunConfig,
) -> History:
    """Train `network` in place, on batches that `generator` draws from `data`."""
    if run.cuda_graph and isinstance(data.cases, StreamingDataset):
        raise ValueError(
            "cuda_graph=True requires the cases in device memory, but they do not fit. Set cuda_graph=False."
        )
    sampler = BatchSampler(data, network.n_classes, config.alpha, config.beta, config.noise_scale)
    label_smoothing = compute_label_smoothing(sampler.log_prior)

    def compute_batch_losses() -> dict[str, Tensor]:
        batch = sampler.draw_batch(get_local_batch_size(config.batch_size), generator)
        return network.compute_losses(
            *batch, sampler.log_prior, config.boundary_weight, config.direction_weight, label_smoothing
        )

    validate = None if validation_data is None else partial(_compute_balanced_loss, data=validation_data)
    optimizer_config = OptimizerConfig(config.n_steps, config.learning_rate, weight_decay=WEIGHT_DECAY)
    return run_training_loop(network, compute_batch_losses, generator, optimizer_config, run, validate)


@torch.no_grad()
def compute_logits(network: nn.Module, cases: CaseDataset, indices: Tensor) -> Tensor:
    """Return the logits of the cases at `indices`, which are sorted by descending length."""
    return torch.cat([network(*batch) for batch in cases.iterate_batches(indices)])


def _compute_balanced_loss(network: nn.Module, data: LabeledDataset) -> float:
    """Return the mean over classes of each class's cross-entropy."""
    indices = data.cases.sort_by_length(data.original_indices)
    logits = compute_logits(network, data.cases, indices)
    counts = torch.bincount(data.y, minlength=logits.shape[1])
    return F.cross_entropy(logits, data.y[indices], weight=1 / counts.clamp(min=1)).item()
