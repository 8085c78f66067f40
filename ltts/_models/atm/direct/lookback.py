"""The search for `lookback="auto"`."""

import math
from collections.abc import Callable

import numpy as np

MAX_AUTO_LOOKBACK = 3072
_TIE_TOLERANCE = 0.005  # relative; a tie goes to the longer lookback, which gains more from the final sample
_STOP_TOLERANCE = 0.02  # the relative excess error at which the search may stop
_N_ITER_NO_CHANGE = 2


def list_lookback_candidates(
    lengths: np.ndarray, horizon: int, seasonal_periods: tuple[int, ...], max_lookback: int
) -> list[int]:
    """Return doublings of the shortest seasonal period, or of `horizon`, that leave enough training rows."""
    upper_bound = min(max_lookback, np.quantile(lengths, 0.9) / (2 if len(lengths) > 2 else 3))
    base = seasonal_periods[0] if seasonal_periods else horizon
    doublings = [base * 2**k for k in range(12) if max(4, horizon / 4) <= base * 2**k <= upper_bound]
    return doublings or [max(2, int(upper_bound))]


def select_lookback(lookbacks: list[int], compute_error: Callable[[int], float]) -> int:
    """Return the best of the ascending `lookbacks`. The search stops early once the error has risen."""
    best_index, min_error = 0, math.inf
    for index, lookback in enumerate(lookbacks):
        if (error := compute_error(lookback)) < (1 + _TIE_TOLERANCE) * min_error:
            best_index, min_error = index, min(min_error, error)
        elif index - best_index >= _N_ITER_NO_CHANGE and error > (1 + _STOP_TOLERANCE) * min_error:
            break
    return lookbacks[best_index]
