"""Local transactions, with the frames that Qpid JMS and Proton's reactor send."""

from dataclasses import dataclass
from typing import Any

import proton
from proton import Described, symbol, ulong

from .client import Connection
from .frames import owned
from .links import Ended, Received, Sender, Sent
from .termini import ACCEPTED, Terminus, symbols

LOCAL_TRANSACTIONS = "amqp:local-transactions"
_COORDINATOR, _DECLARED, _TRANSACTIONAL_STATE = ulong(0x30), 0x33, 0x34


class Failed(Ended):
    """The broker rejected a declare, a discharge or a message in a transaction."""


class _CoordinatorTarget(Terminus):
    def encode(self, descriptor: ulong) -> Described:
        return Described(_COORDINATOR, [symbols(self.capabilities)])


class Coordinator(Sender):
    def __init__(self, connection: Connection, session: proton.Session | None = None):
        super().__init__(connection, Terminus(), _CoordinatorTarget(capabilities=[LOCAL_TRANSACTIONS]), session=session)

    def ask(self, what: str, *fields: Any) -> Sent:
        """Queues a declare or a discharge, and does not wait."""
        return self.post(Described(symbol(f"amqp:{what}:list"), list(fields)))

    def reply(self, asked: Sent) -> Any:
        """Waits until the broker settles, and returns the fields of its state. Raises `Failed` for a rejection."""
        self.wait(lambda: asked.delivery.settled, "the coordinator's answer")
        if asked.delivery.remote_state == proton.Delivery.REJECTED:
            raise Failed(asked.delivery.remote.condition)
        return owned(asked.delivery.remote.data) if asked.delivery.remote_state == _DECLARED else []

    def begin(self) -> "Transaction":
        return Transaction(self, self.reply(self.ask("declare"))[0])


@dataclass
class Transaction:
    coordinator: Coordinator
    id: bytes

    def post(self, sender: Sender, message: Any) -> Sent:
        """Queues a message, and does not wait."""
        sent = sender.post(message)
        sent.delivery.local.data = [self.id]
        sent.delivery.update(_TRANSACTIONAL_STATE)
        return sent

    def send(self, sender: Sender, *messages: Any) -> None:
        """Waits for each message's provisional outcome. Raises `Failed` for a rejection."""
        posted = [self.post(sender, message) for message in messages]
        sender.wait(lambda: all(sent.delivery.settled for sent in posted), "provisional outcomes")
        for sent in posted:
            if sent.delivery.remote_state == proton.Delivery.REJECTED:
                raise Failed(sent.delivery.remote.condition)
            named, outcome = owned(sent.delivery.remote.data)
            assert named == self.id
            if outcome != ACCEPTED:
                raise Failed(proton.Condition(*outcome.value[0].value[:2]))

    def settle(self, *deliveries: Received, outcome: Described = ACCEPTED, settled: bool = True) -> None:
        """Qpid JMS settles at once. Proton's reactor leaves that to the broker."""
        for received in deliveries:
            received.delivery.local.data = [self.id, outcome]
            received.delivery.update(_TRANSACTIONAL_STATE)
            if settled:
                received.delivery.settle()
        self.coordinator.connection.flush()

    def commit(self) -> None:
        self.coordinator.reply(self.coordinator.ask("discharge", self.id, False))

    def roll_back(self) -> None:
        self.coordinator.reply(self.coordinator.ask("discharge", self.id, True))


def begin(connection: Connection) -> Transaction:
    """A transaction on a coordinator link of its own."""
    return Coordinator(connection).begin()
