"""A client that sends exactly the frames that it is told to, for what Proton would never do or does not show."""

import socket
import struct
import uuid
from collections import deque
from dataclasses import dataclass
from typing import Any

from proton import Described, Message, symbol, ubyte, uint, ulong, ushort

from .frames import HEADER_BYTES, decode, encode
from .termini import SOURCE, TARGET, Terminus
from .waiting import PATIENCE_SECONDS

AMQP_HEADER = b"AMQP\x00\x01\x00\x00"
SASL_HEADER = b"AMQP\x03\x01\x00\x00"
WIDE_WINDOW = 1 << 30
SERIAL_SPACE = 1 << 32
READ_BYTES = 1 << 18

# The code of each performative, and its fields. After a colon is the type of a field that Python would guess wrong.
_LAYOUTS = {
    "open": (0x10, "container_id hostname max_frame_size:I channel_max:H idle_time_out:I _ _ _ _ properties"),
    "begin": (0x11, "remote_channel:H next_outgoing_id:I incoming_window:I outgoing_window:I handle_max:I"),
    "attach": (
        0x12,
        "name handle:I role snd_settle_mode:B rcv_settle_mode:B source target _ _ initial_delivery_count:I "
        "max_message_size:L _ _ properties",
    ),
    "flow": (
        0x13,
        "next_incoming_id:I incoming_window:I next_outgoing_id:I outgoing_window:I handle:I delivery_count:I "
        "link_credit:I _ drain echo",
    ),
    "transfer": (0x14, "handle:I delivery_id:I delivery_tag message_format:I settled more _ state _ aborted"),
    "disposition": (0x15, "role first:I last:I settled state"),
    "detach": (0x16, "handle:I closed error"),
    "end": (0x17, "error"),
    "close": (0x18, "error"),
    "sasl-mechanisms": (0x40, "mechanisms"),
    "sasl-init": (0x41, "mechanism:S initial_response"),
    "sasl-challenge": (0x42, "challenge"),
    "sasl-response": (0x43, "response"),
    "sasl-outcome": (0x44, "code:B additional_data"),
}
_TYPES = {"B": ubyte, "H": ushort, "I": uint, "L": ulong, "S": symbol}
_KINDS = {code: kind for kind, (code, _) in _LAYOUTS.items()}
_OUTCOMES = {0x24: "accepted", 0x25: "rejected", 0x26: "released", 0x27: "modified"}


@dataclass
class RawFrame:
    """A frame from the broker. An empty one has the kind `heartbeat`."""

    kind: str
    size: int
    fields: dict[str, Any]
    payload: bytes = b""

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]

    @property
    def outcome(self) -> str:
        return _OUTCOMES[self["state"].descriptor]

    @property
    def error(self) -> tuple[str, str]:
        """The condition and description of a detach, an end, a close or a rejection."""
        error = self["state"].value[0] if self.kind == "disposition" else self["error"]
        assert error, f"{self} has no error"
        return str(error.value[0]), error.value[1]


def _layout(kind: str) -> list[tuple[str, str]]:
    return [(name, type_) for name, _, type_ in (field.partition(":") for field in _LAYOUTS[kind][1].split())]


def framed(body: bytes, channel: int = 0, sasl: bool = False) -> bytes:
    return struct.pack(">IBBH", HEADER_BYTES + len(body), 2, sasl, channel) + body


def frame(kind: str, channel: int = 0, payload: bytes = b"", **fields: Any) -> bytes:
    values = []
    for name, type_ in _layout(kind):
        value = fields.pop(name, None)
        values.append(_TYPES[type_](value) if type_ and value is not None else value)
    assert not fields, f"{kind} has no field {list(fields)}"
    return framed(encode(Described(ulong(_LAYOUTS[kind][0]), values)) + payload, channel, kind.startswith("sasl"))


def open_frame(**fields: Any) -> bytes:
    return frame("open", **{"container_id": f"raw-{uuid.uuid4().hex[:12]}", **fields})


def begin_frame(first_id: int = 0, window: int = WIDE_WINDOW) -> bytes:
    return frame("begin", next_outgoing_id=first_id, incoming_window=window, outgoing_window=WIDE_WINDOW)


def attach_frame(handle: int, address: str, receiver: bool, **fields: Any) -> bytes:
    source, target = (Terminus(address), Terminus()) if receiver else (Terminus(), Terminus(address))
    usual = {"name": f"link-{handle}", "source": source.encode(SOURCE), "target": target.encode(TARGET)}
    usual["initial_delivery_count"] = None if receiver else 0
    return frame("attach", handle=handle, role=receiver, **(usual | fields))


def message(body: Any) -> bytes:
    return bytes(Message(body).encode())


def body_of(encoded: bytes) -> Any:
    decoded = Message()
    decoded.decode(encoded)
    return bytes(decoded.body) if isinstance(decoded.body, memoryview) else decoded.body


class RawClient:
    """One socket, with at most one session, on channel 0."""

    def __init__(self, address: tuple[str, int], source_host: str | None = None):
        self.socket = socket.create_connection(address, PATIENCE_SECONDS, (source_host, 0) if source_host else None)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.next_outgoing_id = 0
        self.next_incoming_id = 0
        self._buffer = bytearray()
        self._passed_over: deque[RawFrame] = deque()

    def __enter__(self) -> "RawClient":
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    # Bytes.

    def write(self, *chunks: bytes) -> None:
        self.socket.sendall(b"".join(chunks))

    def read(self, count: int) -> bytes:
        while len(self._buffer) < count:
            data = self.socket.recv(READ_BYTES)
            if not data:
                raise EOFError(f"the broker hung up; unread frames: {list(self._passed_over)[-5:]}")
            self._buffer += data
        taken = bytes(self._buffer[:count])
        del self._buffer[:count]
        return taken

    def read_to_end(self) -> bytes:
        """Waits until the broker hangs up, and returns what it had still sent."""
        while data := self.socket.recv(READ_BYTES):
            self._buffer += data
        return self.read(len(self._buffer))

    # Frames.

    def send(self, kind: str, **fields: Any) -> None:
        self.write(frame(kind, **fields))

    def next(self) -> RawFrame:
        return self._passed_over.popleft() if self._passed_over else self._read_frame()

    def expect(self, kind: str, **fields: Any) -> RawFrame:
        """The first frame of this kind that has these field values. Other frames stay to be read."""

        def wanted(candidate: RawFrame) -> bool:
            return candidate.kind == kind and all(candidate[name] == value for name, value in fields.items())

        while not (found := next(filter(wanted, self._passed_over), None)):
            self._passed_over.append(self._read_frame())
        self._passed_over.remove(found)
        return found

    def unread(self, kind: str) -> list[RawFrame]:
        """The frames of this kind that `expect` has passed over."""
        return [passed for passed in self._passed_over if passed.kind == kind]

    def _read_frame(self) -> RawFrame:
        size, offset_words, _, _ = struct.unpack(">IBBH", self.read(HEADER_BYTES))
        body = self.read(size - HEADER_BYTES)[offset_words * 4 - HEADER_BYTES :]
        if not body:
            return RawFrame("heartbeat", size, {})
        performative, used = decode(body)
        kind = _KINDS[performative.descriptor]
        if kind == "transfer":
            self.next_incoming_id += 1
        values = iter(performative.value)
        return RawFrame(kind, size, {name: next(values, None) for name, _ in _layout(kind)}, body[used:])

    # The usual steps.

    def greet(self) -> "RawClient":
        """Exchanges protocol headers, without SASL."""
        self.write(AMQP_HEADER)
        assert self.read(HEADER_BYTES) == AMQP_HEADER
        return self

    def start_sasl(self) -> list[str]:
        """Returns the mechanisms that the broker offers."""
        self.write(SASL_HEADER)
        assert self.read(HEADER_BYTES) == SASL_HEADER
        return list(self.expect("sasl-mechanisms")["mechanisms"].elements)

    def log_in(self, user: str, password: str) -> int:
        """Returns the code of PLAIN's outcome, which is 0 for success."""
        self.start_sasl()
        self.send("sasl-init", mechanism="PLAIN", initial_response=f"\0{user}\0{password}".encode())
        return int(self.expect("sasl-outcome")["code"])

    def begin(self, first_id: int = 0, window: int = WIDE_WINDOW, **open_fields: Any) -> "RawClient":
        """Greets, opens and begins."""
        self.greet().write(open_frame(**open_fields), begin_frame(first_id, window))
        self.next_outgoing_id = first_id
        self.remote_open = self.expect("open")
        self.expect("begin")
        return self

    def attach_sender(self, handle: int, address: str, **fields: Any) -> RawFrame:
        """Returns the broker's attach, once credit has come."""
        self.write(attach_frame(handle, address, receiver=False, **fields))
        answer = self.expect("attach")
        assert self.expect("flow", handle=answer["handle"])["link_credit"] > 0
        return answer

    def attach_receiver(self, handle: int, address: str, **fields: Any) -> RawFrame:
        self.write(attach_frame(handle, address, receiver=True, **fields))
        return self.expect("attach")

    def flow_frame(self, **fields: Any) -> bytes:
        usual: dict[str, Any] = {"next_incoming_id": self.next_incoming_id, "incoming_window": WIDE_WINDOW}
        usual |= {"next_outgoing_id": self.next_outgoing_id, "outgoing_window": WIDE_WINDOW}
        return frame("flow", **(usual | fields))

    def flow(self, **fields: Any) -> None:
        self.write(self.flow_frame(**fields))

    def transfer(self, handle: int, delivery_id: int, payload: bytes, **fields: Any) -> None:
        self.next_outgoing_id = (self.next_outgoing_id + 1) % SERIAL_SPACE
        usual: dict[str, Any] = {"delivery_id": delivery_id, "delivery_tag": b"%d" % delivery_id, "message_format": 0}
        self.write(frame("transfer", handle=handle, payload=payload, **(usual | fields)))

    def outcomes(self, count: int) -> dict[int, str]:
        """Waits for the outcomes of `count` deliveries, and returns them by delivery id."""
        outcomes: dict[int, str] = {}
        while len(outcomes) < count:
            disposition = self.expect("disposition")
            outcomes |= dict.fromkeys(range(disposition["first"], disposition["last"] + 1), disposition.outcome)
        return outcomes

    def closing_error(self) -> tuple[str, str]:
        """Waits for the broker to close and hang up, and returns the condition and description."""
        error = self.expect("close").error
        assert self.read_to_end() == b""
        return error
