"""What the classifiers do around their networks: validate and scale the cases, and apply the prior."""

from numbers import Integral
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from ltts._base import NeuralEstimator
from ltts._compat import Interval, StrOptions
from ltts._constraints import AUTO, COUNT, FRACTION, NON_NEGATIVE
from ltts._data.cases.alignment import align_with_cases
from ltts._data.cases.cases import CaseCollection, validate_cases
from ltts._data.cases.frames import is_frame
from ltts._data.cases.input_shape import check_axis_order, check_input_shape, record_input_shape
from ltts._data.cases.labels import encode_labels, validate_labels
from ltts._models.classification.augmentation import NOISE_SCALES
from ltts._models.classification.datasets import LabeledDataset
from ltts._models.classification.inference import CaseReader
from ltts._models.classification.scaling import fit_scaling
from ltts._models.classification.training import (
    ClassifierTrainingConfig,
    choose_batch_size,
    choose_step_count,
)
from ltts.classification._priors import DEFAULT_PRIOR_EXPONENT, apply_prior, resolve_prior
from ltts.classification._training_set import TrainingSet, build_training_set

MIN_LABEL_CHECK_CASES = 20  # with fewer, a column can equal the labels by chance


class NeuralClassifier(ClassifierMixin, NeuralEstimator):
    """A classifier whose `network_` gives probabilities under a uniform prior.

    Each subclass declares all of its parameters, with their defaults.
    """

    class_prior: Any
    alpha: float
    beta: float
    noise_scale: str
    boundary_weight: float
    direction_weight: float
    check_axis_order: bool

    network_: Any
    n_channels_: int
    class_counts_: np.ndarray
    original_class_counts_: np.ndarray
    baseline_prior_exponent_: float  # only of a classifier that has group baselines

    __metadata_request__fit: ClassVar[dict[str, bool]] = {"sample_indices": True}

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **NeuralEstimator._parameter_constraints,
        "class_prior": [StrOptions({"auto", "uniform", "empirical"}), "array-like", dict],
        "alpha": [NON_NEGATIVE],
        "beta": [FRACTION],
        "noise_scale": [StrOptions(set(NOISE_SCALES))],
        "width": [COUNT],
        "boundary_weight": [NON_NEGATIVE],
        "direction_weight": [NON_NEGATIVE],
        "batch_size": [Interval(Integral, 2, None, closed="left"), AUTO],
        "check_axis_order": ["boolean"],
    }

    def _read_training_set(
        self, X: Any, y: Any, metadata: dict[str, Any], sample_indices: Any
    ) -> TrainingSet:
        """Validate the arguments of `fit`, and set the attributes that describe the data."""
        cases = validate_cases(X)
        if self.check_axis_order:
            check_axis_order(cases)
        labels = validate_labels(align_with_cases(y, X, "y"), len(cases))
        if is_frame(X) and cases.is_2d:
            _check_for_label_column(cases, labels)
        self.classes_, y = encode_labels(labels)
        record_input_shape(self, cases)
        training_set = build_training_set(cases, y, metadata, sample_indices)
        self.class_counts_ = self.original_class_counts_ = np.zeros(len(self.classes_))
        self._add_class_counts(training_set)
        self.prior_exponent_ = DEFAULT_PRIOR_EXPONENT
        self._resolve_prior()
        self.scaling_ = fit_scaling(cases, training_set.list_original_indices())
        return training_set

    def _add_class_counts(self, training_set: TrainingSet) -> None:
        y, weights, n_classes = training_set.y, training_set.weights, len(self.classes_)
        self.class_counts_ = self.class_counts_ + np.bincount(y, weights, n_classes)
        original_counts = np.bincount(y, weights * training_set.is_original, n_classes)
        self.original_class_counts_ = self.original_class_counts_ + original_counts

    def _build_validation_data(self, X_val: Any, y_val: Any, device: torch.device) -> LabeledDataset | None:
        if X_val is None and y_val is None:
            return None
        if X_val is None or y_val is None:
            raise ValueError("X_val and y_val must be given together.")
        cases = validate_cases(X_val)
        check_input_shape(self, cases)
        labels = validate_labels(align_with_cases(y_val, X_val, "y_val"), len(cases), "y_val")
        y = pd.Index(self.classes_).get_indexer(labels)
        if (y < 0).any():
            raise ValueError(
                f"y_val has the label {labels[y < 0][0]}; expected only those in y, {self.classes_}."
            )
        weights = np.ones(len(cases))
        return TrainingSet(cases, y, weights, weights > 0).to_device(self.scaling_, device)

    def _make_training_config(
        self, data: LabeledDataset, is_blended: bool = False
    ) -> ClassifierTrainingConfig:
        return ClassifierTrainingConfig(
            n_steps=choose_step_count(data, is_blended) if self.max_steps == "auto" else self.max_steps,
            batch_size=choose_batch_size(data) if self.batch_size == "auto" else self.batch_size,
            learning_rate=self.learning_rate,
            alpha=self.alpha,
            beta=self.beta,
            noise_scale=self.noise_scale,
            boundary_weight=self.boundary_weight,
            direction_weight=self.direction_weight,
        )

    def _resolve_prior(self, use_baselines: bool = False) -> np.ndarray:
        """Return the class frequencies that are assumed for a case with or without a group baseline."""
        exponent = self.baseline_prior_exponent_ if use_baselines else self.prior_exponent_
        return resolve_prior(self.class_prior, self.classes_, self.original_class_counts_, exponent)

    def _get_device(self) -> torch.device:
        return next(self.network_.buffers()).device

    def _make_reader(self, X: Any) -> CaseReader:
        check_is_fitted(self)
        cases = validate_cases(X)
        check_input_shape(self, cases)
        return CaseReader(cases, self.scaling_, self._get_device())

    def _compute_posterior(
        self, likelihoods: np.ndarray, cases: CaseCollection, prior: np.ndarray | None = None
    ) -> np.ndarray:
        """Apply the prior, or each case's `prior`, to the `likelihoods`. An all-NaN case gets it."""
        likelihoods[cases.all_nan_indices] = 1
        return apply_prior(
            likelihoods, (self._resolve_prior() if prior is None else prior).astype(np.float32)
        )

    def _select_classes(self, scores: np.ndarray) -> np.ndarray:
        """Return the index of each row's largest score. A tie goes to the larger class."""
        order = np.argsort(-self.original_class_counts_, kind="stable")
        return order[scores[:, order].argmax(axis=1)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.input_tags.allow_nan = True
        return tags


def _check_for_label_column(cases: CaseCollection, labels: np.ndarray) -> None:
    """Raise if a column of the table `cases` equals the numeric `labels`, which would leak them."""
    if labels.dtype.kind not in "biuf" or len(labels) < MIN_LABEL_CHECK_CASES or (labels == labels[0]).all():
        return
    is_equal = np.ones(cases.stored_lengths[0], bool)
    for indices in cases.iterate_chunks():
        is_equal &= (cases.take(indices)[:, 0] == labels[indices, None]).all(axis=0)
        if not is_equal.any():
            return
    raise ValueError(f"Column {is_equal.argmax()} of X equals y; expected only time steps. Drop that column.")


def align_fit_arguments(X: Any, sample_indices: Any, **metadata: Any) -> tuple[dict[str, Any], Any]:
    """Return `metadata` in the order of the cases, and `sample_indices` as an array-like or None.

    `Pipeline` aligns the metadata before it resamples, and passes a callable for `sample_indices`.
    """
    if sample_indices is None:
        return {name: align_with_cases(values, X, name) for name, values in metadata.items()}, None
    return metadata, sample_indices() if callable(sample_indices) else sample_indices
