"""One of the two brokers: takes a step, and records what a client sees."""

import re
import zlib
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from pika import spec

from ..raw091 import Message, Raw091

# Steps use these channels. The last is alone on a second connection, which a step may end.
CHANNELS = (1, 2, 3, 4)
LONE_CHANNEL = 4
# Each connection has one more channel, for the passive declares that show each queue's counts.
_PROBE_CHANNELS = (8, 9)
_SECOND_CONNECTION = (LONE_CHANNEL, _PROBE_CHANNELS[1])
# Steps and events call a queue that the broker named by this and a number.
SERVER_NAMED = "<server-named>"
_SHOWN_BODY_BYTES = 24

# Order is promised within a stream, and not from one to another. Every other method is in the stream of replies.
_STREAMS = {
    **dict.fromkeys(["Basic.Return", "Basic.Ack", "Basic.Nack"], "publisher"),
    **dict.fromkeys(["Basic.ConsumeOk", "Basic.Deliver", "Basic.Cancel", "Basic.CancelOk"], "consumer"),
}
_WITHOUT_REPLY = {"Basic.Publish", "Basic.Ack", "Basic.Nack", "Basic.Reject"}
# Reply texts are compared whole, but for these. RabbitMQ's reason is an Erlang term, and Moorline's is a sentence.
_REASONS = re.compile(
    r"(.* - invalid (?:arg '.*?' for .*?|expiration '.*?')): .*|(.*?) - (?:Invalid )?x-match .*", re.S
)
_UNASKED = {"Basic.Return", "Basic.Ack", "Basic.Nack", "Basic.Deliver", "Basic.Cancel"}


@dataclass(frozen=True)
class Step:
    """`method` and `fields` have pika's names."""

    channel: int
    method: str
    fields: dict[str, Any] = field(default_factory=dict)
    message: Message | None = None

    def __str__(self) -> str:
        return f"channel {self.channel}: {self.method} {self.fields} {_shown(self.message) or ''}"


@dataclass(frozen=True)
class Event:
    method: str
    fields: dict[str, Any]
    message: Any = None


@dataclass
class Outcome:
    """All that followed from one step."""

    # By channel and stream.
    events: dict[tuple[int, str], list[Event]] = field(default_factory=lambda: defaultdict(list))
    # Each queue's ready messages and consumers, or the reply code that refused to tell.
    queues: dict[str, tuple[int, int] | int] = field(default_factory=dict)

    def lines(self) -> list[str]:
        events = [
            f"channel {channel}: {event.method} {event.fields} {event.message or ''}"
            for (channel, _), stream in sorted(self.events.items())
            for event in stream
        ]
        return events + [f"queue {name}: {state}" for name, state in self.queues.items()]


@dataclass
class _Channel:
    # `None` unless it is in confirm mode.
    published: int | None = None
    unconfirmed: list[int] = field(default_factory=list)


class Side:
    """A channel or connection that has ended is opened again by the next step that uses it."""

    def __init__(self, address: tuple[str, int]):
        self.outcome = Outcome()
        self._address = address
        self._wires: dict[bool, Raw091] = {}
        self._channels: dict[int, _Channel] = {}
        self._server_names: dict[str, str] = {}

    def close(self) -> None:
        for wire in self._wires.values():
            wire.close()

    def take(self, step: Step) -> None:
        """Starts a new outcome, and returns once the broker has read the step and answered it."""
        self.outcome = Outcome()
        fields = {key: self._server_names.get(v, v) if isinstance(v, str) else v for key, v in step.fields.items()}
        method = _method(step.method, **fields)
        channel = self._open(step.channel)
        if step.method == "Basic.Publish" and channel.published is not None:
            channel.published += 1
            channel.unconfirmed.append(channel.published)
        self._wire(step.channel).send(0 if step.method == "Connection.Close" else step.channel, method, step.message)

        if step.method in _WITHOUT_REPLY or fields.get("nowait"):
            self._round_trip(step.channel)
            return
        reply, message = self._reply(step.channel)
        if reply.NAME == "Queue.DeclareOk" and reply.queue.startswith("amq.gen-"):
            self._name(reply.queue)
        if reply.NAME == "Confirm.SelectOk":
            channel.published = channel.published or 0
        self._record(step.channel, reply, message)

    def observe(self, queues: dict[str, int]) -> None:
        """Adds what has happened since. Each queue comes with a channel whose connection may use it."""
        states: dict[str, tuple[int, int] | int] = {}
        for name, user in queues.items():
            probe = _PROBE_CHANNELS[user in _SECOND_CONNECTION]
            self._open(probe)
            self._wire(probe).send(probe, spec.Queue.Declare(queue=self._server_names.get(name, name), passive=True))
            reply, _ = self._reply(probe)
            is_ok = reply.NAME == "Queue.DeclareOk"
            states[name] = (reply.message_count, reply.consumer_count) if is_ok else reply.reply_code
        self.outcome.queues = states
        for number in CHANNELS:
            self._round_trip(number)

    def awaits_confirms(self) -> bool:
        return any(channel.unconfirmed for channel in self._channels.values())

    def _wire(self, number: int) -> Raw091:
        is_second = number in _SECOND_CONNECTION
        if is_second not in self._wires:
            self._wires[is_second] = Raw091(self._address)
        return self._wires[is_second]

    def _open(self, number: int) -> _Channel:
        if number not in self._channels:
            self._channels[number] = _Channel()
            self._wire(number).send(number, spec.Channel.Open())
            reply, _ = self._reply(number)
            assert reply.NAME == "Channel.OpenOk", reply
        return self._channels[number]

    def _round_trip(self, number: int) -> None:
        """Reads all that an open channel has to say, by asking it something that changes nothing."""
        if number in self._channels:
            self._wire(number).send(number, spec.Exchange.Declare(exchange="amq.direct", passive=True))
            reply, _ = self._reply(number)
            if reply.NAME != "Exchange.DeclareOk":
                self._record(number, reply, None)

    def _reply(self, number: int) -> tuple[Any, Message | None]:
        """Reads until this channel answers or ends, and records what comes before."""
        wire = self._wire(number)
        while True:
            channel, method, message = wire.receive()
            if method.NAME in ("Connection.Close", "Connection.CloseOk"):
                self._end_connection(number, is_refusal=method.NAME == "Connection.Close")
                return method, None
            if method.NAME == "Channel.Close":
                wire.send(channel, _method("Channel.CloseOk"))
            if method.NAME in ("Channel.Close", "Channel.CloseOk"):
                del self._channels[channel]
            if channel == number and method.NAME not in _UNASKED:
                return method, message
            self._record(channel, method, message)

    def _end_connection(self, number: int, is_refusal: bool) -> None:
        is_second = number in _SECOND_CONNECTION
        wire = self._wires.pop(is_second)
        if is_refusal:
            wire.send(0, _method("Connection.CloseOk"))
        wire.close()
        self._channels = {n: channel for n, channel in self._channels.items() if (n in _SECOND_CONNECTION) != is_second}

    def _record(self, number: int, method: Any, message: Message | None) -> None:
        stream = self.outcome.events[number, _STREAMS.get(method.NAME, "replies")]
        if method.NAME in ("Basic.Ack", "Basic.Nack"):
            # A broker may join confirms as it likes.
            unconfirmed, last = self._channels[number].unconfirmed, method.delivery_tag
            for tag in [tag for tag in unconfirmed if method.multiple and tag < last] + [last]:
                assert tag in unconfirmed, f"{method} confirms what is not waiting for it"
                unconfirmed.remove(tag)
                stream.append(Event(method.NAME, {"delivery_tag": tag}))
        else:
            fields = {key: self._aliased(value) for key, value in vars(method).items() if not key.startswith("_")}
            if "reply_text" in fields:
                fields["reply_text"] = _REASONS.sub(r"\1\2", fields["reply_text"]).removesuffix(".")
            stream.append(Event(method.NAME, fields, self._aliased(_shown(message))))

    def _name(self, queue: str) -> None:
        if queue not in self._server_names.values():
            self._server_names[f"{SERVER_NAMED}{len(self._server_names)}"] = queue

    def _aliased(self, value: Any) -> Any:
        if isinstance(value, str):
            for alias, name in self._server_names.items():
                value = value.replace(name, alias)
        return value


def _method(name: str, **fields: Any) -> Any:
    class_name, method_name = name.split(".")
    return getattr(getattr(spec, class_name), method_name)(**fields)


def _shown(message: Message | None) -> str | None:
    """All that is compared of a message, which leaves out the times at which it was dead-lettered."""
    if message is None:
        return None
    for _, death in message.properties.get("headers", {}).get("x-death", ("A", []))[1]:
        death["time"] = death["time"][0], "any"
        # RabbitMQ's order of these changes when a BCC key repeats another.
        death["routing-keys"][1].sort()
    body = message.body
    rest = f" of {len(body)} bytes with CRC {zlib.crc32(body):x}" if len(body) > _SHOWN_BODY_BYTES else ""
    return f"{body[:_SHOWN_BODY_BYTES]!r}{rest} {message.properties}"
