"""Tells whoever listens what the engine is busy with. The library itself prints nothing.

Facts that a user should see once (matched labels, withheld cohorts) go to `log` instead.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("scoresweep")

Listener = Callable[[str, float | None], None]
_listeners: list[Listener] = []


def announce(activity: str, share_done: float | None = None) -> None:
    """Report the current activity, from any thread."""
    for listener in _listeners:
        listener(activity, share_done)


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Call `listener(activity, share_done)` for as long as the block runs."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)
