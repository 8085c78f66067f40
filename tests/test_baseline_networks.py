"""The baseline layers that ltts implements or fixes."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from pypots.nn.modules.informer import ProbAttention
from pypots.nn.modules.transformer import MultiHeadAttention

from ltts._models.baselines import contrast, dgmscl, get_network_class, mptsnet
from ltts._models.baselines.adapter import Adapter
from ltts._models.baselines.attention import SparseAttention
from ltts._models.baselines.xpatch import compute_exponential_average
from ltts._models.classification.sequence_lengths import SequenceLengths


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def test_adapter_windows_cover_cases_and_exclude_padding():
    x = torch.arange(7.0).expand(4, -1)[..., None]
    features = Adapter(torch.nn.Identity(), 3)(x, SequenceLengths(torch.tensor([2, 3, 4, 7]), 7))
    starts = torch.tensor([0, (0 + 1) / 2, (0 + 3 + 4) / 3])
    assert features[0].tolist() == [0, 1, 1]
    torch.testing.assert_close(features[1:], starts[:, None] + torch.arange(3))


@pytest.mark.parametrize("name", ["autoformer", "informer", "fedformer"])
def test_attention_is_equivariant_to_circular_shifts(name):
    """At this length Informer drops no query, and all three commute with a circular shift."""
    network = get_network_class(name)(1, 12, 16).eval()
    attention = next(layer for layer in network.modules() if isinstance(layer, MultiHeadAttention))
    x = torch.randn(3, 12, 16)
    output, shifted_output = (attention(inputs, inputs, inputs, None)[0] for inputs in (x, x.roll(5, 1)))
    torch.testing.assert_close(
        shifted_output / output.std(), output.roll(5, 1) / output.std(), atol=1e-4, rtol=0
    )


def test_sparse_attention_matches_pypots():
    inputs, outputs = torch.randn(3, 2, 100, 4, 8), []
    for attention_class in SparseAttention, ProbAttention:
        torch.manual_seed(0)
        outputs.append(attention_class(mask_flag=False)(*inputs)[0])
    torch.testing.assert_close(*outputs)


def test_pyraformer_attends_to_neighboring_steps_only():
    x = torch.randn(1, 1, 256, requires_grad=True)
    get_network_class("pyraformer")(1, 256, 16).eval()(x).view(256, -1)[40, 0].backward()
    assert x.grad[0, 0, 38:43].all()
    assert not x.grad[0, 0, 128:].any()


def test_timemixerpp_matches_pypots_in_training_and_keeps_its_periods_in_prediction():
    mixer = get_network_class("timemixerpp")(1, 64, 8).backbone.encoder_model[0]
    mixer.block.eval()  # no dropout
    scales = [torch.randn(4, length, 8) for length in (64, 32, 16)]
    expected = mixer.block(scales)
    torch.testing.assert_close(mixer(scales), expected)
    torch.testing.assert_close(mixer.eval()([x[:1] for x in scales]), [x[:1] for x in expected])
    assert not torch.allclose(mixer.block([x[:1] for x in scales])[0], expected[0][:1], atol=1e-3)


def test_xpatch_exponential_average_matches_pandas():
    x = torch.randn(3, 200)
    expected = pd.DataFrame(x.numpy().T).ewm(alpha=0.3, adjust=False).mean().T
    np.testing.assert_allclose(compute_exponential_average(x), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "mixes_channels"),
    [("xpatch", False), ("patchtst", False), ("patchmlp", True), ("timexer", True), ("itransformer", True)],
)
def test_channel_mixing(name, mixes_channels):
    x = torch.randn(2, 3, 32, requires_grad=True)
    get_network_class(name)(3, 32, 16).eval()(x).view(2, 3, -1)[0, 0].square().sum().backward()
    assert x.grad.any(2).tolist() == [[True, mixes_channels, mixes_channels], [False] * 3]


def test_mptsnet_periods_are_distinct_and_ordered_by_amplitude():
    amplitudes = {1: 9, 32: 9, 4: 8, 20: 7, 21: 6, 9: 5, 2: 4, 13: 3, 6: 2}  # by bin; 20 and 21 both give 3
    phases = 2 * torch.pi * torch.arange(64) / 64
    series = sum(amplitude * (index * phases).cos() for index, amplitude in amplitudes.items())
    assert mptsnet.find_periods(series) == [16, 3, 7, 32, 5]


def test_mptsnet_period_weights_are_softmax_of_amplitudes():
    phases = 2 * torch.pi * torch.arange(48)
    x = (3 * (phases / 8).sin() + (phases / 4).cos())[None, :, None] * torch.tensor([0.5, 1.5])
    expected = torch.tensor([[3.0, 0, 1]]).softmax(1)
    torch.testing.assert_close(mptsnet.compute_period_weights(x, [8, 16, 4]), expected)


@pytest.mark.parametrize("length", [1, 3, 20])
def test_mptsnet_merged_kernel_equals_mean_of_branches(length):
    inception, x = mptsnet.GatedInception(3, 4), torch.randn(2, length, 3)
    outputs = [F.conv1d(x.mT, branch.weight, branch.bias, padding="same") for branch in inception.branches]
    torch.testing.assert_close(inception.convolve(x), torch.stack(outputs).mean(0).mT)


def test_mptsnet_slices_hold_every_nth_step_and_unfold_in_order():
    block, x = mptsnet.PeriodicBlock(4, [3]), torch.randn(1, 11, 4, requires_grad=True)
    block.period_attentions[0] = torch.nn.Identity()
    block.apply_period_branch(x, 0)[0, 5].sum().backward()
    assert x.grad[0].any(1).nonzero().flatten().tolist() == [1, 5, 9]  # n = ceil(11 / 3) = 4
    block.convolutions = torch.nn.Identity()
    torch.testing.assert_close(block.apply_period_branch(x, 0), 2 * x)


@pytest.mark.parametrize(("n_nodes", "expected_loop_count"), [(1, 1), (2, 0), (9, 0)])
def test_dgmscl_graphs_have_one_edge_per_node(n_nodes, expected_loop_count):
    for graph in dgmscl.draw_adjacency(n_nodes):
        assert (graph.sum(), graph.trace()) == (n_nodes, expected_loop_count)


def test_dgmscl_message_passing_matches_equation():
    layer, x, adjacency = dgmscl.GraphLayer(1, 5, 3, 2, 3), torch.randn(2, 3, 8, 5), torch.rand(4, 3, 3)
    layer.epsilon.data.fill_(0.25)
    previous_slot, expected = 0, []
    for slot, graph, projection in zip(x.split(2, 2), adjacency, layer.slot_projections, strict=True):
        scale = torch.diag(graph.sum(1).clamp(min=1) ** -0.5)
        neighbors = torch.einsum("ij,bjtf->bitf", scale @ graph @ scale, slot)
        expected.append(projection(1.25 * slot + neighbors + previous_slot))
        previous_slot = slot
    torch.testing.assert_close(layer.pass_messages(x, adjacency), torch.cat(expected, 2))


def test_dgmscl_pools_a_fifth_of_the_channels_per_layer():
    network = dgmscl.DGMSCL(9, 16, 8)
    assert [layer.pooling.out_channels for layer in network.layers] == [7, 5, 4]
    assert network.encode_steps(torch.randn(2, 9, 13)).shape == (2, 13, 16)


def test_contrastive_views_cover_the_same_steps():
    x = torch.arange(20.0).expand(8, 1, -1)
    all_views = [contrast.encode_overlapping_views(lambda crop: crop.mT, x)[..., 0] for _ in range(20)]
    for views in all_views:
        assert views.shape[2] >= 2
        assert torch.equal(views, (views[:, :1, :1] + torch.arange(views.shape[2])).expand(-1, 3, -1))
    assert any(len(views[:, 0, 0].unique()) > 1 for views in all_views)


def test_contrastive_loss_matches_definition():
    views, y, weights = torch.randn(3, 3, 2, 4), torch.tensor([0, 2, 0]), torch.tensor([0.5, 2, 0.5])

    def compute_term(z, is_candidate, is_positive):
        """Each of `anchor` and `other` is (case, view, step)."""
        indices, losses = list(itertools.product(*map(range, z.shape[:3]))), []
        for anchor in indices:
            candidates = [other for other in indices if other != anchor and is_candidate(anchor, other)]
            log_probabilities = torch.stack([z[anchor] @ z[other] for other in candidates]).log_softmax(0)
            mask = [bool(is_positive(anchor, other)) for other in candidates]
            losses.append(-weights[anchor[0]] * log_probabilities[mask].mean())
        return torch.stack(losses).mean()

    def is_same_case(anchor, other):
        return anchor[0] == other[0]

    def is_same_step(anchor, other):
        return anchor[2] == other[2]

    def is_same_class(anchor, other):
        return y[anchor[0]] == y[other[0]]

    first_level = (
        0.34 * compute_term(views, is_same_case, is_same_step)
        + 0.33 * compute_term(views, is_same_step, is_same_class)
        + 0.33 * compute_term(views, lambda *pair: is_same_step(*pair) and is_same_class(*pair), is_same_case)
    )
    last_level = 0.33 * compute_term(views.amax(2, keepdim=True), is_same_step, is_same_class)
    torch.testing.assert_close(
        contrast.compute_hierarchical_loss(views, y, weights), (first_level + last_level) / 2
    )
