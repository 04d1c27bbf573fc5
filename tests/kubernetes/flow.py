"""A client that publishes and consumes through a Broker's Service, and connects again whenever it is cut off."""

import itertools
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from cluster import CommandFailed, Namespace, profile, until
from proton import Message

from support.client import Connection, ConnectionEnded
from support.links import Receiver
from support.traffic import PACE_SECONDS, WINDOW, History, MessageId, queues

TOPIC = "flow"


class Flow:
    def __init__(self, namespace: Namespace):
        self.history = History()
        self.connections = 0
        self._namespace = Namespace(namespace.suffix)
        self._binding = namespace.binding()
        self._running = True
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._keep_at_it, daemon=True)
        self._thread.start()

    def await_progress(self) -> None:
        goal = len(self.history.confirmed) + 2 * WINDOW
        until(lambda: self._failure or len(self.history.confirmed) >= goal)
        if self._failure:
            raise self._failure

    def stop(self) -> None:
        self._running = False
        self._thread.join()

    def consume(self, receiver: Receiver) -> bool:
        """False if there was nothing."""
        deliveries = receiver.drain()
        for delivery in deliveries:
            identity = _identify(delivery.body)
            self.history.delivered.add(identity)
            if delivery.message.first_acquirer:
                self.history.unflagged.append(identity)
            delivery.accept()
        return bool(deliveries)

    def _keep_at_it(self) -> None:
        try:
            while self._running:
                # A forward may pick a pod that is going, or that has not come.
                with suppress(ConnectionEnded, CommandFailed, OSError):
                    self._exchange(self._namespace.connect(self._binding))
                self._namespace.disconnect()
                time.sleep(PACE_SECONDS)
        except Exception as failure:
            self._failure = failure

    def _exchange(self, connection: Connection) -> None:
        sender, receiver = connection.sender(f"topic://{TOPIC}"), connection.receiver(TOPIC)
        self.connections += 1
        identities = ((self.connections, number) for number in itertools.count())
        while self._running:
            window = list(itertools.islice(identities, WINDOW))
            self.history.sent.update(window)
            posted = [sender.post(Message(list(identity), durable=True, first_acquirer=True)) for identity in window]
            for identity, sent in zip(window, posted, strict=True):
                assert sent.outcome == "accepted"
                self.history.confirmed.add(identity)
                sent.delivery.settle()
            self.consume(receiver)
            time.sleep(PACE_SECONDS)
        connection.close()


def _identify(body: list[int]) -> MessageId:
    producer, number = body
    return producer, number


@contextmanager
def flowing(namespace: Namespace, **spec: Any) -> Iterator[Flow]:
    """Traffic for the length of the block. At its end, nothing confirmed may be lost, doubled or out of order."""
    namespace.declare(*(queue | {"spec": queue["spec"] | spec} for queue in queues(TOPIC)), profile(**spec))
    flow = Flow(namespace)
    try:
        flow.await_progress()
        yield flow
        flow.await_progress()
    finally:
        flow.stop()
    client = namespace.connect()
    stored = [_identify(body) for body in client.take_all(f"{TOPIC}-archive")]
    receiver = client.receiver(TOPIC)
    while flow.consume(receiver):
        pass
    flow.history.check(stored)
