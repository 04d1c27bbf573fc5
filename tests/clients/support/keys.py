"""A queue or a durable subscription whose policy a test sets, for groups, deduplication and last values."""

import time
from typing import Any

from proton import Message, symbol

from .broker import Broker
from .links import Receiver

KINDS = ["queue", "subscription"]
HOUR_MS = 3_600_000
RETRY_IN_AN_HOUR = {"type": "All", "minMs": HOUR_MS}


def due_in(milliseconds: int) -> dict[symbol, int]:
    """The annotations of a scheduled message."""
    return {symbol("x-opt-delivery-time"): int(time.time() * 1000) + milliseconds}


class Node:
    """It is declared through the admin API, and its policy is written as that has it. `via` is the pod to use."""

    def __init__(self, broker: Broker, name: str, kind: str = "queue", **policy: Any):
        self.broker, self.name, self.kind = broker, name, kind
        self.target = name if kind == "queue" else f"topic://{name}"
        self.set(**policy)

    def set(self, **policy: Any) -> None:
        """Replaces the policy."""
        policy = {"accessType": "NonExclusive"} | policy
        spec = (
            {"queue": {"address": self.name, "policy": policy}}
            if self.kind == "queue"
            else {"topicEndpoint": {"linkName": self.name, "topic": self.name, "policy": policy}}
        )
        resource = {"namespace": "default", "name": self.name, "spec": spec}
        answer = self.broker.http("POST", "/api/v1/resources", {"apply": [resource]}, token=self.broker.token)
        assert (answer.status, answer.status == 200 and answer.json()["refused"]) == (200, []), answer.text

    def send(self, *messages: Message | str, via: Broker | None = None) -> None:
        client = (via or self.broker).connect()
        client.send(self.target, *messages)
        client.close()

    def consumer(self, via: Broker | None = None, **options: Any) -> Receiver:
        """On a connection of its own, with no credit."""
        client = (via or self.broker).connect()
        if self.kind == "queue":
            return client.receiver(self.name, **options)
        return client.receiver(f"dsub://{self.name}", name=self.name, **options)

    def consumers(self, count: int) -> list[Receiver]:
        """Each has given its first credit, and has none left. The node must be empty."""
        consumers = [self.consumer() for _ in range(count)]
        assert [consumer.drain() for consumer in consumers] == [[]] * count
        return consumers

    def take_all(self, via: Broker | None = None) -> list[Any]:
        consumer = self.consumer(via)
        bodies = consumer.take_all()
        consumer.connection.close()
        return bodies

    def await_figures(self, **figures: Any) -> dict[str, Any]:
        return self.broker.queue(self.name, **figures)

    def purge(self) -> None:
        path = f"/api/v1/queues/{self.await_figures()['id']}/messages"
        assert self.broker.http("DELETE", path, token=self.broker.token).status == 200
