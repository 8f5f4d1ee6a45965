"""Capturing a module by running its Python."""

import contextlib
import dataclasses
import inspect
import threading
import weakref
from collections.abc import Mapping
from typing import Any

import torch

from torchlib._torch import associative_scan_as_op, unwrapped
from torchlib.capture.origin import Locator
from torchlib.capture.tracer.functions import NeedsSizesInCpp
from torchlib.capture.tracer.questions import Spelling
from torchlib.errors import ExportError
from torchlib.exporter import containers, state
from torchlib.exporter.capture import Capture, Options
from torchlib.exporter.containers import Name, Path
from torchlib.exporter.dynamic_shapes import Axes
from torchlib.exporter.interface import Interface
from torchlib.exporter.snapshot import Snapshot
from torchlib.graph.value import fingerprint

_LOCKS: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


@dataclasses.dataclass(frozen=True)
class _Way:
    """What earlier traces of the model have shown. Nearly all models need only the first."""

    gives_cpp_sizes: bool = False
    has_generic_scan: bool = False
    spelling: Spelling = "example"
    state: frozenset[int] = frozenset()
    """The ids of the tensor attributes that are state."""


def signature_of(module: torch.nn.Module) -> inspect.Signature:
    return inspect.signature(unwrapped(module).forward)


def capture_module(
    module: torch.nn.Module, interface: Interface, dynamic: Mapping[Path, Axes], options: Options
) -> Capture:
    def trace(way: _Way) -> tuple[Capture, _Way]:
        try:
            capture = _trace(module, interface, dynamic, options, way)
        except NeedsSizesInCpp as need:
            return trace(
                dataclasses.replace(way, gives_cpp_sizes=True, has_generic_scan=need.is_in_generic_scan)
            )
        except state.NewState as found:
            return trace(dataclasses.replace(way, state=way.state | found.ids))
        return capture, way

    with _LOCKS.setdefault(id(module), threading.RLock()):  # another trace would see this one's changes
        capture, way = trace(_Way())
        if not capture.tracer.questions.has_spelled:
            return capture
        with contextlib.suppress(ExportError):  # a size became text: does the graph depend on that text?
            other, _ = trace(dataclasses.replace(way, spelling="symbol"))
            if _fingerprint(other) == _fingerprint(capture):
                return capture
        return trace(dataclasses.replace(way, spelling="fixed"))[0]


def _fingerprint(capture: Capture) -> Any:
    return fingerprint(capture.builder.root, [y for _, y in capture.outputs])


def _trace(
    module: torch.nn.Module, interface: Interface, dynamic: Mapping[Path, Axes], options: Options, way: _Way
) -> Capture:
    capture, snapshot = (
        Capture(interface, options, way.gives_cpp_sizes),
        Snapshot(module, interface.arguments),
    )
    tracer = capture.tracer
    tracer.locator, tracer.questions.spelling = Locator(snapshot.modules), way.spelling
    tracer.names = {
        key: (name, is_weight or key in way.state) for key, (name, is_weight) in snapshot.tensors.items()
    }
    with capture.builder.active(), tracer.active(), contextlib.ExitStack() as cleanup:
        cleanup.callback(snapshot.restore)
        if way.has_generic_scan:
            cleanup.enter_context(associative_scan_as_op())
        inputs = {
            path: capture.declare(interface.default_name(path), x, dynamic.get(path, {}))
            for path, x in interface.leaves
            if torch.is_tensor(x) or dynamic.get(path)
        }
        interface.inputs = list(inputs)
        arguments, args, kwargs = interface.call_with(inputs.get)

        def run() -> None:
            results = containers.results(unwrapped(module)(*args, **kwargs))
            is_keyed = lambda path: any(isinstance(key, Name) for key in path)
            capture.add_outputs(
                [(".".join(map(str, path)) if is_keyed(path) else None, y) for path, y in results]
            )
            state.add_updated_inputs(capture, inputs, dict(containers.leaves(arguments)))
            state.add_model_state(capture, snapshot)

        capture.run(run)
    return capture
