"""Long-tailed time series classification and forecasting for scikit-learn, on torch."""

from ltts._version import __version__
from ltts.classification import TimeLTClassifier
from ltts.forecasting import ATMForecaster
from ltts.persistence import load
from ltts.pipeline import Pipeline
from ltts.sampling import PersonalizedOversampler

__all__ = ["ATMForecaster", "PersonalizedOversampler", "Pipeline", "TimeLTClassifier", "__version__", "load"]
