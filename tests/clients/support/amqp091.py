"""AMQP 0-9-1 connections with pika, and waiting for what they receive."""

import contextlib
import ssl
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import pika
import pika.exceptions
from pika.adapters.blocking_connection import BlockingChannel, BlockingConnection

from .manifests import PASSWORD
from .waiting import PATIENCE_SECONDS, POLL_SECONDS, eventually

T = TypeVar("T")
PERSISTENT = pika.BasicProperties(delivery_mode=2)


class Server(Protocol):
    """A broker, a pod or RabbitMQ."""

    def address_of(self, listener: str) -> tuple[str, int]: ...


@dataclass
class Delivery:
    method: Any
    properties: Any
    body: bytes

    @property
    def tag(self) -> int:
        return int(self.method.delivery_tag)


def parameters(
    server: Server,
    user: str | None = None,
    password: str = PASSWORD,
    tls: ssl.SSLContext | None = None,
    **options: Any,
) -> pika.ConnectionParameters:
    """With no user it logs in as `guest`. The options are pika's, such as `virtual_host`."""
    host, port = server.address_of("amqps" if tls else "amqp")
    if user is not None:
        options["credentials"] = pika.PlainCredentials(user, password)
    if tls:
        options["ssl_options"] = pika.SSLOptions(tls, host)
    # A blocking connection sends no heartbeats while its test does something else.
    defaults: dict[str, Any] = {"heartbeat": 0, "socket_timeout": PATIENCE_SECONDS, "stack_timeout": PATIENCE_SECONDS}
    return pika.ConnectionParameters(host, port, **defaults | options)


@contextlib.contextmanager
def connect(server: Server, user: str | None = None, **options: Any) -> Iterator[BlockingConnection]:
    """A connection that is closed after the block, unless it has ended. The options are those of `parameters`."""
    connection = pika.BlockingConnection(parameters(server, user, **options))
    try:
        yield connection
    finally:
        with contextlib.suppress(pika.exceptions.AMQPError):
            connection.close()


def confirming(connection: BlockingConnection) -> BlockingChannel:
    """A new channel on which `basic_publish` waits for the confirm."""
    channel = connection.channel()
    channel.confirm_delivery()
    return channel


def wait(connection: BlockingConnection, probe: Callable[[], T | None], what: str) -> T:
    """Runs the connection's callbacks until `probe` returns something true, and returns that."""

    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        connection.process_data_events(POLL_SECONDS)
    return result


def subscribe(channel: BlockingChannel, queue: str, **options: Any) -> list[Delivery]:
    """Starts a consumer. The list grows while `wait` runs."""
    deliveries: list[Delivery] = []
    channel.basic_consume(queue, lambda _, *delivery: deliveries.append(Delivery(*delivery)), **options)
    return deliveries


def get(channel: BlockingChannel, queue: str, auto_ack: bool = True) -> Delivery:
    """Waits until `basic.get` finds a message."""

    def once() -> Delivery | None:
        method, properties, body = channel.basic_get(queue, auto_ack)
        return Delivery(method, properties, body or b"") if method else None

    return eventually(once, f"a message in {queue}")


def ready_count(channel: BlockingChannel, queue: str) -> int:
    return channel.queue_declare(queue, passive=True).method.message_count or 0


def refusal(action: Callable[[], object]) -> tuple[int, str]:
    """The reply code and text with which the broker closes the channel or the connection during `action`."""
    try:
        action()
    except (pika.exceptions.ChannelClosedByBroker, pika.exceptions.ConnectionClosedByBroker) as closed:
        return closed.reply_code, closed.reply_text
    raise AssertionError("the broker closed nothing")
