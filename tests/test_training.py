"""The training loop and its checkpoints."""

import shutil

import pytest
import torch
from torch import nn

from ltts._training.loop import run_training_loop
from ltts._training.trainer import OptimizerConfig, RunConfig


def make_network():
    layer = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(layer.weight)
    return layer


def train_toward(target, config, compute_validation_loss=None, generator_seed=0, on_step=lambda: None, **run):
    """Return a network whose one weight is trained toward `target`, and its history."""
    network, generator = make_network(), torch.Generator().manual_seed(generator_seed)

    def compute_losses():
        on_step()
        return {
            "distance": (network.weight - target + 1e-3 * torch.rand((), generator=generator)).square().sum()
        }

    return network, run_training_loop(
        network, compute_losses, generator, config, RunConfig(**run), compute_validation_loss
    )


@pytest.mark.parametrize("ema_fraction", [0, 0.1])
def test_training_converges_and_records_history(ema_fraction):
    network, history = train_toward(1, OptimizerConfig(200, 0.05, 0, ema_fraction=ema_fraction, n_checks=4))
    assert network.weight.item() == pytest.approx(1, abs=0.01)
    assert [record["step"] for record in history] == [50, 100, 150, 200]
    assert history[-1]["loss"] == history[-1]["distance"] < history[0]["loss"]
    assert not network.training


def test_early_stopping_restores_best_weights():
    def compute_validation_loss(network):
        return abs(network.weight.item() - 1)

    config = OptimizerConfig(200, 0.02, 0, n_checks=40, n_iter_no_change=2)
    network, history = train_toward(5, config, compute_validation_loss)
    assert history[-1]["step"] < 200
    assert compute_validation_loss(network) == min(record["val_loss"] for record in history) < 0.1


def test_non_finite_loss_raises_error_with_its_name():
    with pytest.raises(FloatingPointError, match=r"diverged.*distance.*learning_rate"):
        train_toward(torch.nan, OptimizerConfig(10, 0.01))


def test_progress_bar_requires_verbose(capsys):
    train_toward(1, OptimizerConfig(3, 0.01))
    assert capsys.readouterr().err == ""
    train_toward(1, OptimizerConfig(3, 0.01), verbose=True)
    assert "3/3" in capsys.readouterr().err


CONFIG = OptimizerConfig(10, 0.1)


@pytest.mark.parametrize(
    "damage",
    [lambda content: b"", lambda content: content[: len(content) // 2], lambda content: content[:-1] + b"?"],
    ids=["empty", "truncated", "changed"],
)
def test_damaged_checkpoint_restarts_training(tmp_path, damage):
    _, expected = train_toward(1, CONFIG, checkpoint_directory=tmp_path)
    (path,) = tmp_path.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    steps = []
    assert (
        train_toward(1, CONFIG, on_step=lambda: steps.append(1), checkpoint_directory=tmp_path)[1] == expected
    )
    assert len(steps) == CONFIG.n_steps


def test_checkpoint_with_other_generator_state_is_not_resumed(tmp_path):
    """The generators of a CPU and a GPU differ in this way."""
    train_toward(1, CONFIG, generator_seed=1, checkpoint_directory=tmp_path)
    assert train_toward(1, CONFIG, checkpoint_directory=tmp_path)[1] == train_toward(1, CONFIG)[1]


def test_training_survives_identical_fit_that_deletes_checkpoints(tmp_path, monkeypatch):
    directory = tmp_path / "checkpoints"
    monkeypatch.setattr("os.fsync", lambda descriptor: shutil.rmtree(directory))
    assert train_toward(1, CONFIG, checkpoint_directory=directory)[1] == train_toward(1, CONFIG)[1]
