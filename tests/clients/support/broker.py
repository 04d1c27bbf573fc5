"""The real binary, as a process on loopback."""

import itertools
import json
import os
import re
import select
import signal
import subprocess
import urllib.error
import urllib.request
from collections.abc import Sequence
from dataclasses import dataclass
from email.message import Message as Headers
from pathlib import Path
from typing import Any

from .client import Connection
from .manifests import Manifest, to_yaml, topic
from .waiting import PATIENCE_SECONDS, eventually

MAIN_FILE = "topology.yaml"
# A proxy named in the environment must not see traffic for loopback.
_HTTP = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def binary() -> str:
    if "MOORLINE_BIN" not in os.environ:
        raise RuntimeError("set MOORLINE_BIN to the moorline binary, or use `tests/run clients`")
    return os.path.abspath(os.environ["MOORLINE_BIN"])


@dataclass
class Response:
    status: int
    text: str
    headers: Headers

    def json(self) -> Any:
        return json.loads(self.text)


class Broker:
    """One broker, with its manifests, data and log under `folder`. Each start picks new ports."""

    def __init__(self, folder: Path, manifests: Sequence[Manifest | str] = (), args: Sequence[str | Path] = ()):
        self.manifest_dir = folder / "manifests"
        self.manifest_paths = [self.manifest_dir]
        self.data_dir = folder / "data"
        self.args = list(args)
        # What the next start runs.
        self.program = [binary(), "serve"]
        self.token: str | None = None
        self.listeners: dict[str, str] = {}
        self.ready_line = ""
        self._log_file = folder / "stderr.log"
        self._process: subprocess.Popen[str] | None = None
        self._connections: list[Connection] = []
        self._edits = itertools.count()
        self.manifest_dir.mkdir(parents=True)
        self._log_file.touch()
        if manifests:
            self.write(*manifests)

    # The process.

    def command(self) -> list[str | Path]:
        ports = ["--amqp", "127.0.0.1:0", "--http", "127.0.0.1:0"]
        return [*self.program, *self.manifest_paths, *self.args, "--data-dir", self.data_dir, *ports]

    def start(self) -> "Broker":
        self.launch()
        return self.await_ready()

    def launch(self) -> None:
        """Starts the process, and does not wait."""
        with self._log_file.open("a") as log:
            self._process = subprocess.Popen(self.command(), stdout=subprocess.PIPE, stderr=log, text=True)

    def await_ready(self) -> "Broker":
        assert self._process, "the broker is not running"
        assert self._process.stdout
        readable, _, _ = select.select([self._process.stdout], [], [], PATIENCE_SECONDS)
        line = self._process.stdout.readline() if readable else ""
        self.ready_line = line
        if line.startswith("{"):
            line = json.loads(line)["message"]
        if not line.startswith("moorline ready "):
            self.kill()
            raise RuntimeError(f"the broker did not get ready: {line!r}\n{self.log()}")
        self.listeners = dict(re.findall(r"(\w+)=(\S+)", line))
        return self

    def kill(self) -> None:
        """kill -9."""
        self._end(signal.SIGKILL)

    def terminate(self) -> int:
        """Sends SIGTERM and returns the exit status."""
        return self._end(signal.SIGTERM)

    def restart(self) -> None:
        """kill -9, then a start on the same data."""
        self.kill()
        self.start()

    def _end(self, how: signal.Signals) -> int:
        process, self._process = self._process, None
        assert process, "the broker is not running"
        with process:
            assert how is not signal.SIGTERM or process.poll() is None, f"the broker had died:\n{self.log()}"
            process.send_signal(how)
            try:
                return process.wait(PATIENCE_SECONDS)
            finally:
                process.kill()

    @property
    def pid(self) -> int:
        assert self._process, "the broker is not running"
        return self._process.pid

    def log(self) -> str:
        return self._log_file.read_text(errors="replace")

    def check(self) -> None:
        """Fails if the broker ended by itself or panicked."""
        status = self._process.poll() if self._process else None
        assert status is None, f"the broker died with status {status}:\n{self.log()}"
        assert "panicked at" not in self.log(), f"the broker panicked:\n{self.log()}"

    def dispose(self) -> None:
        try:
            self.drop_connections()
            self.check()
        finally:
            if self._process:
                self.kill()

    def disk_bytes(self) -> int:
        """The space that the data folder takes. A file may go while it is counted."""
        total = 0
        for path in self.data_dir.rglob("*"):
            try:
                total += path.stat().st_blocks * 512
            except FileNotFoundError:
                continue
        return total

    # Clients.

    @property
    def address(self) -> tuple[str, int]:
        return self.address_of("amqp")

    def address_of(self, listener: str) -> tuple[str, int]:
        host, _, port = self.listeners[listener].rpartition(":")
        return host, int(port)

    @property
    def url(self) -> str:
        return f"amqp://{self.listeners['amqp']}"

    def connect(self, user: str | None = None, begin: bool = True, **options: Any) -> Connection:
        """An open connection, which is dropped when the test ends. The options are those of `Connection`."""
        connection = self.dial(user, **options)
        self._connections.append(connection)
        return connection.open(begin)

    def dial(self, user: str | None = None, **options: Any) -> Connection:
        """A connection that is not yet open, and that only the caller drops."""
        return Connection(self.address_of("amqps" if options.get("tls") else "amqp"), user, **options)

    def drop_connections(self) -> None:
        while self._connections:
            self._connections.pop().drop()

    # Manifests.

    def write(self, *manifests: Manifest | str, file: str = MAIN_FILE) -> None:
        """Replaces a manifest file in one step, and does not wait."""
        draft = self.manifest_dir.parent / "draft"
        draft.write_text(to_yaml(manifests))
        draft.replace(self.manifest_dir / file)

    def apply(self, *manifests: Manifest | str, file: str = MAIN_FILE) -> None:
        """Replaces a manifest file and waits until it is in force, which a Topic added to the file shows."""
        marker = f"edit-{next(self._edits)}"
        self.write(*manifests, topic(marker), file=file)
        eventually(lambda: marker in self.resource_names(), f"{file} to be applied")

    # The admin API.

    def http(self, method: str, path: str, body: Any = None, token: str | None = None) -> Response:
        """`body` is sent as JSON, unless it is bytes. The token is the one in the data folder, if there is one."""
        if token is None and (kept := self.data_dir / "admin-token").exists():
            token = kept.read_text().strip()
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
        request = urllib.request.Request(f"http://{self.listeners['http']}{path}", data, headers, method=method)
        try:
            answer = _HTTP.open(request, timeout=PATIENCE_SECONDS)
        except urllib.error.HTTPError as error:
            answer = error
        with answer:
            return Response(answer.status, answer.read().decode(), answer.headers)

    def get(self, path: str) -> Any:
        response = self.http("GET", path, token=self.token)
        assert response.status == 200, response
        return response.json()

    def resource_names(self) -> list[str]:
        return [listed["resource"]["name"] for listed in self.get("/api/v1/resources")["resources"]]

    def queues(self, name: str | None = None, **fields: Any) -> list[dict[str, Any]]:
        """The queues and subscriptions that have this name and these field values."""
        wanted = fields | ({} if name is None else {"name": name})
        return [q for q in self.get("/api/v1/queues") if all(q.get(key) == value for key, value in wanted.items())]

    def queue(self, name: str | None = None, **fields: Any) -> dict[str, Any]:
        """Waits until exactly one queue or subscription has this name and these field values."""
        try:
            (found,) = eventually(lambda: self.queues(name, **fields), f"queue {name} with {fields}")
        except TimeoutError as error:
            raise AssertionError(
                f"{error}; there is {self.queues(name) or [q['name'] for q in self.queues()]}"
            ) from None
        return found

    def await_gone(self, name: str, **fields: Any) -> None:
        eventually(lambda: not self.queues(name, **fields), f"queue {name} to end")

    def metric(self, name: str) -> float:
        """The sum of a metric over its labels."""
        samples = re.findall(rf"^{name}(?:\{{.*\}})? (\S+)$", self.http("GET", "/metrics").text, re.MULTILINE)
        assert samples, f"/metrics has no {name}"
        return sum(map(float, samples))
