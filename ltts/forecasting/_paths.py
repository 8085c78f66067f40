"""Joint samples of the forecast steps."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from ltts._data.memory import check_available_memory
from ltts._data.series import ForecastRequest, LabeledAxis
from ltts._models.atm.copula import QUANTILE_LEVELS, sample_copula
from ltts._models.atm.inference import iterate_forecasts
from ltts._training.seeds import RandomState, draw_seed
from ltts.forecasting._predictor import Predictor

_CHUNK_VALUE_COUNT = 2**16  # sampled at once, which bounds the temporary arrays


def sample_paths(
    predictor: Predictor, request: ForecastRequest, sample_count: int, random_state: RandomState
) -> Any:
    """Return `sample_count` paths for each series and channel, in the container of the request's context."""
    check_scalar(sample_count, "n_samples", Integral, min_val=1)
    network, rng = predictor.network, np.random.default_rng(draw_seed(random_state))
    if not network.copula_weights.any():
        raise ValueError(
            "The model was fitted by ltts 0.1, which did not estimate the correlation of the steps. Refit it "
            "for sample_paths."
        )
    shape = (len(request.origins), len(request.targets), predictor.steps.total, sample_count)
    check_available_memory(
        24.0 * np.prod(shape, dtype=float),
        f"n_samples={sample_count:,} paths for {shape[0]:,} series",
        "Lower n_samples, or pass fewer series per call.",
    )
    paths, chunk_size = np.empty(shape), 1 + _CHUNK_VALUE_COUNT // int(np.prod(shape[1:]))
    chunks = iterate_forecasts(
        network, request.panel, np.arange(len(paths)), request.origins, QUANTILE_LEVELS, "median"
    )
    for chunk, _, quantiles in chunks:
        for start in range(0, len(quantiles), chunk_size):
            rows = slice(start, start + chunk_size)
            paths[chunk][rows] = sample_copula(network, quantiles[rows], sample_count, rng)
    return request.build_output(paths, LabeledAxis(range(sample_count), "{}_sample{}"))
