"""Our estimators behind sktime's interfaces."""

from ltts.sktime._classifier import SktimeClassifier
from ltts.sktime._forecaster import SktimeForecaster
from ltts.sktime._splitter import SortedStratifiedKFold

__all__ = ["SktimeClassifier", "SktimeForecaster", "SortedStratifiedKFold"]
