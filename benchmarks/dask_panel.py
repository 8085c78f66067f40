"""Fit and forecast a synthetic panel in Parquet files, on a local Dask cluster of two workers with 2 GB each.

Usage: python benchmarks/dask_panel.py [series_count], which is a million by default.
"""

import resource
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client

from ltts import ATMForecaster

ROW_COUNT, HORIZON, SERIES_PER_FILE = 100, 14, 10_000


def make_daily_sales(ids):
    """Return series with their own level, trend and strength of a weekly pattern."""
    rng, days = np.random.default_rng(ids[0]), np.arange(ROW_COUNT)
    levels, slopes, amplitudes = rng.normal([3, 0, 0.3], [1, 0.002, 0.1], (len(ids), 3)).T[:, :, None]
    means = np.exp(levels + slopes * days + amplitudes * np.sin(2 * np.pi * days / 7))
    dates = pd.date_range("2024-01-01", periods=ROW_COUNT)
    frame = pd.MultiIndex.from_product([ids, dates], names=["unique_id", "ds"]).to_frame(index=False)
    return frame.assign(y=rng.poisson(means).ravel().astype(float))


def get_process_usage():
    """Return this process's CPU seconds and its peak resident memory in MB (on Linux)."""
    return time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


@contextmanager
def report_usage(name, client):
    def get_usages():
        return time.perf_counter(), get_process_usage(), client.run(get_process_usage)

    start, (start_cpu, _), start_workers = get_usages()
    yield
    end, (end_cpu, peak_mb), workers = get_usages()
    if workers.keys() != start_workers.keys():
        raise RuntimeError(f"A worker was restarted during {name}, probably at its memory limit.")
    worker_cpu = sum(workers[address][0] - start_workers[address][0] for address in workers)
    print(
        f"{name}: {end - start:.0f} s; CPU {worker_cpu:.0f} s in workers and {end_cpu - start_cpu:.0f} s in "
        f"the client; peak so far {max(peak for _, peak in workers.values()):,.0f} MB in a worker and "
        f"{peak_mb:,.0f} MB in the client",
        flush=True,
    )


def run_benchmark(series_count, directory, client):
    (directory / "sales").mkdir()
    for start in range(0, series_count, SERIES_PER_FILE):
        ids = np.arange(start, min(start + SERIES_PER_FILE, series_count))
        make_daily_sales(ids).to_parquet(directory / "sales" / f"{start}.parquet")
    sales = dd.read_parquet(directory / "sales")
    with report_usage("fit", client):
        model = ATMForecaster(HORIZON, random_state=0).fit(sales)
    print(f"component_weights_={model.component_weights_}, lookback_={model.lookback_}", flush=True)
    with report_usage("predict", client):
        model.predict().to_parquet(directory / "forecasts")
    forecasts = pd.read_parquet(directory / "forecasts")
    assert forecasts["y"].count() == series_count * HORIZON
    expected = model.predict(make_daily_sales(ids)).set_index(["unique_id", "ds"])["y"]
    actual = forecasts[forecasts["unique_id"] >= ids[0]].set_index(["unique_id", "ds"])["y"]
    print(
        f"Largest relative difference from pandas in the last file: {(actual / expected - 1).abs().max():.1g}"
    )


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        Client(n_workers=2, threads_per_worker=1, memory_limit="2GB", dashboard_address=None) as client,
    ):
        run_benchmark(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000, Path(temporary_directory), client)
