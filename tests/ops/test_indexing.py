"""Indexing and scattering at sizes that take the fast paths, which OpInfo's samples are too small for."""

import onnxruntime
import pytest
import torch

from tests.helpers import assert_matches, export, op_types

R, T, randint = torch.randn, torch.tensor, torch.randint


def test_gathering():
    def gather(x, i, j):
        rows = i[:4, None, None].expand(-1, 3, x.size(2)) % 5
        return x[:, i[:, None], j], x[..., j], x.take(j), x[i % 4, :, j], x.gather(1, rows), x[x > 0]

    make = lambda n, k: (R(4, 20, n), randint(-20, 20, (k,)), randint(-n, n, (k,)))
    axes = [{2: "n"}, {0: "k"}, {0: "k"}]
    assert_matches(gather, make(30, 40), make(1, 4), dynamic=axes)


@pytest.mark.parametrize("axes", [None, [{0: "n", 1: "t", 2: "d"}]])
def test_slice_assignment(axes):
    def assign(x):
        y = x.clone()
        y[:, 2] = x[:, 0]
        y[..., 1::2] = x[..., 1::2] * 2
        y[:, -3:-1] += 1
        y[1:, ::3, :5] = 0
        y.chunk(2, -1)[1].neg_()
        y.diagonal(1, 1, 2).zero_()
        return y

    others = [(R(1, 3, 7),), (R(0, 9, 2),)] if axes else []
    assert_matches(assign, (R(8, 12, 32),), *others, dynamic=axes)


def test_masks_select_whole_rows():
    def fill(x, mask, source):
        y, wide = x.clone(), mask[..., None].expand_as(x)
        y[mask] = source[0]
        return y, x.masked_scatter(wide, source), x.masked_select(wide), source[0].masked_select(wide)

    make = lambda n, share: (R(2, n, 16), torch.rand(2, n) < share, R(20, 16))
    assert_matches(fill, make(5, 0.5), make(3, 0), make(0, 0), dynamic=[{1: "n"}, {1: "n"}, None])


@pytest.mark.parametrize("opset", [13, 20])
def test_reductions_keep_nan_and_untouched_slots(opset):
    def reduce(x, index, src):
        wide = index[:, None].expand_as(src)
        kinds = [(kind, own) for kind in ("sum", "prod", "mean", "amax", "amin") for own in (True, False)]
        return [x.scatter_reduce(0, wide, src, kind, include_self=own) for kind, own in kinds]

    x, index, src = R(4, 16), T([0, 2, 0, 0, 2]), R(5, 16)
    spoilt = [torch.where(torch.rand_like(y) < 0.2, torch.nan, y) for y in (x, src)]
    others = (spoilt[0], index, spoilt[1]), (spoilt[0], T([3, 1]), spoilt[1][:2])
    assert_matches(reduce, (x, index, src), *others, dynamic=[None, {0: "k"}, {0: "k"}], opset_version=opset)


def test_threads_lose_no_update():
    """ONNX Runtime's ScatterND would."""
    add = lambda x, index, rows: x.index_add(0, index, rows)
    axes = [{0: "n"}, {0: "k"}, {0: "k"}]
    make = lambda n, index: (torch.zeros(n, 32), index, randint(9, (len(index), 32)).float())
    hub = torch.where(torch.rand(500) < 0.7, 3, randint(100, (500,)))
    others = make(100, hub), make(9, torch.randperm(9)), make(3, hub[:0])
    program = assert_matches(add, make(5, randint(5, (40,))), *others, dynamic=axes)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 4
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
    crowded = make(2, randint(2, (50_000,)))
    for _ in range(5):
        (actual,) = session.run(None, {i.name: x.numpy() for i, x in zip(session.get_inputs(), crowded)})
        torch.testing.assert_close(torch.from_numpy(actual), add(*crowded), rtol=0, atol=0)


def test_writing_a_slice_needs_no_scatter():
    def shift(x):
        y = x.clone()
        y[..., 1:] = x[..., :-1]
        return y

    assert set(op_types(export(shift, (R(4, 8),)))) == {"Slice", "Concat"}


class GraphNetwork(torch.nn.Module):
    """Mean aggregation over neighbours, then mean pooling of each graph in a batch."""

    def __init__(self, width=16, graphs=3):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(2 * width, width) for _ in range(2))
        self.graphs = graphs

    @staticmethod
    def mean(rows, slots, count):
        index = slots[:, None].expand_as(rows)
        return rows.new_zeros(count, rows.size(1)).scatter_reduce(0, index, rows, "mean", include_self=False)

    def forward(self, nodes, edges, graph):
        source, target = edges
        for layer in self.layers:
            nodes = layer(torch.cat([nodes, self.mean(nodes[source], target, nodes.size(0))], 1)).relu()
        return self.mean(nodes, graph, self.graphs)


def test_graph_network_with_scatter_mean():
    make = lambda nodes, edges: (R(nodes, 16), randint(nodes, (2, edges)), randint(3, (nodes,)))
    axes = ({0: "nodes"}, {1: "edges"}, {0: "nodes"})
    assert_matches(GraphNetwork().eval(), make(10, 30), make(200, 900), make(1, 0), dynamic=axes)


def test_a_few_columns_of_a_long_table():
    f = lambda x, i: (x[..., [2, 0]], x[..., i], x.long()[..., i], x[..., None][:, :, i.view(1, 2)])
    inputs = lambda rows: (torch.randn(2, rows, 3) * 9, torch.tensor([-1, 1]))
    assert_matches(f, inputs(900), inputs(1), inputs(0), dynamic=[{1: "rows"}, None])


@pytest.mark.parametrize("start", [0, 1, -2])
def test_two_ranges_index_a_grid(start):
    grid = lambda x: x[torch.arange(x.shape[0])[:, None], torch.arange(start, x.shape[1])[None]]
    assert_matches(grid, (torch.randn(3, 4),), (torch.randn(5, 2),), dynamic=[{0: "n", 1: "m"}])
