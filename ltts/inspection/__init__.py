"""Displays of data and fitted models, in scikit-learn's style. Plotting needs the extra `plot`."""

from ltts.inspection._attribution import AttributionDisplay
from ltts.inspection._classes import ClassSizeDisplay, DivergenceDisplay, PerturbationDisplay
from ltts.inspection._classifier import EmbeddingDisplay, RecallDisplay
from ltts.inspection._encoder import ExpertLoadDisplay, PatchDisplay
from ltts.inspection._explanation import ExplanationDisplay
from ltts.inspection._forecasts import BacktestDisplay, ForecastDisplay, HorizonErrorDisplay
from ltts.inspection._training import TrainingCurveDisplay

__all__ = [
    "AttributionDisplay",
    "BacktestDisplay",
    "ClassSizeDisplay",
    "DivergenceDisplay",
    "EmbeddingDisplay",
    "ExpertLoadDisplay",
    "ExplanationDisplay",
    "ForecastDisplay",
    "HorizonErrorDisplay",
    "PatchDisplay",
    "PerturbationDisplay",
    "RecallDisplay",
    "TrainingCurveDisplay",
]
