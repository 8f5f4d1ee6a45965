"""Capturing a module by running its Python."""

import contextlib
import dataclasses
import functools
import inspect
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from torchlib._torch import associative_scan_as_op, untraced, unwrapped
from torchlib.capture.blockers import CAPTURE, Blocker, refusal
from torchlib.capture.flow import forks
from torchlib.capture.origin import Locator, following
from torchlib.capture.rewriting.sites import Misjudged, NeedsRewriting
from torchlib.capture.rewriting.swapping import Rewrites
from torchlib.capture.rewriting.torchscript import running_as_python
from torchlib.capture.tracer import derivatives
from torchlib.capture.tracer.functions import NeedsSizesInCpp
from torchlib.capture.tracer.numbers import Depends
from torchlib.capture.tracer.questions import Fork, Spelling
from torchlib.capture.tracer.regions import Rewriting, find_escapes
from torchlib.capture.tracer.symbolic import honouring_symbolic_methods
from torchlib.errors import ExportError
from torchlib.exporter import containers, later_calls, state
from torchlib.exporter.capture import Capture, Options
from torchlib.exporter.containers import Name, Path
from torchlib.exporter.dynamic_shapes import Axes
from torchlib.exporter.interface import Interface
from torchlib.exporter.snapshot import Snapshot
from torchlib.graph.pruning import prune

MOST_TRACES = 200

_LOCKS: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


@dataclasses.dataclass(frozen=True)
class _Way:
    """What earlier traces of the model have shown. Nearly all models need only the first."""

    gives_cpp_sizes: bool = False
    has_generic_scan: bool = False
    differentiates: bool = False
    spelling: Spelling = "example"
    rewriting: Rewriting | None = dataclasses.field(default_factory=Rewriting)
    """None if no function may be rewritten."""
    state: frozenset[int] = frozenset()
    """The ids of the tensor attributes that are state."""


def signature_of(module: torch.nn.Module) -> inspect.Signature:
    forward = unwrapped(module).forward
    if not hasattr(forward, "schema"):
        return inspect.signature(forward)
    default = lambda argument: (
        argument.default_value if argument.has_default_value() else inspect.Parameter.empty
    )
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD  # of a scripted or traced module
    return inspect.Signature(
        [inspect.Parameter(a.name, kind, default=default(a)) for a in forward.schema.arguments[1:]]
    )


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
    traces = _Traces(functools.partial(_trace, module, interface, dynamic, options, {}))
    with honouring_symbolic_methods(), running_as_python():
        try:
            return traces.settled(_Way())
        except ExportError:
            for way in traces.fallbacks():
                with contextlib.suppress(ExportError):
                    return traces.settled(way)
            raise


def _call_once(capture: Capture, snapshot: Snapshot, call: later_calls.Call) -> None:
    call(lambda x: x)
    capture.uncarried = [
        change for change in snapshot.changes() if id(change.before) not in capture.tracer.held
    ]


class _Traces:
    """Those of one export."""

    def __init__(self, trace: Callable[[_Way, later_calls.Script], Capture]) -> None:
        self.trace, self.way, self.count, self.rewrites = trace, _Way(), 0, Rewrites()

    def settled(self, way: _Way) -> Capture:
        """A trace whose graph holds for every call."""
        self.way = way
        capture = self.complete()
        if capture.state and capture.tracer.questions.has_held_weights and way.rewriting == Rewriting():
            rewriting = dataclasses.replace(
                capture.tracer.rewriting, least_kept=Depends.WEIGHTS
            )  # a buffer moves on
            self.way = dataclasses.replace(self.way, rewriting=rewriting)
            capture = self.complete()
        if capture.tracer.questions.has_spelled and not self._ignores_text(capture):
            self.way = dataclasses.replace(self.way, spelling="fixed")
            capture = self.complete()
        if capture.uncarried:
            later_calls.check(capture.uncarried, capture.fingerprint(), self.complete)
        return capture

    def fallbacks(self) -> list[_Way]:
        """A model may need the plain number that a rewritten function has withheld. It then gets a check."""
        if not self.way.rewriting or not (self.way.rewriting.codes or self.way.rewriting.forks):
            return []
        return [
            _Way(rewriting=Rewriting(self.way.rewriting.codes, least_kept=Depends.VALUES)),
            _Way(rewriting=None),
        ]

    def _ignores_text(self, capture: Capture) -> bool:
        """A size has become text. Is the graph the same with another text?"""
        way, self.way = self.way, dataclasses.replace(self.way, spelling="symbol")
        try:
            return self.complete().fingerprint() == capture.fingerprint()
        except ExportError:
            return False
        finally:
            self.way = way

    def complete(self, script: later_calls.Script = _call_once) -> Capture:
        """Trace until a trace reaches the end, each time in the way that the last has called for."""
        while (count := self.count) < MOST_TRACES:
            self.count, rewriting = count + 1, self.way.rewriting or Rewriting()
            try:
                with self.rewrites.of(rewriting.codes):
                    return self.trace(self.way, script)
            except NeedsSizesInCpp as need:
                learned: Any = {"gives_cpp_sizes": True, "has_generic_scan": need.is_in_generic_scan}
            except derivatives.NeedsAutograd:
                learned = {"gives_cpp_sizes": True, "differentiates": True}
            except NeedsRewriting as need:
                learned = {
                    "rewriting": dataclasses.replace(rewriting, codes={**rewriting.codes, **need.codes})
                }
            except Fork:
                learned = {"rewriting": dataclasses.replace(rewriting, forks=True)}
            except Misjudged as found:
                reasons = {found.site.place: [*rewriting.misjudged.get(found.site.place, ()), found.reason]}
                learned = {
                    "rewriting": dataclasses.replace(rewriting, misjudged={**rewriting.misjudged, **reasons})
                }
            except state.NewState as new:
                learned = {"state": self.way.state | new.ids}
            self.way = dataclasses.replace(self.way, **learned)
        reason = f"it asks about sizes or values in more places than {MOST_TRACES} traces can find"
        raise refusal([Blocker(CAPTURE, reason, "Make fewer dimensions dynamic, or export it in parts.")])


def _trace(
    module: torch.nn.Module,
    interface: Interface,
    dynamic: Mapping[Path, Axes],
    options: Options,
    scripted: dict[Any, Any],
    way: _Way,
    script: later_calls.Script,
) -> Capture:
    snapshot = Snapshot(module, interface.arguments)
    capture = Capture(interface, options, way.gives_cpp_sizes)
    capture.tracer.changes, tracer = snapshot.changes, capture.tracer
    tracer.locator, tracer.questions.spelling = Locator(snapshot.modules), way.spelling
    tracer.rewriting, tracer.may_rewrite = way.rewriting or Rewriting(), way.rewriting is not None
    tracer.scripted = scripted
    tracer.names = {
        key: (name, is_weight or key in way.state) for key, (name, is_weight) in snapshot.tensors.items()
    }
    with capture.builder.active(), tracer.active(), contextlib.ExitStack() as cleanup:
        cleanup.callback(snapshot.restore)
        if tracer.rewriting.codes:
            cleanup.enter_context(following(tracer.identity_tests.note))
        if way.differentiates:
            tracer.differentiates = True
            cleanup.enter_context(derivatives.with_gradients_set_aside(module))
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
            results = forks.call(lambda: containers.results(unwrapped(module)(*args, **kwargs)))
            tracer.hold_what_has_failed()
            tracer.identity_tests.require_rewritten(tracer.rewriting.codes)
            is_keyed = lambda path: any(isinstance(key, Name) for key in path)
            capture.add_outputs(
                [(".".join(map(str, path)) if is_keyed(path) else None, y) for path, y in results]
            )
            state.add_updated_inputs(capture, given, dict(containers.leaves(arguments)))
            state.add_model_state(capture, can_trace_again=True)
            if tracer.sites:
                find_escapes(capture.builder.root, [y for _, y in capture.outputs], tracer.sites)

        capture.run(lambda: script(capture, snapshot, call))
        if tracer.sites and script is _call_once:
            prune(capture.builder.root, [y for _, y in capture.outputs])
    return capture
