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


WORKLOADS = {
    "slice assignment": lambda: (assign_slices, (R(16, 512, 256), R(16, 512, 32))),
    "strided assignment": lambda: (assign_alternate, (R(16, 512, 256), R(16, 512, 128))),
    "mask assignment": lambda: (assign_by_masks, (R(8, 512, 256), R(8, 512) > 0, R(256))),
    "Tensor.unfold": lambda: (lambda x: x.unfold(1, 400, 160).contiguous(), (R(8, 160_000),)),
    "advanced indexing": lambda: (
        lambda x, i, j: x[:, i[:, None], j],
        (R(16, 256, 256), randint(256, (256,)), randint(256, (256,))),
    ),
    "scatter_add by rows": lambda: (sum_messages, (R(2000, 64), randint(2000, (20_000,)), R(20_000, 64))),
    "roll": lambda: (lambda x: x.roll((-3, -3), (1, 2)), (R(8, 56, 56, 96),)),
    "repeat_interleave": lambda: (lambda x: x.repeat_interleave(2, -1), (R(2048, 512),)),
}
