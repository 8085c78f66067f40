"""TimeLT's personalized augmentation as an imbalanced-learn sampler."""

from typing import Any, ClassVar

import numpy as np

from ltts._compat import StrOptions
from ltts._constraints import FRACTION, NON_NEGATIVE
from ltts._data.cases.cases import CaseCollection
from ltts._data.cases.moments import compute_channel_moments
from ltts._models.classification.augmentation import NOISE_SCALES, compute_copy_counts, compute_noise_levels
from ltts.sampling._base import CaseOversampler, Synthesizer
from ltts.sampling._perturbations import PERTURBATIONS, NoisePool, Strength


class PersonalizedOversampler(CaseOversampler):
    """Add perturbed copies of the rarer classes' time series: the rarer, the more and the noisier.

    Parameters
    ----------
    alpha : float, default=0.1
        Strength of the perturbation. A class of ``N_c`` cases, where the largest has ``N_1``, gets noise of
        ``alpha * (N_1 - N_c) / N_1`` standard deviations.
    beta : float in [0, 1], default=0.5
        That class gets ``floor((N_1 - N_c) * beta)`` copies: 0 adds none and 1 balances the classes.
    random_state : int, RandomState or None, default=None
        Seed of the choice of sources and of the noise.
    perturbation : {"gaussian", "fourier", "warp", "shuffle"}, default="gaussian"
        White noise, jitter of the Fourier coefficients, a smooth warp of time, or five segments reordered.
    noise_scale : {"series", "dataset"}, default="series"
        The standard deviation that scales the Gaussian noise: the source's or the data set's, per channel.
    sampling_strategy : str, float, dict or callable, default="auto"
        As in imbalanced-learn. A string selects the classes that get copies, and `beta` sets their number.
        A dict gives final counts by class, a callable returns such a dict for `y`, and a float is the final
        ratio of the smaller to the larger of two classes. These three ignore `beta`.

    Attributes
    ----------
    sample_indices_ : ndarray of shape (n_resampled,)
        The source of each returned case. The originals come first, unchanged.
    sampling_strategy_ : dict
        The number of copies of each class.

    References
    ----------
    "Toward Robust Feature Space in Long-Tailed Time Series Classification: A Multi-Scale Perspective"
    (anonymous authors), eqs. 1 to 3. See docs/timelt.md.

    Examples
    --------
    >>> import numpy as np
    >>> X, y = np.random.default_rng(0).normal(size=(12, 2, 50)), ["common"] * 11 + ["rare"]
    >>> X_resampled, y_resampled = PersonalizedOversampler().fit_resample(X, y)
    >>> X_resampled.shape, y_resampled.count("rare")
    ((17, 2, 50), 6)
    """

    _memory_remedy = "Lower beta, or let TimeLTClassifier oversample by itself."
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **CaseOversampler._parameter_constraints,
        "alpha": [NON_NEGATIVE],
        "beta": [FRACTION],
        "noise_scale": [StrOptions(set(NOISE_SCALES))],
        "perturbation": [StrOptions(set(PERTURBATIONS))],
    }

    def __init__(
        self,
        alpha: float = 0.1,
        beta: float = 0.5,
        random_state: int | np.random.RandomState | None = None,
        *,
        perturbation: str = "gaussian",
        noise_scale: str = "series",
        sampling_strategy: Any = "auto",
    ) -> None:
        self.alpha = alpha
        self.beta = beta
        self.random_state = random_state
        self.perturbation = perturbation
        self.noise_scale = noise_scale
        self.sampling_strategy = sampling_strategy

    def _compute_copy_counts(self, class_counts: np.ndarray) -> np.ndarray:
        return compute_copy_counts(class_counts, self.beta)

    def _make_synthesizer(
        self, cases: CaseCollection, codes: np.ndarray, sources: np.ndarray, rng: np.random.Generator
    ) -> Synthesizer:
        levels = compute_noise_levels(np.bincount(codes), self.alpha)[codes[sources]]
        stds = self._compute_source_stds(cases, sources)
        perturb, pool = PERTURBATIONS[self.perturbation], NoisePool(rng)
        return lambda chunk, batch: perturb(
            batch, Strength(levels[chunk, None, None], stds[chunk, :, None]), pool
        )

    def _compute_source_stds(self, cases: CaseCollection, sources: np.ndarray) -> np.ndarray:
        """Return the unit of each copy's noise, (copies, channels)."""
        if self.noise_scale == "dataset":
            std = compute_channel_moments(cases, np.arange(len(cases))).compute_pooled_std()
            return np.broadcast_to(std, (len(sources), cases.n_channels))
        rows, positions = np.unique(sources, return_inverse=True)
        return np.sqrt(compute_channel_moments(cases, rows).variance)[positions]
