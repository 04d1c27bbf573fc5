"""Helm and the other programs that tests/tools installs."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[3]
CHART = ROOT / "charts" / "moorline"
EVERYTHING = [f"--set=monitoring.{part}.enabled=true" for part in ("serviceMonitor", "prometheusRule", "dashboard")]
COMMAND_SECONDS = 120


class Failed(Exception):
    pass


def run(*command: str | Path, stdin: str = "", folder: Path | None = None) -> str:
    ended = subprocess.run(command, input=stdin, cwd=folder, capture_output=True, text=True, timeout=COMMAND_SECONDS)
    if ended.returncode != 0:
        raise Failed(ended.stdout + ended.stderr)
    return ended.stdout


def template(*options: str, chart: Path = CHART) -> str:
    release = ["moorline", str(chart), "--namespace=system", "--kube-version=1.34.0"]
    return run("helm", "template", *release, *options, folder=chart.parent)
