"""The forecaster's model: a blend of ATM with a per-step decoder, a Gaussian process and direct branches."""

from ltts._models.atm.config import COMPONENT_NAMES, ATMConfig, TrainingConfig
from ltts._models.atm.inputs import Batch
from ltts._models.atm.network import ATMNetwork

__all__ = ["COMPONENT_NAMES", "ATMConfig", "ATMNetwork", "Batch", "TrainingConfig"]
