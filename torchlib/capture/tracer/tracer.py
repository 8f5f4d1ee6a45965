"""The tracer. It takes each ATen call, translates it, and hands back tensors without data."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import torch

from torchlib._torch import (
    FakeTensor,
    HigherOrderOperator,
    TorchDispatchMode,
    intercepting,
    is_composite,
    untraced,
)
from torchlib.authoring.overload import name_of
from torchlib.capture import aliasing, layout
from torchlib.capture.aliasing import Cell, base_name
from torchlib.capture.blockers import CAPTURE, Blocker, blocker_at, refusal
from torchlib.capture.origin import Locator, Origin
from torchlib.capture.recording import Replay, Step, really_running
from torchlib.capture.rewriting.sites import IdentityTests, Misjudged, Site
from torchlib.capture.tracer import results, squeezing, translation, writes
from torchlib.capture.tracer.calls import Call
from torchlib.capture.tracer.examples import Example
from torchlib.capture.tracer.functions import Functions, NeedsSizesInCpp
from torchlib.capture.tracer.numbers import ACTIVE, Depends
from torchlib.capture.tracer.questions import Questions
from torchlib.capture.tracer.regions import Region, Rewriting
from torchlib.capture.tracer.tensor import Traced, shape_of
from torchlib.capture.weights import constant, weight
from torchlib.errors import UnsupportedError
from torchlib.graph import sizes
from torchlib.graph.context import builder
from torchlib.graph.value import Scope, Value

_CPU = torch.device("cpu")
_LAYERS = ("linear", "conv1d", "conv2d", "conv3d")
_CUTS = ("unbind", "split", "chunk")
"""A rewritten function can loop over a dynamic number of their pieces."""
_WITHOUT_SIZES = ("lift_fresh", "detach", "alias", "_local_scalar_dense", "item")
"""C++ calls these on its own account, and has computed nothing from a size for them."""


@functools.cache
def _has_own_dispatch(kind: type[torch.Tensor]) -> bool:
    return (
        not issubclass(kind, Traced | FakeTensor)
        and kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    )


class _Ops(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, tracer: "Tracer") -> None:
        self.tracer = tracer

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # skipping it would import it

    def __torch_dispatch__(self, target: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        tracer = self.tracer
        if any(map(_has_own_dispatch, types)):
            return NotImplemented  # a tensor subclass says what it computes, in calls that come back here
        if isinstance(target, HigherOrderOperator):
            tracer.refuse(f"the higher-order op {target.name()} has no translation", "Use plain ops.")
        if not tracer.functions.is_calling and base_name(target) not in _WITHOUT_SIZES:
            tracer.need_sizes_in_cpp()  # TorchScript or an extension is making calls
        if target is torch.ops.aten.size.default:  # from C++ that takes no symbolic sizes
            return [*map(int, shape_of(args[0]))]
        if tracer.differentiates and base_name(target) in ("view", "_unsafe_view") and type(args[1]) is list:
            target = (
                torch.ops.aten.reshape.default
            )  # C++ has chosen a view by strides that are not the real ones
        return tracer.call(target, *tracer.functions.plain_numbers.restore(target, args, kwargs or {}))


class Tracer:
    """One trace into the current builder.

    C++ sees the example's sizes, which is quick. Where C++ itself computes with them, as `vmap`, TorchScript
    and composite ops do, the trace is made with `gives_cpp_sizes`.
    """

    def __init__(
        self,
        overrides: Mapping[str, Callable[..., Any]] | None = None,
        gives_cpp_sizes: bool = False,
        decomposing: tuple[Any, ...] = (),
    ) -> None:
        self.overrides, self.gives_cpp_sizes, self.decomposing = overrides or {}, gives_cpp_sizes, decomposing
        self.is_decomposing, self.is_running, self.is_dynamic = bool(decomposing), False, False
        self.locator, self.questions, self.functions = Locator({}), Questions(self), Functions(self)
        self.layout = layout.Layout(lambda x: self.questions.fix(x, "the model depends on a memory layout"))
        self.names: dict[int, tuple[str, bool]] = {}
        """By id, the name of each of the model's tensors, and whether it is a weight."""
        self.held: dict[int, tuple[torch.Tensor, Cell]] = {}
        """By id, the real tensors that the model has used."""
        self.unpacked: dict[int, tuple[Any, ...]] = {}
        """By id, each sparse or packed weight, with the plain tensors that it is made of."""
        self.scripted: dict[Any, Any] = {}
        """By its graph, the Python form of each TorchScript function. All traces of an export share it."""
        self.inputs: list[tuple[Any, Any]] = []
        """Each input, with its real example."""
        self.steps: list[Step] = []
        self.blockers: list[Blocker] = []
        self.bug: Exception | None = None
        """The last error of a translation that was not a refusal."""
        self.changes: Callable[[], Iterable[Any]] = tuple
        """How the module's attributes differ from those that the trace began with."""
        self.failed: list[Call] = []
        """The calls that have raised an error."""
        self.outer: Tracer | None = None
        """That whose op this one decomposes."""
        self.origin: Origin | None = None
        """Where calls come from, if the call stack would not tell."""
        self.advance: Callable[[], Any] = lambda: None
        self.rewriting, self.identity_tests = Rewriting(), IdentityTests()
        self.differentiates = False
        """Whether the model runs above autograd, which then splits composite ops and records their pieces."""
        self.wants_gradients = False
        """Whether the model has set `requires_grad` on a tensor."""
        self.may_rewrite = False
        """Whether the trace can be made again, with more functions rewritten."""
        self.regions: list[Region] = []
        """The arms and loop bodies that the trace is in."""
        self.sites: dict[Scope, Site] = {}
        """Those of all regions so far."""
        self.repeats = 0
        """How many of the open branches trace what follows them in both arms."""
        self._replay: Replay | None = None
        self._once_written: set[int] = set()

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Inside, traced tensors and sizes refer to this tracer."""
        token, was_running, self.is_running = ACTIVE.set(self), self.is_running, True
        try:
            yield
        finally:
            ACTIVE.reset(token)
            self.is_running = was_running
            self.locator.forget()

    def tracing(self, with_autograd: bool = False) -> Any:
        """Inside, this thread's calls of PyTorch come to the tracer."""
        return intercepting(self.functions, _Ops(self), with_autograd)

    def is_off_example(self) -> bool:
        """Whether the trace is in an arm that the example does not take. Its sizes need not fit there."""
        if self.outer:
            with self.outer.active():
                return self.outer.is_off_example()
        return not all(region.is_taken() for region in self.regions)

    def hold_what_has_failed(self, start: int = 0) -> None:
        """The model has gone on after these errors, so it has caught them."""
        calls, self.failed = self.failed[start:], self.failed[:start]
        for call in calls:
            outer, self.origin = self.origin, call.step.origin
            try:
                for operand in call.operands:
                    self.questions.fix(operand, "the model catches an error that other sizes might not raise")
            finally:
                self.origin = outer

    def need_sizes_in_cpp(self) -> None:
        if self.is_dynamic and not self.gives_cpp_sizes:
            raise NeedsSizesInCpp

    def locate(self, op: Any = None) -> Origin:
        if self.is_decomposing:
            return builder().origin
        return self.locator.locate(op) if self.origin is None else self.origin._replace(op=op)

    def block(self, reason: str, advice: str) -> None:
        """Note why the model can't be exported. It stands even if the model catches the exception."""
        origin = self.locate()
        self.blockers.append(Blocker(CAPTURE, reason, advice, (), origin.module, origin.source))

    def refuse(self, reason: str, advice: str) -> NoReturn:
        if self.is_decomposing:
            raise UnsupportedError(reason)
        self.block(reason, advice)
        raise refusal(self.blockers)

    # Tensors and their values

    def tensor(self, value: Any, example: Example, depends: int, device: torch.device = _CPU) -> Traced:
        """One with memory of its own."""
        return Traced(self, Cell(value, example, depends, example.is_row_major), example, device)

    def cell_of(self, x: torch.Tensor) -> Cell:
        if isinstance(x, Traced) and x.tracer is self:
            return x.cell
        if id(x) not in self.held:
            real = x.outlived() if isinstance(x, Traced) else x
            name, is_weight = self.names.get(id(x), ("constant", False))
            with builder().within(builder().root), untraced():
                value = (weight if is_weight else constant)(real, name)
                cell = Cell(value, Example.of(real), Depends.WEIGHTS if is_weight else Depends.NOTHING)
                cell.is_row_major, cell.is_given = real.is_contiguous(), True
            self.held[id(x)] = x, cell
        return self.held[id(x)][1]

    def read(self, cell: Cell) -> Value:
        if cell.base.stale:
            raise Misjudged(cell.base.stale, "a later write shows which tensor is its result")
        for doubt in cell.base.doubts:
            if (not doubt.side_of(cell)) in doubt.written:
                writes.settle(self, doubt)
        value = cell.read()
        if value is None:
            raise UnsupportedError("it uses a result that only training needs, and that is not translated")
        if sizes.facts().equals and value.dims:
            dims = tuple(map(sizes.settled, value.dims))
            if not self.regions or cell.example.admits([n if type(n) is int else None for n in dims]):
                value.narrow_dims(dims)
        return value

    def sizes_of(self, x: Traced) -> Value | None:
        """A value with the shape of `x`. Its elements may be out of date."""
        if type(x.cell) is squeezing.Squeezed:
            with untraced():
                x.cell.read()
        return x.cell.value

    def real(self, x: Any) -> Any:
        """What a tensor or a number is for the example, which takes running the model so far."""
        replay = self._caught_up()
        with really_running():
            return replay.real(x)

    def run(self, step: Step) -> Any:
        """The real results of a step that is not on record yet."""
        replay = self._caught_up()
        with really_running():
            return replay.call(step)

    def _caught_up(self) -> Replay:
        if self.is_decomposing:
            raise UnsupportedError("it depends on the values of a tensor")
        sure = next((region.start for region in self.regions if not region.is_taken()), len(self.steps))
        self._replay = self._replay or Replay(self.inputs, self.is_written)
        self._replay.catch_up(self.steps, sure)
        return self._replay

    def is_written(self, x: Any) -> bool:
        cell = x.cell if isinstance(x, Traced) and x.tracer is self else self.held.get(id(x), (None, None))[1]
        return cell is None or cell.base.version > 0 or id(x) in self._once_written

    def start_another_call(self) -> None:
        """From here on, the model's tensors have their first values again."""
        self._once_written |= {key for key, (_, cell) in self.held.items() if cell.version}
        self.held.clear()

    def forget_steps(self, start: int) -> list[Step]:
        """Take the last steps off the record. What has been replayed is done again when it is next needed."""
        taken = self.steps[start:]
        del self.steps[start:]
        if self._replay and self._replay.position > start:
            self._replay = None
        return taken

    def restart_replay(self) -> None:
        self._replay = None

    # Calls

    def call(self, target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Translate one ATen call, and give its results."""
        self.advance()
        step = Step(target, args, kwargs, self.locate(target))
        if self.functions.autocast and is_composite(target):
            step.autocast = self.functions.autocast
        outer, builder().origin = builder().origin, step.origin
        try:
            with untraced():
                if aliasing.written_arguments(target) or writes.updates_statistics(step):
                    return writes.write(self, step)
                squeezed = squeezing.squeeze(self, step)
                step.result = self.compute(step) if squeezed is None else squeezed
                self.record(step)
                return step.result
        finally:
            builder().origin = outer

    def note_alias(self, alias: Traced, x: Traced) -> None:
        self.record(
            Step(torch.ops.aten.alias.default, [x], {}, self.locate(torch.ops.aten.alias.default), alias)
        )

    def record(self, step: Step) -> None:
        given = step.result if isinstance(step.result, list | tuple) else [step.result]
        step.values = [
            y.cell.value if isinstance(y, Traced) and y.cell.version == y.cell.base.version else None
            for y in given
        ]
        self.steps.append(step)

    def compute(self, step: Step) -> Any:
        """The results of a call that writes nothing."""
        call = Call(self, step)
        try:
            call.read()
            return results.traced_results(call, self.translate(call))
        except UnsupportedError as error:
            if self.is_decomposing:
                raise
            expected = call.expected(math.inf) or call.really_expected()
            self.blockers.append(blocker_at(step.origin, call.tensors, error))
            if not call.gives_tensors:
                raise refusal(self.blockers) from error
            return results.stand_ins(call, expected)
        except Exception as error:
            self.failed.append(call)
            if not self.is_decomposing and call.expected(math.inf) is None and not self.is_off_example():
                call.really_expected()  # PyTorch's own error, if the arguments are at fault
            self.bug = error
            raise

    def translate(self, call: Call) -> Any:
        target, name = call.step.target, name_of(call.step.target)
        if name in layout.STRIDED and name not in self.overrides:
            owner = self.read(layout.owner_of(call.cells[0]))
            return self.layout.address(name, call.cells[0], owner, call.args[1:], call.kwargs)
        if base_name(target) in _LAYERS:
            self._match_features(call)
        checks = len(builder().scope.checks)
        try:
            values = translation.translate(self, target, call.args, call.kwargs)
        except UnsupportedError as error:
            if not call.fix_numbers(error):
                raise
            return self.translate(call)
        for check in builder().scope.checks[checks:]:
            if base_name(target) in _CUTS:
                self.questions.ask_for_rewriting()
            self.questions.learn_from(check, f"{name} needs it")
        return values

    def _match_features(self, call: Call) -> None:
        """A layer fails in eager too unless its input has the features that its weight takes."""
        x, kernel, groups = *call.args[:2], (*call.args, *[1] * 7)[6]
        if call.is_dynamic and 2 <= kernel.rank <= x.rank + 1 and isinstance(groups, int):
            given, taken = x.dims[1 - kernel.rank], kernel.dims[1]
            if (
                isinstance(given, Value)
                and given.formula
                and isinstance(taken, int)
                and given.hint == taken * groups
            ):
                builder().scope.facts = sizes.facts().with_zero(given.formula - taken * groups)
                self.questions.refuse_fixed_dimensions(
                    f"{name_of(call.step.target)} takes that many features"
                )

    def learn_sizes(self, value: Value, example: Example, is_static: bool) -> None:
        """Give each size that the translation left open a value, and tell it the example's."""
        value.dtype = value.dtype or example.dtype  # an op of another domain leaves these open
        if value.dims is None:
            value.dims = (None,) * len(example.shape)
        if is_static:
            if value.scope is builder().scope and value.const is None:
                value.dims = example.shape
            return
        for size, hint in zip(value.shape, example.shape):
            if type(size) is not int:
                self.is_dynamic = True
                size.is_size |= (
                    size.scope is builder().scope or not self.regions
                )  # it may be so only in this arm
                if size.formula is None:
                    sizes.name_size(size)
                if size.hint is None:
                    size.hint = hint
