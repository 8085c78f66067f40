"""The data that users really have, through the sampler and the classifier."""

import numpy as np
import pandas as pd
import pytest

from ltts import PersonalizedOversampler, Pipeline, TimeLTClassifier


def make_pipeline(**params):
    classifier = TimeLTClassifier(**{"max_steps": 8, "random_state": 0, **params})
    return Pipeline([PersonalizedOversampler(random_state=0), classifier])


def pad_cases(cases, before, width):
    return np.stack(
        [np.pad(x, [(0, 0), (before, width - x.shape[1])], constant_values=np.nan) for x in cases]
    )


@pytest.fixture(scope="module")
def ragged_cases(make_sinusoids):
    X, y = make_sinusoids(length=90)
    return [x[:, :n] for x, n in zip(X, np.random.default_rng(0).integers(20, 91, len(y)), strict=True)], y


@pytest.mark.parametrize("params", [{}, {"downsampling": "max", "backbone": "transformer"}], ids=str)
def test_prediction_is_independent_of_padding_and_batch(ragged_cases, params):
    X, y = ragged_cases
    model = make_pipeline(**params).fit(X, y)
    expected = np.concatenate([model.predict_proba([x]) for x in X])
    for batch in X, pad_cases(X, 0, 90), pad_cases(X, 7, 200):
        np.testing.assert_allclose(model.predict_proba(batch), expected, atol=2e-5)


def test_lengths_unseen_in_training(make_sinusoids):
    model = make_pipeline().fit(*make_sinusoids(length=60))
    for length in 30, 200:
        assert model.score(*make_sinusoids(length=length, seed=1)) > 0.9
    assert np.isfinite(model.predict_proba(make_sinusoids(length=1)[0])).all()


def test_missing_values(make_sinusoids):
    X, y = make_sinusoids((40, 20, 20))
    X[np.random.default_rng(0).random(X.shape) < 0.15] = np.nan
    X[::9, 1] = np.nan
    assert make_pipeline().fit(X[:50], y[:50]).score(X[50:], y[50:]) > 0.9


def test_all_nan_case_is_ignored_in_fit_and_predicted_as_prior(make_sinusoids):
    X, y = make_sinusoids()
    X[3] = np.nan
    model = make_pipeline(class_prior=[2, 1, 1])[-1]
    expected = model.fit(np.delete(X, 3, 0), np.delete(y, 3)).predict_proba(X)
    np.testing.assert_array_equal(model.fit(X, y).predict_proba(X), expected)
    assert expected[3].tolist() == [0.5, 0.25, 0.25]
    with pytest.raises(ValueError, match="all NaN"):
        model.fit(X * np.nan, y)


def test_prediction_is_invariant_to_channel_units(make_sinusoids):
    X, y = make_sinusoids()
    expected = make_pipeline().fit(X, y).predict_proba(X)
    X = X * [[1e-9], [1e9]] + [[1e-3], [-1e15]]
    np.testing.assert_allclose(make_pipeline().fit(X, y).predict_proba(X), expected, atol=0.01)


def test_constant_channels_and_outlier(make_sinusoids):
    X, y = make_sinusoids(n_channels=3)
    X[:, 1], X[:, 2], X[0, 0, 5] = 0, 0.1, 1e30
    assert make_pipeline().fit(X, y).score(X[1:], y[1:]) == 1
    assert np.isfinite(make_pipeline().fit(np.ones_like(X), y).predict_proba(X)).all()


@pytest.mark.parametrize("dtype", [np.int16, np.uint8, np.float16, ">f4"])
def test_narrow_read_only_reversed_arrays(make_sinusoids, dtype):
    X, y = make_sinusoids()
    X = (50 * X + 120).astype(dtype)[::-1, :, ::-1]
    X.flags.writeable = False
    assert make_pipeline().fit(X, y[::-1]).score(X, y[::-1]) == 1


def test_two_hundred_classes():
    rng = np.random.default_rng(0)
    y = np.arange(800) % 200
    X = rng.normal(size=(200, 24))[y] + 0.1 * rng.normal(size=(800, 24))
    assert make_pipeline().fit(X[:600], y[:600]).score(X[600:], y[600:]) > 0.95


def test_classes_of_two_cases_and_of_one(make_sinusoids):
    model = make_pipeline(max_steps="auto").fit(*make_sinusoids((50, 5, 2, 1)))
    X, y = make_sinusoids((20, 20, 20, 20), seed=1)
    assert np.bincount(y, model.predict(X) == y).min() >= 16


def test_mismatched_input_shape_raises(make_sinusoids):
    X, y = make_sinusoids()
    with pytest.raises(ValueError, match=r"1 channel\(s\), but TimeLTClassifier was fitted on 2"):
        make_pipeline().fit(X, y).predict(X[:, :1])
    table = pd.DataFrame(X[:, 0]).add_prefix("t")
    model = make_pipeline().fit(table, y)
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(table.iloc[:, ::-1])
    with pytest.raises(ValueError, match="transposed"):
        model.predict(X[:5, 0].T)
    assert model.score(X[:, 0, :30], y) > 0.9


def test_oversized_kernel_head_raises_memory_error():
    X, y = np.zeros((500_000, 3), np.float32), np.arange(500_000) % 2
    with pytest.raises(MemoryError, match="Lower max_support"):
        TimeLTClassifier(max_support=500_000).fit(X, y)


def test_label_column_in_table_raises(make_sinusoids):
    X, y = make_sinusoids()
    table = pd.DataFrame(X[:, 0]).rename(columns=str).assign(label=y)
    with pytest.raises(ValueError, match=f"Column {X.shape[2]} of X equals y"):
        TimeLTClassifier().fit(table, table["label"])
