"""What can be rewritten of a function without source, such as one typed at the prompt: `len` and its like.

LOAD_GLOBAL len  ->  LOAD_CONST <the twin of len>
"""

import builtins
import dis
import functools
import itertools
import sys
import types
from collections.abc import Mapping
from typing import Any

from torchlib.capture.flow.twins import has_twin, twin


class _Module:
    """Stands in for `math` or `numpy`."""

    def __init__(self, module: types.ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return found if isinstance(found := getattr(self._module, name), type) else twin(found)


def _call_twin(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return twin(function)(*args, **kwargs)


def with_twins(code: types.CodeType, names: Mapping[str, Any]) -> types.CodeType:
    """`names` are the function's globals. Only a name that is loaded to be called gets a twin."""
    constants = [with_twins(x, names) if isinstance(x, types.CodeType) else x for x in code.co_consts]
    raw, listed = bytearray(code.co_code), [*dis.get_instructions(code)]
    for load, following in itertools.pairwise(listed):
        if load.opname != "LOAD_GLOBAL" or load.arg is None or load.arg > 255:
            continue
        found, is_called = names.get(load.argval, vars(builtins).get(load.argval)), load.arg & 1
        if isinstance(found, types.ModuleType) and found.__name__ in ("math", "numpy"):
            constants.append(_Module(found))
        elif is_called and has_twin(found):
            constants.append(functools.partial(_call_twin, found))
        else:
            continue
        high, low = divmod(len(constants) - 1, 256)
        new, null = (
            [("EXTENDED_ARG", high)] * bool(high) + [("LOAD_CONST", low)],
            [("PUSH_NULL", 0)] * is_called,
        )
        new = new + null if sys.version_info >= (3, 13) else null + new
        new += [("NOP", 0)] * ((following.offset - load.offset) // 2 - len(new))  # over the inline cache
        raw[load.offset : following.offset] = bytes(x for name, arg in new for x in (dis.opmap[name], arg))
    return code.replace(co_code=bytes(raw), co_consts=tuple(constants))
