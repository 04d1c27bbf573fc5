"""Quotas through the admin API. Their effects, and a profile's limits, are tested in the simulation."""

from support.links import refused
from support.manifests import ANYTHING, CREATE_ALL, profile, queue

FULL = "amqp:resource-limit-exceeded"
QUOTAS = "/api/v1/quotas"
ALL_RIGHTS = {"publish": ANYTHING, "consume": ANYTHING, "create": CREATE_ALL | {"onPublish": True}}
TENANTS = [*profile("app", "shop", **ALL_RIGHTS), *profile("app", "billing", **ALL_RIGHTS)]


def set_quotas(broker, **quotas):
    response = broker.http("PUT", QUOTAS, quotas)
    assert response.status == 200, response


def test_quotas_are_stored_and_checked_for_misspellings(start_broker):
    broker = start_broker()
    quotas = {"default": {"maxQueues": 5}, "namespaces": {"shop": {"maxBytes": 1000}}}
    set_quotas(broker, **quotas)
    mistyped = broker.http("PUT", QUOTAS, {"default": {"maxQueue": 1}})
    assert mistyped.status == 400
    assert "maxQueue" in mistyped.json()["error"]
    broker.restart()
    assert broker.get(QUOTAS) == quotas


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
