"""The pandas frames that make up a Dask DataFrame: the series of their rows, and the end of the panel."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ltts._data.series import LongFormatSeries, Schema
from ltts._data.series.dates import parse_timestamps
from ltts._data.series.key_columns import KeyFormat, select_keys


@dataclass(frozen=True, eq=False)
class SeriesHasher:
    """Maps each row to a hash of its series id, which is the same in every partition and process."""

    key_format: KeyFormat
    covariates: Collection[Hashable]

    def select_keys(self, frame: pd.DataFrame) -> list[pd.Index]:
        """Return the ids of `frame`, followed by its timestamps."""
        if frame.index.nlevels > 1:
            raise ValueError("Dask does not support a MultiIndex. Call reset_index() on the frame.")
        labels = select_keys(frame, self.key_format, self.covariates)[0]
        if len(labels) < 2:
            raise ValueError(
                "A Dask DataFrame and its future need a column of series ids, but the columns are "
                f"{frame.columns.tolist()}. Set id_column or, for a single series, pass X.compute()."
            )
        return labels

    def hash_rows(self, frame: pd.DataFrame) -> np.ndarray:
        """Return one uint64 for each row."""
        hashes = np.zeros(len(frame), np.uint64)
        for ids in self.select_keys(frame)[:-1] if len(frame) else []:
            codes, unique_ids = pd.factorize(ids, use_na_sentinel=False)
            hashes = pd.util.hash_array(hashes + _hash_ids(unique_ids)[codes])
        return hashes


def _hash_ids(ids: pd.Index) -> np.ndarray:
    """Hash ids so that those which the readers match or reject as variants are equal, as 7 and " 007"."""
    if ids.dtype.kind in "iuf":
        return pd.util.hash_array(ids.to_numpy(np.float64, na_value=np.nan))
    texts = pd.Index(ids.tolist()).astype(str).str.strip().str.normalize("NFKC")
    numbers = pd.to_numeric(texts.to_numpy(object), errors="coerce").astype(np.float64)
    text_hashes = pd.util.hash_array(texts.to_numpy(object), categorize=False)
    return np.where(np.isnan(numbers), text_hashes, pd.util.hash_array(numbers))


@dataclass(frozen=True, eq=False)
class Partition:
    """Whole series from a larger panel, which a forecaster's methods take as `X`."""

    frame: pd.DataFrame
    panel_timestamps: pd.Series | None  # the distinct timestamps of all partitions, if they are needed

    def read(self, schema: Schema) -> LongFormatSeries:
        """Return what `schema.read` gives for these series as part of the whole panel."""
        table = schema.read_given_rows(self.frame)
        if table.frequency.kind != schema.frequency.kind:  # each partition would infer its own frequency
            raise ValueError(
                f"The Dask DataFrame has timestamps of the kind {table.frequency.kind!r}, but fit had "
                f"{schema.frequency.kind!r}. Fit on a frame with the same kind of timestamps."
            )
        if self.panel_timestamps is not None:
            timestamps = parse_timestamps(pd.Index(self.panel_timestamps), schema.key_format.date_format)
            table = replace(table, panel_end=table.frequency.encode_timestamps(timestamps).max())
        return schema.complete_rows(table)
