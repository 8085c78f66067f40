"""The long-tail protocol: fit on a subsample of the training split, and score a complete holdout split."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from ltts._compat import BaseSearchCV
from ltts.benchmark._groups import GroupBaselineClassifier, get_group_arguments
from ltts.benchmark._profiler import ResourceProfiler
from ltts.benchmark._task import Task, check_positive, get_capabilities, interpolate_missing_values
from ltts.datasets import Cases, ClassificationData, make_long_tailed
from ltts.metrics import expected_calibration_error, long_tail_report

GROUP_MODES = ("auto", "fit+predict", "fit", "none")
_PREDICT_BATCH_SIZE = 4096  # some peers compute 50,000 features per case


@dataclass(frozen=True, kw_only=True, eq=False)
class ClassificationTask(Task):
    data: ClassificationData
    imbalance_ratio: float | None
    profile: str
    max_train: int | None
    group_mode: str  # one of GROUP_MODES, except "auto"
    n_folds: int | None

    protocol = "classification"

    @property
    def setting(self) -> str:
        profile_suffix = "" if self.profile == "exponential" else f" {self.profile}"
        labels = [
            "natural" if self.imbalance_ratio is None else f"IR {self.imbalance_ratio:g}{profile_suffix}",
            f"cap {self.max_train}" if self.max_train else "",
            f"{self.n_folds} folds" if self.n_folds else "",
            f"groups in {self.group_mode}" if self.group_mode != "none" else "",
        ]
        return ", ".join(filter(None, labels))

    def make_warmup_task(self) -> Self:
        subset = self.data.train.take(_take_first_per_class(self.data.train.y, lambda size: 4))
        data = replace(self.data, train=subset, test=subset)
        return replace(self, data=data, part="test", imbalance_ratio=None, max_train=None, n_folds=None)

    def run(self, estimator: Any, profiler: ResourceProfiler) -> dict[str, float]:
        folds = [
            (train.y, *self._fit_predict(clone(estimator), train, holdout, profiler))
            for train, holdout in self.iterate_splits()
        ]
        train_labels, labels, predictions, probabilities = zip(*folds, strict=True)
        y_train, y, predicted = map(np.concatenate, (train_labels, labels, predictions))
        scores = long_tail_report(y, predicted, y_train, labels=self.data.scored_classes)
        recall = scores.pop("recall")
        if all(frame is not None for frame in probabilities):
            pooled = pd.concat(probabilities).fillna(0)  # a fold's training cases may lack a class
            scores["ece"] = expected_calibration_error(y, pooled.to_numpy(), pooled.columns.to_numpy())
        recalls = {f"recall_{label}": value for label, value in recall.items()}
        return scores | recalls | {"n_train": len(y_train) // len(folds)}

    def iterate_splits(self) -> Iterator[tuple[Cases, Cases]]:
        """Yield the subsampled training cases and the holdout cases of each fold."""
        for train, holdout in _iterate_full_splits(self.data, self.part, self.n_folds, self.seed):
            yield self._subsample(train), holdout

    def _subsample(self, train: Cases) -> Cases:
        if self.imbalance_ratio is not None:
            stored_draws = self.data.draws.get(self.imbalance_ratio, np.empty(0))
            if self.profile == "exponential" and self.seed < len(stored_draws) and train is self.data.train:
                indices = stored_draws[self.seed]
            else:
                indices, _ = make_long_tailed(
                    np.arange(len(train)), train.y, self.imbalance_ratio, self.profile, self.seed
                )
            train = train.take(indices)
        if self.max_train is not None and self.max_train < len(train):
            fraction = self.max_train / len(train)
            order = np.random.default_rng(self.seed).permutation(len(train))
            indices = _take_first_per_class(train.y[order], lambda size: max(1, round(fraction * size)))
            train = train.take(np.sort(order[indices]))
        return train

    def _fit_predict(
        self, estimator: Any, train: Cases, holdout: Cases, profiler: ResourceProfiler
    ) -> tuple[np.ndarray, np.ndarray, pd.DataFrame | None]:
        """Return the holdout's labels, predictions and class probabilities (or None), in batch order."""
        X_train, X = _adapt_input(train.X, estimator), _adapt_input(holdout.X, estimator)
        train_groups = None if self.group_mode == "none" else train.groups
        groups = holdout.groups if self.group_mode == "fit+predict" else None
        batches = _make_batches(len(X), groups)

        def predict_batch(method_name: str, indices: np.ndarray) -> np.ndarray:
            arguments = get_group_arguments(
                estimator, method_name, None if groups is None else groups[indices]
            )
            return getattr(estimator, method_name)(X[indices], **arguments)

        with profiler.measure("fit"):
            estimator.fit(X_train, train.y.copy(), **get_group_arguments(estimator, "fit", train_groups))
        with profiler.measure("predict"):
            predicted = np.concatenate([predict_batch("predict", indices) for indices in batches])
        y = holdout.y[np.concatenate(batches)]
        # The probabilities of ridge-based peers are one-hot, and so say nothing about calibration.
        sample = np.arange(0, len(X), len(X) // 64 + 1)
        if (
            not hasattr(estimator, "predict_proba")
            or np.isin(predict_batch("predict_proba", sample), [0, 1]).all()
        ):
            return y, predicted, None
        probabilities = np.concatenate([predict_batch("predict_proba", indices) for indices in batches])
        return y, predicted, pd.DataFrame(probabilities, columns=estimator.classes_)


def classification_tasks(
    datasets: Iterable[ClassificationData],
    imbalance_ratios: Sequence[float | None] = (None,),
    profiles: Sequence[str] = ("exponential",),
    seeds: Sequence[int] = (0, 1, 2),
    part: str = "test",
    max_train: int | None = None,
    *,
    groups: str = "auto",
    n_folds: int | None = None,
) -> list[Task]:
    """Create one task per dataset, imbalance ratio, profile and seed.

    Parameters
    ----------
    datasets : iterable of ClassificationData
        From `ltts.datasets.load_classification` or a fetcher.
    imbalance_ratios, profiles : sequence
        As in `make_long_tailed`; a ratio of None leaves the training split unchanged. If the dataset stores
        exponential draws for a ratio, seed `i` takes row `i`.
    seeds : sequence of int
        Each seeds the subsample and is the estimator's `random_state`.
    part : {"test", "val"}
        The split to score. Without a validation split, seed `i` holds out fold `i` of five training folds.
    max_train : int, optional
        Fit on a stratified sample of about this many cases, with at least one case per class.
    groups : {"auto", "fit+predict", "fit", "none"}
        Which methods receive the cases' groups, if the estimator accepts them. "auto" is "fit+predict" if
        the scored cases have groups and none of them occurs in the training cases, and otherwise "none".
    n_folds : int, optional
        Score the pooled predictions of this many stratified folds, which keep groups intact and do not
        depend on the seed. They cover all cases for `part="test"`, and the training split for `part="val"`.
    """
    check_positive(max_train=max_train)
    return [
        ClassificationTask(
            data=data,
            imbalance_ratio=ratio,
            profile=profile,
            seed=seed,
            part=part,
            max_train=max_train,
            group_mode=group_mode,
            n_folds=n_folds,
        )
        for data in datasets
        for group_mode in [_resolve_group_mode(groups, data, part, n_folds)]
        for ratio in [ratio and float(ratio) for ratio in imbalance_ratios]
        for profile in (["exponential"] if ratio is None else profiles)
        for seed in seeds
    ]


def _iterate_full_splits(
    data: ClassificationData, part: str, n_folds: int | None, seed: int
) -> Iterator[tuple[Cases, Cases]]:
    """Yield the training and holdout cases of each fold, before subsampling."""
    if n_folds is not None:
        splits = [data.train, data.val, data.test] if part == "test" else [data.train]
        yield from Cases.concatenate([split for split in splits if split is not None]).iterate_folds(n_folds)
    elif (holdout := data.test if part == "test" else data.val) is not None:
        yield data.train, holdout
    else:
        yield data.train.hold_out(seed)


def _resolve_group_mode(groups: str, data: ClassificationData, part: str, n_folds: int | None) -> str:
    if groups not in GROUP_MODES:
        raise ValueError(f"groups must be one of {list(GROUP_MODES)}, but is {groups!r}.")
    if groups == "none" or (groups == "auto" and data.train.groups is None):
        return "none"
    train, holdout = next(_iterate_full_splits(data, part, n_folds, seed=0))
    if train.groups is None or holdout.groups is None:
        if groups == "fit+predict" or (groups == "fit" and train.groups is None):
            split_name = "training" if train.groups is None else part
            raise ValueError(f"groups={groups!r}, but the {split_name} split of {data.name} has no groups.")
        return "none" if groups == "auto" else groups
    if groups == "auto":
        return "none" if np.isin(holdout.groups, train.groups).any() else "fit+predict"
    return groups


def _make_batches(case_count: int, groups: np.ndarray | None) -> list[np.ndarray]:
    """Return the case indices of each prediction batch. All cases of a group are in one batch."""
    if groups is None:
        batch_numbers = np.arange(case_count) // _PREDICT_BATCH_SIZE
    else:
        _, group_indices, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        batch_numbers = ((sizes.cumsum() - 1) // _PREDICT_BATCH_SIZE)[group_indices]
    return [np.flatnonzero(batch_numbers == number) for number in np.unique(batch_numbers)]


def _take_first_per_class(y: np.ndarray, get_count: Callable[[int], int]) -> np.ndarray:
    class_indices = [np.flatnonzero(y == label) for label in np.unique(y)]
    return np.concatenate([indices[: get_count(len(indices))] for indices in class_indices])


def _adapt_input(X: np.ndarray, estimator: Any) -> np.ndarray:
    """Return a copy of `X`, with NaN interpolated and channels flattened if the estimator requires it."""
    allows_nan, allows_3d = _get_input_support(estimator)
    X = X.copy() if allows_nan else interpolate_missing_values(X)
    return X if allows_3d else X.reshape(len(X), -1)


def _get_input_support(estimator: Any) -> tuple[bool, bool]:
    """Return whether `estimator` accepts NaN, and whether it accepts 3-D arrays."""
    if isinstance(estimator, BaseSearchCV | GroupBaselineClassifier):
        return _get_input_support(estimator.estimator)
    if isinstance(estimator, Pipeline):
        steps = [_get_input_support(step) for _, step in estimator.steps if step not in (None, "passthrough")]
        return all(nan for nan, _ in steps), steps[0][1]
    if hasattr(estimator, "get_tags"):  # sktime and aeon
        return "missing_values" in get_capabilities(estimator), True
    tags = get_tags(estimator).input_tags
    return tags.allow_nan, tags.three_d_array
