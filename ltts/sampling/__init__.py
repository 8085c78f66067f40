"""Oversamplers for time series. `ltts.baselines` exports CFAMG, so that `import ltts` does not load it."""

from ltts.sampling._oversampler import PersonalizedOversampler

__all__ = ["PersonalizedOversampler"]
