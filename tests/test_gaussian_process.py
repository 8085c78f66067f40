"""The Gaussian process against the textbook equations, and its sharing of one factor."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from ltts._models.atm import ATMConfig, Batch
from ltts._models.atm.config import GaussianProcessConfig
from ltts._models.atm.gaussian_process import posterior
from ltts._models.atm.gaussian_process.fitting import plan_gaussian_process
from ltts._models.atm.gaussian_process.hyperparameters import HyperparameterVector
from ltts._models.atm.gaussian_process.kernel import compute_covariance, make_toeplitz
from ltts._models.atm.gaussian_process.network import GaussianProcess
from ltts._models.atm.gaussian_process.transform import TargetTransform

PROCESS = GaussianProcessConfig(
    lookback=30, periods=(7.0,), weekday_counts=(), moving_average_scales=(), time_unit=7.0, drift_unit=0.1
)


def make_process(future_count=0):
    process = GaussianProcess(ATMConfig(lookback=30, horizon=5, n_future=future_count), PROCESS)
    process.prior.variations.fill_(0.2)
    return process.requires_grad_(False)


def make_batch(history):
    count = len(history)
    empty = torch.empty(count, 0, 35)
    return Batch(history, torch.zeros(count, dtype=torch.long), empty, empty[..., :30], empty, empty[..., 0])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_toeplitz_matrix_is_indexed_by_lag():
    assert make_toeplitz(torch.tensor([5, 3, 1])).tolist() == [[5, 3, 1], [3, 5, 3], [1, 3, 5]]


def test_moments_equal_the_conditional_gaussian_without_missing_rows(rng):
    theta, features = (
        make_process(2).hyperparameters(),
        (torch.tensor(rng.normal(size=(1, 20, 2))), torch.ones(1, 1, 2)),
    )
    y, is_missing = torch.tensor(rng.normal(size=(1, 20))), torch.zeros(1, 20, dtype=torch.bool)
    covariance = compute_covariance(PROCESS, theta, is_missing, features)[0]
    is_missing[0, [3, 11]] = True
    factor = torch.linalg.cholesky(compute_covariance(PROCESS, theta, is_missing, features))
    innovations = posterior.solve_factor(factor, y) * ~is_missing
    origins = torch.tensor([[12, 15]])
    rows = origins[..., None] + torch.arange(4)
    means = posterior.compute_means(factor, innovations, origins, rows)
    variances = posterior.compute_variances(factor, origins, rows)
    for index, origin in enumerate([12, 15]):
        known, targets = [row for row in range(origin) if row not in (3, 11)], rows[0, index]
        gain = torch.linalg.solve(covariance[known][:, known], covariance[known][:, targets]).T
        expected_variances = (covariance[targets][:, targets] - gain @ covariance[known][:, targets]).diag()
        torch.testing.assert_close(means[0, index], gain @ y[0, known])
        torch.testing.assert_close(variances[0, index], expected_variances)


@pytest.mark.parametrize("is_nonnegative", [False, True])
def test_transform_is_invertible_and_its_inverse_is_bounded(rng, is_nonnegative):
    y, theta = torch.tensor(rng.exponential(size=(1, 30))), make_process().hyperparameters()
    y[0, 0], theta["box_cox_logit"] = 0, torch.tensor([-9.0], dtype=torch.float64)
    transform = TargetTransform(PROCESS, theta, y, torch.tensor([[is_nonnegative]]), y.std(1, keepdim=True))
    torch.testing.assert_close(transform.invert(transform.values), y)
    assert transform.invert(y.new_tensor([[-1e9, 1e9]])).abs().max() < 1e5


def test_a_negative_exponent_has_no_pole_above_the_window(rng):
    y, theta = torch.tensor(rng.lognormal(size=(1, 30))), make_process().hyperparameters()
    theta["box_cox_logit"] = torch.tensor([-1.0], dtype=torch.float64)
    transform = TargetTransform(PROCESS, theta, y, torch.tensor([[True]]), y.std(1, keepdim=True))
    above = transform.invert(transform.values.max() + y.new_tensor([[0, 1, 2, 3]]))
    assert transform.exponent < -0.5
    assert (above.diff() > 0).all()
    assert y.max() < above.max() < 10 * y.max()


def test_log_slopes_are_those_of_the_transform(rng):
    y, theta = torch.tensor(rng.lognormal(size=(1, 30))), make_process().hyperparameters()
    transform = TargetTransform(PROCESS, theta, y, torch.tensor([[True]]), y.std(1, keepdim=True))
    values, log_slopes = transform.compute_likelihood_terms()
    inverse_slopes = (transform.invert(values + 1e-6) - transform.invert(values - 1e-6)) / 2e-6
    assert (log_slopes + inverse_slopes.log()).std() < 1e-6 < log_slopes.std()  # equal up to a constant


def test_windows_that_share_a_factor_equal_separate_ones(rng):
    history = torch.tensor(rng.normal(10, 1, (3, 30)))
    history[1, :22] = history[2, [4, 29]] = torch.nan
    process, is_nonnegative = make_process(), torch.ones(3, 1, dtype=torch.bool)
    for change in 0, 0, 0.5:  # the second call reads the cached factor, and the third must not
        process.hyperparameters.values[0] += change
        forecast = process(make_batch(history), is_nonnegative, median_only=False)["gaussian_process"]
        expected = process._forecast_windows(
            make_batch(history), is_nonnegative, median_only=False, is_shared=False
        )
        torch.testing.assert_close(forecast.median[..., None] + forecast.offsets, expected)


def test_lookback_of_one_period_keeps_the_period():
    process = plan_gaussian_process(ATMConfig(lookback=24, horizon=24), (24, 168), np.array([1000]), True)
    assert process.periods == (24,)


def test_weekly_pattern_of_the_same_season_last_year_is_forecast():
    days = np.arange(3 * 365 + 14)
    amplitudes = np.sin(np.pi * days / 365.25) ** 2
    signal = 10 + amplitudes * np.sin(2 * np.pi * days / 7)
    process = replace(PROCESS, periods=(7.0, 365.25))
    theta = HyperparameterVector(ATMConfig(lookback=30, horizon=5), process).requires_grad_(False)()
    theta["product_variance"].fill_(10)
    covariance = compute_covariance(process, theta, torch.zeros(1, len(days), dtype=torch.bool), None)[0]
    known, y = 2 * 365, torch.tensor(signal)
    forecast = covariance[known:, :known] @ torch.linalg.solve(covariance[:known, :known], y[:known])
    # The pattern is absent at the origin, and has an amplitude of 1 half a year later.
    assert float((forecast - y[known:])[170:198].abs().mean()) < 0.1
