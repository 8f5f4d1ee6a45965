"""Products, attention and recurrent layers, whose eager kernels do not check that all sizes agree."""

import torch

from torchlib.testing import Sample, plant, repair, xfail


def matching_rows(sample: Sample) -> Sample | None:
    """With an empty matrix, eager returns the addend without broadcasting it."""
    matrix = sample.args[0]
    return sample if matrix.numel() or sample.input.shape == matrix.shape[:1] else None


def masks_fit(sample: Sample, query: torch.Tensor, key: torch.Tensor) -> bool:
    scores = (*query.shape[:-1], key.shape[-2])
    return all(a in (1, b) for mask in sample.tensors[3:] for a, b in zip(mask.shape[::-1], scores[::-1]))


def all_or_nothing(sample: Sample) -> Sample | None:
    """Once one tensor is empty, eager returns without comparing the sizes of the others."""
    return sample if all(x.numel() for x in sample.tensors) else None


def matching_keys(sample: Sample) -> Sample | None:
    """With an empty input, eager returns the query's shape without broadcasting it or looking at the mask."""
    query, key, value = sample.input, *sample.args[:2]
    is_empty = not all(x.numel() for x in (query, key, value))
    is_alike = query.shape[:-2] == key.shape[:-2] == value.shape[:-2] and masks_fit(sample, query, key)
    return sample if key.shape[:-1] == value.shape[:-1] and (is_alike or not is_empty) else None


def matching_heads(sample: Sample) -> Sample | None:
    """These ops are not defined for batches that broadcast."""
    query, key, value = sample.input, *sample.args[:2]
    if not all(x.numel() for x in sample.tensors) or key.shape != value.shape:
        return None
    return sample if query.shape[0] == key.shape[0] and query.shape[1] % key.shape[1] == 0 else None


def matching_width(sample: Sample) -> Sample | None:
    return sample if sample.input.shape[-1] == sample.args[0] and sample.input.numel() else None


def matching_weights(sample: Sample) -> Sample | None:
    """A recurrent layer's weights and state must have the shapes that its module would give them."""
    *lengths, hx, weights, has_biases, layers, _, _, bidirectional, batch_first = sample.args
    state = hx if isinstance(hx, list) else [hx]
    (length, batch, features), size = sample.input.transpose(0, int(batch_first)).shape, state[-1].shape[-1]
    output, rows, directions = state[0].shape[-1], weights[0].shape[0], 1 + bidirectional
    wanted: list[tuple[int, ...]] = []
    for width in [features] * directions + [output * directions] * (directions * (layers - 1)):
        wanted += [
            (rows, width),
            (rows, output),
            *[(rows,)] * (2 * has_biases),
            *[(output, size)] * (output != size),
        ]
    fits = (
        min(length, features, size, output) > 0
        and rows in ((4 * size,) if len(state) == 2 else (size, 3 * size))
        and [w.shape for w in weights] == wanted
        and all(part.shape[:2] == (layers * directions, batch) for part in state)
        and all(len(x) == batch > 0 and x[0] <= length and torch.all(x.diff() <= 0) for x in lengths)
    )
    return sample if fits else None


RULES = [
    repair("addmv", matching_rows),
    repair(["aten._trilinear", "aten._native_multi_head_attention"], all_or_nothing),
    repair("nn.functional.scaled_dot_product_attention*", matching_keys),
    repair(["aten._scaled_dot_product_flash_attention_for_cpu", "onnx.attention"], matching_heads),
    repair("aten._transformer_encoder_layer_fwd", matching_width),
    repair(
        [f"{name}{form}" for name in ("lstm", "gru", "rnn_tanh", "rnn_relu") for form in ("", ".packed")],
        matching_weights,
    ),
    xfail(
        ["onnx.attention", "onnx.rotary_embedding"],
        "refused",
        "float64",
        dtypes=[torch.float64],
        reason="ONNX Runtime has no float64 kernels, and the function bodies round to float32",
    ),
    plant(["matmul", "addmm", "addr", "baddbmm", "einsum", "nn.functional.embedding_bag"]),
]
