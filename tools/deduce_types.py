"""Derive from a scripted overload's body which dtypes its inputs and outputs can take, and which are equal.

Only real dtypes are deduced: ONNX has no complex arithmetic, and the builder mixes complex with real freely.
"""

import argparse
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import onnx_ir as ir
import torch

from torchlib._onnxscript import LITERAL
from torchlib.authoring.overload import Overload, name_of
from torchlib.authoring.parameters import read_signature
from torchlib.authoring.registry import overloads_of
from torchlib.authoring.scripting import compile_script
from torchlib.authoring.types import Dtypes
from torchlib.graph import dtypes, legalise
from torchlib.graph.signatures import signature

REAL = dtypes.REAL | dtypes.BOOL


@dataclass(eq=False)
class Variable:
    """The dtype of some values. Those that must be equal have the same `root`."""

    allowed: frozenset[torch.dtype] = REAL
    parent: "Variable | None" = None

    @property
    def root(self) -> "Variable":
        return self.parent.root if self.parent else self

    def unite(self, other: "Variable") -> None:
        mine, theirs = self.root, other.root
        if mine is not theirs:
            mine.allowed, theirs.parent = mine.allowed & theirs.allowed, mine


def deduce(function: Callable[..., Any], legalised: bool = False) -> dict[str, Variable]:
    """The variable of each tensor parameter, by name, and of each result, as "result 0" and so on.

    `legalised` adds the dtypes that the builder reaches by widening or by composing an op from others.
    """
    compiled = compile_script(function)
    tensors = {p.name for p in read_signature(function)[0] if p.annotation.tensor}
    inputs = {x: Variable() for x in compiled.inputs if x.name in tensors}
    deduction = _Deduction(dict(inputs), legalised)
    deduction.visit(compiled)
    results = {
        f"result {at}": deduction.variables.get(y, Variable()) for at, y in enumerate(compiled.outputs)
    }
    return {str(x.name): v.root for x, v in inputs.items()} | {name: v.root for name, v in results.items()}


@dataclass
class _Deduction:
    variables: dict[ir.Value, Variable]
    """Python numbers have none, since they take the dtype of whatever they meet."""
    legalised: bool

    def visit(self, nodes: Iterable[ir.Node]) -> None:
        for node in nodes:
            if node.domain:  # a Python helper or a foreign op, which may return anything
                self.variables.update((y, Variable()) for y in node.outputs)
            elif node.op_type == "If":
                branches = [node.attributes[name].as_graph() for name in ("then_branch", "else_branch")]
                self.visit(itertools.chain(*branches))
                self._equate(node.outputs, *(branch.outputs for branch in branches))
            elif node.op_type == "Loop":
                body = node.attributes["body"].as_graph()
                self._equate(node.inputs[2:], body.inputs[2:])
                self.visit(body)
                self._equate(node.outputs, body.inputs[2:], body.outputs[1:])
            elif node.op_type == "CastLike":
                self._equate(node.outputs, node.inputs[1:])
            elif LITERAL not in node.meta and any(x in self.variables for x in node.inputs):
                self._apply_schema(node)

    def _equate(self, *columns: Sequence[ir.Value | None]) -> None:
        for values in zip(*columns):
            known = [self.variables[x] for x in values if x in self.variables]
            for variable in known:
                known[0].unite(variable)
                self.variables.update((x, variable) for x in values if x is not None)

    def _apply_schema(self, node: ir.Node) -> None:
        found = signature(node.op_type)
        assert found is not None
        shared = {
            name: Variable(self._allowed(node.op_type, allowed)) for name, allowed in found.allowed.items()
        }
        for x, formal in _paired(node.inputs, found.schema.inputs):
            if x in self.variables and found.allowed[formal.type_str]:  # else a sequence
                shared[formal.type_str].unite(self.variables[x])
        for y, formal in _paired(node.outputs, found.schema.outputs):
            allowed = found.allowed[formal.type_str]
            # Legalisation casts inputs. It never changes what a comparison or an index comes out as.
            if len(allowed) == 1 and formal.type_str not in found.input_variables:
                self.variables[y] = Variable(allowed)
            elif allowed:
                self.variables[y] = shared[formal.type_str]
        to = node.attributes.get("to")
        if node.op_type == "Cast" and to is not None and not to.is_ref():
            self.variables[node.outputs[0]] = Variable(REAL & {dtypes.to_torch(to.value)})

    def _allowed(self, op_type: str, allowed: frozenset[torch.dtype]) -> frozenset[torch.dtype]:
        if not self.legalised:
            return allowed & REAL
        if op_type in legalise._COMPOSITIONS and len(allowed) > 1:
            return REAL
        return frozenset(d for d in REAL if not allowed.isdisjoint((d, *legalise._widenings(op_type, d))))


def _paired(values: Sequence[Any], formals: Sequence[onnx.defs.OpSchema.FormalParameter]) -> Iterator[Any]:
    """The last formal parameter may be variadic."""
    return zip(values, itertools.chain(formals, itertools.repeat(formals[-1])))


def contradictions(overload: Overload) -> Iterator[str]:
    """Where the annotations promise what the body cannot do, even after legalisation."""
    deduced = deduce(overload.function, legalised=True)
    inputs = {p.name: p.annotation.tensor for p in overload.parameters if p.annotation.tensor}
    if any(REAL.isdisjoint(tensor.allowed) for tensor in inputs.values()):
        return
    results = {f"result {at}": r.tensor for at, r in enumerate(overload.results) if r.tensor}
    # A plain `Value` promises nothing.
    declared = {n: t for n, t in (inputs | results).items() if n in deduced and t != Dtypes(dtypes.ALL)}
    for name, tensor in declared.items():
        excess = (tensor.allowed & REAL) - deduced[name].allowed
        if excess and name in inputs:
            yield f"{name} is annotated with {_names(excess)}, which the body cannot take"
        elif excess and (
            tensor.variable in {t.variable for t in inputs.values()} - {None}
            or excess == tensor.allowed & REAL
        ):
            yield f"{name} is annotated with {_names(excess)}, which the body cannot give"
    for (a, first), (b, second) in itertools.combinations(declared.items(), 2):
        if deduced[a] is deduced[b] and a in inputs and not _same(first, second):
            yield f"{a} and {b} have one dtype in the body, but not in the annotations"


def _same(a: Dtypes, b: Dtypes) -> bool:
    return bool(a.variable and a.variable == b.variable) or len(a.allowed | b.allowed) == 1


def _names(allowed: frozenset[torch.dtype]) -> str:
    return ", ".join(sorted(map(dtypes.name, allowed))) or "nothing"


def describe(overload: Overload) -> Iterator[str]:
    strict, legalised = deduce(overload.function), deduce(overload.function, legalised=True)
    for variable in dict.fromkeys(strict.values()):
        names = [name for name in strict if strict[name] is variable]
        yield f"{' = '.join(names)}: {_names(variable.allowed)}"
        if added := legalised[names[0]].allowed - variable.allowed:
            yield f"  and through legalisation: {_names(added)}"
    yield from (f"CONTRADICTION: {text}" for text in contradictions(overload))


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.deduce_types", description=__doc__)
    parser.add_argument("op", help="such as aten::div.Tensor_mode")
    name = name_of(parser.parse_args(arguments).op)
    scripted = [overload for overload in overloads_of(name) if overload.scripted]
    if not scripted:
        parser.error(f"{name} has no scripted overload")
    for overload in scripted:
        print(overload.name, *describe(overload), sep="\n  ")


if __name__ == "__main__":
    main()
