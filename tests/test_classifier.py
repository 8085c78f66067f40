"""What TimeLTClassifier learns, and how it behaves."""

import random

import numpy as np
import pytest
import torch
from joblib import Parallel, delayed
from sklearn.exceptions import NotFittedError
from sklearn.metrics import balanced_accuracy_score

from ltts import TimeLTClassifier
from ltts.metrics import expected_calibration_error


def make_classifier(**params):
    return TimeLTClassifier(**{"max_steps": 8, "random_state": 0, **params})


@pytest.mark.parametrize(
    "params",
    [
        {"kernel_weight": 1},
        {},
        {"downsampling": "max", "backbone": "mlp"},
        {"downsampling": "conv", "backbone": "transformer"},
        {"backbone": None, "n_scales": 1, "noise_scale": "dataset"},
    ],
    ids=str,
)
def test_each_component_alone_learns_rare_class(make_sinusoids, params):
    model = make_classifier(**{"kernel_weight": 0, "max_steps": 60, **params}).fit(*make_sinusoids())
    assert model.score(*make_sinusoids((20, 20, 20), seed=1)) > 0.9


@pytest.mark.parametrize("signal", ["position", "level", "sign", "amplitude"])
def test_defaults_preserve_position_level_sign_and_amplitude(signal):
    rng = np.random.default_rng(0)
    y = np.r_[np.zeros(40, int), np.ones(6, int), np.arange(60) % 2]
    rare, steps = y[:, None], np.arange(64)
    bump = np.exp(-(((steps - 25 - 12 * rare * (signal == "position")) / 3) ** 2))
    X = bump * (1 - 2 * rare * (signal == "sign")) + 0.1 * rng.normal(size=bump.shape)
    X = X * (1 + rare * (signal == "amplitude")) + 0.3 * rare * (signal == "level")
    assert TimeLTClassifier(random_state=0).fit(X[:46], y[:46]).score(X[46:], y[46:]) > 0.95


@pytest.fixture(scope="module")
def make_overlapping_classes():
    """Two classes whose levels differ by two standard deviations, so that no rule beats 84%."""

    def make_cases(counts, seed):
        rng, y = np.random.default_rng(seed), np.repeat([0, 1], counts)
        return (2 * y + rng.normal(size=len(y)))[:, None] + 0.3 * rng.normal(size=(len(y), 16)), y

    return make_cases


def test_probabilities_are_calibrated_for_uniform_prior(make_overlapping_classes):
    model = TimeLTClassifier(class_prior="uniform", random_state=0).fit(
        *make_overlapping_classes((400, 40), 0)
    )
    X, y = make_overlapping_classes((1500, 1500), 1)
    assert balanced_accuracy_score(y, model.predict(X)) > 0.8
    assert expected_calibration_error(y, model.predict_proba(X), model.classes_) < 0.07


def test_class_prior_applies_bayes_rule(make_overlapping_classes):
    X, y = make_overlapping_classes((90, 10), 0)
    model = make_classifier(class_prior="uniform").fit(X, y)
    joint = model.predict_proba(X) * [0.9, 0.1]
    for prior in "empirical", [9, 1], {1: 0.1, 0: 0.9}:
        proba = model.set_params(class_prior=prior).predict_proba(X)
        np.testing.assert_allclose(proba, joint / joint.sum(1, keepdims=True), rtol=1e-5)
    for prior in [1, 2, 3], [-1, 2], {0: 1}:
        with pytest.raises(ValueError, match="class_prior"):
            make_classifier(class_prior=prior).fit(X, y)


def test_zero_weight_equals_removing_case(make_sinusoids):
    X, y = make_sinusoids()
    weights = np.r_[np.ones(len(y)), np.zeros(len(y))]
    weighted = make_classifier().fit(np.r_[X, 9 * X], np.r_[y, (y + 1) % 3], sample_weight=weights)
    np.testing.assert_array_equal(weighted.predict_proba(X), make_classifier().fit(X, y).predict_proba(X))


@pytest.mark.parametrize("kernel_weight", [0, 1])
def test_larger_weights_decide_conflicting_labels(make_sinusoids, kernel_weight):
    X, y = make_sinusoids((20, 20))
    weights = np.repeat([1, 20], len(y))
    model = make_classifier(kernel_weight=kernel_weight, max_steps=40).fit(
        np.r_[X, X], np.r_[1 - y, y], sample_weight=weights
    )
    assert model.score(X, y) > 0.9


def test_class_of_zero_weight_is_never_predicted(make_sinusoids):
    X, y = make_sinusoids()
    proba = make_classifier().fit(X, y, sample_weight=y != 2).predict_proba(X)
    assert (proba[:, 2] == 0).all()
    assert (proba.argmax(1) == y)[y != 2].all()


def test_early_stopping_restores_best_weights(make_sinusoids):
    X, y = make_sinusoids()
    model = make_classifier(max_steps=100, kernel_weight=0, class_prior="uniform").fit(
        X, y, X_val=X, y_val=(y + 1) % 3
    )
    assert model.history_[-1]["step"] < 100
    loss = -np.log(model.predict_proba(X)[np.arange(len(y)), (y + 1) % 3])
    best = min(record["val_loss"] for record in model.history_)
    assert np.mean([loss[y == label].mean() for label in range(3)]) == pytest.approx(best, rel=1e-4)


def test_invalid_validation_data_raises(make_sinusoids):
    X, y = make_sinusoids()
    with pytest.raises(ValueError, match="together"):
        make_classifier().fit(X, y, X_val=X)
    with pytest.raises(ValueError, match="y_val has the label 3"):
        make_classifier().fit(X, y, X_val=X, y_val=y + 1)


def test_boundary_losses_increase_within_class_similarity(make_sinusoids):
    X, y = make_sinusoids()

    def compute_similarity(weight):
        model = make_classifier(
            max_steps=40, kernel_weight=0, boundary_weight=weight, direction_weight=weight
        ).fit(X, y)
        z = model.embed(X)
        z /= np.linalg.norm(z, axis=1, keepdims=True)
        return (z @ z.T)[y[:, None] == y].mean()

    assert compute_similarity(1) > compute_similarity(0) + 0.05


def test_seed_is_reproducible_under_threads_and_preserves_global_rngs(make_sinusoids):
    X, y = make_sinusoids()

    def get_rng_states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()  # noqa: NPY002

    before = get_rng_states()
    a, b, c, _ = Parallel(4, prefer="threads")(
        delayed(make_classifier(random_state=s).fit)(X, y) for s in (0, 0, 1, None)
    )
    assert get_rng_states() == before
    np.testing.assert_array_equal(a.predict_proba(X), b.predict_proba(X))
    assert not np.array_equal(a.predict_proba(X), c.predict_proba(X))


def test_members_differ_and_do_not_depend_on_n_jobs(make_sinusoids):
    X, y = make_sinusoids()
    serial, parallel = (make_classifier(n_estimators=2, n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 2))
    np.testing.assert_allclose(serial.predict_proba(X), parallel.predict_proba(X), atol=1e-3)
    assert not np.allclose(*np.split(serial.embed(X), 2, axis=1))


def test_failed_fit_restores_state(make_sinusoids):
    X, y = make_sinusoids()
    with pytest.raises(FloatingPointError, match="stopped being finite"):
        (model := make_classifier(learning_rate=1e30)).fit(X, y)
    with pytest.raises(NotFittedError):
        model.predict(X)
    before = model.set_params(learning_rate=0.01).fit(X, y).predict(X)
    with pytest.raises(FloatingPointError):
        model.set_params(learning_rate=1e30).fit(X[:, :1], y + 5)
    np.testing.assert_array_equal(model.predict(X), before)


def test_history_progress_bar_and_no_files(make_sinusoids, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    history = make_classifier(max_steps=30).fit(*make_sinusoids()).history_
    assert capsys.readouterr().err == ""
    assert set(history[0]) == {"member", "step", "loss", "cross_entropy", "boundary", "direction"}
    assert history[-1]["loss"] < history[0]["loss"]
    make_classifier(verbose=True).fit(*make_sinusoids())
    assert "8/8" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "params",
    [{"max_steps": 0}, {"n_scales": "many"}, {"kernel_weight": 2}, {"device": "gpu"}, {"device": "cuda:99"}],
)
def test_invalid_parameter_error_names_it(make_sinusoids, params):
    with pytest.raises(ValueError, match=next(iter(params))):
        make_classifier(**params).fit(*make_sinusoids())


def test_small_set_trains_network_only_on_request(make_sinusoids):
    X, y = make_sinusoids()
    model = TimeLTClassifier(random_state=0).fit(X, y)
    assert model.network_.config.encoder is None
    assert model.history_[-1]["loss"] < model.history_[0]["loss"]
    neighbors = np.linalg.norm(model.embed(X)[:, None] - model.embed(X), axis=2).argsort(axis=1)[:, 1]
    assert (y[neighbors] == y).mean() > 0.9
    assert model.set_params(max_steps=2).fit(X, y).history_[-1].keys() > {"cross_entropy"}
