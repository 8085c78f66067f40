import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from imblearn.utils.estimator_checks import parametrize_with_checks

from ltts import PersonalizedOversampler
from ltts.sampling._perturbations import PERTURBATIONS, NoisePool

class_sizes = st.lists(st.integers(1, 40), min_size=2, max_size=5)


@parametrize_with_checks([PersonalizedOversampler(random_state=0)])
def test_imblearn_contract(estimator, check):
    check(estimator)


@given(class_sizes, st.integers(0, 100))
def test_counts_follow_equation_1(make_sinusoids, counts, percent):
    X, y = make_sinusoids(counts, length=5)
    sampler = PersonalizedOversampler(beta=percent / 100, random_state=0)
    X_resampled, y_resampled = sampler.fit_resample(X, y)
    assert np.bincount(y_resampled).tolist() == [n + (max(counts) - n) * percent // 100 for n in counts]
    np.testing.assert_array_equal(X_resampled[: len(X)], X)
    np.testing.assert_array_equal(y_resampled, y[sampler.sample_indices_])
    np.testing.assert_array_equal(sampler.sample_indices_[: len(X)], np.arange(len(X)))


@given(class_sizes, st.floats(0.01, 1), st.sampled_from(["series", "dataset"]))
def test_noise_follows_equation_3(make_sinusoids, counts, alpha, noise_scale):
    X, y = make_sinusoids(counts, length=3000)
    X *= np.linspace(1, 5, len(X))[:, None, None] * [[1], [1e6]]
    sampler = PersonalizedOversampler(alpha, beta=1, random_state=0, noise_scale=noise_scale)
    X_resampled, y_resampled = sampler.fit_resample(X, y)
    sources = X[sampler.sample_indices_[len(X) :]]
    unit = sources.std(axis=2) if noise_scale == "series" else X.std(axis=(0, 2))
    level = alpha * (max(counts) - np.array(counts)) / max(counts)
    noise = (X_resampled[len(X) :] - sources) / (level[y_resampled[len(X) :], None] * unit)[..., None]
    np.testing.assert_allclose(noise.std(axis=2), 1, atol=0.08)
    np.testing.assert_allclose(noise.mean(axis=2), 0, atol=0.1)


def test_reused_noise_is_normal_and_differs(monkeypatch):
    monkeypatch.setattr(NoisePool, "SIZE", 20_000)
    pool = NoisePool(np.random.default_rng(0))
    draws = np.array([pool.draw_normal((5000,)) for _ in range(20)])
    assert len(pool.values) == 20_000
    np.testing.assert_allclose(np.cov(draws), np.eye(20), atol=0.1)


@pytest.mark.parametrize("perturbation", PERTURBATIONS)
def test_perturbations_change_values_and_keep_padding(make_sinusoids, perturbation):
    X, y = make_sinusoids()
    X[::2, :, 30:] = X[::3, :, :4] = np.nan
    before = X.copy()
    sampler = PersonalizedOversampler(random_state=0, perturbation=perturbation)
    copies = sampler.fit_resample(X, y)[0][len(X) :]
    sources = X[sampler.sample_indices_[len(X) :]]
    np.testing.assert_array_equal(X, before)
    np.testing.assert_array_equal(np.isnan(copies), np.isnan(sources))
    assert np.nanmean(np.abs(copies - sources)) > 0.01
    np.testing.assert_allclose(np.nanstd(copies, axis=2), np.nanstd(sources, axis=2), rtol=0.3)


@pytest.mark.parametrize("perturbation", PERTURBATIONS)
def test_alpha_zero_copies_exactly(make_sinusoids, perturbation):
    X, y = make_sinusoids()
    sampler = PersonalizedOversampler(alpha=0, perturbation=perturbation)
    np.testing.assert_allclose(sampler.fit_resample(X, y)[0], X[sampler.sample_indices_], atol=1e-9)


def test_warp_keeps_order_and_shuffle_keeps_values():
    X, y = np.tile(np.arange(50.0), (9, 1)), [0] * 8 + [1]
    warped = PersonalizedOversampler(random_state=0, perturbation="warp").fit_resample(X, y)[0][9:]
    assert (np.diff(warped) > 0).all()
    np.testing.assert_allclose(warped[:, [0, -1]], X[:3, [0, -1]])
    shuffled = PersonalizedOversampler(random_state=0, perturbation="shuffle").fit_resample(X, y)[0][9:]
    np.testing.assert_array_equal(np.sort(shuffled), X[:3])
    assert ((np.diff(shuffled) != 1).sum(axis=1) <= 4).all()


def test_integer_frame_keeps_its_noise_and_labels_their_type():
    X = pd.DataFrame(np.arange(40).reshape(10, 4), columns=list("abcd"), index=range(10, 20))
    y = pd.Series(["x"] * 9 + ["y"], name="kind", dtype="category", index=X.index)
    X_resampled, y_resampled = PersonalizedOversampler(random_state=0).fit_resample(X, y)
    assert (X_resampled.iloc[10:] % 1 != 0).all(axis=None)
    assert list(X_resampled) == list("abcd")
    assert (y_resampled.name, y_resampled.dtype) == ("kind", y.dtype)
    assert y_resampled.index.equals(X_resampled.index)


def test_unequal_lengths_stay_unequal():
    X = [np.arange(float(n)) for n in (5, 9, 7, 30, 3)]
    sampler = PersonalizedOversampler(beta=1)
    X_resampled, _ = sampler.fit_resample(X, [0, 0, 0, 0, 1])
    assert [case.shape for case in X_resampled] == [X[source].shape for source in sampler.sample_indices_]
    assert np.isfinite(np.concatenate(X_resampled)).all()


def test_seed_fixes_the_result(make_sinusoids):
    X, y = make_sinusoids()
    a, b, c = (PersonalizedOversampler(random_state=seed).fit_resample(X, y)[0] for seed in (0, 0, 1))
    np.testing.assert_array_equal(a, b)
    assert not np.array_equal(a, c)


def test_oversized_result_raises_memory_error():
    X = [np.ones(1)] * 100_000 + [np.ones(5_000_000)]
    with pytest.raises(MemoryError, match="resampled cases would take"):
        PersonalizedOversampler().fit_resample(X, [0] * 100_000 + [1])


@pytest.mark.parametrize("params", [{"alpha": -1}, {"beta": 1.5}, {"perturbation": "flip"}])
def test_invalid_parameter_error_names_it(make_sinusoids, params):
    with pytest.raises(ValueError, match=f"'{next(iter(params))}' parameter"):
        PersonalizedOversampler(**params).fit_resample(*make_sinusoids())


@pytest.mark.parametrize(
    ("sampling_strategy", "expected_counts"),
    [
        ({2: 25}, [30, 10, 25]),
        (lambda y: {1: 11, 2: 5}, [30, 11, 5]),
        ("minority", [30, 10, 17]),
        ("not minority", [30, 20, 4]),
        ("all", [30, 20, 17]),
    ],
)
def test_sampling_strategy_sets_class_counts(make_sinusoids, sampling_strategy, expected_counts):
    _, y = PersonalizedOversampler(sampling_strategy=sampling_strategy).fit_resample(*make_sinusoids())
    assert np.bincount(y).tolist() == expected_counts


def test_sampling_strategy_as_ratio_and_below_original_count(make_sinusoids):
    X, y = make_sinusoids((30, 4))
    assert np.bincount(PersonalizedOversampler(sampling_strategy=0.4).fit_resample(X, y)[1]).tolist() == [
        30,
        12,
    ]
    with pytest.raises(ValueError, match="greater or equal to the original number"):
        PersonalizedOversampler(sampling_strategy={1: 3}).fit_resample(X, y)
