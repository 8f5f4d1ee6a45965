"""`flex_attention`. Its functions of one score are translated for all scores at once, by broadcasting."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from torchlib.authoring import Value, aten, cast, iota, op
from torchlib.authoring.overload import name_of
from torchlib.authoring.types import Weak
from torchlib.errors import UnsupportedError
from torchlib.exporter.aliasing import read
from torchlib.ops.nn.attention import attention_scores, grouped_product

if TYPE_CHECKING:
    from torchlib.exporter.walk import Walker

_ALSO_POINTWISE = {"index", "to", "_to_copy", "where", "__and__", "__or__", "__xor__", "floor_divide", "rsub"}
_IGNORE_THE_SHAPE = {"new_ones", "new_zeros", "new_full", "_assert_tensor_metadata"}


def flex_attention(
    walker: "Walker",
    query: Any,
    key: Any,
    value: Any,
    score_mod: GraphModule,
    block_mask: Sequence[Any],
    scale: float,
    _options: Any,
    score_buffers: Sequence[Any] = (),
    mask_buffers: Sequence[Any] = (),
) -> list[Value]:
    """The output, then each row's log-sum-exp and maximum, in base 2."""
    dtype = torch.promote_types(read(query).dtype, torch.float32)
    q, k, v = (cast(read(x), dtype) for x in (query, key, value))
    scores = attention_scores(q, k, None, scale, True)
    positions = [iota(size)[(..., *[None] * (3 - axis))] for axis, size in enumerate(scores.shape)]
    modified = _for_all(walker, score_mod, [scores, *positions], score_buffers)
    visible = _for_all(walker, block_mask[-1], positions, mask_buffers)
    scores = op.Expand(op.Where(visible, cast(modified, dtype), -math.inf), scores.shape)
    largest = aten.amax(scores, [-1])
    output = op.Where(
        largest[..., None] == -math.inf, 0, grouped_product(op.Softmax(scores, axis=-1), v, True)
    )
    return [
        cast(output, read(query).dtype),
        aten.logsumexp(scores, [-1]) / math.log(2),
        largest / math.log(2),
    ]


def _for_all(walker: "Walker", function: GraphModule, spread: Sequence[Value], buffers: Sequence[Any]) -> Any:
    """Translate a graph that was traced on scalars, with the tensors `spread` in their place."""
    placeholders = function.graph.find_nodes(op="placeholder")
    env: dict[Node, Any] = dict(zip(placeholders, [*spread, *read(buffers)]))
    varying = set(placeholders[: len(spread)])

    def argument(node: Node) -> Any:
        is_number = isinstance(env[node], Value) and not isinstance(node.meta.get("val"), torch.Tensor)
        return Weak(env[node]) if is_number else env[node]

    for node in function.graph.nodes:
        if node.op == "get_attr":
            raise UnsupportedError("its score_mod or mask_mod makes a tensor; make it outside instead")
        if node.op != "call_function":
            continue
        example, name = node.meta.get("val"), name_of(node.target).partition("::")[2].partition(".")[0]
        if varying.intersection(node.all_input_nodes) and name not in _IGNORE_THE_SHAPE:
            is_pointwise = name in _ALSO_POINTWISE or torch.Tag.pointwise in getattr(node.target, "tags", ())
            if not (is_pointwise and isinstance(example, torch.Tensor) and example.dim() == 0):
                raise UnsupportedError(
                    f"its score_mod or mask_mod uses {node.target}, which is not pointwise"
                )
            varying.add(node)
        result = walker.call(node.target, *map_arg((node.args, node.kwargs), argument))
        env[node] = cast(result, example.dtype) if isinstance(example, torch.Tensor) else result
    return env[function.graph.output_node().all_input_nodes[0]]
