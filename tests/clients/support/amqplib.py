"""amqplib, which runs the scenarios in amqplib/scenarios.mjs."""

import json
import subprocess
from pathlib import Path
from typing import Any

from .waiting import PATIENCE_SECONDS

SCRIPT = Path(__file__).parents[1] / "amqplib" / "scenarios.mjs"


def run_scenario(scenario: str, url: str, queue: str) -> subprocess.CompletedProcess[str]:
    command: list[str | Path] = ["node", SCRIPT, scenario, url, queue]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)


def seen_by(scenario: str, url: str, queue: str) -> Any:
    ended = run_scenario(scenario, url, queue)
    assert ended.returncode == 0, ended.stderr
    return json.loads(ended.stdout)
