"""The examples print correct results, and the code in the docs runs."""

import re
import runpy
from functools import wraps
from pathlib import Path
from unittest.mock import patch

import joblib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

from ltts import ATMForecaster, TimeLTClassifier

ROOT = Path(__file__).parents[1]
MAX_STEPS = {TimeLTClassifier: 2, ATMForecaster: 2}


@pytest.fixture(autouse=True)
def run_briefly_in_temporary_directory(monkeypatch, tmp_path):
    """Limit every fit in this process to `MAX_STEPS`. The closed-form components still fit fully."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("joblib.cpu_count", lambda: 1)  # the benchmark would take all cores
    for estimator_class in MAX_STEPS:
        monkeypatch.setattr(estimator_class, "fit", limit_max_steps(estimator_class))
    with joblib.parallel_config("sequential"):
        yield


def limit_max_steps(estimator_class):
    fit = estimator_class.fit

    @wraps(fit)
    def fit_briefly(self, *args, **kwargs):
        with patch.object(self, "max_steps", MAX_STEPS[estimator_class]):
            return fit(self, *args, **kwargs)

    return fit_briefly


@pytest.fixture
def run_example(capsys, monkeypatch):
    """A function that runs an example, and returns the numbers that follow each label in its output."""

    def run_example(name, *labels):
        monkeypatch.setattr("sys.argv", [name])
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
        output = capsys.readouterr().out
        print(output)  # shown if the test fails
        return [
            list(map(float, re.findall(rf"{label} (-?[\d.]+(?:e[-+]\d+)?|nan)", output))) for label in labels
        ]

    return run_example


def test_every_example_has_a_test():
    assert {f"test_{path.stem}_example" for path in ROOT.glob("examples/*.py")} <= set(globals())


def test_cluster_example(run_example):
    ((accuracy,),) = run_example("cluster", "Accuracy")
    assert accuracy > 0.7  # the largest class has 0.23


def test_data_parallel_example(run_example):
    ((accuracy,),) = run_example("data_parallel", "Accuracy")
    assert accuracy > 0.7


def test_demo_example(run_example, monkeypatch):
    monkeypatch.setitem(MAX_STEPS, ATMForecaster, 30)
    (forest_recall, recall), (naive_error, error) = run_example("demo", "tail recall", "absolute error")
    assert recall > max(forest_recall, 75)
    assert error < 0.7 * naive_error


def test_forecasting_example(run_example, monkeypatch):
    monkeypatch.setitem(MAX_STEPS, ATMForecaster, 30)
    (error,), (coverage,), (informed_error,) = run_example(
        "forecasting", "two years:", "interval:", "next week:"
    )
    assert error < 35  # seasonal naive has 51
    assert coverage > 50
    assert informed_error < 15  # Poisson noise alone gives 11


def test_inspection_example(run_example):
    run_example("inspection")
    panel_counts = []
    for number in pyplot.get_fignums()[-3:]:
        panel_counts.append(
            sum(ax.has_data() and ax.get_label() != "<colorbar>" for ax in pyplot.figure(number).axes)
        )
    pyplot.close("all")
    assert panel_counts == [6, 5, 3]
    assert {path.name: pyplot.imread(path).shape for path in Path().glob("*.png")} == {
        path.name: pyplot.imread(path).shape for path in ROOT.glob("docs/*.png")
    }


def test_memmap_example(run_example):
    (case_count,), (accuracy,) = run_example("memmap", "Fitted", "Accuracy")
    assert case_count == 312
    assert accuracy > 0.99  # the larger class has 0.98


def test_serving_example(run_example):
    ((probability_difference, forecast_difference),) = run_example("serving", "difference")
    assert probability_difference < 1e-3
    assert forecast_difference < 0.5  # of about 500 passengers


def test_tuning_example(run_example):
    (accuracy,), (lookback,), (error,) = run_example(
        "tuning", "balanced accuracy", "'lookback':", "squared error"
    )
    assert accuracy > 0.8
    assert lookback in (12, 24)
    assert 0 < error < 1


@pytest.fixture
def docs_namespace(make_sinusoids):
    """The variables and files that the docs assume a reader to have. A new page adds its own here."""
    (X, y), (X_val, y_val) = make_sinusoids((300, 100, 50), 1, 16), make_sinusoids((9, 9, 9), 1, 16)
    rows = np.random.default_rng(0).normal(size=(1010, 2))
    frame = pd.DataFrame(rows, pd.date_range("2024", periods=1010, freq="h", name="date"), ["load", "offer"])
    frame.to_csv("load.csv")
    pd.DataFrame(X[:, 0]).add_prefix("t").assign(label=y).to_csv("beats.csv", index=False)
    lines = [f"{','.join(map(str, case[0]))}:{label}" for case, label in zip(X, y, strict=True)]
    header = "@problemName toy\n@timeStamps false\n@univariate true\n@classLabel true 0 1 2\n@data\n"
    for name in "Beats_TRAIN", "Beats_TEST":
        Path(f"{name}.ts").write_text(header + "\n".join(lines))
    shops = (
        frame[:100]
        .reset_index(names="ds")
        .assign(unique_id="a", promotion=0, holiday=0, visitors=1, region="north")
    )
    return {
        "X": X,
        "y": y,
        "X_new": X_val,
        "X_val": X_val,
        "y_val": y_val,
        "model": TimeLTClassifier().fit(X_val, y_val),
        "frame": frame[:1000],
        "new_rows": frame[1000:],
        "other": frame[:50],
        "train": frame[:800],
        "val": frame[800:],
        "sales": frame["load"][:200],
        "offers": frame[["offer"]][:200],
        "coming_offers": frame[["offer"]][200:212],
        "shops": shops[:-7],
        "plan": shops[-7:],
        "forecaster": ATMForecaster(4, lookback=8, body=False).fit(frame),
    }


def find_python_blocks(page):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    return [block for block in blocks if "fetch_" not in block]  # test_fetchers.py has a server for those


@pytest.mark.parametrize(
    "page", sorted(filter(find_python_blocks, ROOT.glob("docs/*.md"))), ids=lambda path: path.stem
)
def test_docs_code_runs(page, docs_namespace):
    for block in find_python_blocks(page):
        exec(compile(block, page.name, "exec"), docs_namespace)
