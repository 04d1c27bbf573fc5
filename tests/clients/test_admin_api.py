"""The admin API, the health checks and the metrics."""

import re

import pytest

from support.links import refused
from support.manifests import endpoint, queue, topic
from support.waiting import eventually

RESOURCES = "/api/v1/resources"
MANIFESTS = [
    queue("orders", limits={"maxMessages": 10}, subscriptions=[{"topic": "sales/>"}, {"topic": "!sales/test"}]),
    topic("news"),
    endpoint("audit", topic="sales/>"),
]


def queue_resource(name, **spec):
    return {"namespace": "default", "name": name, "spec": {"queue": {"address": name, **spec}}}


def removal(name, **fields):
    return {"key": {"kind": "Queue", "namespace": "default", "name": name}, **fields}


def change(broker, **changes):
    """Returns the refusals."""
    response = broker.http("POST", RESOURCES, changes)
    assert response.status == 200, response
    return response.json()["refused"]


@pytest.mark.parametrize("path", ["/readyz", "/healthz"])
def test_a_running_broker_is_ready_and_healthy(broker, path):
    assert broker.http("GET", path).status == 200


def test_metrics_are_in_the_text_format_whatever_a_queue_is_called(broker, client):
    client.send('odd "name" \\ {}', "hello")
    response = broker.http("GET", "/metrics")
    assert re.match("text/plain|application/openmetrics-text", response.headers["Content-Type"])
    samples = [line for line in response.text.splitlines() if not line.startswith("#")]
    assert samples
    for sample in samples:
        assert re.fullmatch(r'\w+(\{(\w+="([^"\\]|\\.)*",?)*\})? [-+.\w]+', sample)


def test_declared_resources_are_listed(broker):
    listing = broker.get(RESOURCES)
    kinds = {entry["resource"]["name"]: next(iter(entry["resource"]["spec"])) for entry in listing["resources"]}
    assert {"orders": "queue", "news": "topic", "audit": "topicEndpoint"}.items() <= kinds.items()
    assert listing["clusterId"]


def test_a_queue_is_listed_with_its_settings_and_live_counts(broker, client):
    client.send("orders", "a" * 100, "b" * 100, "c" * 100)
    client.receiver("orders").receive()
    listed = broker.queue("orders", messages=3, unacknowledged=1, consumers=1)
    expected = {"namespace": "default", "kind": "queue", "durable": True, "declared": True, "retained": False}
    expected |= {"accessType": "NonExclusive", "leader": "moorline-0", "members": ["moorline-0"]}
    assert expected.items() <= listed.items()
    assert 300 < listed["bytes"] < 400
    assert listed["limits"]["maxMessages"] == 10
    subscriptions = [(each["topic"], each.get("exclude", False)) for each in listed["subscriptions"]]
    assert subscriptions == [("sales/>", False), ("sales/test", True)]
    assert broker.get(f"/api/v1/queues/{listed['id']}") == listed


def test_connections_are_listed_while_they_last(broker, client):
    assert client.container in broker.http("GET", "/api/v1/connections").text
    client.drop()
    eventually(lambda: client.container not in broker.http("GET", "/api/v1/connections").text, "it to go")


def test_a_purge_empties_a_queue_and_leaves_it_working(broker, client, name):
    client.send(name, 1, 2, 3)
    assert broker.http("DELETE", f"/api/v1/queues/{broker.queue(name)['id']}/messages").status in (200, 204)
    client.send(name, 4)
    assert client.take_all(name) == [4]


def test_deleting_a_queue_detaches_its_links_and_its_id_is_not_used_again(broker, client, name):
    consumer = client.receiver(name)
    client.send(name, "goes with it")
    path = f"/api/v1/queues/{broker.queue(name)['id']}"
    assert broker.http("DELETE", path).status in (200, 204)
    assert consumer.await_detach().condition == "amqp:resource-deleted"
    assert client.take_all(name) == []
    assert broker.http("GET", path).status == 404


def test_a_declared_queue_is_not_deleted_from_under_its_manifest(broker):
    response = broker.http("DELETE", f"/api/v1/queues/{broker.queue('orders')['id']}")
    assert response.status == 409
    assert "declare" in response.json()["error"]
    assert broker.queue("orders")["retained"] is False


def test_an_applied_resource_is_in_force_when_the_answer_comes(broker, client, name):
    assert change(broker, apply=[queue_resource(name, subscriptions=[{"topic": name}])]) == []
    client.send(f"topic://{name}", "hello")
    assert client.take_all(f"/queues/{name}") == ["hello"]


@pytest.mark.parametrize(
    ("policy", "honoured", "left"), [("Retain", True, ["kept"]), ("Delete", False, ["kept"]), ("Delete", True, [])]
)
def test_a_removal_destroys_messages_only_under_an_honoured_delete(broker, client, name, policy, honoured, left):
    resource = queue_resource(name, deletionPolicy=policy)
    change(broker, apply=[resource])
    client.send(name, "kept")
    change(broker, remove=[removal(name, honourDeletionPolicy=honoured)])
    with refused("amqp:not-found"):
        client.receiver(f"/queues/{name}")
    change(broker, apply=[resource])
    assert client.take_all(name) == left


def test_a_refused_resource_does_not_hold_back_the_others(broker, name):
    bad_selector = [{"topic": "a", "filter": {"selectors": ["a = = 1"]}}]
    resources = [
        queue_resource(f"{name}-clash", address="news"),
        queue_resource(f"{name}-invalid", subscriptions=bad_selector),
        queue_resource(name),
    ]
    refusals = {refusal["key"]["name"]: refusal for refusal in change(broker, apply=resources)}
    assert {key: r["reason"] for key, r in refusals.items()} == {
        f"{name}-clash": "Conflict",
        f"{name}-invalid": "Invalid",
    }
    assert "news" in refusals[f"{name}-clash"]["message"]
    assert [each for each in broker.resource_names() if name in each] == [name]


@pytest.mark.parametrize(
    ("method", "path", "body", "statuses"),
    [
        ("POST", RESOURCES, b"{not json", [400]),
        ("POST", RESOURCES, {"aply": []}, [400, 422]),
        ("GET", "/api/v1/queues/987654321", None, [404]),
        ("DELETE", "/api/v1/queues/987654321/messages", None, [404]),
        ("GET", "/api/v1/queues/not-a-number", None, [400, 404]),
        ("GET", "/api/v1/nothing", None, [404]),
    ],
)
def test_a_bad_request_is_answered_with_an_error_in_json(broker, method, path, body, statuses):
    response = broker.http(method, path, body)
    assert response.status in statuses
    assert response.json()["error"]


def test_resources_applied_through_the_api_outlast_file_edits_and_restarts(start_broker):
    broker = start_broker(queue("from-file"))
    change(broker, apply=[queue_resource("from-api")])
    cluster_id = broker.get(RESOURCES)["clusterId"]
    broker.apply()
    broker.restart()
    assert broker.queue("from-api")["retained"] is False
    assert broker.get(RESOURCES)["clusterId"] == cluster_id


def test_a_token_guards_the_api_but_not_health_or_metrics(start_broker, tmp_path):
    (tmp_path / "token").write_text("open-sesame\n")
    broker = start_broker(queue("orders"), args=["--admin-token-file", tmp_path / "token"])
    broker.token = "open-sesame"
    purge = f"/api/v1/queues/{broker.queue('orders')['id']}/messages"
    guarded = [("GET", RESOURCES), ("POST", RESOURCES), ("GET", "/api/v1/queues"), ("GET", "/api/v1/connections")]
    for method, path in [*guarded, ("DELETE", purge)]:
        for token in (None, "open-sesam", "open-sesame!"):
            assert broker.http(method, path, token=token).status == 401
    assert [broker.http("GET", path).status for path in ("/readyz", "/healthz", "/metrics")] == [200] * 3
