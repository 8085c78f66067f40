"""The data, the parameters and the recorded outputs of each saved model.

It uses the public interface only, so that the code of any release can run it. The data comes from
`RandomState`, whose stream numpy keeps stable.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ltts import ATMForecaster, PersonalizedOversampler, Pipeline, TimeLTClassifier

QUANTILE_LEVELS = [0.05, 0.3, 0.9]


def make_cases(class_counts, channel_count, length, seed):
    """Return noisy sinusoids whose frequency depends on the class. The classes overlap."""
    rng = np.random.RandomState(seed)
    y = rng.permutation(np.repeat(np.arange(len(class_counts)), class_counts))
    frequency = 0.2 + 0.05 * (y[:, None, None] + rng.normal(0, 0.5, (len(y), channel_count, 1)))
    X = np.sin(frequency * np.arange(length) + rng.uniform(0, 6, frequency.shape))
    return X + rng.normal(0, 0.7, X.shape), np.array(["common", "rare", "rarest"])[y]


@dataclass(frozen=True)
class ClassifierFixture:
    make_estimator: Callable
    class_counts: tuple[int, ...]
    channel_count: int
    length: int

    def make_training_data(self):
        return make_cases(self.class_counts, self.channel_count, self.length, seed=0)

    def fit_model(self):
        return self.make_estimator().fit(*self.make_training_data())

    def make_test_cases(self):
        return make_cases((4, 4, 4), self.channel_count, self.length, seed=1)[0]

    def compute_outputs(self, model):
        """Return the outputs for complete cases, and for cases with padding, missing values and outliers."""
        complete = self.make_test_cases()
        irregular = complete.copy()
        irregular[:3, :, self.length // 2 + 3 :] = np.nan
        irregular[3:6, 0, 10:17] = np.nan
        irregular[6:8, 0, 20] = 300
        irregular[8, 0, 20] = 1e9
        irregular[9] *= 1e-3
        classifier = model[-1] if isinstance(model, Pipeline) else model
        return {
            "labels": model.predict(complete).astype(str),
            "probabilities": model.predict_proba(complete),
            "irregular_probabilities": model.predict_proba(irregular),
            "embeddings": classifier.embed(complete),
            "irregular_embeddings": classifier.embed(irregular),
        }


class GroupedClassifierFixture:
    """Since format 2: each group adds its own waveform, so that the model uses baselines."""

    def make_grouped_cases(self, group_count, seed):
        rng = np.random.RandomState(seed)
        groups, y = np.repeat(np.arange(group_count), 20), rng.binomial(1, 0.2, 20 * group_count)
        X = rng.normal(size=(group_count, 1, 32))[groups] + rng.normal(0, 0.3, (len(y), 1, 32))
        X[..., 10:14] += y[:, None, None]
        return X, y, groups

    def fit_model(self):
        X, y, groups = self.make_grouped_cases(3, seed=0)
        return TimeLTClassifier(max_false_alarm_rate=0.05, random_state=0).fit(X, y, groups=groups)

    def compute_outputs(self, model):
        X, _, groups = self.make_grouped_cases(2, seed=1)
        assert model.uses_baselines_
        return {
            "labels": model.predict(X, groups=groups),
            "probabilities": model.predict_proba(X, groups=groups),
            "probabilities_without_groups": model.predict_proba(X),
            "typicality": model.score_samples(X),
        }


def make_hourly_frame():
    """Return two hourly channels in a time zone, over a daylight saving transition."""
    rng = np.random.RandomState(0)
    index = pd.date_range("2024-01-01", periods=2600, freq="h", tz="Europe/Berlin")
    daily, is_weekend = np.sin(index.hour.to_numpy() * np.pi / 12), index.day_of_week >= 5
    columns = {
        "load": 50 + 10 * daily * (1 - 0.5 * is_weekend) + rng.normal(0, 0.3, 2600).cumsum(),
        "price": 5 + np.abs(daily) - is_weekend + rng.normal(0, 0.3, 2600),
    }
    return pd.DataFrame(columns, index)


def make_panel_frame():
    """Return a daily long frame with numeric and categorical covariates of each role."""
    rng = np.random.RandomState(0)
    levels = [["a", "b", "c", "d"], pd.date_range("2023-01-02", periods=240)]
    frame = pd.MultiIndex.from_product(levels, names=["unique_id", "ds"]).to_frame(index=False)
    frame = frame.assign(
        region=np.repeat(["north", "south", "north", "west"], 240),
        area=np.repeat([1.0, 2.5, 4.0, 0.5], 240),
        price=rng.normal(10, 1, 960),
        offer=rng.choice(["none", "coupon", "display"], 960, p=[0.7, 0.2, 0.1]),
        visits=rng.normal(100, 10, 960),
    )
    effects = 3 * frame["ds"].dt.day_of_week - 2 * frame["price"] + 12 * (frame["offer"] == "coupon")
    lagged_visits = frame["visits"].shift(fill_value=100)
    return frame.assign(y=frame["area"] * (40 + effects + 0.2 * lagged_visits + rng.normal(0, 2, 960)))


def make_weekly_frame():
    """Return four years of weeks, with a yearly cycle and an event in the second year only."""
    rng = np.random.RandomState(0)
    index = pd.date_range("2020-01-05", periods=208, freq="W")
    cycle, is_event = np.sin(np.arange(208) * np.pi / 26), np.arange(208) // 4 == 22
    return pd.DataFrame({"sales": 50 + 10 * cycle + 30 * is_event + rng.normal(0, 2, 208)}, index)


def get_values(result):
    """Return the forecast columns of `result` as an array."""
    return result.drop(columns=["unique_id", "ds"], errors="ignore").to_numpy(float)


@dataclass(frozen=True)
class ForecasterFixture:
    make_estimator: Callable
    make_frame: Callable
    target: str

    def split_frame(self):
        """Return the training rows, and the rows of the following two horizons."""
        frame, horizon = self.make_frame(), self.make_estimator().horizon
        ids = frame["unique_id"] if "unique_id" in frame else np.zeros(len(frame))
        split_index = frame.groupby(ids).cumcount(ascending=False) // horizon
        return frame[split_index >= 2], frame[split_index == 1], frame[split_index == 0]

    def fit_model(self):
        return self.make_estimator().fit(self.split_frame()[0])

    def compute_outputs(self, model):
        """Return the outputs for the stored context and for irregular ones. This calls `model.update`."""
        train, first, second = self.split_frame()
        future, next_future = (first, second) if model.future_covariates else (None, None)
        irregular = train.copy()
        irregular.loc[irregular.index[-30:-22], self.target] = np.nan
        irregular.loc[irregular.index[-9], self.target] *= 40
        contexts = {
            "stored": None,
            "irregular": irregular,
            "short": train.tail(5),
            "constant": train.assign(**{self.target: 7.0}),
        }
        outputs = {"score": np.array(model.score(first))}
        for name, X in contexts.items():
            outputs[f"{name}_forecast"] = get_values(model.predict(X, future=future))
            outputs[f"{name}_patch_starts"] = get_values(model.tokenize(X))
            if model.quantiles:
                quantiles = model.predict_quantiles(X, future=future, quantiles=QUANTILE_LEVELS)
                outputs[f"{name}_quantiles"] = get_values(quantiles)
        updated = model.update(first).predict(future=next_future)
        timestamps = pd.Index(updated.get("ds", updated.index)).astype(str).to_numpy(str)
        return outputs | {"updated_forecast": get_values(updated), "updated_timestamps": timestamps}


FIXTURES = {
    "multichannel_classifier": ClassifierFixture(
        lambda: TimeLTClassifier(random_state=0), (14, 6, 4), 3, 1000
    ),
    "ensemble_classifier": ClassifierFixture(
        lambda: TimeLTClassifier(n_estimators=2, class_prior="empirical", random_state=0), (18, 8, 4), 1, 48
    ),
    "transformer_classifier": ClassifierFixture(
        lambda: TimeLTClassifier(
            backbone="transformer", downsampling="conv", width=8, kernel_weight=0, random_state=0
        ),
        (18, 8, 4),
        2,
        48,
    ),
    "sampler_pipeline": ClassifierFixture(
        lambda: Pipeline([PersonalizedOversampler(random_state=0), TimeLTClassifier(random_state=0)]),
        (56, 16, 8),
        1,
        96,
    ),
    "grouped_classifier": GroupedClassifierFixture(),
    "hourly_forecaster": ForecasterFixture(
        lambda: ATMForecaster(24, lookback=600, random_state=0), make_hourly_frame, "load"
    ),
    "weekly_forecaster": ForecasterFixture(  # since format 2, for the decoder's lags of several years
        lambda: ATMForecaster(8, components=["linear", "atm"], quantiles=[0.1, 0.9], random_state=0),
        make_weekly_frame,
        "sales",
    ),
    "panel_forecaster": ForecasterFixture(
        lambda: ATMForecaster(
            7,
            quantiles=[0.1, 0.9],
            future_covariates=["price", "offer"],
            past_covariates=["visits"],
            static_covariates=["region", "area"],
            random_state=0,
        ),
        make_panel_frame,
        "y",
    ),
}
