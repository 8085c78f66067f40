"""The decomposition of a forecast into level, seasonality and covariate effects, by counterfactual forecasts.

The baseline is the forecast with every covariate at a reference value. A covariate's effect is the change in
the forecast when it gets its actual values, averaged over one order of the covariates and its reverse. That
is the Shapley value if no more than two covariates interact at once.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ltts._data.panel import Panel
from ltts._data.series import ForecastRequest, LongFormatSeries, Schema, build_panel
from ltts._data.series.columns import Covariate
from ltts.forecasting._predictor import Predictor

_ROLES = "future", "past", "static"
_MIN_ZERO_FRACTION = 1 / 3  # of a covariate's history, for its reference to be 0
_MAX_PERIOD_RATIO = 7  # the level is a mean over a week rather than a day, but not over a year
_MAX_RECURSION_COUNT = 32  # forecasts to cover the longer of two periods


def explain_forecasts(
    predictor: Predictor, request: ForecastRequest, series: np.ndarray, statistic: str = "auto"
) -> tuple[list[Hashable], np.ndarray]:
    """Return the names of the parts, and the parts (series, channels, fitted steps, parts) for `series`."""
    schema, panel, origins = predictor.schema, request.panel, request.origins
    sources = {role: schema.list_feature_sources(role) for role in _ROLES}
    names = [covariate.name for role in _ROLES for covariate in getattr(schema.columns, role)]
    names += ["holidays"] if schema.holidays and "holidays" not in names else []
    references = _encode_references(schema, request.context)
    baseline_panel = _apply_references(panel, origins, references)

    def forecast(actual_names: Sequence[Hashable]) -> np.ndarray:
        features = {
            role: np.where(
                [source in actual_names for source in sources[role]],
                getattr(panel, role),
                getattr(baseline_panel, role),
            )
            for role in _ROLES
        }
        return predictor.compute_forecasts(
            replace(panel, **features), series, origins[series], predictor.steps.total, (), statistic
        )[0]

    baseline = forecast([])
    forward = [baseline, *(forecast(names[: count + 1]) for count in range(len(names)))]
    backward = [forward[-1], *(forecast(names[count:]) for count in range(1, len(names))), baseline]
    effects = [(forward[i + 1] - forward[i] + backward[i] - backward[i + 1]) / 2 for i in range(len(names))]
    level = baseline
    if (period := _select_period(predictor)) > 1:
        extended = _extend_baseline(predictor, request, series, references, baseline, period, statistic)
        level = _compute_moving_average(extended, period)[..., : predictor.steps.total]
    own_names = [f"{name}_" if name in names else name for name in ("level", "seasonality")]
    return [*own_names, *names], np.stack([level, baseline - level, *effects], axis=-1)


def _encode_references(schema: Schema, context: LongFormatSeries) -> dict[str, np.ndarray]:
    """Return the features (series, features) of the reference values, by role. NaN is an unknown value."""
    columns = iter(context.data.T[len(schema.columns.targets) :])
    references = {}
    for role in "past", "future", "static":
        features = np.zeros((len(context.keys), len(schema.list_feature_sources(role))), np.float32)
        start = 0
        for covariate in getattr(schema.columns, role):
            features[:, start : start + covariate.feature_count] = (
                np.nan
                if role == "static"
                else covariate.encode(_select_reference(covariate, next(columns), context.series))
            )
            start += covariate.feature_count
        references[role] = features
    return references


def _select_reference(covariate: Covariate, values: np.ndarray, series: np.ndarray) -> np.ndarray:
    """Return each series' most frequent category or, for numbers, 0 if it is common and else the median."""
    column = pd.Series(values, series)
    if covariate.categories is not None:
        modes = column.groupby([series, values]).size().sort_values(ascending=False, kind="stable")
        modes = modes.index.to_frame(index=False).groupby(0)[1].first()
        return modes.reindex(range(series[-1] + 1)).to_numpy(float)
    zero_fractions = (column == 0).where(column.notna()).astype(float).groupby(level=0).mean()
    medians = column.groupby(level=0).quantile(0.5, interpolation="lower")
    return np.where(zero_fractions >= _MIN_ZERO_FRACTION, 0.0, medians)


def _apply_references(panel: Panel, origins: np.ndarray, references: dict[str, np.ndarray]) -> Panel:
    """Return `panel` with `references` as its covariates.

    Future covariates keep their history, from which the model infers their effect on the series.
    """
    past, future = (np.repeat(references[role], panel.lengths, axis=0) for role in ("past", "future"))
    is_history = np.arange(len(future)) < np.repeat(panel.offsets[:-1] + origins, panel.lengths)
    future[is_history] = panel.future[is_history]
    return replace(panel, past=past, future=future, static=references["static"])


def _select_period(predictor: Predictor) -> int:
    """Return the number of steps over which the level is a mean."""
    shortest, longest = predictor.seasonal_periods[0], predictor.seasonal_periods[-1]
    max_period = min(_MAX_PERIOD_RATIO * shortest, _MAX_RECURSION_COUNT * predictor.steps.total)
    return longest if longest <= max_period else shortest


def _extend_baseline(
    predictor: Predictor,
    request: ForecastRequest,
    series: np.ndarray,
    references: dict[str, np.ndarray],
    baseline: np.ndarray,
    period: int,
    statistic: str,
) -> np.ndarray:
    """Return `baseline`, continued by forecasts from its own end until it is longer than `period`."""
    step_count = predictor.steps.total
    if step_count > period:
        return baseline
    forecast_count = period // step_count + 1
    panel = build_panel(predictor.schema, request.context, forecast_count * step_count)
    panel = _apply_references(panel, request.origins, references)
    forecasts, origins = [baseline], request.origins[series]
    while len(forecasts) < forecast_count:
        rows = (panel.offsets[series] + origins)[:, None] + np.arange(step_count)
        panel.values[rows], origins = forecasts[-1].swapaxes(1, 2), origins + step_count
        forecasts.append(predictor.compute_forecasts(panel, series, origins, step_count, (), statistic)[0])
    return np.concatenate(forecasts, axis=-1)


def _compute_moving_average(values: np.ndarray, period: int) -> np.ndarray:
    """Return the centered mean over `period` steps of the last axis, continued linearly to both ends."""
    means = np.lib.stride_tricks.sliding_window_view(values, period, axis=-1).mean(-1)
    span = min(period, means.shape[-1] - 1)
    positions = np.arange(values.shape[-1]) - (period - 1) / 2
    inner = positions.clip(0, means.shape[-1] - 1)
    first_slope, last_slope = (
        (means[..., [start + span]] - means[..., [start]]) / span for start in (0, -1 - span)
    )
    centered = (means[..., np.floor(inner).astype(int)] + means[..., np.ceil(inner).astype(int)]) / 2
    return centered + (positions - inner) * np.where(positions < 0, first_slope, last_slope)
