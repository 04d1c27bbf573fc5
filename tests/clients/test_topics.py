"""Topic names and wildcards, a Queue's subscriptions, and Topic resources."""

import pytest
from proton import Message

from support.links import Refused, refused
from support.manifests import queue, topic

BUILT_IN = ["amq.fanout", "amq.topic", "amq.direct", "amq.match"]
MANIFESTS = [
    queue("live", subscriptions=[{"topic": "!orders/test/>"}, {"topic": "orders/>"}, {"topic": "orders/test/one"}]),
    queue("overlap", subscriptions=[{"topic": "stock/>"}, {"topic": "stock/*"}, {"topic": "stock/low"}]),
    queue("picky", subscriptions=[{"topic": "sales/>", "selector": "region = 'EU'"}, {"topic": "sales/big"}]),
    topic("latest", topic="prices", subscriptionPolicy={"limits": {"maxMessages": 1, "overflow": "DropOldest"}}),
    topic("history", topic="prices"),
    topic("sensors", topic="sensor/>"),
    topic("plain"),
]


def publish_each_name(client, topics):
    client.sender().send(*[Message(name, address=f"topic://{name}") for name in topics])


@pytest.mark.parametrize(
    ("pattern", "matches", "misses"),
    [
        ("a/b", ["a/b"], ["A/b", "a/B", "a", "a/b/c", "a/bc", "a.b", "a/*", "a/>"]),
        ("a/*", ["a/b", "a/*", "a/>"], ["a", "a/b/c", "b/b"]),
        ("a/*/c", ["a/b/c", "a/x/c"], ["a/c", "a/b/b/c"]),
        ("a/abc*", ["a/abc", "a/abcdef"], ["a/ab", "a/xabc", "a/abc/d"]),
        ("a/>", ["a/b", "a/b/c/d"], ["a", "ab/c"]),
        ("a/>/c", ["a/>/c"], ["a/b/c", "a/b"]),
        ("a/b>", ["a/b>"], ["a/b", "a/bc", "a/b/c"]),
        ("a/*b", ["a/*b"], ["a/b", "a/xb"]),
        ("a/b*c", ["a/b*c"], ["a/bc", "a/bxc"]),
        ("a/#", ["a/#"], ["a/b"]),
        (">", ["a", "a/b", "a/$b"], ["#log/a", "$SYS/a"]),
        ("*/a", ["x/a"], ["#log/a", "$SYS/a"]),
        ("$SYS/>", ["$SYS/a"], ["SYS/a"]),
        ("#log/*", ["#log/a"], ["log/a"]),
        ("größe/ü*", ["größe/über"], ["größe/uber"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_pattern_matches(broker, client, pattern, matches, misses):
    subscriber = client.receiver(f"topic://{pattern}")
    publish_each_name(client, [*misses, *matches])
    assert subscriber.take_all() == matches
    subscriber.close()


@pytest.mark.parametrize("longest", ["x" * 255, "/".join("x" * 128), "é" * 127], ids=["bytes", "levels", "utf-8"])
def test_a_topic_has_up_to_255_bytes(client, longest):
    subscriber = client.receiver(f"topic://{longest}")
    client.send(f"topic://{longest}", "fits")
    assert subscriber.take_all() == ["fits"]
    for attach in (client.sender, client.receiver):
        with refused("amqp:invalid-field", "255"):
            attach(f"topic://{longest}xx")


def test_a_topic_has_up_to_128_levels(client):
    deepest = "topic://x" + "/" * 126 + "/x"
    subscriber = client.receiver(deepest)
    client.send(deepest, "fits")
    assert subscriber.take_all() == ["fits"]
    with refused("amqp:invalid-field", "128"):
        client.receiver(f"{deepest}/x")


def test_every_subscriber_gets_its_own_copy_in_order(broker, client, name):
    subscribers = [broker.connect().receiver(f"topic://{name}") for _ in range(10)]
    client.send(f"topic://{name}", *range(20))
    assert [subscriber.take_all() for subscriber in subscribers] == [list(range(20))] * 10


def test_an_exclusion_wins_wherever_it_is_listed(client):
    publish_each_name(client, ["orders/eu", "orders/test/one", "orders/test/two", "orders/test"])
    assert client.take_all("live") == ["orders/eu", "orders/test"]


def test_a_queue_gets_one_copy_however_many_subscriptions_match(client):
    client.send("topic://stock/low", "once")
    assert client.take_all("overlap") == ["once"]


def test_a_selector_belongs_to_its_own_subscription_and_decides_what_is_stored(broker, client):
    sales = [Message(region, properties={"region": region}) for region in ("EU", "US")]
    client.send("topic://sales/small", *sales)
    client.send("topic://sales/big", *sales)
    client.send("picky", "direct")
    broker.queue("picky", messages=4)
    assert client.take_all("picky") == ["EU", "EU", "US", "direct"]


def test_a_message_that_matches_nothing_is_accepted_and_counted(broker, client, name):
    before = broker.metric("moorline_messages_unroutable_total")
    client.send(f"topic://{name}", 1, 2, 3)
    assert broker.metric("moorline_messages_unroutable_total") == before + 3


def test_a_topics_address_defaults_to_its_name_and_its_topic_to_its_address(client):
    subscriber = client.receiver("topic://plai*")
    client.send("plain", "hello")
    assert subscriber.take_all() == ["hello"]


def test_topics_that_name_one_topic_share_its_messages_but_not_their_policies(client):
    latest, history = client.receiver("latest"), client.receiver("history")
    for price, address in enumerate(["latest", "history", "topic://prices"]):
        client.send(address, price)
    assert (latest.take_all(), history.take_all()) == ([2], [0, 1, 2])


def test_a_topic_with_wildcards_can_only_be_consumed(client):
    subscriber = client.receiver("sensors")
    client.send("topic://sensor/roof/wind", 12)
    with pytest.raises(Refused, match="sensor"):
        client.sender("sensors")
    assert subscriber.take_all() == [12]


def test_the_built_in_topics_are_separate_and_deliver_everything_without_a_filter(client):
    subscribers = {address: client.receiver(address) for address in BUILT_IN}
    for address in BUILT_IN:
        client.send(address, address, Message(address, subject="any.thing", properties={"a": 1}))
    assert {address: link.take_all() for address, link in subscribers.items()} == {a: [a, a] for a in BUILT_IN}
