"""Tables and plots of the runner's results."""

import io
import re
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gmean, wilcoxon

from ltts._files import write_atomically

# Column name -> (heading, scale factor, decimal places).
COLUMN_FORMATS = {
    "accuracy": ("accuracy %", 100, 1),
    "balanced_accuracy": ("balanced %", 100, 1),
    "macro_f1": ("macro-F1 %", 100, 1),
    "mcc": ("MCC", 1, 3),
    "head_accuracy": ("head %", 100, 1),
    "tail_accuracy": ("tail %", 100, 1),
    "ece": ("ECE", 1, 3),
    "mse": ("MSE", 1, 3),
    "mae": ("MAE", 1, 3),
    "smape": ("SMAPE", 1, 3),
    "mase": ("MASE", 1, 3),
    "owa": ("OWA", 1, 3),
    "sql": ("SQL", 1, 3),
    "fit_seconds": ("fit s", 1, 2),
    "predict_seconds": ("predict s", 1, 2),
    "cpu_seconds": ("CPU s", 1, 2),
    "peak_mb": ("peak MB", 1, 0),
}
HIGHER_IS_BETTER = ("accuracy", "balanced_accuracy", "macro_f1", "mcc", "head_accuracy", "tail_accuracy")
SCORES = (*HIGHER_IS_BETTER, "ece", "mse", "mae", "smape", "mase", "owa", "sql")
_DEFAULT_METRICS = {
    "classification": "macro_f1",
    "long-horizon": "mse",
    "M4": "owa",
    "rolling-origin": "mase",
}
_RUN_COLUMNS = ["dataset", "setting", "seed"]


def report(
    results: pd.DataFrame, folder: str | Path | None = None, metric: str | None = None, note: str = ""
) -> str:
    """Summarize the results of `run` as Markdown.

    Parameters
    ----------
    results : DataFrame
        From `run`.
    folder : path, optional
        The output directory for `report.md`, `runs.csv` and, with the extra `plot`, the plots.
    metric : str, optional
        The score to rank, test and plot where the protocol has it; otherwise macro-F1, MSE, OWA or MASE.
    note : str
        The report's first line, such as the command that produced the results.
    """
    if metric is not None and metric not in SCORES:
        raise ValueError(f"metric must be one of {list(SCORES)}, but is {metric!r}.")
    sections, figures = [_escape_markdown(note)] if note else [], {}
    for (protocol, part), group in results.groupby(["protocol", "part"], sort=False):
        runs = group.dropna(axis=1, how="all")
        primary_metric = metric if metric and metric in runs else _DEFAULT_METRICS[protocol]
        sections += [
            f"## {protocol[0].upper()}{protocol[1:]}, {part} split",
            *_format_tables(runs, primary_metric),
        ]
        if folder is not None and primary_metric in runs and find_spec("matplotlib"):
            figures[name := f"{protocol}-{part}.png"] = _plot_error_against_time(runs, primary_metric)
            sections.append(f"![Error against time]({name})")
    for (machine, threads, libraries), _ in results.groupby(["machine", "threads", "versions"]):
        sections.append(
            _escape_markdown(f"Measured on {machine}, with {threads} thread(s) per run; {libraries}.")
        )
    text = "\n\n".join(sections) + "\n"
    if folder is not None:
        files = {"runs.csv": results.map(_escape_formula).to_csv(index=False).encode()}
        for name, figure in figures.items():
            figure.savefig(buffer := io.BytesIO(), format="png", dpi=150)
            files[name] = buffer.getvalue()
        write_files(Path(folder), files | {"report.md": text.encode()})
    return text


def compare(results: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return each estimator's `mean_rank` by `metric`, and the `p_value` against the first estimator.

    The test is Wilcoxon's signed-rank test over the runs (dataset, setting and seed) that every estimator
    finished, with Holm's correction. Estimators that finished none are left out.
    """
    table = results.pivot(index=_RUN_COLUMNS, columns="estimator", values=metric)[
        results["estimator"].unique()
    ]
    table = table.dropna(axis=1, how="all").dropna()
    differences = table.iloc[:, 1:].sub(table.iloc[:, 0], axis=0)
    p_values = pd.Series(
        {
            name: wilcoxon(difference).pvalue if difference.any() else 1.0
            for name, difference in differences.items()
        },
        dtype=float,
    )
    adjusted_p_values = (p_values.sort_values() * np.arange(len(p_values), 0, -1)).cummax().clip(upper=1)
    ranks = table.rank(axis=1, ascending=metric not in HIGHER_IS_BETTER).mean()
    return pd.DataFrame(
        {"mean_rank": ranks, "p_value": adjusted_p_values, "runs": len(table)}, index=table.columns
    )


def write_files(directory: Path, contents: dict[str, bytes]) -> None:
    """Write `contents` by file name. No existing file is replaced until all contents are written."""
    directory.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        for name, content in contents.items():
            file = stack.enter_context(write_atomically(directory / name))
            file.write(content)
            file.flush()


def to_markdown(table: pd.DataFrame) -> str:
    """Format `table` as Markdown, with markup in its cells escaped."""
    return (
        table.map(_escape_markdown)
        .rename(columns=_escape_markdown)
        .to_markdown(index=False, disable_numparse=True)
    )


def _format_tables(runs: pd.DataFrame, metric: str) -> list[str]:
    sections = ["Mean ± standard deviation over seeds.", _format_summary(runs, ["dataset", "setting"])]
    if runs.groupby("dataset")["setting"].nunique().max() > 1:
        sections += ["### Mean over settings", _format_summary(runs, ["dataset"])]
    if (runs["protocol"] == "rolling-origin").all():  # errors and times differ by orders of magnitude
        summary = _format_summary(runs, ["setting"], geometric=True)
        sections += ["### Geometric mean over tasks", "Coverage and memory are arithmetic means.", summary]
    elif runs["dataset"].nunique() > 1:
        sections += ["### Mean over datasets and settings", _format_summary(runs, [])]
    if metric in runs and runs["estimator"].nunique() > 1:
        ranking = compare(runs, metric)
        formatted = ranking.map(lambda value: "" if np.isnan(value) else f"{value:.3g}").reset_index()
        sections += [
            f"### Ranks by {COLUMN_FORMATS[metric][0].removesuffix(' %')}",
            "p: Wilcoxon's signed-rank test against the first row over paired runs, with Holm's correction.",
            to_markdown(formatted.set_axis(["estimator", "mean rank", "p", "runs"], axis=1)),
        ]
    if len(failed := runs.loc[runs["error"] != "", [*_RUN_COLUMNS, "estimator", "error"]]):
        sections += ["### Failed runs", to_markdown(failed)]
    return sections


def _format_summary(runs: pd.DataFrame, group_columns: list[str], geometric: bool = False) -> str:
    coverages = {
        name: (f"{name.removeprefix('coverage_')}% coverage", 100, 1)
        for name in runs.filter(like="coverage_")
    }
    ratios = {
        name: (f"{COLUMN_FORMATS[metric][0]} / {method}", 1, 3)
        for name in runs
        for metric, _, method in [name.partition("/")]
        if method and metric in SCORES
    }
    formats = {name: value for name, value in (COLUMN_FORMATS | coverages | ratios).items() if name in runs}
    averages = {
        name: gmean if geometric and name not in (*coverages, "peak_mb") else np.mean for name in formats
    }
    rows = []
    for labels, group in runs.groupby([*group_columns, "estimator"], sort=False):
        row = dict(zip([*group_columns, "estimator"], labels, strict=True))
        if failure_count := (group["error"] != "").sum():  # a mean without them would be biased
            row["status"] = f"failed {failure_count} of {len(group)}"
        else:
            for name, (heading, factor, decimals) in formats.items():
                by_seed = [
                    averages[name](values.to_numpy(float)) for _, values in group.groupby("seed")[name]
                ]
                row[heading] = _format_cell(factor * pd.Series(by_seed), decimals, show_std=name in SCORES)
        rows.append(row)
    table = pd.DataFrame(rows).replace("", np.nan).dropna(axis=1, how="all")
    return to_markdown(table.fillna(""))


def _format_cell(values: pd.Series, decimals: int, show_std: bool) -> str:
    if values.isna().any():
        return ""
    mean = f"{values.mean():.{decimals}f}"
    return f"{mean} ± {values.std():.{decimals}f}" if show_std and len(values) > 1 else mean


def _plot_error_against_time(runs: pd.DataFrame, metric: str) -> Any:
    """Return a figure of mean error against mean time, with one subplot per dataset."""
    from matplotlib.figure import Figure

    runs = runs[runs.groupby(["dataset", "estimator"])[metric].transform(lambda scores: scores.notna().all())]
    points = runs.assign(
        seconds=runs["fit_seconds"] + runs["predict_seconds"],
        error=1 - runs[metric] if metric in HIGHER_IS_BETTER else runs[metric],
    ).groupby(["dataset", "estimator"], sort=False)[["seconds", "error"]]
    datasets, estimators = list(runs["dataset"].unique()), list(runs["estimator"].unique())
    n_rows, n_columns = (len(datasets) + 2) // 3, min(3, len(datasets))
    figure = Figure((4 * n_columns + 2, 3 * n_rows + 0.2 * len(estimators) + 1), layout="constrained")
    axes = {name: figure.add_subplot(n_rows, n_columns, index + 1) for index, name in enumerate(datasets)}
    markers = {}
    for (dataset, estimator), (seconds, error) in points.mean().iterrows():
        style = estimators.index(estimator)
        markers[estimator] = axes[dataset].scatter(seconds, error, c=f"C{style}", marker="osD^vPX"[style % 7])
    for name, ax in axes.items():
        ax.set(
            xscale="log",
            xlabel="fit and predict, s",
            ylabel=f"1 - {metric}" if metric in HIGHER_IS_BETTER else metric,
        )
        ax.set_title(name, parse_math=False)
    for label in figure.legend(markers.values(), markers.keys(), loc="outside lower center").get_texts():
        label.set_parse_math(False)
    return figure


def _escape_markdown(value: object) -> str:
    """Escape Markdown markup with backslashes. An underscore inside a word is not markup."""
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(str(value).split()))


def _escape_formula(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and re.match(r"\s*[=+@-]|[\t\r]", value) else value
