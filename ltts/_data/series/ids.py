"""Series ids: their factorization, and their conversion to the types of earlier ids."""

import unicodedata

import numpy as np
import pandas as pd


def factorize_ids(ids: list[pd.Index]) -> tuple[np.ndarray, pd.Index]:
    """Return each row's series index and the sorted unique ids, given one index per id column."""
    series, keys = pd.factorize(ids[0], sort=True)
    keys = keys.rename(ids[0].name)
    for level in ids[1:]:
        codes, unique_ids = pd.factorize(level, sort=True)
        _, first_rows, series = np.unique(
            series * len(unique_ids) + codes, return_index=True, return_inverse=True
        )
    if len(ids) > 1:
        keys = pd.MultiIndex.from_arrays([level[first_rows] for level in ids])
    check_distinct_ids(keys)
    return series, keys


def check_distinct_ids(keys: pd.Index) -> None:
    """Raise ValueError if two string ids differ only in surrounding whitespace or Unicode normalization."""
    for level in keys.levels if isinstance(keys, pd.MultiIndex) else [keys]:
        if len(level) > 1 and level.inferred_type == "string":
            normalized = pd.Index(
                [unicodedata.normalize("NFKC", key.strip()) for key in level.tolist()], object
            )
            if normalized.has_duplicates:
                duplicates = level[normalized == normalized[normalized.duplicated()][0]].tolist()
                raise ValueError(
                    f"The ids {duplicates!a} differ only in spaces or encoding; expected identical strings."
                )


def find_known_ids(keys: pd.Index, known_keys: pd.Index) -> np.ndarray:
    """Return a mask of the `keys` that are in `known_keys`. For Arrow strings, `isin` is much slower."""
    return known_keys.get_indexer(keys) >= 0


def convert_ids(keys: pd.Index, reference: pd.Index) -> pd.Index:
    """Convert `keys` to the types of `reference`, so that 7, 7.0 and "007" identify the same series."""
    if keys.equals(reference):
        return reference
    levels = [
        _convert_level(keys.get_level_values(level), reference.get_level_values(level))
        for level in range(keys.nlevels)
    ]
    converted = pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0]
    if converted.has_duplicates:
        raise ValueError(f"Several ids denote the series {converted[converted.duplicated()][0]!r}.")
    return converted.set_names(reference.names)


def _convert_level(ids: pd.Index, reference: pd.Index) -> pd.Index:
    ids, reference = (pd.Index(np.asarray(index)).infer_objects() for index in (ids, reference.unique()))
    if reference.dtype.kind in "iuf":
        numbers = pd.to_numeric(ids, errors="coerce")
        if numbers.hasnans:
            raise ValueError(f"The id {ids[numbers.isna()][0]!r} is not a number, unlike the earlier ids.")
        return _downcast_to_integers(numbers) if reference.dtype.kind != "f" else numbers
    if reference.inferred_type == "string" and ids.dtype.kind in "iuf":
        ids, numbers = _downcast_to_integers(ids), pd.to_numeric(reference, errors="coerce")
        lookup = pd.Series(reference, numbers)[numbers.isin(ids)]
        if lookup.index.has_duplicates:
            ambiguous = lookup[lookup.index.duplicated(keep=False)].tolist()
            raise ValueError(f"A numeric id matches several of {ambiguous}. Read the id column as strings.")
        return pd.Index(np.where(ids.isin(lookup.index), lookup.reindex(ids), ids.astype(str)))
    return ids


def _downcast_to_integers(numbers: pd.Index) -> pd.Index:
    is_integral = numbers.dtype.kind == "f" and (numbers % 1 == 0).all()
    return numbers.astype(np.int64) if is_integral else numbers
