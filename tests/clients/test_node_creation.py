"""Queues and Topics that clients create by attaching: rights, templates and node properties."""

import pytest
from proton import ulong

from support.links import refused
from support.manifests import ANYTHING, CREATE_ALL, profile, queue

USE = {"publish": ANYTHING, "consume": ANYTHING}
MANIFESTS = [
    queue("declared", limits={"maxMessages": 100}),
    *profile("maker", **USE, create=CREATE_ALL),
    *profile("user", **USE),
    *profile("queue-maker", **USE, create={"queues": True}),
]
ON_DEMAND = ["create-on-demand"]


@pytest.fixture
def client(broker):
    return broker.connect("maker")


def test_a_receiver_creates_a_missing_queue_durable_and_exclusive(broker, client, name):
    client.receiver(name).close()
    created = broker.queue(name, consumers=0)
    assert (created["durable"], created["accessType"], created["declared"]) == (True, "Exclusive", False)
    client.send(name, "kept")
    assert client.take_all(name) == ["kept"]


@pytest.mark.parametrize(("durable", "expiry"), [(0, "link-detach"), (1, "session-end"), (2, "never")])
def test_an_existing_queue_is_consumed_whatever_the_terminus_durability(broker, client, durable, expiry):
    client.send("declared", "hello")
    assert client.take_all("declared", durable=durable, expiry=expiry) == ["hello"]
    assert broker.queue("declared", messages=0, consumers=0)["durable"]


@pytest.mark.parametrize("role", ["sender", "receiver"])
def test_create_on_demand_with_topic_makes_a_topic(broker, client, name, role):
    getattr(client, role)(name, capabilities=[*ON_DEMAND, "topic"])
    subscribers = [client.receiver(name), client.receiver(name)]
    client.send(name, "to all")
    assert [subscriber.take_all() for subscriber in subscribers] == [["to all"], ["to all"]]
    assert broker.queues(name) == []


@pytest.mark.parametrize("role", ["sender", "receiver"])
@pytest.mark.parametrize(("user", "capabilities"), [("user", ON_DEMAND), ("queue-maker", [*ON_DEMAND, "topic"])])
def test_create_on_demand_stays_within_the_profiles_rights(broker, name, role, user, capabilities):
    with refused("amqp:unauthorized-access"):
        getattr(broker.connect(user), role)(name, capabilities=capabilities)
    assert broker.queues(name) == []


def test_a_queue_made_on_demand_otherwise_stays(client, name):
    client.send(name, "kept", capabilities=ON_DEMAND)
    assert client.take_all(f"/queues/{name}") == ["kept"]


@pytest.mark.parametrize("number", [int, ulong], ids=["long", "ulong"])
def test_max_count_rejects_what_does_not_fit(client, name, number):
    sender = client.sender(name, capabilities=ON_DEMAND, node_properties={"qpid.max_count": number(2)})
    assert [sender.post(n).outcome for n in range(3)] == ["accepted", "accepted", "rejected"]


def test_max_size_with_the_ring_policy_drops_the_oldest(client, name):
    ring = {"qpid.max_size": 2500, "qpid.policy_type": "ring"}
    client.send(name, *[letter * 1000 for letter in "abcd"], capabilities=ON_DEMAND, node_properties=ring)
    assert client.take_all(name) == ["c" * 1000, "d" * 1000]


def test_node_properties_are_read_only_on_demand_or_when_dynamic(broker, client, name):
    receiver = client.receiver(name, node_properties={"qpid.max_count": 2})
    assert receiver.source.node_properties == {}
    assert broker.queue(name)["limits"].get("maxMessages") != 2
