"""Telling the user what a long export is doing."""

import logging
import sys
import threading
from typing import Any

logger = logging.getLogger("torchlib")
_QUIET_SECONDS = 1.5


class Progress:
    """Logs each stage. It prints them if `verbose`, and by default draws a bar on a terminal."""

    def __init__(self, verbose: bool | None) -> None:
        self.verbose, self.state, self.count = verbose, "", 0
        self._done = threading.Event()
        self._drawer = threading.Thread(target=self._draw, daemon=True)

    def __enter__(self) -> "Progress":
        if self.verbose is None and sys.stderr is not None and sys.stderr.isatty():
            self._drawer.start()
        return self

    def __exit__(self, *_: Any) -> None:
        self._done.set()
        if self._drawer.is_alive():
            self._drawer.join()

    def stage(self, text: str) -> None:
        self.state, self.count = text, 0
        (print if self.verbose else logger.info)(text)

    def advance(self) -> None:
        self.count += 1

    def _draw(self) -> None:
        """From a thread, so that the time keeps running during one long step."""
        if self._done.wait(_QUIET_SECONDS):
            return
        from tqdm import tqdm

        with tqdm(desc=self.state, leave=False, bar_format="{desc} [{elapsed}]") as bar:
            while not self._done.wait(0.2):
                bar.set_description_str(f"{self.state}: {self.count:,} ops" if self.count else self.state)
