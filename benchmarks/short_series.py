"""Measure the short-series and covariate tables of docs/forecasting-results.md on data that sktime ships."""

from importlib.resources import files

import numpy as np
import pandas as pd
from sktime.datasets import load_airline, load_lynx, load_shampoo_sales, load_solar, load_uschange

from ltts import ATMForecaster

SEEDS = range(3)


def compute_backtest_error(X, start, **params):
    """Return the mean absolute error from row `start` on, for a forecaster fitted on the earlier rows."""
    errors = []
    for seed in SEEDS:
        result = ATMForecaster(random_state=seed, **params).fit(X[:start]).backtest(X, start)
        errors.append(np.abs(result.forecast - result.actual).mean())
    return np.mean(errors)


def compute_seasonal_naive_error(series, start, horizon, period):
    values, steps = series.to_numpy(), np.arange(horizon)
    origins = np.arange(start, len(values) - horizon + 1)[:, None]
    return np.abs(values[origins - period + steps % period] - values[origins + steps]).mean()


def evaluate_short_series():
    for name, series, horizon, period in [
        ("Airline", load_airline(), 12, 12),
        ("Lynx", load_lynx(), 10, 10),
        ("ShampooSales", load_shampoo_sales(), 3, 12),
    ]:
        start = 3 * len(series) // 4
        yield {
            "series": name,
            "rows fitted": start,
            "horizon": horizon,
            "naive": compute_seasonal_naive_error(series, start, horizon, 1),
            "seasonal naive": compute_seasonal_naive_error(series, start, horizon, period),
            "ATMForecaster": compute_backtest_error(series, start, horizon=horizon),
        }


def evaluate_covariates():
    consumption, economy = load_uschange()
    uschange, drivers = economy.assign(Consumption=consumption), list(economy.columns)
    seatbelts = pd.read_csv(files("sktime.datasets") / "data/seatbelts/seatbelts.csv", index_col=0)
    seatbelts["law"] = seatbelts.pop("label").cumsum()  # the file marks the month when the law came in
    solar = load_solar(api_version=None)  # the shipped sample, not the web service
    for name, start, horizon, without_covariates, with_covariates, roles in [
        ("Uschange, four drivers known ahead", 140, 4, consumption, uschange, {"future_covariates": drivers}),
        ("Uschange, the same known only so far", 140, 1, consumption, uschange, {"past_covariates": drivers}),
        ("seatbelts, the law", 175, 6, seatbelts["KSI"], seatbelts, {"future_covariates": ["law"]}),
        ("solar, timestamps", 192, 24, solar.to_numpy(), solar, {}),
    ]:
        yield {
            "data": name,
            "rows fitted": start,
            "horizon": horizon,
            "without": compute_backtest_error(without_covariates, start, horizon=horizon),
            "with": compute_backtest_error(with_covariates, start, horizon=horizon, **roles),
        }


if __name__ == "__main__":
    for study in (evaluate_short_series, evaluate_covariates):
        print(pd.DataFrame(study()).to_string(index=False, float_format="{:.4g}".format), end="\n\n")
