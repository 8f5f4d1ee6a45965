"""How the arguments of `forward` map to the inputs of the ONNX model."""

import contextlib
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from torchlib.exporter import containers
from torchlib.exporter.containers import Path

_PLAIN = (bool, int, float, str, type(None))


class Interface:
    def __init__(self, signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.signature, self.args, self.kwargs = signature, tuple(args), dict(kwargs)
        self.arguments = signature.bind(*args, **kwargs).arguments
        """The example, by parameter."""
        kinds = {parameter.kind: name for name, parameter in signature.parameters.items()}
        self.variadic: Any = (
            kinds.get(inspect.Parameter.VAR_POSITIONAL),
            kinds.get(inspect.Parameter.VAR_KEYWORD),
        )
        self.leaves = list(self._leaves(args, kwargs))
        """In the order of the call, which is that of the ONNX model's inputs."""
        self.inputs: list[Path] = []
        """The leaves that have become inputs. The export fixes the others."""

    def _leaves(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[tuple[Path, Any]]:
        found = list(containers.leaves(self.signature.bind(*args, **kwargs).arguments))
        keywords = list(kwargs)
        keyword = lambda path: path[path[0] == self.variadic[1]]
        return sorted(
            found, key=lambda leaf: keywords.index(k) if (k := keyword(leaf[0])) in keywords else -1
        )

    def default_name(self, path: Path) -> str:
        return re.sub(r"\W", "_", "_".join(map(str, path[path[0] == self.variadic[1] :]))).lower()

    def call_with(
        self, replace: Callable[[Path, Any], Any]
    ) -> tuple[dict[str, Any], tuple[Any, ...], dict[str, Any]]:
        """The example with other leaves: by parameter, and as `args` and `kwargs`."""
        arguments = containers.replaced(self.arguments, replace)
        named = arguments | arguments.get(self.variadic[1], {})
        positional = inspect.BoundArguments(self.signature, arguments).args[: len(self.args)]
        return arguments, positional, {name: named[name] for name in self.kwargs}

    def feeds(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """The ONNX model's inputs for a call like the example's. Any other call is taken to list them."""
        given = None
        with contextlib.suppress(TypeError):
            given = dict(self._leaves(args, kwargs))
        is_input = lambda x: torch.is_tensor(x) or type(x) is int
        if (
            given is None
            or not all(is_input(given.get(path)) for path in self.inputs)
            or (sum(map(torch.is_tensor, given.values())) > len(self.inputs))
        ):
            return [x for _, x in containers.leaves((args, kwargs)) if x is not None]
        for path, fixed in self.leaves:
            x = given.get(path, fixed)
            if (
                path not in self.inputs
                and type(fixed) in _PLAIN
                and type(x) in _PLAIN
                and x != fixed
                and x == x
            ):
                raise ValueError(
                    f"{self.default_name(path)} was fixed at {fixed!r} by the export, and cannot be {x!r}"
                )
        return [given[path] for path in self.inputs]
