"""The routing keys, exchange types and arguments that sequences choose from."""

from typing import Any

KEYS = ["a", "b", "a.b", "a.b.c", "b.c", "", "a..c", "*"]
PATTERNS = [*KEYS, "#", "a.*", "a.#", "*.b.*", "#.c", "*.#", "#.b.#"]
EXCHANGE_TYPES = ["direct", "fanout", "topic", "headers"]
HEADER_BINDINGS: list[dict[str, Any]] = [
    {},
    {"colour": "red"},
    {"x-match": "all", "colour": "red", "size": 1},
    {"x-match": "any", "colour": "blue", "size": 1},
    {"x-match": "any"},
    {"x-match": "all", "x-zone": "north"},
    {"x-match": "any-with-x", "x-zone": "north", "size": 2},
    {"x-match": "all-with-x", "x-zone": "north"},
]
# `x-max-length-bytes` is left out: RabbitMQ counts bodies, and Moorline whole messages.
QUEUE_ARGUMENTS: list[dict[str, Any]] = [
    {},
    {},
    {"x-queue-type": "classic"},
    {"x-max-priority": 5},
    {"x-max-priority": 10},
    {"x-max-length": 0},
    {"x-max-length": 2},
    {"x-max-length": 2, "x-overflow": "reject-publish"},
    {"x-max-length": 2, "x-overflow": "reject-publish-dlx"},
    {"x-message-ttl": 0},
    {"x-message-ttl": 3_600_000, "x-expires": 3_600_000},
]
