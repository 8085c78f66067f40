"""The long-tail classifier."""

from ltts.classification._classifier import TimeLTClassifier

__all__ = ["TimeLTClassifier"]
