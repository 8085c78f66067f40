"""The package, installed outside the checkout, runs the README's quick start."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
PRINT_RESULTS = """
import json, ltts
rows = plan.merge(ltts.load("sales.ltts").predict_quantiles(future=plan))
coverage = rows["units"].between(rows["units_q0.1"], rows["units_q0.9"]).mean()
relative_width = ((rows["units_q0.9"] - rows["units_q0.1"]) / rows["units"]).mean()
print(json.dumps([ltts.__file__, coverage, relative_width]))
"""


def run_command(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def build_wheel(source):
    run_command(sys.executable, "-m", "build", "--wheel", "--no-isolation", source)
    return next((source / "dist").glob("*.whl"))


def make_git_url(source):
    identity = "-c", "user.name=ltts", "-c", "user.email=ltts@localhost", "-c", "commit.gpgsign=false"
    for arguments in ["init"], ["add", "."], [*identity, "commit", "-m", "Package"]:
        run_command("git", *arguments, cwd=source)
    return f"git+{source.as_uri()}"


def install_package(directory, make_requirement):
    """Install a copy of the sources under `directory`, and return the path to import it from."""
    source, target = directory / "source", directory / "site"
    shutil.copytree(ROOT / "ltts", source / "ltts", ignore=shutil.ignore_patterns("__pycache__"))
    for name in "README.md", "pyproject.toml", "setup.cfg":
        shutil.copy(ROOT / name, source)
    options = "--no-deps", "--no-index", "--no-build-isolation", "--no-compile"
    run_command(
        sys.executable, "-m", "pip", "install", *options, "--target", target, make_requirement(source)
    )
    return target


def read_package_files(directory):
    paths = (path for path in (directory / "ltts").rglob("*") if path.suffix in (".py", ".typed"))
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def test_git_url_installs_every_file(tmp_path):
    assert read_package_files(install_package(tmp_path, make_git_url)) == read_package_files(ROOT)


def test_readme_code_runs_from_wheel(tmp_path):
    target = install_package(tmp_path, build_wheel)
    assert read_package_files(target) == read_package_files(ROOT)

    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    environment = os.environ | {"PYTHONPATH": str(target)}
    output = run_command(sys.executable, "-c", code + PRINT_RESULTS, cwd=tmp_path, env=environment)
    package_path, coverage, relative_width = json.loads(output.splitlines()[-1])
    assert Path(package_path).is_relative_to(target)
    assert float(re.search(r"fault +\S+ +\S+ +(\S+)", output)[1]) > 0.6  # the F1 score of the rare class
    assert coverage > 0.6
    assert relative_width < 0.3  # Poisson noise alone gives about 0.18
