"""The decision rule, atypical cases, missing channels, static attributes and incremental learning."""

import numpy as np
import pandas as pd
import pytest

from ltts import PersonalizedOversampler, Pipeline, TimeLTClassifier, load


def make_classifier(**params):
    return TimeLTClassifier(**{"max_steps": 8, "random_state": 0, **params})


def make_levels(class_counts, seed):
    """Return two classes whose levels differ by two standard deviations."""
    rng, y = np.random.default_rng(seed), np.repeat([0, 1], class_counts)
    return (2 * y + rng.normal(size=len(y)))[:, None] + 0.3 * rng.normal(size=(len(y), 16)), y


@pytest.fixture(scope="module")
def model(make_sinusoids):
    return make_classifier(max_steps=30).fit(*make_sinusoids((120, 30, 10)))


def test_auto_prior_lies_between_uniform_and_empirical():
    model = make_classifier().fit(*make_levels((300, 20), 0))
    X, _ = make_levels((1000, 0), 1)
    uniform, auto, empirical = (
        model.set_params(class_prior=prior).predict(X).mean() for prior in ("uniform", "auto", "empirical")
    )
    assert uniform > 0.07 > auto > empirical


def test_class_weight_scales_probabilities_in_predict_only():
    X, y = make_levels((100, 20), 0)
    model = make_classifier(kernel_weight=1).fit(X, y)
    probabilities = model.predict_proba(X)
    np.testing.assert_array_equal(model.set_params(class_weight={1: 9}).predict(X), probabilities[:, 1] > 0.1)
    np.testing.assert_array_equal(model.predict_proba(X), probabilities)
    balanced = model.set_params(class_weight="balanced").predict(X)
    np.testing.assert_array_equal(
        balanced, model.set_params(class_weight=None, class_prior="uniform").predict(X)
    )


def test_max_false_alarm_rate_refers_to_normal_class():
    model = make_classifier(max_false_alarm_rate=0.05, normal_class=1, max_steps=40)
    model.fit(*make_levels((300, 200), 0))
    X, y = make_levels((1000, 1000), 1)
    predictions = model.predict(X)
    assert np.mean(predictions[y == 1] == 0) < 0.07
    assert np.mean(predictions[y == 0] == 0) > 0.4


def test_false_alarm_budget_is_not_spent_on_separable_classes(make_sinusoids):
    model = make_classifier(max_false_alarm_rate=0.2, kernel_weight=1).fit(*make_sinusoids())
    assert model.score(*make_sinusoids((100, 5, 5), seed=1)) == 1


def test_unverifiable_false_alarm_rate_is_reported(make_sinusoids):
    with pytest.warns(UserWarning, match="needs 99 normal support cases"):
        make_classifier(max_false_alarm_rate=0.01, kernel_weight=1).fit(*make_sinusoids())
    with pytest.raises(ValueError, match="call fit again"):
        make_classifier().fit(*make_sinusoids()).set_params(max_false_alarm_rate=0.1).predict(
            make_sinusoids()[0]
        )


@pytest.mark.parametrize(
    "params", [{"normal_class": 7}, {"class_weight": {7: 1}}, {"class_weight": {0: -1}}], ids=str
)
def test_invalid_decision_parameter_raises(make_sinusoids, params):
    with pytest.raises(ValueError, match=next(iter(params))):
        make_classifier(**params).fit(*make_sinusoids())


def test_p_values_of_typical_cases_are_valid(model, make_sinusoids):
    p_values = model.score_samples(make_sinusoids((480, 120, 40), seed=1)[0])
    assert np.mean(p_values < 0.05) < 0.09
    assert 0.4 < np.median(p_values) < 0.85


@pytest.mark.parametrize("fault", ["unseen class", "flat signal", "dead channel", "other unit", "truncated"])
def test_atypical_cases_get_low_confidence(model, make_sinusoids, fault):
    X, _ = make_sinusoids((20, 20, 20), seed=1)
    X = {
        "unseen class": make_sinusoids((0, 0, 0, 0, 0, 30))[0],
        "flat signal": np.zeros_like(X),
        "dead channel": X * [[1], [0]],
        "other unit": 9.81 * X,
        "truncated": X[..., :5],
    }[fault]
    assert np.median(model.score_samples(X)) < 0.005
    assert model.predict_proba(X).max(axis=1).mean() < 0.5


@pytest.mark.parametrize("unknown_label", [-1, "unknown"])
def test_unknown_label_marks_atypical_and_empty_cases(make_sinusoids, unknown_label):
    X, y = make_sinusoids()
    model = make_classifier(unknown_label=unknown_label).fit(X, y)
    X_new = np.stack([X[0], 50 * X[0], np.nan * X[0]])
    assert model.predict(X_new).tolist() == [y[0], unknown_label, unknown_label]
    assert model.score(X_new, [y[0]] * 3) == pytest.approx(1 / 3)


def test_all_nan_case_gets_largest_class_under_uniform_prior(make_sinusoids):
    X, y = make_sinusoids((4, 10, 30))
    assert make_classifier(class_prior="uniform").fit(X, y).predict(np.nan * X[:1]).tolist() == [2]


@pytest.mark.parametrize("is_missing_in_fit", [False, True])
def test_missing_channel_is_imputed(is_missing_in_fit):
    rng, y = np.random.default_rng(0), np.arange(200) % 2
    X = rng.normal(size=(200, 3, 32)) * (1 + y[:, None, None])  # a channel of zeros would resemble class 0
    X[100:] += np.where(np.eye(3)[np.arange(100) % 3], np.nan, 0)[..., None]
    n_train = 140 if is_missing_in_fit else 100
    model = make_classifier().fit(X[:n_train], y[:n_train])
    assert model.score(X[140:], y[140:]) > 0.95
    assert np.median(model.score_samples(X[140:])) > 0.1
    np.testing.assert_allclose(model.predict_proba(X[-1:]), model.predict_proba(X)[-1:], atol=1e-4)


@pytest.fixture(scope="module")
def static_data(make_sinusoids):
    """The label is the exclusive or of the signal's class and an attribute."""
    X, signal_class = make_sinusoids((70, 70))
    rng = np.random.default_rng(0)
    X_static = pd.DataFrame({"kind": rng.choice(["pump", "fan"], 140), "load": 1e-6 * rng.normal(size=140)})
    return X, (signal_class == 1) ^ (X_static["kind"] == "pump").to_numpy(), X_static


def test_static_attributes_interact_with_signal(static_data, tmp_path):
    X, y, X_static = static_data
    sampler = PersonalizedOversampler(sampling_strategy={True: 70})
    Pipeline([sampler, make_classifier()]).fit(X[:80], y[:80], X_static=X_static[:80]).save(
        tmp_path / "model.ltts"
    )
    assert load(tmp_path / "model.ltts").score(X[80:], y[80:], X_static=X_static[80:].iloc[:, ::-1]) > 0.95


def test_static_attributes_are_validated(static_data):
    X, y, X_static = static_data
    model = make_classifier(kernel_weight=1).fit(X, y, X_static=X_static)
    with pytest.warns(UserWarning, match="unseen category 'turbine'"):
        assert np.isfinite(model.predict_proba(X[:1], X_static=[["turbine", None]])).all()
    for invalid, message in [
        (None, "if and only if"),
        (X_static[1:], "139 rows"),
        (X_static.add_prefix("x"), "expected those of fit"),
        (X_static.assign(load="high"), "'load' was numeric"),
        (X_static.assign(load=np.inf), "infinity"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(X, X_static=invalid)
    with pytest.raises(ValueError, match="kernel_weight=0"):
        make_classifier(kernel_weight=0).fit(X, y, X_static=X_static)


def test_partial_fit_adds_classes_and_keeps_earlier_ones(make_sinusoids, tmp_path):
    names = np.array(["m", "z", "a longer name", "n"])
    X, y = make_sinusoids((40, 20, 4, 4))
    model = make_classifier(n_estimators=2).partial_fit(X[y < 2], names[y[y < 2]].tolist())
    for label in 2, 3:
        model.partial_fit(X[y == label], names[y[y == label]]).save(tmp_path / "model.ltts")
        model = load(tmp_path / "model.ltts")
    X, y = make_sinusoids((20, 20, 20, 20), seed=1)
    assert model.classes_.tolist() == sorted(names)
    assert model.class_counts_.tolist() == [4, 40, 4, 20]
    assert model.score(X, names[y]) > 0.95
    assert np.median(model.score_samples(X[y == 3])) > 0.01


def test_pipeline_passes_partial_fit_and_score_samples(static_data):
    X, y, X_static = static_data
    pipeline = Pipeline([PersonalizedOversampler(), make_classifier(kernel_weight=1)])
    for rows in slice(0, 20), slice(20, 100):
        pipeline.partial_fit(X[rows], y[rows], X_static=X_static[rows])
    assert pipeline[-1].original_class_counts_.sum() == 100
    assert pipeline.score(X[100:], y[100:], X_static=X_static[100:]) > 0.9
    assert np.median(pipeline.score_samples(X[100:], X_static=X_static[100:])) > 0.1


def test_failed_partial_fit_restores_state(make_sinusoids):
    X, y = make_sinusoids()
    model = make_classifier(max_support=30).fit(X, y)
    expected = model.predict_proba(X)
    with pytest.raises(ValueError, match="twice max_support"):
        model.partial_fit(X, y + 1)
    with pytest.raises(ValueError, match="mixes labels"):
        model.partial_fit(X[:1], ["new"])
    np.testing.assert_array_equal(model.predict_proba(X), expected)
