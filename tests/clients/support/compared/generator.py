"""Chooses each step from the seed and from what has happened.

It keeps to steps whose outcome is the same every time. So these rules hold, each against one race in RabbitMQ:

- A channel has one consumer, since two queues number their deliveries on it in any order.
- The consumers of a queue have different priorities, since equals may take turns in any order.
- Dead letters go to queues that always exist and have no limit, so each one's arrival shows in a count.
- One step dead-letters from one queue, since two reach their target in any order.
- Nothing depends on time: a TTL is 0 or at least an hour.
- Queues are classic, since a quorum queue answers a passive declare before it has applied what came earlier.
"""

from collections.abc import Callable, Iterator
from random import Random
from typing import Any

from .messages import random_message
from .misuse import misuses
from .side import CHANNELS, LONE_CHANNEL, Step
from .state import Channel, Held, State
from .values import EXCHANGE_TYPES, HEADER_BINDINGS, KEYS, PATTERNS, QUEUE_ARGUMENTS

_GOODBYE = {"reply_code": 200, "reply_text": "", "class_id": 0, "method_id": 0}


class Generator:
    """Every name starts with `prefix`. A method that chooses a step gives `None` if its rule forbids one now."""

    def __init__(self, seed: int, prefix: str):
        self.state = State()
        self._random = Random(seed)
        self._published = 0
        self._missing = f"{prefix}missing"
        self._queue_names = [f"{prefix}{name}" for name in ("work", "q1", "q2")]
        # An exchange may have the name of a queue.
        self._exchange_names = [f"{prefix}{name}" for name in ("work", "x1", "x2")]
        # What `work` and `retry` reject goes to `dead`, and what that rejects goes to `retry`.
        self._work, self._dead, self._retry = (f"{prefix}{name}" for name in ("work", "dead", "retry"))
        usual: dict[Callable[[int], Step | None], int] = {
            self._declare_queue: 6,
            self._declare_exchange: 4,
            self._declare_passively: 2,
            self._bind: 9,
            self._unbind: 2,
            self._delete: 2,
            self._purge: 1,
            self._publish: 36,
            self._get: 10,
            self._consume: 5,
            self._set_prefetch: 3,
            self._settle: 40,
            self._recover: 1,
            self._cancel: 2,
            self._close: 1,
            self._select_mode: 12,
            self._end_transaction: 25,
            self._misuse: 3,
        }
        # Swarm testing: each seed does some things far more often than others.
        self._choices = list(usual)
        self._weights = [weight * self._random.choice([0.3, 1, 1, 2]) for weight in usual.values()]

    def steps(self, count: int) -> Iterator[Step]:
        """The caller brings `state` up to date after each. The last steps read every queue to its end."""
        yield from self._set_up()
        while count:
            (choose,) = self._random.choices(self._choices, self._weights)
            if step := choose(self._random.choice(CHANNELS)):
                count -= 1
                yield step
        yield from self._wind_up()

    def _set_up(self) -> Iterator[Step]:
        for name, target in ((self._dead, self._retry), (self._retry, self._dead)):
            yield Step(1, "Exchange.Declare", {"exchange": name, "type": "fanout", "durable": True})
            arguments = {"x-dead-letter-exchange": target}
            yield Step(1, "Queue.Declare", {"queue": name, "durable": True, "arguments": arguments})
            yield Step(1, "Queue.Bind", {"queue": name, "exchange": name, "routing_key": ""})
        yield Step(1, "Confirm.Select")
        for choose in [self._declare_queue, self._declare_exchange] * 3 + [self._bind] * 4:
            if step := choose(2):
                yield step

    def _wind_up(self) -> Iterator[Step]:
        for channel in CHANNELS:
            yield Step(channel, "Channel.Close", _GOODBYE)
        for name, made in list(self.state.queues.items()):
            yield Step(made.channel, "Basic.Consume", {"queue": name, "consumer_tag": "last", "no_ack": True})
            yield Step(made.channel, "Queue.Delete", {"queue": name})
        for name in list(self.state.exchanges):
            yield Step(1, "Exchange.Delete", {"exchange": name})

    # Names.

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def _queue(self) -> str:
        """One that exists, nearly always. It is never a target of dead letters."""
        existing = [name for name in self.state.queues if name not in (self._dead, self._retry)]
        return self._random.choice(existing if existing and self._chance(0.96) else self._queue_names)

    def _queue_to_read(self) -> str:
        return self._random.choice([self._dead, self._dead, self._retry]) if self._chance(0.25) else self._queue()

    def _exchange(self) -> str:
        existing = [name for name in self.state.exchanges if name in self._exchange_names]
        return self._random.choice(existing if existing and self._chance(0.96) else self._exchange_names)

    # Topology.

    def _declare_queue(self, channel: int) -> Step | None:
        name = "" if self._chance(0.1) else self._random.choice(self._queue_names)
        if name not in self.state.queues and self.state.is_held(name):
            # RabbitMQ would pass an ack for the deleted queue to its namesake, which then crashes.
            return None
        arguments = dict(self._random.choice(QUEUE_ARGUMENTS))
        if name == self._work:
            arguments["x-dead-letter-exchange"] = self._dead
            arguments |= {"x-dead-letter-routing-key": "renamed"} if self._chance(0.3) else {}
        flags = {"durable": self._chance(0.7), "exclusive": self._chance(0.1), "auto_delete": self._chance(0.15)}
        fields = {"queue": name, **flags, "arguments": arguments}
        if made := self.state.queues.get(name):
            # The same again, or with one difference. Of several, a broker may name any.
            flag = self._random.choice(list(flags))
            added = {**made.fields["arguments"], "x-max-length": 7}
            changes: list[dict[str, Any]] = [{}, {}, {}, {}, {flag: not made.fields[flag]}, {"arguments": added}]
            fields = made.fields | self._random.choice(changes)
        return Step(channel, "Queue.Declare", fields)

    def _declare_exchange(self, channel: int) -> Step:
        name, kind = self._random.choice(self._exchange_names), self._random.choice(EXCHANGE_TYPES)
        flags = {"durable": self._chance(0.7), "auto_delete": self._chance(0.15), "internal": self._chance(0.03)}
        arguments = {"alternate-exchange": self._random.choice(self._exchange_names)} if self._chance(0.2) else {}
        fields = {"exchange": name, "type": kind, **flags, "arguments": arguments, "nowait": self._chance(0.1)}
        if made := self.state.exchanges.get(name):
            flag = self._random.choice(list(flags))
            fields = made.fields | self._random.choice([{}, {}, {}, {flag: not made.fields[flag]}, {"type": kind}])
        return Step(channel, "Exchange.Declare", fields)

    def _declare_passively(self, channel: int) -> Step:
        if self._chance(0.5):
            return Step(channel, "Exchange.Declare", {"exchange": self._exchange(), "passive": True})
        return Step(channel, "Queue.Declare", {"queue": self._queue(), "passive": True})

    def _bind(self, channel: int) -> Step:
        source = self._exchange()
        kind = made.fields["type"] if (made := self.state.exchanges.get(source)) else "direct"
        fields = {
            "routing_key": self._random.choice(PATTERNS if kind == "topic" else KEYS[:3]),
            "arguments": self._random.choice(HEADER_BINDINGS) if kind == "headers" else {},
        }
        if self._chance(0.2):
            return Step(channel, "Exchange.Bind", {"destination": self._exchange(), "source": source, **fields})
        return Step(channel, "Queue.Bind", {"queue": self._queue(), "exchange": source, **fields})

    def _unbind(self, channel: int) -> Step:
        made = [step for step in self.state.bindings if step.fields.get("queue") not in (self._dead, self._retry)]
        binding = self._random.choice(made) if made and self._chance(0.8) else self._bind(channel)
        return Step(channel, binding.method.replace("Bind", "Unbind"), binding.fields)

    def _delete(self, channel: int) -> Step:
        if self._chance(0.4):
            return Step(channel, "Exchange.Delete", {"exchange": self._exchange(), "if_unused": self._chance(0.4)})
        condition = self._random.choice([{}, {"if_unused": True}, {"if_empty": True}])
        return Step(channel, "Queue.Delete", {"queue": self._queue(), **condition})

    def _purge(self, channel: int) -> Step:
        return Step(channel, "Queue.Purge", {"queue": self._queue_to_read()})

    # Messages.

    def _publish(self, channel: int) -> Step | None:
        if not self._may_join_transaction(channel, "Basic.Publish"):
            return None
        self._published += 1
        if self._chance(0.5) or not self.state.exchanges.keys() & self._exchange_names:
            exchange, key, keys = "", self._queue(), [*self._queue_names, self._missing]
        else:
            exchange, key, keys = self._exchange(), self._random.choice(KEYS + KEYS[:3] * 2), KEYS
        fields = {"exchange": exchange, "routing_key": key, "mandatory": self._chance(0.4)}
        return Step(channel, "Basic.Publish", fields, random_message(self._random, self._published, keys))

    def _get(self, channel: int) -> Step:
        return Step(channel, "Basic.Get", {"queue": self._queue_to_read(), "no_ack": self._chance(0.2)})

    def _consume(self, channel: int) -> Step | None:
        queue, priority = self._queue_to_read(), self._random.choice([0, 0, 0, 5, -5])
        taken = [other["arguments"].get("x-priority", 0) for other in self.state.consumers_of(queue)]
        if self.state.channels[channel].consumer or priority in taken:
            return None
        flags = {"no_ack": self._chance(0.15), "exclusive": self._chance(0.1)}
        limits = made.fields["arguments"] if (made := self.state.queues.get(queue)) else {}
        if "x-max-length" in limits and "x-overflow" not in limits:
            # When a requeue overfills such a queue, RabbitMQ drops its head first, and Moorline serves consumers first.
            if self.state.is_held(queue):
                return None
            flags["no_ack"] = True
        arguments = {"x-priority": priority} if priority else {}
        tag = f"consumer-{self._random.randrange(1000)}"
        return Step(channel, "Basic.Consume", {"queue": queue, "consumer_tag": tag, **flags, "arguments": arguments})

    def _set_prefetch(self, channel: int) -> Step | None:
        state = self.state.channels[channel]
        if state.consumer:
            return None
        # RabbitMQ starts a channel's count at all that it holds, even from `basic.get`, which no prefetch limits.
        is_global = self._chance(0.15) and not state.held and not state.transaction
        fields = {"prefetch_count": self._random.choice([0, 1, 1, 2, 3]), "global_qos": is_global}
        return Step(channel, "Basic.Qos", fields)

    def _settle(self, channel: int) -> Step | None:
        state, method = self.state.channels[channel], self._random.choice(["Basic.Ack", "Basic.Nack", "Basic.Reject"])
        if not state.held or not self._may_join_transaction(channel, method):
            return None
        fields: dict[str, Any] = {"delivery_tag": self._random.choice(list(state.held))}
        if method != "Basic.Reject" and self._chance(0.3):
            fields = {"delivery_tag": 0 if self._chance(0.2) else fields["delivery_tag"], "multiple": True}
        if method != "Basic.Ack":
            # At a commit, Moorline may send a consumer its next message before the one that is requeued.
            fields["requeue"] = self._chance(0.4) and not (state.consumer and state.transaction is not None)
        if method == "Basic.Nack" and not self._is_ordered(list(state.covered_by(fields).values()), fields["requeue"]):
            return None
        return Step(channel, method, fields)

    def _recover(self, channel: int) -> Step | None:
        state = self.state.channels[channel]
        if state.transaction or not self._is_ordered(list(state.held.values()), requeue=True):
            return None
        return Step(channel, "Basic.Recover", {"requeue": True})

    def _is_ordered(self, deliveries: list[Held], requeue: bool) -> bool:
        """Whether these, if they are given back at once, go on in an order that both brokers promise."""
        # RabbitMQ gives back each consumer's deliveries by themselves.
        queues, batches = {it.queue for it in deliveries}, {(it.queue, it.consumer) for it in deliveries}
        if requeue or len(deliveries) == 1:
            return len(batches) == len(queues)
        # It dead-letters them by priority and then in the order of delivery, and Moorline in the order of publishing.
        made = self.state.queues.get(deliveries[0].queue)
        has_priorities = made and "x-max-priority" in made.fields["arguments"]
        return len(batches) == 1 and not has_priorities and not any(it.redelivered for it in deliveries)

    def _cancel(self, channel: int) -> Step:
        consumer = self.state.channels[channel].consumer
        return Step(channel, "Basic.Cancel", {"consumer_tag": consumer["consumer_tag"] if consumer else "unknown"})

    # Channels.

    def _close(self, channel: int) -> Step:
        ends_connection = channel == LONE_CHANNEL and self._chance(0.7)
        return Step(channel, "Connection.Close" if ends_connection else "Channel.Close", _GOODBYE)

    def _select_mode(self, channel: int) -> Step | None:
        state = self.state.channels[channel]
        if (state.confirms or state.transaction is not None) and self._chance(0.95):
            return None
        return Step(channel, "Tx.Select" if self._chance(0.4) else "Confirm.Select")

    def _end_transaction(self, channel: int) -> Step | None:
        state = self.state.channels[channel]
        if not state.transaction and self._chance(0.99):
            return None
        return Step(channel, "Tx.Commit" if self._commits_alike(state) and self._chance(0.7) else "Tx.Rollback")

    def _commits_alike(self, state: Channel) -> bool:
        """Moorline's commit is all or none. RabbitMQ's does what it can."""
        steps, queues = state.transaction or [], self.state.queues
        may_refuse = any("x-overflow" in made.fields["arguments"] for made in queues.values())
        # Also, Moorline routes at the commit, and RabbitMQ at the publish.
        return not any(step.message for step, _ in steps) or not (may_refuse or state.routes_changed)

    def _may_join_transaction(self, channel: int, method: str) -> bool:
        """The steps of a transaction take effect in any order, so it has only those for which that does not show."""
        state = self.state.channels[channel]
        methods = {method, *(step.method for step, _ in state.transaction or [])}
        if methods & {"Basic.Nack", "Basic.Reject"}:
            return not state.transaction
        return len(methods) == 1 or not state.consumer

    def _misuse(self, channel: int) -> Step:
        steps = misuses(self._random, channel, self._queue(), self._exchange(), self._missing, self._dead)
        if consumer := self.state.channels[LONE_CHANNEL].consumer:
            steps.append(Step(LONE_CHANNEL, "Basic.Consume", consumer))
        return self._random.choice(steps)
