"""Metrics for long-tailed classification, for events in recordings, and for forecasts."""

from ltts.metrics._classification import expected_calibration_error, long_tail_report
from ltts.metrics._events import event_sensitivity, false_alarms_per_hour
from ltts.metrics._forecasting import interval_coverage, mase, naive2, owa, smape
from ltts.metrics._scorers import forecast_scorers, long_tail_scorers

__all__ = [
    "event_sensitivity",
    "expected_calibration_error",
    "false_alarms_per_hour",
    "forecast_scorers",
    "interval_coverage",
    "long_tail_report",
    "long_tail_scorers",
    "mase",
    "naive2",
    "owa",
    "smape",
]
