"""From a finished capture to an ONNX model."""

import dataclasses
from collections.abc import Iterator, Mapping

import onnx
import onnx_ir as ir
import torch

from torchlib._version import __version__
from torchlib.errors import UnsupportedError
from torchlib.exporter import naming
from torchlib.exporter.capture import Capture
from torchlib.graph.lowering import Lowering
from torchlib.graph.tensors import at_boundary, const
from torchlib.graph.value import Scope, Value
from torchlib.passes.pipeline import bake_weights, finish

NO_OUTPUT = "none"


@dataclasses.dataclass(frozen=True)
class Assumption:
    """Something that the exported model checks at run time. Where it does not hold, the model fails."""

    condition: str
    source: str
    """As "file:line: text"."""
    reason: str

    def __str__(self) -> str:
        return f"{self.condition}: {self.reason}" + (f"\n    at {self.source}" if self.source else "")


def assemble(capture: Capture) -> tuple[ir.Model, Lowering]:
    builder, options, root = capture.builder, capture.options, capture.builder.root
    if not capture.outputs and not root.inputs:
        raise UnsupportedError("the model neither takes nor returns a tensor or a number")
    with builder.active():
        # Runtimes do not load a model without outputs, so one that returns nothing gives a constant.
        outputs = capture.outputs or [(NO_OUTPUT, const(0, torch.float32))]
        values = [at_boundary(y) for _, y in outputs]
        capture.check_repeated_names()
        finish(values)
        if options.bakes_weights:
            bake_weights()
    for value, name in zip(
        root.inputs, naming.input_names([x.name for x in root.inputs], options.input_names)
    ):
        value.name = name
    taken = [x.name or "" for x in root.inputs]
    naming.check_output_names(options.output_names, len(capture.outputs), taken)
    weights = [x.name or "" for x in root.shared.values() if isinstance(x, Value) and x.weight is not None]
    lowering = Lowering(builder, naming.node_prefix, [*taken, *options.output_names, *weights])
    lowering.metadata = naming.source_metadata if options.source_info else None
    defaults = [name for name, _ in outputs[len(options.output_names) :]]
    names = [*options.output_names, *map(lowering.unique, defaults)]
    graph = lowering.graph(root, "main")
    for output, name in zip(graph.outputs, names):
        output.name, axes = name, options.output_axes.get(name)
        if isinstance(axes, Mapping) and output.shape is not None:
            output.shape = naming.with_axis_names(output.shape, axes, graph.inputs)
    for initializer in lowering.initializers:
        if initializer.name in (*taken, *names) and not initializer.is_graph_input():
            initializer.name = lowering.unique(initializer.name or "")
        graph.register_initializer(initializer)
    versions = {domain: options.custom_opsets.get(domain, used) for domain, used in builder.domains.items()}
    graph.opset_imports.update({"": options.opset, **versions})
    ir_version = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", options.opset)])
    return ir.Model(
        graph, ir_version=ir_version, producer_name="torchlib", producer_version=__version__
    ), lowering


def assumptions_in(scope: Scope, lowering: Lowering) -> Iterator[Assumption]:
    for node in scope.nodes:
        if node.assumption and id(node.outputs[0]) in lowering.values:
            yield Assumption(
                node.assumption[0], node.origin.source if node.origin else "", node.assumption[1]
            )
        for body in node.bodies:
            yield from assumptions_in(body, lowering)
