"""The CFAMG sampler: imbalanced-learn's checks, its losses and its schedule."""

import numpy as np
import pytest
import torch
from imblearn.utils.estimator_checks import parametrize_with_checks
from torch.distributions import Normal, kl_divergence

from ltts._models.baselines import cfamg
from ltts.baselines import CFAMGOversampler


def make_sampler(**params):
    return CFAMGOversampler(**{"max_epochs": 1, "random_state": 0, **params})


@pytest.fixture
def generator():
    torch.manual_seed(0)
    return torch.Generator().manual_seed(0)


@parametrize_with_checks([make_sampler()])
def test_imblearn_contract(estimator, check, monkeypatch):
    monkeypatch.setattr(cfamg, "MAX_BATCH_SIZE", 1000)  # the checks have 1,000 cases; fewer steps are quicker
    check(estimator)


@pytest.mark.parametrize("detach_codes", [True, False])
def test_synthetic_cases_resemble_their_class_in_original_units(detach_codes):
    y = np.repeat([0, 1, 2], [16, 8, 8])
    patterns = np.array([[0, 0, 0, 0], [1, 1, -1, -1], [-1, 1, -1, 1]])
    standardized = patterns[y, None] + np.random.default_rng(0).normal(0, 0.3, (len(y), 2, 4))
    scale, center = np.array([[1e-3], [1e3]]), np.array([[5], [-1e6]])
    X = standardized * scale + center
    X_resampled, y_resampled = make_sampler(max_epochs=30, detach_codes=detach_codes).fit_resample(X, y)
    np.testing.assert_array_equal(X_resampled[: len(X)], X)
    assert np.bincount(y_resampled).tolist() == [16, 16, 16]
    synthetic = (X_resampled[len(X) :] - center) / scale
    np.testing.assert_allclose(synthetic.reshape(2, 16, 4).mean(1), patterns[1:], atol=0.4)


def test_synthetic_cases_keep_padding_and_missing_values_of_sources(make_sinusoids):
    X, y = make_sinusoids((8, 3))
    X[::2, :, 30:] = X[::3, :, :4] = X[:, 0, 9] = np.nan
    sampler = make_sampler()
    X_resampled, _ = sampler.fit_resample(X, y)
    np.testing.assert_array_equal(np.isnan(X_resampled), np.isnan(X[sampler.sample_indices_]))
    cases = [np.arange(float(length)) for length in (5, 9, 30, 7, 3)]
    resampled_cases, _ = sampler.fit_resample(cases, [0, 0, 0, 0, 1])
    assert list(map(len, resampled_cases)) == [5, 9, 30, 7, 3, 3, 3, 3]
    assert np.isfinite(np.concatenate(resampled_cases)).all()


def test_leading_padding_shifts_synthetic_cases(make_sinusoids):
    X, y = make_sinusoids((8, 3))
    padded = np.pad(X, [(0, 0), (0, 0), (3, 0)], constant_values=np.nan)
    with torch.no_grad():
        result, _ = make_sampler().fit_resample(padded, y)
    np.testing.assert_allclose(result[..., 3:], make_sampler().fit_resample(X, y)[0], atol=1e-5)


def test_oversized_padding_raises_memory_error():
    X = [np.ones(5_000_000)] + [np.ones(1)] * 10_000
    with pytest.raises(MemoryError, match="padded cases would take"):
        make_sampler().fit_resample(X, [0] * 10_000 + [1])


def test_kl_loss_matches_torch(generator):
    mean, variance = torch.rand(2, 5, 2, 32, generator=generator)
    expected = kl_divergence(Normal(mean, variance.sqrt()), Normal(0, 1)).sum(2).mean()
    torch.testing.assert_close(cfamg.compute_kl_loss(cfamg.LatentCode(mean, mean, variance)), expected)


def test_dependence_loss_penalizes_negative_differences():
    loss = cfamg.compute_dependence_loss(torch.tensor([0.9, 0.1]), torch.tensor([0.2, 0.5]))
    assert loss.item() == pytest.approx((0.7 - 0.4) / 2 + 0.4**2 / 2)


def test_generation_joins_minority_causal_and_majority_noncausal_halves(generator):
    network, (minority, majority) = cfamg.CFAMG(6, detach_codes=True).eval(), torch.randn(2, 4, 6)
    minority_model, majority_model = network.autoencoders
    causal = minority_model.encode(minority, generator).sample[:, 0]
    noncausal = majority_model.encode(majority, generator).sample[:, 1]
    expected = minority_model.decode(torch.cat([causal, noncausal], 1))
    torch.testing.assert_close(network.generate(minority, majority, generator.manual_seed(0)), expected)


@pytest.mark.parametrize("detach_codes", [True, False])
def test_minority_loss_trains_majority_encoder_only_without_detach_codes(generator, detach_codes):
    network = cfamg.CFAMG(6, detach_codes)
    network.compute_losses(list(torch.randn(2, 4, 6)), generator)[0].backward()
    assert network.autoencoders[1].code_projection.weight.grad.any() != detach_codes
    assert (network.heads[0] is network.heads[1]) != detach_codes


def test_minority_encoder_is_frozen_after_freeze_epoch(generator, monkeypatch):
    monkeypatch.setattr(cfamg, "FREEZE_EPOCH", 2)
    minority, majority = torch.randn(2, 4, 6)
    before, after = (cfamg.fit_cfamg(minority, majority, epochs, True, 0).state_dict() for epochs in (2, 3))
    steps = {name.removeprefix("autoencoders."): (after[name] - before[name]).abs().max() for name in before}
    assert steps["0.encoder.layers.0.weight"] == 0
    assert 0 < steps["0.decoder.layers.0.weight"] < 2e-4 < steps["1.encoder.layers.0.weight"]


def test_training_stops_after_ten_epochs_without_lower_minority_loss(monkeypatch):
    minority_losses = iter([3, 2, 2.5, 1, *[1.5] * 10, 0.5])

    def compute_losses(self, batches, generator):
        return torch.tensor([next(minority_losses), 0.0], requires_grad=True)

    monkeypatch.setattr(cfamg.CFAMG, "compute_losses", compute_losses)
    cfamg.fit_cfamg(torch.ones(2, 3), torch.ones(3, 3), 201, True, 0)
    assert list(minority_losses) == [0.5]
