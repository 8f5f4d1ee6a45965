"""Each floor imports only those below it, and private names of other libraries stay in their modules."""

import ast
import pathlib

import torchlib

PACKAGE = pathlib.Path(torchlib.__file__).parent
FLOORS = {
    "graph": 1,
    "authoring": 2,
    "ops": 3,
    "capture": 4,
    "exporter": 5,
    "cli": 6,
    "testing": 6,
    "__init__": 6,
    "__main__": 6,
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
