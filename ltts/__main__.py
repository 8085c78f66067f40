"""The `ltts` command."""

import argparse
import ast
import re
import shlex
import sys
from collections.abc import Callable, Sequence
from inspect import signature
from pathlib import Path
from typing import Any

from ltts import benchmark, datasets
from ltts._version import __version__
from ltts.benchmark._classification import GROUP_MODES
from ltts.benchmark._estimators import parse_value
from ltts.benchmark._profiler import describe_machine
from ltts.benchmark._report import SCORES, to_markdown, write_files
from ltts.benchmark._speed import WORKLOADS
from ltts.benchmark._task import Task, get_parameter_names, set_nested_params
from ltts.datasets._long_tail import PROFILES
from ltts.datasets._suite import MANIFEST_NAME


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command. Return 0 on success, 1 if a run or check failed, and 2 for invalid input."""
    argv = sys.argv[1:] if arguments is None else arguments
    options = _build_parser().parse_args(argv, argparse.Namespace(argv=argv))
    try:
        return options.command(options)
    except (ValueError, OSError, MemoryError) as error:
        print(f"ltts: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("ltts: interrupted. Finished runs are stored, and the same command resumes.", file=sys.stderr)
        return 130


def _run_classification(options: argparse.Namespace) -> int:
    estimators = _make_estimators(options, classifiers=True)
    read_options = _parse_read_options(options.read, datasets.read_cases)
    data = [datasets.load_classification(source, options.stride, **read_options) for source in options.data]
    tasks = benchmark.classification_tasks(
        data,
        options.ratios,
        options.profiles,
        options.seeds,
        options.part,
        options.max_train,
        groups=options.groups,
        n_folds=options.folds,
    )
    return _run_tasks(estimators, tasks, options)


def _run_forecasting(options: argparse.Namespace) -> int:
    estimators = _make_estimators(options)
    read_options = _parse_read_options(options.read, datasets.read_series)
    data: list[Any] = []
    for source in options.data:
        if Path(source, MANIFEST_NAME).is_file():
            data += datasets.load_forecasting_suite(source, options.only)
        elif options.only:
            raise ValueError(f"--only applies to directories with a {MANIFEST_NAME}, but {source} is none.")
        else:
            data.append(datasets.load_forecasting(source, **read_options))
    tasks = benchmark.forecasting_tasks(
        data,
        options.horizons,
        options.seeds,
        options.part,
        options.stride,
        quantiles=not options.no_quantiles,
    )
    return _run_tasks(estimators, tasks, options)


def _run_speed_suite(options: argparse.Namespace) -> int:
    options.out.mkdir(parents=True, exist_ok=True)
    checks = benchmark.speed_suite(options.only, options.threads)
    formatted = checks.map(lambda value: f"{value:.3g}" if isinstance(value, float) else value)
    summary = (
        f"{checks['met'].sum()} of {len(checks)} checks are within their limit, on {describe_machine()}."
    )
    markdown = f"{summary}\n\n{to_markdown(formatted)}\n"
    write_files(
        options.out, {"speed.csv": checks.to_csv(index=False).encode(), "speed.md": markdown.encode()}
    )
    print(f"{summary} The worst:\n\n{to_markdown(formatted.head(max(10, (~checks['met']).sum())))}")
    return int(not checks["met"].all())


def _make_estimators(options: argparse.Namespace, classifiers: bool = False) -> dict[str, Any]:
    """Build the estimators, and apply each `--set` parameter that a specification does not set itself."""
    estimators = benchmark.make_estimators(*options.estimators, classifiers=classifiers)
    for assignment in options.set:
        name, _, text = assignment.partition("=")
        matching_keys = [
            key for key, estimator in estimators.items() if name in get_parameter_names(estimator).values()
        ]
        if not matching_keys or not text:
            raise ValueError(
                f"--set {assignment}: expected NAME=VALUE for a parameter of one of the estimators."
            )
        for key in matching_keys:
            if not re.search(rf"\b{name}\s*=", key):
                set_nested_params(estimators[key], **{name: parse_value(text)})
    return estimators


def _parse_read_options(assignments: list[str], read_file: Callable[..., Any]) -> dict[str, Any]:
    """Parse `--read NAME=VALUE` into arguments of `read_file`: Python literals, or else strings."""
    names, options = list(signature(read_file).parameters)[1:], {}
    for assignment in assignments:
        name, _, text = assignment.partition("=")
        if name not in names:
            raise ValueError(f"--read {assignment}: expected NAME=VALUE with a NAME among {names}.")
        try:
            options[name] = ast.literal_eval(text)
        except (SyntaxError, ValueError):
            options[name] = text
    return options


def _run_tasks(estimators: dict[str, Any], tasks: list[Task], options: argparse.Namespace) -> int:
    results = benchmark.run(
        estimators,
        tasks,
        options.out / "runs",
        n_jobs=options.jobs,
        threads=options.threads,
        fresh=options.fresh,
    )
    note = f"Command: ltts {shlex.join(options.argv)}"
    print(benchmark.report(results, options.out, options.metric, note))
    return int((results["error"] != "").any())


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ltts", description="Long-tailed time series learning.")
    parser.add_argument("--version", action="version", version=__version__)
    benchmark_parser = parser.add_subparsers(required=True).add_parser(
        "benchmark", help="measure estimators side by side"
    )
    suites = benchmark_parser.add_subparsers(required=True)

    classification = suites.add_parser("classification", help="the long-tail protocol")
    classification.set_defaults(command=_run_classification)
    _add_common_arguments(
        classification,
        "timelt",
        seeds=[0, 1, 2],
        stride="hours between the cases extracted from PM2.5 records",
    )
    add_argument = classification.add_argument
    add_argument(
        "--ratios",
        nargs="+",
        type=float,
        default=[None],
        metavar="IR",
        help="imbalance ratios (default: no subsampling)",
    )
    add_argument(
        "--profiles", nargs="+", choices=PROFILES, default=["exponential"], help="class size profiles"
    )
    add_argument(
        "--max-train", type=int, metavar="N", help="fit on a stratified sample of about N cases at most"
    )
    add_argument(
        "--groups", choices=GROUP_MODES, default="auto", help="which methods receive groups (default: auto)"
    )
    add_argument(
        "--folds", type=int, metavar="K", help="score the pooled predictions of K stratified group folds"
    )

    forecasting = suites.add_parser(
        "forecasting", help="tables, M4 panels, or a directory of tasks with covariates"
    )
    forecasting.set_defaults(command=_run_forecasting)
    _add_common_arguments(forecasting, "atm", seeds=[0], stride="rows between a table's origins")
    add_argument = forecasting.add_argument
    add_argument(
        "--horizons",
        nargs="+",
        type=int,
        default=[96, 192, 336, 720],
        metavar="H",
        help="default: %(default)s",
    )
    add_argument("--only", nargs="+", default=[], metavar="NAME", help="tasks or task groups of a directory")
    add_argument(
        "--no-quantiles", action="store_true", help="forecast only the medians of a directory's tasks"
    )

    speed = suites.add_parser("speed", help="time every public feature at a base size and at 10x that size")
    speed.set_defaults(command=_run_speed_suite)
    add_argument = speed.add_argument
    add_argument(
        "--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="workloads (default: all)"
    )
    add_argument(
        "--out", type=Path, default="ltts-results", help="for speed.md and speed.csv (default: %(default)s)"
    )
    add_argument("--threads", type=int, help="default: all cores")
    return parser


def _add_common_arguments(
    parser: argparse.ArgumentParser, estimator: str, seeds: list[int], stride: str
) -> None:
    parser.epilog = f"Estimators: {', '.join(benchmark.ESTIMATORS)}. Presets: {', '.join(benchmark.PRESETS)}."
    add_argument = parser.add_argument
    add_argument(
        "data", nargs="+", help="files, public datasets' names, or NAME=DIRECTORY with the publisher's files"
    )
    add_argument(
        "-e",
        "--estimators",
        nargs="+",
        default=[estimator],
        metavar="SPEC",
        help=f"names, presets or calls, such as '{estimator}(max_steps=200)' or 'package.Class(a=1)'",
    )
    add_argument(
        "--set",
        nargs="+",
        default=[],
        metavar="NAME=VALUE",
        help="a parameter for all estimators that have it",
    )
    add_argument(
        "--read",
        nargs="+",
        default=[],
        metavar="NAME=VALUE",
        help="options for text files, such as decimal=,",
    )
    add_argument("--seeds", nargs="+", type=int, default=seeds, metavar="SEED", help="default: %(default)s")
    add_argument("--part", choices=["test", "val"], default="test", help="the split to score (default: test)")
    add_argument("--stride", type=int, default=1, help=f"{stride} (default: 1)")
    add_argument("--metric", choices=SCORES, metavar="NAME", help="the metric to rank and plot: %(choices)s")
    add_argument(
        "--out",
        type=Path,
        default="ltts-results",
        help="for the report and stored runs (default: %(default)s)",
    )
    add_argument("--jobs", type=int, default=1, help="concurrent runs (default: 1)")
    add_argument("--threads", type=int, help="threads per run (default: the cores divided by the jobs)")
    add_argument("--fresh", action="store_true", help="measure again, even where a result is stored")


if __name__ == "__main__":
    sys.exit(main())
