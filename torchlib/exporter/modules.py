"""Capturing a module by running its Python."""

import contextlib
import dataclasses
import inspect
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from torchlib._torch import associative_scan_as_op, untraced, unwrapped
from torchlib.capture.origin import Locator
from torchlib.capture.tracer import twins
from torchlib.capture.tracer.functions import NeedsSizesInCpp
from torchlib.capture.tracer.questions import Spelling
from torchlib.capture.tracer.symbolic import honouring_symbolic_methods
from torchlib.errors import ExportError
from torchlib.exporter import containers, later_calls, state
from torchlib.exporter.capture import Capture, Options
from torchlib.exporter.containers import Name, Path
from torchlib.exporter.dynamic_shapes import Axes
from torchlib.exporter.interface import Interface
from torchlib.exporter.snapshot import Change, Snapshot

_LOCKS: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


@dataclasses.dataclass(frozen=True)
class _Way:
    """What earlier traces of the model have shown. Nearly all models need only the first."""

    gives_cpp_sizes: bool = False
    has_generic_scan: bool = False
    spelling: Spelling = "example"
    twinned: tuple[twins.Namespace, ...] | None = ()
    state: frozenset[int] = frozenset()
    """The ids of the tensor attributes that are state."""


def signature_of(module: torch.nn.Module) -> inspect.Signature:
    return inspect.signature(unwrapped(module).forward)


@contextlib.contextmanager
def in_mode(module: torch.nn.Module, is_training: bool | None) -> Iterator[None]:
    """None keeps each submodule's mode. The flags are set directly, as `train` may also change weights."""
    with _LOCKS.setdefault(id(module), threading.RLock()):  # another export would see this one's changes
        others = [inner for inner in module.modules() if is_training not in (None, inner.training)]
        try:
            for inner in others:
                inner.training = bool(is_training)
            yield
        finally:
            for inner in others:
                inner.training = not is_training


def capture_module(
    module: torch.nn.Module, interface: Interface, dynamic: Mapping[Path, Axes], options: Options
) -> Capture:
    uncarried: list[Change] = []

    def call_once(capture: Capture, snapshot: Snapshot, call: later_calls.Call) -> None:
        call(lambda x: x)
        uncarried[:] = [
            change for change in snapshot.changes() if id(change.before) not in capture.tracer.held
        ]

    def trace(way: _Way, script: later_calls.Script = call_once) -> tuple[Capture, _Way]:
        try:
            return _trace(module, interface, dynamic, options, way, script), way
        except NeedsSizesInCpp as need:
            way = dataclasses.replace(way, gives_cpp_sizes=True, has_generic_scan=need.is_in_generic_scan)
        except twins.NeedsTwins as need:
            way = dataclasses.replace(way, twinned=(*(way.twinned or ()), need.namespace))
        except state.NewState as found:
            way = dataclasses.replace(way, state=way.state | found.ids)
        except ExportError:
            with contextlib.suppress(ExportError):  # the model may need the plain number that a twin withheld
                if way.twinned and script is call_once:
                    return trace(dataclasses.replace(way, twinned=None))
            raise
        return trace(way, script)

    def ignores_text() -> bool:
        """A size has become text. Is the graph the same with another text?"""
        with contextlib.suppress(ExportError):
            return (
                trace(dataclasses.replace(way, spelling="symbol"))[0].fingerprint() == capture.fingerprint()
            )
        return False

    with honouring_symbolic_methods():
        capture, way = trace(_Way())
        if capture.tracer.questions.has_spelled and not ignores_text():
            capture, way = trace(dataclasses.replace(way, spelling="fixed"))
        if uncarried:
            later_calls.check(uncarried, capture.fingerprint(), lambda script: trace(way, script))
    return capture


def _trace(
    module: torch.nn.Module,
    interface: Interface,
    dynamic: Mapping[Path, Axes],
    options: Options,
    way: _Way,
    script: later_calls.Script,
) -> Capture:
    snapshot = Snapshot(module, interface.arguments)
    capture = Capture(interface, options, way.gives_cpp_sizes)
    capture.changes, tracer = snapshot.changes, capture.tracer
    tracer.locator, tracer.questions.spelling = Locator(snapshot.modules), way.spelling
    tracer.questions.twinned = way.twinned
    tracer.names = {
        key: (name, is_weight or key in way.state) for key, (name, is_weight) in snapshot.tensors.items()
    }
    with capture.builder.active(), tracer.active(), contextlib.ExitStack() as cleanup:
        cleanup.callback(snapshot.restore)
        if way.twinned:
            cleanup.enter_context(twins.standing_in(way.twinned))
        if way.has_generic_scan:
            cleanup.enter_context(associative_scan_as_op())
        inputs = {
            path: capture.declare(interface.default_name(path), x, dynamic.get(path, {}))
            for path, x in interface.leaves
            if torch.is_tensor(x) or dynamic.get(path)
        }
        interface.inputs = list(inputs)

        def call(replace: Callable[[Any], Any]) -> None:
            given = {path: replace(x) for path, x in inputs.items()}
            with untraced():
                arguments, args, kwargs = interface.call_with(given.get)
            results = containers.results(unwrapped(module)(*args, **kwargs))
            is_keyed = lambda path: any(isinstance(key, Name) for key in path)
            capture.add_outputs(
                [(".".join(map(str, path)) if is_keyed(path) else None, y) for path, y in results]
            )
            state.add_updated_inputs(capture, given, dict(containers.leaves(arguments)))
            state.add_model_state(capture, can_trace_again=True)

        capture.run(lambda: script(capture, snapshot, call))
    return capture
