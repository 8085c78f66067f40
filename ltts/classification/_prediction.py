"""The prediction methods of `TimeLTClassifier`."""

import os
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from sklearn.metrics import accuracy_score
from sklearn.utils import check_scalar
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from ltts._data.cases.alignment import align_with_cases
from ltts._data.cases.labels import validate_labels
from ltts._models.classification.datasets import CaseBatch
from ltts._models.classification.inference import CaseReader
from ltts._models.timelt.baseline_estimation import estimate_baselines
from ltts._models.timelt.fitting import OutOfFoldPredictions
from ltts._models.timelt.network import CaseBaselines
from ltts.classification._base import NeuralClassifier
from ltts.classification._decision import compute_alarm_threshold, find_class_index, resolve_class_weights
from ltts.classification._metadata import StaticEncoder, encode_groups
from ltts.classification._onnx import ClassifierGraph
from ltts.classification._priors import reduce_confidence

METADATA_REQUEST = {"groups": True, "X_static": True}


class Predictions(NamedTuple):
    posterior: np.ndarray  # before the confidence in atypical cases is reduced
    p_values: np.ndarray
    has_baseline: np.ndarray


def has_kernel_head(estimator: Any) -> bool:
    """Raise an AttributeError unless the model has, or would be fitted with, a format-2 kernel head."""
    if not (
        estimator.network_.config.novelty if "network_" in vars(estimator) else estimator.kernel_weight != 0
    ):
        raise AttributeError("This needs a model that was fitted with kernel_weight > 0, after release 0.1.")
    return True


class TimeLTPredictor(NeuralClassifier):
    """What a fitted `TimeLTClassifier` does."""

    class_weight: Any
    max_false_alarm_rate: float | None
    normal_class: Any
    unknown_label: Any
    unknown_p_value: float

    baselines_: dict[Any, np.ndarray]
    static_encoder_: StaticEncoder | None
    out_of_fold_: list[OutOfFoldPredictions]  # empty unless they describe the whole blend

    __metadata_request__predict: ClassVar[dict[str, bool]] = METADATA_REQUEST
    __metadata_request__predict_proba: ClassVar[dict[str, bool]] = METADATA_REQUEST
    __metadata_request__score: ClassVar[dict[str, bool]] = METADATA_REQUEST

    def predict_proba(self, X: Any, groups: Any = None, X_static: Any = None) -> np.ndarray:
        """Return the probabilities (cases, classes) under `class_prior`, in the order of `classes_`.

        Those of an atypical case approach the uniform distribution. The arguments are those of `predict`.
        """
        posterior, p_values, _ = self._compute_predictions(X, groups, X_static)
        if not (novelty := self.network_.config.novelty):
            return posterior
        prior = self._resolve_prior().astype(np.float32)
        p_values = np.nan_to_num(p_values, nan=1)  # a case that is all NaN keeps the prior
        return reduce_confidence(posterior, p_values, prior, novelty.min_reliable_p_value)

    def predict(self, X: Any, groups: Any = None, X_static: Any = None) -> np.ndarray:
        """Return each case's class under the decision rule, or `unknown_label` for an atypical case.

        Parameters
        ----------
        X : array, DataFrame or list
        groups : array-like of shape (cases,), optional
            If `uses_baselines_`, a case is also compared with its group's baseline: a stored one, or else
            one from the group's cases in `X`, given at least 10, unless they look abnormal as a whole.
            Without `groups`, a prediction depends on no other case.
        X_static : table of shape (cases, attributes), optional
            Required if and only if `fit` received it.
        """
        posterior, p_values, has_baseline = self._compute_predictions(
            X, groups, X_static, needs_p_values=self.unknown_label is not None
        )
        factors = np.empty(posterior.shape)
        for use_baselines in np.unique(has_baseline).tolist():
            factors[has_baseline == use_baselines] = self._compute_decision_factors(use_baselines)
        labels = self.classes_[self._select_classes(posterior * factors)]
        if self.unknown_label is None:
            return labels
        unknown = np.array([self.unknown_label])
        has_common_type = (
            labels.dtype.kind in "iuf" and unknown.dtype.kind in "iuf"
        ) or labels.dtype.kind == unknown.dtype.kind
        dtype = np.result_type(labels, unknown) if has_common_type else object
        return np.where(p_values >= self._get_unknown_p_value(), labels.astype(dtype), unknown.astype(dtype))

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, X_static: Any = None
    ) -> float:
        """Return the accuracy of `predict`."""
        y, sample_weight = align_with_cases(y, X, "y"), align_with_cases(sample_weight, X, "sample_weight")
        predictions = self.predict(X, groups, X_static)
        if self.unknown_label is not None:  # scikit-learn rejects labels of mixed types
            labels = validate_labels(y, len(predictions)).astype(object)
            y, predictions = np.split(pd.factorize(np.append(labels, predictions.astype(object)))[0], 2)
        return accuracy_score(y, predictions, sample_weight=sample_weight)

    @available_if(has_kernel_head)
    def score_samples(self, X: Any, X_static: Any = None) -> np.ndarray:
        """Return a p-value per case: about the fraction of left-out training cases that are less typical."""
        return np.nan_to_num(self._compute_predictions(X, None, X_static).p_values)

    def embed(self, X: Any) -> np.ndarray:
        """Return the encoder's embeddings (cases, features), concatenated over the members.

        A model without a network returns the principal components of the kernel head's features.
        """
        reader = self._make_reader(X)
        return reader.apply(lambda _, batch: self.network_.compute_embeddings(batch), is_thread_safe=True)

    @property
    def uses_baselines_(self) -> bool:
        """Whether group baselines lowered the loss on left-out groups, so that predictions use them."""
        return self.network_.config.baseline is not None

    def update_baselines(self, X: Any, groups: Any, X_static: Any = None) -> Self:
        """Store each group's baseline in `baselines_`, from unlabeled cases that are mostly normal.

        A new baseline replaces the stored one. A group with fewer than 10 cases in `X` is skipped, and so
        is every group unless `uses_baselines_`.
        """
        if groups is None:
            raise ValueError("groups is None; expected one group id per case of X.")
        reader = self._make_static_reader(X, X_static)
        numbers, ids = encode_groups(align_with_cases(groups, X, "groups"), len(reader.cases))
        baselines = self._compute_baselines(reader, numbers, np.ones(len(ids), bool), require_normal=False)
        self.baselines_ = self.baselines_ | {ids[number]: values for number, values in baselines.items()}
        return self

    def to_onnx(self, path: str | os.PathLike[str], length: int | None = None, *, group: Any = None) -> None:
        """Write an ONNX graph from complete cases to the predictions. It needs the extra `onnx`.

        Its input `X` is float32 (cases, channels, `length`), by default of the median length in `fit`. A
        model with static attributes also takes `static_encoder_.transform(X_static)`. With `group`, the graph
        contains that group's stored baseline. The outputs are `probabilities`, `class_indices` and
        `p_values`, and the metadata has the class labels.
        """
        check_is_fitted(self)
        length = (
            self.network_.config.length
            if length is None
            else check_scalar(length, "length", Integral, min_val=1)
        )
        if group is not None and group not in self.baselines_:
            raise ValueError(f"group={group!r} has no stored baseline; call update_baselines first.")
        graph = ClassifierGraph(
            self.network_,
            self.scaling_,
            length,
            self._resolve_prior(group is not None),
            self._compute_decision_factors(group is not None),
            0.0 if self.unknown_label is None else self._get_unknown_p_value(),
            None if group is None else self.baselines_[group],
        )
        graph.export(path, {"classes": self.classes_.tolist(), "unknown_label": self.unknown_label})

    def _encode_static(self, X_static: Any) -> np.ndarray | None:
        if (X_static is None) != (self.static_encoder_ is None):
            raise ValueError("X_static must be given if and only if fit received it.")
        return self.static_encoder_.transform(X_static) if self.static_encoder_ else None

    def _make_static_reader(self, X: Any, X_static: Any) -> CaseReader:
        reader = self._make_reader(X)
        reader.static = self._encode_static(align_with_cases(X_static, X, "X_static"))
        if reader.static is not None and len(reader.static) != len(reader.cases):
            raise ValueError(f"X_static has {len(reader.static)} rows, but X has {len(reader.cases)} cases.")
        return reader

    def _compute_baselines(
        self, reader: CaseReader, numbers: np.ndarray, is_requested: np.ndarray, require_normal: bool
    ) -> dict[int, np.ndarray]:
        """Return, by group number, the baselines of the requested groups that have enough cases."""
        indices = np.setdiff1d(np.flatnonzero(is_requested[numbers]), reader.cases.all_nan_indices)
        if not self.uses_baselines_ or not len(indices):
            return {}
        return estimate_baselines(self.network_, reader, indices, numbers, require_normal)

    def _compute_predictions(
        self, X: Any, groups: Any, X_static: Any, needs_p_values: bool = True
    ) -> Predictions:
        """The p-value of a case that is all NaN is NaN."""
        reader = self._make_static_reader(X, X_static)
        numbers, baselines = np.zeros(len(reader.cases), int), {}
        if groups is not None:
            numbers, ids = encode_groups(align_with_cases(groups, X, "groups"), len(reader.cases))
            is_stored = np.array([group in self.baselines_ for group in ids])
            baselines = self._compute_baselines(reader, numbers, ~is_stored, require_normal=True)
            baselines |= {
                number: self.baselines_[ids[number]] for number in np.flatnonzero(is_stored).tolist()
            }
        has_baseline = np.isin(numbers, list(baselines))
        if baselines:  # a case without one gets any row, whose logits have the weight 0
            table = torch.from_numpy(np.stack([baselines[number] for number in sorted(baselines)]))
            table, rows = table.to(reader.device), np.searchsorted(sorted(baselines), numbers) * has_baseline

        def compute_outputs(indices: np.ndarray, batch: CaseBatch) -> Tensor:
            case_baselines = None
            if has_baseline[indices].any():
                batch_rows, is_present = (
                    torch.from_numpy(column[indices]).to(reader.device) for column in (rows, has_baseline)
                )
                case_baselines = CaseBaselines(table.index_select(0, batch_rows), is_present)
            return torch.column_stack(self.network_(batch, case_baselines, needs_p_values))

        outputs = reader.apply(compute_outputs, is_thread_safe=True)
        outputs[reader.cases.all_nan_indices, -1] = np.nan
        prior = self._resolve_prior()
        if baselines:
            prior = np.where(has_baseline[:, None], self._resolve_prior(True), prior)
        posterior = self._compute_posterior(outputs[:, :-1], reader.cases, prior)
        return Predictions(posterior, outputs[:, -1], has_baseline)

    def _find_normal_class(self) -> int:
        if self.normal_class is None:
            return int(self.original_class_counts_.argmax())
        return find_class_index(self.classes_, self.normal_class, "normal_class")

    def _compute_decision_factors(self, use_baselines: bool) -> np.ndarray:
        """Return the factor on each class's probability, from `class_weight` and `max_false_alarm_rate`."""
        prior = self._resolve_prior(use_baselines)
        factors = resolve_class_weights(self.class_weight, self.classes_, prior)
        if self.max_false_alarm_rate is not None:
            rate = check_scalar(
                self.max_false_alarm_rate,
                "max_false_alarm_rate",
                Real,
                min_val=0,
                max_val=1,
                include_boundaries="neither",
            )
            if not self.out_of_fold_:
                raise ValueError("max_false_alarm_rate was set after a fit without groups; call fit again.")
            normal_class = self._find_normal_class()
            out_of_fold = self.out_of_fold_[use_baselines]
            factors[normal_class] *= np.exp(
                compute_alarm_threshold(out_of_fold, prior * factors, normal_class, rate)
            )
        return factors

    def _get_unknown_p_value(self) -> float:
        if not self.network_.config.novelty:
            raise ValueError(
                "unknown_label needs a model that was fitted with kernel_weight > 0, after release 0.1."
            )
        return self.unknown_p_value
