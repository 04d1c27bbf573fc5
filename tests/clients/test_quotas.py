"""A profile's limits, and the quotas that the broker's owner gives namespaces."""

import pytest
from proton import Message

from support.client import ConnectionEnded
from support.links import refused
from support.manifests import ANYTHING, CREATE_ALL, profile, queue
from support.waiting import eventually

FULL = "amqp:resource-limit-exceeded"
QUOTAS = "/api/v1/quotas"
ALL_RIGHTS = {"publish": ANYTHING, "consume": ANYTHING, "create": CREATE_ALL | {"onPublish": True}}
TENANTS = [*profile("app", "shop", **ALL_RIGHTS), *profile("app", "billing", **ALL_RIGHTS)]
BODY = b"x" * 10_000


def limited(**limits):
    return [*profile("app", limits=limits, **ALL_RIGHTS), *profile("free", **ALL_RIGHTS), queue("orders")]


def set_quotas(broker, **quotas):
    response = broker.http("PUT", QUOTAS, quotas)
    assert response.status == 200, response


def assert_turned_away(broker, user, saying):
    with pytest.raises(ConnectionEnded) as caught:
        broker.connect(user)
    assert caught.value.condition == FULL
    assert saying in caught.value.description


def test_max_connections_refuses_the_next_and_lowering_it_closes_the_newest(start_broker):
    broker = start_broker(*limited(maxConnections=2))
    oldest, newest = broker.connect("app"), broker.connect("app")
    assert_turned_away(broker, "app", "limits.maxConnections")
    broker.connect("free")
    newest.close()
    newest = broker.connect("app")

    broker.apply(*limited(maxConnections=1))
    assert newest.await_end().condition == FULL
    oldest.send("orders", "still here")


def test_max_links_counts_all_connections_and_lowering_it_detaches_the_newest(start_broker):
    broker = start_broker(*limited(maxLinks=3))
    first, second = broker.connect("app"), broker.connect("app")
    oldest, relay, newest = first.sender("orders"), first.sender(), second.receiver("orders")
    with refused(FULL, "limits.maxLinks"):
        second.receiver("created")
    assert broker.queues("created") == []
    newest.close()
    newest = second.receiver("topic://news")

    broker.apply(*limited(maxLinks=1))
    assert [link.await_detach().condition for link in (relay, newest)] == [FULL, FULL]
    oldest.send("still here")


def test_max_endpoints_counts_whatever_the_profile_has_created(start_broker):
    broker = start_broker(*limited(maxEndpoints=3))
    app = broker.connect("app")
    app.receiver("made").close()
    app.receiver("dsub://news", name="kept").close()
    temporary = app.receiver(dynamic=True)
    for source in ({"address": "another"}, {"address": "dsub://news"}, {"address": "topic://news"}, {"dynamic": True}):
        with refused(FULL, "limits.maxEndpoints"):
            app.receiver(**source)
    assert app.sender().post(Message("no", address="another")).error.name == FULL
    app.receiver("dsub://replaced", name="kept").close()
    broker.connect("free").receiver("another")

    temporary.close()
    app.receiver("third").close()
    broker.restart()
    with refused(FULL, "limits.maxEndpoints"):
        broker.connect("app").receiver("fourth")


def test_quotas_are_stored_and_checked_for_misspellings(start_broker):
    broker = start_broker()
    quotas = {"default": {"maxQueues": 5}, "namespaces": {"shop": {"maxBytes": 1000}}}
    set_quotas(broker, **quotas)
    mistyped = broker.http("PUT", QUOTAS, {"default": {"maxQueue": 1}})
    assert mistyped.status == 400
    assert "maxQueue" in mistyped.json()["error"]
    broker.restart()
    assert broker.get(QUOTAS) == quotas


def test_the_quota_of_connections_covers_all_profiles_of_one_namespace(start_broker):
    broker = start_broker(*TENANTS, *profile("generous", "shop", limits={"maxConnections": 100}))
    oldest, newest = broker.connect("app@shop"), broker.connect("generous@shop")
    set_quotas(broker, default={"maxConnections": 1}, namespaces={"billing": {"maxConnections": 2}})
    assert newest.await_end().condition == FULL
    assert_turned_away(broker, "generous@shop", "quota maxConnections")
    for client in (oldest, broker.connect("app@billing"), broker.connect("app@billing")):
        client.send("orders", "hello")


def test_the_quota_of_queues_covers_the_declared_and_the_created(start_broker):
    broker = start_broker(*TENANTS, queue("declared", "shop"))
    set_quotas(broker, namespaces={"shop": {"maxQueues": 2}})
    shop = broker.connect("app@shop")
    shop.send("created", "hello")
    for source in ({"address": "third"}, {"address": "dsub://news"}, {"dynamic": True}):
        with refused(FULL, "quota maxQueues"):
            shop.receiver(**source)
    broker.connect("app@billing").send("third", "hello")

    third = {"namespace": "shop", "name": "third", "spec": {"queue": {"address": "third"}}}
    (refusal,) = broker.http("POST", "/api/v1/resources", {"apply": [third]}).json()["refused"]
    assert refusal["reason"] == "OverQuota"
    assert broker.http("DELETE", f"/api/v1/queues/{broker.queue('created')['id']}").status == 204
    assert broker.http("POST", "/api/v1/resources", {"apply": [third]}).json()["refused"] == []


def test_the_quota_of_bytes_covers_every_copy_whatever_the_queues_allow(start_broker):
    roomy = {"limits": {"maxBytes": "1Gi"}, "subscriptions": [{"topic": "news"}]}
    broker = start_broker(*TENANTS, queue("first", "shop", **roomy), queue("second", "shop", **roomy))
    set_quotas(broker, default={"maxBytes": 10 * len(BODY) + 5000})
    shop = broker.connect("app@shop")
    publisher, direct = shop.sender("topic://news"), shop.sender("first")
    outcomes = [sent.outcome for sent in [publisher.post(BODY) for _ in range(50)]]
    assert outcomes == ["accepted"] * 5 + ["rejected"] * 45
    error = direct.post(BODY).error
    assert error.name == FULL
    assert "quota maxBytes" in error.description
    broker.connect("app@billing").send("first", *[BODY] * 10)

    assert len(shop.take_all("second")) == 5
    eventually(lambda: direct.post(BODY).outcome == "accepted", "the room to come back")
