"""What the oversamplers share: the input, the choice of each copy's source, and the output."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from imblearn.base import BaseSampler
from imblearn.utils import check_sampling_strategy

from ltts._compat import Interval, StrOptions, _safe_indexing
from ltts._data.cases.alignment import align_with_cases
from ltts._data.cases.cases import CaseCollection, restore_container, validate_cases
from ltts._data.cases.input_shape import record_input_shape
from ltts._data.cases.labels import encode_labels, validate_labels
from ltts._data.memory import check_available_memory
from ltts._training.seeds import RandomState, draw_seed

STRATEGIES = {"auto", "minority", "not minority", "not majority", "all"}

# Maps the indices of some copies and their sources' values (copies, channels, time) to the copies' values.
Synthesizer = Callable[[np.ndarray, np.ndarray], np.ndarray]


class CaseOversampler(BaseSampler):
    """Appends copies: synthetic cases, each derived from one source case of its class."""

    sampling_strategy: Any
    random_state: RandomState

    _sampling_type = "over-sampling"
    _memory_remedy: ClassVar[str]
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "sampling_strategy": [
            StrOptions(STRATEGIES),
            Interval(Real, 0, 1, closed="right"),
            Mapping,
            callable,
        ],
        "random_state": ["random_state"],
    }

    @abstractmethod
    def _compute_copy_counts(self, class_counts: np.ndarray) -> np.ndarray:
        """Return each class's number of copies for `sampling_strategy="auto"`."""

    @abstractmethod
    def _make_synthesizer(
        self, cases: CaseCollection, codes: np.ndarray, sources: np.ndarray, rng: np.random.Generator
    ) -> Synthesizer:
        """Prepare one copy for each case index in `sources`. `codes` are the cases' class indices."""

    def fit(self, X: Any, y: Any) -> Self:
        """Check the input and count the copies, without making them."""
        self._count_copies(X, y)
        return self

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """Return `X` and `y` followed by the copies, in the containers that they came in.

        `X` is anything that `TimeLTClassifier.fit` takes. Integer and float16 values come back as floats wide
        enough to hold the noise, and pandas objects get a new index.
        """
        y = align_with_cases(y, X, "y")
        cases, codes = self._count_copies(X, y)
        values = self._fit_resample(cases, codes)
        labels = _safe_indexing(y if hasattr(y, "__getitem__") else np.asarray(y), self.sample_indices_)
        if isinstance(labels, pd.Series | pd.DataFrame):
            labels = labels.reset_index(drop=True)
        return restore_container(values, X, cases), labels

    def _count_copies(self, X: Any, y: Any) -> tuple[CaseCollection, np.ndarray]:
        self._validate_params()
        cases = validate_cases(X)
        classes, codes = encode_labels(validate_labels(_decode_one_hot(y), len(cases)))
        record_input_shape(self, cases)
        copy_counts = dict(
            zip(classes.tolist(), self._compute_copy_counts(np.bincount(codes)).tolist(), strict=True)
        )
        if self.sampling_strategy != "auto":
            requested = check_sampling_strategy(self.sampling_strategy, classes[codes], "over-sampling")
            is_selection = isinstance(self.sampling_strategy, str)
            copy_counts = {
                label: count * (label in requested) if is_selection else int(requested.get(label, 0))
                for label, count in copy_counts.items()
            }
        self.sampling_strategy_ = copy_counts
        return cases, codes

    def _fit_resample(self, cases: CaseCollection, codes: np.ndarray) -> np.ndarray | list[np.ndarray]:
        # Before numpy 2.2, default_rng rejects a RandomState.
        has_state = isinstance(self.random_state, np.random.RandomState)
        rng = np.random.default_rng(draw_seed(self.random_state) if has_state else self.random_state)
        # Every case of a class is copied once before any is copied twice.
        members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        copies = self.sampling_strategy_.values()
        sources = np.concatenate(
            [np.resize(rng.permutation(rows), n) for rows, n in zip(members, copies, strict=True)]
        )
        indices = np.concatenate([np.arange(len(cases)), sources])
        n_bytes = float(cases.stored_lengths[indices].sum()) * cases.n_channels * cases.dtype.itemsize
        check_available_memory(n_bytes, "The resampled cases", self._memory_remedy)

        values = _allocate_output(cases, len(sources))
        synthesize = self._make_synthesizer(cases, codes, sources, rng)
        for chunk in cases.iterate_chunks(sources):
            batch = synthesize(chunk, cases.take(sources[chunk])).astype(cases.dtype, copy=False)
            if isinstance(values, np.ndarray):
                values[len(cases) + chunk] = batch
            else:
                for copy, case in zip(chunk, batch, strict=True):
                    values[len(cases) + copy] = case[:, : cases.stored_lengths[sources[copy]]]
        self.sample_indices_ = indices
        return values

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = False
        tags.sampler_tags.sample_indices = True
        return tags


def _decode_one_hot(y: Any) -> Any:
    """Return class indices for one-hot labels, which imbalanced-learn's samplers accept too."""
    if (
        getattr(y, "ndim", 1) == 2
        and y.shape[1] > 1
        and np.isin(y, (0, 1)).all()
        and (y.sum(axis=1) == 1).all()
    ):
        return np.asarray(y).argmax(axis=1)
    return y


def _allocate_output(cases: CaseCollection, n_copies: int) -> np.ndarray | list[np.ndarray]:
    """Return the original cases, followed by `n_copies` uninitialized ones."""
    if isinstance(cases.data, list):
        return [case.astype(cases.dtype) for case in cases.data] + [np.empty(0)] * n_copies
    values = np.empty((len(cases) + n_copies, *cases.data.shape[1:]), cases.dtype)
    values[: len(cases)] = cases.data
    return values
