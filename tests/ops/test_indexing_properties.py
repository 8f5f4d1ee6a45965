"""Random indexing, assignment and chains of views, against eager PyTorch. The examples are seeded."""

import torch
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.helpers import assert_matches

seeded = settings(
    max_examples=15,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
randoms = st.randoms(use_true_random=True)
PER_EXPORT = 4


def numbered(*shape):
    return torch.arange(1.0, torch.Size(shape).numel() + 1).view(shape)


def draw_shape(random):
    return [random.choice([1, 2, 3, 4, 6, 9]) for _ in range(random.randint(1, 4))]


def draw_slice(random, size):
    start, stop = (random.choice([None, random.randint(-size - 1, size + 1)]) for _ in range(2))
    return slice(start, stop, random.choice([None, None, 2, 3]))


def draw_key(random, shape):
    """Any mix of numbers, slices, new axes, positions and a mask. No element is selected twice."""
    key, axis, count = [], 0, None
    while axis < len(shape) and random.random() < 0.9:
        size, kind = shape[axis], random.choice(["number", "slice", "all", "new", "positions", "mask"])
        if kind == "mask" and count is None:
            sizes = shape[axis : axis + random.randint(1, 2)]
            key.append(torch.tensor([random.random() < 0.5 for _ in numbered(*sizes).flatten()]).view(sizes))
            axis, count = axis + len(sizes) - 1, 1
        elif kind == "positions":
            count = random.randint(0, size) if count is None else count
            places = random.sample(range(-size, 0), count if count <= size else 1)
            places = [at + size * random.randint(0, 1) for at in places]
            positions = torch.tensor(places, dtype=random.choice([torch.int32, torch.int64]))
            key.append(positions[:, None] if random.random() < 0.3 else positions)
        else:
            options = {
                "number": random.randrange(-size, size),
                "slice": draw_slice(random, size),
                "new": None,
            }
            key.append(options.get(kind, slice(None)))
        axis += kind != "new"
    return key + [...] * (random.random() < 0.3)


def split_key(key):
    """The tensors of a key, to be inputs of the model, and a function that puts them back."""

    def rebuild(tensors):
        remaining = iter(tensors)
        return tuple(next(remaining) if torch.is_tensor(k) else k for k in key)

    return [k for k in key if torch.is_tensor(k)], rebuild


def draw_selections(random):
    shapes = [draw_shape(random) for _ in range(PER_EXPORT)]
    tensors, rebuilds = zip(*(split_key(draw_key(random, shape)) for shape in shapes))
    return [numbered(*shape) for shape in shapes], list(tensors), rebuilds


@seeded
@given(randoms)
def test_indexing(random):
    xs, tensors, rebuilds = draw_selections(random)
    assert_matches(lambda xs, ts: [x[key(t)] for x, t, key in zip(xs, ts, rebuilds)], (xs, tensors))


@seeded
@given(randoms)
def test_assignment(random):
    xs, tensors, rebuilds = draw_selections(random)
    kinds = [random.choice(["number", "whole", "add", "row"]) for _ in xs]

    def assign(x, key, kind):
        y = x.clone()
        if kind == "add":
            y[key] += 0.5
        elif kind == "row" and x[key].dim() > 1:
            y[key] = -x[key].sum(0)
        else:
            y[key] = -x[key] if kind == "whole" else -1
        return y

    assign_all = lambda xs, ts: [assign(x, key(t), k) for x, t, key, k in zip(xs, ts, rebuilds, kinds)]
    assert_matches(assign_all, (xs, tensors))


def draw_view(random, x):
    """A view that suits `x`, and any tensor that is longer along its axes."""
    if not x.dim() or not x.numel():
        return lambda x: x[None]
    a, b = random.randrange(-x.dim(), x.dim()), random.randrange(x.dim())
    size, order = x.size(a), random.sample(range(x.dim()), x.dim())
    at, part, width = random.randrange(-size, size), draw_slice(random, size), random.randint(1, size)
    views = [
        lambda x: x.select(a, at),
        lambda x: x.movedim(a, 0)[part],
        lambda x: x[(slice(None),) * (a % x.dim()) + (part,)],
        lambda x: x.narrow(a, at, 1),
        lambda x: x.transpose(a, b),
        lambda x: x.permute(order),
        lambda x: x.unsqueeze(b),
        lambda x: x.flatten(b),
        lambda x: x.split([size - width, x.size(a) - size + width], a)[1],
        lambda x: x.tensor_split(2, a)[at % 2],
        lambda x: x.unfold(a, width, width),
        lambda x: x.expand(2, *x.shape)[1],
    ]
    if x.dim() > 1:
        views += [lambda x: x.diagonal(at, 0, -1), lambda x: x.mT]
    return random.choice(views)


WRITES = [
    lambda x: x.mul_(2),
    lambda x: x.fill_(7),
    lambda x: x.copy_(x.sum() - x),
    lambda x: x.masked_fill_(x > 5, -3),
]


@seeded
@given(randoms)
def test_chains_of_views_with_writes(random):
    x = numbered(*draw_shape(random))
    examples, steps = [x.clone()], []
    for _ in range(8):
        source = random.randrange(len(examples))
        view = draw_view(random, examples[source])
        examples.append(view(examples[source]))
        steps.append((source, view, random.randrange(len(examples)), random.choice(WRITES + [None] * 3)))

    def run(x):
        tensors = [x.clone()]
        for source, view, written, write in steps:
            tensors.append(view(tensors[source]))
            if write:
                write(tensors[written])
        return tensors

    assert_matches(run, (x,))
