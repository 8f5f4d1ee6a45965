"""The order of the passes."""

import functools
from collections.abc import Sequence

from torchlib.graph.context import builder
from torchlib.graph.control import close_scope
from torchlib.graph.replacing import replace_nodes
from torchlib.graph.value import Value, count_uses
from torchlib.passes.early_checks import check_at_an_input
from torchlib.passes.empty_constants import expand_empty_constants
from torchlib.passes.fold_batch_norm import fold_batch_norm
from torchlib.passes.fusions import FUSIONS
from torchlib.passes.recurrent_weights import stack_recurrent_weights
from torchlib.passes.transposed_weights import store_transposed

_BAKERS = {
    "Transpose": store_transposed,
    "BatchNormalization": fold_batch_norm,
    **dict.fromkeys(("LSTM", "GRU", "RNN"), stack_recurrent_weights),
}


def finish(outputs: Sequence[Value]) -> None:
    """Give the current builder's graph its outputs and checks, fuse it, and suit it to the target."""
    target = builder().target
    builder().root.outputs = list(outputs)
    check_at_an_input()
    close_scope(outputs)
    replace_nodes(functools.cache(lambda op_type: [*FUSIONS.get(op_type, ()), *target.rules(op_type)]))
    expand_empty_constants()


def bake_weights() -> None:
    """Do in the file what runtimes would do to the weights on loading."""
    root = builder().root
    uses = count_uses(root)
    uses.update(map(id, root.inputs))  # state stays as it is
    is_baked = lambda node: (
        node.op_type in _BAKERS and node.is_needed(uses) and _BAKERS[node.op_type](node, uses)
    )
    root.nodes = [node for node in root.nodes if not is_baked(node)]
