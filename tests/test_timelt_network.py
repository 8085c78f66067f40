"""Each equation against a reference implementation."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.signal import periodogram
from torch.nn.functional import conv1d, cosine_similarity, one_hot, pad

from ltts._data.cases.cases import validate_cases
from ltts._models.classification.batch_sampler import BatchSampler
from ltts._models.classification.boundaries import BoundaryLosses
from ltts._models.classification.datasets import InMemoryDataset, LabeledDataset
from ltts._models.classification.scaling import Scaling
from ltts._models.classification.sequence_lengths import SequenceLengths
from ltts._models.timelt import solvers
from ltts._models.timelt.calibration import Calibration
from ltts._models.timelt.config import make_encoder_config, make_feature_config
from ltts._models.timelt.encoder import BACKBONES, Downsampling
from ltts._models.timelt.features import FeatureExtractor, compute_power_spectrum
from ltts._models.timelt.folds import Support, make_group_folds, merge_folds
from ltts._models.timelt.network import build_neural_classifier
from ltts._training.seeds import fork_seeded_rng
from ltts._training.trainer import OptimizerConfig, RunConfig, Trainer

CPU = torch.device("cpu")


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


@pytest.mark.parametrize(
    ("kind", "expected_initial", "expected_trained"),
    [("average", [2, 4, 5], [2, 4, 5]), ("max", [3, 6, 5], [3, 6, 5]), ("conv", [2, 4, 5], [-1, 10, 5])],
)
def test_downsampling_is_equation_4(kind, expected_initial, expected_trained):
    """The convolution starts as the average, and is the only kind that has weights."""
    x, sequence_lengths = torch.tensor([1.0, 3, 6, 2, 5]).view(1, 5, 1), SequenceLengths.get_unpadded(5, CPU)
    downsampling = Downsampling(kind, 1)
    assert downsampling(x, sequence_lengths).flatten().tolist() == expected_initial
    for weight in downsampling.parameters():
        weight.data = torch.tensor([2.0, -1]).view_as(weight)
    assert downsampling(x, sequence_lengths).flatten().tolist() == expected_trained


def test_segment_means_follow_each_length():
    x = torch.tensor([[1.0, 2, 3, 4], [3, 6, 9, 99]])[..., None]
    means = SequenceLengths(torch.tensor([4, 3]), 4).compute_segment_means(x, 2)
    torch.testing.assert_close(means[..., 0], torch.tensor([[1.5, 3.5], [4, 8]]))


def test_boundary_losses_are_equations_7_and_8(generator):
    y = torch.tensor([0] * 6 + [1] * 4 + [3] * 2)  # class 2 is absent
    z = torch.randn(12, 5, generator=generator) * (1 + y[:, None]) + y[:, None]
    mu = {c: z[y == c].mean(0) for c in (0, 1, 3)}
    sigma = {c: (z[y == c] - mu[c]).square().sum(1).mean().sqrt() for c in mu}
    repelling, directional = [], []
    for case, a in zip(z, y.tolist(), strict=True):
        negative_classes = [b for b in mu if b != a]
        boundaries = [(sigma[b] * mu[a] + sigma[a] * mu[b]) / (sigma[a] + sigma[b]) for b in negative_classes]
        repelling.append(np.mean([cosine_similarity(case, boundary, 0) for boundary in boundaries]))
        similarity = {c: cosine_similarity(case, mu[c], 0).exp() for c in mu}
        directional.append(-(similarity[a] / sum(similarity[b] for b in negative_classes)).log())
    np.testing.assert_allclose(
        BoundaryLosses(4, 5)(z, y), [np.mean(repelling), np.mean(directional)], rtol=1e-4
    )


def test_boundary_losses_track_classes_absent_from_batch(generator):
    losses, z = BoundaryLosses(2, 5), torch.randn(3, 5, generator=generator)
    assert losses(z[:1], torch.tensor([0]))[0] == 0  # no negative class yet
    assert losses(z[1:2], torch.tensor([1]))[0] != 0


@pytest.mark.parametrize("backbone", [*BACKBONES, None])
def test_a_step_runs_on_the_meta_device(backbone, generator):
    """That device fails on a tensor left on the CPU and on anything that waits for a value."""
    network = build_neural_classifier(make_encoder_config(2, 3, "average", backbone, 32), 2, 3).to("meta")
    with torch.device("meta"):
        x, lengths, y, prior = (
            torch.empty(4, 20, 2),
            torch.empty(4).long(),
            torch.empty(4).long(),
            torch.empty(3),
        )
    losses = partial(network.compute_losses, x, SequenceLengths(lengths, 20), y, prior, 1, 1)
    terms = Trainer(network, losses, generator, OptimizerConfig(10, 0.1), RunConfig()).step(0)
    assert terms.shape == (3,)
    assert all(weight.grad is not None for weight in network.parameters())


def test_batches_follow_the_samplers_rules(generator):
    y = torch.tensor([0] * 20 + [1] * 4)
    X = np.tile([1.0, -1.0], (24, 100))
    cases = InMemoryDataset(validate_cases(X), np.arange(24), Scaling(np.zeros(1), np.ones(1)), CPU)
    data = LabeledDataset(cases, y, torch.ones(24), torch.arange(24))
    x, _, labels = BatchSampler(data, 2, 0.5, 0.5, "series").draw_batch(3200, generator)
    noise = x[:, 10:-10:2, 0].std(1)
    assert torch.bincount(labels).tolist() == [2000, 1200]  # 20 to 4 + 8
    assert noise[labels == 0].max() < 1e-5
    assert (noise[labels == 1] > 0.01).float().mean() == pytest.approx(8 / 12, abs=0.04)
    assert noise[noise > 0.01].mean() == pytest.approx(0.5 * 16 / 20, rel=0.03)


def test_spectrum_is_a_sum_of_tapered_periodograms(generator):
    x = torch.randn(1, 32, 1, generator=generator)
    angle = np.pi * np.arange(1, 33) / 33
    tapered = [x.flatten().numpy() * np.sin(k * angle) * np.sin(angle) ** 0.5 for k in (1, 2, 3)]
    expected = periodogram(np.array(tapered), detrend=False, return_onesided=False)[1].sum(0)[:17]
    np.testing.assert_allclose(
        compute_power_spectrum(x, SequenceLengths.get_unpadded(32, CPU), 32, 3).flatten(), expected, rtol=1e-4
    )


@pytest.mark.parametrize("folds", [torch.arange(12), torch.tensor([0, 1, 1, 2, 0, 3, 3, 3, 1, 5, 5, 0])])
def test_out_of_fold_scores_equal_refitting(generator, folds):
    points = torch.randn(12, 4, generator=generator).double()
    gram, targets = points @ points.T, one_hot(torch.arange(12) % 3).double()
    noise = torch.linspace(0.1, 0.5, 12).double()
    scores = solvers.solve_ridge(gram.clone(), targets, noise, folds)[1]
    for case in range(12):
        rest = folds != folds[case]
        dual = torch.linalg.solve(gram[rest][:, rest] + 1 + noise[rest].diag(), targets[rest])
        torch.testing.assert_close(scores[case], (gram[case, rest] + 1) @ dual, atol=1e-6, rtol=0)


def test_inverse_for_accelerators_equals_the_cpu_inverse(generator, monkeypatch):
    points = torch.randn(2, 6, 20, generator=generator)
    covariance = points @ points.mT
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    monkeypatch.delattr(torch, "cholesky_inverse")
    torch.testing.assert_close(
        solvers._invert_covariance(torch.linalg.cholesky(covariance)), covariance.inverse()
    )


def test_quantiles_ignore_padding():
    x = torch.tensor([[5.0, 1, 4, 2, 3], [9, 7, 8, -50, 50]])[..., None]
    quantiles = SequenceLengths(torch.tensor([5, 3]), 5).compute_quantiles(x, 3)
    assert quantiles[..., 0].tolist() == [[1, 3, 5], [7, 8, 9]]


def test_dependent_features_are_those_that_a_channel_changes(generator):
    with fork_seeded_rng(0):
        extractor = FeatureExtractor(make_feature_config(3, 40), 3)
    x, lengths = torch.randn(8, 40, 3, generator=generator), SequenceLengths.get_unpadded(40, CPU)
    changed = x + torch.randn(8, 40, 1, generator=generator) * torch.tensor([0, 1, 0])
    masks = extractor.find_dependent_features(torch.tensor([False, True, False]))
    assert torch.equal(
        (extractor(x, lengths) - extractor(changed, lengths)).abs().amax(0) > 1e-4, torch.cat(masks)
    )


def test_folds_keep_groups_whole_unless_one_holds_a_whole_class():
    groups, y = torch.tensor([0, 0, 1, 1, 2, 2, 2]), torch.tensor([0, 0, 0, 0, 0, 1, 1])
    folds = make_group_folds(groups, y)
    assert pd.factorize(folds.numpy())[0].tolist() == [0, 0, 1, 1, 2, 3, 4]
    splits = merge_folds(folds, y, 2)
    assert (splits[0], splits[2], 1 - splits[5]) == (splits[1], splits[3], splits[6])


def test_marginal_likelihood_prefers_the_informative_kernel(generator):
    y = torch.arange(60) % 2
    features = torch.randn(2, 60, 5, generator=generator)
    features[1] += 2 * y[:, None]
    weights, _, losses = solvers.fit_kernel_weights(features @ features.mT, one_hot(y).float())
    assert weights[1] > 0.9
    assert losses[-1] < losses[0]


def test_draw_balanced_sample_keeps_rare_classes_whole(generator):
    y = torch.tensor([0] * 50 + [1] * 20 + [2] * 3)
    assert torch.bincount(y[solvers.draw_balanced_sample(y, 23, generator)]).tolist() == [10, 10, 3]


@pytest.mark.parametrize(("dilation", "stride"), [(1, 1), (2, 3)])
def test_patches_give_a_convolution_of_each_unpadded_case(generator, dilation, stride):
    x, weight = torch.randn(2, 20, 3, generator=generator), torch.randn(4, 3, 5, generator=generator)
    patches = SequenceLengths(torch.tensor([20, 13]), 20).extract_patches(x, 5, dilation, stride)
    for case, responses, length in zip(x, weight.flatten(1) @ patches.transpose(0, 1), [20, 13], strict=True):
        padded = pad(case[:length].T, (2 * dilation, 2 * dilation), mode="replicate")
        expected = conv1d(padded, weight, stride=stride, dilation=dilation)
        torch.testing.assert_close(responses[:, : expected.shape[1]], expected)


@pytest.mark.parametrize("has_groups", [False, True])
def test_calibration_recovers_the_true_probabilities(generator, has_groups):
    logits = 2 * torch.randn(4000, 3, generator=generator)
    y = torch.multinomial(logits.softmax(1), 1, generator=generator)[:, 0]
    support = Support(y, torch.ones(4000), torch.arange(4000), torch.arange(4000) if has_groups else None)
    scores = logits * torch.tensor([0.1, 0.12, 0.15]) + torch.tensor([0.2, 0, -0.1])
    errors = Calibration(3).fit_transform(scores, support).softmax(1) - logits.softmax(1)
    assert errors.abs().mean() < 0.015


@pytest.mark.parametrize("lengths", [[40], [40, 23, 31]])
def test_each_feature_group_is_the_same_without_the_others(generator, lengths):
    extractor = FeatureExtractor(make_feature_config(1, 40), 1)
    x, sequence_lengths = (
        torch.randn(3, 40, 1, generator=generator),
        SequenceLengths(torch.tensor(lengths), 40),
    )
    expected = extractor(x, sequence_lengths)
    for group_mask in torch.eye(len(extractor.group_sizes), dtype=torch.bool):
        is_computed = group_mask.repeat_interleave(torch.tensor(extractor.group_sizes))
        torch.testing.assert_close(
            extractor(x, sequence_lengths, group_mask.tolist()), expected * is_computed
        )
