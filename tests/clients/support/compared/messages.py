"""The messages that sequences publish."""

from random import Random
from typing import Any

from ..content091 import Field
from ..raw091 import FRAME_BYTES, Message

_EVERY_TYPE: dict[str, Field] = {
    "boolean": ("t", True),
    "int8": ("b", -128),
    "uint8": ("B", 255),
    "int16": ("s", -32768),
    "uint16": ("u", 65535),
    "int32": ("I", 7),
    "uint32": ("i", 2**32 - 1),
    "int64": ("l", 7),
    "float": ("f", 0.5),
    "double": ("d", -0.1),
    "decimal": ("D", (2, 12345)),
    "text": ("S", "één"),
    "empty": ("S", ""),
    "not-utf-8": ("S", "\udcff\0"),
    "bytes": ("x", b"\x00\xff"),
    "time": ("T", 1_700_000_000),
    "void": ("V", None),
    "array": ("A", [("s", 1), ("S", "two"), ("A", [])]),
    "table": ("F", {"inner": ("F", {"deep": ("B", 1)}), "none": ("V", None)}),
    "x-custom": ("S", "a name that starts as RabbitMQ's own do"),
}
# What bindings of headers exchanges look for. A number matches whatever its width.
_MATCHED: dict[str, list[Field]] = {
    "colour": [("S", "red"), ("S", "blue")],
    "size": [("b", 1), ("I", 1), ("l", 1), ("I", 2), ("S", "1")],
    "x-zone": [("S", "north"), ("S", "south")],
}
_PROPERTIES: dict[str, list[Any]] = {
    "content_type": ["application/json", "tëxt", ""],
    "content_encoding": ["gzip"],
    "delivery_mode": [1, 2],
    "correlation_id": ["request-1", ""],
    "reply_to": ["replies", "a/b c"],
    # An hour and more, so that none expires.
    "expiration": ["3600000", "5000000000"],
    "message_id": ["id", "550e8400-e29b-41d4-a716-446655440000"],
    "timestamp": [0, 1_700_000_000],
    "type": ["order.created"],
    "user_id": ["guest"],
    "app_id": ["shop"],
}
_PRIORITIES = [0, 1, 2, 4, 5, 9, 10, 200]


def random_message(random: Random, number: int, keys: list[str]) -> Message:
    """`keys` are what its CC and BCC may name."""
    properties = {name: random.choice(values) for name, values in _PROPERTIES.items() if random.random() < 0.15}
    if random.random() < 0.5:
        properties["priority"] = random.choice(_PRIORITIES)
    headers = {name: random.choice(values) for name, values in _MATCHED.items() if random.random() < 0.4}
    if random.random() < 0.2:
        headers |= random.sample(list(_EVERY_TYPE.items()), random.randint(1, 6))
    for name in ("CC", "BCC"):
        if random.random() < 0.1:
            headers[name] = ("A", [("S", key) for key in random.sample(keys, random.randint(0, 2))])
    if headers or random.random() < 0.2:
        properties["headers"] = headers
    body = f"message {number}".encode()
    (body,) = random.choices([body, b"", body + random.randbytes(2 * FRAME_BYTES)], [30, 1, 1])
    return Message(properties, body)
