"""A content header's properties. Unlike pika's codec, this one keeps the type of each value in a field table."""

import io
import struct
from typing import Any

# A type letter, as RabbitMQ has them, and a value.
Field = tuple[str, Any]

_NUMBERS = {
    "t": "?",
    "b": "b",
    "B": "B",
    "s": "h",
    "u": "H",
    "I": "i",
    "i": "I",
    "l": "q",
    "f": "f",
    "d": "d",
    "T": "Q",
}
_DECIMAL = struct.Struct(">BI")
_SHORT_STRING = "short"
# In the order of their flags, from the highest bit.
_PROPERTIES = {
    "content_type": _SHORT_STRING,
    "content_encoding": _SHORT_STRING,
    "headers": "F",
    "delivery_mode": "B",
    "priority": "B",
    "correlation_id": _SHORT_STRING,
    "reply_to": _SHORT_STRING,
    "expiration": _SHORT_STRING,
    "message_id": _SHORT_STRING,
    "timestamp": "T",
    "type": _SHORT_STRING,
    "user_id": _SHORT_STRING,
    "app_id": _SHORT_STRING,
}
_FIRST_FLAG = 1 << 15


def encode_properties(properties: dict[str, Any]) -> bytes:
    flags = sum(_FIRST_FLAG >> at for at, name in enumerate(_PROPERTIES) if name in properties)
    values = [_encode(letter, properties[name]) for name, letter in _PROPERTIES.items() if name in properties]
    return flags.to_bytes(2, "big") + b"".join(values)


def decode_properties(encoded: bytes) -> dict[str, Any]:
    source = io.BytesIO(encoded)
    flags = int.from_bytes(source.read(2), "big")
    present = [entry for at, entry in enumerate(_PROPERTIES.items()) if flags & _FIRST_FLAG >> at]
    properties = {name: _decode(letter, source) for name, letter in present}
    assert not source.read(), f"bytes follow the properties: {encoded!r}"
    return properties


def _encode(letter: str, value: Any) -> bytes:
    if letter in _NUMBERS:
        return struct.pack(f">{_NUMBERS[letter]}", value)
    if letter == _SHORT_STRING:
        return bytes([len(value.encode())]) + bytes(value.encode())
    if letter == "D":
        return _DECIMAL.pack(*value)
    if letter == "V":
        return b""
    if letter == "S":
        value = value.encode(errors="surrogateescape")
    elif letter == "A":
        value = b"".join(map(_encode_field, value))
    elif letter == "F":
        value = b"".join(_encode(_SHORT_STRING, key) + _encode_field(field) for key, field in value.items())
    return len(value).to_bytes(4, "big") + bytes(value)


def _encode_field(field: Field) -> bytes:
    return field[0].encode() + _encode(*field)


def _decode(letter: str, source: io.BytesIO) -> Any:
    if letter in _NUMBERS:
        number = struct.Struct(f">{_NUMBERS[letter]}")
        return number.unpack(source.read(number.size))[0]
    if letter == _SHORT_STRING:
        return source.read(source.read(1)[0]).decode()
    if letter == "D":
        return _DECIMAL.unpack(source.read(_DECIMAL.size))
    if letter == "V":
        return None
    value = source.read(int.from_bytes(source.read(4), "big"))
    if letter == "x":
        return value
    if letter == "S":
        return value.decode(errors="surrogateescape")
    assert letter in "AF", f"unknown field type {letter!r}"
    inner, entries = io.BytesIO(value), []
    while inner.tell() < len(value):
        key = _decode(_SHORT_STRING, inner) if letter == "F" else None
        inner_letter = inner.read(1).decode()
        entries.append((key, (inner_letter, _decode(inner_letter, inner))))
    # The order of a table's keys means nothing.
    return dict(sorted(entries, key=lambda entry: entry[0] or "")) if letter == "F" else [field for _, field in entries]
