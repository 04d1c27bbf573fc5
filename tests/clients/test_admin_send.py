"""Sending a message through the admin API."""

import pytest

from support.manifests import ANYTHING, endpoint, profile, queue, topic

MANIFESTS = [
    queue("orders", subscriptions=[{"topic": "sales/>"}]),
    endpoint("large", topic="sales/>", selector="total > 100"),
    queue("orders", "other"),
    queue("tiny", limits={"maxMessages": 1}),
    queue("paused", paused={"ingress": True}),
    topic("unbound", topic="nothing"),
    *profile("app", publish=ANYTHING, consume=ANYTHING),
    *profile("till", publish=["queue://tiny"], limits={"maxMessageBytes": 100, "maxConnections": 1}),
]


def post(broker, path, message):
    return broker.http("POST", f"/api/v1/{path}", message)


def send(broker, address, **fields):
    """Returns the reason for a refusal, or else the outcome. `explain` has to foresee which of the two it is."""
    message = {"address": address, "body": "test", **fields}
    explanation, answer = post(broker, "explain", message).json(), post(broker, "messages", message).json()
    assert (answer["outcome"] == "refused") == bool(explanation["refusal"]), (answer, explanation)
    return answer.get("reason", answer["outcome"])


def test_it_is_routed_and_filtered_and_stored_by_the_time_of_the_answer(broker):
    for total in (5, 500):
        assert send(broker, "topic://sales/eu", subject="new", applicationProperties={"total": total}) == "accepted"
    assert send(broker, "orders", namespace="other") == "accepted"
    depths = {(it["namespace"], it["name"]): it["messages"] for it in broker.queues() if it["name"] != "tiny"}
    assert depths == {
        ("default", "orders"): 2,
        ("default", "large"): 1,
        ("other", "orders"): 1,
        ("default", "paused"): 0,
    }
    message = broker.connect("app").receiver("orders").receive().message
    assert (message.subject, message.properties, message.body) == ("new", {"total": 5}, "test")
    assert send(broker, "/exchanges/unbound/key") == "released"


def test_rights_limits_and_full_queues_refuse_it(broker):
    assert "no pattern under `publish`" in send(broker, "orders", profile="till")
    assert "maxMessageBytes" in send(broker, "tiny", profile="till", body="x" * 200)
    assert send(broker, "tiny", profile="till") == "accepted"
    assert "maxMessages" in send(broker, "tiny", profile="till")
    assert "paused" in send(broker, "paused")
    assert "no queue" in send(broker, "misspelt")
    assert (broker.queue("tiny")["messages"], broker.queues("misspelt")) == (1, [])
    assert [it for it in broker.get("/api/v1/connections") if it["containerId"] == "moorline-admin-api"] == []


def test_a_quota_refuses_it(start_broker):
    broker = start_broker(queue("orders"))
    assert broker.http("PUT", "/api/v1/quotas", {"default": {"maxBytes": 10}}).status == 200
    answer = broker.http("POST", "/api/v1/messages", {"address": "orders", "body": "more than ten bytes"}).json()
    assert (answer["outcome"], "maxBytes" in answer["reason"]) == ("refused", True)


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"address": ""}, 400),
        ({"applicationProperties": {"nested": []}}, 400),
        ({"message": "AAAA"}, 400),
        ({"body": "x" * 2**20}, 400),
        ({"profile": "nobody"}, 404),
        ({"namespace": "nowhere"}, 404),
    ],
)
def test_a_faulty_request_is_an_error(broker, fields, status):
    assert post(broker, "messages", {"address": "orders", **fields}).status == status
