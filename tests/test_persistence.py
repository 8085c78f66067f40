"""Models survive `save` and `load`, pickle and joblib."""

import datetime
import io
import pickle
import zoneinfo
from importlib.resources import files
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from dateutil import tz
from sklearn.preprocessing import FunctionTransformer

from ltts import ATMForecaster, PersonalizedOversampler, Pipeline, TimeLTClassifier, load


def make_classifier(**parameters):
    return TimeLTClassifier(max_steps=3, width=4, random_state=0, **parameters)


def make_forecaster(**parameters):
    return ATMForecaster(4, lookback=8, body=False, max_steps=1, random_state=0, **parameters)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.ltts"


def copy_with_save(model, path):
    model.save(path)
    return load(path)


def copy_with_pickle(model, path):
    return pickle.loads(pickle.dumps(model))


def copy_with_joblib(model, path):
    joblib.dump(model, path)
    return joblib.load(path)


def list_fitted_attributes(estimator):
    return sorted(name for name in vars(estimator) if name.endswith("_"))


for_each_serializer = pytest.mark.parametrize(
    "copy_model", [copy_with_save, copy_with_pickle, copy_with_joblib]
)


@for_each_serializer
def test_pipeline_round_trip_preserves_predictions_and_attributes(make_sinusoids, path, copy_model):
    X, y = make_sinusoids(n_channels=1)
    table = pd.DataFrame(X[:, 0]).add_prefix("t")
    classifier = make_classifier(n_estimators=2, class_prior={0: 3, 1: 2, 2: 1})
    model = Pipeline([PersonalizedOversampler(beta=0.3), classifier]).fit(table, y)
    loaded = copy_model(model, path)
    np.testing.assert_array_equal(loaded.predict_proba(table), model.predict_proba(table))
    assert repr(loaded) == repr(model)
    assert loaded[-1].history_ == model[-1].history_
    assert list(loaded[-1].feature_names_in_) == list(table.columns)
    for index in 0, 1:
        assert list_fitted_attributes(loaded[index]) == list_fitted_attributes(model[index])


@pytest.mark.parametrize(
    "classes",
    [
        np.array(["é", "b", ""]),
        np.array(["a", "b", "c"], object),
        np.array(["é", "b", ""], np.dtypes.StringDType()),
        np.array([b"a", b"b", b"c"]),
        np.int8([3, -1, 7]),
        np.array([True, False, True]),
        np.array([1, 2, 3], "m8[s]"),
        np.array([1, 2, 3], "M8[D]"),
    ],
    ids=lambda classes: str(classes.dtype),
)
def test_labels_keep_values_and_dtype(make_sinusoids, path, classes):
    X, y = make_sinusoids()
    model = make_classifier(kernel_weight=0).fit(X, classes[y])
    np.testing.assert_array_equal(copy_with_save(model, path).predict(X), model.predict(X), strict=True)


@for_each_serializer
@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2024-03-29", periods=80, freq="h", tz="Europe/Berlin", name="when"),
        pd.period_range("2001", periods=80, freq="Q-NOV"),
        pd.RangeIndex(5, 165, 2),
    ],
)
def test_forecaster_round_trip_preserves_predictions_and_attributes(path, copy_model, index):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 2)), index, ["load", 7])
    model = ATMForecaster(4, quantiles=[0.1, 0.9], max_steps=2).fit(frame)
    loaded = copy_model(model, path)
    pd.testing.assert_frame_equal(loaded.predict(), model.predict(), check_exact=True)
    pd.testing.assert_frame_equal(loaded.predict_quantiles(), model.predict_quantiles(), check_exact=True)
    assert list_fitted_attributes(loaded) == list_fitted_attributes(model)


def fit_over_daylight_saving_transition(zone):
    index = pd.date_range("2024-03-28 22:00", periods=50, freq="h", tz="UTC").tz_convert(zone)
    return make_forecaster().fit(pd.Series(np.arange(50.0), index))


@pytest.mark.parametrize(
    "zone",
    [
        datetime.UTC,
        datetime.timezone(-datetime.timedelta(hours=3, minutes=30)),
        datetime.timezone(-datetime.timedelta(hours=3), "BRT"),
        tz.gettz("Europe/Berlin"),
        tz.UTC,
        tz.tzoffset(None, 3600),
    ],
    ids=str,
)
def test_forecaster_keeps_time_zone(path, zone):
    model = fit_over_daylight_saving_transition(zone)
    pd.testing.assert_series_equal(copy_with_save(model, path).predict(), model.predict())


def read_zone_without_key(key):
    paths = [Path(directory, key) for directory in zoneinfo.TZPATH if Path(directory, key).exists()]
    return zoneinfo.ZoneInfo.from_file(
        io.BytesIO((paths or [files("tzdata.zoneinfo") / key])[0].read_bytes())
    )


@pytest.mark.parametrize("make_zone", [tz.tzlocal, lambda: read_zone_without_key("Europe/Berlin")])
def test_time_zone_without_key_keeps_its_offsets(path, make_zone):
    model = fit_over_daylight_saving_transition(make_zone())
    assert list(map(str, copy_with_save(model, path).predict().index)) == list(
        map(str, model.predict().index)
    )


def test_series_ids_are_not_in_header(path):
    values = np.random.default_rng(0).normal(size=60)
    frame = pd.DataFrame(
        {"unique_id": np.repeat(["store-a", "store-b"], 30), "ds": [*range(30)] * 2, "y": values}
    )
    model = make_forecaster().fit(frame)
    pd.testing.assert_frame_equal(copy_with_save(model, path).predict(), model.predict())
    content = path.read_bytes()
    assert content.index(b"store-a") > 8 + int.from_bytes(content[:8], "little")


def test_unfitted_model_keeps_parameters(path):
    assert copy_with_save(ATMForecaster(9, quantiles=(0.2, 0.8)), path).quantiles == (0.2, 0.8)


@for_each_serializer
def test_model_with_unavailable_device_loads_on_cpu(make_sinusoids, path, copy_model):
    X, y = make_sinusoids()
    model = make_classifier().fit(X, y).set_params(device="cuda:99")
    np.testing.assert_array_equal(copy_model(model, path).predict_proba(X), model.predict_proba(X))


def test_save_rejects_foreign_step_before_writing(path):
    with pytest.raises(TypeError, match=r"FunctionTransformer.*joblib"):
        Pipeline([FunctionTransformer(), make_classifier()]).save(path)
    assert not path.exists()


def test_save_keeps_existing_file_if_load_would_reject_new_one(make_sinusoids, path):
    model = make_classifier().fit(*make_sinusoids())
    model.save(path)
    expected = path.read_bytes()
    model.network_.register_buffer("unknown", next(model.network_.buffers()))
    with pytest.raises(ValueError, match=r"load would reject.*unknown"):
        model.save(path)
    assert path.read_bytes() == expected
