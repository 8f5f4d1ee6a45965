"""Calls that write: in-place ops, `out=`, and the running statistics of normalisation layers."""

import dataclasses
from typing import TYPE_CHECKING, Any

import torch

from torchlib._torch import is_in_transform, pytree, schema_of
from torchlib.authoring.overload import name_of
from torchlib.capture import aliasing, layout
from torchlib.capture.aliasing import Cell, View, base_name
from torchlib.capture.blockers import blocker_at
from torchlib.capture.decomposition import decomposer
from torchlib.capture.recording import Step
from torchlib.capture.rewriting.sites import Misjudged
from torchlib.capture.tracer.calls import Call
from torchlib.capture.tracer.examples import Example
from torchlib.capture.tracer.tensor import Traced
from torchlib.errors import UnsupportedError
from torchlib.graph.context import builder
from torchlib.graph.scopes import is_visible
from torchlib.graph.tensors import cast, is_static, known
from torchlib.graph.value import Value

if TYPE_CHECKING:
    from torchlib.capture.tracer.regions import Region
    from torchlib.capture.tracer.tracer import Tracer

aten = torch.ops.aten
_FROM_OUTSIDE = "it writes to a tensor from outside a branch or a loop; return the new value instead"
_NORMALISATIONS = {
    getattr(aten, name).default
    for name in ("batch_norm", "native_batch_norm", "_native_batch_norm_legit", "instance_norm")
}


def updates_statistics(step: Step) -> bool:
    """These write to `running_mean` and `running_var` in training, though most schemas do not say so."""
    return step.target in _NORMALISATIONS and step.args[3] is not None and bool(step.args[5])


def write(tracer: "Tracer", step: Step) -> Any:
    if updates_statistics(step):
        return _normalise_and_update(tracer, step)
    target, written = step.target, aliasing.written_arguments(step.target)
    functional = aliasing.functional_form(target)
    if functional is None and (function := decomposer(target)):
        with tracer.tracing():
            return function(*step.args, **step.kwargs)
    destinations = [step.args[at] if at < len(step.args) else step.kwargs[name] for at, name in written]
    outs = {name for _, name in written}
    named = {name: x for name, x in step.kwargs.items() if name not in outs}
    pure = dataclasses.replace(step, target=functional, kwargs=named)
    returned = [y for y in schema_of(target).returns if y.alias_info]
    step.result = destinations[0] if len(returned) == 1 else tuple(destinations) if returned else None
    try:
        if functional is None:
            raise UnsupportedError(f"{name_of(target)} writes to its arguments and has no functional form")
        if torch.Tag.inplace_view in target.tags:  # such as `unsqueeze_`, which changes no element
            _change_shape(tracer, destinations[0], tracer.compute(_as_view(tracer, pure)))
        elif written[0][0] == 0 and len(written) == 1:
            _write_in_place(tracer, pure, destinations[0])
        else:
            results = pytree.tree_leaves(tracer.compute(pure))
            flat = pytree.tree_leaves(destinations)
            for destination, result in zip(flat, results[-len(flat) :]):
                _write_out(tracer, destination, result)
            if own := results[: -len(flat)]:
                step.result = own[0] if len(own) == 1 else tuple(own)
    except UnsupportedError as error:
        if tracer.is_decomposing:
            raise
        tracer.blockers.append(blocker_at(step.origin, pytree.tree_leaves(destinations), error))
    tracer.record(step)
    return step.result


def _write_in_place(tracer: "Tracer", pure: Step, destination: Any) -> None:
    call = Call(tracer, pure)
    call.read()
    for x, value in zip(*map(pytree.tree_leaves, (destination, tracer.translate(call)))):
        cell, dtype = tracer.cell_of(x), x.dtype
        fits = cell.example.admits(value.hints) or tracer.is_off_example()
        if not fits or not torch.can_cast(value.dtype or dtype, dtype):
            raise RuntimeError(f"{name_of(pure.origin.op)} cannot write {value} to a tensor of {cell.value}")
        store(tracer, cell, value, call.depends)


def _write_out(tracer: "Tracer", destination: Any, result: Traced) -> None:
    """`out=` resizes a tensor of another shape."""
    cell, value, depends = tracer.cell_of(destination), tracer.read(result.cell), result.cell.base.depends
    is_shared = cell.base.has_views or cell.base.is_given
    is_shared = is_shared or cell.scope is not builder().scope or bool(cell.aliases)
    if cell.example.shape == result.example.shape and is_shared:
        for size, wanted in zip(cell.value.shape, value.shape):
            tracer.questions.assume(size == wanted, "out= would otherwise resize memory that tensors share")
        store(tracer, cell, value, depends)
    elif is_shared and not any(known(size == 0) for size in cell.base.value.shape):
        raise UnsupportedError("its out= resizes memory that other tensors share")
    else:
        example = cell.example if cell.example.shape == result.example.shape else result.example
        value = cast(value, cell.example.dtype)
        rebind(
            tracer,
            destination,
            tracer.tensor(value, example._replace(dtype=value.dtype), depends, result.place),
        )


def store(tracer: "Tracer", cell: Cell, value: Value, depends: int) -> None:
    base = cell.base
    _before_write(tracer, base)
    for alias, site in base.aliases.items():
        alias.stale = site
    value.dtype = value.dtype or cell.example.dtype
    cell.write(aliasing.with_sizes_of(cast(value, cell.example.dtype), cell.value))
    base.depends = max(base.depends, depends)
    for each in base.doubts:
        each.written.add(each.side_of(cell))


def replace(tracer: "Tracer", base: Cell, value: Value, depends: int) -> None:
    """Give a cell what a branch or a loop has written to it."""
    _before_write(tracer, base)
    base.write(aliasing.with_sizes_of(value, base.value))
    base.depends = max(base.depends, depends)


def _before_write(tracer: "Tracer", base: Cell) -> None:
    if base.scope is not builder().scope:
        if not tracer.regions or tracer.regions[-1].scope is not builder().scope:
            raise UnsupportedError(_FROM_OUTSIDE)
        if tracer.differentiates or is_in_transform():
            raise Misjudged(
                tracer.regions[-1].site, "a derivative or a vmap would have to pass through its write"
            )
        tracer.regions[-1].note_write(base)
    if base.is_given and not base.version:
        tracer.restart_replay()  # which has to work on a copy from now on


def _as_view(tracer: "Tracer", step: Step) -> Step:
    """`resize_` to no more elements than there are reads the same memory in order."""
    if base_name(step.origin.op) == "resize_" and all(type(size) is int for size in step.args[1]):
        cell, wanted = tracer.cell_of(step.args[0]), Example.dense(step.args[1], torch.bool)
        example = cell.example
        is_shrunk = example.is_dense and wanted.span <= example.span and wanted.shape != example.shape
        if is_shrunk and is_static(*cell.value.shape) and not step.kwargs:
            view = [step.args[0], [*wanted.shape], [*wanted.strides]]
            return dataclasses.replace(step, target=aten.as_strided.default, args=view)
    return step


def _change_shape(tracer: "Tracer", x: Any, changed: Traced) -> None:
    cell = tracer.cell_of(x)
    if changed.cell.base is not cell.base and (
        cell.base.has_views or not cell.is_row_major or cell.base.is_given
    ):
        raise UnsupportedError("it resizes memory that other tensors share")
    same = [x, *cell.tensors]
    for y in same:  # which grows
        for found in [
            each for each in tracer.cell_of(y).base.doubts if any(twin is y for twin in each.twins)
        ]:
            settle(tracer, found)
            same += [twin for twin in found.twins if not any(twin is z for z in same)]
    changed.cell.tensors = list({id(y): y for y in same}.values())
    for y in changed.cell.tensors:
        rebind(tracer, y, changed)


def rebind(tracer: "Tracer", x: Any, other: Traced) -> None:
    """Make `x` another name for `other`."""
    if not isinstance(x, Traced):
        raise UnsupportedError("it changes the shape or the memory of one of the model's own tensors")
    if x.cell.scope is not builder().scope and tracer.regions:
        raise Misjudged(
            tracer.regions[-1].site, "it changes the shape or the memory of a tensor from before it"
        )
    if x.cell.scope is not builder().scope:
        raise UnsupportedError(_FROM_OUTSIDE)
    for site in x.cell.aliases.values():
        raise Misjudged(site, "a later change of shape shows which tensor is its result")
    x.cell, x.example = other.cell, other.example
    torch._C.TensorBase.data.__set__(x, other)


def doubt(call: Call, result: Traced) -> None:
    source, step = call.cells[0], call.step
    twins = (call.tensors[0], result) if result.example.is_source else ()
    found = layout.Doubt(step.target, source, result.cell, step.kwargs.get("memory_format"), twins)
    for base in {source.base, result.cell.base}:
        base.doubts = [*base.doubts, found]
    for region in call.tracer.regions[-1:]:
        region.doubts.append(found)


def settle_within(region: "Region") -> None:
    """A check on a region's own tensors can only be made inside it. So it is made if it may yet be needed."""
    for found in region.doubts:
        source = found.source.base
        if found in source.doubts and source.scope is not region.scope:
            if found.written:
                settle(region.tracer, found)
            source.doubts = [other for other in source.doubts if other is not found]
            for cell in {found.result.base} - {source}:
                aliasing.share_memory(cell, [source, *cell.aliases], region.site)


def settle(tracer: "Tracer", found: layout.Doubt) -> None:
    """Hold the model to the sizes at which a reshape is what it is in the example, a view or a copy."""
    for base in {found.source.base, found.result.base}:
        base.doubts = [other for other in base.doubts if other is not found]
    kind = "a view" if isinstance(found.result, View) else "a copy"
    subject = f"sizes at which {base_name(found.target)} is {kind}"
    with builder().within(found.result.scope if is_visible(found.result.scope) else builder().scope):
        tracer.questions.assume(
            found.is_as_in_example(tracer.layout), "a later write shows which it is", subject
        )


def _normalise_and_update(tracer: "Tracer", step: Step) -> Any:
    x, weight, bias, mean, variance, _, momentum, *others = step.args
    target = (
        aten.native_batch_norm.default
        if step.target is aten._native_batch_norm_legit.default
        else step.target
    )
    with tracer.tracing():
        result = target(x, weight, bias, None, None, True, momentum, *others)
        is_per_instance = target is aten.instance_norm.default
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        axes = [*[0] * (not is_per_instance), *range(2, x.dim())]
        for running, now in ((mean, wide.mean(axes)), (variance, wide.var(axes))):
            running.copy_(running * (1 - momentum) + (now.mean(0) if is_per_instance else now) * momentum)
    return result
