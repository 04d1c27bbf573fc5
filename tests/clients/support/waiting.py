"""Waiting for a condition."""

import time
from collections.abc import Callable
from typing import TypeVar

# Only a failing test waits this long, so it can be generous to a busy machine.
PATIENCE_SECONDS = 20.0
POLL_SECONDS = 0.01

T = TypeVar("T")


def eventually(probe: Callable[[], T | None], what: str, patience: float = PATIENCE_SECONDS) -> T:
    """Calls `probe` until it returns something true, and returns that."""
    deadline = time.monotonic() + patience
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {patience} s for {what}")
        time.sleep(POLL_SECONDS)
    return result
