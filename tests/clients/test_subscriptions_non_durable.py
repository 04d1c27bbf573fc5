"""Subscriptions that live in memory, with a real client. Their lifetimes are tested in the simulation."""

import pytest

from support.links import refused
from support.termini import selector

SHARED = {"capabilities": ["shared"]}


@pytest.fixture
def address(name):
    return f"topic://{name}"


def listed_as(receiver):
    return f"{receiver.connection.container}_{receiver.name}"


@pytest.mark.parametrize(("durable", "expiry"), [(0, "session-end"), (0, "never"), (2, "connection-close")])
def test_any_other_topic_source_is_non_durable_and_listed_by_container_and_link(
    broker, client, address, durable, expiry
):
    subscriber = client.receiver(address, durable=durable, expiry=expiry)
    listed = broker.queue(listed_as(subscriber), consumers=1)
    assert (listed["kind"], listed["durable"]) == ("subscription", False)


def test_a_subscriber_gets_only_what_is_published_after_it_attached(client, address):
    client.send(address, "before")
    subscriber = client.receiver(address)
    client.send(address, "after")
    assert subscriber.take_all() == ["after"]


def test_shared_consumers_compete_under_the_link_name(broker, client, name, address):
    consumers = [broker.connect().receiver(address, name=name, **SHARED) for _ in range(2)]
    client.send(address, 1, 2, 3, 4)
    assert [consumer.take(2) for consumer in consumers] == [[1, 2], [3, 4]]
    assert broker.queue(name, consumers=2, messages=0)["durable"] is False


def test_a_shared_subscription_in_use_cannot_be_given_other_filters(broker, client, name, address):
    client.receiver(address, name=name, **SHARED)
    with refused("amqp:resource-locked"):
        broker.connect().receiver(address, name=name, filters={"f": selector("a = 1")}, **SHARED)
