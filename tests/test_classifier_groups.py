"""Groups in fit and in prediction: calibration, baselines and the false alarm rate."""

import numpy as np
import onnxruntime
import pytest
import torch
from sklearn import config_context
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from torch.overrides import TorchFunctionMode

from ltts import PersonalizedOversampler, Pipeline, TimeLTClassifier, load
from ltts._models.timelt import baseline_fitting
from ltts._models.timelt.group_baselines import RESIDUAL_HEAD, SCALED_RESIDUAL_HEAD


def make_classifier(**params):
    return TimeLTClassifier(**{"max_steps": 4, "random_state": 0, **params})


def make_machines(machine_ids, n_cases=30, fault_fraction=0.2, noise_std=0.15):
    """Return X, y and groups. A fault raises the amplitude by less than the machines differ."""
    rng = np.random.default_rng(machine_ids[0])
    groups = np.repeat(machine_ids, n_cases)
    y = (rng.random(len(groups)) < fault_fraction).astype(int)
    log_amplitudes = np.repeat(rng.normal(0, 0.6, len(machine_ids)), n_cases) + 0.5 * y
    X = np.sin(0.7 * np.arange(32) + rng.uniform(0, 6, (len(y), 1))) + rng.normal(0, noise_std, (len(y), 32))
    return np.exp(log_amplitudes)[:, None] * X, y, groups


@pytest.fixture(scope="module")
def training_data():
    return make_machines(range(10))


@pytest.fixture(scope="module")
def model(training_data):
    X, y, groups = training_data
    return make_classifier().fit(X, y, groups=groups)


@pytest.fixture(scope="module")
def new_machines():
    return make_machines(range(100, 110))


def test_baselines_separate_faults_from_machine_differences(model, new_machines):
    X, y, groups = new_machines
    assert model.uses_baselines_
    assert model.score(X, y, groups=groups) > 0.95
    assert model.score(X, y) < 0.87


def test_baselines_accept_unequal_lengths_missing_channels_and_static_attributes():
    def make_arguments(machine_ids):
        X, y, groups = make_machines(machine_ids)
        cases = [
            np.stack([x, x if index % 7 else np.nan * x])[:, : 24 + index % 9] for index, x in enumerate(X)
        ]
        return {"X": cases, "y": y, "groups": groups, "X_static": np.arange(len(y)) % 2}

    model = make_classifier(kernel_weight=1).fit(**make_arguments(range(10)))
    assert model.uses_baselines_
    assert model.score(**make_arguments(range(100, 104))) > 0.9


def test_baselines_are_unused_if_each_group_has_one_class(make_sinusoids):
    X, y = make_sinusoids((60, 60))
    groups = 5 * y + np.arange(120) % 5
    model = make_classifier(kernel_weight=1).fit(X, y, groups=groups)
    assert not model.uses_baselines_
    np.testing.assert_array_equal(model.predict_proba(X, groups), model.predict_proba(X))


def test_machine_that_is_faulty_throughout_is_not_called_normal():
    """Class 1 needs a baseline. Class 2 needs none, although a fifth of its cases look normal."""

    def make_cases(machine_ids, fault_fraction):
        X, y, groups = make_machines(machine_ids, n_cases=40, fault_fraction=0.1)
        y[np.arange(len(y)) % 40 < 40 * fault_fraction] = 2
        is_visible = (y == 2) & (np.arange(len(y)) % 5 > 0)
        return np.where(is_visible[:, None], X * (-1) ** np.arange(32), X), y, groups

    X, y, groups = make_cases(range(10), 0.125)
    model = make_classifier(kernel_weight=1).fit(X, y, groups=groups)
    assert model.uses_baselines_
    X, y, groups = make_cases(range(100, 104), 1.0)
    np.testing.assert_array_equal(model.predict(X, groups), model.predict(X))
    assert model.score(X, y, groups=groups) > 0.75
    X, y, groups = make_cases(range(100, 104), 0.1)
    assert model.score(X, y, groups=groups) > 0.9


def test_baseline_comes_from_normal_cases_if_faults_are_the_majority(model):
    X, y, groups = make_machines(range(100, 106), n_cases=60, fault_fraction=0.55)
    assert model.score(X, y, groups=groups) > 0.9


@pytest.mark.parametrize(("fault_count", "expected_count"), [(0, 100), (5, 85), (30, 60), (45, 55), (70, 50)])
def test_reference_cases_are_excluded_only_for_evident_alarms(model, fault_count, expected_count):
    fault_scores = torch.linspace(0.1, -0.1, 100) + (torch.arange(100) < fault_count)
    scores = torch.stack([1 - fault_scores, fault_scores], 1)
    head = model.network_.members[0].baseline_head
    (references,) = head.select_references([torch.arange(100)], [scores], torch.zeros(100, 2))
    assert sorted(references.tolist()) == list(range(100 - expected_count, 100))


class HostReadCounter(TorchFunctionMode):
    """Counts the calls that would wait for a GPU."""

    read_count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.read_count += function.__name__ in {"item", "tolist", "cpu", "__int__", "__float__", "__bool__"}
        return function(*args, **(kwargs or {}))


def test_host_reads_do_not_grow_with_the_group_count(model, new_machines):
    X, _, groups = new_machines
    model.predict(X, groups)  # caches the weights on the host
    read_counts = []
    for batch_groups in groups % 2, groups:
        with HostReadCounter() as counter:
            model.predict(X, batch_groups)
        read_counts.append(counter.read_count)
    assert 0 < read_counts[1] <= read_counts[0]


def test_scaled_residual_does_not_depend_on_the_gain_of_a_group(model):
    head = model.network_.members[0].baseline_head
    descriptors = torch.randn(20, sum(head.descriptor_sizes), generator=torch.Generator().manual_seed(0))

    def compute_residuals(head_index, gain):
        center = head.compute_center(gain * descriptors)
        return head.compute_residuals(head_index, gain * descriptors, center[None])[0]

    for head_index, expected_factor in (RESIDUAL_HEAD, 10), (SCALED_RESIDUAL_HEAD, 1):
        expected = expected_factor * compute_residuals(head_index, 1)
        torch.testing.assert_close(compute_residuals(head_index, 10), expected, rtol=0.02, atol=1e-4)


def test_residual_heads_detect_a_small_change_in_aligned_cycles():
    def make_cycles(gains, seed):
        rng, groups = np.random.default_rng(seed), np.repeat(np.arange(len(gains)), 30)
        y = (np.arange(len(groups)) % 5 == 0).astype(int)
        X = rng.normal(size=(len(gains), 32))[groups] + rng.normal(0, 0.1, (len(y), 32))
        X[:, 10:14] += 0.25 * y[:, None]
        return np.asarray(gains)[groups, None] * X, y, groups

    X, y, groups = make_cycles(np.geomspace(0.5, 2, 8), seed=0)
    model = make_classifier(kernel_weight=1).fit(X, y, groups=groups)
    assert model.network_.members[0].baseline_head.head_weights.all()
    X, y, groups = make_cycles([0.25, 0.25, 4, 4], seed=1)
    assert model.update_baselines(X, groups).score(X, y, groups=groups) > 0.95


def test_small_groups_are_predicted_without_baseline(model, new_machines):
    X, _, groups = (values[:39] for values in new_machines)
    probabilities = model.predict_proba(X, groups)
    np.testing.assert_allclose(probabilities[30:], model.predict_proba(X[30:]), atol=1e-4)
    np.testing.assert_allclose(probabilities[:30], model.predict_proba(X[:30], groups[:30]), atol=1e-4)


def test_stored_baseline_serves_single_cases_and_is_saved(model, new_machines, tmp_path):
    X, y, groups = new_machines
    model.save(tmp_path / "model.ltts")
    names = np.char.add("machine ", groups.astype(str))
    load(tmp_path / "model.ltts").update_baselines(X, names).save(tmp_path / "model.ltts")
    served = load(tmp_path / "model.ltts")
    expected = model.predict_proba(X, groups)
    np.testing.assert_allclose(served.predict_proba(X[:1], names[:1]), expected[:1], atol=1e-4)
    faults = np.tile(np.flatnonzero(y == 1), 5)  # enough for baselines of their own, which must not be used
    np.testing.assert_allclose(served.predict_proba(X[faults], names[faults]), expected[faults], atol=1e-4)


def test_onnx_graph_contains_residual_heads_and_decision_rule(
    training_data, new_machines, tmp_path, monkeypatch
):
    monkeypatch.setattr(baseline_fitting, "MIN_RESIDUAL_GAIN", -np.inf)
    X, y, groups = training_data
    model = make_classifier(kernel_weight=1, max_false_alarm_rate=0.01, class_weight={1: 3}, unknown_label=-1)
    model.fit(X.reshape(-1, 4, 8), y, groups=groups)  # one scale and seven feature groups: a small graph
    assert model.network_.members[0].baseline_head.head_weights.all()
    X, groups = new_machines[0][:30].reshape(-1, 4, 8), new_machines[2][:30]
    model.update_baselines(X, groups).to_onnx(tmp_path / "model.onnx", group=100)
    X = np.r_[X[1:], 1000 * X[:1]]
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    probabilities, class_indices, p_values = session.run(None, {"X": np.float32(X)})
    np.testing.assert_allclose(probabilities, model.predict_proba(X, groups), atol=1e-3)
    np.testing.assert_allclose(p_values, model.score_samples(X), atol=1e-3)
    np.testing.assert_array_equal(class_indices, model.predict(X, groups))
    assert class_indices[-1] == -1
    assert session.get_modelmeta().custom_metadata_map["classes"] == "[0, 1]"


def test_max_false_alarm_rate_holds_on_new_groups():
    X, y, groups = make_machines(range(60), n_cases=14, noise_std=0.9)
    model = make_classifier(kernel_weight=1, class_prior="uniform").fit(X, y, groups=groups)
    X, y, groups = make_machines(range(100, 220), n_cases=14, noise_std=0.9)
    for prediction_groups in None, groups:
        rates = [
            model.set_params(max_false_alarm_rate=rate).predict(X, prediction_groups)[y == 0].mean()
            for rate in (0.02, 0.2)
        ]
        assert rates[0] < 0.035
        assert 0.05 < rates[1] < 0.24


@pytest.mark.parametrize("pass_groups", [True, False])
def test_group_identity_does_not_make_new_groups_confident(pass_groups):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(60), 10)
    X, y = rng.normal(size=(60, 24))[groups] + rng.normal(0, 0.03, (600, 24)), groups % 2
    model = make_classifier(kernel_weight=1).fit(
        X[:300], y[:300], groups=groups[:300] if pass_groups else None
    )
    assert model.predict_proba(X[300:]).max(axis=1).mean() < 0.72


def test_groups_follow_copies_through_pipeline(training_data, new_machines):
    X, y, groups = training_data
    pipeline = Pipeline([PersonalizedOversampler(), make_classifier(kernel_weight=1)]).fit(
        X, y, groups=groups
    )
    expected = make_classifier(kernel_weight=1).fit(X, y, groups=groups)
    X, y, groups = new_machines
    np.testing.assert_allclose(
        pipeline.predict_proba(X, groups=groups), expected.predict_proba(X, groups), atol=1e-4
    )
    assert pipeline.score(X, y, groups=groups) == expected.score(X, y, groups=groups)
    assert len(pipeline.update_baselines(X, groups)[-1].baselines_) == 10


def test_routed_groups_reach_fit_and_score(training_data):
    X, y, groups = training_data
    pipeline = Pipeline([PersonalizedOversampler(), make_classifier(kernel_weight=1)])
    with config_context(enable_metadata_routing=True):
        scores = cross_validate(
            pipeline, X, y, cv=GroupKFold(2), params={"groups": groups}, error_score="raise"
        )
        search = GridSearchCV(
            pipeline[-1], {"alpha": [0.1]}, cv=GroupKFold(2), refit=False, error_score="raise"
        )
        search.fit(X, y, groups=groups)
    assert scores["test_score"].mean() > 0.9  # about 0.7 without groups in score
    assert search.best_score_ > 0.9


def test_partial_fit_updates_baseline_head(model, new_machines, tmp_path):
    X, y, groups = new_machines
    model.save(tmp_path / "model.ltts")
    model = load(tmp_path / "model.ltts")
    stopped = np.flatnonzero(y == 0)[::12]
    with pytest.raises(ValueError, match="Call update_baselines"):
        model.partial_fit(X[stopped] / 3, np.full(len(stopped), 2), groups=groups[stopped])
    model.update_baselines(X, groups).partial_fit(
        X[stopped] / 3, np.full(len(stopped), 2), groups=groups[stopped]
    )
    assert model.score(X, y, groups=groups) > 0.9
    assert (model.predict(X[y == 0] / 3, groups[y == 0]) == 2).mean() > 0.9


@pytest.mark.parametrize("group_count", [1, 2, 44])
@pytest.mark.parametrize("kernel_weight", [0, "auto"])
def test_any_number_of_groups_is_accepted(make_sinusoids, group_count, kernel_weight):
    X, y = make_sinusoids()
    groups = np.arange(44) % group_count
    model = make_classifier(kernel_weight=kernel_weight, max_steps=25).fit(X, y, groups=groups)
    assert model.score(X, y, groups=groups) > 0.9


def test_invalid_groups_raise(model, training_data):
    X, y, groups = training_data
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        make_classifier().fit(X, y, groups=groups[1:])
    with pytest.raises(ValueError, match="groups contains NaN or None, first at case 1"):
        model.predict(X[:2], ["a", None])
    with pytest.raises(ValueError, match="one group id per case"):
        model.predict(X, groups[1:])
