"""Every released format opens whole.

`tests/data` has two folders for each version, which are never changed: one of a broker killed while its commands were
still in the log, and one after its snapshots. To add a version's, run this file with MOORLINE_RECORD=v2.
"""

import os
import shutil
from pathlib import Path

import pytest
from proton import Message, symbol

from support.links import refused
from support.manifests import ANYTHING, CREATE_ALL, endpoint, profile, queue, topic
from support.termini import DURABLE, selector
from support.waiting import eventually

DATA = Path(__file__).parent.parent / "data"
RING = {"limits": {"maxMessages": 2, "overflow": "DropOldest"}}
MANIFESTS = [
    *profile("shop", publish=ANYTHING, consume=ANYTHING, create=CREATE_ALL, templates={"queue": RING}),
    queue("orders", limits={"maxBytes": "1Mi"}),
    queue("europe", subscriptions=[{"topic": "news/>", "selector": "region = 'EU'"}, {"topic": "!news/test"}]),
    queue("purged"),
    topic("headlines", topic="news/top", subscriptionPolicy=RING),
    endpoint("audit"),
]
AUDIT = {"address": "dsub://news/>", "name": "audit"}
READER = {"address": "headlines", "name": "reader", "filters": {"s": selector("region = 'US'")}, **DURABLE}


def fill(broker):
    """Leaves a broker with some of everything that is stored."""
    client = broker.connect("shop", container="app")
    for source in (AUDIT, READER, {"address": "made"}):
        client.receiver(**source).detach()
    client.sender("on-demand", capabilities=["create-on-demand", "topic"]).close()
    client.send("made", "pushed out", "second", "third")
    client.send("purged", "gone")
    client.send("retired", "kept")
    client.send("headlines", *(Message(region, properties={"region": region}) for region in ("EU", "US")))
    client.send("orders", "accepted", "rejected", "annotated", "held", "x" * 3000)
    broker.http("DELETE", f"/api/v1/queues/{broker.queue('purged')['id']}/messages")
    retire = {"remove": [{"key": {"kind": "Queue", "namespace": "default", "name": "retired"}}]}
    assert broker.http("POST", "/api/v1/resources", retire).status == 200

    accepted, rejected, annotated, _held = (receiver := client.receiver("orders")).drain(4)
    accepted.accept()
    rejected.reject()
    annotated.modify(failed=True, annotations={symbol("x-why"): "busy"})
    receiver.connection.flush()
    broker.queue("orders", messages=3, unacknowledged=1)


def check(broker):
    client = broker.connect("shop", container="app")
    annotated, held, waiting = (delivery.message for delivery in client.receiver("orders").drain())
    assert (annotated.body, annotated.delivery_count, annotated.annotations["x-why"]) == ("annotated", 1, "busy")
    assert (held.body, held.delivery_count) == ("held", 1)
    assert (waiting.body, waiting.delivery_count) == ("x" * 3000, 0)
    assert broker.queue("orders")["limits"] == {"maxBytes": 1 << 20}
    assert broker.queue("purged")["messages"] == 0
    assert broker.queue("retired", retained=True)["messages"] == 1
    with refused("amqp:not-found", "retained"):
        client.receiver("retired")
    assert [found["address"] for found in broker.get("/api/v1/topics")] == ["headlines", "on-demand"]

    client.send("made", "fourth")
    assert client.take_all("made") == ["third", "fourth"]
    client.send("topic://news/test", Message("excluded", properties={"region": "EU"}))
    client.send("headlines", *(Message(f"new {region}", properties={"region": region}) for region in ("EU", "US")))
    assert client.take_all("europe") == ["EU", "new EU"]
    assert client.take_all(**READER) == ["US", "new US"]
    assert client.take_all(**AUDIT) == ["EU", "US", "excluded", "new EU", "new US"]


def compact(broker):
    """Has the first segment freed, which takes a snapshot of each group and copies the live bodies forward."""
    client = broker.connect("shop")
    client.send("purged", bytes(2 << 20))
    broker.http("DELETE", f"/api/v1/queues/{broker.queue('purged')['id']}/messages")
    eventually(lambda: not (broker.data_dir / "0000000001.segment").exists(), "the first segment to go")


@pytest.mark.parametrize("folder", sorted(path.name for path in DATA.iterdir()))
def test_a_released_data_folder_opens_whole(make_broker, folder):
    broker = make_broker()
    broker.manifest_paths = []
    shutil.copytree(DATA / folder, broker.data_dir)
    check(broker.start())


@pytest.mark.parametrize("form", ["log", "snapshot"])
def test_todays_data_folder_opens_whole(start_broker, form):
    broker = start_broker(*MANIFESTS, queue("retired"))
    fill(broker)
    if form == "snapshot":
        compact(broker)
    broker.kill()
    if version := os.environ.get("MOORLINE_RECORD"):
        shutil.copytree(broker.data_dir, DATA / f"{version}-{form}", ignore=shutil.ignore_patterns("lock"))
    broker.manifest_paths = []
    check(broker.start())
