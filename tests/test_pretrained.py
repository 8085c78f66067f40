"""The component `pretrained`, with a tiny Chronos-2 model of random weights."""

import json
import pickle
import shutil
import sys

import huggingface_hub
import numpy as np
import pytest
import torch
from chronos import Chronos2Model, Chronos2Pipeline
from chronos.chronos2.config import Chronos2CoreConfig

import ltts
from ltts import ATMForecaster
from ltts._models.atm import ATMConfig, Batch, fitting
from ltts._models.atm.pretrained.loading import load_chronos
from ltts._models.atm.pretrained.network import PretrainedComponent, plan_pretrained

LEVELS = [tenth / 10 for tenth in range(1, 10)]
SERIES = 50 + 10 * np.sin(np.arange(200) * 2 * np.pi / 10) + np.random.default_rng(0).normal(0, 0.3, 200)
COMMIT = "0123456789" * 4


def save_random_model(directory, seed):
    patch_sizes = dict.fromkeys(["input_patch_size", "input_patch_stride", "output_patch_size"], 8)
    chronos_config = {
        "context_length": 64,
        "quantiles": LEVELS,
        "use_reg_token": True,
        "max_output_patches": 2,
    }
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    config = Chronos2CoreConfig(**sizes, initializer_factor=1.0, chronos_config=chronos_config | patch_sizes)
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        Chronos2Model(config).save_pretrained(directory)
    return directory


@pytest.fixture
def model_directory(tmp_path):
    load_chronos.cache_clear()
    return save_random_model(tmp_path / "chronos", seed=0)


@pytest.fixture
def equal_weights(monkeypatch):
    """Keep the random model in the blend."""
    monkeypatch.setattr(
        fitting, "select_weights", lambda forecasts, *_: dict.fromkeys(forecasts, 1 / len(forecasts))
    )


def fit_forecaster(pretrained, horizon=5):
    return ATMForecaster(horizon, components=("linear",), pretrained=pretrained, random_state=0).fit(SERIES)


def test_each_window_gets_the_pipelines_forecast_whatever_its_batch_and_offset(model_directory):
    rng, lengths = np.random.default_rng(0), [40, 11, 25]
    history, past, future = (rng.normal(size=shape) for shape in [(3, 40), (3, 1, 40), (3, 1, 50)])
    history[np.arange(40) < 40 - np.array(lengths)[:, None]] = np.nan
    inputs = [
        {
            "target": history[index, -length:],
            "past_covariates": {
                "past": past[index, 0, -length:],
                "future": future[index, 0, 40 - length : 40],
            },
            "future_covariates": {"future": future[index, 0, 40:]},
        }
        for index, length in enumerate(lengths)
    ]
    pipeline = Chronos2Pipeline.from_pretrained(model_directory)
    expected = torch.cat([pipeline.predict([each], 10)[0] for each in inputs]).sort(1).values[:, 4]

    config = ATMConfig(lookback=40, horizon=10, n_past=1, n_future=1)
    pretrained = plan_pretrained(config, str(model_directory), np.array(lengths), torch.device("cpu"))
    covariates = (torch.tensor(x, dtype=torch.float32) for x in (past, future))
    batch = Batch(
        torch.tensor(history + 1e9), torch.zeros(3), torch.zeros(3, 0, 50), *covariates, torch.zeros(3, 0)
    )
    forecast = PretrainedComponent(config, pretrained)(batch, torch.zeros(3, 1, dtype=torch.bool), False)[
        "pretrained"
    ]
    np.testing.assert_allclose(forecast.median - 1e9, expected, atol=1e-4)


def test_a_model_that_does_not_help_is_dropped_and_not_needed_again(model_directory):
    forecaster = fit_forecaster(model_directory)
    shutil.rmtree(model_directory)
    load_chronos.cache_clear()
    assert "pretrained" not in forecaster.component_weights_
    np.testing.assert_allclose(forecaster.predict(), SERIES[-10:-5], atol=1.5)


@pytest.mark.usefixtures("equal_weights")
def test_a_saved_forecaster_needs_the_same_files(model_directory, tmp_path):
    forecaster = fit_forecaster(model_directory)
    expected = forecaster.predict_quantiles()
    assert forecaster.component_weights_["pretrained"] == 0.5
    assert b"Chronos2Model" not in pickle.dumps(forecaster)
    forecaster.save(tmp_path / "model.ltts")
    load_chronos.cache_clear()
    np.testing.assert_array_equal(ltts.load(tmp_path / "model.ltts").predict_quantiles(), expected)

    load_chronos.cache_clear()
    save_random_model(model_directory, seed=1)
    with pytest.raises(ValueError, match="changed since the fit"):
        forecaster.predict()
    shutil.rmtree(model_directory)
    with pytest.raises(FileNotFoundError, match="Copy the model's files"):
        forecaster.predict()


@pytest.mark.usefixtures("equal_weights")
def test_a_hub_model_is_pinned_to_the_commit_of_the_fit(model_directory, monkeypatch):
    snapshot, revisions = model_directory.rename(model_directory.with_name(COMMIT)), []

    def download_file(name, file_name, revision):
        revisions.append(revision)
        return snapshot / file_name

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download_file)
    forecaster = fit_forecaster("owner/model")
    load_chronos.cache_clear()
    revisions.clear()
    forecaster.predict()
    assert revisions == [COMMIT, COMMIT]


@pytest.mark.usefixtures("equal_weights")
def test_unsupported_uses_name_their_cause(model_directory, tmp_path):
    with pytest.raises(ValueError, match="horizon of at most 16"):
        fit_forecaster(model_directory, horizon=17)
    with pytest.raises(ValueError, match="pretrained=None"):
        fit_forecaster(model_directory).to_onnx(tmp_path / "model.onnx")
    with pytest.raises(OSError, match="is not a directory"):
        fit_forecaster(tmp_path / "absent")
    (model_directory / "config.json").write_text(json.dumps({"auto_map": {"AutoModel": "custom.Model"}}))
    with pytest.raises(ValueError, match="is not a Chronos-2 model"):
        fit_forecaster(model_directory)


def test_without_the_extra_the_error_names_it(model_directory, monkeypatch):
    monkeypatch.setitem(sys.modules, "chronos", None)
    with pytest.raises(ImportError, match=r"ltts\[pretrained\]"):
        fit_forecaster(model_directory)
