"""Imports point one way, as docs/architecture.md draws them."""

import ast
import re
import subprocess
import sys
import tomllib
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from itertools import chain
from pathlib import Path

ROOT = Path(__file__).parents[2]
LAYERS = [
    {"native"},
    {"_extras", "_files", "_progress", "_sampling", "_threads"},
    {"losses"},
    {"data"},
    {"trees"},
    {"screening"},
    {"selection", "features"},
    {"boosting", "hosts"},
    {"triton_backend"},
    {"xgboost", "lightgbm", "catboost"},
    {"_explaining"},
    {"_exporting"},
    {"conjunctions"},
    {"estimators", "_load"},
    {"__init__"},
    {"compare"},
]
HEIGHT = {part: height for height, layer in enumerate(LAYERS) for part in layer}
ONLY_IMPORTERS = {
    "torch": {"triton_backend"},
    "triton": {"triton_backend"},
    "xgboost": {"xgboost", "compare"},
    "lightgbm": {"lightgbm", "compare"},
    "catboost": {"catboost", "compare"},
    "cffi": {"native"},
    "screening_plugins.native._binding": {"native"},
}
SOURCES = [path for name in ("screening_plugins", "triton_backend") for path in (ROOT / name).rglob("*.py")]


def part_of(module):
    """The part of the project that a dotted name belongs to, or None for another library."""
    package, part, *_ = *module.split("."), "__init__"
    if package == "screening_plugins":
        return part if part in HEIGHT else "__init__"
    return package if package == "triton_backend" else None


def module_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def imports(path):
    """Pairs of the importing part and the dotted name that it imports."""
    importer = part_of(module_of(path))
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from ((importer, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), module_of(path.parent))
            yield from ((importer, f"{source}.{alias.name}") for alias in node.names)


def test_every_part_has_a_layer():
    package = ROOT / "screening_plugins"
    assert {path.relative_to(package).parts[0].removesuffix(".py") for path in package.rglob("*.py")} <= set(
        HEIGHT
    )


def test_a_part_loads_only_the_layers_below_it():
    # Imports for annotations count too, and those inside functions.
    upward = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in SOURCES
        for importer, name in imports(path)
        if part_of(name) not in (None, importer) and HEIGHT[part_of(name)] >= HEIGHT[importer]
    ]
    assert upward == []


def test_no_modules_import_each_other_in_a_circle():
    modules = set(map(module_of, SOURCES))
    graph = {
        module_of(path): {name if name in modules else name.rpartition(".")[0] for _, name in imports(path)}
        for path in SOURCES
    }
    assert "screening_plugins.boosting.engines._c_predict" in graph["screening_plugins.boosting.engines._c"]
    TopologicalSorter(graph).prepare()  # its error lists the circle


def test_a_library_is_known_to_its_own_part_alone():
    strays = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in SOURCES
        for importer, name in imports(path)
        for library, allowed in ONLY_IMPORTERS.items()
        if f"{name}.".startswith(f"{library}.") and importer not in allowed
    ]
    assert strays == []


def test_every_library_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    requirements = chain(project["dependencies"], *project["optional-dependencies"].values())
    declared = {re.match(r"[\w-]+", line)[0].replace("scikit-learn", "sklearn") for line in requirements}
    imported = {name.split(".")[0] for path in SOURCES for _, name in imports(path) if not part_of(name)}
    # CuPy is imported only to answer in kind a caller who passed one of its arrays.
    assert imported - declared - sys.stdlib_module_names <= {"cupy"}


def test_importing_the_package_loads_no_extra():
    code = "import sys, screening_plugins; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    extras = {"xgboost", "lightgbm", "catboost", "torch", "triton", "triton_backend", "dask", "distributed"}
    assert "screening_plugins.estimators" in loaded
    assert not {*extras, "openpyxl", "typer", "matplotlib", "optuna", "onnx", "shap"} & set(loaded)
