"""Synthetic tables in the layouts that users' data has, for examples and first experiments."""

import numpy as np
import pandas as pd

from ltts._compat import validate_params
from ltts._constraints import COUNT
from ltts._training.seeds import RandomState, draw_seed

_START_DATE = pd.Timestamp("2024-01-01")  # a Monday
_WEEKDAY_FACTORS = np.array([0.8, 0.85, 0.9, 1.0, 1.15, 1.3, 1.0])


@validate_params(
    {"n_machines": [COUNT], "n_minutes": [COUNT], "random_state": ["random_state"]},
    prefer_skip_nested_validation=True,
)
def make_machine_recording(
    n_machines: int = 16, n_minutes: int = 10, random_state: RandomState = None
) -> pd.DataFrame:
    """Return a synthetic vibration recording with rare faults, sampled at 10 Hz.

    Each machine has its own rotation frequency. Every five minutes it has a fault of 20 seconds, which adds
    the third harmonic.

    Returns
    -------
    DataFrame
        One row per machine and time step, with the columns `machine` (0, 1, ...), `time`, `vibration` and
        `state` ("normal" or "fault").
    """
    rng, steps = np.random.default_rng(draw_seed(random_state)), np.arange(600 * n_minutes)
    is_fault = (steps - rng.integers(2800, size=(n_machines, 1))) % 3000 < 200
    phases = 2 * np.pi * rng.uniform(0.8, 1.2, (n_machines, 1)) * steps / 10
    vibration = np.sin(phases) + 0.6 * is_fault * np.sin(3 * phases) + rng.normal(0, 0.4, phases.shape)
    times = pd.date_range(_START_DATE, periods=len(steps), freq="100ms")
    keys = pd.MultiIndex.from_product([range(n_machines), times], names=["machine", "time"])
    states = np.where(is_fault, "fault", "normal")
    return pd.DataFrame({"vibration": vibration.ravel(), "state": states.ravel()}, keys).reset_index()


@validate_params(
    {"n_stores": [COUNT], "n_days": [COUNT], "random_state": ["random_state"]},
    prefer_skip_nested_validation=True,
)
def make_store_sales(n_stores: int = 4, n_days: int = 182, random_state: RandomState = None) -> pd.DataFrame:
    """Return synthetic daily sales from 2024-01-01 on, with a weekly season, promotions and prices.

    Sales are Poisson counts around a level of 100 to 250 per store. A promotion multiplies them by 1.4. The
    price is 4, 5 or 6 for a week at a time, which multiplies them by 1.1, 1 or 0.9.

    Returns
    -------
    DataFrame
        One row per store and day, with the columns `region` ("north" or "south"), `store` ("S1", "S2", ...),
        `date`, `promotion` (0 or 1), `price` and `units`.
    """
    rng, days = np.random.default_rng(draw_seed(random_state)), np.arange(n_days)
    promotions = rng.binomial(1, 0.15, (n_stores, n_days))
    prices = rng.choice([4.0, 5.0, 5.0, 6.0], (n_stores, n_days // 7 + 1))[:, days // 7]
    factors = _WEEKDAY_FACTORS[days % 7] * (1 + 0.4 * promotions) * (1.5 - 0.1 * prices)
    units = rng.poisson(rng.uniform(100, 250, (n_stores, 1)) * factors)
    return pd.DataFrame(
        {
            "region": np.resize(["north", "south"], n_stores).repeat(n_days),
            "store": np.repeat([f"S{index + 1}" for index in range(n_stores)], n_days),
            "date": np.tile(pd.date_range(_START_DATE, periods=n_days), n_stores),
            "promotion": promotions.ravel(),
            "price": prices.ravel(),
            "units": units.ravel(),
        }
    )
