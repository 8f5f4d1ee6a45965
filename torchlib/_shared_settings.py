"""Process-wide settings that several threads may need at once."""

import contextlib
import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager


def shared(setting: Callable[[], Iterator[None]]) -> Callable[[], AbstractContextManager[None]]:
    """As `contextmanager`, but the first thread to come enters it, and the last to leave exits it."""
    lock, held, users = threading.Lock(), contextlib.ExitStack(), list[None]()

    @contextlib.contextmanager
    def use() -> Iterator[None]:
        with lock:
            if not users:
                held.enter_context(contextlib.contextmanager(setting)())
            users.append(None)
        try:
            yield
        finally:
            with lock:
                users.pop()
                if not users:
                    held.close()

    return use


@shared
def fewer_collections() -> Iterator[None]:
    """With PyTorch and transformers loaded, one full search for cycles takes longer than several exports."""
    youngest, *older = gc.get_threshold()
    gc.set_threshold(1000 * youngest, *older)
    try:
        yield
    finally:
        gc.set_threshold(youngest, *older)
