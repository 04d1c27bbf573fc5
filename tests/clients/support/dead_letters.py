"""Making dead letters, and reading them."""

from typing import Any

import proton

from .client import Connection


def deaths(message: proton.Message) -> list[tuple[str, str, int]]:
    """The queue, reason and count of each death, latest first."""
    return [(death["queue"], death["reason"], death["count"]) for death in message.annotations["x-opt-deaths"]]


def reject(client: Connection, address: str, *messages: Any) -> None:
    """Sends the messages, and rejects all that the queue has. When it returns they are dead."""
    client.send(address, *messages)
    receiver = client.receiver(address)
    for delivery in receiver.drain():
        delivery.reject()
    receiver.close()


def take(client: Connection, address: str, count: int) -> list[Any]:
    """Waits for that many messages, and returns their bodies with those of any more that are there."""
    receiver = client.receiver(address)
    receiver.flow(count)
    # One at a time, since a full target takes the next only when this one is gone.
    bodies = [receiver.take(1)[0] for _ in range(count)] + receiver.take_all()
    receiver.close()
    return bodies
