"""The number of copies and the noise level of each class. The sampler and the classifiers share them."""

import numpy as np

NOISE_SCALES = ("series", "dataset")


def compute_copy_counts(class_counts: np.ndarray, beta: float) -> np.ndarray:
    """Eq. 1: return the copies that close the fraction `beta` of each class's difference to the largest."""
    return np.floor((class_counts.max() - class_counts) * beta + 1e-9).astype(int)  # 100 * 0.29 is 28.999...


def compute_noise_levels(class_counts: np.ndarray, alpha: float) -> np.ndarray:
    """Eq. 3, in standard deviations of the data: 0 for the largest class, up to `alpha` for the rarest."""
    return alpha * (class_counts.max() - class_counts) / class_counts.max()
