"""What can be rewritten of a function without source, such as one typed at the prompt: `len` and its like.

LOAD_GLOBAL len  ->  LOAD_CONST <the twin of len>
"""

import builtins
import dis
import itertools
import sys
import types
from collections.abc import Callable, Mapping
from typing import Any


class _Module:
    """Stands in for `math` or `numpy`."""

    def __init__(self, module: types.ModuleType, twin: Callable[[Any], Any]) -> None:
        self.__dict__["parts of torchlib"] = module, twin

    def __getattr__(self, name: str) -> Any:
        module, twin = self.__dict__["parts of torchlib"]
        return found if isinstance(found := getattr(module, name), type) else twin(found)


def with_twins(code: types.CodeType, names: Mapping[str, Any], twin: Callable[[Any], Any]) -> types.CodeType:
    """`names` are the function's globals. Only a name that is loaded to be called gets a twin."""
    constants = [with_twins(x, names, twin) if isinstance(x, types.CodeType) else x for x in code.co_consts]
    raw, listed = bytearray(code.co_code), [*dis.get_instructions(code)]
    for load, following in itertools.pairwise(listed):
        if load.opname != "LOAD_GLOBAL" or load.arg is None or load.arg > 255:
            continue
        found, is_called = names.get(load.argval, vars(builtins).get(load.argval)), load.arg & 1
        if isinstance(found, types.ModuleType) and found.__name__ in ("math", "numpy"):
            constants.append(_Module(found, twin))
        elif is_called and twin(found) is not found:
            constants.append(twin(found))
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
