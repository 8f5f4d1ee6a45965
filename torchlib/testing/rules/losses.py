"""Losses whose arguments eager does not check."""

from torchlib.testing import Sample, repair


def labels_in_range(sample: Sample) -> Sample | None:
    log_probs, targets, *lengths = sample.tensors
    classes = log_probs.shape[-1]
    return sample.with_tensors([log_probs, targets.clamp(1, classes - 1), *lengths]) if classes > 1 else None


def has_a_batch(sample: Sample) -> Sample | None:
    """Eager leaves the total loss of an empty batch uninitialised."""
    return sample if sample.input.numel() or sample.kwargs.get("reduction") == "none" else None


def one_target_a_row(sample: Sample) -> Sample | None:
    """Eager's chunked kernel does not look at the targets that it has no row for."""
    return sample if sample.input.dim() < 2 or len(sample.input) == len(sample.args[1]) else None


RULES = [
    repair(
        ["torch_nn._linear_cross_entropy_*", "nn.functional.linear_cross_entropy.chunked*"], one_target_a_row
    ),
    repair("nn.functional.ctc_loss", labels_in_range),
    repair(["nn.functional.multi_margin_loss", "nn.functional.multilabel_margin_loss"], has_a_batch),
]
