"""Reading streams in AMQP 1.0."""

from collections.abc import Sequence
from typing import Any

from proton import Described, symbol

from .client import Connection
from .links import Received, Receiver
from .management import Management

OFFSET_SPEC = "rabbitmq:stream-offset-spec"
OFFSET = "x-stream-offset"


def declare(client: Connection, name: str, **arguments: Any) -> str:
    """Creates a stream on the management link, and returns its name."""
    management = Management(client)
    reply = management.put_queue(name, queue_type="stream", **arguments)
    assert reply.status == 201, reply
    management.sender.close()
    management.receiver.close()
    return name


def starting(start: Any) -> dict[str, Any]:
    return {OFFSET_SPEC: Described(symbol(OFFSET_SPEC), start)}


def reader(client: Connection, address: str, start: Any = "first", **options: Any) -> Receiver:
    return client.receiver(address, filters=starting(start) | options.pop("filters", {}), **options)


def read(client: Connection, address: str, start: Any = "first", **options: Any) -> list[Any]:
    """The bodies from `start` to the end, each of them accepted."""
    return client.take_all(address, filters=starting(start) | options.pop("filters", {}), **options)


def offsets_of(deliveries: Sequence[Received]) -> list[int]:
    return [delivery.message.annotations[OFFSET] for delivery in deliveries]
