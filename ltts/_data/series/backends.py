"""Conversion of polars and pyarrow series to pandas and back, preserving time and category types."""

from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import pandas as pd
from narwhals.dependencies import is_dask_dataframe

from ltts._data.cases import frames


@dataclass(frozen=True)
class Backend:
    """The data frame library of an input that is not pandas."""

    name: Any  # "polars" or "pyarrow"
    has_date_dtype: bool = False  # pandas represents dates as timestamps

    def convert_from_pandas(self, result: pd.DataFrame | pd.Series) -> Any:
        """Return `result`, without its index, as a frame or a series of this library."""
        frame, casts = pd.DataFrame(result).rename(columns=str), []
        for name in frame.select_dtypes(["datetime", "datetimetz"]):
            times = pd.DatetimeIndex(frame[name])
            times = times.as_unit("ms") if times.unit == "s" else times  # polars has no seconds
            frame[name] = times.asi8
            column = nw.col(name).cast(nw.Datetime(times.unit, times.tz and str(times.tz)))
            casts.append(column.cast(nw.Date()) if self.has_date_dtype else column)
        for name in frame.select_dtypes("category"):
            dtype = frame[name].dtype
            is_enum = dtype.ordered and self.name == "polars"
            casts.append(nw.col(name).cast(nw.Enum(dtype.categories) if is_enum else nw.Categorical()))
        reference = nw.from_dict({}, backend=self.name).to_native()
        converted = nw.from_native(frames.convert_from_pandas(frame, reference)).with_columns(casts)
        if isinstance(result, pd.Series):
            return converted[:, 0].alias(str(result.name or "")).to_native()
        return converted.to_native()


def convert_to_pandas(item: Any) -> tuple[Any, Backend | None]:
    """Return a frame or series of another library as pandas, with its backend, and anything else as it is."""
    if isinstance(item, pd.DataFrame | pd.Series) or type(item).__module__ in ("numpy", "builtins"):
        return item, None
    if is_dask_dataframe(item):
        raise TypeError(
            "Got a Dask DataFrame, which only fit, predict, predict_quantiles, explain and make_future_frame "
            "of ATMForecaster take, as X and with it as future. Select the series that you need, and pass "
            "the result of compute()."
        )
    source = nw.from_native(item, allow_series=True, pass_through=True)
    if isinstance(source, nw.Series):
        return pd.Series(source.to_numpy(), name=source.name), Backend(source.implementation.value)
    if isinstance(source, nw.LazyFrame):
        source = source.collect()
    if not isinstance(source, nw.DataFrame):
        return item, None
    frame = frames.convert_to_pandas(source.to_native())
    for name, dtype in source.schema.items():
        if isinstance(dtype, nw.Datetime) and dtype.time_zone:  # to_numpy returns naive UTC
            frame[name] = frame[name].dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
        elif isinstance(dtype, nw.Enum):
            frame[name] = pd.Categorical(frame[name], dtype.categories, ordered=True)
        elif isinstance(dtype, nw.Categorical) and pd.api.types.infer_dtype(frame[name]) == "string":
            frame[name] = pd.Categorical(frame[name])
    return frame, Backend(source.implementation.value, nw.Date() in source.schema.dtypes())
