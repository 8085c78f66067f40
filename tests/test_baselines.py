"""`NetworkClassifier`: one contract for every baseline, and a user's own network."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn import clone
from sklearn.metrics import silhouette_score
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks
from torch import nn

from ltts import PersonalizedOversampler, Pipeline, benchmark
from ltts._models.baselines import NETWORKS
from ltts.baselines import CFAMGOversampler, NetworkClassifier
from ltts.sktime import SktimeClassifier

TIMELT_PARAMETERS = {"beta": 0.5, "boundary_weight": 0.1, "direction_weight": 0.1}


def build_convolutional_network(n_channels, length, width):
    return nn.Sequential(
        nn.Conv1d(n_channels, width, 9, padding=4), nn.ReLU(), nn.Dropout(0.1), nn.AdaptiveMaxPool1d(4)
    )


def make_classifier(network=build_convolutional_network, **params):
    return NetworkClassifier(network, **{"width": 16, "max_steps": 40, "random_state": 0, **params})


def make_baseline(name, random_state=0, **params):
    """Return a classifier on the network `name`, or CFAMG's sampler with its classifier."""
    if name != "cfamg":
        return make_classifier(name, random_state=random_state, **params)
    sampler = CFAMGOversampler(max_epochs=10, random_state=random_state)
    return Pipeline([sampler, make_classifier("mlp", random_state=random_state, **params)])


def make_gaussian_pulses(counts, n_channels, length, seed=0):
    """Noisy cases with one Gaussian pulse, whose position and sign determine the class."""
    y = np.repeat(np.arange(len(counts)), counts)
    position = np.linspace(0, len(counts) + 1, length) - y[:, None, None] - 1
    noise = np.random.default_rng(seed).normal(0, 0.2, (len(y), n_channels, length))
    return (-1.0) ** y[:, None, None] * np.exp(-4 * position**2) + noise, y


@pytest.mark.parametrize("network", [*NETWORKS, "cfamg", build_convolutional_network])
class TestContract:
    def test_learns_long_tailed_classes(self, network):
        model = make_baseline(network, batch_size=16).fit(*make_gaussian_pulses((30, 10, 5), 2, 30))
        assert model.score(*make_gaussian_pulses((20, 20, 20), 2, 30, seed=1)) > 0.9

    @pytest.mark.parametrize(("n_channels", "length"), [(1, 1), (1, 33), (5, 16)])
    def test_probability_shapes(self, network, n_channels, length):
        X, y = make_gaussian_pulses((6, 4, 2), n_channels, length)
        model = make_baseline(network, max_steps=2, batch_size=4, **TIMELT_PARAMETERS).fit(X, y)
        for cases in X, X[:1], [X[0], np.tile(X[1], 3), X[2, :, :1]]:
            proba = model.predict_proba(cases)
            assert proba.shape == (len(cases), 3)
            np.testing.assert_allclose(proba.sum(1), 1, atol=1e-5)

    def test_clone_and_pickle_reproduce_predictions_without_global_rng(self, network):
        X, y = make_gaussian_pulses((6, 4), 2, 40)
        model, state = make_baseline(network, max_steps=2, batch_size=4), torch.get_rng_state()
        proba = model.fit(X, y).predict_proba(X)
        assert torch.equal(torch.get_rng_state(), state)
        torch.rand(1)
        np.testing.assert_array_equal(clone(model).fit(X, y).predict_proba(X), proba)
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(X), proba)
        reseeded_model = make_baseline(network, random_state=1, max_steps=2, batch_size=4)
        assert (reseeded_model.fit(X, y).predict_proba(X) != proba).any()
        np.testing.assert_allclose(model.predict_proba(X[3:5]), proba[3:5], atol=1e-5)


@parametrize_with_checks(
    [make_classifier("patchmlp", max_steps=20)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "Weights and repeats give other minibatches."
    },
)
def test_sklearn_estimator_checks(estimator, check):
    check(estimator)


def test_module_is_copied_and_keeps_frozen_weights(make_sinusoids):
    module = nn.Sequential(nn.Conv1d(2, 8, 5).requires_grad_(False), nn.ReLU(), nn.Conv1d(8, 8, 5))
    trained = make_classifier(module).fit(*make_sinusoids()).network_.neural_classifier.encoder.module
    assert torch.equal(trained[0].weight, module[0].weight)
    assert not torch.equal(trained[2].weight, module[2].weight)


@pytest.mark.parametrize("parameter", TIMELT_PARAMETERS)
def test_timelt_components_are_disabled_by_default(make_sinusoids, parameter):
    X, y = make_sinusoids()
    default_result, modified_result = (
        make_classifier().fit(X, y),
        make_classifier(**{parameter: TIMELT_PARAMETERS[parameter]}).fit(X, y),
    )
    assert default_result.history_[-1]["loss"] == default_result.history_[-1]["cross_entropy"]
    assert np.abs(modified_result.predict_proba(X) - default_result.predict_proba(X)).max() > 1e-4


def test_directional_loss_separates_class_embeddings(make_sinusoids):
    X, y = make_sinusoids()
    default_result, regularized_embeddings = (
        make_classifier(direction_weight=weight).fit(X, y).embed(X) for weight in (0, 3)
    )
    assert default_result.shape == (len(X), 16 * 4)
    assert silhouette_score(regularized_embeddings, y, metric="cosine") > silhouette_score(
        default_result, y, metric="cosine"
    )


def test_head_cases_get_low_tail_probability_without_oversampling():
    X, y = make_gaussian_pulses((400, 400, 2), 1, 16)
    proba = (
        make_classifier("patchmlp", max_steps=150)
        .fit(X, y)
        .predict_proba(make_gaussian_pulses((50, 50, 0), 1, 16, 1)[0])
    )
    assert proba[:, 2].mean() < 0.2


def test_fits_in_threads_are_reproducible(make_sinusoids):
    X, y = make_sinusoids()
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(lambda _: make_classifier().fit(X, y).predict_proba(X), range(3))
    np.testing.assert_array_equal(others, [first, first])


def test_pipeline_works_in_grid_search_and_sktime(make_sinusoids):
    X, y = make_sinusoids((30, 10))
    pipeline = Pipeline([PersonalizedOversampler(random_state=0), make_classifier()])
    search = GridSearchCV(
        pipeline, {"networkclassifier__network": ["dlinear", build_convolutional_network]}, cv=2
    ).fit(X, y)
    assert (
        search.best_params_["networkclassifier__network"] is build_convolutional_network
    )  # the phases are random
    assert (SktimeClassifier(pipeline).fit(X, y).predict(X) == y).all()


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"network": "resnet"}, "must be a str among"),
        ({"network": "xpatch", "width": 12}, "multiple of 8"),
        ({"network": nn.Conv1d(3, 4, 1)}, r"fails on float32 \(cases, channels, time\) = \(2, 2, 40\)"),
        ({"network": nn.GRU(40, 4)}, "returns <class 'tuple'>"),
        ({"network": nn.Flatten(0)}, r"returns the shape \(160,\)"),
        ({"network": nn.Flatten}, r"from \(n_channels, length, width\)"),
        ({"network": lambda *sizes: None}, "made a NoneType"),
        ({"network": nn.Flatten(), "checkpoint_dir": "."}, "not a module"),
        ({"cuda_graph": True}, "cuda_graph"),
    ],
)
def test_invalid_parameters_raise_value_error(make_sinusoids, params, message, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=message):
        make_classifier(**params).fit(*make_sinusoids())


def test_size_limits_raise_errors(make_sinusoids, monkeypatch):
    with pytest.raises(ValueError, match="4,096 at most"):
        make_classifier("dlinear").fit(*make_sinusoids((2, 2), length=5000))
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**8, total=10**9))
    with pytest.raises(MemoryError, match="A training step"):
        make_classifier("patchtst", batch_size=512).fit(*make_sinusoids((2, 2), length=512))


def test_missing_library_error_names_the_extra(make_sinusoids, monkeypatch):
    monkeypatch.delitem(sys.modules, "ltts._models.baselines.libraries", raising=False)
    monkeypatch.setitem(sys.modules, "neuralforecast.models", None)
    monkeypatch.delattr("ltts._models.baselines.libraries", raising=False)
    with pytest.raises(ValueError, match=r"pip install '.\[benchmark\]'"):
        benchmark.make_estimators("informer")
    assert make_classifier("xpatch", max_steps=1).fit(*make_sinusoids()).classes_.tolist() == [0, 1, 2]


def test_shared_network_names_resolve_by_classifiers_flag():
    (model,) = benchmark.make_estimators("DLinear(width=8)", classifiers=True).values()
    assert (model.network, model.width) == ("dlinear", 8)
    assert hasattr(benchmark.make_estimators("dlinear")["dlinear"], "backtest")


def test_preset_has_sixteen_baselines():
    *classifiers, pipeline = benchmark.make_estimators("timelt_baselines").values()
    assert len(classifiers) == 15
    assert [model.network for model in (*classifiers, pipeline[1])] == [*NETWORKS]
    assert isinstance(pipeline[0], CFAMGOversampler)


def test_cfamg_specification_sets_parameters_of_both_steps():
    ((sampler, classifier),) = benchmark.make_estimators("cfamg(xpatch, max_epochs=3, width=8)").values()
    assert (sampler.max_epochs, classifier.network, classifier.width) == (3, "xpatch", 8)


def test_mptsnet_takes_periods_from_training_cases():
    X = np.tile(np.sin(2 * np.pi * np.arange(48) / 6), (4, 1)) * np.arange(1, 5)[:, None]
    model = make_classifier("mptsnet", max_steps=1).fit(X, [0, 0, 1, 1])
    assert model.network_.neural_classifier.encoder.module.blocks[0].periods[0] == 6


@pytest.mark.parametrize(("network", "expected_rate"), [("mptsnet", 0.001), ("mlp", 0.01)])
def test_auto_learning_rate(network, expected_rate):
    X, y = make_gaussian_pulses((2, 2), 1, 16)
    default_proba, expected_proba = (
        make_classifier(network, max_steps=1, batch_size=2, **params).fit(X, y).predict_proba(X)
        for params in ({}, {"learning_rate": expected_rate})
    )
    np.testing.assert_array_equal(default_proba, expected_proba)


def test_dgmscl_minimizes_contrastive_loss(make_sinusoids):
    model = make_classifier("dgmscl", max_steps=20, batch_size=8, contrastive_weight=1)
    history = model.fit(*make_sinusoids(length=13)).history_
    assert 0 < history[-1]["contrastive"] < 0.8 * history[0]["contrastive"]
    assert "contrastive" not in make_classifier("dgmscl", max_steps=1).fit(*make_sinusoids()).history_[0]
