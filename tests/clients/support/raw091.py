"""An AMQP 0-9-1 connection that sends methods as it is told, and hands over every one that it receives."""

import socket
import struct
from dataclasses import dataclass
from typing import Any

from pika import spec

from .content091 import decode_properties, encode_properties
from .manifests import PASSWORD
from .waiting import PATIENCE_SECONDS

# The smallest that RabbitMQ takes, so that modest bodies span frames.
FRAME_BYTES = 8192
_METHOD, _HEADER, _BODY = 1, 2, 3
_FRAME_HEAD = struct.Struct(">BHI")
_FRAME_END = b"\xce"
_PAYLOAD_BYTES = FRAME_BYTES - _FRAME_HEAD.size - len(_FRAME_END)
_CONTENT_HEAD = struct.Struct(">HHQ")
_CAPABILITIES = dict.fromkeys(
    ["publisher_confirms", "basic.nack", "consumer_cancel_notify", "connection.blocked"], True
)


@dataclass(frozen=True)
class Message:
    properties: dict[str, Any]
    body: bytes


class Raw091:
    """It is open, and with no user logged in as `guest`. Methods are pika's."""

    def __init__(self, address: tuple[str, int], user: str | None = None):
        self._socket = socket.create_connection(address, PATIENCE_SECONDS)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._input = self._socket.makefile("rb")
        self._socket.sendall(b"AMQP\x00\x00\x09\x01")
        self.expect("Connection.Start")
        login = f"\0{user}\0{PASSWORD}" if user else "\0guest\0guest"
        self.send(0, spec.Connection.StartOk({"capabilities": _CAPABILITIES}, "PLAIN", login))
        self.send(0, spec.Connection.TuneOk(self.expect("Connection.Tune").channel_max, FRAME_BYTES, 0))
        self.send(0, spec.Connection.Open("/"))
        self.expect("Connection.OpenOk")

    def close(self) -> None:
        self._input.close()
        self._socket.close()

    def send(self, channel: int, method: Any, message: Message | None = None) -> None:
        frames = [(_METHOD, method.INDEX.to_bytes(4, "big") + b"".join(method.encode()))]
        if message:
            body, head = message.body, _CONTENT_HEAD.pack(spec.Basic.INDEX, 0, len(message.body))
            frames.append((_HEADER, head + encode_properties(message.properties)))
            frames += [(_BODY, body[at : at + _PAYLOAD_BYTES]) for at in range(0, len(body), _PAYLOAD_BYTES)]
        self._socket.sendall(
            b"".join(_FRAME_HEAD.pack(kind, channel, len(payload)) + payload + _FRAME_END for kind, payload in frames)
        )

    def receive(self) -> tuple[int, Any, Message | None]:
        """The next method, with its channel and its content."""
        channel, payload = self._frame(_METHOD)
        method: Any = spec.methods[int.from_bytes(payload[:4], "big")]()
        method.decode(payload, 4)
        if not spec.has_content(method.INDEX):
            return channel, method, None
        header, body = self._frame(_HEADER)[1], b""
        while len(body) < _CONTENT_HEAD.unpack_from(header)[2]:
            body += self._frame(_BODY)[1]
        return channel, method, Message(decode_properties(header[_CONTENT_HEAD.size :]), body)

    def expect(self, name: str) -> Any:
        _, method, _ = self.receive()
        assert name == method.NAME, f"{method} came instead of {name}"
        return method

    def _frame(self, expected_kind: int) -> tuple[int, bytes]:
        head = self._input.read(_FRAME_HEAD.size)
        assert head, "the broker dropped the connection"
        kind, channel, size = _FRAME_HEAD.unpack(head)
        assert kind == expected_kind, f"a frame of type {kind} came instead of {expected_kind}"
        assert size <= _PAYLOAD_BYTES, f"a frame of {size} bytes is larger than agreed"
        payload = self._input.read(size)
        assert self._input.read(1) == _FRAME_END
        return channel, payload
