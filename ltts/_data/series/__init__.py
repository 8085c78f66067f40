"""Conversion of the forecaster's input to `LongFormatSeries`, then to a `Panel`, and back."""

from ltts._data.series.grid import build_panel
from ltts._data.series.long_format import LongFormatSeries
from ltts._data.series.request import ForecastRequest, build_request, build_separate_target_request
from ltts._data.series.results import LabeledAxis, build_future_frame, build_index, build_output
from ltts._data.series.schema import Schema
from ltts._data.series.steps import ForecastSteps

__all__ = [
    "ForecastRequest",
    "ForecastSteps",
    "LabeledAxis",
    "LongFormatSeries",
    "Schema",
    "build_future_frame",
    "build_index",
    "build_output",
    "build_panel",
    "build_request",
    "build_separate_target_request",
]
