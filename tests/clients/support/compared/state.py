"""What the generator has learnt from the outcomes so far. It predicts nothing: RabbitMQ says what is right."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from .side import LONE_CHANNEL, Event, Outcome, Step

NOT_FOUND = 404
_SETTLING = ("Basic.Ack", "Basic.Nack", "Basic.Reject")


@dataclass(frozen=True)
class Held:
    """An unacknowledged delivery. One from `basic.get` has no consumer."""

    queue: str
    consumer: str | None
    redelivered: bool


@dataclass
class Channel:
    # By delivery tag.
    held: dict[int, Held] = field(default_factory=dict)
    # The fields of its `basic.consume`.
    consumer: dict[str, Any] | None = None
    confirms: bool = False
    # The steps of its open transaction, each with the deliveries that it settles. `None` without `tx.select`.
    transaction: list[tuple[Step, dict[int, Held]]] | None = None
    # Whether a route may have changed since its open transaction's first step.
    routes_changed: bool = False

    def covered_by(self, fields: dict[str, Any]) -> dict[int, Held]:
        """The deliveries that an ack, a nack or a reject with these fields settles."""
        last, multiple = fields["delivery_tag"], fields.get("multiple")
        return {tag: it for tag, it in self.held.items() if tag == last or (multiple and not 0 < last < tag)}


@dataclass
class State:
    channels: dict[int, Channel] = field(default_factory=lambda: defaultdict(Channel))
    # The step that created each, by name.
    queues: dict[str, Step] = field(default_factory=dict)
    exchanges: dict[str, Step] = field(default_factory=dict)
    # Some of these have gone with their queue or exchange.
    bindings: list[Step] = field(default_factory=list)

    def consumers_of(self, queue: str) -> list[dict[str, Any]]:
        return [it.consumer for it in self.channels.values() if it.consumer and it.consumer["queue"] == queue]

    def is_held(self, queue: str) -> bool:
        """Whether a delivery from it is unsettled, or settled only in an open transaction."""
        held = [it.held for it in self.channels.values()]
        held += [settled for it in self.channels.values() for _, settled in it.transaction or []]
        return any(it.queue == queue for deliveries in held for it in deliveries.values())

    def learn_reply(self, step: Step, outcome: Outcome) -> None:
        """Takes in the direct answer to a step, so that a new queue is watched from the start."""
        replies = outcome.events.get((step.channel, "replies"), [])
        if any(reply.method.endswith(".Close") for reply in replies):
            return
        channel, fields = self.channels[step.channel], step.fields
        settled = channel.covered_by(fields) if step.method in _SETTLING else {}
        channel.held = {tag: it for tag, it in channel.held.items() if tag not in settled}
        if channel.transaction is not None and (settled or step.message):
            channel.routes_changed &= bool(channel.transaction)
            channel.transaction.append((step, settled))
        if step.method.startswith(("Queue.", "Exchange.")) and not fields.get("passive"):
            self._note_changed_routes()

        if step.method == "Queue.Declare" and not fields.get("passive"):
            self.queues.setdefault(replies[0].fields["queue"] if replies else fields["queue"], step)
        elif step.method == "Exchange.Declare" and not fields.get("passive"):
            self.exchanges[fields["exchange"]] = step
        elif step.method == "Exchange.Delete":
            self.exchanges.pop(fields["exchange"], None)
        elif step.method.endswith(".Bind"):
            self.bindings.append(step)
        elif step.method == "Basic.Consume":
            channel.consumer = fields
        elif step.method == "Basic.Recover":
            channel.held = {}
        elif step.method == "Confirm.Select":
            channel.confirms = True
        elif step.method == "Tx.Select":
            channel.transaction = channel.transaction or []
        elif step.method == "Tx.Commit":
            channel.transaction = []
        elif step.method == "Tx.Rollback":
            for _, deliveries in channel.transaction or []:
                channel.held |= deliveries
            channel.transaction = []

    def learn_outcome(self, step: Step, outcome: Outcome) -> None:
        for (number, _), events in sorted(outcome.events.items()):
            for event in events:
                self._learn_event(step, number, event)
        for name in [name for name, state in outcome.queues.items() if state == NOT_FOUND]:
            del self.queues[name]
            self._note_changed_routes()

    def _note_changed_routes(self) -> None:
        for channel in self.channels.values():
            channel.routes_changed = True

    def _learn_event(self, step: Step, number: int, event: Event) -> None:
        channel, fields = self.channels[number], event.fields
        if event.method == "Basic.Deliver" and channel.consumer and not channel.consumer["no_ack"]:
            held = Held(channel.consumer["queue"], fields["consumer_tag"], fields["redelivered"])
            channel.held[fields["delivery_tag"]] = held
        elif event.method == "Basic.GetOk" and not step.fields["no_ack"]:
            channel.held[fields["delivery_tag"]] = Held(step.fields["queue"], None, fields["redelivered"])
        elif event.method in ("Basic.Cancel", "Basic.CancelOk"):
            if channel.consumer and channel.consumer["consumer_tag"] == fields["consumer_tag"]:
                channel.consumer = None
        elif event.method.endswith((".Close", ".CloseOk")):
            assert event.method.startswith("Channel") or number == LONE_CHANNEL, f"{step} ended the connection"
            del self.channels[number]
