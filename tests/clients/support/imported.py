"""How examples/from-rabbitmq/definitions.json routes. RabbitMQ 4.2 gave these answers."""

from typing import Any

from proton import Message

from .client import Connection
from .management import exchange_address, queue_address

QUEUES = ["Print Jobs", "audit", "orders.dead", "orders.eu", "orders.us"]
# The exchange, the routing key, the headers, and the queues that the message reaches.
ROUTES: list[tuple[str, str, dict[str, Any], list[str]]] = [
    ("events", "order.eu.new", {}, ["orders.eu"]),
    ("events", "order.eu.new.gift", {}, []),
    ("events", "order.us", {}, ["orders.us"]),
    ("events", "order.eu.refund", {}, ["audit", "orders.eu"]),
    ("events", "refund", {}, ["audit"]),
    ("mirror", "anything", {}, ["audit"]),
    ("documents", "", {"format": "pdf", "copies": 2}, ["Print Jobs"]),
    ("documents", "", {"format": "pdf", "copies": "2"}, []),
    ("documents", "", {"format": "pdf"}, []),
    ("amq.direct", "print.*", {}, ["Print Jobs"]),
    ("amq.direct", "print.now", {}, []),
]


def reached(client: Connection) -> list[str]:
    """The queues that hold a message, which is taken."""
    return [name for name in QUEUES if client.take_all(queue_address(name))]


def publish(client: Connection, exchange: str, key: str, headers: dict[str, Any] | None = None) -> str:
    """Returns the outcome."""
    sender = client.sender(exchange_address(exchange, key or None))
    outcome = sender.post(Message("hello", properties=headers or None)).outcome
    sender.close()
    return outcome
