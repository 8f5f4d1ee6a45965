"""Every model of the zoo in every runtime, beside the node count of `torch.onnx.export`."""

import sys

import torch

import torchlib
from benchmarks.timing import stock
from tests.portability import runtimes, zoo
from tests.portability.plainness import oddities

RUNTIMES = [runtimes.installed, runtimes.oldest, runtimes.openvino, runtimes.web]


def failures(case, program):
    yield from oddities(program)
    for runtime in RUNTIMES:
        try:
            runtimes.assert_runs_alike(runtime, program, case.model, case.inputs(3, 11), case.inputs(1, 4))
        except (AssertionError, RuntimeError) as error:
            yield f"{runtime.__name__}: {' '.join(str(error).split())[-300:]}"


def main():
    torch.set_num_threads(1)
    print("| Model | Nodes | Stock's | Ratio | Failures |\n| --- | --- | --- | --- | --- |")
    has_failed = False
    for name in sys.argv[1:] or zoo.MODELS:
        case = zoo.build(name)
        export = lambda exporter, case=case: exporter(
            case.model, case.inputs(2, 7), dynamic_shapes=case.dynamic_shapes
        )
        program = export(torchlib.export)
        ours, found = len(program.model.graph), "; ".join(failures(case, program))
        try:
            theirs = len(list(export(stock).model.graph.all_nodes()))
        except torch.onnx.OnnxExporterError:
            theirs = float("nan")
        print(f"| {name} | {ours} | {theirs} | {ours / theirs:.2f} | {found} |", flush=True)
        has_failed |= bool(found)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
