"""The ops that can be tested and the rules about them, found automatically."""

import difflib
import importlib
import pkgutil
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any, Self, TypeVar

import torch

from torchlib.testing._torch import OpInfo, SampleInput, dtype_set, op_db
from torchlib.testing.rule import Rule
from torchlib.testing.settings import DTYPES, MODES, Pair, check_choices, dtype_name

R = TypeVar("R", bound=Rule)


def opinfo(
    name: str,
    op: Callable[..., Any],
    samples: Callable[[Callable[..., torch.Tensor]], Iterable[SampleInput | tuple[Any, ...]]],
    dtypes: Iterable[torch.dtype | str] = DTYPES,
) -> OpInfo:
    """An OpInfo in one line.

    `samples(make)` gives argument tuples or `SampleInput`s. `make(*shape, low=, high=, dtype=)` draws a
    tensor, by default of the dtype under test.
    """

    def sample_inputs(_: OpInfo, device: str, dtype: torch.dtype, requires_grad: bool) -> Iterable[Any]:
        def make(*shape: int, **options: Any) -> torch.Tensor:
            return torch.testing.make_tensor(shape, **{"dtype": dtype, "device": device, **options})

        return (s if isinstance(s, SampleInput) else SampleInput(s[0], args=s[1:]) for s in samples(make))

    supported = dtype_set(getattr(torch, dtype_name(dtype)) for dtype in dtypes)
    call = lambda *args, **kwargs: op(*args, **kwargs)  # OpInfo deep-copies it, which a custom op forbids
    return OpInfo(name, op=call, dtypes=supported, sample_inputs_func=sample_inputs)


class Catalog:
    def __init__(self, opinfos: Iterable[OpInfo], rules: Iterable[Rule] = ()) -> None:
        self.rules = list(rules)
        self.ops: dict[str, OpInfo] = {}
        for info in opinfos:
            if self.ops.setdefault(info.full_name, info) is not info:
                raise ValueError(f"two OpInfos are named {info.full_name}")

    @classmethod
    def discover(cls, load: Sequence[str] = ()) -> Self:
        """`op_db`, with the `OPINFOS` and `RULES` of each module in `opinfos/`, `rules/` and `load`."""
        names = list(load)
        for package in ("torchlib.testing.opinfos", "torchlib.testing.rules"):
            path = importlib.import_module(package).__path__
            names += [module.name for module in pkgutil.iter_modules(path, f"{package}.")]
        modules = [importlib.import_module(name) for name in names]
        return cls(
            [*op_db, *(info for module in modules for info in getattr(module, "OPINFOS", ()))],
            (rule for module in modules for rule in getattr(module, "RULES", ())),
        )

    def rules_for(self, op: str, kind: type[R]) -> list[R]:
        return [rule for rule in self.rules if isinstance(rule, kind) and rule.names(op)]

    def find(self, pattern: str) -> list[str]:
        """The ops that a name or glob selects, with their variants. `nn.functional.` may be left out."""
        found = [
            name
            for name in self.ops
            for spelling in (name, name.removeprefix("nn.functional."))
            if fnmatchcase(spelling, pattern) or fnmatchcase(spelling, f"{pattern}.*")
        ]
        if not found:
            close = difflib.get_close_matches(pattern, self.ops)
            raise ValueError(f"no op matches '{pattern}'" + (f"; try {', '.join(close)}" if close else ""))
        return found

    def pairs(self, patterns: Iterable[str], dtypes: Sequence[str], modes: Sequence[str]) -> list[Pair]:
        """The selected pairs that eager supports on the CPU."""
        check_choices(dtypes, DTYPES)
        check_choices(modes, MODES)
        ops = dict.fromkeys(op for pattern in patterns for op in self.find(pattern))
        return [
            Pair(op, dtype, mode)
            for op in ops
            for mode in dict.fromkeys(modes)
            for dtype in dict.fromkeys(dtypes)
            if getattr(torch, dtype) in self.ops[op].supported_dtypes("cpu")
        ]
