"""Alignment of per-case values, such as labels, groups and weights, with the cases in X."""

from typing import Any

import pandas as pd

from ltts._data.cases.frames import check_case_order, factorize_case_ids, is_long_format


def align_with_cases(values: Any, X: Any, name: str) -> Any:
    """Return the argument `name` in the order of the cases in `X`, which may have several rows per case."""
    if values is None or not is_long_format(X):
        return align_with_rows(values, X, name, "X")
    if (aligned := _align_by_index(values, factorize_case_ids(X.index)[1], name, "X")) is not None:
        return aligned
    check_case_order(X.index)
    return values


def align_with_rows(values: Any, reference: Any, name: str, reference_name: str) -> Any:
    """Return the argument `name` in the row order of `reference`.

    If both are pandas objects with the same index labels, `values` is reordered by its index. Otherwise it is
    matched by position, unless the two indexes contradict that.
    """
    if not isinstance(reference, pd.DataFrame | pd.Series):
        return values
    aligned = _align_by_index(values, reference.index, name, reference_name)
    return values if aligned is None else aligned


def _align_by_index(values: Any, case_ids: pd.Index, name: str, reference_name: str) -> Any:
    """Return `values` in the order of `case_ids`, or None if it has no index that identifies the cases."""
    if not isinstance(values, pd.DataFrame | pd.Series) or len(values) != len(case_ids):
        return None
    if (index := values.index).equals(case_ids):
        return values
    is_shared = case_ids.to_flat_index().isin(index.to_flat_index())
    is_permutation = is_shared.all() and case_ids.is_unique
    # A default index may be the case ids, or the result of reset_index() or of wrapping an array.
    has_default_index = _is_default_index(index) or _is_default_index(case_ids)
    if is_permutation and not has_default_index:
        return values.iloc[index.get_indexer(case_ids)]
    # Splitting X and a default-indexed y gives integer indexes that overlap by chance and are sorted alike.
    is_split_default_index = (
        index.dtype.kind == case_ids.dtype.kind == "i"
        and index.is_monotonic_increasing == case_ids.is_monotonic_increasing
    )
    if is_permutation or (is_shared.any() and not has_default_index and not is_split_default_index):
        raise ValueError(
            f"The index of {name} differs in order or content from that of {reference_name}, so their "
            f"pairing is ambiguous. Reorder {name} with .loc to pair them by index, or pass "
            f"{name}.to_numpy() to pair them by position."
        )
    return None


def _is_default_index(index: pd.Index) -> bool:
    return isinstance(index, pd.RangeIndex) and (index.start, index.step) == (0, 1)
