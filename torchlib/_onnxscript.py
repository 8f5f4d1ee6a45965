"""Every private ONNX Script name that torchlib uses."""

import ast
import types
from typing import Any

import onnx_ir as ir
import onnxscript
from onnxscript._internal.ast_utils import get_src_and_ast
from onnxscript._internal.converter import Converter

__all__ = ["CALLEE", "HELPER_DOMAIN", "LITERAL", "ScriptCompiler", "get_src_and_ast"]

LITERAL = "torchlib.literal"
"""The key in `node.meta` of a Constant node that stands for a Python value."""
CALLEE = "callee"
"""The key in `node.meta` of the op or function that the script called."""
HELPER_DOMAIN = "torchlib.helper"


class ScriptCompiler(Converter):
    """ONNX Script's compiler, with exact literals and calls to plain Python helpers."""

    def _emit_const(self, pyvalue: Any, suggested_name: str | None, info: Any) -> ir.Value:
        # The base class would round floats to float32.
        value = super()._emit_const(0, "literal", info)
        value.producer().meta[LITERAL] = pyvalue
        return value

    def _is_constant_expr(self, node: ast.AST) -> bool:
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            return isinstance(self.globals.get(node.value.id), (types.ModuleType, type))
        return not isinstance(node, ast.Call) and super()._is_constant_expr(node)

    def _translate_unary_op_expr(self, node: ast.UnaryOp) -> Any:
        if self._is_constant_expr(node):
            return self._emit_const(self._eval_constant_expr(node), None, self._source_of(node))
        return super()._translate_unary_op_expr(node)

    def _translate_attr(self, attr_name: str, expr: ast.AST, attr_meta: Any = None) -> ir.Attr | None:
        if not self._is_constant_expr(expr):
            return super()._translate_attr(attr_name, expr, attr_meta)
        # The builder converts attributes itself, and knows `to=torch.int64`.
        return ir.Attr(attr_name, ir.AttributeType.UNDEFINED, self._eval_constant_expr(expr))

    def _translate_callee_expr(self, node: ast.AST) -> Any:
        helper = self.globals.get(node.id) if isinstance(node, ast.Name) else None
        if not isinstance(helper, types.FunctionType):
            return super()._translate_callee_expr(node)
        callee = onnxscript.values.Op(onnxscript.values.Opset(HELPER_DOMAIN, 1), helper.__name__)
        callee.function = helper
        return callee
