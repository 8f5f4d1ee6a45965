"""Indexing, assignment and rearranging."""

import torch

R, randint = torch.randn, torch.randint


def assign_slices(x, v):
    y = x.clone()
    y[..., 16:48] = v
    y[:, 1:, 0] = 0
    return y


def assign_alternate(x, v):
    y = x.clone()
    y[..., ::2] = v
    return y


def assign_by_masks(x, rows, v):
    y = x.clone()
    y[rows] = v
    y[y < -2] = 0
    return y


def sum_messages(x, target, messages):
    return x.scatter_add(0, target[:, None].expand_as(messages), messages)


def _batch(n, width):
    return R(n(16, 2), n(512, 32), width)


def _messages(n):
    return R(n(2000, 50), 64), randint(n(2000, 50), (n(20_000, 300),)), R(n(20_000, 300), 64)


WORKLOADS = {
    "slice assignment": lambda n: (assign_slices, (_batch(n, 256), _batch(n, 32))),
    "strided assignment": lambda n: (assign_alternate, (_batch(n, 256), _batch(n, 128))),
    "mask assignment": lambda n: (assign_by_masks, (_batch(n, 256), _batch(n, 1)[..., 0] > 0, R(256))),
    "Tensor.unfold": lambda n: (
        lambda x: x.unfold(1, 400, 160).contiguous(),
        (R(n(8, 2), n(160_000, 4000)),),
    ),
    "advanced indexing": lambda n: (
        lambda x, i, j: x[:, i[:, None], j],
        (R(n(16, 2), 256, 256), randint(256, (n(256, 32),)), randint(256, (n(256, 32),))),
    ),
    "scatter_add by rows": lambda n: (sum_messages, _messages(n)),
    "index_add, repeated rows": lambda n: (lambda x, index, rows: x.index_add(0, index, rows), _messages(n)),
    "roll": lambda n: (lambda x: x.roll((-3, -3), (1, 2)), (R(n(8, 2), n(56, 7), n(56, 7), 96),)),
    "repeat_interleave": lambda n: (lambda x: x.repeat_interleave(2, -1), (R(n(2048, 16), 512),)),
}
