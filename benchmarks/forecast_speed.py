"""Time ATMForecaster beside Chronos-2 on a directory of forecasting tasks, in CPU seconds on one thread.

ATMForecaster is timed on the whole task. Chronos-2 would take about an hour, and has no fit, so its time is
that of the middle window of a sample of the series, multiplied by the numbers of windows and of such samples.
"""

import argparse
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from ltts import ATMForecaster
from ltts.benchmark._covariate_peers import Chronos2Peer
from ltts.benchmark._windows import DECILES, ForecastWindow, iterate_windows
from ltts.datasets import load_forecasting_suite

MAX_SERIES_COUNT = 64


def measure_seconds(function, *args, **kwargs):
    start = time.process_time()
    function(*args, **kwargs)
    return time.process_time() - start


def time_forecaster(data, windows, **parameters):
    """Return the time of the fit, and the mean time of one window's deciles."""
    covariates = {
        f"{role}_covariates": getattr(data, f"{role}_covariates") for role in ("past", "future", "static")
    }
    model = ATMForecaster(data.horizon, quantiles=DECILES, random_state=0, **covariates, **parameters)
    fit_seconds = measure_seconds(model.fit, windows[0].history)
    return fit_seconds, np.mean(
        [
            measure_seconds(
                model.predict_quantiles, each.history, future=each.future if data.future_covariates else None
            )
            for each in windows
        ]
    )


def time_chronos(window, dtype):
    """Return the estimated time of the deciles for all series of `window`."""
    ids = window.history["unique_id"].drop_duplicates()
    sample = ids.sample(min(len(ids), MAX_SERIES_COUNT), random_state=0)
    history, future = (frame[frame["unique_id"].isin(sample)] for frame in (window.history, window.future))
    window = ForecastWindow(replace(window.data, frame=history), future)
    peer = Chronos2Peer(horizon=window.data.horizon, dtype=dtype)
    peer.fit_window(window, quantiles=True)
    return measure_seconds(peer.predict_window, window, quantiles=True) * len(ids) / len(sample)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory")
    parser.add_argument("--dtype", default="float32", help="bfloat16 is faster on a CPU that supports it")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    rows = {}
    for data in sorted(load_forecasting_suite(arguments.directory), key=lambda data: len(data.frame)):
        windows = [window for window, _ in iterate_windows(data, "test")]
        if not rows:  # a warm-up
            time_forecaster(data, windows, max_steps=5)
            time_chronos(windows[0], arguments.dtype)
        fit_seconds, forecast_seconds = time_forecaster(data, windows)
        peer_seconds = time_chronos(windows[len(windows) // 2], arguments.dtype)
        rows[data.name] = {
            "whole task": fit_seconds + len(windows) * forecast_seconds,
            "whole task, Chronos-2": len(windows) * peer_seconds,
            "one forecast": forecast_seconds,
            "one forecast, Chronos-2": peer_seconds,
        }
    table = pd.DataFrame(rows).T
    table.loc["geometric mean"] = np.exp(np.log(table).mean())
    for name in "whole task", "one forecast":
        table[f"{name}, ratio"] = table[name] / table[f"{name}, Chronos-2"]
    print(table.to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
