"""One line on standard error that says what long work is doing, and leaves no trace."""

import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from scoresweep.output.escape import printable
from scoresweep.progress import listening

SECONDS_BEFORE_SHOWING = 1.5
_SECONDS_BETWEEN_DRAWS = 0.1
_ERASE = "\r\x1b[K"
_lock = threading.RLock()
_lines: list["_Line"] = []


class _Line:
    def __init__(self, redacted: Callable[[str], str]) -> None:
        self.redacted = redacted
        self.finished = threading.Event()
        self.started = time.monotonic()
        self.due = self.started + SECONDS_BEFORE_SHOWING
        self.state: tuple[str, float | None] = ("Working", None)
        self.is_drawn = False

    def update(self, activity: str, share_done: float | None) -> None:
        self.state = (printable(self.redacted(activity)), share_done)
        if activity.startswith("Compiling"):
            self.due = self.started
            self.draw()

    def keep_drawing(self) -> None:
        while not self.finished.wait(_SECONDS_BETWEEN_DRAWS):
            if time.monotonic() >= self.due:
                self.draw()

    def draw(self) -> None:
        activity, share = self.state
        done = "" if share is None else f"  {share:.0%}"
        figures = f"{done}  {time.monotonic() - self.started:.0f} s"
        room = shutil.get_terminal_size().columns - len(figures) - 1
        text = activity[:room] + figures
        with _lock:
            if not self.finished.is_set():
                self.is_drawn = True
                print(_ERASE + text, end="", file=sys.stderr, flush=True)

    def erase(self) -> None:
        if self.is_drawn:
            self.is_drawn = False
            print(_ERASE, end="", file=sys.stderr, flush=True)


@contextmanager
def showing(redacted: Callable[[str], str]) -> Iterator[None]:
    """Follow the engine's announcements during the block, if standard error is a terminal."""
    if not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        yield
        return
    line = _Line(redacted)
    _lines.append(line)
    threading.Thread(target=line.keep_drawing, daemon=True).start()
    try:
        with listening(line.update):
            yield
    finally:
        finish()
        _lines.remove(line)


@contextmanager
def set_aside() -> Iterator[None]:
    """Clear the line while the block prints."""
    with _lock:
        for line in _lines:
            line.erase()
        yield


def finish() -> None:
    """Clear the line for good: the result is about to appear."""
    with set_aside():
        for line in _lines:
            line.finished.set()
