"""A forecaster's method as a lazy operation on a Dask DataFrame.

The rows are shuffled by series id, since Dask cannot tell without computing whether a series is in one
partition. The same shuffle gives each partition its rows of `future`.
"""

import copy
import pickle
from collections.abc import Collection, Hashable
from contextlib import suppress
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.utils import clear_known_categories, make_meta, meta_nonempty

from ltts._data.series.backends import convert_to_pandas
from ltts._data.series.request import check_future_ids
from ltts.forecasting._dask.partitions import Partition, SeriesHasher
from ltts.forecasting._dask.task_settings import TASK_SETTINGS

_HASH_COLUMN = "_ltts_series_hash"


def map_method(model: Any, method_name: str, X: dd.DataFrame, future: Any = None, **options: Any) -> Any:
    """Return `model.method_name(X, future=future, **options)` as a Dask DataFrame, without computing it."""
    schema = model.schema_
    hasher = SeriesHasher(schema.key_format, schema.columns.names)
    probe, X = _make_probe(model, hasher, X), _drop_unused_columns(X, hasher, schema.columns.names)
    meta = _compute_meta(model, method_name, probe, future is not None, options)
    timestamps = None
    if future is not None or schema.has_zero_rows:
        name = hasher.select_keys(probe)[-1].name
        timestamps = (X[name] if name in X.columns else X.index.to_series()).dropna()
        timestamps = timestamps.drop_duplicates(split_out=1)
    if future is not None:
        future = _drop_unused_columns(_convert_to_dask(future), hasher, schema.columns.future_names)
        future = _shuffle_by_series(future, hasher, X.npartitions)
    return _shuffle_by_series(X, hasher, X.npartitions).map_partitions(
        _apply_method,
        future,
        timestamps,
        _make_model_task(model),
        method_name,
        options,
        meta,
        meta=meta,
        enforce_metadata=False,
        token=method_name,
    )


def _convert_to_dask(future: Any) -> dd.DataFrame:
    if isinstance(future, dd.DataFrame):
        return future
    frame = convert_to_pandas(future)[0]
    if not isinstance(frame, pd.DataFrame | pd.Series):
        raise TypeError(f"future is a {type(future).__name__}; expected a frame, as X is a Dask DataFrame.")
    frame = frame.reset_index() if frame.index.nlevels > 1 else pd.DataFrame(frame)
    with dask.config.set({"dataframe.convert-string": False}):  # it would turn any object into text
        return dd.from_pandas(frame, chunksize=1_000_000, sort=False)


def _make_example_row(frame: dd.DataFrame) -> pd.DataFrame:
    return meta_nonempty(make_meta(frame)).iloc[:1]


def _drop_unused_columns(frame: dd.DataFrame, hasher: SeriesHasher, names: Collection[Hashable]) -> Any:
    """Return the key columns and `names`, if `frame` has them all. Dask then reads and moves only those."""
    kept = {*names, *(labels.name for labels in hasher.select_keys(_make_example_row(frame)))}
    return frame[[name for name in frame.columns if name in kept]] if {*names} <= {*frame.columns} else frame


def _shuffle_by_series(frame: dd.DataFrame, hasher: SeriesHasher, partition_count: int) -> Any:
    hashed = frame.map_partitions(_add_hashes, hasher, meta=_add_hashes(make_meta(frame), hasher))
    return hashed.shuffle(_HASH_COLUMN, npartitions=partition_count)


def _add_hashes(frame: pd.DataFrame, hasher: SeriesHasher) -> pd.DataFrame:
    frame = frame.dropna(how="all")
    return frame.assign(**{_HASH_COLUMN: hasher.hash_rows(frame).astype(np.uint32)})


def _make_probe(model: Any, hasher: SeriesHasher, X: dd.DataFrame) -> pd.DataFrame:
    """Return one row with the columns and the key dtypes of `X`, a timestamp from `fit`, and no values."""
    probe, sample = _make_example_row(X), model.training_sample_
    labels = hasher.select_keys(probe)
    probe[probe.columns.difference([each.name for each in labels], sort=False)] = np.nan
    times = sample.decode_timestamps(sample.last_times[:1]).rename(labels[-1].name)
    if labels[-1].dtype.kind in "mM":
        with suppress(TypeError):  # a time zone on one side only, which the partitions report
            times = times.astype(labels[-1].dtype)
    if times.name not in probe.columns:
        return probe.set_axis(times)
    probe[times.name] = times
    return probe


def _compute_meta(
    model: Any, method_name: str, probe: pd.DataFrame, has_future: bool, options: dict[str, Any]
) -> pd.DataFrame:
    """Return an empty result. Computing it also checks the columns and `options` before any task runs."""
    model = copy.copy(model).set_params(handle_unknown="ignore")
    if has_future:
        future = model.make_future_frame(probe)
        future[model.schema_.columns.future_names] = np.nan
        options = options | {"future": future}
    result = getattr(model, method_name)(probe, **options).iloc[:0]
    return clear_known_categories(result)


def _make_model_task(model: Any) -> Any:
    """Return a snapshot of `model` as one task, whose result a worker fetches once for all its partitions.

    Unlike scattered data, the scheduler can restore it after the loss of a worker.
    """
    model = copy.copy(model)
    model.training_sample_ = model.naive_errors_ = None
    if model.context_ is not None:  # only its ids are read
        model.context_ = model.context_.take_rows(model.context_.offsets[:-1])
    return dask.delayed(pickle.loads)(pickle.dumps(model))


def _apply_method(
    frame: pd.DataFrame,
    future: pd.DataFrame | None,
    timestamps: pd.Series | None,
    model: Any,
    method_name: str,
    options: dict[str, Any],
    empty_result: pd.DataFrame,
) -> pd.DataFrame:
    frame = frame.drop(columns=_HASH_COLUMN)
    if future is not None:
        future = future.drop(columns=_HASH_COLUMN)
        if frame.empty and len(future) and model.handle_unknown == "error":
            keys = model.schema_.read_future(future).keys
            check_future_ids(keys, keys[:0], None if model.context_ is None else model.context_.keys)
        # The history stands in for an empty frame, which is invalid: it has no row to forecast either.
        options = options | {"future": future if len(future) else frame}
    if frame.empty:
        return empty_result
    with TASK_SETTINGS.apply():
        return getattr(model, method_name)(Partition(frame, timestamps), **options)
