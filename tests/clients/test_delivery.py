"""Order, dealing among consumers, browsing, and messages arriving as they were sent."""

import random

import pytest
from proton import Message

from support.frames import decode
from support.links import accept_all, bodies_of
from support.manifests import queue

MANIFESTS = [queue("work")]
NON_EXCLUSIVE = {"capabilities": ["create-on-demand"], "node_properties": {"durable": True}}

PROPERTIES_SECTION = 0x73
# Each is valid, and written in a way that decoding and encoding again would change.
BARE_MESSAGES = {
    "wide encodings": (
        b"\x00\x80\x00\x00\x00\x00\x00\x00\x00\x73\xd0\x00\x00\x00\x0f\x00\x00\x00\x03\x80\0\0\0\0\0\0\0\x01\x40\x40"
        b"\x00\x53\x77\xb1\x00\x00\x00\x02hi"
    ),
    "symbolic descriptor": b"\x00\xa3\x11amqp:amqp-value:*\x56\x01",
    "unsorted map": b"\x00\x53\x74\xc1\x0d\x04\xa1\x01z\x70\0\0\0\0\xa1\x01a\x40\x00\x53\x77\x40",
    "several data sections": b"\x00\x53\x75\xa0\x01a\x00\x53\x75\xa0\x00\x00\x53\x75\xb0\0\0\0\x01b",
    "sequences and a footer": b"\x00\x53\x76\xc0\x02\x01\x41\x00\x53\x76\x45\x00\x53\x78\xc1\x07\x02\xa3\x03x-a\x42",
    "decimal, char and nan": b"\x00\x53\x77\xc0\x10\x03\x74\x22\x50\x00\x01\x73\x00\x01\xf6\x00\x72\x7f\xc0\x12\x34",
}


def bare_message(encoded):
    """What is left after the header and the annotations."""
    while encoded[:2] == b"\x00\x53" and encoded[2] < PROPERTIES_SECTION:
        encoded = encoded[decode(encoded)[1] :]
    return encoded


@pytest.mark.parametrize("prefix", ["queue://", "topic://", "dsub://"])
def test_the_bare_message_is_delivered_byte_for_byte_the_first_time_and_again(client, name, prefix):
    receiver = client.receiver(prefix + name, name=name)
    sender = client.sender(prefix.replace("dsub", "topic") + name)
    durable_header = b"\x00\x53\x70\xc0\x02\x01\x41"
    for header in (b"", durable_header):
        for bare in BARE_MESSAGES.values():
            assert sender.post_encoded(header + bare).outcome == "accepted"
            first = receiver.receive()
            first.modify(failed=True, annotations={"x-opt-tried": True})
            second = receiver.receive()
            second.accept()
            assert (bare_message(first.encoded), bare_message(second.encoded)) == (bare, bare)


def test_a_message_of_several_megabytes_arrives_whole(client, name):
    body = random.Random(1).randbytes(5_000_000)
    client.send(name, body)
    assert client.receiver(name).take(1) == [body]


def test_the_header_and_message_annotations_are_passed_on(client, name):
    client.send(name, Message("hello", durable=True, priority=8, ttl=600, annotations={"x-opt-note": "kept"}))
    message = client.receiver(name).receive().message
    assert (message.durable, message.priority, message.annotations["x-opt-note"]) == (True, 8, "kept")
    assert 0 < message.ttl <= 600


def test_each_producers_order_holds(broker, client, name):
    senders = [broker.connect().sender(name) for _ in range(3)]
    sent = []
    for n in range(300):
        for producer, sender in enumerate(senders):
            sent.append(sender.post([producer, n]))
            sender.connection.flush()
    assert {each.outcome for each in sent} == {"accepted"}
    bodies = client.take_all(name)
    for producer in range(3):
        assert [n for sender, n in bodies if sender == producer] == list(range(300))


def test_a_declared_queue_deals_round_robin(client):
    consumers = [client.receiver("work") for _ in range(3)]
    for consumer in consumers:
        consumer.flow(100)
    client.send("work", *range(9))
    assert sorted(consumer.take(3) for consumer in consumers) == [[0, 3, 6], [1, 4, 7], [2, 5, 8]]


def test_dealing_passes_over_a_consumer_without_credit(client, name):
    slow, fast = client.receiver(name, **NON_EXCLUSIVE), client.receiver(name)
    slow.flow(1)
    fast.flow(100)
    client.send(name, *range(6))
    assert sorted(fast.take(5) + slow.take(1)) == list(range(6))


def test_on_an_exclusive_queue_the_earliest_consumer_gets_everything_even_without_credit(broker, client, name):
    earliest, standby = client.receiver(name), broker.connect().receiver(name)
    client.send(name, 1, 2, 3)
    assert standby.drain() == []
    assert earliest.take_all() == [1, 2, 3]


@pytest.mark.parametrize("leaving", ["close", "drop"])
def test_the_next_earliest_consumer_takes_over_in_order(broker, client, name, leaving):
    first, second, third = (broker.connect().receiver(name) for _ in range(3))
    third.flow(10)
    client.send(name, 1, 2, 3)
    assert first.receive().body == 1
    getattr(first if leaving == "close" else first.connection, leaving)()
    assert second.take(3) == [1, 2, 3]
    assert third.drain() == []


def test_a_presettled_consumer_takes_messages_for_good(broker, client, name):
    client.send(name, 1, 2)
    consumer = client.receiver(name, sender_mode="settled")
    assert [(d.body, d.delivery.settled) for d in consumer.drain()] == [(1, True), (2, True)]
    client.drop()
    broker.queue(name, consumers=0, messages=0)


@pytest.mark.parametrize("sender_mode", ["settled", "unsettled"])
def test_a_browser_sees_the_backlog_and_later_arrivals_and_takes_nothing(client, name, sender_mode):
    client.send(name, 1, 2)
    browser = client.receiver(name, distribution="copy", sender_mode=sender_mode)
    assert browser.source.distribution == "copy"
    assert accept_all(browser.drain()) == [1, 2]
    client.send(name, 3)
    assert accept_all(browser.drain()) == [3]
    # The browser is still attached, and was first: it does not hold an exclusive queue.
    deliveries = client.receiver(name).drain()
    assert [(d.body, d.message.delivery_count) for d in deliveries] == [(1, 0), (2, 0), (3, 0)]


def test_a_browser_does_not_see_what_was_consumed(broker, client, name):
    client.send(name, 1, 2, 3)
    assert client.receiver(name).take(1) == [1]
    broker.queue(name, messages=2)
    assert bodies_of(client.receiver(name, distribution="copy").drain()) == [2, 3]
