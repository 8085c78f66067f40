"""Class-conditional prediction sets."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

from ltts import PersonalizedOversampler, Pipeline, TimeLTClassifier, load
from ltts.conformal import ConformalSets


def sample_cases(rng, counts):
    y = np.repeat(np.arange(len(counts)), counts)
    return rng.normal(y)[:, None], y


@pytest.fixture(scope="module")
def model():
    """A classifier that rarely predicts the tail classes."""
    return LogisticRegression().fit(*sample_cases(np.random.default_rng(0), [500, 30, 5]))


def test_every_class_has_the_nominal_coverage(model):
    rng, covered = np.random.default_rng(1), []
    for _ in range(200):
        conformal = ConformalSets.calibrate(model, *sample_cases(rng, [199, 19, 4]), coverage=0.8)
        X, y = sample_cases(rng, [50, 50, 50])
        covered.append(conformal.predict(X).contains[np.arange(150), y].reshape(3, 50).mean(1))
    np.testing.assert_allclose(np.mean(covered, 0), 0.8, atol=0.03)


@pytest.mark.parametrize(("counts", "too_few"), [([50, 9, 8], [2]), ([50, 0, 9], [1]), ([9, 9, 9], [])])
def test_class_with_too_few_cases_is_reported_and_in_every_set(model, counts, too_few):
    sets = ConformalSets.calibrate(model, *sample_cases(np.random.default_rng(1), counts)).predict([[-9.0]])
    assert sets.too_few.tolist() == too_few
    assert sets.to_list() == [[0, *too_few]]


def test_invalid_calibration_raises_value_error(model):
    with pytest.raises(ValueError, match="label 7"):
        ConformalSets.calibrate(model, [[0.0]], [7])
    with pytest.raises(ValueError, match="coverage"):
        ConformalSets.calibrate(model, [[0.0]], [0], coverage=90)


@pytest.fixture
def pipeline(make_sinusoids):
    classifier = TimeLTClassifier(max_steps=4, class_prior="uniform", random_state=0)
    return Pipeline([PersonalizedOversampler(random_state=0), classifier]).fit(*make_sinusoids())


@pytest.fixture
def noisy_cases(make_sinusoids):
    X, y = make_sinusoids((30, 30, 30), seed=1)
    return X + np.random.default_rng(1).normal(0, 0.7, X.shape), y


def test_sets_are_unchanged_by_a_new_prior_and_by_saving(pipeline, noisy_cases, tmp_path):
    X, y = noisy_cases
    conformal = ConformalSets.calibrate(pipeline, X, y)
    expected = conformal.predict(X).contains
    pipeline.set_params(timeltclassifier__class_prior={0: 1000, 1: 10, 2: 1})
    conformal.save(tmp_path / "sets.ltts")
    for sets in conformal, load(tmp_path / "sets.ltts"):
        np.testing.assert_array_equal(sets.predict(X).contains, expected)
        assert sets.estimator[-1].class_prior == {0: 1000, 1: 10, 2: 1}


def test_refit_on_other_data_requires_recalibration(pipeline, noisy_cases):
    conformal = ConformalSets.calibrate(pipeline, *noisy_cases)
    pipeline.fit(*noisy_cases)
    with pytest.raises(ValueError, match="call calibrate again"):
        conformal.predict(noisy_cases[0])


class GroupOffsetClassifier(LogisticRegression):
    def predict_proba(self, X, groups=0, X_static=0):
        return super().predict_proba(X - groups - X_static)


def test_metadata_reaches_the_best_estimator_of_a_search():
    rng = np.random.default_rng(0)
    X, y = sample_cases(rng, [40, 40])
    search = GridSearchCV(GroupOffsetClassifier(), {"C": [1]}, cv=2).fit(X, y)
    groups, X_static = rng.integers(9, size=(2, 80, 1))
    conformal = ConformalSets.calibrate(search, X + groups + X_static, y, groups=groups, X_static=X_static)
    np.testing.assert_allclose(conformal.thresholds, ConformalSets.calibrate(search, X, y).thresholds)
    assert conformal.estimator is search.best_estimator_
    sets = conformal.predict(X + groups + X_static, groups=groups, X_static=X_static)
    assert sets.contains[np.arange(80), y].mean() == 37 / 40
    with pytest.raises(ValueError, match=r"predict received \['groups'\]"):
        conformal.predict(X, groups=groups)


def test_unseen_class_gets_empty_sets_and_known_classes_stay_covered(make_sinusoids):
    model = TimeLTClassifier(max_steps=20, random_state=0).fit(*make_sinusoids((100, 40, 20)))
    conformal = ConformalSets.calibrate(model, *make_sinusoids((99, 99, 99), seed=1))
    X, y = make_sinusoids((200, 200, 200, 0, 0, 100), seed=2)
    contains = conformal.predict(X).contains
    assert contains[y == 5].any(axis=1).mean() < 0.05
    np.testing.assert_allclose([contains[y == label, label].mean() for label in range(3)], 0.9, atol=0.08)
