"""A Celery application, and a real worker for it."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from celery import Celery

from .waiting import eventually

SETTINGS_VARIABLE = "TEST_CELERY_SETTINGS"
START_SECONDS = 60


def add(left: int, right: int) -> int:
    return left + right


def total(numbers: list[int]) -> int:
    return sum(numbers)


def now() -> float:
    return time.time()


def fail_twice(task: Any) -> int:
    if task.request.retries < 2:
        raise task.retry(countdown=1)
    return int(task.request.retries)


def make_app(settings: dict[str, Any]) -> Any:
    application = Celery("tests", set_as_current=False)
    application.conf.update(settings)
    for function in (add, total, now, fail_twice):
        application.task(function, name=function.__name__, bind=function is fail_twice, shared=False)
    return application


@contextlib.contextmanager
def working(folder: Path, **settings: Any) -> Iterator[Any]:
    """The application with these settings, while a worker with one child process runs its tasks."""
    command = [sys.executable, "-m", "celery", f"--app={__name__}:app", "worker", "--concurrency=1", "--loglevel=INFO"]
    variables = os.environ | {SETTINGS_VARIABLE: json.dumps(settings), "PYTHONPATH": str(Path(__file__).parents[1])}
    log_file = folder / "worker.log"
    with (
        log_file.open("w") as log,
        subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log, start_new_session=True) as worker,
    ):
        try:
            eventually(lambda: worker.poll() is not None or " ready." in log_file.read_text(), "Celery", START_SECONDS)
            assert worker.poll() is None, "the worker did not start"
            with make_app(settings) as application:
                yield application
            # A worker hides what the broker refuses by connecting again.
            assert "Traceback" not in log_file.read_text()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(worker.pid, signal.SIGKILL)
            print(log_file.read_text())


# The worker's own.
app = make_app(json.loads(os.environ.get(SETTINGS_VARIABLE, "{}")))
