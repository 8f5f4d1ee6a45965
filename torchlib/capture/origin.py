"""Where in the user's model a call was made."""

import contextlib
import linecache
import os
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch

from torchlib._torch import MODULE_CALL

_LIBRARY_FOLDERS = tuple(
    os.path.dirname(path) + os.sep for path in (torch.__file__, os.path.dirname(__file__), np.__file__)
)
_PACKAGE = _LIBRARY_FOLDERS[1]
STANDARD_MODULES = sys.stdlib_module_names - {"__main__"}


class Origin(NamedTuple):
    op: Any = None
    module: str = ""
    file: str = ""
    line: int = 0

    @property
    def source(self) -> str:
        """As "file:line: text"."""
        return self.file and f"{self.file}:{self.line}: {linecache.getline(self.file, self.line).strip()}"


def is_library(file: str) -> bool:
    return file.startswith(_LIBRARY_FOLDERS)


def users_line(frames: Iterable[tuple[str, int]]) -> tuple[str, int]:
    """The last file and line that belong to none of PyTorch, NumPy and torchlib."""
    return next((f for f in reversed([*frames]) if not is_library(f[0])), ("", 0))


def asking_frame() -> FrameType:
    """The innermost frame outside torchlib."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame


def model_frames() -> list[FrameType]:
    """The running functions of the model, from the innermost."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe(1))]
    outermost = max((at for at, frame in enumerate(frames) if frame.f_code is MODULE_CALL), default=0)
    return [frame for frame in frames[:outermost] if not frame.f_code.co_filename.startswith(_PACKAGE)]


@contextlib.contextmanager
def following(trace_function: Any) -> Iterator[None]:
    """`sys.settrace` for a while. A debugger's own function is put back afterwards."""
    earlier = sys.gettrace()
    sys.settrace(trace_function)
    try:
        yield
    finally:
        sys.settrace(earlier)


class Locator:
    """Reads origins off the call stack, which needs no hook on the model."""

    def __init__(self, module_names: Mapping[int, str]) -> None:
        self.module_names = module_names
        """By id."""
        self._call: FrameType | None = None
        self._module = ""

    def locate(self, op: Any = None) -> Origin:
        frame: Any = sys._getframe(1)
        file, line, module = "", 0, None
        while frame and (module is None or not file):
            code = frame.f_code
            if code is MODULE_CALL and module is None:
                module = (
                    self._module if frame is self._call else self.module_names.get(id(frame.f_locals["self"]))
                )
                if module is not None:
                    self._call, self._module = frame, module
            elif not file and not code.co_filename.startswith(_LIBRARY_FOLDERS):
                file, line = code.co_filename, frame.f_lineno
            frame = frame.f_back
        return Origin(op, module or "", file, line)

    def forget(self) -> None:
        """A frame would keep alive all that its callers hold."""
        self._call = None
