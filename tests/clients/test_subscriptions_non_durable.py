"""Subscriptions that live in memory: private ones with their expiry policies, and shared ones."""

import pytest

from support.links import accept_all, refused
from support.manifests import topic
from support.termini import DURABLE, selector

MANIFESTS = [topic("lasting", subscriptionPolicy={"autoDelete": False})]
EXPIRY_POLICIES = ["link-detach", "session-end", "connection-close", "never"]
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


@pytest.mark.parametrize("expiry", EXPIRY_POLICIES)
def test_a_closing_detach_ends_it_at_once(broker, client, address, expiry):
    subscriber = client.receiver(address, expiry=expiry, timeout=600)
    client.send(address, "never read")
    subscriber.close()
    assert client.receiver(address, name=subscriber.name, expiry=expiry, timeout=600).take_all() == []


@pytest.mark.parametrize("expiry", EXPIRY_POLICIES)
def test_it_lasts_until_the_event_that_its_expiry_policy_names(broker, client, address, expiry):
    subscriber = client.receiver(address, expiry=expiry)
    publisher = broker.connect().sender(address)
    events = {"link-detach": subscriber.detach, "session-end": client.end, "connection-close": client.close}
    for published, (event, cause) in enumerate(events.items(), 1):
        cause()
        if event == expiry:
            broker.await_gone(listed_as(subscriber))
            return
        publisher.send(event)
        broker.queue(listed_as(subscriber), messages=published)
    returned = broker.connect(container=client.container).receiver(address, name=subscriber.name, expiry=expiry)
    assert returned.take_all() == list(events)


@pytest.mark.parametrize("expiry", EXPIRY_POLICIES[:3])
def test_within_its_timeout_the_subscriber_can_return_after_a_lost_connection(broker, client, address, expiry):
    subscriber = client.receiver(address, expiry=expiry, timeout=600)
    client.drop()
    broker.queue(listed_as(subscriber), consumers=0)
    returned = broker.connect(container=client.container)
    returned.send(address, "meanwhile")
    assert returned.receiver(address, name=subscriber.name, expiry=expiry, timeout=600).take_all() == ["meanwhile"]


def test_it_ends_after_its_timeout_unless_the_subscriber_has_returned(broker, client, address):
    returning = client.receiver(address, expiry="link-detach", timeout=2)
    returning.detach()
    returned = client.receiver(address, name=returning.name, expiry="link-detach", timeout=2)
    # These leave later, so their end shows that the first one's timeout has passed as well.
    lost = broker.connect()
    abandoned = [lost.receiver(address, expiry=expiry, timeout=2) for expiry in EXPIRY_POLICIES[:3]]
    assert all(broker.queue(listed_as(subscriber)) for subscriber in abandoned)
    lost.drop()
    for subscriber in abandoned:
        broker.await_gone(listed_as(subscriber))
    client.send(address, "still subscribed")
    assert returned.take_all() == ["still subscribed"]


def test_names_that_are_listed_alike_are_still_separate_subscriptions(broker, name, address):
    one = broker.connect(container=f"{name}_a").receiver(address, name="b")
    other = broker.connect(container=name).receiver(address, name="a_b")
    broker.connect().send(address, "to both")
    assert (one.take_all(), other.take_all()) == (["to both"], ["to both"])


def test_shared_consumers_compete_under_the_link_name(broker, client, name, address):
    consumers = [broker.connect().receiver(address, name=name, **SHARED) for _ in range(2)]
    client.send(address, 1, 2, 3, 4)
    assert [consumer.take(2) for consumer in consumers] == [[1, 2], [3, 4]]
    assert broker.queue(name, consumers=2, messages=0)["durable"] is False


@pytest.mark.parametrize("leaving", ["close", "detach", "drop"])
def test_a_shared_subscription_ends_with_its_last_link_however_that_went(broker, client, name, address, leaving):
    first, last = (broker.connect().receiver(address, name=name, **SHARED) for _ in range(2))
    first.close()
    client.send(address, "for the last")
    assert accept_all(last.drain()) == ["for the last"]
    getattr(last.connection if leaving == "drop" else last, leaving)()
    broker.await_gone(name)


@pytest.mark.parametrize("leaving", ["close", "detach", "drop"])
@pytest.mark.parametrize("lasting", [{"timeout": 600}, {"expiry": "never"}], ids=str)
def test_a_timeout_or_expiry_never_keeps_a_shared_subscription(broker, client, name, address, leaving, lasting):
    last = broker.connect().receiver(address, name=name, **SHARED, **lasting)
    getattr(last.connection if leaving == "drop" else last, leaving)()
    broker.queue(name, consumers=0)
    client.send(address, "meanwhile")
    assert client.receiver(address, name=name, **SHARED, **lasting).take_all() == ["meanwhile"]


def test_a_shared_subscription_ends_after_its_timeout(broker, client, name, address):
    last = client.receiver(address, name=name, timeout=1, **SHARED)
    broker.queue(name)
    last.close()
    broker.await_gone(name)


def test_a_policy_without_auto_delete_keeps_a_shared_subscription(client, name):
    client.receiver("lasting", name=name, **SHARED).close()
    client.send("lasting", "meanwhile")
    assert client.receiver("lasting", name=name, **SHARED).take_all() == ["meanwhile"]


def test_a_durable_and_a_non_durable_subscription_of_one_name_are_separate(broker, client, name, address):
    volatile = broker.connect().receiver(address, name=name, **SHARED)
    durable = broker.connect().receiver(address, name=name, **SHARED, **DURABLE)
    client.send(address, "to both")
    assert (volatile.take_all(), durable.take_all()) == (["to both"], ["to both"])


def test_a_shared_subscription_in_use_cannot_be_given_other_filters(broker, client, name, address):
    client.receiver(address, name=name, **SHARED)
    with refused("amqp:resource-locked"):
        broker.connect().receiver(address, name=name, filters={"f": selector("a = 1")}, **SHARED)
