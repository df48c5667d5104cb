"""Imports point toward the core, and the core does no I/O."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SOURCES = {
    "kernelmesh": ROOT / "kernelmesh",
    "kernelmesh_node": ROOT / "node/kernelmesh_node",
    "kernelmesh_fusion": ROOT / "fusion/kernelmesh_fusion",
    "kernelmesh_research": ROOT / "research/kernelmesh_research",
}
# Each layer may import only from itself and those before it.
LAYERS = [
    {"v1", "backoff", "errors", "limits", "arrays", "stored"},
    {"schema", "wire", "envelope", "draws"},
    {"model", "series"},
    {"learners"},
    {"replication"},
    {"member"},
    {"migrations"},
    {"tables", "service", "samples", "predictions"},
    {"explanations"},
    {"client", "embedded"},
    {"sim", "export", "kernelmesh_node", "kernelmesh_fusion"},
    {"kernelmesh_research"},
    {"cli"},
    {"__main__"},
]
RANK = {part: rank for rank, layer in enumerate(LAYERS) for part in layer}
CORE = {"draws", "schema", "model", "series", "wire", "learners", "replication", "member"}
IO_MODULES = {"asyncio", "grpc", "logging", "os", "pathlib", "random", "socket", "sqlite3", "time"}


def part_of(module):
    top, _, rest = module.partition(".")
    return rest.partition(".")[0] if top == "kernelmesh" else top


def is_io(imported):
    """A generator that is passed in is no hidden input."""
    return part_of(imported) in IO_MODULES and imported != "random.Random"


def modules():
    for package, directory in SOURCES.items():
        for path in directory.rglob("*.py"):
            name = ".".join([package, *path.relative_to(directory).with_suffix("").parts])
            if name != "kernelmesh.__init__":
                yield name, ast.parse(path.read_text())


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_imports_point_toward_the_core():
    wrong = [
        f"{name} imports {imported}"
        for name, tree in modules()
        for imported in imports(tree)
        if imported.startswith("kernelmesh")
        and part_of(imported) != part_of(name)
        and RANK[part_of(imported)] >= max(1, RANK[part_of(name)])
    ]
    assert wrong == []


def test_no_imports_form_a_cycle_even_for_type_checking():
    graph = {
        name: {each.rpartition(".")[0] for each in imports(tree)} - {name}
        for name, tree in modules()
    }
    TopologicalSorter(graph).prepare()


def test_the_core_has_no_io_clock_or_await():
    wrong = []
    for name, tree in modules():
        if part_of(name) in CORE:
            wrong += [(name, each) for each in imports(tree) if is_io(each)]
            for node in ast.walk(tree):
                opens = isinstance(node, ast.Name) and node.id in ("open", "print")
                if opens or isinstance(node, ast.AsyncFunctionDef):
                    wrong.append((name, node.lineno))
    assert wrong == []


@pytest.mark.parametrize("service", ["kernelmesh_node", "kernelmesh_fusion"])
def test_a_service_loads_nothing_heavy(service):
    methods = ", ".join(f"kernelmesh.learners.{name}" for name in ("consensus", "omkl", "halk"))
    script = f"import sys, {service}.command, {methods}; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    heavy = {"aiohttp", "cryptography", "matplotlib", "pandas", "rich", "scipy", "zeroconf"}
    heavy |= {"prometheus_client", "kernelmesh.sim", "kernelmesh.client", "numpy.random"}
    assert "grpc" in loaded
    assert not heavy & loaded
