"""The import rules of docs/architecture.md, and unique class names."""

import ast
import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]

# A package may import itself and those in later layers.
LAYERS = [
    {"__main__"},
    {"benchmark"},
    {"sktime", "inspection", "conformal"},
    {"metrics", "datasets"},
    {"__init__"},
    {"pipeline", "baselines"},
    {"classification", "forecasting", "sampling"},
    {"_base"},
    {"persistence", "_models"},
    {"_training", "_data"},
    {"_constraints", "_meta_estimators"},
    {"_compat", "_files", "_version"},
]
LAYER_INDICES = {package: index for index, layer in enumerate(LAYERS) for package in layer}


@pytest.fixture(scope="module")
def imports():
    """Pairs of a module's path inside the package and a dotted name that it imports, both as tuples."""
    pairs = []
    for path in (ROOT / "ltts").rglob("*.py"):
        module = path.relative_to(ROOT / "ltts").with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = node.module.split(".") if isinstance(node, ast.ImportFrom) else []
                pairs += [(module, (*prefix, *alias.name.split("."))) for alias in node.names]
    return pairs


def get_package(name):
    return name[1] if len(name) > 1 and name[1] in LAYER_INDICES else "__init__"


def test_imports_run_down_the_layers(imports):
    assert {module[0] for module, _ in imports} <= set(LAYER_INDICES)
    assert not [
        (module, name)
        for module, name in imports
        if name[0] == "ltts"
        and get_package(name) != module[0]
        and LAYER_INDICES[get_package(name)] <= LAYER_INDICES[module[0]]
    ]


def test_models_import_neither_sklearn_nor_pandas(imports):
    assert not [
        (module, name)
        for module, name in imports
        if module[0] == "_models" and name[0] in ("sklearn", "imblearn", "pandas")
    ]


def test_only_compat_imports_private_names_of_libraries(imports):
    assert not [
        (module, name)
        for module, name in imports
        if name[0] != "ltts"
        and module != ("_compat",)
        and any(part.startswith("_") and not part.endswith("__") for part in name)
    ]


def test_class_names_are_unique():
    sources = [path.read_text() for path in (ROOT / "ltts").rglob("*.py")]
    counts = Counter(name for source in sources for name in re.findall(r"(?m)^class (\w+)", source))
    assert not [name for name, count in counts.items() if count > 1]
