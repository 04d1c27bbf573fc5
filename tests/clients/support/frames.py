"""A tap on the performatives that pass between Proton and the broker.

Proton's Python API cannot set a source's default outcome or a link's desired capabilities, and does not tell a null
terminus from an empty one. So attach frames get those fields on their way out, and the broker's frames are recorded.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from proton import Data, Described

HEADER_BYTES = 8
_ATTACH = 0x12
_PERFORMATIVES = {
    0x10: "open container_id hostname max_frame_size channel_max idle_time_out outgoing_locales incoming_locales "
    "offered_capabilities desired_capabilities properties",
    0x11: "begin remote_channel next_outgoing_id incoming_window outgoing_window handle_max",
    0x12: "attach name handle role snd_settle_mode rcv_settle_mode source target unsettled incomplete_unsettled "
    "initial_delivery_count max_message_size offered_capabilities desired_capabilities properties",
    0x13: "flow next_incoming_id incoming_window next_outgoing_id outgoing_window handle delivery_count link_credit "
    "available drain echo properties",
    0x14: "transfer handle delivery_id delivery_tag message_format settled more",
    0x15: "disposition role first last settled state",
    0x16: "detach handle closed error",
    0x17: "end error",
    0x18: "close error",
}


@dataclass
class Frame:
    """A performative. `frame["closed"]` is a field by its name in the specification, or None."""

    kind: str
    channel: int
    size: int
    fields: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]


def encode(value: Any) -> bytes:
    data = Data()
    data.put_object(value)
    return bytes(data.encode())


def owned(value: Any) -> Any:
    """Proton gives a binary as a view of memory that it frees later. This copies each into bytes."""
    if isinstance(value, memoryview):
        return bytes(value)
    if isinstance(value, Described):
        return Described(value.descriptor, owned(value.value))
    if isinstance(value, dict):
        return {key: owned(item) for key, item in value.items()}
    return [owned(item) for item in value] if isinstance(value, list) else value


def decode(encoded: bytes) -> tuple[Any, int]:
    """The first value, and how many bytes it took."""
    data = Data()
    used = data.decode(encoded)
    data.rewind()
    data.next()
    return owned(data.get_object()), used


def _take_frames(buffer: bytearray) -> Iterator[bytes]:
    """Takes whole frames and protocol headers off the front of `buffer`."""
    while len(buffer) >= HEADER_BYTES:
        size = HEADER_BYTES if buffer.startswith(b"AMQP") else int.from_bytes(buffer[:4], "big")
        assert size >= HEADER_BYTES, f"a frame of {size} bytes"
        if len(buffer) < size:
            return
        yield bytes(buffer[:size])
        del buffer[:size]


def _body(frame: bytes) -> bytes:
    """Empty for a protocol header, a SASL frame and a heartbeat."""
    return b"" if frame.startswith(b"AMQP") or frame[5] != 0 else frame[frame[4] * 4 :]


def _parse(frame: bytes) -> Frame:
    performative, _ = decode(_body(frame))
    kind, *names = _PERFORMATIVES[performative.descriptor].split()
    values = [*performative.value, *[None] * len(names)]
    return Frame(kind, int.from_bytes(frame[6:8], "big"), len(frame), dict(zip(names, values, strict=False)))


class Tap:
    def __init__(self) -> None:
        self.received: list[Frame] = []
        self._amendments: list[dict[str, Any]] = []
        self._inbound = bytearray()
        self._outbound = bytearray()

    def amend_next_attach(self, **fields: Any) -> None:
        self._amendments.append(fields)

    def inbound(self, data: bytes) -> None:
        self._inbound += data
        self.received += [_parse(frame) for frame in _take_frames(self._inbound) if _body(frame)]

    def outbound(self, data: bytes) -> bytes:
        self._outbound += data
        return b"".join(map(self._amended, _take_frames(self._outbound)))

    def _amended(self, frame: bytes) -> bytes:
        if not self._amendments or not _body(frame).startswith(bytes([0x00, 0x53, _ATTACH])):
            return frame
        descriptor = decode(_body(frame))[0].descriptor
        fields = _parse(frame).fields | self._amendments.pop(0)
        body = encode(Described(descriptor, list(fields.values())))
        return struct.pack(">IBB", HEADER_BYTES + len(body), 2, 0) + frame[6:8] + body
