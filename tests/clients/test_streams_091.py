"""Streams in AMQP 0-9-1."""

import datetime
import json

import pytest
from pika import BasicProperties

from support.amqp091 import confirming, ready_count, refusal, subscribe, wait
from support.manifests import queue
from support.reading import OFFSET, read
from support.termini import DURABLE

MANIFESTS = [queue("plain")]
STREAM = {"x-queue-type": "stream"}
FIRST = {OFFSET: "first"}
NAMED = FIRST | {"x-stream-reader": "billing"}


@pytest.fixture
def connection(broker, connect091):
    return connect091(broker)


@pytest.fixture
def channel(connection):
    return confirming(connection)


@pytest.fixture
def events(channel, name):
    """A stream of five messages, each of which has its offset as its body."""
    channel.queue_declare(name, durable=True, arguments=STREAM)
    publish(channel, name, *range(5))
    return name


def publish(channel, stream, *numbers, **headers):
    for number in numbers:
        channel.basic_publish("", stream, str(number).encode(), BasicProperties(headers=headers or None))


def offsets(channel, deliveries, count):
    """Waits until there are this many deliveries."""
    wait(channel.connection, lambda: len(deliveries) >= count, f"{count} deliveries")
    assert all(delivery.properties.headers[OFFSET] == json.loads(delivery.body) for delivery in deliveries)
    return [delivery.properties.headers[OFFSET] for delivery in deliveries]


def position(connection, stream):
    """The first offset that the named reader is sent, which it leaves unacknowledged."""
    with connection.channel() as channel:
        return offsets(channel, subscribe(channel, stream, arguments=NAMED), 1)[0]


def closing(channel):
    """Waits until the broker closes the channel, and returns why."""
    return refusal(lambda: wait(channel.connection, lambda: False, "the channel to close"))


@pytest.mark.parametrize(
    ("options", "saying"),
    [
        ({"durable": False}, "invalid property 'non-durable'"),
        ({"exclusive": True}, "invalid property 'exclusive-owner'"),
        ({"auto_delete": True}, "invalid property 'auto-delete'"),
        ({"queue": ""}, "server-named queue for type rabbit_stream_queue"),
        ({"arguments": STREAM | {"x-max-length": 5}}, "invalid arg 'x-max-length'"),
        ({"arguments": STREAM | {"x-max-age": 5}}, "invalid arg 'x-max-age'"),
        ({"arguments": {"x-max-age": "1h"}}, "invalid arg 'x-max-age'"),
        ({"queue": "plain"}, "inequivalent arg 'x-queue-type'"),
    ],
)
def test_a_declaration_is_refused(channel, name, options, saying):
    code, text = refusal(
        lambda: channel.queue_declare(**{"queue": name, "durable": True, "arguments": STREAM} | options)
    )
    assert (code, saying in text) == (406, True), text


def test_a_stream_is_declared_again_counted_and_deleted(broker, connect091, channel, events):
    cancels, connection = [], connect091(broker)
    channel.add_on_cancel_callback(cancels.append)
    offsets(channel, subscribe(channel, events, arguments=FIRST), 5)
    counts = channel.queue_declare(events, durable=True, arguments=STREAM).method
    assert (counts.message_count, counts.consumer_count) == (5, 1)
    for arguments, differing in [({}, "x-queue-type"), (STREAM | {"x-max-age": "1h"}, "x-max-age")]:
        _, text = refusal(lambda it=arguments: connection.channel().queue_declare(events, durable=True, arguments=it))
        assert f"inequivalent arg '{differing}'" in text
    assert "in use" in refusal(lambda: connection.channel().queue_delete(events, if_unused=True))[1]
    assert connection.channel().queue_delete(events).method.message_count == 5
    wait(channel.connection, lambda: cancels, "the cancel notice")


@pytest.mark.parametrize("method", ["basic_get", "queue_purge"])
def test_nothing_takes_messages_from_a_stream(broker, connect091, channel, events, method):
    code, text = refusal(lambda: getattr(connect091(broker).channel(), method)(events))
    assert (code, "not supported by stream queues" in text) == (540, True), text
    assert ready_count(channel, events) == 5


def test_every_start(channel, events):
    hour = datetime.timedelta(hours=1)
    now = datetime.datetime.now(datetime.UTC)
    starts = [
        ("first", 0),
        ("last", 4),
        ("next", 5),
        (3, 3),
        (-1, 0),
        (1 << 40, 5),
        ("1h", 0),
        (now - hour, 0),
        (now + hour, 5),
    ]
    readers = [(subscribe(channel, events, arguments={OFFSET: start}), offset) for start, offset in starts]
    readers.append((subscribe(channel, events, auto_ack=True), 5))
    publish(channel, events, 5, **{OFFSET: 77})
    for deliveries, offset in readers:
        assert offsets(channel, deliveries, 6 - offset) == list(range(offset, 6))


@pytest.mark.parametrize(
    "arguments",
    [
        {OFFSET: True},
        {OFFSET: "soon"},
        {"x-stream-filter": [1]},
        {"x-stream-match-unfiltered": 1},
        {"x-stream-reader": ""},
    ],
    ids=str,
)
def test_a_wrong_argument_is_refused(channel, events, arguments):
    code, text = refusal(lambda: subscribe(channel, events, arguments=arguments))
    assert (code, f"invalid arg '{next(iter(arguments))}': expected" in text) == (406, True), text


def test_a_queue_refuses_the_arguments_for_streams(connection):
    for arguments in (FIRST, {"x-stream-filter": "red"}, {"x-stream-reader": "billing"}):
        _, text = refusal(lambda it=arguments: subscribe(connection.channel(), "plain", arguments=it))
        assert "it is for streams" in text


def test_a_stream_refuses_a_consumers_priority(channel, events):
    assert "it is for queues" in refusal(lambda: subscribe(channel, events, arguments={"x-priority": 1}))[1]


def test_a_filter_is_exact(channel, events):
    for number, value in [(5, "red"), (6, "blue"), (7, "green"), (8, "red")]:
        publish(channel, events, number, **{"x-stream-filter-value": value})
    for arguments, expected in [
        ({"x-stream-filter": ["red", "green"]}, [5, 7, 8]),
        ({"x-stream-filter": "red", "x-stream-match-unfiltered": True}, [4, 5, 8]),
    ]:
        assert offsets(channel, subscribe(channel, events, arguments={OFFSET: 4} | arguments), 3) == expected


@pytest.mark.parametrize("is_global", [False, True])
def test_every_outcome_frees_the_prefetch_and_has_no_other_effect(channel, events, is_global):
    channel.basic_qos(prefetch_count=1, global_qos=is_global)
    deliveries = subscribe(channel, events, arguments=FIRST)
    outcomes = [channel.basic_ack, channel.basic_nack, channel.basic_reject, lambda _: channel.basic_recover(True)]
    for count, outcome in enumerate(outcomes, 1):
        assert offsets(channel, deliveries, count) == list(range(count))
        assert ready_count(channel, events) == 5
        channel.connection.process_data_events(0)
        assert len(deliveries) == count
        outcome(deliveries[-1].tag)
    assert offsets(channel, deliveries, 5) == list(range(5))


def test_a_named_reader_is_sent_again_what_it_requeues_and_keeps_its_place(broker, connection, channel, events):
    deliveries = subscribe(channel, events, arguments=NAMED)
    offsets(channel, deliveries, 5)
    channel.basic_nack(deliveries[1].tag)
    channel.basic_reject(deliveries[0].tag, requeue=False)
    channel.basic_ack(deliveries[4].tag)
    assert offsets(channel, deliveries, 6)[5:] == [1]
    channel.basic_recover(requeue=True)
    assert sorted(offsets(channel, deliveries, 9)[6:]) == [1, 2, 3]
    assert [delivery.method.redelivered for delivery in deliveries] == [False] * 5 + [True] * 4
    # An acknowledgement counts after the cancel too.
    channel.basic_cancel(deliveries[0].method.consumer_tag)
    channel.basic_ack(next(delivery.tag for delivery in deliveries[6:] if delivery.body == b"1"))
    channel.close()
    assert position(connection, events) == 2
    assert read(broker.connect(), events, name="billing", capabilities=["global"], **DURABLE) == [b"2", b"3", b"4"]


def test_a_named_reader_that_does_not_acknowledge_moves_as_it_is_sent(connection, channel, events):
    with connection.channel() as other:
        offsets(other, subscribe(other, events, arguments=NAMED, auto_ack=True), 5)
    publish(channel, events, 5)
    assert position(connection, events) == 5


def test_a_commit_frees_the_prefetch_of_a_reader_without_a_name(connection, events):
    channel = connection.channel()
    channel.tx_select()
    channel.basic_qos(prefetch_count=5)
    deliveries = subscribe(channel, events, arguments=FIRST)
    offsets(channel, deliveries, 5)
    publish(channel, events, 5)
    channel.basic_ack(deliveries[0].tag)
    channel.tx_commit()
    assert offsets(channel, deliveries, 6) == list(range(6))


def test_a_named_reader_moves_at_the_commit(connection, events):
    for finish, expected in [("tx_rollback", 0), ("tx_commit", 3)]:
        with connection.channel() as channel:
            channel.tx_select()
            deliveries = subscribe(channel, events, arguments=NAMED)
            offsets(channel, deliveries, 5)
            channel.basic_ack(deliveries[2].tag, multiple=True)
            getattr(channel, finish)()
        assert position(connection, events) == expected


def test_a_reader_is_told_that_another_has_taken_its_name(broker, connect091, channel, events):
    subscribe(channel, events, arguments=NAMED)
    assert position(connect091(broker), events) == 0
    assert "taken over the reader" in closing(channel)[1]


def test_a_reader_is_told_that_retention_has_overtaken_it(connection, channel, name):
    channel.queue_declare(name, durable=True, arguments=STREAM | {"x-max-length-bytes": 1000})
    slow = connection.channel()
    slow.basic_qos(prefetch_count=1)
    deliveries = subscribe(slow, name)
    publish(channel, name, 0)
    offsets(slow, deliveries, 1)
    publish(channel, name, *range(1, 50))
    slow.basic_ack(deliveries[0].tag)
    code, text = closing(slow)
    assert (code, "retention dropped offsets 1 to" in text) == (406, True), text
