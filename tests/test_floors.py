"""Each floor imports only those below it, and private names of other libraries stay in their modules."""

import ast
import graphlib
import pathlib
import re

import torchlib

PACKAGE = pathlib.Path(torchlib.__file__).parent
FLOORS = {
    "graph": 1,
    "targets": 2,
    "passes": 3,
    "authoring": 4,
    "ops": 5,
    "capture": 6,
    "exporter": 7,
    "cli": 8,
    "testing": 8,
    "__init__": 8,
    "__main__": 8,
}


def imports():
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = [node.module] if isinstance(node, ast.ImportFrom) else []
                for alias in node.names:
                    yield path.relative_to(PACKAGE), ".".join([*prefix, alias.name]).split(".")


def test_no_import_runs_upwards():
    upwards = [
        (str(path), name)
        for path, name in imports()
        if name[0] == "torchlib"
        and name[1:]
        and FLOORS.get(name[1], 0) > FLOORS.get(path.parts[0].removesuffix(".py"), 0)
    ]
    assert upwards == []


def test_op_files_import_only_authoring_and_each_other():
    floors = {name[1] for path, name in imports() if path.parts[0] == "ops" and name[0] == "torchlib"}
    assert floors == {"authoring", "ops"}


def test_the_modules_of_graph_form_no_cycle():
    needs = {}
    for path, name in imports():
        if path.parts[0] == "graph" and name[:2] == ["torchlib", "graph"] and path.name != "context.py":
            module = max((name[:n] for n in (3, 4) if is_module(name[:n])), key=len)
            needs.setdefault(path.with_suffix("").parts, set()).add(tuple(module[1:]))
    assert len(list(graphlib.TopologicalSorter(needs).static_order())) > 30  # `context` imports only a type


def is_module(name):
    path = PACKAGE.joinpath(*name[1:])
    return path.is_dir() or path.with_suffix(".py").is_file()


def test_only_targets_compares_the_name_of_one():
    sources = (path for path in PACKAGE.rglob("*.py") if "targets" not in path.parts)
    comparison = re.compile(r'target(\.name)? (==|!=|in) [("]+onnx')
    assert [path.name for path in sources if comparison.search(path.read_text(encoding="utf-8"))] == []


def test_private_names_and_the_competitor_stay_out():
    strays = [
        (str(path), name)
        for path, name in imports()
        if "function_libs" in name
        or (
            name[0] not in ("torchlib", "__future__")
            and any(part.startswith("_") for part in name)
            and not path.name.startswith("_")
        )
    ]
    assert strays == []
