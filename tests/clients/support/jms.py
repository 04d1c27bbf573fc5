"""The frames of Qpid JMS, sent by Proton: its capabilities, link names, termini, annotations and drains."""

import itertools
from typing import Any

from proton import Message, byte, symbol

from .broker import Broker
from .links import Received, Receiver, Sender
from .termini import DELETE_ON_CLOSE, DURABLE, MODIFIED_FAILED, Terminus, no_local, selector

SOLE_CONNECTION = "sole-connection-for-container"
DESIRED = [SOLE_CONNECTION, "DELAYED_DELIVERY", "ANONYMOUS-RELAY", "SHARED-SUBS"]
OUTCOMES = [f"amqp:{outcome}:list" for outcome in ("accepted", "rejected", "released", "modified")]
# In the order of their numbers in x-opt-jms-dest.
KINDS = ["queue", "topic", "temporary-queue", "temporary-topic"]
PREFETCH = 1000
TEXT_MESSAGE = 5

# A kind and a name.
Destination = tuple[str, str]


class JmsClient:
    """One JMS connection with one session. Proton's first session stands for the client's internal one."""

    def __init__(self, broker: Broker, client_id: str | None = None):
        self.connection = broker.connect(container=client_id, desired=DESIRED, max_frame_size=1 << 20, idle_timeout=60)
        self.session = self.connection.begin()
        self._has_client_id = client_id is not None
        self._ids = (f"ID:{self.connection.container}:1:1:{n}" for n in itertools.count(1))

    def address(self, destination: Destination) -> str:
        kind, name = destination
        return str(self.connection.engine.remote_properties.get(f"{kind}-prefix", "")) + name

    def producer(self, destination: Destination | None = None) -> Sender:
        producer_id, address = next(self._ids), destination and self.address(destination)
        return self.connection.sender(
            address,
            name=f"qpid-jms:sender:{producer_id}:{address or 'null'}",
            session=self.session,
            source=Terminus(producer_id, outcomes=OUTCOMES),
            capabilities=destination[:1] if destination else (),
        )

    def text(self, to: Destination, body: str, reply_to: Destination | None = None, **fields: Any) -> Message:
        kinds = {"x-opt-jms-dest": to} | ({"x-opt-jms-reply-to": reply_to} if reply_to else {})
        annotations = {symbol(key): byte(KINDS.index(kind)) for key, (kind, _) in kinds.items()}
        annotations[symbol("x-opt-jms-msg-type")] = byte(TEXT_MESSAGE)
        addresses = {"address": self.address(to), "reply_to": reply_to and self.address(reply_to)}
        return Message(body, durable=True, id=next(self._ids), annotations=annotations, **addresses, **fields)

    def send(self, to: Destination, *bodies: str, **fields: Any) -> None:
        producer = self.producer(to)
        producer.send(*[self.text(to, body, **fields) for body in bodies])
        producer.close()

    def consumer(
        self, destination: Destination, where: str | None = None, local: bool = True, **options: Any
    ) -> Receiver:
        """Attaches and prefetches. `where` is the selector."""
        address = self.address(destination)
        filters = {"jms-selector": selector(where)} if where else {}
        defaults = {
            "name": f"qpid-jms:receiver:{next(self._ids)}:{address}",
            "session": self.session,
            "expiry": "link-detach",
            "capabilities": destination[:1],
            "outcomes": OUTCOMES,
            "default_outcome": MODIFIED_FAILED,
            "filters": filters | ({} if local else {"no-local": no_local("NoLocalFilter{}")}),
        }
        receiver = self.connection.receiver(address, **defaults | options)
        receiver.flow(PREFETCH)
        return receiver

    def browser(self, queue: Destination, where: str | None = None) -> Receiver:
        return self.consumer(queue, where, distribution="copy", sender_mode="settled")

    def durable_consumer(self, topic: Destination, name: str, **options: Any) -> Receiver:
        return self.consumer(topic, name=name, distribution="copy", **DURABLE, **options)

    def shared_consumer(self, topic: Destination, name: str, number: int = 1, durable: bool = False) -> Receiver:
        """The `number`th consumer that this connection has on the subscription."""
        scope = [] if self._has_client_id else ["global"]
        capabilities = ["topic", "shared", *scope]
        if durable:
            suffix = "".join(scope) + (str(number) if number > 1 else "")
            return self.durable_consumer(topic, f"{name}|{suffix}".rstrip("|"), capabilities=capabilities)
        suffix = "-".join([*scope, f"volatile{number}"])
        return self.consumer(topic, name=f"{name}|{suffix}", capabilities=capabilities)

    def unsubscribe(self, name: str) -> None:
        link_name, desired = (name, []) if self._has_client_id else (f"{name}|global", ["shared", "global"])
        self.connection.receiver(name=link_name, source=None, desired=desired).close()

    def temporary(self, kind: str) -> tuple[Destination, Sender]:
        """A temporary queue or topic, and the link whose closing deletes it."""
        creator = self.connection.sender(
            name=f"qpid-jms:temp-{kind}-creator:{next(self._ids)}",
            dynamic=True,
            expiry="link-detach",
            node_properties={"lifetime-policy": DELETE_ON_CLOSE},
            capabilities=[f"temporary-{kind}"],
        )
        assert creator.address
        return (f"temporary-{kind}", creator.address), creator


def poll(consumer: Receiver) -> list[Received]:
    """What `receiveNoWait` does: it drains the credit that is out, and then prefetches again."""
    arrived = consumer.drain(0)
    consumer.flow(PREFETCH)
    return arrived
