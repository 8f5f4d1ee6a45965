"""Scripted and traced functions as Python again. TorchScript's interpreter would take the example's sizes.

%4 : int = aten::size(%a, %3)   ->   v4 = v0.shape[v3]
%5 = aten::add(%a, %4, %1)      ->   v5 = names[0](v0, v4, v1)
"""

import contextlib
import functools
import hashlib
import linecache
import math
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from torchlib._shared_settings import shared
from torchlib._torch import SCRIPTED, op_with_schema, schema_of
from torchlib.capture.flow.heap import Blank
from torchlib.capture.tracer.numbers import ACTIVE, active

_ANY_OPERANDS = {
    **{"size": "[*{0}.shape]", "size/2": "{0}.shape[{1}]", "dim": "{0}.dim()", "numel": "{0}.numel()"},
    **{
        "len": "len({0})",
        "Int": "int({0})",
        "Float": "float({0})",
        "Bool": "bool({0})",
        "item": "{0}.item()",
    },
    **{"IntImplicit": "int({0})", "FloatImplicit": "float({0})", "ScalarImplicit": "{0}.item()"},
    **{
        "__getitem__/2": "{0}[{1}]",
        "TupleIndex/2": "{0}[{1}]",
        "_set_item/3": "{0}.__setitem__({1}, {2}) or {0}",
    },
    **{"append/2": "{0}.append({1}) or {0}", "extend/2": "{0}.extend({1})", "list": "list({0})"},
    **{"__is__/2": "{0} is {1}", "__isnot__/2": "{0} is not {1}", "__not__": "not {0}"},
    **{"unchecked_cast": "{0}", "unchecked_unwrap_optional": "{0}", "_unwrap_optional": "{0}"},
    **{"dtype": "{0}.dtype", "device": "{0}.device", "layout": "{0}.layout", "is_cuda": "{0}.is_cuda"},
    **{"is_floating_point": "{0}.is_floating_point()", "is_nested": "False", "is_scripting/0": "True"},
    **{"NumToTensor": "torch.tensor({0}, dtype=torch.float64 if isinstance({0}, float) else None)"},
    **{"__range_length/3": "len(range({0}, {1}, {2}))", "__derive_index/3": "{1} + {0} * {2}"},
    **{"tensor/4": "torch.tensor({0}, dtype=dtype({1}), device={2})", "Uninitialized/0": "Blank.UNSET"},
    **{"RaiseException/2": "raise RuntimeError({0})", "warn": "None", "warn/2": "None"},
}
_WITHOUT_TENSORS = {
    **{
        f"{name}/2": f"{{0}} {sign} {{1}}"
        for name, sign in zip(("add", "sub", "mul", "div", "remainder", "lt", "gt"), "+-*/%<>")
    },
    **{
        f"{name}/2": f"{{0}} {sign} {{1}}"
        for name, sign in {"floordiv": "//", "le": "<=", "ge": ">=", "eq": "==", "ne": "!="}.items()
    },
    **{
        "__and__/2": "{0} & {1}",
        "__or__/2": "{0} | {1}",
        "__contains__/2": "{1} in {0}",
        "neg": "-{0}",
        "abs": "abs({0})",
    },
    **{
        "min/2": "min({0}, {1})",
        "max/2": "max({0}, {1})",
        "slice/4": "{0}[{1}:{2}:{3}]",
        "pow/2": "math.pow({0}, {1})",
    },
    **{name: f"math.{name}({{0}})" for name in ("sqrt", "log", "exp", "floor", "ceil")},
}
"""By name, and the number of operands unless it is one."""


class _Unknown(Exception):
    """A node that has no spelling in Python."""


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: list[Any] = []
        self.variables: dict[int, str] = {}

    def variable(self, value: Any) -> str:
        return self.variables.setdefault(value.unique(), f"v{len(self.variables)}")

    def listed(self, values: Any) -> str:
        return "".join(f"{self.variable(value)}, " for value in values)

    def name(self, x: Any) -> str:
        self.names.append(x)
        return f"names[{len(self.names) - 1}]"

    def assign(self, indent: str, targets: Any, values: Any) -> None:
        self.lines.append(f"{indent}({self.listed(targets)}) = ({self.listed(values)})")

    def block(self, block: Any, indent: str) -> None:
        for node in block.nodes():
            inputs, outputs, inner = [*node.inputs()], [*node.outputs()], indent + "    "
            if node.kind() == "prim::If":
                for head, arm in zip((f"if {self.variable(inputs[0])}:", "else:"), node.blocks()):
                    self.lines.append(indent + head)
                    self.block(arm, inner)
                    self.assign(inner, outputs, arm.outputs())
            elif node.kind() == "prim::Loop":
                self._loop(node, indent)
            else:
                text, is_spread = self.expression(node), node.kind().endswith("Unpack") or len(outputs) > 1
                target = (
                    f"{self.listed(outputs)}= "
                    if is_spread
                    else "".join(f"{self.variable(y)} = " for y in outputs)
                )
                self.lines.append(indent + target + text)

    def _loop(self, node: Any, indent: str) -> None:
        (count, go, *first), (body,), inner = node.inputs(), node.blocks(), indent + "    "
        (index, *carried), going = body.inputs(), f"go{len(self.lines)}"
        self.assign(indent, carried, first)
        self.lines.append(f"{indent}{going} = {self.variable(go)}")
        if count.toIValue() == 2**63 - 1:  # a `while`, whose body has no use for the index
            self.lines.append(f"{indent}while {going}:")
        else:
            self.lines.append(f"{indent}for {self.variable(index)} in range({self.variable(count)}):")
            self.lines += [f"{inner}if not {going}:", f"{inner}    break"]
        self.block(body, inner)
        again, *results = body.outputs()
        self.lines.append(f"{inner}{going} = {self.variable(again)}")
        self.assign(inner, carried, results)
        self.assign(indent, node.outputs(), carried)

    def expression(self, node: Any) -> str:
        kind, operands = node.kind().partition("::")[2], [*map(self.variable, node.inputs())]
        key = kind if len(operands) == 1 else f"{kind}/{len(operands)}"
        has_tensors = any(str(x.type()) == "Tensor" for x in (*node.inputs(), *node.outputs()))
        if template := _ANY_OPERANDS.get(key) or (not has_tensors and _WITHOUT_TENSORS.get(key)):
            return template.format(*operands)
        match node.kind():
            case "prim::Constant":
                constant = None if "Function" in node.output().type().kind() else node.output().toIValue()
                return f"list({self.name(constant)})" if type(constant) is list else self.name(constant)
            case "prim::GetAttr":
                return f"getattr({operands[0]}, {node.s('name')!r})"
            case "prim::ListConstruct":
                return f"[{', '.join(operands)}]"
            case "prim::TupleConstruct":
                return f"({self.listed(node.inputs())})"
            case "prim::DictConstruct":
                return f"dict(zip([{', '.join(operands[::2])}], [{', '.join(operands[1::2])}]))"
            case "prim::ListUnpack" | "prim::TupleUnpack" | "aten::format":
                return operands[0]  # the text of a message does without its numbers
            case "prim::ConstantChunk":
                return f"{operands[0]}.chunk({node.i('chunks')}, {node.i('dim')})"
        if (target := op_with_schema(node.schema())) is None:
            raise _Unknown(node.kind())
        arguments = zip(schema_of(target).arguments, operands)
        given = (f"{a.name}=" * a.kwarg_only + _converted(a, operand) for a, operand in arguments)
        return f"{self.name(target)}({', '.join(given)})"


def _converted(argument: Any, operand: str) -> str:
    """TorchScript holds dtypes and their like as numbers."""
    return next(
        (f"{word}({operand})" for name, word in _ENUMERATIONS.items() if name in str(argument.real_type)),
        operand,
    )


def _by_number(*members: Any) -> Callable[[Any], Any]:
    return lambda x: members[x] if type(x) is int else x


_ENUMERATIONS = {"ScalarType": "dtype", "Layout": "layout", "MemoryFormat": "memory_format"}
_GLOBALS: dict[str, Any] = {
    **{
        "torch": torch,
        "math": math,
        "Blank": Blank,
        "__name__": "scripted",
        "layout": _by_number(torch.strided),
    },
    "dtype": _by_number(
        *(
            torch.uint8,
            torch.int8,
            torch.int16,
            torch.int32,
            torch.int64,
            torch.float16,
            torch.float32,
            torch.float64,
        ),
        *(
            torch.complex32,
            torch.complex64,
            torch.complex128,
            torch.bool,
            torch.qint8,
            torch.quint8,
            torch.qint32,
        ),
        torch.bfloat16,
    ),
    "memory_format": _by_number(
        torch.contiguous_format, torch.preserve_format, torch.channels_last, torch.channels_last_3d
    ),
}


def as_python(scripted: Any) -> Callable[..., Any] | None:
    """A function of the graph's inputs. None if it has a node that only TorchScript can run."""
    graph, printer = scripted.inlined_graph, _Printer()
    printer.lines.append(f"def scripted({printer.listed(graph.inputs())}):")
    try:
        printer.block(graph, "    ")
    except _Unknown:
        return None
    source = "\n".join([*printer.lines, f"    return {printer.variable(next(graph.outputs()))}\n"])
    file = f"<TorchScript {scripted.name} {hashlib.sha1(source.encode()).hexdigest()[:8]}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    names: Any = _GLOBALS | {"names": printer.names}
    exec(compile(source, file, "exec"), names)
    return names["scripted"]


def _has_graph(scripted: Any) -> bool:
    """A method of a C++ class has none."""
    with contextlib.suppress(RuntimeError):
        return scripted.graph is not None
    return False


def _call(scripted: Any, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if ACTIVE.get() is None or not _has_graph(scripted):
        return original(scripted, *args, **kwargs)
    functions, owner = active().scripted, [scripted.owner] if hasattr(scripted, "owner") else []
    if (graph := scripted.graph) not in functions:
        functions[graph] = as_python(scripted)
    if functions[graph] is None:
        return original(scripted, *args, **kwargs)
    later = scripted.schema.arguments[len(owner) + len(args) :]
    return functions[graph](
        *owner, *args, *(kwargs.get(argument.name, argument.default_value) for argument in later)
    )


@shared
def running_as_python() -> Iterator[None]:
    """PyTorch tells no mode of a call into TorchScript, so that is wrapped. Other threads pass through."""
    with contextlib.ExitStack() as patches:
        for kind in SCRIPTED:
            patches.enter_context(
                mock.patch.object(kind, "__call__", functools.partialmethod(_call, kind.__call__))
            )
        yield
