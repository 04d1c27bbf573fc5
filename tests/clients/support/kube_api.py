"""A stand-in for the Kubernetes API server. It serves fixed objects, and forwards ports to a real broker."""

import base64
import hashlib
import json
import socket
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
BINARY, CLOSE, FINAL = 2, 8, 0x80


class ApiServer(ThreadingHTTPServer):
    """`objects` has the answer for each path, or a status to fail with. `ports` says where each pod's port leads."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects: dict[str, Any] = {}
        self.ports: dict[int, tuple[str, int]] = {}
        self.asked: list[str] = []

    def kubeconfig(self, namespace: str) -> str:
        cluster = {"name": "test", "cluster": {"server": f"http://127.0.0.1:{self.server_port}"}}
        context = {"name": "staging", "context": {"cluster": "test", "user": "test", "namespace": namespace}}
        users = [{"name": "test", "user": {}}]
        return json.dumps({"clusters": [cluster], "contexts": [context], "users": users, "current-context": "staging"})


@contextmanager
def api_server() -> Iterator[ApiServer]:
    with ApiServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: ApiServer

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        self.server.asked.append(url.path)
        answer = self.server.objects.get(url.path, 404)
        if url.path.endswith("/portforward") and answer == 404:
            self._forward(int(parse_qs(url.query)["ports"][0]))
            return
        status = answer if isinstance(answer, int) else 200
        failure = {"kind": "Status", "status": "Failure", "code": status, "message": f"{status} for {url.path}"}
        body = json.dumps(answer if status == 200 else failure).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def _forward(self, port: int) -> None:
        """Each frame starts with its channel: 0 for data and 1 for errors. The first on each names the port."""
        digest = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode()).digest()
        self.send_response(101)
        self.send_header("Connection", "Upgrade")
        self.send_header("Upgrade", "websocket")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(digest).decode())
        self.send_header("Sec-WebSocket-Protocol", "v4.channel.k8s.io")
        self.end_headers()
        self.close_connection = True
        for channel in (0, 1):
            self._write(struct.pack("<BH", channel, port))
        with socket.create_connection(self.server.ports[port]) as pod, suppress(OSError, struct.error):
            threading.Thread(target=self._pass_back, args=(pod,), daemon=True).start()
            while (payload := self._read()) is not None:
                pod.sendall(payload[1:])

    def _pass_back(self, pod: socket.socket) -> None:
        with suppress(OSError, ValueError):
            while data := pod.recv(1 << 15):
                self._write(b"\0" + data)
            self.wfile.write(bytes([FINAL | CLOSE, 0]))

    def _write(self, payload: bytes) -> None:
        size = bytes([len(payload)]) if len(payload) < 126 else struct.pack("!BH", 126, len(payload))
        self.wfile.write(bytes([FINAL | BINARY]) + size + payload)

    def _read(self) -> bytes | None:
        kind, size = struct.unpack("BB", self.rfile.read(2))
        size &= 0x7F
        if size >= 126:
            size = int.from_bytes(self.rfile.read(2 if size == 126 else 8), "big")
        mask = self.rfile.read(4)
        payload = bytes(byte ^ mask[index % 4] for index, byte in enumerate(self.rfile.read(size)))
        return None if kind & 0xF == CLOSE else payload
