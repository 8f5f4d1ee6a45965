"""What a graph holds that common providers lack."""

import onnx_ir as ir

_RARE_OPS = {"If", "Loop", "Scan", "Sum", "IsNaN", "IsInf"}
_RARE_DTYPES = {ir.DataType.DOUBLE, ir.DataType.UINT8, ir.DataType.INT8, ir.DataType.INT16}


def oddities(program):
    nodes = list(program.model.graph.all_nodes())
    values = [x for node in nodes for x in (*node.inputs, *node.outputs) if x is not None]
    is_integer_product = lambda node: (
        node.op_type == "MatMul" and not node.outputs[0].dtype.is_floating_point()
    )
    return sorted(
        {node.op_type for node in nodes} & _RARE_OPS
        | {x.dtype.name for x in values if x.dtype in _RARE_DTYPES}
        | {"integer MatMul" for node in nodes if is_integer_product(node)}
    )
