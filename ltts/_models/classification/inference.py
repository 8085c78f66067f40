"""Applying a fitted network to the user's cases, one batch at a time."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from ltts._data.cases.cases import CaseCollection
from ltts._models.classification.datasets import CaseBatch
from ltts._models.classification.scaling import Scaling
from ltts._models.classification.sequence_lengths import SequenceLengths
from ltts._training.threads import map_in_threads
from ltts._training.torch_state import use_torch_defaults


class CaseReader:
    """Reads the user's `cases` and their encoded `static` attributes in scaled batches."""

    def __init__(
        self, cases: CaseCollection, scaling: Scaling, device: torch.device, static: np.ndarray | None = None
    ) -> None:
        self.cases, self.scaling, self.device, self.static = cases, scaling, device, static

    def iterate_batches(self, indices: np.ndarray) -> Iterator[tuple[np.ndarray, CaseBatch]]:
        """Yield the cases at `indices`, each batch with its own indices."""
        for positions, x, lengths, missing_channels in self.scaling.iterate_batches(
            self.cases, indices, self.device
        ):
            n_steps, batch_indices = x.shape[1], indices[positions]
            yield (
                batch_indices,
                CaseBatch(
                    x.to(self.device),
                    SequenceLengths.get_unpadded(n_steps, self.device)
                    if lengths.min() == n_steps
                    else SequenceLengths(lengths.to(self.device), n_steps),
                    missing_channels.to(self.device) if missing_channels.any() else None,
                    None
                    if self.static is None
                    else torch.from_numpy(self.static[batch_indices]).to(self.device),
                ),
            )

    @use_torch_defaults()
    @torch.inference_mode()
    def apply(
        self, function: Callable[[np.ndarray, CaseBatch], Tensor], is_thread_safe: bool = False
    ) -> np.ndarray:
        """Return the outputs (cases, outputs) of `function`, which takes a batch's indices and the batch."""

        @use_torch_defaults()
        @torch.inference_mode()
        def apply_to_batch(item: tuple[np.ndarray, CaseBatch]) -> tuple[np.ndarray, Tensor]:
            return item[0], function(*item)

        map_batches = map_in_threads if is_thread_safe and self.device.type == "cpu" else map
        batches = self.iterate_batches(np.arange(len(self.cases)))
        order, results = zip(*map_batches(apply_to_batch, batches), strict=True)
        return torch.cat(results).cpu().numpy()[np.concatenate(order).argsort()]
