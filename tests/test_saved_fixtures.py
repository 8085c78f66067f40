"""The files of every format in tests/saved open, and give their recorded outputs."""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ltts import load
from ltts.persistence._document import iterate_records
from ltts.persistence._file import FORMAT_VERSION
from ltts.persistence._schemas import SCHEMAS, build_document, build_model
from ltts.persistence._schemas._kinds import ConfigSchema

SAVED_DIRECTORY = Path(__file__).parent / "saved"
FIXTURES = runpy.run_path(str(SAVED_DIRECTORY / "fixtures.py"))["FIXTURES"]
FIXTURE_PATHS = sorted(path.with_suffix(".ltts") for path in SAVED_DIRECTORY.glob("format*/*.npz"))


def parametrize_paths(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda path: f"{path.parent.name}-{path.stem}")


for_each_fixture = parametrize_paths(FIXTURE_PATHS)


def assert_recorded_outputs(model, path):
    """Compare with a tolerance for the float32 rounding of other CPUs."""
    outputs = FIXTURES[path.stem].compute_outputs(model)
    for name, expected in np.load(path.with_suffix(".npz")).items():
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(outputs[name], expected, rtol=1e-4, atol=1e-4, err_msg=name)
        else:
            np.testing.assert_array_equal(outputs[name], expected, err_msg=name)


@for_each_fixture
def test_load_reproduces_recorded_outputs(path):
    assert_recorded_outputs(load(path), path)


@for_each_fixture
def test_saving_again_preserves_recorded_outputs(path, tmp_path):
    load(path).save(tmp_path / "model.ltts")
    assert_recorded_outputs(load(tmp_path / "model.ltts"), path)


@parametrize_paths([path for path in FIXTURE_PATHS if "forecaster" in path.stem])
def test_warm_start_continues_from_loaded_weights(path):
    model = load(path).set_params(warm_start=True, max_steps=2, learning_rate=1e-6)
    train, first, _ = FIXTURES[path.stem].split_frame()
    future = first if model.future_covariates else None
    previous_history = model.history_
    forecast = model.fit(train).predict(future=future).select_dtypes(float)
    assert model.history_ != previous_history
    np.testing.assert_allclose(forecast, np.load(path.with_suffix(".npz"))["stored_forecast"], rtol=1e-2)


def test_small_format_1_models_reproduce_recorded_outputs():
    directory = SAVED_DIRECTORY / "format1"
    expected = json.loads((directory / "expected.json").read_text())
    pipeline, forecaster = load(directory / "pipeline.ltts"), load(directory / "forecaster.ltts")
    cases, future = np.array(expected["cases"]), pd.DataFrame(expected["future"])
    assert pipeline.predict(cases).tolist() == expected["labels"]
    np.testing.assert_allclose(pipeline.predict_proba(cases), expected["probabilities"], atol=1e-3)
    forecast = forecaster.predict(future=future).join(forecaster.predict_quantiles(future=future).iloc[:, 2:])
    pd.testing.assert_frame_equal(forecast.astype({"ds": str}), pd.DataFrame(expected["forecast"]), atol=1e-3)


# The numeric config fields whose change no migrated fixture detects, with the reason.
UNDETECTED_FIELDS = {
    "ATMEncoderConfig.cluster_similarity": "only the training loss and the displays read it",
    "ATMEncoderConfig.max_query_score": "an overflow guard that trained scores do not reach",
    "BlendConfig.copula_coefficients": "only sample_paths reads it",
    "BlendConfig.disagreement_gain": "format 1 has one component, so none disagree",
    "BlendConfig.geometric_offset": "format 1 has one component, so nothing is averaged",
    "BlendConfig.mean_level_count": "only a forecast of the mean reads it",
    "BlendConfig.weights": "format 1 has one component, whose forecast is used as it is",
    "FeatureConfig.competition_slope": "of a feature group that format 1 lacks",
    "FeatureConfig.n_competition_segments": "of a feature group that format 1 lacks",
    "FeatureConfig.n_differences": "of a feature group that format 1 lacks",
    "FeatureConfig.power_offset": "negligible beside the band power of a noisy case",
    "InputScalingConfig.constant_tolerance": "it only separates a constant window from rounding errors",
    "InputScalingConfig.half_support_count": "only components that format 1 lacks read it",
    "KernelConfig.inverse_length_scale": "only components that format 1 lacks read it",
    "LinearBranchConfig.max_past_lag_count": "a cap that the fixture's lag count does not reach",
    "Scaling.limit": "an overflow guard, followed by much lower limits",
    "TimeLTConfig.length": "only the default input length of to_onnx",
    "TimeLTConfig.min_length": "it affects shorter cases only, and is 1 in format 1",
    "TimeTokenizerConfig.inverse_temperature": "a prediction reads only the sign of the boundary logits",
}


def is_numeric(value):
    return (
        all(map(is_numeric, value)) and bool(value) if type(value) is tuple else type(value) in (int, float)
    )


def change_value(value):
    """Return `value` plus one or times 1.5. Of a tuple, change the largest item."""
    if type(value) is tuple:
        index = value.index(max(value))
        return (*value[:index], change_value(value[index]), *value[index + 1 :])
    return value + 1 if type(value) is int else 1.5 * value


def fails_comparison(document, path):
    try:
        assert_recorded_outputs(build_model(document), path)
    except (AssertionError, IndexError, RuntimeError, ValueError):  # other outputs, or other shapes
        return True
    return False


def test_changed_config_value_fails_a_fixture_comparison():
    """The fixtures thus check each value that the migration fills in."""
    is_detected = {}
    migrated_paths = [path for path in FIXTURE_PATHS if path.parent.name != f"format{FORMAT_VERSION}"]
    for path in sorted(migrated_paths, key=lambda path: path.stat().st_size):
        document = build_document(load(path))
        assert not fails_comparison(document, path)
        for record in iterate_records(document):
            if not (isinstance(SCHEMAS[record.type_name], ConfigSchema) or record.type_name == "Scaling"):
                continue
            for field_name, value in list(record.items()):
                name = f"{record.type_name}.{field_name}"
                if is_numeric(value) and not is_detected.get(name):
                    record[field_name] = change_value(value)
                    is_detected[name] = fails_comparison(document, path)
                    record[field_name] = value
    undetected_names = {name for name in is_detected if not is_detected[name]}
    assert sorted(undetected_names - set(UNDETECTED_FIELDS)) == []
