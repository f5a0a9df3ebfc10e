"""Imports point one way, and the folders that deployment needs load without torch."""

import ast
import subprocess
import sys
import tomllib
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "fastmsf"
LAYERS = [
    {"cli"},
    {"training", "export", "evaluation", "diagnostics"},
    {"pictures"},
    {"reading"},
    {"engines"},
    {"pretrained"},
    {"models"},
    {"data"},
    {"nn"},
    {"ops"},
    {"images"},
    {"charset"},
    {"_plumbing"},
    {"kernels"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}
UPWARDS = {("models/recogniser.py", "reading")}  # `model.read`
NEED_TORCH = {"engines.pytorch", "engines.inference", "engines.transcriber"}


def modules(folder):
    paths = sorted((PACKAGE / folder).rglob("*.py"))
    return [".".join(path.relative_to(PACKAGE).with_suffix("").parts) for path in paths]


def imported_parts(path):
    depth = len(path.relative_to(PACKAGE).parts)
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level == depth:
            yield from [node.module.split(".")[0]] if node.module else [each.name for each in node.names]


def test_imports_point_down():
    upwards = {
        (path.relative_to(PACKAGE).as_posix(), part)
        for path in PACKAGE.rglob("*.py")
        if not (own := path.relative_to(PACKAGE).with_suffix("").parts[0]).startswith("__")
        for part in imported_parts(path)
        if not part.startswith("__") and DEPTH[part] < DEPTH[own]
    }
    assert upwards == UPWARDS


def test_the_reading_side_loads_without_torch():
    folders = ["reading", "engines", "pretrained", "images"]
    names = {"charset", *(name for folder in folders for name in modules(folder))} - NEED_TORCH
    imports = [f"import fastmsf.{name.removesuffix('.__init__')}" for name in sorted(names)]
    subprocess.run(
        [sys.executable, "-c", "; ".join(["import sys; sys.modules['torch'] = None", *imports])], check=True
    )


def test_the_torch_free_requirements_are_among_the_dependencies():
    declared = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text())["project"]["dependencies"]
    lines = (PACKAGE.parent / "requirements-reading.txt").read_text().splitlines()
    assert {line for line in lines if not line.startswith("#")} < set(declared)
