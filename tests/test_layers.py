"""Imports point down the table in docs/architecture.md, and libraries stay where they belong."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]
# Methods of the two result classes that delegate upwards, importing on use.
DELEGATES = {"hsfd.results.fit", "hsfd.inference.inference"}


def module_name(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(path): ast.parse(path.read_text()) for path in ROOT.glob("hsfd/**/*.py")}


def imported(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


def own_imports(name):
    nodes = MODULES[name].body if name in DELEGATES else ast.walk(MODULES[name])
    return {module for module in imported(nodes) if module.startswith("hsfd.")}


def test_imports_point_down_the_documented_rows():
    table = (ROOT / "docs/architecture.md").read_text().split("## The tree")[1].split("##")[0]
    rows = [re.findall(r"`(\w+)(?:/|\.py)`", row) for row in re.findall(r"(?m)^\|(.*?)\|", table)]
    depth = {part: place for place, row in enumerate(rows[2:]) for part in row}
    inner = [name for name in MODULES if name not in ("hsfd", "hsfd.__main__")]
    assert {name.split(".")[1] for name in inner} == set(depth)
    upwards = [
        (name, other)
        for name in inner
        for other in own_imports(name)
        if depth[other.split(".")[1]] < depth[name.split(".")[1]]
    ]
    assert not upwards


def test_no_modules_import_each_other_in_a_circle():
    graph = {name: own_imports(name) for name in MODULES}
    assert len(list(TopologicalSorter(graph).static_order())) == len(MODULES)


def test_dask_stays_in_streaming_and_the_array_core_has_no_labels():
    for name, tree in MODULES.items():
        libraries = {module.split(".")[0] for module in imported(ast.walk(tree))}
        if not name.startswith("hsfd.streaming"):
            assert libraries.isdisjoint({"dask", "distributed"}), name
        if name.startswith("hsfd.sbf"):
            assert "xarray" not in libraries, name
