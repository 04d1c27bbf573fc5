"""Qpid's node properties for groups and last values, and how those settings fare when a queue is declared again."""

import pytest
from proton import Message

from support.cli import Cli
from support.links import refused
from support.management import Management
from support.manifests import queue
from support.versions import await_rise, held, new

ASKED = {"qpid.group_header_key": "customer", "qpid.shared_msg_group": 1, "qpid.last_value_queue_key": "symbol"}
SETTINGS = {"groups": {"enabled": True, "property": "customer"}, "lastValue": {"property": "symbol"}}
ON_DEMAND = ["create-on-demand"]
MANIFESTS = [queue("declared", deduplication={}, **SETTINGS)]


def settings_of(view):
    return {setting: view[setting] for setting in SETTINGS if setting in view}


def attach(client, name, how, properties):
    """Returns a receiver, and the name of its queue."""
    if how == "dynamic":
        receiver = client.receiver(dynamic=True, node_properties=properties)
        return receiver, receiver.address
    capabilities = ON_DEMAND + (["topic"] if how == "topic" else [])
    receiver = client.receiver(name, name=name, capabilities=capabilities, node_properties=properties)
    return receiver, (f"{client.container}_{name}" if how == "topic" else name)


@pytest.mark.parametrize("how", ["dynamic", "queue", "topic"])
def test_they_become_settings_and_are_repeated(broker, client, name, how):
    receiver, created = attach(client, name, how, ASKED)
    assert receiver.source.node_properties == ASKED
    assert settings_of(broker.queue(created)) == SETTINGS
    client.send(receiver.address, *[Message(price, properties={"symbol": "a"}) for price in (1, 2)])
    assert receiver.take_all() == [2]


def test_the_jms_name_of_the_key_still_reads_the_group_id(broker, client, name):
    attach(client, name, "queue", {"qpid.group_header_key": "JMSXGroupID"})
    client.send(name, Message("keyed", group_id="a"))
    broker.queue(name, groupKeys=1)


def test_a_queue_that_exists_stays_as_it_is_and_none_is_repeated(broker, client, name):
    client.send(name, "first")
    receiver, _ = attach(client, name, "queue", ASKED)
    assert not receiver.source.node_properties
    assert settings_of(broker.queue(name)) == {}


@pytest.mark.parametrize("key", ASKED)
@pytest.mark.parametrize("value", [7, "", "é" * 128], ids=["number", "empty", "long"])
def test_a_bad_value_is_refused_by_name(broker, client, name, key, value):
    with refused("amqp:invalid-field", key):
        attach(client, name, "queue", {key: value})
    assert not broker.queues(name)


def test_a_rabbitmq_client_that_declares_the_queue_again_changes_nothing(broker, client, name):
    attach(client, name, "queue", ASKED)
    management = Management(client)
    for existing in (name, "declared"):
        assert management.put_queue(existing).status == 200
        assert settings_of(broker.queue(existing)) == SETTINGS


def test_an_export_brings_the_settings_to_another_broker(broker, client, name, start_broker):
    attach(client, name, "queue", ASKED)
    copy = start_broker(Cli(broker)("export").text)
    assert settings_of(copy.queue(name)) == SETTINGS
    assert copy.queue("declared")["deduplication"] == {"windowMs": 600_000}


@pytest.mark.parametrize("how", ["dynamic", "queue", "topic"])
def test_they_are_passed_over_until_the_cluster_version_has_risen(make_broker, how):
    broker = make_broker()
    broker.program = held()
    receiver, created = attach(broker.start().connect(), "early", how, ASKED | {"qpid.max_count": 5})
    assert receiver.source.node_properties == {"qpid.max_count": 5}
    assert settings_of(broker.queue(created)) == {}

    broker.program = new()
    broker.restart()
    await_rise(broker)
    _, created = attach(broker.connect(), "late", how, ASKED)
    assert settings_of(broker.queue(created)) == SETTINGS
