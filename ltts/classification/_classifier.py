"""The scikit-learn estimator."""

import os
from collections.abc import Hashable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed

from ltts._compat import Interval, StrOptions
from ltts._constraints import AUTO, COUNT, FRACTION
from ltts._data.cases.alignment import align_with_cases
from ltts._data.cases.labels import validate_labels
from ltts._models.timelt.encoder import BACKBONES
from ltts._models.timelt.ensemble import combine_members
from ltts._models.timelt.fitting import fit_member
from ltts._models.timelt.updating import expand_baselines, update_network
from ltts._training.devices import resolve_device
from ltts._training.seeds import RandomState
from ltts.classification._base import NeuralClassifier, align_fit_arguments
from ltts.classification._decision import (
    check_normal_case_count,
    choose_prior_exponent,
    resolve_class_weights,
)
from ltts.classification._metadata import encode_groups, fit_static_encoder
from ltts.classification._planning import NETWORK_PARAMETERS, plan_fit
from ltts.classification._prediction import METADATA_REQUEST, TimeLTPredictor, has_kernel_head
from ltts.classification._training_set import build_training_set

RATE = Interval(Real, 0, 1, closed="neither")


@dataclass(kw_only=True, eq=False, repr=False)
class TimeLTClassifier(TimeLTPredictor):
    """Classify time series whose important classes are rare, also from new patients and machines.

    A multi-scale convolutional and recurrent network is trained on oversampled, perturbed cases with losses
    that keep them away from the class boundaries. Its logits are blended with those of a kernel head, which
    is solved in closed form and calibrated on left-out groups, or on left-out clusters of similar cases.

    Parameters
    ----------
    class_prior : {"auto", "uniform", "empirical"}, array-like or dict, default="auto"
        The class frequencies that `predict_proba` and `predict` assume. "uniform" is best for balanced
        accuracy. "empirical" takes those of the training cases, without a sampler's copies. "auto" raises
        these to `prior_exponent_`. Other frequencies go by class, or in the order of `classes_`. A change
        takes effect without refitting.
    class_weight : dict or "balanced", optional
        Factors on the probabilities in `predict`: the relative cost of missing each class. "balanced"
        cancels the prior. A change takes effect without refitting.
    max_false_alarm_rate : float in (0, 1), optional
        The largest fraction of `normal_class` cases that `predict` should give another class. The threshold
        comes from out-of-fold scores; with `groups`, it holds on average over new groups.
    normal_class : label, optional
        The class that is no alarm. By default, the largest.
    unknown_label : label, optional
        What `predict` returns for a case whose `score_samples` is below `unknown_p_value`.
    unknown_p_value : float in (0, 1), default=0.01
    alpha, beta, noise_scale
        The network's oversampling and noise, as in `PersonalizedOversampler`. ``beta=0`` turns both off.
    n_scales : int or "auto", default="auto"
        Resolutions that the encoder sees, each half the one before. "auto" is 3 to 5, by length.
    downsampling : {"average", "max", "conv"}, default="average"
        How the resolution is halved.
    backbone : {"gru", "mlp", "transformer"} or None, default="gru"
        What models the order of the embedded segments.
    width : int, default=32
        Features per scale.
    boundary_weight, direction_weight : float, default=0.1
        Weights of the boundary-repelling and the directional loss.
    kernel_weight : float in [0, 1] or "auto", default="auto"
        The kernel head's weight in the blend: 0 is the network alone, and 1 trains no network. "auto" is
        chosen on left-out groups, and is 0.75 without `groups`. With fewer than 1,000 cases it is 1, unless
        `fit` gets `X_val` or a parameter of the network differs from its default.
    max_support : int, default=4096
        Most cases that the kernel head is solved on; the largest classes are subsampled. Its time grows
        with the cube of this number. The network draws from all cases.
    n_estimators : int, default=1
        Members, fitted with different seeds and averaged.
    n_jobs : int or None, default=None
        Members fitted at once, through joblib.
    max_steps, batch_size : int or "auto", default="auto"
        The network's training budget. "auto" grows with the number of cases.
    learning_rate : float, default=0.01
        The peak of the schedule.
    check_axis_order : bool, default=True
        Raise an error if `X` appears to have the shape (cases, time, channels).
    device : str, default="auto"
        A torch device; "auto" takes CUDA where there is one.
    mixed_precision, cuda_graph : bool, default=False
        Train in bfloat16 where that is safe; on CUDA, replay the training step as one graph.
    checkpoint_dir : path, optional
        Where to keep the progress, so that a fit that is killed resumes when it is called again.
    random_state : int, RandomState or None, default=None
        The same seed gives the same model on the same CPU with the same number of threads.
    verbose : bool, default=False
        Show a progress bar.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    class_counts_ : ndarray of shape (n_classes,)
        Cases per class in `y`, by weight.
    original_class_counts_ : ndarray of shape (n_classes,)
        The same without a sampler's copies.
    prior_exponent_ : float
        The smallest exponent from 0.25 to 0.75 with at most 3% out-of-fold false alarms, or with at most one
        point more than at 0.75.
    baseline_prior_exponent_ : float
        The same for a case that has a group baseline.
    uses_baselines_ : bool
        Whether predictions with `groups` use group baselines.
    baselines_ : dict
        The baselines that `update_baselines` stored, by group id.
    history_ : list of dict
        Records of `member`, `step`, `loss` and its terms, and `val_loss` if `X_val` was given. Without a
        network, they describe the iterations on the kernel weights.
    n_channels_ : int
    network_ : torch.nn.Module

    References
    ----------
    "Toward Robust Feature Space in Long-Tailed Time Series Classification: A Multi-Scale Perspective".
    Anonymous authors, under review.

    Examples
    --------
    >>> import numpy as np
    >>> y = np.repeat(["slow", "fast"], [40, 4])
    >>> phase = np.random.default_rng(0).uniform(0, 6, size=(44, 1))
    >>> X = np.sin(np.where(y == "slow", 0.2, 0.5)[:, None] * np.arange(60) + phase)
    >>> TimeLTClassifier(random_state=0).fit(X, y).predict([np.sin(0.5 * np.arange(80))]).tolist()
    ['fast']
    """

    class_prior: Any = "auto"
    class_weight: Any = None
    max_false_alarm_rate: float | None = None
    normal_class: Any = None
    unknown_label: Any = None
    unknown_p_value: float = 0.01
    alpha: float = 0.1
    beta: float = 0.5
    noise_scale: str = "series"
    n_scales: int | Literal["auto"] = "auto"
    downsampling: str = "average"
    backbone: str | None = "gru"
    width: int = 32
    boundary_weight: float = 0.1
    direction_weight: float = 0.1
    kernel_weight: float | Literal["auto"] = "auto"
    max_support: int = 4096
    n_estimators: int = 1
    n_jobs: int | None = None
    max_steps: int | Literal["auto"] = "auto"
    batch_size: int | Literal["auto"] = "auto"
    learning_rate: float = 0.01
    check_axis_order: bool = True
    device: str = "auto"
    mixed_precision: bool = False
    cuda_graph: bool = False
    checkpoint_dir: str | os.PathLike[str] | None = None
    random_state: RandomState = None
    verbose: bool = False

    __metadata_request__fit: ClassVar[dict[str, bool]] = METADATA_REQUEST
    __metadata_request__partial_fit: ClassVar[dict[str, bool]] = METADATA_REQUEST

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **NeuralClassifier._parameter_constraints,
        "class_weight": [dict, StrOptions({"balanced"}), None],
        "max_false_alarm_rate": [RATE, None],
        "normal_class": [Hashable],
        "unknown_label": [Hashable],
        "unknown_p_value": [RATE],
        "n_scales": [Interval(Integral, 1, 16, closed="both"), AUTO],
        "downsampling": [StrOptions({"average", "max", "conv"})],
        "backbone": [StrOptions(set(BACKBONES)), None],
        "kernel_weight": [FRACTION, AUTO],
        "max_support": [Interval(Integral, 2, None, closed="left")],
        "n_estimators": [COUNT],
        "n_jobs": [Integral, None],
    }

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        *,
        groups: Any = None,
        X_static: Any = None,
        sample_indices: Any = None,
    ) -> Self:
        """Learn from the cases `X` and their labels `y`.

        Parameters
        ----------
        X : array, DataFrame or list
            (cases, channels, time); a table (cases, time); a list of (channels, time) or (time,) arrays of
            any lengths; or one of sktime's panels. NaN pads a case's ends, and is missing elsewhere.
            A case that is all NaN is left out.
        y : array-like of shape (cases,)
        sample_weight : array-like of shape (cases,), optional
            A weight of w counts as w repeats of its case.
        X_val, y_val : optional
            Cases on which the network stops early. Without them it trains for the whole budget.
        groups : array-like of shape (cases,), optional
            Each case's source, such as a patient or a machine. The kernel weights, the blend, the
            calibration and the decision rule are then chosen on left-out groups.
        X_static : table of shape (cases, attributes), optional
            Numeric and categorical attributes.
        sample_indices : array-like of shape (cases,), optional
            For resampled `X`, the sampler's `sample_indices_`. `sample_weight`, `groups` and `X_static` then
            describe the cases before resampling. `ltts.Pipeline` passes it.
        """
        metadata, sample_indices = align_fit_arguments(
            X, sample_indices, sample_weight=sample_weight, groups=groups, X_static=X_static
        )
        with self._fit_context(X, y, metadata, X_val, y_val, sample_indices) as run:
            device = resolve_device(self.device)
            self.baselines_ = {}
            self.static_encoder_ = None if X_static is None else fit_static_encoder(metadata["X_static"])
            training_set = self._read_training_set(X, y, self._encode_metadata(metadata), sample_indices)
            resolve_class_weights(self.class_weight, self.classes_, self._resolve_prior())
            normal_class = self._find_normal_class()
            self.mean_sample_weight_ = training_set.compute_mean_weight()
            data = training_set.to_device(self.scaling_, device)
            plan = plan_fit(
                self.get_params(),
                X_val is not None or self._has_custom_network(),
                self._make_training_config(data, is_blended=self.kernel_weight != 0),
                data,
                self._build_validation_data(X_val, y_val, device),
                len(self.classes_),
                run.seed,
            )
            seeds = np.random.SeedSequence(run.seed).generate_state(self.n_estimators).tolist()
            results = Parallel(self.n_jobs)(
                delayed(fit_member)(plan, replace(run, seed=seed)) for seed in seeds
            )
            self.history_ = [
                {"member": index, **record}
                for index, result in enumerate(results)
                for record in result.history
            ]
            self.network_, out_of_fold = combine_members(plan.config, results)
            self.out_of_fold_ = out_of_fold if plan.cross_validates_network or not plan.config.encoder else []
            exponents = [self.prior_exponent_]
            if plan.config.kernel or plan.cross_validates_network:
                counts = self.original_class_counts_
                exponents = [choose_prior_exponent(mode, counts, normal_class) for mode in out_of_fold]
            self.prior_exponent_, self.baseline_prior_exponent_ = exponents[0], exponents[-1]
            if self.max_false_alarm_rate is not None:
                check_normal_case_count(out_of_fold[0], normal_class, self.max_false_alarm_rate)
        return self

    @available_if(has_kernel_head)
    def partial_fit(
        self,
        X: Any,
        y: Any,
        classes: Any = None,
        sample_weight: Any = None,
        *,
        groups: Any = None,
        X_static: Any = None,
    ) -> Self:
        """Add cases, also of new classes, without the earlier training data. The first call is `fit`.

        The kernel head is conditioned on the new cases, and the neural classifier leaves the blend. If
        `uses_baselines_`, each case needs a stored baseline for its group. `classes` is accepted for
        scikit-learn's interface: a class is added when its first case arrives.
        """
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight, groups=groups, X_static=X_static)
        metadata, _ = align_fit_arguments(
            X, None, sample_weight=sample_weight, groups=groups, X_static=X_static
        )
        with self._fit_context(X, y, metadata):
            cases, device = self._make_reader(X).cases, self._get_device()
            length = cases.stored_lengths[0]
            if cases.is_2d and self.n_features_in_ not in (1, length):
                raise ValueError(
                    f"X has {length} features, but {type(self).__name__} is expecting {self.n_features_in_} "
                    "features as input. Pass cases of another length as (cases, 1, time)."
                )
            labels = validate_labels(align_with_cases(y, X, "y"), len(cases))
            earlier_indices, y = self._add_classes(labels)
            training_set = build_training_set(cases, y, self._encode_metadata(metadata), None)
            n_support = self.network_.config.kernel.n_support + len(training_set.list_original_indices())
            if n_support > 2 * self.max_support:
                raise ValueError(
                    f"partial_fit would give {n_support} support cases; expected at most twice max_support, "
                    f"{2 * self.max_support}. Raise max_support, or call fit on all cases."
                )
            class_indices, n_classes = torch.from_numpy(earlier_indices), len(self.classes_)
            self.baselines_ = {
                group: expand_baselines(torch.tensor(values), class_indices, n_classes).numpy()
                for group, values in self.baselines_.items()
            }
            baselines = self._get_stored_baselines(metadata["groups"], np.flatnonzero(training_set.weights))
            self.network_, self.out_of_fold_ = update_network(
                self.network_,
                self.out_of_fold_,
                training_set.to_device(self.scaling_, device, self.mean_sample_weight_),
                None if baselines is None else torch.from_numpy(baselines).to(device),
                class_indices.to(device),
                n_classes,
            )
            self._add_class_counts(training_set)
            self._resolve_prior()
        return self

    def _has_custom_network(self) -> bool:
        return any(getattr(self, name) != getattr(TimeLTClassifier, name) for name in NETWORK_PARAMETERS)

    def _encode_metadata(self, metadata: dict[str, Any]) -> dict[str, Any]:
        groups = None if metadata["groups"] is None else encode_groups(metadata["groups"])[0]
        return metadata | {"groups": groups, "X_static": self._encode_static(metadata["X_static"])}

    def _add_classes(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Extend `classes_` and the counts. Return the new indices of the earlier classes and of `labels`."""
        merged = validate_labels(
            np.append(self.classes_.astype(object), labels.astype(object)), len(self.classes_) + len(labels)
        )
        classes, indices = np.unique(merged, return_inverse=True)
        earlier_indices, y = np.split(indices, [len(self.classes_)])
        self.classes_ = classes.astype(np.result_type(self.classes_, labels))
        self.class_counts_ = np.bincount(earlier_indices, self.class_counts_, len(classes))
        self.original_class_counts_ = np.bincount(earlier_indices, self.original_class_counts_, len(classes))
        return earlier_indices, y

    def _get_stored_baselines(self, groups: Any, indices: np.ndarray) -> np.ndarray | None:
        """Return the baselines of the cases at `indices`, or None if the model does not use any."""
        if not self.uses_baselines_:
            return None
        numbers, ids = encode_groups([] if groups is None else groups)
        if groups is None or not set(ids) <= self.baselines_.keys():
            raise ValueError(
                "This model uses group baselines, so partial_fit needs groups and a stored baseline for each "
                "group. Call update_baselines with mostly normal cases of these groups first."
            )
        return np.stack([self.baselines_[ids[number]] for number in numbers[indices]])
