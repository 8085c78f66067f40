"""An adapter from TimeLTClassifier to sktime's classifier interface."""

from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import clone
from sktime.classification.base import BaseClassifier
from sktime.datatypes import convert_to

from ltts._data.cases.alignment import align_with_cases
from ltts._data.cases.frames import factorize_case_ids
from ltts.classification import TimeLTClassifier
from ltts.pipeline import Pipeline
from ltts.sampling import PersonalizedOversampler


class SktimeClassifier(BaseClassifier):
    """A `TimeLTClassifier`, or a `Pipeline` that ends in one, for sktime's searches and benchmarks.

    Parameters
    ----------
    estimator : estimator, optional
        By default ``TimeLTClassifier()``. Its parameters are tuned as ``estimator__<name>``.
    group_column : column of X, optional
        Passed to the estimator as `groups`. sktime routes no metadata, so it is a column of the panel that is
        constant within each case.
    static_columns : list of columns of X, optional
        Passed to the estimator as `X_static`, likewise.

    Attributes
    ----------
    estimator_ : estimator
        The fitted model, with `score_samples`, `update_baselines`, `save` and its other methods.

    Examples
    --------
    >>> from sktime.datasets import load_basic_motions
    >>> from ltts.sktime import SktimeClassifier
    >>> X, y = load_basic_motions(split="train")
    >>> SktimeClassifier().fit(X, y).predict_proba(X).shape
    (40, 4)
    """

    _tags: ClassVar[dict[str, Any]] = {
        "authors": "ltts developers",
        "maintainers": "ltts developers",
        # sktime converts to the first type unless X has one of them, and numpy3D cannot hold unequal lengths.
        "X_inner_mtype": ["df-list", "numpy3D", "nested_univ", "pd-multiindex"],
        "capability:multivariate": True,
        "capability:unequal_length": True,
        "capability:missing_values": True,
        "capability:categorical_in_X": True,
        "capability:predict_proba": True,
        "property:randomness": "stochastic",
    }

    def __init__(
        self,
        estimator: Any = None,
        group_column: Hashable = None,
        static_columns: Sequence[Hashable] | None = None,
    ) -> None:
        self.estimator = estimator
        self.group_column = group_column
        self.static_columns = static_columns
        super().__init__()

    def fit(self, X: Any, y: Any) -> Self:
        """Pair pandas labels with the cases by their index, which sktime would discard, and fit."""
        return super().fit(X, align_with_cases(y, X, "y"))

    def score(self, X: Any, y: Any) -> float:
        """Return the accuracy, with the labels paired as in `fit`."""
        return super().score(X, align_with_cases(y, X, "y"))

    def _fit(self, X: Any, y: np.ndarray) -> Self:
        X, metadata = self._split_metadata(X)
        estimator = TimeLTClassifier() if self.estimator is None else clone(self.estimator)
        self.estimator_ = estimator.fit(X, y, **metadata)
        return self

    def _predict(self, X: Any) -> np.ndarray:
        X, metadata = self._split_metadata(X)
        return self.estimator_.predict(X, **metadata)

    def _predict_proba(self, X: Any) -> np.ndarray:
        X, metadata = self._split_metadata(X)
        return self.estimator_.predict_proba(X, **metadata)

    def _split_metadata(self, X: Any) -> tuple[Any, dict[str, Any]]:
        """Return the signal columns of `X`, and `groups` and `X_static` with one entry per case."""
        static_columns = [] if self.static_columns is None else list(self.static_columns)
        columns = static_columns if self.group_column is None else list({self.group_column, *static_columns})
        if not columns:
            return X, {}
        frame = convert_to(X, "pd-multiindex", as_scitype="Panel")
        if absent_columns := [name for name in columns if name not in frame.columns]:
            raise ValueError(
                f"X lacks the columns {absent_columns}, named in group_column or static_columns."
            )
        case_numbers, case_ids = factorize_case_ids(frame.index)
        rows_by_case = frame[columns].groupby(case_numbers)
        if (is_varying := (rows_by_case.nunique() > 1).any()).any():
            raise ValueError(
                f"The column {is_varying.idxmax()!r} varies within a case; expected one value per case in "
                "group_column and static_columns."
            )
        attributes = rows_by_case.first().infer_objects().set_axis(case_ids)
        metadata = {"X_static": attributes[static_columns]} if static_columns else {}
        if self.group_column is not None:
            metadata["groups"] = attributes[self.group_column]
        return frame.drop(columns=columns), metadata

    @classmethod
    def get_test_params(cls, parameter_set: str = "default") -> list[dict[str, Any]]:
        """Return parameter sets with short fits for sktime's estimator checks."""
        classifier = TimeLTClassifier(max_steps=2, random_state=0)
        return [
            {"estimator": classifier},
            {"estimator": Pipeline([PersonalizedOversampler(random_state=0), classifier])},
        ]
