"""A bounded sample of whole series from a Dask DataFrame: those whose ids have the smallest hashes.

The sample depends neither on the partitions nor on the order of the rows.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ltts.forecasting._dask.partitions import SeriesHasher

MAX_SAMPLE_SERIES = 10_000
MAX_SAMPLE_VALUES = 10_000_000  # rows times columns


class PartitionSummary(NamedTuple):
    row_counts: pd.Series  # by hash, for the series with the smallest hashes
    categories: dict[Hashable, list[Any]]  # the distinct values of each covariate that is not numeric


def sample_series(X: Any, hasher: SeriesHasher) -> pd.DataFrame:
    """Return all rows of the sampled series, which are at least one. This reads `X` twice.

    Text covariates become categorical with the categories of all of `X`, so that none is unknown later.
    """
    summaries = X.map_partitions(_summarize_partition, hasher, meta=(None, object)).compute().tolist()
    row_counts = pd.concat([summary.row_counts for summary in summaries]).groupby(level=0).sum()
    if row_counts.empty:
        raise ValueError("The Dask DataFrame is empty; expected at least one row.")
    value_counts = row_counts.to_numpy()[:MAX_SAMPLE_SERIES].cumsum() * len(X.columns)
    max_hash = row_counts.index[np.count_nonzero(value_counts[1:] <= MAX_SAMPLE_VALUES)]
    sample = X.map_partitions(_select_rows, hasher, max_hash, meta=X).compute()
    for name in {name for summary in summaries for name in summary.categories}:
        values = pd.Index([value for summary in summaries for value in summary.categories.get(name, [])])
        sample[name] = pd.Categorical(sample[name].astype(object), sorted(values.unique(), key=str))
    return sample


def _summarize_partition(frame: pd.DataFrame, hasher: SeriesHasher) -> pd.Series:
    row_counts = pd.Series(hasher.hash_rows(frame)).value_counts().sort_index().iloc[:MAX_SAMPLE_SERIES]
    categories = {
        name: (column.cat.categories if column.dtype == "category" else column.dropna().unique()).tolist()
        for name, column in frame.items()
        if name in hasher.covariates and column.dropna().infer_objects().dtype.kind not in "fiubmM"
    }
    return pd.Series([PartitionSummary(row_counts, categories)], dtype=object)


def _select_rows(frame: pd.DataFrame, hasher: SeriesHasher, max_hash: np.uint64) -> pd.DataFrame:
    return frame[hasher.hash_rows(frame) <= np.uint64(max_hash)]
