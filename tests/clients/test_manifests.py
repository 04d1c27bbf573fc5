"""Editing manifest files under a running broker."""

import subprocess

import pytest

from support.links import refused
from support.manifests import endpoint, queue, topic
from support.waiting import PATIENCE_SECONDS, eventually

HEAD = "apiVersion: moorline.dev/v1\nkind: Queue\nmetadata:\n  name: broken\nspec:\n"
# The text, the line of the mistake, and what the report must name.
MISTAKES = {
    "unknown field": (HEAD + "  acessType: Exclusive", 6, "acessType"),
    "bad value": (HEAD + "  limits:\n    overflow: Explode", 7, "overflow"),
    "bad size": (HEAD + "  limits:\n    maxMessages: 5\n    maxBytes: plenty", 8, "maxBytes"),
    "bad selector": (HEAD + "  subscriptions:\n    - topic: a\n      selector: a = = 1", 8, "selector"),
    "unknown kind": (HEAD.replace("Queue", "Qeueu") + "  address: a", 2, "kind:"),
    "bad yaml": (HEAD + "  address: a: b", 6, ""),
}


def reports(broker, file):
    return [line for line in broker.log().splitlines() if file in line]


def test_edits_take_effect_without_dropping_a_link(start_broker):
    broker = start_broker(queue("orders", subscriptions=[{"topic": "old"}]))
    client = broker.connect()
    direct, old, new = client.sender("orders"), client.sender("topic://old"), client.sender("topic://new")
    consumer = client.receiver("orders")
    old.send("held")
    held = consumer.receive()

    broker.apply(queue("orders", subscriptions=[{"topic": "new"}], limits={"maxMessages": 2}))
    old.send("no longer subscribed")
    new.send("subscribed")
    assert direct.post("over the new limit").outcome == "rejected"
    held.accept()
    assert consumer.take_all() == ["subscribed"]
    assert [frame for frame in client.frames if frame.kind == "detach"] == []


def test_a_change_of_access_type_wakes_the_consumer_that_stood_by(start_broker):
    broker = start_broker(queue("orders", accessType="Exclusive"))
    client = broker.connect()
    _earliest, standby = client.receiver("orders"), client.receiver("orders")
    client.send("orders", "hello")
    assert standby.drain() == []
    standby.flow(1)
    broker.apply(queue("orders", accessType="NonExclusive"))
    assert standby.take(1) == ["hello"]


def test_a_new_file_adds_topics_and_endpoints(start_broker):
    broker = start_broker(queue("orders"))
    broker.apply(topic("news", topic="feeds/news"), endpoint("archive", topic="feeds/>"), file="more.yaml")
    client = broker.connect()
    client.send("news", "hello")
    assert client.take_all("dsub://feeds/>", name="archive") == ["hello"]


def test_declaring_a_queue_that_a_client_created_keeps_its_messages(start_broker):
    broker = start_broker()
    client = broker.connect()
    client.send("orders", "early")
    broker.apply(queue("orders"))
    broker.queue("orders", declared=True, accessType="NonExclusive")
    assert client.take_all("orders") == ["early"]


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_bad_manifest_at_start_is_reported_with_file_line_and_field(make_broker, mistake):
    text, line, field = MISTAKES[mistake]
    ended = subprocess.run(make_broker(text).command(), capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert ended.returncode == 1
    assert f"topology.yaml:{line}" in ended.stderr
    assert field in ended.stderr


def test_a_bad_edit_is_reported_and_the_last_good_topology_stays(start_broker):
    broker = start_broker(queue("orders", limits={"maxMessages": 1}))
    sender = broker.connect().sender("orders")
    text, line, field = MISTAKES["bad size"]
    broker.write(text, queue("added"))
    eventually(lambda: any(field in r for r in reports(broker, f"topology.yaml:{line}")), "the report")
    assert [sender.post(n).outcome for n in range(2)] == ["accepted", "rejected"]
    assert broker.resource_names() == ["orders"]
    assert broker.http("GET", "/readyz").status == 200

    broker.apply(queue("orders", limits={"maxMessages": 2}))
    sender.send("fits after the repair")


@pytest.mark.parametrize("deletion_policy", ["Retain", "Delete"])
def test_a_missing_file_only_retires_a_queue_and_its_return_brings_the_messages_back(start_broker, deletion_policy):
    orders = queue("orders", deletionPolicy=deletion_policy, subscriptions=[{"topic": "sales"}])
    broker = start_broker(orders)
    client = broker.connect()
    client.send("orders", 1, 2)
    consumer = client.receiver("orders")

    (broker.manifest_dir / "topology.yaml").unlink()
    broker.queue("orders", retained=True, messages=2)
    assert consumer.await_detach().condition == "amqp:resource-deleted"
    for attach in (client.sender, client.receiver):
        with refused("amqp:not-found", "orders"):
            attach("orders")
    client.send("topic://sales", "meanwhile")

    broker.restart()
    broker.apply(orders)
    assert broker.connect().take_all("orders") == [1, 2, "meanwhile"]


def test_a_retired_endpoint_returns_with_its_messages(start_broker):
    audit = endpoint("audit", topic="sales")
    broker = start_broker(audit)
    client = broker.connect()
    client.send("topic://sales", "kept")
    broker.apply()
    broker.queue("audit", retained=True)
    client.send("topic://sales", "meanwhile")
    broker.apply(audit)
    assert client.take_all("dsub://sales", name="audit") == ["kept", "meanwhile"]


def test_messages_belong_to_the_address_and_not_to_the_resources_name(start_broker):
    broker = start_broker(queue("old-name", address="orders"))
    broker.connect().send("orders", "kept")
    broker.apply(queue("new-name", address="orders"))
    assert broker.connect().take_all("orders") == ["kept"]


def test_edits_made_while_the_broker_was_down_are_in_force_once_it_is_ready(start_broker):
    broker = start_broker(queue("orders"), queue("gone"))
    broker.connect().send("gone", "kept")
    broker.kill()
    broker.write(queue("orders", limits={"maxMessages": 7}))
    broker.start()
    assert [q["limits"]["maxMessages"] for q in broker.queues("orders")] == [7]
    assert [(q["retained"], q["messages"]) for q in broker.queues("gone")] == [(True, 1)]


def test_a_restart_with_a_bad_manifest_serves_the_last_good_topology(start_broker):
    broker = start_broker(queue("orders", limits={"maxMessages": 1}))
    broker.connect().send("orders", "kept")
    broker.kill()
    text, line, _ = MISTAKES["unknown field"]
    broker.write(text)
    client = broker.start().connect()
    assert reports(broker, f"topology.yaml:{line}")
    assert client.sender("orders").post("over the limit").outcome == "rejected"
    assert client.take_all("orders") == ["kept"]


def test_a_file_that_a_shell_has_emptied_retires_nothing(start_broker):
    broker = start_broker(queue("orders"))
    sender = broker.connect().sender("orders")
    (broker.manifest_dir / "topology.yaml").write_text("")
    eventually(lambda: "topology.yaml: the file has been emptied" in broker.log(), "the report")
    sender.send("still attached")
    broker.write("# Nothing is left.")
    assert sender.await_detach().condition == "amqp:resource-deleted"
