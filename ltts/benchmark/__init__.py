"""Measure estimators side by side under the papers' protocols. `ltts benchmark` is its command line."""

from ltts.benchmark._classification import classification_tasks
from ltts.benchmark._estimators import ESTIMATORS, PRESETS, make_estimators
from ltts.benchmark._forecasting import forecasting_tasks
from ltts.benchmark._report import compare, report
from ltts.benchmark._runner import run
from ltts.benchmark._speed import speed_suite

__all__ = [
    "ESTIMATORS",
    "PRESETS",
    "classification_tasks",
    "compare",
    "forecasting_tasks",
    "make_estimators",
    "report",
    "run",
    "speed_suite",
]
