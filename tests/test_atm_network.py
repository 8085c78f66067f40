"""ATM's equations, each against a reference implementation or a worked example."""

import math

import pytest
import torch
from torch.nn import functional as F

from ltts._models.atm import ATMConfig, Batch, TrainingConfig
from ltts._models.atm.config import (
    ATMEncoderConfig,
    DirectConfig,
    InputScalingConfig,
    LinearBranchConfig,
    TimeTokenizerConfig,
)
from ltts._models.atm.direct.linear import pool_older_lags
from ltts._models.atm.direct.network import DirectNetwork
from ltts._models.atm.encoder.attention import SelfAttention
from ltts._models.atm.encoder.extractor import SemanticExtractor
from ltts._models.atm.encoder.modeler import MixtureOfExperts
from ltts._models.atm.encoder.regularization import compute_str_loss, find_greedy_clusters
from ltts._models.atm.encoder.tokenizer import (
    FeatureMixer,
    TimeTokenizer,
    compute_boundary_logits,
    make_patches,
)
from ltts._models.atm.inputs import scale_windows
from ltts._models.atm.losses import Targets, compute_pinball_losses, compute_point_loss

ENCODER_CONFIG = ATMEncoderConfig()
PATCHES = [range(3), range(3, 4), range(4, 8)]
LOGITS = torch.tensor([[-1.0, -1, -1, 1, 1, -1, -1, -1]])


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def make_examples(config, batch_size=32):
    steps = config.lookback + config.horizon
    values = torch.randn(batch_size, steps, dtype=torch.float64).cumsum(1)
    batch = Batch(
        history=values[:, : config.lookback],
        channel=torch.arange(batch_size) % config.n_channels,
        phases=torch.zeros(batch_size, len(config.seasonal_periods), steps, dtype=torch.int16),
        past=torch.randn(batch_size, config.n_past, config.lookback),
        future=torch.randn(batch_size, config.n_future, steps),
        static=torch.randn(batch_size, config.n_static),
    )
    return batch, Targets(values[:, config.lookback :], torch.ones(batch_size, 1, dtype=torch.float64))


def test_make_patches_thresholds_sigmoid_at_one_half():
    patches = make_patches(LOGITS)
    assert patches.starts[0].nonzero().flatten().tolist() == [0, 3, 4]
    assert torch.equal(patches.mask[0], torch.block_diag(*(torch.ones(len(p), len(p)) for p in PATCHES)))


def test_tokenizer_levels_equal_strided_convolutions():
    level, x = TimeTokenizer(ENCODER_CONFIG, 4).levels[2], torch.randn(2, 8, 16)
    kernel = level.weight.view(16, 4, 16).mT
    expected = F.conv1d(x.mT, kernel, level.bias, stride=4).mT
    torch.testing.assert_close(level(x.reshape(2, 2, -1)), expected)


def test_feature_mixer_matches_equations_4_to_6():
    mixer, coarse, fine = (
        FeatureMixer(TimeTokenizerConfig(width=4)),
        torch.randn(1, 6, 4),
        torch.randn(1, 12, 4),
    )
    logits = compute_boundary_logits(mixer.score(coarse)[..., 0], mixer.config)
    patch = make_patches(logits).starts[0].cumsum(0).repeat_interleave(2)
    assert 1 < patch.max() < 6
    upsampled, result = mixer.upsampling(coarse).view(12, 4), mixer(coarse, fine)[0]
    for i in range(12):
        neighbors = {
            slot: j for slot, j in enumerate(range(i - 1, i + 2)) if 0 <= j < 12 and patch[j] == patch[i]
        }
        local = torch.cat(
            [upsampled[neighbors[slot]] if slot in neighbors else torch.zeros(4) for slot in range(3)]
        )
        weights = mixer.importance(mixer.convolution(local))[list(neighbors)].softmax(0)
        rows = list(neighbors.values())
        expected = mixer.fusion(torch.cat([weights @ upsampled[rows], weights @ fine[0, rows]]))
        torch.testing.assert_close(result[i], expected)


def test_extractor_matches_equation_10():
    extractor, x = SemanticExtractor(ENCODER_CONFIG, 6), torch.randn(1, 8, 6)
    tokens = extractor.compute_tokens(x, make_patches(LOGITS).mask)[0]
    for patch in PATCHES:
        steps = x[0, patch]
        per_query = extractor.queries(steps).softmax(0).T @ steps
        expected = extractor.fusion_score(per_query)[:, 0].softmax(0) @ per_query
        torch.testing.assert_close(tokens[patch], expected.expand(len(patch), -1))


def test_attention_matches_scaled_dot_product_attention():
    attention, x = SelfAttention(32, 16), torch.randn(2, 8, 32)
    heads = attention.input_projection(x).view(2, 8, 3, 2, 16).permute(2, 0, 3, 1, 4)
    attended = F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)
    torch.testing.assert_close(attention(x), attention.norm(x + attention.output_projection(attended)))


def test_masked_attention_is_independent_of_other_patches():
    attention, x, mask = SelfAttention(32, 16), torch.randn(1, 8, 32), make_patches(LOGITS).mask
    for patch in PATCHES:
        other = 1e3 * torch.randn_like(x)
        other[:, patch] = x[:, patch]
        assert torch.equal(attention(other, mask)[:, patch], attention(x, mask)[:, patch])
        torch.testing.assert_close(attention(x, mask)[:, patch], attention(x[:, patch]))


def test_mixture_sums_top_two_experts_and_shared_expert():
    experts, x = MixtureOfExperts(ENCODER_CONFIG, 6), torch.randn(1, 5, 6)
    down_projection = experts.down_projection.weight.chunk(ENCODER_CONFIG.expert_count + 1, 1)
    for position, result in zip(x[0], experts(x)[0][0], strict=True):
        hidden = experts.up_projection(position).relu().chunk(ENCODER_CONFIG.expert_count + 1)
        outputs = [weight @ chunk for weight, chunk in zip(down_projection, hidden, strict=True)]
        gates, routed = experts.router(position).softmax(0).topk(2)
        expected = outputs[-1] + sum(gate * outputs[k] for gate, k in zip(gates, routed, strict=True))
        torch.testing.assert_close(result, expected)


def test_greedy_clusters_match_equation_7():
    points = torch.rand(30)
    adjacency = (points[:, None] - points).abs() < 0.1
    centers, members = find_greedy_clusters(adjacency.float(), 30)
    unassigned = set(range(30))
    for center, row in zip(centers.tolist(), members, strict=True):
        neighbors = {i: {j for j in unassigned if adjacency[i, j]} for i in unassigned}
        cluster = set(row.nonzero().flatten().tolist())
        assert cluster == neighbors.get(center, set())
        assert len(cluster) == max(map(len, neighbors.values()), default=0)
        unassigned -= cluster
    assert not unassigned


def test_str_loss_uses_only_clusters_that_satisfy_equation_9():
    def make_tokens(*sizes):
        return torch.eye(len(sizes)).repeat_interleave(torch.tensor(sizes), 0)

    # The size threshold of eq. 9 is 4.56.
    assert compute_str_loss(make_tokens(6, 2, 1, 1), 0.9).item() == pytest.approx(-math.log(6 / 10))
    assert compute_str_loss(make_tokens(3, 3, 3), 0.9).item() == 0


@pytest.mark.parametrize(
    ("name", "expected"),
    [("l1", 2), ("mse", 5), ("smape", (2 / 3 + 2) / 2), ("spectral", 1.4 + 0.9 / 2**0.5)],
)
def test_point_loss_matches_worked_example(name, expected):
    targets = Targets(torch.tensor([[1.0, 2.0]]).double(), torch.ones(1, 1).double())
    assert compute_point_loss(name, torch.tensor([[1.0, -3.0]]), targets).item() == pytest.approx(expected)


def test_pinball_loss_matches_worked_example():
    losses = compute_pinball_losses(torch.tensor([[1.0], [-2.0]]), torch.tensor([0.9]))
    assert losses.tolist() == pytest.approx([0.1, 1.8])


def test_scale_windows_uses_observed_steps():
    nan = math.nan
    history = torch.tensor([[1e12, nan, 1e12 + 2], [0.1, 0.1, 0.1], [nan, nan, nan]], dtype=torch.float64)
    scaled = scale_windows(history, InputScalingConfig(), 7.0)
    assert scaled.values.tolist() == [[-1, 0, 1], [0, 0, 0], [0, 0, 0]]
    assert scaled.loc[:, 0].tolist() == pytest.approx([1e12 + 1, 0.1, 7])
    assert scaled.scale[:, 0].tolist() == pytest.approx([1, 0, 0])


def test_pool_older_lags_keeps_latest_steps():
    x = torch.randn(2, 1024)
    expected = torch.cat([x[:, :-256].view(2, -1, 3).mean(2), x[:, -256:]], 1)
    torch.testing.assert_close(pool_older_lags(x, LinearBranchConfig()), expected)


@pytest.mark.parametrize("term", ["body", "str"])
def test_tokenizer_receives_gradients_from_each_loss(term):
    network = DirectNetwork(ATMConfig(lookback=48, horizon=8), DirectConfig(lookback=48, encoder=True))
    torch.nn.init.normal_(network.knot_head.output.weight)  # initialized to zero
    training = TrainingConfig(loss="l1", str_weight=1.0)
    network.compute_losses(*make_examples(network.config, 256), training, None)[term].backward()
    assert all(weight.grad.abs().sum() > 0 for weight in network.encoder.tokenizer.parameters())
