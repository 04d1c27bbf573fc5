"""A Queue's life, from apply to delete."""

import pytest
from cluster import profile, resource, until
from observe import await_warning, is_refused


def test_kubectl_get_shows_what_clients_do(namespace):
    namespace.declare(resource("Queue", "orders"), profile())
    client = namespace.connect()
    client.send("orders", "one", "two", "three")
    assert client.receiver("orders").receive().body == "one"

    pods = ["moorline-0", "moorline-1", "moorline-2"]
    live = namespace.await_live("queue/orders", messages=3, unacknowledged=1, consumers=1, members=pods)
    assert live["leader"] in pods
    assert live["bytes"] > 0
    assert live["sampledAt"]
    headings, row = (line.split() for line in namespace.kubectl("get", "queues").splitlines())
    assert headings[:5] == ["NAME", "READY", "MESSAGES", "UNACKED", "CONSUMERS"]
    assert row[:5] == ["orders", "True", "3", "1", "1"]
    namespace.await_live("clientprofile/app", connections=1)


def test_an_edit_takes_effect_without_dropping_a_link(namespace):
    namespace.declare(resource("Queue", "orders", limits={"maxMessages": 1}), profile())
    client = namespace.connect()
    sender, receiver = client.sender("orders"), client.receiver("orders")
    assert [sender.post(body).outcome for body in ("one", "refused")] == ["accepted", "rejected"]

    namespace.declare(resource("Queue", "orders", limits={"maxMessages": 2, "maxBytes": "1.5Mi"}))

    assert [sender.post(body).outcome for body in ("two", "refused")] == ["accepted", "rejected"]
    assert receiver.take_all() == ["one", "two"]


def test_an_invalid_edit_leaves_the_last_good_version_in_force(namespace):
    namespace.declare(resource("Queue", "orders", subscriptions=[{"topic": "sales/>"}]), profile())
    namespace.patch("queue/orders", subscriptions=[{"topic": "other", "selector": "region ="}])
    namespace.await_not_ready("queue/orders", "Invalid", "spec.subscriptions[0].selector")

    client = namespace.connect()
    client.send("topic://sales/eu", "still routed")
    assert client.take_all("orders") == ["still routed"]


@pytest.mark.parametrize(("policy", "left"), [("Retain", 1000), ("Delete", 0)])
def test_the_deletion_policy_decides_what_a_new_queue_finds(namespace, policy, left):
    queue = resource("Queue", "orders", deletionPolicy=policy)
    namespace.declare(queue, profile())
    client = namespace.connect()
    client.send("orders", *range(1000))

    namespace.kubectl("delete", "queue/orders")
    until(lambda: is_refused(client, "orders"))
    namespace.declare(queue)

    assert client.take_all("orders") == list(range(left))


def test_a_second_claim_to_an_address_names_the_owner_and_harms_nothing(namespace):
    namespace.declare(resource("Queue", "orders"), profile())
    client = namespace.connect()
    client.send("orders", "one")
    namespace.apply(
        resource("Queue", "rival", address="orders", deletionPolicy="Delete"),
        resource("Topic", "heir", address="orders"),
    )
    for name in ("queue/rival", "topic/heir"):
        namespace.await_not_ready(name, "Conflict", f"Queue {namespace.name}/orders")
    await_warning(namespace, "queue/rival", "Conflict", f"Queue {namespace.name}/orders")

    namespace.kubectl("delete", "queue/rival")
    namespace.declare(resource("Queue", "witness"))
    assert client.take_all("orders") == ["one"]

    namespace.kubectl("delete", "queue/orders")
    namespace.await_ready("topic/heir")


def test_each_namespace_has_its_own_addresses(make_namespace):
    first, second = make_namespace(), make_namespace()
    for namespace in (first, second):
        namespace.declare(resource("Queue", "orders"), profile())
    first.connect().send("orders", "first's")
    second.connect().send("orders", "second's", "too")

    first.await_live("queue/orders", messages=1)
    second.await_live("queue/orders", messages=2)
    second.patch("queue/orders", deletionPolicy="Delete")
    second.await_ready("queue/orders")
    second.kubectl("delete", "queue/orders")
    second.declare(resource("Queue", "witness"))
    assert first.connect().take_all("orders") == ["first's"]
