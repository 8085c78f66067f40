"""The classifier on resampled data, from any sampler and in any order."""

import imblearn.pipeline
import numpy as np
import pytest
from imblearn.over_sampling import SMOTE, RandomOverSampler
from imblearn.under_sampling import RandomUnderSampler

from ltts import PersonalizedOversampler, Pipeline, TimeLTClassifier

CLASS_COUNTS = [80, 20, 8]


def make_classifier():
    return TimeLTClassifier(kernel_weight=1, class_prior="empirical", random_state=0)


@pytest.fixture(scope="module")
def data(make_sinusoids):
    X, y = make_sinusoids(CLASS_COUNTS, n_channels=1, length=96)
    return X[:, 0], y


@pytest.mark.parametrize("perturbation", ["gaussian", "warp", "shuffle"])
def test_pipeline_equals_bare_kernel_head(data, perturbation, tmp_path):
    X, y = data
    steps = [PersonalizedOversampler(alpha=1, perturbation=perturbation), make_classifier()]
    expected = make_classifier().fit(X, y).predict_proba(X)
    cached = Pipeline(steps, memory=str(tmp_path))
    for pipeline in Pipeline(steps), cached, cached:
        np.testing.assert_allclose(pipeline.fit(X, y).predict_proba(X), expected, atol=1e-5)


@pytest.mark.parametrize(
    "sampler",
    [PersonalizedOversampler(random_state=0), RandomOverSampler(random_state=0), SMOTE(random_state=0)],
    ids=lambda sampler: type(sampler).__name__,
)
def test_copies_are_detected_in_shuffled_data(data, sampler):
    X, y = sampler.fit_resample(*data)
    order = np.random.default_rng(0).permutation(len(y))
    model = make_classifier().fit(X[order], y[order])
    np.testing.assert_allclose(model.original_class_counts_, CLASS_COUNTS, atol=1)


def test_original_cases_and_natural_repeats_are_not_copies(data):
    X, y = data
    assert make_classifier().fit(X, y).original_class_counts_.tolist() == CLASS_COUNTS
    X = np.where((y == 0)[:, None], 0, X)
    assert make_classifier().fit(X, y).original_class_counts_.tolist() == CLASS_COUNTS


@pytest.mark.parametrize("make_pipeline", [lambda *steps: Pipeline(steps), imblearn.pipeline.make_pipeline])
@pytest.mark.parametrize("sampler_class", [PersonalizedOversampler, RandomOverSampler])
def test_copies_inherit_sample_weight(data, make_pipeline, sampler_class):
    X, y = data
    weights = np.random.default_rng(0).integers(0, 5, len(y))
    model = make_pipeline(sampler_class(random_state=0), make_classifier())
    model.fit(X, y, timeltclassifier__sample_weight=weights)
    sources = model[0].sample_indices_
    np.testing.assert_array_equal(model[-1].class_counts_, np.bincount(y[sources], weights[sources]))


def test_sample_weight_follows_chained_samplers(data):
    X, y = data
    undersampler = RandomUnderSampler(sampling_strategy={0: 30}, random_state=0)
    model = Pipeline([undersampler, PersonalizedOversampler(random_state=0), make_classifier()])
    model.fit(X, y, timeltclassifier__sample_weight=1 + y)
    assert model[-1].original_class_counts_.tolist() == [30, 2 * 20, 3 * 8]


def test_sample_weight_of_wrong_length_raises(data):
    X, y = data
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        make_classifier().fit(X, y, sample_weight=np.ones(len(y) - 1))
    for length in len(y) - 1, len(y) + 1:
        with pytest.raises(ValueError, match="inconsistent numbers of samples"):
            Pipeline([PersonalizedOversampler(), make_classifier()]).fit(
                X, y, timeltclassifier__sample_weight=np.ones(length)
            )
