"""Deleting a durable subscription: an attach with its name and no source, then a closing detach."""

import pytest

from support.jms import SOLE_CONNECTION
from support.links import Detached, refused
from support.manifests import ANYTHING, CREATE_ALL, endpoint, profile
from support.termini import DURABLE, selector

RIGHTS = {"publish": ANYTHING, "consume": ANYTHING, "create": CREATE_ALL}
MANIFESTS = [
    *profile("anyone", password=None, **RIGHTS),
    *profile("stranger", **RIGHTS),
    endpoint("audit", topic="audit"),
]


def look_up(connection, name, **options):
    return connection.receiver(name=name, source=None, **options)


def subscribe_by_name(connection, name):
    connection.receiver(f"dsub://{name}", name=name).detach()


def subscribe_by_client_id(connection, name, **options):
    connection.receiver(name, name=name, capabilities=["topic"], **DURABLE, **options).detach()


def test_one_known_by_name_is_answered_with_an_empty_source_and_deleted(broker, client, name):
    subscribe_by_name(client, name)
    client.send(f"topic://{name}", "goes with it")
    lookup = look_up(broker.connect(), name)
    assert lookup.source.address is None
    lookup.close()
    assert broker.queues(name) == []
    assert client.take_all(f"dsub://{name}", name=name) == []


def test_one_known_by_client_id_is_answered_with_the_stored_source_and_deleted(broker, client, name):
    subscribe_by_client_id(client, name, filters={"jms-selector": selector("a = 1")})
    lookup = look_up(client, name)
    assert (lookup.source.address, lookup.source.durable, lookup.source.expiry) == (name, 2, "never")
    assert lookup.source.filters == {"jms-selector": selector("a = 1")}
    lookup.close()
    assert broker.queues(name) == []


def test_an_unknown_name_is_not_found(client, name):
    with refused("amqp:not-found", name):
        look_up(client, name)


def test_another_clients_own_is_not_found(broker, client, name):
    subscribe_by_client_id(client, name)
    with refused("amqp:not-found"):
        look_up(broker.connect(), name)


def test_a_lookup_that_does_not_close_deletes_nothing(broker, client, name):
    subscribe_by_name(client, name)
    look_up(client, name).detach()
    look_up(client, name)
    client.close()
    broker.connect().send(f"topic://{name}", "kept")
    broker.queue(name, messages=1)


def test_the_clients_own_is_looked_up_first(broker, client, name):
    subscribe_by_client_id(client, name)
    subscribe_by_name(client, name)
    look_up(client, name).close()
    assert [q.get("clientId") for q in broker.queues(name)] == [None]
    look_up(client, name).close()
    assert broker.queues(name) == []


def test_a_jms_client_reaches_one_known_by_name_only_by_desiring_global(broker, client, name):
    subscribe_by_name(client, name)
    jms = broker.connect(desired=[SOLE_CONNECTION])
    with refused("amqp:not-found"):
        look_up(jms, name)
    look_up(jms, f"{name}|global", desired=["shared", "global"]).close()
    assert broker.queues(name) == []


def test_a_declared_one_is_not_deleted(broker, client):
    lookup = look_up(client, "audit")
    with pytest.raises(Detached, match=r"declared|TopicEndpoint"):
        lookup.close()
    client.send("topic://audit", "kept")
    broker.queue("audit", messages=1)


def test_one_in_use_is_not_deleted(broker, client, name):
    subscriber = client.receiver(f"dsub://{name}", name=name)
    lookup = look_up(broker.connect(), name)
    with pytest.raises(Detached) as caught:
        lookup.close()
    assert caught.value.condition == "amqp:resource-locked"
    client.send(f"topic://{name}", "kept")
    assert subscriber.take_all() == ["kept"]


def test_one_that_another_profile_created_is_not_deleted(broker, client, name):
    subscribe_by_name(client, name)
    lookup = look_up(broker.connect("stranger"), name)
    with pytest.raises(Detached, match=r"(?i)profile") as caught:
        lookup.close()
    assert caught.value.condition == "amqp:unauthorized-access"
    client.send(f"topic://{name}", "kept")
    broker.queue(name, messages=1)
