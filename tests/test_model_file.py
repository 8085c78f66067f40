"""The encoding of plain values, and what `load` does with damaged, edited and foreign files."""

import datetime
import enum
import io
import json
import pickle
import re
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
import safetensors
import safetensors.numpy
import torch
from dateutil import tz
from hypothesis import given
from hypothesis import strategies as st

from ltts import load
from ltts.persistence._codec import MAX_INLINE_ITEMS, DocumentDecoder, DocumentEncoder
from ltts.persistence._file import FORMAT_VERSION, compute_checksum
from ltts.persistence._format1 import FORMAT_1_BUILDERS
from ltts.persistence._values import BUILDERS

FORMAT_1_DIRECTORY = Path(__file__).parent / "saved/format1"


def copy_with_codec(value):
    encoder = DocumentEncoder()
    text = json.dumps(encoder.encode_value(value))
    tensors = safetensors.numpy.load(safetensors.numpy.save(encoder.tensors))
    return DocumentDecoder(tensors, BUILDERS).decode_value(json.loads(text))


HASHABLE_VALUES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(),
    st.binary(),
    st.dates(),
    st.times().map(lambda time: time.replace(fold=0)),
    st.uuids(),
    st.decimals(allow_nan=False),
)


@given(
    st.recursive(
        HASHABLE_VALUES,
        lambda items: st.lists(items) | st.tuples(items, items) | st.dictionaries(HASHABLE_VALUES, items),
        max_leaves=10,
    )
)
def test_codec_preserves_nested_values(value):
    assert repr(copy_with_codec(value)) == repr(value)


@pytest.mark.parametrize(
    "value",
    [
        list(range(MAX_INLINE_ITEMS + 1)),
        range(2, 9, 3),
        Path("checkpoints"),
        np.float32(0.1),
        np.str_("a"),
        pd.NA,
        pd.Timestamp("2024-01-01", tz="Asia/Tokyo"),
        pd.Period("2024Q1"),
        pd.Interval(0, 1.5),
        pd.offsets.Week(2, weekday=3),
        pd.offsets.CustomBusinessHour(start="08:00", weekmask="Sun Mon", holidays=["2024-01-01"]),
    ],
    ids=lambda value: type(value).__name__,
)
def test_codec_preserves_value_and_type(value):
    decoded = copy_with_codec(value)
    assert type(decoded) is type(value)
    assert decoded is value or decoded == value


def test_codec_stores_string_enum_as_its_value():
    assert copy_with_codec(enum.StrEnum("Color", ["red"]).red) == "red"


@pytest.mark.parametrize(
    "index",
    [
        pd.Index([2**62 + 1, None], dtype="Int64", name=("a", 1)),
        pd.Index(["a", None], dtype="string"),
        pd.Index([Decimal("1.10"), UUID(int=1), ("a", 1), datetime.date(2024, 1, 1), pd.NaT]),
        pd.Index(["a", "b"], dtype="large_string[pyarrow]"),
        pd.Index(["2024-01-01"], dtype="timestamp[s, tz=Asia/Tokyo][pyarrow]"),
        pd.CategoricalIndex(pd.cut([1, 5], 2)),
        pd.MultiIndex.from_product([["a"], pd.to_timedelta([1, 2], "h")], names=["store", None]),
    ],
    ids=lambda index: str(index.dtype),
)
def test_codec_preserves_index(index):
    pd.testing.assert_index_equal(copy_with_codec(index), index, exact=True)


@pytest.mark.parametrize(
    ("text", "offset_hours"),
    [
        (str(tz.tzoffset("x", 3600)), 1),
        (str(tz.tzoffset(None, -7200)), -2),
        (str(tz.UTC), 0),
        ("pytz.FixedOffset(-90)", -1.5),
        ("dateutil//usr/share/zoneinfo/Asia/Tokyo", 9),
        ("UTC+05:30", 5.5),
    ],
)
def test_format_1_time_zones_are_parsed(text, offset_hours):
    index = FORMAT_1_BUILDERS["index"]("datetime", [None], np.zeros(1, np.int64), "us", text)
    assert index[0].utcoffset() == datetime.timedelta(hours=offset_hours)


@pytest.mark.parametrize(
    ("items", "expected"),
    [(["a"], np.array(["a"], np.dtypes.StringDType())), (["3 seconds"], np.array([3], "m8[s]"))],
)
def test_format_1_labels_are_parsed(items, expected):
    np.testing.assert_array_equal(
        FORMAT_1_BUILDERS["array"](items, expected.dtype.str, [1]), expected, strict=True
    )


@pytest.fixture
def path(tmp_path):
    """A small pipeline in the current format."""
    load(FORMAT_1_DIRECTORY / "pipeline.ltts").save(tmp_path / "model.ltts")
    return tmp_path / "model.ltts"


def edit_header(path, key, pattern, replacement, update_checksum=True):
    with safetensors.safe_open(path, "numpy") as file:
        header = file.metadata()
    header[key], match_count = re.subn(pattern, replacement, header[key])
    assert match_count
    tensors = safetensors.numpy.load(path.read_bytes())
    if update_checksum and "checksum" in header:
        header["checksum"] = compute_checksum(header, tensors)
    safetensors.numpy.save_file(tensors, path, header)


@pytest.mark.parametrize("byte_count", [0, 5, 2000, -1])
def test_load_rejects_truncated_file(path, byte_count):
    path.write_bytes(path.read_bytes()[:byte_count])
    with pytest.raises(ValueError, match="truncated"):
        load(path)


def test_load_rejects_any_flipped_bit(path):
    content = path.read_bytes()
    for index in np.random.default_rng(0).integers(len(content), size=100):
        path.write_bytes(content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :])
        with pytest.raises(ValueError, match=re.escape(path.name)):
            load(path)


@pytest.mark.parametrize(
    ("key", "pattern", "replacement"), [("model", '"width": 4', '"width": 5'), ("ltts_format", ".+", "1")]
)
def test_checksum_covers_header(path, key, pattern, replacement):
    edit_header(path, key, pattern, replacement, update_checksum=False)
    with pytest.raises(ValueError, match="checksum"):
        load(path)


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r'("width", )4', r"\g<1>100000", "has shape"),
        (r'("n_support", )6', r"\g<1>10000000000", "has shape"),
        (r'("n_members", )1', r"\g<1>1000000000", "more modules"),
        (r'("n_scales", )3', r"\g<1>1000000000", "more modules"),
        ("<U6", "<U500000000", "too wide"),
    ],
)
def test_load_checks_sizes_before_allocating(path, pattern, replacement, message):
    path.write_bytes((FORMAT_1_DIRECTORY / "pipeline.ltts").read_bytes())
    edit_header(path, "model", pattern, replacement)
    with pytest.raises(ValueError, match=message):
        load(path)


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        ('"width": 4, ', "", r"missing fields \['width'\]"),
        ('"classes_"', '"__class__"', r"unknown fields \['__class__'\]"),
        ('"TimeLTConfig"', '"collections.OrderedDict"', "OrderedDict"),
        ("^.*$", "[]", "expected an estimator"),
    ],
)
def test_load_rejects_document_outside_schema(path, pattern, replacement, message):
    edit_header(path, "model", pattern, replacement)
    with pytest.raises(ValueError, match=f"damaged.*{message}"):
        load(path)


def test_load_rejects_newer_format(path):
    edit_header(path, "ltts_format", ".+", str(FORMAT_VERSION + 1))
    with pytest.raises(ValueError, match="Upgrade ltts"):
        load(path)


def test_load_rejects_foreign_files(path):
    torch.save({}, checkpoint := io.BytesIO())
    for content in pickle.dumps([]), checkpoint.getvalue(), safetensors.numpy.save({"w": np.ones(2)}):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a model saved by ltts"):
            load(path)
