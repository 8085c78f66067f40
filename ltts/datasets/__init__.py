"""Long-tailed subsampling, public datasets, and readers for users' files."""

from ltts.datasets._case_reader import read_cases
from ltts.datasets._data import Cases, ClassificationData, LongFrameData, PanelData, TableData
from ltts.datasets._fetchers import (
    fetch_electricity,
    fetch_epilepsy,
    fetch_ett,
    fetch_har,
    fetch_isruc,
    fetch_m4,
    fetch_pm25,
    fetch_weather,
)
from ltts.datasets._loaders import load_classification, load_forecasting
from ltts.datasets._long_tail import make_long_tailed
from ltts.datasets._series_reader import read_series
from ltts.datasets._sources import Source
from ltts.datasets._suite import load_forecasting_suite
from ltts.datasets._synthetic import make_machine_recording, make_store_sales
from ltts.datasets._windows import make_timeline, make_windows

__all__ = [
    "Cases",
    "ClassificationData",
    "LongFrameData",
    "PanelData",
    "Source",
    "TableData",
    "fetch_electricity",
    "fetch_epilepsy",
    "fetch_ett",
    "fetch_har",
    "fetch_isruc",
    "fetch_m4",
    "fetch_pm25",
    "fetch_weather",
    "load_classification",
    "load_forecasting",
    "load_forecasting_suite",
    "make_long_tailed",
    "make_machine_recording",
    "make_store_sales",
    "make_timeline",
    "make_windows",
    "read_cases",
    "read_series",
]
