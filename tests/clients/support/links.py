"""Senders, receivers and their deliveries."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import proton
import pytest

from .frames import Frame, owned
from .termini import SOURCE, TARGET, Terminus, symbol_keys, symbols

if TYPE_CHECKING:
    from .client import Connection

DRAIN_CREDIT = 1000
SENDER_MODES = {
    "unsettled": proton.Link.SND_UNSETTLED,
    "settled": proton.Link.SND_SETTLED,
    "mixed": proton.Link.SND_MIXED,
}
RECEIVER_MODES = {"first": proton.Link.RCV_FIRST, "second": proton.Link.RCV_SECOND}
_link_numbers = itertools.count()


class Ended(Exception):
    """The broker ended something, perhaps with an AMQP error."""

    def __init__(self, error: proton.Condition | None):
        super().__init__(error)
        self.condition: str | None = error.name if error else None
        self.description: str = (error.description or "") if error else ""
        self.info: Any = error.info if error else None


class Detached(Ended):
    """The broker detached a link."""


class Refused(Detached):
    """The broker answered an attach with a null terminus, and then detached."""


@contextmanager
def refused(condition: str, saying: str = "") -> Iterator[None]:
    """Checks that the block has a link refused with this condition, and a description that contains `saying`."""
    with pytest.raises(Refused) as caught:
        yield
    assert caught.value.condition == condition, caught.value
    assert caught.value.description, "a refusal must say what to change"
    assert saying in caught.value.description


class Link:
    """`link` is Proton's own object, `answer` the broker's attach, and `source` and `target` its termini."""

    is_sender: bool

    def __init__(
        self,
        connection: "Connection",
        source: Terminus | None,
        target: Terminus | None,
        name: str | None = None,
        session: proton.Session | None = None,
        sender_mode: str = "unsettled",
        receiver_mode: str = "first",
        desired: Sequence[str] = (),
        max_message_size: int = 0,
        properties: dict[str, Any] | None = None,
    ):
        self.connection = connection
        self.name = name or f"link-{next(_link_numbers)}"
        session = session or connection.session
        self.link = session.sender(self.name) if self.is_sender else session.receiver(self.name)
        self.link.snd_settle_mode = SENDER_MODES[sender_mode]
        self.link.rcv_settle_mode = RECEIVER_MODES[receiver_mode]
        self.link.max_message_size = max_message_size
        connection.tap.amend_next_attach(
            source=source and source.encode(SOURCE),
            target=target and target.encode(TARGET),
            desired_capabilities=symbols(desired),
            properties=symbol_keys(properties or {}),
        )
        self._seen = len(connection.frames)
        self._detach: Frame | None = None
        self.link.open()
        connection.wait(lambda: not self.link.state & proton.Endpoint.REMOTE_UNINIT, f"the attach of {self.name}")
        self._seen, self.answer = next(
            (index, frame)
            for index, frame in enumerate(connection.frames[self._seen :], self._seen)
            if frame.kind == "attach" and frame["name"] == self.name
        )
        self.source = Terminus.decode(self.answer["source"])
        self.target = Terminus.decode(self.answer["target"])
        if self._node is None:
            self.await_detach()
            raise Refused(self.link.remote_condition)

    @property
    def _node(self) -> Terminus | None:
        return self.target if self.is_sender else self.source

    @property
    def address(self) -> str | None:
        """The node's address, as the broker answered it."""
        return self._node.address if self._node else None

    @property
    def remote_detach(self) -> Frame | None:
        """The broker's detach, if one has been read."""
        for frame in self.connection.frames[self._seen :]:
            if frame.kind == "detach" and (frame.channel, frame["handle"]) == (
                self.answer.channel,
                self.answer["handle"],
            ):
                self._detach = self._detach or frame
        self._seen = len(self.connection.frames)
        return self._detach

    def wait(self, done: Callable[[], Any], what: str) -> None:
        """Like `Connection.wait`, but raises `Detached` if the broker ends the link first."""
        self.connection.wait(lambda: done() or self.remote_detach, f"{what} on {self.name}")
        if not done():
            raise Detached(self.link.remote_condition)

    def close(self) -> None:
        """A closing detach. Raises `Detached` if the answer has an error."""
        self._leave(self.link.close)

    def detach(self) -> None:
        """A non-closing detach. Raises `Detached` if the answer has an error."""
        self._leave(self.link.detach)

    def await_detach(self) -> Detached:
        """Waits until the broker detaches, answers in kind, and returns why it did."""
        self.connection.wait(lambda: self.remote_detach, f"the broker to detach {self.name}")
        assert self._detach
        (self.link.close if self._detach["closed"] else self.link.detach)()
        self.connection.flush()
        return Detached(self.link.remote_condition)

    def _leave(self, how: Callable[[], None]) -> None:
        self.connection.flush()
        how()
        self.connection.wait(lambda: self.remote_detach, f"the detach of {self.name}")
        if self.link.remote_condition:
            raise Detached(self.link.remote_condition)


class Sent:
    """A message on its way to the broker."""

    def __init__(self, sender: "Sender", delivery: proton.Delivery):
        self._sender = sender
        self.delivery = delivery

    @property
    def outcome(self) -> str:
        """Waits for `accepted`, `rejected`, `released` or `modified`."""
        self._sender.wait(lambda: self.delivery.remote_state, "an outcome")
        return str(self.delivery.remote_state.name).lower()

    @property
    def error(self) -> proton.Condition:
        """Waits for the outcome, which must be `rejected`, and returns its error."""
        assert self.outcome == "rejected"
        return self.delivery.remote.condition


class Sender(Link):
    """A message is a `proton.Message`, or else the body of one."""

    is_sender = True

    def post_encoded(self, payload: bytes, settled: bool = False, tag: str | None = None) -> Sent:
        """Queues these very bytes as a message. They go out with the next call that waits or flushes."""
        delivery = self.link.delivery(self.link.delivery_tag() if tag is None else tag)
        self.link.stream(payload)
        self.link.advance()
        if settled:
            delivery.settle()
        return Sent(self, delivery)

    def post(self, message: Any, settled: bool = False, tag: str | None = None) -> Sent:
        whole = message if isinstance(message, proton.Message) else proton.Message(message, durable=True)
        return self.post_encoded(whole.encode(), settled, tag)

    def send(self, *messages: Any) -> None:
        """Sends all the messages, and checks that each is accepted."""
        for sent in [self.post(message) for message in messages]:
            assert sent.outcome == "accepted", f"{sent.outcome}: {sent.delivery.remote.condition}"
            sent.delivery.settle()


class Received:
    """A delivery from the broker: its bytes in `encoded`, and what they mean in `message`."""

    def __init__(self, receiver: "Receiver"):
        self._receiver = receiver
        self.delivery = receiver.link.current
        self.encoded: bytes = receiver.link.recv(self.delivery.pending) or b""
        receiver.link.advance()

    @property
    def message(self) -> proton.Message:
        message = proton.Message()
        message.decode(self.encoded)
        message.body = owned(message.body)
        return message

    @property
    def body(self) -> Any:
        return self.message.body

    def accept(self) -> None:
        self.settle(proton.Delivery.ACCEPTED)

    def release(self) -> None:
        self.settle(proton.Delivery.RELEASED)

    def reject(self) -> None:
        self.settle(proton.Delivery.REJECTED)

    def modify(
        self, failed: bool = False, undeliverable: bool = False, annotations: dict[str, Any] | None = None
    ) -> None:
        self.delivery.local.failed = failed
        self.delivery.local.undeliverable = undeliverable
        self.delivery.local.annotations = symbol_keys(annotations or {})
        self.settle(proton.Delivery.MODIFIED)

    def settle(self, outcome: int | None = None) -> None:
        """In receiver-settle-mode `second`, this waits for the broker to settle first."""
        if outcome is not None:
            self.delivery.update(outcome)
            if self._receiver.link.rcv_settle_mode == proton.Link.RCV_SECOND:
                self._receiver.wait(lambda: self.delivery.settled, "the broker to settle")
        self.delivery.settle()
        self._receiver.connection.flush()


class Receiver(Link):
    is_sender = False

    def flow(self, credit: int) -> None:
        """Adds to the credit."""
        self.link.drain_mode = False
        self.link.flow(credit)
        self.connection.flush()

    def receive(self) -> Received:
        """Waits for one message, giving a credit if none is out, and leaves it unsettled."""
        if self.link.credit == 0:
            self.flow(1)
        self.wait(self.has_message, "a message")
        return Received(self)

    def drain(self, credit: int = DRAIN_CREDIT) -> list[Received]:
        """Adds credit, has the broker use it all up, and returns what came, unsettled."""
        self.link.drain(credit)
        arrived: list[Received] = []

        def used_up() -> bool:
            while self.has_message():
                arrived.append(Received(self))
            return bool(self.link.credit == 0)

        self.wait(used_up, "the drain")
        return arrived

    def take(self, count: int) -> list[Any]:
        """Waits for `count` messages, accepts them, and returns their bodies."""
        if self.link.credit < count:
            self.flow(count - self.link.credit)
        return accept_all([self.receive() for _ in range(count)])

    def take_all(self) -> list[Any]:
        """Accepts all that the broker has for this link now, and returns the bodies."""
        bodies: list[Any] = []
        while len(arrived := self.drain()) >= DRAIN_CREDIT:
            bodies += accept_all(arrived)
        return bodies + accept_all(arrived)

    def has_message(self) -> bool:
        current = self.link.current
        return current is not None and not current.partial


def accept_all(deliveries: Sequence[Received]) -> list[Any]:
    for delivery in deliveries:
        delivery.accept()
    return bodies_of(deliveries)


def bodies_of(deliveries: Sequence[Received]) -> list[Any]:
    return [delivery.body for delivery in deliveries]
