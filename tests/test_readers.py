"""`read_cases` and `read_series` return the right values, or raise an error that names the cause."""

import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ltts import ATMForecaster
from ltts.datasets import read_cases, read_series

TS_HEADER = "@problemName Toy\n@timeStamps false\n@univariate false\n@classLabel true Walk RUN\n@data\n"


@pytest.fixture(scope="module")
def write_file(tmp_path_factory):
    directory = tmp_path_factory.mktemp("files")

    def write_file(content, name="data.csv"):
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return directory / name

    return write_file


@pytest.mark.parametrize(
    "content",
    [
        "10,1.5,2,3\n2,4,NaN,6\n",
        "10\t1.5\t2\t3\r\n2\t4\t\t6\r\n",
        "  1.0000000e+01   1.5  2  3\n  2.0000000e+00   4  NaN  6\n",
        "My recordings;;;\n\n10;1,5;2;3\n;;;\n2;4;?;6\n",
        "Exported,today\nt0,t1,t2, Label \n1.5,2,3,10\n4,,6,2\n",
        ",0,1,2,y\n0,1.5,2,3,10\n1,4,,6,2\n",
        "Year,2024\n10,1.5,2,3\n2,4,NaN,6\n",
        "# t0 t1 t2 label\n1.5 2 3 10\n4 nan 6 2\n",
        "# recorded in May\n10,1.5,2,3\n2,4,NaN,6\n",
        "case_id,SubjectID,class,t0,t1,t2\n1,7,10,1.5,2,3\n2,7,2,4,,6\n",
        "label,0.0,0.25,0.5\n10,1.5,2,3\n2,4,,6\n",
        "lag3,lag2,lag1,target\n1.5,2,3,10\n4,,6,2\n",
        "t2,t0,t1,label\n3,1.5,2,10\n6,4,,2\n",
        "t100,t20,t30,label\n3,1.5,2,10\n6,4,,2\n",
        "x,y,z,target\n1.5,2,3,10\n4,,6,2\n",
        "10\t1.5\t2\t3\n2\t4\t\t6\n".encode("utf-16"),
        "10,1.5,2,3\n2,4,NaN,6\n".encode("utf-8-sig"),
    ],
)
def test_case_file_variants_give_the_same_result(write_file, content):
    X, y = read_cases(write_file(content))
    np.testing.assert_array_equal(X, [[[1.5, 2, 3]], [[4, np.nan, 6]]])
    assert y.tolist() == [10, 2]


@pytest.mark.parametrize("first_row", ["0,5", "walk,5,NaN"])
def test_short_first_case_is_not_a_title(write_file, first_row):
    X, _ = read_cases(write_file(first_row + "\n1,0.5,0.2,0.3\n1,0.7,0.1,0.4\n"))
    np.testing.assert_array_equal(X[0, 0], [5, np.nan, np.nan])


def test_short_first_row_above_text_labels_is_a_case_or_needs_has_header(write_file):
    rows = "a,0.5,0.2,0.3\nb,0.7,0.1,0.4\n"
    assert read_cases(write_file("a,5\n" + rows))[1].tolist() == ["a", "a", "b"]
    path = write_file("c,5\n" + rows)
    with pytest.raises(ValueError, match=r"line 1 .*has_header"):
        read_cases(path)
    assert read_cases(path, has_header=False)[1].tolist() == ["c", "a", "b"]
    assert read_cases(path, has_header=True)[1].tolist() == ["a", "b"]


def test_row_numbers_are_not_a_time_step(write_file):
    X, _ = read_cases(write_file("No,jan,feb,label\n1,5,6,a\n2,7,8,b\n\n3,9,4,a\n"))
    assert X[:, 0].tolist() == [[5, 6], [7, 8], [9, 4]]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["target", "None", "Lüvé", "class"], ["target", "None", "Lüvé", "class"]),
        (["007", "07", "7"], ["007", "07", "7"]),
        (["01", "2E+00", "1.2e+01"], [1, 2, 12]),
        (["1", "1.0", "-1"], [1, 1, -1]),
        (["1E3", "1000", "5"], ["1E3", "1000", "5"]),
        (["9007199254740993", "9007199254740992"], ["9007199254740993", "9007199254740992"]),
        (["0.5", "0.5", "1.5", "1.5"], ["0.5", "0.5", "1.5", "1.5"]),
    ],
)
def test_distinct_labels_stay_distinct(write_file, labels, expected):
    content = gzip.compress("".join(f"{label},5,2\n" for label in labels).encode())
    assert read_cases(write_file(content, "data.csv.gz"))[1].tolist() == expected


@pytest.mark.parametrize(
    ("content", "message", "options", "expected_labels"),
    [
        ("0.25,3,7\n0.75,4,8\n", "continuous.*label_column", {"label_column": -1}, [7, 8]),
        ("x,y,kind\n0.25,3,7\n0.75,4,8\n", "label_column", {"label_column": "Kind"}, [7, 8]),
        ("a,y,kind\n0.25,3.5,7\n0.75,4.5,8\n", "label_column", {"label_column": 2}, [7, 8]),
        ("kind,1,2,3,4\n7,0.25,3,5,7\n8,0.75,4,5,8\n", "has_header", {"label_column": "kind"}, [7, 8]),
        (
            "1,2,3,4,5\n0.25,3,5,7,7\n0.75,4,5,8,8\n",
            "has_header",
            {"has_header": True, "label_column": 4},
            [7, 8],
        ),
        (
            "kind,400,402.5,405,407.5\n7,0.25,3,5,7\n8,0.75,4,5,8\n",
            "has_header",
            {"label_column": "kind"},
            [7, 8],
        ),
        (
            "0,1,2,3\n7,0.25,3,5.5\n8,0.75,4,5.5\n",
            "has_header",
            {"has_header": True, "label_column": 0},
            [7, 8],
        ),
        ("t0,t1,activity\n0.25,3,7\n0.75,4,8\n", "label_column", {"label_column": "activity"}, [7, 8]),
        ("label,t0,t1,notes\n7,0.25,3,ok\n8,0.75,4,\n", "ignore_columns", {"ignore_columns": -1}, [7, 8]),
        ("t0,class,target\n0.25,3,7\n0.75,4,8\n", "label_column", {"label_column": "target"}, [7, 8]),
        ("age,t0,t1,label\n60,0.25,3,7\n70,0.75,4,8\n", "ignore_columns", {"ignore_columns": "age"}, [7, 8]),
        ("user2,t0,t1,label\n60,0.25,3,7\n70,0.75,4,8\n", "ignore_columns", {"ignore_columns": 0}, [7, 8]),
        ("a,0.25,3\nA,0.75,4\n", "case_sensitive", {"case_sensitive": True}, ["a", "A"]),
        ("a,0.25,3\nA.,0.75,4\n", "case_sensitive", {"case_sensitive": False}, ["a", "a"]),
        ("é,0.25,3\nè,0.75,4\n".encode("cp1252"), "encoding", {"encoding": "cp1252"}, ["é", "è"]),
    ],
)
def test_ambiguous_case_file_names_the_parameter(write_file, content, message, options, expected_labels):
    with pytest.raises(ValueError, match=message):
        read_cases(write_file(content))
    X, y = read_cases(write_file(content), **options)
    assert (X[:, 0, 0].tolist(), y.tolist()) == ([0.25, 0.75], expected_labels)


def format_rows(*columns, header=None):
    return pd.DataFrame(np.column_stack(columns)).to_csv(
        index=False, header=header or False, float_format="%g"
    )


@pytest.mark.parametrize(("case_count", "class_count"), [(3, 3), (6, 2), (20, 3), (60, 3)])
@pytest.mark.parametrize("level_count", [2, 9, 500])
def test_headerless_integers_with_the_label_last_need_label_column(
    write_file, case_count, class_count, level_count
):
    X = np.random.default_rng(1).integers(level_count, size=(case_count, 6))
    y = np.arange(case_count) % class_count
    path = write_file(format_rows(X, y))
    with pytest.raises(ValueError, match="label_column"):
        read_cases(path)
    assert read_cases(path, label_column=-1)[1].tolist() == y.tolist()
    if level_count == 500:
        assert read_cases(write_file(format_rows(y, X)))[1].tolist() == y.tolist()


@pytest.mark.parametrize(
    ("step_names", "ids", "scale"),
    [
        (["spring", "summer", "fall"], [7, 3, 9, 4, 1, 8, 2, 6], 0.37),
        (["spring", "summer", "fall"], [1, 1, 2, 2, 3, 3, 4, 4], 1),
        (["spring", "summer", "fall"], [907, 903, 909, 904, 901, 908, 902, 906], 1),
        (["spring", "summer", "fall"], [7, 3, 5, 4, 1, 8, 2, 6], 1),
        (["Jan", "Feb", "Mar"], [7, 3, 9, 4, 1, 8, 2, 6], 1),
        (None, [7, 3, 9, 4, 1, 8, 2, 6], 0.37),
    ],
)
def test_unlisted_id_column_is_not_a_time_step(write_file, step_names, ids, scale):
    X, y = scale * np.random.default_rng(0).integers(20, size=(8, 3)), np.arange(8) % 2
    path = write_file(format_rows(y, ids, X, header=step_names and ["label", "customer", *step_names]))
    with pytest.raises(ValueError, match=r"(column 1 |'customer').*ignore_columns"):
        read_cases(path)
    np.testing.assert_allclose(read_cases(path, ignore_columns=1)[0][:, 0], X, rtol=1e-6)
    path = write_file(format_rows(y, X, header=step_names and ["label", *step_names]))
    np.testing.assert_allclose(read_cases(path)[0][:, 0], X, rtol=1e-6)


@pytest.mark.parametrize(
    ("ids", "level_count"), [([1, 2], 500), ([907, 903], 20), (np.arange(40) * 37 % 59, 60)]
)
def test_id_column_is_detected_beside_an_ignored_column(write_file, ids, level_count):
    X, y = np.random.default_rng(0).integers(level_count, size=(len(ids), 12)), np.arange(len(ids)) % 2
    path = write_file(format_rows(y, y / 3, ids, X))
    with pytest.raises(ValueError, match=r"column 2 .*ignore_columns.*check_ids"):
        read_cases(path, ignore_columns=1)
    assert read_cases(path, ignore_columns=[1, 2])[0][:, 0].tolist() == X.tolist()
    assert read_cases(path, ignore_columns=1, check_ids=False)[0][:, 0, 0].tolist() == list(ids)


@pytest.mark.parametrize(("case_count", "step_count"), [(2, 3), (20, 1), (20, 2), (200, 1)])
def test_integer_files_with_few_cases_or_steps_are_read(write_file, case_count, step_count):
    expected_X = 1 + np.arange(case_count * step_count).reshape(case_count, step_count)
    expected_y = np.resize(["walk", "run"], case_count)
    X, y = read_cases(write_file(format_rows(expected_y, expected_X)))
    assert (X[:, 0].tolist(), y.tolist()) == (expected_X.tolist(), expected_y.tolist())


@pytest.mark.parametrize("case_count", [12, 100])
@pytest.mark.parametrize(
    "means",
    [np.full(24, 0.1), np.full(24, 1.0), np.full(24, 1e5), 1000 * 0.7 ** np.arange(24), 1.3 ** np.arange(24)],
    ids=["sparse", "small", "large", "decaying", "growing"],
)
def test_headerless_counts_with_the_label_first_are_read(write_file, means, case_count):
    expected_X = np.random.default_rng(0).poisson(means, (case_count, 24))
    expected_y = np.arange(case_count) % 3 + 1
    X, y = read_cases(write_file(format_rows(expected_y, expected_X)))
    assert (X[:, 0].tolist(), y.tolist()) == (expected_X.tolist(), expected_y.tolist())


@pytest.mark.parametrize(
    "content",
    [
        TS_HEADER + "1,2,3:4,?,6:Walk\n7:8:RUN\n",
        "% comment\n@CLASSLABEL True Walk RUN\n@DATA\n1, 2, 3:4,NaN,6: walk\n\n7:8:run\n",
        TS_HEADER.replace("Stamps false", "Stamps true")
        + "(0,1),(1,2),(2,3e0):(0,4),(1,?),(2,6):Walk\n(2024-01-01 00:00:00,7):(2024-01-01 00:00:00,8):RUN\n",
    ],
)
def test_ts_file_keeps_declared_labels_and_pads_short_cases(write_file, content):
    X, y = read_cases(write_file(content, "toy.ts"))
    nan = np.nan
    np.testing.assert_array_equal(X, [[[1, 2, 3], [4, nan, 6]], [[7, nan, nan], [8, nan, nan]]])
    assert y.tolist() == ["Walk", "RUN"]


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "data.csv", "empty"),
        ("a,1,2\n\nb,3,oops\n", "data.csv", "line 3: 'oops' is not a number"),
        ("a,1,2\n,3,4\n", "data.csv", "line 2: '' is not a label"),
        ("1,1,2\nNaN,3,4\n", "data.csv", "line 2: 'NaN' is not a label"),
        ("a,1,2\nEnd of file\n", "data.csv", "line 2: 'End of file' is the label of a case without values"),
        ("a,1,2\nb,3,4\nTotal,4,6\n", "data.csv", "line 3: 'Total' looks like a row of totals"),
        ("a,1,inf\n", "data.csv", "line 1: 'inf' is not finite"),
        ("a,1,1e39\n", "data.csv", "float32"),
        ("a;1,5;5\nb;1.25;3\n", "data.csv", "line 2: '1.25' is not a number with decimal=','"),
        ("".join(f"{index},0,5,6\n" for index in range(30)), "data.csv", "30 labels for 30 cases"),
        ("label,0,1\na,5,2\nlabel,0,1\nb,3,4\n", "data.csv", "line 3: 'label' repeats the header"),
        ("id,time,value,label\n1,0,0.5,a\n1,1,0.6,a\n", "data.csv", r"\['time'\].*one case per row"),
        ("label,t0\na,1,2\n", "data.csv", "line 2: '2' is beyond"),
        (gzip.compress(b"a,1,2\n", mtime=0)[:-9], "data.csv.gz", "cannot be decompressed"),
        (
            TS_HEADER + "1,2:3,4:Walk\n1,2:RUN\n",
            "toy.ts",
            "line 7 is not a valid .ts case: it has 1 channels",
        ),
        (TS_HEADER + "1,2:3,4:\n", "toy.ts", "label is missing"),
        ("@classLabel false\n@data\n1,2:3,4\n", "toy.ts", "no class labels"),
        ("@targetLabel true\n@data\n1,2:0.5\n", "toy.ts", "no class labels"),
    ],
)
def test_invalid_case_file_names_the_cause(write_file, content, name, message):
    with pytest.raises(ValueError, match=message):
        read_cases(write_file(content, name))


@pytest.mark.parametrize(
    "content",
    [
        "date,load\n2024-01-12,1.5\n2024-01-13,\n",
        "Plant 3\n\nDATE;load\n13.01.2024;NA\n12.01.2024;1,5\n;\n",
        "Exported,2024-02-01\ndate,load\n2024-01-12,1.5\n2024-01-13,\n",
        "day\tload\n01/12/2024\t1.5\n01/13/2024\t\n",
        ',load,Timestamp\n0,1.5,"Jan 12, 2024"\n1,,"Jan 13, 2024"\n',
        "index,store_id,load,Datum\n1,40,1.5,12.01.2024\n2,40,,13.01.2024\n",
        "date,load\n20240112,1.5\n20240113,\n",
        "date,load\n2024-01-12,1.5\n2024-01-13 00:00:00,\n",
        "date,load\n45303,1.5\n45304,\n",
        "# date,load\n2024-01-12,1.5\n2024-01-13,nan\n",
        "year,month,day,load\n2024,1,12,1.5\n2024,1,13,\n",
    ],
)
def test_series_file_variants_give_the_same_result(write_file, content):
    frame = read_series(write_file(content))
    assert frame.index.tolist() == [pd.Timestamp("2024-01-12"), pd.Timestamp("2024-01-13")]
    assert frame.columns.tolist() == ["load"]
    np.testing.assert_array_equal(frame["load"], [1.5, np.nan])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Time,Date,a\n23:30,2024-03-31,1\n00:30,2024-04-01,2\n", ["2024-03-31 23:30", "2024-04-01 00:30"]),
        ("Tag;Zeit;a\n31.03.2024;23:30;1\n01.04.2024;00:30;2\n", ["2024-03-31 23:30", "2024-04-01 00:30"]),
        ("Monat;a\n12.2023;1\n01.2024;2\n", ["2023-12-01", "2024-01-01"]),
        ("id,when,a\nx1,2024-01-01,1\nx2,2024-01-02,2\n", ["2024-01-01", "2024-01-02"]),
        ("Year,Month,a\n2024,January,1\n2024,April,2\n", ["2024-01-01", "2024-04-01"]),
        ("Year,Quarter,a\n2024,1,1\n2024,2,2\n", ["2024-01-01", "2024-04-01"]),
        ("Hour,Day,Month,Year,a\n5,2,1,2024,1\n6,2,1,2024,2\n", ["2024-01-02 05:00", "2024-01-02 06:00"]),
        ("Year,Quarter,a\n2024,Q1,1\n2024,Q2,2\n", ["2024-01-01", "2024-04-01"]),
    ],
)
def test_timestamp_columns_are_found_and_combined(write_file, content, expected):
    frame = read_series(write_file(content))
    assert frame["a"].to_dict() == dict(zip(pd.to_datetime(expected), [1, 2], strict=True))
    assert frame.shape == (2, 1)


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2023-10-01", periods=40, tz="America/New_York"),
        pd.period_range("2010Q1", periods=40, freq="Q"),
        pd.date_range("2020-01", periods=40, freq="MS").strftime("%B %Y"),
    ],
    ids=["daylight saving", "quarters", "month names"],
)
def test_saved_index_can_be_forecast(write_file, index):
    frame = read_series(write_file(pd.DataFrame({"a": np.arange(40) % 4}, index).to_csv()))
    assert len(ATMForecaster(2, lookback=4, max_steps=1).fit(frame).predict()) == 2


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a,b\n1,2\n,\n\n3,4\n,\n", {"a": [1, np.nan, 3], "b": [2, np.nan, 4]}),
        ("a,b\n,\n1,2\nNA,NA\n", {"a": [np.nan, 1, np.nan], "b": [np.nan, 2, np.nan]}),
        ('a\n1\n\n""\n4\n\n', {"a": [1, np.nan, np.nan, 4]}),
        ("Index,a\n4100,1\n4107,2\n", {"Index": [4100, 4107], "a": [1, 2]}),
        ("index,a\n101,1\n100,2\n", {"a": [1, 2]}),
        ("Id,Iq\n0.5,1\n1.5,2\n", {"Id": [0.5, 1.5], "Iq": [1, 2]}),
        ("open,a\nTrue,no\nFALSE,\n", {"open": [1, 0], "a": [0, np.nan]}),
        ("a;b\n980;0,5\n1.010;\u22121\u00a0200,25\n", {"a": [980, 1010], "b": [0.5, -1200.25]}),
        ("a;b\n980;1\n1.010;1.200.000\n", {"a": [980, 1010], "b": [1, 1200000]}),
        ("a;b\n980;12.5\n1.010;1\n", {"a": [980, 1.01], "b": [12.5, 1]}),
        ('a,b\n980,0.5\n"1,010",1.250\n', {"a": [980, 1010], "b": [0.5, 1.25]}),
        ("a,b\n980,1\n1.010,1\n", {"a": [980, 1.01], "b": [1, 1]}),
    ],
)
def test_rows_and_values_are_preserved(write_file, content, expected):
    pd.testing.assert_frame_equal(read_series(write_file(content)), pd.DataFrame(expected, dtype=float))


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("time;a\n1;980\n2;1.010\n", {"decimal": ","}, {1: 980, 2: 1010}),
        ("time\ta\n1\t980\n2\t1.000\n", {"decimal": "."}, {1: 980, 2: 1}),
        ('time,a\n1,980\n2,"1,010"\n', {"decimal": "."}, {1: 980, 2: 1010}),
        ("a\n1,5\n2\n3,5\n", {"separator": ";"}, {0: 1.5, 1: 2, 2: 3.5}),
        (
            "date,slot,a\n2024-01-13,0,1\n2024-01-13,1,2\n",
            {"timestamp_column": ["date", "slot"], "date_format": "%Y-%m-%d %H"},
            {pd.Timestamp("2024-01-13"): 1, pd.Timestamp("2024-01-13 01:00"): 2},
        ),
        ("date,a\n01/02/2024,1\n", {"date_format": "%d/%m/%Y"}, {pd.Timestamp("2024-02-01"): 1}),
        (
            "date,a\n31012024,1\n01022024,2\n02022024,3\n",
            {"date_format": "%d%m%Y"},
            dict(zip(pd.date_range("2024-01-31", periods=3), [1, 2, 3], strict=True)),
        ),
        ("time,a\n9.5,1\n9.1,2\n9.7,3\n", {"timestamp_column": []}, {0: 1, 1: 2, 2: 3}),
        ("time,a,notes\n1,5,checked\n", {"ignore_columns": ["notes"]}, {1: 5}),
        ("time,a,°C\n1,5,20\n".encode("cp1252"), {"encoding": "cp1252"}, {1: 5}),
    ],
)
def test_ambiguous_series_file_names_the_parameter(write_file, content, options, expected):
    with pytest.raises(ValueError, match=next(iter(options))):
        read_series(write_file(content))
    assert read_series(write_file(content), **options)["a"].to_dict() == expected


@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=5),
    st.integers(0, 4),
    st.sampled_from([(".", ""), (".", ","), (",", ""), (",", "."), (",", "\u202f")]),
)
def test_formatted_numbers_are_never_misread(write_file, integers, precision, marks):
    expected = np.array(integers) / 10**precision
    table = str.maketrans({".": marks[0], ",": marks[1]})
    path = write_file("a;b\n" + "".join(f"{value:,.{precision}f};1\n".translate(table) for value in expected))
    np.testing.assert_allclose(read_series(path, decimal=marks[0])["a"], expected)
    try:
        np.testing.assert_allclose(read_series(path)["a"], expected)
    except ValueError:
        with pytest.raises(ValueError, match="is ambiguous"):
            read_series(path)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("date,a\n2024-01-01,1\n2024-01-02,2\nTotal,3\n", {}, "'Total' as a date"),
        ("2024-01-01,1\n2024-01-02,2\n", {}, "no header"),
        ("date,a\n2024-01-01,1\ndate,a\n2024-01-02,2\n", {}, "line 3: 'a' is not"),
        ("date,a\n", {}, "no rows"),
        ("unique_id,ds,y\nA,1,5\nA,2,6\nB,1,7\n", {}, "long-format"),
        ("date,a\n2024-01-01,1\n", {"timestamp_column": "day"}, "timestamp_column='day' must match"),
        ("date,a\n2024-01-01,1\n", {"encoding": "utf-99"}, "unknown encoding"),
    ],
)
def test_invalid_series_file_names_the_cause(write_file, content, options, message):
    with pytest.raises(ValueError, match=message):
        read_series(write_file(content), **options)
