"""Running `moorline validate`, `export` and `import`."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from .broker import Broker, binary
from .manifests import Manifest
from .waiting import PATIENCE_SECONDS


def moorline(
    *arguments: str | Path, stdin: str = "", status: int = 0, kubeconfig: str | Path = os.devnull
) -> subprocess.CompletedProcess[str]:
    """Checks the exit status. No kubeconfig is within reach but the one given."""
    environment = {"KUBECONFIG": str(kubeconfig)}
    command = [binary(), *arguments]
    done = subprocess.run(
        command, input=stdin, capture_output=True, text=True, timeout=PATIENCE_SECONDS, env=environment
    )
    assert done.returncode == status, done
    return done


def export(broker: Broker, *arguments: str | Path, **options: Any) -> subprocess.CompletedProcess[str]:
    token = broker.data_dir / "admin-token"
    login: list[str | Path] = ["--token-file", token] if token.exists() else []
    return moorline("export", "--url", f"http://{broker.listeners['http']}", *login, *arguments, **options)


def by_name(listing: str) -> dict[str, Manifest]:
    """The items of what `-o json` printed."""
    return {item["metadata"]["name"]: item for item in json.loads(listing)["items"]}


def specs(listing: str) -> dict[str, Any]:
    return {name: item.get("spec", {}) for name, item in by_name(listing).items()}
