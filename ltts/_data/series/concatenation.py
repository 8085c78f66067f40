"""Concatenation of series with later rows: new observations, and validation and test blocks."""

from dataclasses import replace

import numpy as np

from ltts._data.series.frequency_inference import check_aligned, check_regular
from ltts._data.series.ids import check_distinct_ids, convert_ids, find_known_ids
from ltts._data.series.long_format import LongFormatSeries, sort_rows
from ltts._data.series.mistyped_timestamps import check_timestamps_continue


def append_rows(context: LongFormatSeries, new: LongFormatSeries, max_gap: int | None) -> LongFormatSeries:
    """Return `context` merged with `new`. Unless `max_gap` is None, reject mistyped timestamps."""
    has_timestamps = not lacks_timestamps(new, context)
    new = align_to_previous(new, context)
    if has_timestamps and context.frequency.kind == "integer":
        _check_index_continues(context, new)
    if max_gap is not None:
        check_timestamps_continue(context, new, max_gap)
    return merge_rows(context, new)


def join_validation(training: LongFormatSeries, validation: LongFormatSeries) -> LongFormatSeries:
    """Return `training` followed by `validation`, which must start after it."""
    validation = align_to_previous(validation, training)
    is_known = find_known_ids(validation.keys, training.keys)
    is_overlapping = is_known & ~_find_following_series(validation, training)
    if is_overlapping.any():
        series = is_overlapping.argmax()
        raise ValueError(
            f"X_val starts at {validation.format_row(series, validation.first_times[series])}, which is not "
            "after the end of X; expected rows that continue X."
        )
    joined = merge_rows(training, validation)
    check_regular(joined.frequency, joined.times, joined.series, joined.input_format.times)
    return joined


def prepend_context(
    block: LongFormatSeries, context: LongFormatSeries
) -> tuple[LongFormatSeries, np.ndarray]:
    """Prepend `context` to the series of `block` that follow it. Also return the blocks' start steps."""
    if not can_match_series(block, context):
        return block, np.zeros(len(block.keys), np.int64)
    block = align_to_previous(block, context)
    is_continued = find_known_ids(context.keys, block.keys[_find_following_series(block, context)])
    joined = merge_rows(context.select_series(is_continued), block)
    return joined, joined.get_positions(slice(None), block.first_times[block.keys.get_indexer(joined.keys)])


def pad_series(table: LongFormatSeries, step_counts: np.ndarray) -> LongFormatSeries:
    """Extend each series by its number of missing steps in `step_counts`."""
    if not (series := np.flatnonzero(step_counts)).size:
        return table
    times = (table.last_times + step_counts * table.frequency.step)[series]
    data = np.full((len(series), table.data.shape[1]), np.nan)
    return merge_rows(table, replace(table, series=series, times=times, data=data))


def can_match_series(new: LongFormatSeries, old: LongFormatSeries) -> bool:
    """Return whether the series can be matched, by id or otherwise by position."""
    if "frame" in (new.input_format.panel, old.input_format.panel):
        return new.input_format.panel == old.input_format.panel and new.keys.nlevels == old.keys.nlevels
    return len(new.keys) == len(old.keys)


def lacks_timestamps(new: LongFormatSeries, old: LongFormatSeries) -> bool:
    """Return whether `new` has no timestamps comparable to those of `old`."""
    kinds = new.frequency.kind, old.frequency.kind
    return "position" in kinds or (kinds[0] == "integer" and kinds[1] != "integer")


def align_to_previous(
    new: LongFormatSeries, old: LongFormatSeries, steps: np.ndarray | None = None
) -> LongFormatSeries:
    """Return `new` in the id types and the ticks of `old`.

    Rows without timestamps follow `old` directly or at the step indices `steps`, of shape (series, rows).
    """
    if not can_match_series(new, old):
        raise ValueError(
            f"The new rows have {len(new.keys)} series, but the preceding rows have {len(old.keys)}. Pass "
            "the same number of series in the same order, or frames with the same id columns."
        )
    frequency, times, keys = old.frequency, new.times, convert_ids(new.keys, old.keys)
    if lacks_timestamps(new, old):
        old_indices, positions = old.keys.get_indexer(keys)[new.series], new.get_positions(new.series, times)
        ends = np.where(old_indices >= 0, old.last_times[old_indices], old.last_times.max())
        times = ends + ((positions if steps is None else steps[old_indices, positions]) + 1) * frequency.step
    elif (new.frequency.calendar, new.frequency.step) != (frequency.calendar, frequency.step):
        raise ValueError(
            f"Timestamps such as {new.format_row(0, times[0])} cannot continue those up to "
            f"{old.format_row(0, old.last_times[0])}; expected a frequency of {frequency}."
        )
    return replace(new, input_format=old.input_format, frequency=frequency, keys=keys, times=times)


def merge_rows(old: LongFormatSeries, new: LongFormatSeries) -> LongFormatSeries:
    """Return the union of the rows. At a common timestamp, each value of `new` that is not NaN is used."""
    keys = old.keys
    if not find_known_ids(new.keys, keys).all():
        keys = keys.union(new.keys).set_names(keys.names)
        check_distinct_ids(keys)
    old_indices, new_indices = keys.get_indexer(old.keys), keys.get_indexer(new.keys)
    static = np.full((len(keys), old.static.shape[1]), np.nan)
    static[old_indices] = old.static
    static[new_indices] = _fill_nan(new.static, static[new_indices])
    series = np.concatenate([new_indices[new.series], old_indices[old.series]])
    times, data = np.concatenate([new.times, old.times]), np.concatenate([new.data, old.data])
    order, is_duplicate = sort_rows(series, times)
    new_rows, old_rows = order[np.flatnonzero(is_duplicate) - 1], order[is_duplicate]
    data[new_rows] = _fill_nan(data[new_rows], data[old_rows])
    merged = replace(old, keys=keys, series=series, times=times, data=data, static=static)
    merged = merged.take_rows(order[~is_duplicate])
    check_aligned(merged.frequency, merged.times, merged.series, merged.input_format.times)
    return merged


def _fill_nan(values: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), fallback, values)


def _find_following_series(new: LongFormatSeries, old: LongFormatSeries) -> np.ndarray:
    """Return a mask of the series of `new` that start after the end of the same series in `old`."""
    old_indices = old.keys.get_indexer(new.keys)
    return (old_indices >= 0) & (new.first_times > old.last_times[old_indices])


def _check_index_continues(context: LongFormatSeries, new: LongFormatSeries) -> None:
    """Raise ValueError if an integer index restarts at 0, unless the rows repeat the stored history."""
    indices = context.keys.get_indexer(new.keys)
    is_restarted = (indices >= 0) & (new.first_times == 0) & (context.last_times[indices] > 0)
    if not is_restarted.any():
        return
    new = new.take_rows(is_restarted[new.series])
    rows = context.find_rows(indices[new.series], new.times)
    agrees = np.isclose(new.data[rows >= 0, 0], context.data[rows[rows >= 0], 0], equal_nan=True)
    if not len(agrees) or agrees.mean() < 0.9:
        raise ValueError(
            f"The index of X_new restarts at 0, but the stored rows end at {context.last_times.max()}; "
            "expected an index that continues them, or an array."
        )
