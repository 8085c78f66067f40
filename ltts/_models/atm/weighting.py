"""The weights of the blend, from the components' errors on validation windows."""

from collections.abc import Mapping
from itertools import product

import numpy as np
import torch

from ltts._models.atm.blend import bound_medians
from ltts._models.atm.component import Forecast
from ltts._models.atm.config import ATMConfig
from ltts._models.atm.validation import ValidationSet

_PRIOR_WEIGHTS = {"linear": 0.06, "mlp": 0.2, "atm": 0.45, "gaussian_process": 0.4}
_NEURAL_NAMES = "mlp", "atm"
_PRETRAINED_PRIOR_WEIGHT = 0.4
_PRIOR_STD, _PRIOR_DEGREES_OF_FREEDOM = 0.14, 6.0
_HALF_SUFFICIENCY_COUNT, _COUNT_PER_COVARIATE = 500, 1500  # target values
_MAX_COVARIATE_COUNT = 5
_GRID_SIZE = 10
_EVIDENCE_PER_WINDOW = 6.0  # the inverse temperature of the log error, per independent window
_MIN_WEIGHT = 0.1  # a component with less is not worth its time
_MAX_ERROR_COUNT = 2**14


def compute_data_sufficiency(config: ATMConfig, train_lengths: np.ndarray) -> float:
    """Return a factor between 0 and 1 for the prior weight of the neural components.

    On few rows they overfit, and there are too few validation windows to show it.
    """
    value_count = int(train_lengths.sum()) * config.n_channels
    half_count = _HALF_SUFFICIENCY_COUNT + _COUNT_PER_COVARIATE * min(config.n_future, _MAX_COVARIATE_COUNT)
    return value_count / (value_count + half_count)


def select_weights(
    forecasts: Mapping[str, Forecast], validation: ValidationSet, sufficiency: float
) -> dict[str, float]:
    """Return each component's positive weight: a posterior mean over a grid on the simplex.

    With few independent windows the result stays near the prior. One of our own components with quantiles
    is kept.
    """
    names = list(forecasts)
    medians = torch.stack([forecasts[name].median for name in names], -1)
    errors = validation.compute_errors(bound_medians(medians, validation.batch.history)).float().cpu()
    errors = errors[
        torch.randperm(len(errors), generator=torch.Generator().manual_seed(0))[:_MAX_ERROR_COUNT]
    ]
    counts = [
        point for point in product(range(_GRID_SIZE + 1), repeat=len(names)) if sum(point) == _GRID_SIZE
    ]
    grid = torch.tensor(counts) / _GRID_SIZE
    losses = torch.linalg.vector_norm(errors @ grid.T, 2 if validation.is_squared else 1, dim=0)
    log_prior = _compute_log_prior(grid, names, sufficiency)
    log_likelihood = -_EVIDENCE_PER_WINDOW * validation.independent_count * (losses + 1e-12).log()
    weights = dict(zip(names, ((log_prior + log_likelihood).softmax(0) @ grid).tolist(), strict=True))
    if probabilistic := [
        name for name in names if name != "pretrained" and forecasts[name].offsets is not None
    ]:
        best = max(probabilistic, key=weights.__getitem__)
        weights[best] = max(weights[best], _MIN_WEIGHT)
    kept = {name: weight for name, weight in weights.items() if weight >= _MIN_WEIGHT}
    return {name: weight / sum(kept.values()) for name, weight in kept.items()}


def _compute_log_prior(grid: torch.Tensor, names: list[str], sufficiency: float) -> torch.Tensor:
    """Return the log density of Student's t at each row of `grid`. Its heavy tails let clear evidence win."""
    factors = torch.tensor([sufficiency if name in _NEURAL_NAMES else 1.0 for name in names])
    own = factors * torch.tensor([_PRIOR_WEIGHTS.get(name, 0.0) for name in names])
    pretrained = _PRETRAINED_PRIOR_WEIGHT * torch.tensor([name == "pretrained" for name in names])
    means = pretrained + (1 - pretrained.sum()) * own / own.sum()
    distances = ((grid - means) / (_PRIOR_STD * factors.sqrt())).square().sum(1)
    return -(_PRIOR_DEGREES_OF_FREEDOM + len(names) - 1) / 2 * (distances / _PRIOR_DEGREES_OF_FREEDOM).log1p()
