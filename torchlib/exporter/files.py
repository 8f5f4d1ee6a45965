"""Writing a model so that its path holds the whole old model or the whole new one at every moment."""

import contextlib
import os
import pathlib
import shutil
import uuid

import onnx
import onnx_ir as ir

_LARGEST_SINGLE_FILE = 1536 * 2**20
"""Of weights, in bytes. Protobuf stops at 2 GiB."""


def writable_path(destination: str | os.PathLike[str]) -> pathlib.Path:
    path = pathlib.Path(destination).resolve()
    if path.is_dir():
        raise IsADirectoryError(f"cannot write {destination}: it is a folder")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot write {destination}: its folder does not exist")
    if not os.access(path.parent, os.W_OK) or (
        path.exists() and not (path.is_file() and os.access(path, os.W_OK))
    ):
        raise PermissionError(f"cannot write {destination}: it is not a writable file in a writable folder")
    return path


def write(model: ir.Model, destination: str | os.PathLike[str], external_data: bool) -> None:
    path, given = writable_path(destination), pathlib.Path(destination)
    size = sum(x.const_value.nbytes for x in model.graph.initializers.values() if x.const_value is not None)
    is_large = size > _LARGEST_SINGLE_FILE
    if given.parent.resolve() != path.parent:  # a link: no data file lies beside both it and its target
        path, external_data = given if is_large else path, False
    data = path.with_name(f"{path.name}.data") if external_data or is_large else None
    # On Windows, a file made in a folder of `tempfile` stays private to its owner.
    (staged := path.with_name(f".torchlib-{uuid.uuid4().hex}")).mkdir()
    try:
        ir.save(model, staged / path.name, external_data=data and data.name)
        for earlier in filter(pathlib.Path.is_file, filter(None, [path, data])):
            shutil.copymode(earlier, staged / earlier.name)
        _install(staged, path, data)
    finally:
        shutil.rmtree(staged)


def _install(staged: pathlib.Path, path: pathlib.Path, data: pathlib.Path | None) -> None:
    with contextlib.ExitStack() as undo:

        def move(source: pathlib.Path, destination: pathlib.Path) -> None:
            undo.callback(lambda: None if source.exists() else os.rename(destination, source))
            os.replace(source, destination)

        if data and data.exists():
            if path.exists():
                undo.callback(os.replace, shutil.copy2(path, staged / f"{path.name}.old"), path)
                os.replace(_bridge(staged, path.name, data.name), path)
            move(data, staged / f"{data.name}.old")
        if data:
            move(staged / data.name, data)
        if (
            path.exists() and not path.stat().st_size
        ):  # no model is lost, and whoever has it open sees this one
            shutil.copyfile(staged / path.name, path)
        else:
            os.replace(staged / path.name, path)
        undo.pop_all()


def _bridge(staged: pathlib.Path, name: str, data: str) -> pathlib.Path:
    """The new model with its own copy of the weights, for the time in which the data file is exchanged."""
    shutil.copyfile(staged / data, staged / f"{data}.bridge")  # ONNX loads no data through a link
    model = onnx.load(staged / name, format="protobuf", load_external_data=False)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        if entry.key == "location":
            entry.value = f"{staged.name}/{data}.bridge"
    (bridge := staged / f"{name}.bridge").write_bytes(model.SerializeToString())
    shutil.copymode(staged / name, bridge)
    return bridge
