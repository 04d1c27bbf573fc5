"""What an address means: prefixes, literals, capabilities, and per-message destinations."""

from contextlib import suppress

import pytest
from proton import Message, byte, symbol

from support.links import Refused, refused
from support.manifests import queue, topic
from support.termini import direct_binding

MANIFESTS = [
    queue("hash-named", address="#audit"),
    queue("slashed", address="eu/west orders"),
    topic("news", topic="feeds/news"),
]


def to(address, body, jms_dest=None):
    annotations = None if jms_dest is None else {symbol("x-opt-jms-dest"): byte(jms_dest)}
    return Message(body, address=address, annotations=annotations)


@pytest.fixture
def arrivals(client, name):
    """A queue and a topic that are both called `name`. Calling it tells what each has received."""
    consumers = {kind: client.receiver(f"{kind}://{name}") for kind in ("queue", "topic")}
    return lambda: {kind: bodies for kind, consumer in consumers.items() if (bodies := consumer.take_all())}


SPELLINGS = [
    ("{}", [], "queue"),
    ("queue://{}", [], "queue"),
    ("QUEUE://{}", [], "queue"),
    ("topic://{}", [], "topic"),
    ("ToPiC://{}", [], "topic"),
    ("amqp://example.com/{}", [], "queue"),
    ("amqp://example.com:5672/{}", [], "queue"),
    ("amqps://example.com:5671/queue://{}", [], "queue"),
    ("amqp://example.com/topic://{}", [], "topic"),
    ("{}", ["queue"], "queue"),
    ("{}", ["topic"], "topic"),
    ("queue://{}", ["topic"], "topic"),
    ("topic://{}", ["queue"], "queue"),
    ("#P2P/QUE/{}", [], "queue"),
    ("topic://#P2P/QUE/{}", [], "queue"),
    ("#P2P/QUE/{}", ["topic"], "queue"),
    ("/queues/{}", [], "queue"),
    ("/queues/{}", ["topic"], "queue"),
]


@pytest.mark.parametrize(("spelling", "capabilities", "kind"), SPELLINGS)
def test_a_target_is_typed_by_literal_then_capability_then_prefix(client, name, arrivals, spelling, capabilities, kind):
    client.send(spelling.format(name), "hello", capabilities=capabilities)
    assert arrivals() == {kind: ["hello"]}


@pytest.mark.parametrize(("spelling", "capabilities", "kind"), SPELLINGS)
def test_a_source_is_typed_by_literal_then_capability_then_prefix(client, name, spelling, capabilities, kind):
    client.send(f"queue://{name}", "queue")
    receiver = client.receiver(spelling.format(name), capabilities=capabilities)
    client.send(f"topic://{name}", "topic")
    assert receiver.take_all() == [kind]


@pytest.mark.parametrize(("spelling", "capabilities", "kind"), SPELLINGS)
def test_to_is_typed_by_literal_then_annotation_then_prefix(client, name, arrivals, spelling, capabilities, kind):
    jms_dest = ["queue", "topic"].index(capabilities[0]) if capabilities else None
    client.sender().send(to(spelling.format(name), "hello", jms_dest))
    assert arrivals() == {kind: ["hello"]}


@pytest.mark.parametrize(("capability", "jms_dest"), [("temporary-queue", 2), ("temporary-topic", 3)])
def test_the_annotation_for_a_temporary_node_reaches_it(client, capability, jms_dest):
    receiver = client.receiver(dynamic=True, capabilities=[capability])
    client.sender().send(to(receiver.address, "hello", jms_dest))
    assert receiver.take_all() == ["hello"]


def test_a_target_address_overrides_to(client, name, arrivals):
    client.send(name, to(f"topic://{name}", "hello"))
    assert arrivals() == {"queue": ["hello"]}


@pytest.mark.parametrize("address", [None, ""])
def test_without_a_target_address_each_message_goes_to_its_own_to(client, name, arrivals, address):
    client.sender(address).send(to(name, 1), to(f"topic://{name}", 2), to(name, 3))
    assert arrivals() == {"queue": [1, 3], "topic": [2]}


@pytest.mark.parametrize(
    "bad",
    [None, "", "topic://", "topic://" + "x" * 256, "/queues/missing", "#P2P/QTMP/missing"],
    ids=["absent", "empty", "prefix-only", "too-long", "missing-queue", "missing-temporary"],
)
def test_a_bad_to_rejects_that_message_alone(client, name, arrivals, bad):
    sender = client.sender()
    sent = [sender.post(message) for message in (to(name, 1), to(bad, 2), to(name, 3))]
    assert [each.outcome for each in sent] == ["accepted", "rejected", "accepted"]
    assert sent[1].error.description
    assert arrivals() == {"queue": [1, 3]}


def test_dsub_is_a_prefix_only_on_a_source(client, name, arrivals):
    with suppress(Refused):
        client.send(f"dsub://{name}", "hello")
    assert arrivals() == {}


def test_a_slash_is_part_of_a_name(client, name):
    addresses = [name, f"/{name}", f"{name}/", f"{name}/part"]
    for address in addresses:
        client.send(address, address)
    assert [client.take_all(address) for address in addresses] == [[address] for address in addresses]


def test_any_other_leading_hash_is_a_topic_whatever_else_is_said(broker, client, name):
    subscribers = [client.receiver(f"#{name}"), client.receiver(f"queue://#{name}", capabilities=["queue"])]
    client.send(f"#{name}", "hello", capabilities=["queue"])
    assert [subscriber.take_all() for subscriber in subscribers] == [["hello"], ["hello"]]
    assert broker.queues(f"#{name}") == []


def test_a_queue_with_that_very_name_takes_a_leading_hash(client):
    client.send("#audit", "kept")
    assert client.take_all("#audit") == ["kept"]


def test_rabbitmq_addresses_are_percent_decoded(client):
    client.send("/queues/eu%2Fwest%20orders", "hello")
    assert client.take_all("eu/west orders") == ["hello"]


def test_an_exchange_address_publishes_to_that_topic(client):
    subscriber = client.receiver("topic://feeds/news")
    client.send("/exchanges/news", "hello")
    assert subscriber.take_all() == ["hello"]


def test_the_key_of_an_exchange_address_is_matched_as_the_subject(client):
    bound = client.receiver("amq.direct", filters={"f": direct_binding("a b")})
    other = client.receiver("amq.direct", filters={"f": direct_binding("c")})
    client.send("/exchanges/amq.direct/a%20b", Message("hello", subject="c"))
    assert (bound.take_all(), other.take_all()) == (["hello"], [])


@pytest.mark.parametrize("role", ["sender", "receiver"])
@pytest.mark.parametrize("form", ["/queues/{}", "/exchanges/{}", "/exchanges/{}/key"])
def test_rabbitmq_addresses_never_create(broker, client, name, role, form):
    with refused("amqp:not-found", name):
        getattr(client, role)(form.format(name), capabilities=["create-on-demand"])
    assert broker.queues(name) == []


def test_the_management_address_is_not_a_queue(broker, client):
    with suppress(Refused):
        client.receiver("/management")
    assert [q for q in broker.queues() if "management" in q["name"]] == []


@pytest.mark.parametrize("spelling", ["news", "topic://news"])
def test_a_name_is_looked_up_among_the_topics_addresses(client, spelling):
    by_topic, by_address = client.receiver("topic://feeds/news"), client.receiver(spelling)
    client.send(spelling, 1)
    client.send("topic://feeds/news", 2)
    assert (by_topic.take_all(), by_address.take_all()) == ([1, 2], [1, 2])


def test_a_client_cannot_create_a_queue_at_a_topics_address(broker, client):
    with pytest.raises(Refused, match="news"):
        client.receiver("queue://news")
    assert broker.queues("news") == []


@pytest.mark.parametrize("address", [None, ""])
def test_a_source_needs_an_address_unless_it_is_dynamic(client, address):
    with refused("amqp:invalid-field"):
        client.receiver(address)
