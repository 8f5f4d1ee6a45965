"""Running op functions: scripted ones are compiled by ONNX Script on first use, then inlined."""

import ast
import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import onnx_ir as ir
import onnxscript.evaluator

from torchlib._onnxscript import ScriptCompiler, get_src_and_ast
from torchlib.authoring.parameters import Annotation, read_signature
from torchlib.errors import RegistrationError
from torchlib.graph.context import builder, op
from torchlib.graph.inlining import emit_foreign, inline
from torchlib.graph.signatures import NEWEST_OPSET

_ATTRIBUTE_TYPES = {"int": "int", "float": "float", "bool": "bool", "str": "str", "dtype": "int"}
_EVALUATOR_LOCK = threading.RLock()


@functools.cache
def compile_script(function: Callable[..., Any]) -> ir.Function:
    try:
        source, definition = get_src_and_ast(function)
        definition.returns = None
        definition.args.args += definition.args.kwonlyargs
        definition.args.defaults = definition.args.kwonlyargs = definition.args.kw_defaults = []
        for argument, parameter in zip(definition.args.args, read_signature(function)[0]):
            argument.annotation = _script_annotation(parameter.annotation, argument)
        newest = onnxscript.values.Opset("", NEWEST_OPSET)
        names = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
        names = {name: newest if found is op else found for name, found in names.items()}
        used = (names.get(node.id) for node in ast.walk(definition) if isinstance(node, ast.Name))
        default = next((o for o in used if isinstance(o, onnxscript.values.Opset) and not o.domain), newest)
        compiler = ScriptCompiler(onnxscript.values.Opset("torchlib", 1), names, source, default)
        return compiler.translate_function_def(definition)
    except Exception as error:
        message = f"{function.__name__} is not valid ONNX Script (pass trace_only=True to run it as Python)"
        raise RegistrationError(f"{message}: {error}") from error


def _script_annotation(annotation: Annotation, where: ast.AST) -> ast.expr | None:
    if annotation.tensor or annotation.kind not in _ATTRIBUTE_TYPES:
        return None
    name = _ATTRIBUTE_TYPES[annotation.kind]
    parsed = ast.parse(f"list[{name}]" if annotation.is_list else name, mode="eval").body
    return ast.copy_location(parsed, where)


def scripted(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that inlines the compiled form of `function`."""

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        bound = _signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        return _inline(compile_script(function), bound.arguments)

    return run


_signature = functools.cache(inspect.signature)


def _inline(function: ir.Function, named: Mapping[str, Any]) -> Any:
    outputs = inline(function, [named.get(x.name or "") for x in function.inputs], named)
    return tuple(outputs) if len(outputs) > 1 else outputs[0]


class _Evaluator:
    """Sends calls on ONNX Script's own opsets and functions to the builder."""

    def eval_op(self, called: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if not called.domain:
            return builder().emit(called.name, args, dict(kwargs))
        count = len(called.op_schema.outputs) if called.op_schema else 1
        attributes = {name: given for name, given in kwargs.items() if given is not None}
        outputs = emit_foreign(called.domain, called.opset.version, called.name, args, attributes, count)
        return tuple(outputs) if count > 1 else outputs[0]

    def eval_function(self, called: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return _inline(called.function_ir, _signature(called.function).bind(*args, **kwargs).arguments)


@contextlib.contextmanager
def evaluating(evaluator: Any = None) -> Iterator[None]:
    """Set ONNX Script's evaluator, by default to the builder. It is global, hence the lock."""
    with _EVALUATOR_LOCK, onnxscript.evaluator.default_as(evaluator or _Evaluator()):
        yield
