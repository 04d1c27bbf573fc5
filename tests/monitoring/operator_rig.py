"""The real operator, against just enough of an API server on loopback. tests/kubernetes has it against a real one."""

import json
import os
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from support.broker import binary

Json = dict[str, Any]

FLAGS = ["--default-broker=system/moorline", "--broker-image=none", "--status-role=status", "--lease=system/lease"]


def operator_binary() -> Path:
    return Path(binary()).with_name("moorline-operator")


class ApiServer(ThreadingHTTPServer):
    """Lists `objects`, by plural, and keeps a Lease. Its watches are silent, and it refuses everything else."""

    request_queue_size = 64

    def __init__(self, objects: dict[str, list[Json]], holder: str | None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects = objects
        self.lease: Json = {"metadata": {"name": "lease", "resourceVersion": "1"}, "spec": {"holderIdentity": holder}}
        self.closing = threading.Event()


class _Handler(BaseHTTPRequestHandler):
    server: ApiServer

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        if "watch=true" in query:
            self.server.closing.wait()
        elif path.endswith("/leases/lease"):
            # Its holder keeps renewing it.
            spec = self.server.lease["spec"]
            spec["leaseTransitions"] = spec.get("leaseTransitions", 0) + 1
            self._answer(200, self.server.lease)
        elif "limit=" in query:
            items = self.server.objects.get(path.rpartition("/")[2], [])
            self._answer(200, {"metadata": {"resourceVersion": "1"}, "items": items})
        else:
            self._refuse()

    def do_PUT(self) -> None:
        self.server.lease = json.loads(self._body())
        self._answer(200, self.server.lease)

    def _refuse(self) -> None:
        self._body()
        self._answer(403, {"kind": "Status", "status": "Failure", "reason": "Forbidden", "message": "no", "code": 403})

    do_PATCH = do_POST = _refuse

    def _body(self) -> bytes:
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def _answer(self, status: int, body: Json) -> None:
        self.send_response(status)
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def running_operator(folder: Path, objects: dict[str, list[Json]], holder: str | None = None) -> Iterator[Path]:
    """Gives the file of its log, which is JSON."""
    with ApiServer(objects, holder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        kubeconfig = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
            "users": [{"name": "test", "user": {}}],
        }
        (folder / "kubeconfig").write_text(json.dumps(kubeconfig))
        environment = {"KUBECONFIG": os.fspath(folder / "kubeconfig"), "MOORLINE_LOG_FORMAT": "json"}
        command = [str(operator_binary()), "run", *FLAGS, "--identity=tested", "--probes=127.0.0.1:0"]
        with (folder / "log").open("w") as log, subprocess.Popen(command, env=environment, stderr=log) as process:
            try:
                yield folder / "log"
            finally:
                process.kill()
                server.closing.set()
                server.shutdown()


def entries(log: Path) -> list[Json]:
    """The last line may be half written."""
    return [json.loads(line) for line in log.read_text().split("\n")[:-1]]
