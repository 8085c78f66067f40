"""Vectorized indexing of ragged arrays."""

import numpy as np


def enumerate_ragged(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each element's segment index and its index within that segment, for concatenated segments.

    >>> enumerate_ragged(np.array([2, 0, 3]))
    (array([0, 0, 2, 2, 2]), array([0, 1, 0, 1, 2]))
    """
    segments = np.repeat(np.arange(len(lengths)), lengths)
    return segments, np.arange(len(segments)) - (lengths.cumsum() - lengths)[segments]
