"""The fetchers, against a loopback server with synthetic files in the publishers' layouts."""

import gzip
import hashlib
import io
import struct
import threading
import zipfile
import zlib
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
import scipy.io

from ltts import datasets
from ltts.datasets._sources import SOURCES


class FileRequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.lstrip("/")
        self.server.requests.append(name)
        if name not in self.server.files:
            self.send_error(404)
            return
        content = self.server.files[name]
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if name in self.server.truncated_files else content)

    def log_message(self, *args):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """Every source points here, so no test can reach a real host."""
    with HTTPServer(("127.0.0.1", 0), FileRequestHandler) as server:
        server.files, server.requests, server.truncated_files = {}, [], set()
        for key, source in SOURCES.items():
            urls = {name: f"http://127.0.0.1:{server.server_port}/{name}" for name in source.urls}
            monkeypatch.setitem(SOURCES, key, replace(source, urls=urls, sha256={}))
        monkeypatch.setenv("LTTS_DATA", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def format_array(values):
    np.savetxt(buffer := io.BytesIO(), values, fmt="%g")
    return buffer.getvalue()


def make_zip(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def make_rar(name, content, method=0x30):
    """Return a RAR 4 archive of one file. Method 0x30 declares it uncompressed."""

    def make_block(kind, flags, body):
        header = struct.pack("<BHH", kind, flags, 7 + len(body)) + body
        return struct.pack("<H", zlib.crc32(header) & 0xFFFF) + header

    size, checksum = len(content), zlib.crc32(content)
    entry = struct.pack("<IIBIIBBHI", size, size, 0, checksum, 0, 20, method, len(name), 0x20) + name.encode()
    return b"Rar!\x1a\x07\x00" + make_block(0x73, 0, bytes(6)) + make_block(0x74, 0x8000, entry) + content


def make_har_files():
    files = {"__MACOSX/UCI HAR Dataset/train/._y_train.txt": b"\0"}
    channels = [f"{signal}_{axis}" for signal in ("body_acc", "body_gyro", "total_acc") for axis in "xyz"]
    for split, y in [("train", np.arange(12) % 6 + 1), ("test", np.arange(18) % 6 + 1)]:
        root = f"UCI HAR Dataset/{split}"
        files |= {
            f"{root}/y_{split}.txt": format_array(y),
            f"{root}/subject_{split}.txt": format_array(y + 20),
        }
        for index, name in enumerate(channels):
            files[f"{root}/Inertial Signals/{name}_{split}.txt"] = format_array(
                np.tile(10 * y[:, None] + index, 128)
            )
    return files


def make_weather_files():
    header = '"Date Time","T (degC)","SWDR (W/m²)"\n'
    rows = {"a": ["02.01.2020 00:10:00,1,-9999"] * 5, "b": ["01.07.2020 00:10:00,2,0"] * 5}
    return {
        f"mpi_roof_2020{half}.zip": make_zip(
            {f"mpi_roof_2020{half}.csv": (header + "\n".join(lines)).encode("latin-1")}
        )
        for half, lines in rows.items()
    }


def test_fetch_har_parses_publisher_format(server):
    server.files["har.zip"] = make_zip({"UCI HAR Dataset.zip": make_zip(make_har_files())})
    data = datasets.fetch_har()
    assert [split.X.shape for split in (data.train, data.val, data.test)] == [
        (n, 9, 128) for n in (12, 6, 12)
    ]
    for split in (data.train, data.val, data.test):
        assert (split.X[:, :, 0] == 10 * split.y[:, None] + np.arange(9)).all()
        assert (split.groups == split.y + 20).all()
    assert "Anguita" in data.source.citation


def test_fetch_epilepsy_parses_publisher_format(server):
    for label, letter in enumerate("SFNOZ", start=1):
        suffix = "TXT" if letter == "N" else "txt"
        recording = format_array(10_000 * label + np.arange(4097))
        server.files[f"{letter}.zip"] = make_zip({f"{letter}00{n}.{suffix}": recording for n in range(5)})
    data = datasets.fetch_epilepsy()
    assert [len(split) for split in (data.train, data.val, data.test)] == [368, 92, 115]
    assert (data.train.X[:, 0, 0] // 10_000 == data.train.y).all()
    assert (data.train.X[:, 0, 0] % 10_000 % 178 == 0).all()
    assert (np.diff(data.train.X) == 1).all()


def test_fetch_isruc_parses_publisher_format(server):
    stages = np.array([0, 1, 2, 3, 5])
    channels = ["C3_A2", "C4_A1", "F3_A2", "F4_A1", "O1_A2", "O2_A1", "LOC_A2", "ROC_A1", "X1", "X2", "X3"]
    signals = dict.fromkeys(channels, np.tile(np.arange(5.0)[:, None], 6000))
    scipy.io.savemat(mat_file := io.BytesIO(), signals, do_compression=True)
    for subject in range(1, 11):
        server.files[f"subject{subject}.mat"] = mat_file.getvalue()
        server.files[f"{subject}.rar"] = make_rar(
            f"{subject}\\{subject}_1.txt", format_array([*stages, *[0] * 30])
        )
    data = datasets.fetch_isruc()
    assert [split.X.shape for split in (data.train, data.val, data.test)] == [
        (n, 10, 3000) for n in (35, 5, 10)
    ]
    np.testing.assert_allclose(data.train.X.mean(axis=(1, 2)), data.train.y, atol=1e-4)


def test_fetch_pm25_parses_publisher_format(server):
    stations = {
        f"PRSA_Data_20130301-20170228/PRSA_Data_{name}_20130301-20170228.csv": "No,PM2.5\n"
        + f"1,{level}\n" * 400
        for name, level in [("Dongsi", 75), ("Shunyi", 150), ("Wanliu", 151)]
    }
    server.files["pm25.zip"] = make_zip({"PRSA2017_Data_20130301-20170228.zip": make_zip(stations)})
    train = datasets.fetch_pm25(stride=10).train
    assert train.X.shape == (15, 1, 168)
    assert train.y.tolist() == [0] * 5 + [1] * 5 + [2] * 5


def test_fetch_ett_downloads_only_requested_file_once(server):
    frame = pd.DataFrame(
        {"OT": 1.5}, index=pd.date_range("2016-07-01", periods=14_500, freq="h", name="date")
    )
    server.files["ETTh2.csv"] = frame.to_csv().encode()
    for data in (datasets.fetch_ett("ETTh2"), datasets.load_forecasting("etth2")):
        assert data.borders == (8640, 11520, 14400)
        assert data.frame.equals(frame)
    assert server.requests == ["ETTh2.csv"]


def test_fetch_weather_parses_publisher_format(server):
    server.files = make_weather_files()
    data = datasets.fetch_weather()
    assert data.frame.index.equals(pd.date_range("2020-01-02 00:10", periods=10, freq="10min"))
    assert data.frame["SWDR (W/m²)"].tolist() == [-9999] * 5 + [0] * 5
    assert data.borders == (7, 8, 10)


def test_fetch_electricity_parses_publisher_format(server):
    server.files["electricity.txt.gz"] = gzip.compress(b"1,2,3\n" * 20)
    frame = datasets.fetch_electricity().frame
    assert frame.to_numpy().tolist() == [[1, 2, 3]] * 20
    assert frame.index[-1] == pd.Timestamp("2012-01-01 19:00")


def test_fetch_m4_parses_publisher_format(server):
    server.files["Quarterly-train.csv"] = b'"V1","V2","V3","V4"\n"Q1","1","2",\n"Q2","3","4","5"\n'
    server.files["Quarterly-test.csv"] = b'"V1","V2"\n"Q2","6"\n"Q1","3"\n'
    data = datasets.fetch_m4("quarterly")
    assert [history.tolist() for history in data.histories] == [[1, 2], [3, 4, 5]]
    assert (data.futures.tolist(), data.period) == ([[3], [6]], 4)


def test_interrupted_download_keeps_only_completed_files(server, tmp_path):
    server.files, server.truncated_files = make_weather_files(), {"mpi_roof_2020b.zip"}
    with pytest.raises(OSError, match=r"Could not download \S+2020b"):
        datasets.fetch_weather()
    assert [path.name for path in (tmp_path / "cache/weather").iterdir()] == ["mpi_roof_2020a.zip"]
    server.truncated_files, server.requests = set(), []
    assert len(datasets.fetch_weather().frame) == 10
    assert server.requests == ["mpi_roof_2020b.zip"]


@pytest.mark.parametrize(
    ("files", "checksum", "message"),
    [
        ({}, {}, "404"),
        ({"har.zip": b"\n<!DOCTYPE html>Checking your browser"}, {}, "HTML page"),
        ({"har.zip": b"altered"}, {"har.zip": hashlib.sha256(b"original").hexdigest()}, "SHA256"),
    ],
)
def test_invalid_response_is_not_cached(server, tmp_path, files, checksum, message):
    server.files = files
    SOURCES["har"].sha256.update(checksum)
    with pytest.raises(OSError, match=message):
        datasets.fetch_har()
    assert not list((tmp_path / "cache/har").iterdir())


@pytest.mark.parametrize("extracted", [False, True])
def test_local_directory_is_read_without_download(server, tmp_path, extracted):
    (directory := tmp_path / "mine").mkdir()
    (directory / "UCI HAR Dataset.zip").write_bytes(make_zip(make_har_files()))
    if extracted:
        zipfile.ZipFile(io.BytesIO(make_zip(make_har_files()))).extractall(directory)
    before = sorted(directory.rglob("*"))
    assert len(datasets.load_classification(f"har={directory}").train) == 12
    assert (server.requests, sorted(directory.rglob("*"))) == ([], before)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "no file that matches ETTh1"),
        ({"data.zip": b"half an archive"}, "data.zip cannot be read"),
        (
            {"ETTh1.csv": b"one", "old.zip": make_zip({"ETTh1.csv": b"another"})},
            "different files named ETTh1",
        ),
    ],
)
def test_invalid_directory_contents_raise(tmp_path, files, message):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises((OSError, ValueError), match=message):
        datasets.fetch_ett("ETTh1", tmp_path)


def test_incomplete_directory_error_names_missing_file(tmp_path):
    files = {name: content for name, content in make_har_files().items() if "gyro_y_test" not in name}
    (tmp_path / "har.zip").write_bytes(make_zip(files))
    with pytest.raises(FileNotFoundError, match="body_gyro_y_test"):
        datasets.fetch_har(tmp_path)


def test_failed_isruc_download_names_the_current_source():
    with pytest.raises(OSError, match=r"sleeptight\.isr\.uc\.pt.*`folder`"):
        datasets.fetch_isruc()


def test_unreadable_rar_archive_names_the_required_tool(tmp_path):
    (tmp_path / "data.rar").write_bytes(make_rar("ETTh1.csv", b"not compressed data", method=0x33))
    with pytest.raises(OSError, match="unrar or unar"):
        datasets.fetch_ett("ETTh1", tmp_path)
