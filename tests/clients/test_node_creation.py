"""Queues and Topics that clients create by attaching: rights, templates and node properties."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from proton import Message, ulong

from support.links import refused
from support.manifests import ANYTHING, CREATE_ALL, profile, queue
from support.termini import DELETE_ON_CLOSE, DELETE_ON_NO_LINKS

USE = {"publish": ANYTHING, "consume": ANYTHING}
TEMPLATE = {"accessType": "NonExclusive", "limits": {"maxMessages": 10, "overflow": "DropOldest"}}
MANIFESTS = [
    queue("declared", limits={"maxMessages": 100}),
    *profile("maker", **USE, create=CREATE_ALL),
    *profile("user", **USE),
    *profile("queue-maker", **USE, create={"queues": True}),
    *profile("publisher", **USE, create={"queues": True, "onPublish": True}),
    *profile("templated", **USE, create=CREATE_ALL, templates={"queue": TEMPLATE}),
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


def test_a_receiver_without_the_right_creates_nothing(broker, name):
    with refused("amqp:not-found", name):
        broker.connect("user").receiver(name)
    assert broker.queues(name) == []


def test_the_template_shapes_a_created_queue(broker, name):
    broker.connect("templated").receiver(name)
    created = broker.queue(name)
    assert created["accessType"] == "NonExclusive"
    assert TEMPLATE["limits"].items() <= created["limits"].items()


@pytest.mark.parametrize(("durable", "expiry"), [(0, "link-detach"), (1, "session-end"), (2, "never")])
def test_an_existing_queue_is_consumed_whatever_the_terminus_durability(broker, client, durable, expiry):
    client.send("declared", "hello")
    assert client.take_all("declared", durable=durable, expiry=expiry) == ["hello"]
    assert broker.queue("declared", messages=0, consumers=0)["durable"]


def test_a_sender_to_a_missing_queue_is_refused(broker, client, name):
    with refused("amqp:not-found", name):
        client.sender(name)
    assert client.sender().post(Message("hello", address=name)).error.name == "amqp:not-found"
    assert broker.queues(name) == []


def test_on_publish_lets_a_sender_create_the_queue(broker, name):
    publisher = broker.connect("publisher")
    publisher.send(name, "by link")
    publisher.sender().send(Message("by message", address=f"{name}-to"))
    assert (publisher.take_all(name), publisher.take_all(f"{name}-to")) == (["by link"], ["by message"])


@pytest.mark.parametrize("role", ["sender", "receiver"])
def test_create_on_demand_makes_a_non_exclusive_queue(broker, client, name, role):
    getattr(client, role)(name, capabilities=ON_DEMAND)
    assert broker.queue(name)["accessType"] == "NonExclusive"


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


def test_create_on_demand_leaves_an_existing_queue_as_it_is(broker):
    broker.connect("user").sender("declared", capabilities=ON_DEMAND, node_properties={"qpid.max_count": 1})
    assert broker.queue("declared")["limits"]["maxMessages"] == 100


@pytest.mark.parametrize("durable", [True, False])
def test_the_durable_property_is_read(broker, client, name, durable):
    client.sender(name, capabilities=ON_DEMAND, node_properties={"durable": durable})
    assert broker.queue(name)["durable"] is durable


def test_the_exclusive_property_is_read(broker, client, name):
    client.sender(name, capabilities=ON_DEMAND, node_properties={"exclusive": True})
    assert broker.queue(name)["accessType"] == "Exclusive"


@pytest.mark.parametrize("properties", [{"auto-delete": True}, {"lifetime-policy": DELETE_ON_NO_LINKS}], ids=str)
def test_a_queue_made_on_demand_can_end_with_its_last_link(broker, client, name, properties):
    creator = client.receiver(name, capabilities=ON_DEMAND, node_properties=properties)
    other = client.receiver(name)
    creator.close()
    client.send(name, "still there")
    assert other.take_all() == ["still there"]
    other.close()
    broker.await_gone(name)


def test_a_queue_made_on_demand_can_end_with_its_creators_link(broker, client, name):
    creator = client.sender(name, capabilities=ON_DEMAND, node_properties={"lifetime-policy": DELETE_ON_CLOSE})
    broker.queue(name)
    creator.close()
    broker.await_gone(name)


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


@pytest.mark.parametrize(("asked", "granted"), [(3, 3), (1000, 10)])
def test_a_client_can_lower_its_templates_limit_but_not_raise_it(broker, name, asked, granted):
    broker.connect("templated").sender(name, capabilities=ON_DEMAND, node_properties={"qpid.max_count": asked})
    assert broker.queue(name)["limits"]["maxMessages"] == granted


@pytest.mark.parametrize("properties", [{"qpid.max_count": "many"}, {"qpid.max_size": -1}], ids=str)
def test_a_malformed_node_property_is_refused_by_name(broker, client, name, properties):
    with refused("amqp:invalid-field", *properties):
        client.sender(name, capabilities=ON_DEMAND, node_properties=properties)
    assert broker.queues(name) == []


def test_clients_that_race_to_create_a_queue_all_get_the_same_one(broker, name):
    clients = [broker.connect("maker") for _ in range(8)]
    with ThreadPoolExecutor(len(clients)) as pool:
        list(pool.map(lambda n: clients[n].send(name, n, capabilities=ON_DEMAND), range(len(clients))))
    assert sorted(clients[0].take_all(name)) == list(range(len(clients)))
