"""Places in the model's code, and the requests to trace again that concern them."""

import dataclasses
import dis
import functools
import itertools
import weakref
from collections.abc import Collection, Mapping
from types import CodeType, FrameType
from typing import Any

from torchlib._torch import is_untraced
from torchlib.capture.origin import STANDARD_MODULES

_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
_GO_BETWEENS = (
    "numpy.",
    "torch._tensor",
    "torch._ops",
    "torch.autograd.functional",
    "torch.overrides",
    "torch.utils._device",
    "torchlib.",
    "torch.nn.modules.module",
    "torch.nn.modules.container",
)
"""Modules that only pass on a question, as `Tensor.__len__` does for whoever called `len`."""

GENERATED: weakref.WeakSet[CodeType] = weakref.WeakSet()
"""The code that rewriting has made."""


@dataclasses.dataclass(frozen=True, eq=False)
class Site:
    """A branch or a loop of a rewritten function."""

    place: tuple[Any, ...]
    """The file, and where in it."""
    variables: frozenset[str] = frozenset()
    """Those that nothing reads once the function has returned, unlike a closure's or a `finally`'s."""
    dead: frozenset[str] = frozenset()
    """The variables that nothing reads after the statement, nor in a later round of a loop."""
    dead_after_block: frozenset[str] = frozenset()
    exits: bool = False
    """Whether an arm ends in `return`, `break` or `continue`."""
    is_in_try: bool = False


class NeedsRewriting(BaseException):  # not an Exception, which the model might catch
    def __init__(self, codes: Mapping[CodeType, dict[str, Any]]) -> None:
        self.codes = codes
        """Each with its globals."""


class Misjudged(BaseException):
    """What followed a branch or a loop has shown that it cannot be kept as it was."""

    def __init__(self, site: Site, reason: str) -> None:
        self.site, self.reason = site, reason


class IdentityTests:
    """The functions that run `flag is True`. No symbolic flag can answer that unless they are rewritten."""

    def __init__(self) -> None:
        self.codes: dict[CodeType, dict[str, Any]] = {}
        self._seen: set[int] = set()
        self.has_flags = False
        """Whether the model has been given a symbolic flag where Python would have made a plain one."""

    def note(self, frame: FrameType, *_: Any) -> None:
        if id(code := frame.f_code) not in self._seen:
            self._seen.add(id(code))
            module = frame.f_globals.get("__name__", "")
            is_skipped = module.startswith(_GO_BETWEENS) or module.partition(".")[0] in STANDARD_MODULES
            if not is_skipped and not is_untraced() and tests_identity(code) and code not in GENERATED:
                self.codes[function_code(frame)] = frame.f_globals

    def require_rewritten(self, rewritten: Collection[CodeType]) -> None:
        if self.has_flags and (
            missing := {code: names for code, names in self.codes.items() if code not in rewritten}
        ):
            raise NeedsRewriting(missing)


@functools.lru_cache(maxsize=4096)
def tests_identity(code: CodeType) -> bool:
    """Whether it has `... is True`, or `type(...) is int`."""
    has_type = "type" in code.co_names
    listed = dis.get_instructions(code) if has_type or bool in map(type, code.co_consts) else ()
    for load, test in itertools.pairwise(listed):
        is_flag = load.opname == "LOAD_CONST" and type(load.argval) is bool and test.opname == "IS_OP"
        is_type = has_type and load.opname == "LOAD_GLOBAL" and load.argval in ("int", "float", "bool")
        if is_flag or (is_type and test.opname in ("IS_OP", "COMPARE_OP", "BUILD_TUPLE", "BUILD_LIST")):
            return True
    return False


def request(frame: FrameType, rewritten: Collection[CodeType]) -> None:
    """Start again if rewriting a function might spare the question that `frame` asks."""
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_GO_BETWEENS):
        frame = frame.f_back
    if (code := function_code(frame)) not in rewritten and code not in GENERATED:
        raise NeedsRewriting({code: frame.f_globals})


def function_code(frame: Any) -> CodeType:
    """A comprehension is rewritten with the function that it is in."""
    code = frame.f_code
    while code.co_name in _COMPREHENSIONS and (frame := frame.f_back):
        if any(inner is code for inner in frame.f_code.co_consts):
            code = frame.f_code
    return code


def nested(code: CodeType) -> list[CodeType]:
    """It, and the code of all the functions that it defines."""
    return [code, *(c for inner in code.co_consts if isinstance(inner, CodeType) for c in nested(inner))]
