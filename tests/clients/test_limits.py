"""Limits by count and bytes, with Reject and DropOldest."""

import pytest
from proton import Message

from support.links import Detached, refused
from support.manifests import endpoint, queue, topic

FULL = "amqp:resource-limit-exceeded"
RING = {"overflow": "DropOldest"}


def padded(n):
    """A message whose body is tiny, but which takes 1,000 bytes in all."""
    overhead = len(Message(n, properties={"padding": "x" * 500}).encode()) - 500
    return Message(n, properties={"padding": "x" * (1000 - overhead)})


MANIFESTS = [
    queue("count", limits={"maxMessages": 3}),
    queue("bytes", limits={"maxBytes": "3k"}),
    queue("count-ring", limits={"maxMessages": 3} | RING),
    queue("bytes-ring", limits={"maxBytes": "3k"} | RING),
    queue("held", limits={"maxMessages": 1}),
    queue("raced", limits={"maxMessages": 50}),
    queue("tiny-ring", limits={"maxBytes": "2k"} | RING),
    queue("small-messages", limits={"maxMessageBytes": "1k"}),
    queue("two-consumers", limits={"maxConsumers": 2}),
    endpoint("strict", topic="strict", limits={"maxMessages": 1}),
    endpoint("lenient", topic="lenient", limits={"maxMessages": 1} | RING),
    topic("fleeting", subscriptionPolicy={"limits": {"maxMessages": 1, "overflow": "Reject"}}),
]


@pytest.mark.parametrize(("address", "limit"), [("count", "maxMessages"), ("bytes", "maxBytes")])
def test_a_full_queue_rejects_until_there_is_room(broker, client, address, limit):
    sender = client.sender(address)
    sent = [sender.post(padded(n)) for n in range(5)]
    assert [each.outcome for each in sent] == ["accepted"] * 3 + ["rejected"] * 2
    assert sent[-1].error.name == FULL
    assert limit in sent[-1].error.description
    assert address in sent[-1].error.description
    assert broker.queue(address, messages=3)["bytes"] == 3000
    consumer = client.receiver(address)
    assert consumer.take(1) == [0]
    broker.queue(address, messages=2)
    sender.send(padded(5))
    assert consumer.take_all() == [1, 2, 5]


@pytest.mark.parametrize("address", ["count-ring", "bytes-ring"])
def test_a_ring_keeps_the_newest(client, address):
    client.send(address, *map(padded, range(10)))
    assert client.take_all(address) == [7, 8, 9]


def test_an_unacknowledged_message_still_counts(client):
    client.send("held", "one")
    client.receiver("held").receive()
    assert client.sender("held").post("two").error.name == FULL


def test_producers_that_race_cannot_overfill_a_queue(broker):
    senders = [broker.connect().sender("raced") for _ in range(4)]
    sent = [sender.post(n) for sender in senders for n in range(40)]
    for sender in senders:
        sender.connection.flush()
    assert [each.outcome for each in sent].count("accepted") == 50
    broker.queue("raced", messages=50)


def test_a_message_larger_than_the_whole_ring_is_rejected_and_drops_nothing(client):
    sender = client.sender("tiny-ring")
    sender.send("kept")
    assert sender.post("x" * 3000).error.name == FULL
    assert client.take_all("tiny-ring") == ["kept"]


def test_a_message_over_the_size_limit_is_not_stored(client):
    client.send("small-messages", padded(1))
    try:
        condition = client.sender("small-messages").post("x" * 1001).error.name
    except Detached as detached:
        condition = detached.condition
    assert condition in (FULL, "amqp:link:message-size-exceeded")
    assert client.take_all("small-messages") == [1]


def test_a_consumer_over_the_limit_is_refused_until_one_leaves(client):
    first, _second = client.receiver("two-consumers"), client.receiver("two-consumers")
    with refused(FULL, "2"):
        client.receiver("two-consumers")
    first.close()
    client.send("two-consumers", "hello")
    assert client.take_all("two-consumers") == ["hello"]


@pytest.mark.parametrize(
    ("address", "second_outcome", "kept"),
    [("dsub://strict", "rejected", [1]), ("dsub://lenient", "accepted", [2]), ("fleeting", "accepted", [1])],
)
def test_a_full_subscription_never_keeps_a_message_from_the_others(client, name, address, second_outcome, kept):
    topic_name = address.removeprefix("dsub://")
    full = client.receiver(address, name=topic_name)
    others = [client.receiver(f"{prefix}{topic_name}*", name=name + prefix) for prefix in ("topic://", "dsub://")]
    sender = client.sender(f"topic://{topic_name}")
    assert [sender.post(n).outcome for n in (1, 2)] == ["accepted", second_outcome]
    assert [other.take_all() for other in others] == [[1, 2], [1, 2]]
    assert full.take_all() == kept


def test_lowering_a_limit_discards_nothing_under_reject(start_broker):
    broker = start_broker(queue("orders"))
    client = broker.connect()
    sender = client.sender("orders")
    sender.send(*range(5))
    broker.apply(queue("orders", limits={"maxMessages": 2}))
    assert sender.post(5).error.name == FULL
    assert client.take_all("orders") == [0, 1, 2, 3, 4]
