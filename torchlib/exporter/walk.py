"""The walk over an FX graph, which translates each node once, as `torch.export` gave it."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx.node import map_arg

from torchlib._torch import HigherOrderOperator, is_transform_step, pytree
from torchlib.authoring.dispatcher import dispatch
from torchlib.authoring.overload import name_of
from torchlib.authoring.registry import overloads_of
from torchlib.authoring.types import Weak
from torchlib.errors import UnsupportedError
from torchlib.exporter import aliasing
from torchlib.exporter.aliasing import Cell, NotTrackedError, View, ViewOp, read
from torchlib.exporter.autocast import call_with_autocast
from torchlib.exporter.control_flow import HIGHER_ORDER
from torchlib.exporter.decomposition import decompose, decomposer
from torchlib.exporter.strides import LAYOUT_QUERIES, STRIDED, Memory, owner_of, query_layout, require_copy
from torchlib.exporter.symbols import SYMBOLIC, Symbols
from torchlib.exporter.weights import constant
from torchlib.graph import dtypes
from torchlib.graph.context import builder
from torchlib.graph.control import require
from torchlib.graph.tensors import cast
from torchlib.graph.value import Value


class Walker:
    """Translates the graphs of one trace into the current builder."""

    def __init__(
        self, symbols: Symbols, overrides: Mapping[str, Callable[..., Any]], decomposing: tuple[Any, ...] = ()
    ) -> None:
        self.symbols, self.overrides, self.decomposing = symbols, overrides, decomposing
        self.tracks_views = False
        self.autocasting = {device for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)}
        """The device types for which autocast is on."""

    def nested(self) -> "Walker":
        """For a subgraph. It may be translated more than once, and its symbols mean other sizes each time."""
        walker = Walker(Symbols(), self.overrides, self.decomposing)
        walker.autocasting = self.autocasting
        return walker

    def run(self, module: torch.fx.GraphModule, inputs: Sequence[Any]) -> Any:
        """The graph's outputs. An input that is given as a `Cell` sees what the graph writes to it."""
        return read(self.run_on_cells(module, inputs))

    def run_on_cells(self, module: torch.fx.GraphModule, inputs: Sequence[Any]) -> Any:
        if any(is_transform_step(node.target) for node in module.graph.nodes):
            raise NotTrackedError("the program uses vmap or another function transform")
        if not self.decomposing and any(map(aliasing.updates_statistics, module.graph.nodes)):
            raise NotTrackedError("a normalisation layer updates its running statistics")
        self.tracks_views = self.tracks_views or _mutates(module)
        if self.tracks_views and not aliasing.records_aliasing(module.graph):
            raise NotTrackedError("the program does not record which tensors share memory")
        telling_copies = aliasing.telling_copies(module.graph) if self.tracks_views else set()
        env: dict[torch.fx.Node, Any] = {}
        remaining, outer_origin = iter(inputs), builder().origin
        for node in module.graph.nodes:
            if node.op == "placeholder":
                given = next(remaining)
                checked = self.symbols.reconcile(read(given), node.meta.get("val"))
                env[node] = given if isinstance(given, Cell) else _own(checked, node.meta.get("val"))
            elif node.op == "get_attr":
                found = operator.attrgetter(node.target)(module)
                env[node] = Cell(constant(found, node.target)) if isinstance(found, torch.Tensor) else found
            elif node.op == "output":
                builder().origin = outer_origin
                return map_arg(node.args[0], env.__getitem__)
            else:
                builder().origin = outer_origin if self.decomposing else node
                env[node] = self.visit(node, env)
                if node in telling_copies:
                    require_copy(node, self.symbols)
        raise AssertionError("an FX graph ends with its output")

    def visit(self, node: torch.fx.Node, env: dict[torch.fx.Node, Any]) -> Any:
        target, expected = node.target, node.meta.get("val")
        if target is operator.getitem:
            item = env[node.args[0]][node.args[1]]
            # A list's items may have no sizes on record until they are taken out.
            return (
                item
                if isinstance(item, Cell | list)
                else _own(self.symbols.reconcile(item, expected), expected)
            )
        if type(expected) in SYMBOLIC and (earlier := self.symbols.find(expected.node.expr)) is not None:
            return earlier
        if isinstance(target, HigherOrderOperator):
            if target.name() not in HIGHER_ORDER:
                raise UnsupportedError(f"the higher-order op {target.name()} has no translation")
            cells = HIGHER_ORDER[target.name()](
                self, *map_arg(node.args, env.__getitem__), **map_arg(node.kwargs, env.__getitem__)
            )
            checked = self.symbols.reconcile(read(cells), expected)
            return [
                c if isinstance(c, Cell) else _own(y, e)
                for c, y, e in zip(cells, checked, expected or checked)
            ]
        args, kwargs = map_arg((node.args, node.kwargs), lambda source: _argument(env[source], source))
        if name_of(target) in LAYOUT_QUERIES:
            return query_layout(node, self.symbols)
        if name_of(target) in STRIDED and name_of(target) not in self.overrides:
            return self._address_memory(node, env, args, kwargs)
        if aliasing.written_arguments(target):
            return self._write(node, env, args, dict(kwargs))
        if self.autocasting:
            result = call_with_autocast(self.call, self.autocasting, target, args, kwargs, expected)
        else:
            result = self.call(target, args, kwargs)
        result = self.symbols.reconcile(result, expected)
        if target is torch.ops.aten.masked_select.default:
            _lift_false_bound(node, self.symbols)
        elif name_of(target) == "torchvision::nms":  # its fake kernel claims that two boxes are always kept
            self.symbols.define(expected.numel() >= 2, True)
        return (
            self._hold(node, env, target, args, kwargs, result)
            if self.tracks_views
            else _own(result, expected)
        )

    def call(self, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Translate one functional op: by an override, by its overloads, or else by decomposing it."""
        name = name_of(target)
        if name in self.overrides:
            return self.overrides[name](*args, **kwargs)
        if not overloads_of(name) and (view := aliasing.without_copy(target)) is not target:
            return self.call(view, args, kwargs)
        checks = len(builder().scope.checks)
        try:
            return dispatch(name, args, kwargs)
        except UnsupportedError as error:
            if decomposer(target) is None or self.decomposing.count(target) > 1:
                raise
            del builder().scope.checks[checks:]
            try:
                return self._decompose(target, args, kwargs)
            except UnsupportedError as inner:
                if overloads_of(name):
                    raise error from None
                raise UnsupportedError(
                    f"{name} has no translation, and its decomposition cannot be used: {inner}"
                ) from inner

    def stand_in(self, expected: Any) -> Any:
        """What a node that could not be translated would have given."""
        if isinstance(expected, list | tuple):
            return [self.stand_in(item) for item in expected]
        if type(expected) in SYMBOLIC:
            return self.symbols.define(expected, Value(SYMBOLIC[type(expected)], (), builder().scope))
        if not isinstance(expected, torch.Tensor):
            return expected
        dtype = expected.dtype if expected.dtype in dtypes.ALL else torch.float32
        part = Value(dtype.to_real(), (None,) * expected.dim(), builder().scope)
        value = cast(part, dtype)
        return Cell(self.symbols.reconcile(value, expected) if dtype == expected.dtype else value)

    def _decompose(self, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        traced, inputs, sizes = decompose(target, args, kwargs)
        symbols = Symbols()
        builder().scope.shared.update(
            ((symbols, symbol), size) for symbol, size in zip(traced.symbols, sizes)
        )
        for assumption in traced.assumptions:
            require(
                symbols.evaluate(assumption), f"{name_of(target)} was exported for sizes with {assumption}"
            )
        return Walker(symbols, self.overrides, (*self.decomposing, target)).run(traced.graph, inputs)

    def _hold(self, node: torch.fx.Node, env: Any, target: Any, args: Any, kwargs: Any, result: Any) -> Any:
        """Put each tensor of a result in a cell, as a view if it shares an input's memory."""

        def hold(value: Any, expected: Any, item: int | None) -> Any:
            source = aliasing.viewed_input(node, expected, item)
            if source is None:
                return _own(value, expected)

            def apply(parent: Value) -> Any:
                swapped = pytree.tree_map(lambda x: parent if x is original else x, list(args))
                return self.call(target, swapped, kwargs)

            original = env[source].read()
            return View(value, env[source], ViewOp(target, args[1:], kwargs, apply, item))

        expected = node.meta.get("val")
        if isinstance(expected, list | tuple):
            return [hold(*pair, item) for item, pair in enumerate(zip(result, expected))]
        return hold(result, expected, None)

    def _address_memory(self, node: torch.fx.Node, env: Any, args: Any, kwargs: Any) -> Cell:
        """Translate `as_strided` or a relative, on the tensor that owns its argument's memory."""
        owner, expected = owner_of(node.args[0]), node.meta["val"]
        memory = Memory(self.symbols, owner.meta["val"], node.args[0].meta["val"])
        apply = lambda value: memory.call(name_of(node.target), value, args[1:], kwargs)
        result = self.symbols.reconcile(apply(env[owner].read()), expected)
        if not aliasing.is_view(node.target):
            return Cell(result)
        return View(result, env[owner], ViewOp(node.target, args[1:], kwargs, apply))

    def _write(self, node: torch.fx.Node, env: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Translate an in-place op, or one with `out=`."""
        functional, written = aliasing.functional_form(node.target), aliasing.written_arguments(node.target)
        if name_of(functional) in STRIDED:
            raise NotTrackedError(f"{name_of(node.target)} addresses a tensor's memory")
        destinations = [node.args[at] if at < len(node.args) else node.kwargs[name] for at, name in written]
        result = self.call(
            functional, args, {k: v for k, v in kwargs.items() if k not in dict(written).values()}
        )
        if torch.Tag.inplace_view in node.target.tags:  # such as `unsqueeze_`, which changes no memory
            if not aliasing.is_view(functional) and aliasing.is_private(destinations[0]):  # `resize_`
                return Cell(self.symbols.reconcile(result, node.meta["val"]))
            if not aliasing.is_view(functional):
                raise NotTrackedError(f"{name_of(node.target)} changes a tensor's memory")
            take = lambda parent: self.call(functional, (parent, *args[1:]), kwargs)
            view = ViewOp(functional, tuple(args[1:]), kwargs, take)
            return View(self.symbols.reconcile(result, node.meta["val"]), env[destinations[0]], view)
        cells = map_arg(destinations, env.__getitem__)
        expected = node.meta.get("val")
        results, flat = pytree.tree_leaves(result), pytree.tree_leaves(cells)
        for cell, value, wanted in zip(
            flat, results, pytree.tree_leaves(expected) if expected is not None else [None] * len(flat)
        ):
            cell.write(self.symbols.reconcile(cast(value, cell.value.dtype), wanted))
        return cells[0] if len(cells) == 1 else cells


def _own(value: Any, expected: Any) -> Any:
    """Tensors are held in cells. Sizes and other numbers are not."""
    if isinstance(value, list | tuple):
        return [_own(*pair) for pair in zip(value, expected or [None] * len(value))]
    return Cell(value) if isinstance(value, Value) and type(expected) not in SYMBOLIC else value


def _lift_false_bound(selection: torch.fx.Node, symbols: Symbols) -> None:
    """The trace asserts that no more is selected than the input holds, though the mask may broadcast it."""
    count, held = selection.meta["val"].numel(), selection.args[0].meta["val"].numel()
    if isinstance(held, int) and isinstance(count, torch.SymInt):
        symbols.define(count <= held, True)


def _argument(held: Any, source: torch.fx.Node) -> Any:
    if held is None and isinstance(source.meta.get("val"), torch.Tensor):
        raise UnsupportedError(f"it uses {source.name}, an output that is not translated")
    return Weak(held) if isinstance(held, Value) else read(held)


def _mutates(module: torch.fx.GraphModule) -> bool:
    graphs = (m.graph for m in module.modules() if isinstance(m, torch.fx.GraphModule))
    return any(aliasing.written_arguments(node.target) for graph in graphs for node in graph.nodes)
