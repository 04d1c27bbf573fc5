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
    start = time.monotonic()
    while not (result := probe()):
        waited = time.monotonic() - start
        if waited > patience:
            raise TimeoutError(f"waited {patience} s for {what}")
        # Probes take CPU from what is awaited, so a long wait probes less often.
        time.sleep(min(max(POLL_SECONDS, waited / 10), 4 * POLL_SECONDS))
    return result
