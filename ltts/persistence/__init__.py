"""Saving and loading models without pickle."""

from ltts.persistence._file import Saveable, load

__all__ = ["Saveable", "load"]
