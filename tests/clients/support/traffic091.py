"""Numbered messages over AMQP 0-9-1, with many unconfirmed at a time, which pika's blocking connection cannot do."""

import contextlib
from collections.abc import Callable, Iterator

from pika import spec

from .broker import Broker
from .raw091 import Message, Raw091

CHANNEL = 1
_NUMBER_BYTES = 8


def _body(number: int, size: int) -> bytes:
    return number.to_bytes(_NUMBER_BYTES, "big").ljust(size, b"x")


class Publisher:
    """Its messages are numbered from 0. A nack fails the test, unless it `allows_nacks`."""

    def __init__(self, raw: Raw091, queue: str, size: int):
        self.sent = 0
        self.unconfirmed: set[int] = set()
        self.confirmed: list[int] = []
        self.is_blocked = False
        self.allows_nacks = False
        self._raw, self._queue, self._size = raw, queue, size
        raw.send(CHANNEL, spec.Confirm.Select())
        raw.expect("Confirm.SelectOk")

    def send(self, count: int = 1) -> None:
        method = spec.Basic.Publish(exchange="", routing_key=self._queue, mandatory=True)
        for _ in range(count):
            self._raw.send(CHANNEL, method, Message({"delivery_mode": 2}, _body(self.sent, self._size)))
            self.unconfirmed.add(self.sent)
            self.sent += 1

    def wait(self, is_done: Callable[[], bool]) -> None:
        while not is_done():
            _, method, _ = self._raw.receive()
            if method.NAME in ("Connection.Blocked", "Connection.Unblocked"):
                self.is_blocked = method.NAME == "Connection.Blocked"
                continue
            assert method.NAME == "Basic.Ack" or (method.NAME == "Basic.Nack" and self.allows_nacks), method
            last = method.delivery_tag - 1
            assert last in self.unconfirmed, method
            answered = {number for number in self.unconfirmed if number <= last} if method.multiple else {last}
            self.unconfirmed -= answered
            if method.NAME == "Basic.Ack":
                self.confirmed += sorted(answered)

    def await_confirms(self) -> None:
        self.wait(lambda: not self.unconfirmed)


class Consumer:
    """It reads only during `take`."""

    def __init__(self, raw: Raw091, queue: str, prefetch: int):
        # The numbers of the deliveries that did not claim to be the first.
        self.redelivered: list[int] = []
        self._raw = raw
        raw.send(CHANNEL, spec.Basic.Qos(prefetch_count=prefetch))
        raw.expect("Basic.QosOk")
        raw.send(CHANNEL, spec.Basic.Consume(queue=queue))
        raw.expect("Basic.ConsumeOk")

    def take(self, count: int) -> list[int]:
        """Acknowledges this many messages, checks that they are whole, and gives their numbers."""
        return [self._take_one() for _ in range(count)]

    def _take_one(self) -> int:
        _, method, message = self._raw.receive()
        assert message, method
        number = int.from_bytes(message.body[:_NUMBER_BYTES], "big")
        is_intact = message.body == _body(number, len(message.body))
        assert is_intact, f"message {number}"
        if method.redelivered:
            self.redelivered.append(number)
        self._raw.send(CHANNEL, spec.Basic.Ack(method.delivery_tag))
        return number


@contextlib.contextmanager
def publishing(broker: Broker, queue: str, size: int, user: str | None = None) -> Iterator[Publisher]:
    with _channel(broker, user) as raw:
        yield Publisher(raw, queue, size)


@contextlib.contextmanager
def consuming(broker: Broker, queue: str, user: str | None = None, prefetch: int = 20) -> Iterator[Consumer]:
    with _channel(broker, user) as raw:
        yield Consumer(raw, queue, prefetch)


@contextlib.contextmanager
def _channel(broker: Broker, user: str | None) -> Iterator[Raw091]:
    """The socket is closed after the block without a word, as by a client that crashed."""
    with contextlib.closing(Raw091(broker.address, user)) as raw:
        raw.send(CHANNEL, spec.Channel.Open())
        raw.expect("Channel.OpenOk")
        yield raw
