"""The rules by op. Each takes a node's inputs and attributes."""

from collections.abc import Callable
from typing import Any

REWRITES: dict[str, list[Callable[..., Any]]] = {}


def rewrite(*op_types: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    def register(rule: Callable[..., Any]) -> Callable[..., Any]:
        for op_type in op_types:
            REWRITES.setdefault(op_type, []).append(rule)
        return rule

    return register
