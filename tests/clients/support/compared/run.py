"""Keeps two brokers in step, and reports the first difference."""

import contextlib
import difflib
import itertools
from collections.abc import Callable

from ..waiting import PATIENCE_SECONDS, eventually
from .generator import Generator
from .side import Side, Step

STEPS = 150
# RabbitMQ lets a passive declare overtake other work, so a single look that finds nothing new proves little.
QUIET_LOOKS = 2
_runs = itertools.count()


class Difference(AssertionError):
    """Its text has the seed, every step so far, and the two outcomes of the last."""


def compare(seed: int, reference: Side, tested: Side, patience: float = PATIENCE_SECONDS) -> list[str]:
    """Runs one sequence, and returns its steps and their outcomes. It closes both sides."""
    generator, history = Generator(seed, f"run{next(_runs)}."), list[str]()
    with contextlib.closing(reference), contextlib.closing(tested):
        for number, step in enumerate(generator.steps(STEPS)):
            history.append(f"{number:3} {step}")
            try:
                _take(step, generator, reference, tested, patience)
            except (AssertionError, OSError) as error:
                lines = difflib.ndiff(reference.outcome.lines(), tested.outcome.lines())
                report = [*history, f"Seed {seed} differs at step {number}: {error}", "- RabbitMQ, + Moorline"]
                raise Difference("\n".join([*report, *(line for line in lines if line[0] != "?")])) from error
            history += [f"      {line}" for line in reference.outcome.lines() if line.startswith("channel")]
    return history


def _take(step: Step, generator: Generator, reference: Side, tested: Side, patience: float) -> None:
    """Waits until the reference is at rest and the other side has come to the same outcome.

    Anything that a side does later becomes part of the next step's outcome, and is a difference there.
    """
    reference.take(step)
    tested.take(step)
    generator.state.learn_reply(step, reference.outcome)
    queues = {name: made.channel for name, made in generator.state.queues.items()}

    def agree() -> bool:
        _until_quiet(reference, lambda: reference.observe(queues))
        tested.observe(queues)
        is_confirmed = not reference.awaits_confirms() and not tested.awaits_confirms()
        return is_confirmed and reference.outcome.lines() == tested.outcome.lines()

    eventually(agree, "the same outcome", patience)
    generator.state.learn_outcome(step, reference.outcome)


def _until_quiet(side: Side, look: Callable[[], None]) -> None:
    quiet = 0
    while quiet < QUIET_LOOKS:
        before = side.outcome.lines()
        look()
        quiet = quiet + 1 if side.outcome.lines() == before else 0
