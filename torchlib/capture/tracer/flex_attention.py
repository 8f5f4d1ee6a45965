"""`flex_attention`, in plain ops. Its functions of one score are applied to all scores at once, by `vmap`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch


def _over_positions(function: Callable[..., Any], takes_scores: bool, buffers: Sequence[Any]) -> Any:
    """`function(score, batch, head, query, key)` of a tensor of scores and four vectors of positions."""
    spread = lambda *operands: function(*operands, *buffers)
    for axis in reversed(range(4)):
        spread = torch.vmap(spread, (*[0] * takes_scores, *(0 if at == axis else None for at in range(4))))
    return spread


def flex_attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    score_mod: Callable[..., Any],
    block_mask: Sequence[Any],
    scale: float,
    _options: Any,
    score_buffers: Sequence[Any] = (),
    mask_buffers: Sequence[Any] = (),
) -> tuple[torch.Tensor, ...]:
    """The output, then each row's log-sum-exp and maximum, in base 2."""
    dtype, groups = torch.promote_types(query.dtype, torch.float32), query.shape[1] // key.shape[1]
    q, k, v = query.to(dtype), *(x.to(dtype).repeat_interleave(groups, 1) for x in (key, value))
    scores = (q * scale) @ k.mT
    positions = [torch.arange(size, device=query.device) for size in scores.shape]
    modified = _over_positions(score_mod, True, score_buffers)(scores, *positions)
    visible = _over_positions(block_mask[-1], False, mask_buffers)(*positions)
    scores = torch.where(visible, modified.to(dtype), -math.inf)
    largest = scores.amax(-1)
    output = torch.where(largest[..., None] == -math.inf, 0, scores.softmax(-1) @ v)
    return output.to(query.dtype), scores.logsumexp(-1) / math.log(2), largest / math.log(2)
