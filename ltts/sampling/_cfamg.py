"""CFAMG as an imbalanced-learn sampler."""

from typing import Any, ClassVar

import numpy as np
import torch

from ltts._constraints import COUNT
from ltts._data.cases.cases import CaseCollection
from ltts._data.cases.missing_values import find_observed_spans
from ltts._data.memory import check_available_memory
from ltts._models.baselines.cfamg import fit_cfamg
from ltts._models.classification.augmentation import compute_copy_counts
from ltts._models.classification.datasets import InMemoryDataset
from ltts._models.classification.scaling import fit_scaling
from ltts._training.seeds import RandomState
from ltts._training.torch_state import use_torch_defaults
from ltts.sampling._base import CaseOversampler, Synthesizer

BYTES_PER_VALUE = 16  # of a padded case: its scaled values and the indices that gather them


class CFAMGOversampler(CaseOversampler):
    """Fill each smaller class with cases from a pair of variational autoencoders, trained on the CPU.

    One autoencoder learns the smaller class and one the largest class. A synthetic case is decoded from half
    of the code of a source in the smaller class, and half of the code of a random case of the largest class.
    It has its source's length and missing values.

    Parameters
    ----------
    sampling_strategy : str, float, dict or callable, default="auto"
        As in imbalanced-learn. "auto" makes all classes as large as the largest.
    max_epochs : int, default=201
        Passes over the largest class, for each smaller class. Training stops earlier after 10 passes without
        a lower loss on the smaller class.
    detach_codes : bool, default=True
        Whether the losses that should separate the halves of a code leave the encoders unchanged, as in the
        authors' code. With False they train the encoders, and both classes share one linear head.
    random_state : int, RandomState or None, default=None
        Seed of the weights, the training and the synthetic cases.

    Attributes
    ----------
    sample_indices_, sampling_strategy_
        As in `PersonalizedOversampler`.

    References
    ----------
    Wang, Huang, Zheng, Liao, Zhu, Li and Liu, KDD 2025, pages 2962 to 2973.
    docs/baseline-implementations.md lists the choices that were ours.

    Examples
    --------
    >>> X, y = np.random.default_rng(0).normal(size=(12, 2, 50)), ["common"] * 9 + ["rare"] * 3
    >>> X_resampled, y_resampled = CFAMGOversampler(max_epochs=2).fit_resample(X, y)
    >>> X_resampled.shape, y_resampled.count("rare")
    ((18, 2, 50), 9)
    """

    _memory_remedy = "Request fewer cases with sampling_strategy, or shorten the longest case."
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **CaseOversampler._parameter_constraints,
        "max_epochs": [COUNT],
        "detach_codes": ["boolean"],
    }

    def __init__(
        self,
        *,
        sampling_strategy: Any = "auto",
        max_epochs: int = 201,
        detach_codes: bool = True,
        random_state: RandomState = None,
    ) -> None:
        self.sampling_strategy = sampling_strategy
        self.max_epochs = max_epochs
        self.detach_codes = detach_codes
        self.random_state = random_state

    def _compute_copy_counts(self, class_counts: np.ndarray) -> np.ndarray:
        return compute_copy_counts(class_counts, beta=1)

    @use_torch_defaults()
    def _make_synthesizer(
        self, cases: CaseCollection, codes: np.ndarray, sources: np.ndarray, rng: np.random.Generator
    ) -> Synthesizer:
        value_count = float(len(cases) + len(sources)) * cases.n_channels * cases.stored_lengths.max()
        check_available_memory(BYTES_PER_VALUE * value_count, "The padded cases", self._memory_remedy)
        indices = np.arange(len(cases))
        scaling = fit_scaling(cases, indices)
        dataset = InMemoryDataset(cases, indices, scaling, torch.device("cpu"))
        length = int(dataset.lengths.max())
        x = dataset.read_batch(torch.from_numpy(indices), length)[0].mT.flatten(1)
        synthetic = self._generate_cases(x, codes, sources, rng).unflatten(1, (-1, length)).numpy()

        def restore_units_and_padding(chunk: np.ndarray, batch: np.ndarray) -> np.ndarray:
            steps = np.arange(batch.shape[2]) - find_observed_spans(batch)[0][:, None, None]
            values = np.take_along_axis(synthetic[chunk], steps.clip(0, length - 1), 2)
            return np.where(
                np.isnan(batch), np.nan, values * scaling.scale[:, None] + scaling.center[:, None]
            )

        return restore_units_and_padding

    def _generate_cases(
        self, x: torch.Tensor, codes: np.ndarray, sources: np.ndarray, rng: np.random.Generator
    ) -> torch.Tensor:
        """Return one synthetic row of `x` per source, from one two-class model per class of the sources."""
        synthetic = x.new_empty(len(sources), x.shape[1])
        majority = x[codes == np.bincount(codes).argmax()]
        for label in np.unique(codes[sources]):
            is_member = codes[sources] == label
            training_seed, generation_seed = rng.integers(2**31, size=2).tolist()
            network = fit_cfamg(
                x[codes == label], majority, self.max_epochs, self.detach_codes, training_seed
            )
            partners = majority[rng.integers(len(majority), size=is_member.sum())]
            generator = torch.Generator().manual_seed(generation_seed)
            synthetic[is_member] = network.generate(x[sources[is_member]], partners, generator)
        return synthetic
