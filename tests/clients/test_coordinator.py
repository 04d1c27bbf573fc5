"""What a pod says over HTTP while it has no coordinator. Failover itself is tested in the simulation."""

from itertools import pairwise

import pytest

from support.client import ConnectionEnded
from support.manifests import queue
from support.waiting import eventually

MANIFESTS = [queue("orders")]
FORCED = "amqp:connection:forced"


def test_without_a_majority_a_pod_says_why_and_routes_nothing(cluster, name):
    last, *others = cluster
    client = last.connect()
    publisher = client.sender(f"topic://{name}")
    for pod in others:
        pod.kill()
    eventually(lambda: last.http("GET", "/readyz").status == 503, "the lease to run out")
    assert last.http("GET", "/healthz").status == 200
    assert len(last.get("/api/v1/cluster")["pods"]) == 3

    routed_before = last.metric("moorline_messages_unroutable_total")
    unroutable = publisher.post("a subscription may have been made that this pod does not know of")
    client.flush()
    with pytest.raises(ConnectionEnded) as caught:
        last.connect()
    assert caught.value.condition == FORCED
    assert "majority" in caught.value.description
    assert "majority" in last.http("GET", "/readyz").json()["error"]
    assert last.metric("moorline_messages_unroutable_total") == routed_before
    assert last.metric("moorline_lease_held") == 0

    cluster.start()
    assert unroutable.outcome == "accepted"


def test_a_pod_that_waits_for_its_peers_is_alive_and_obeys_sigterm(make_cluster):
    pod = make_cluster(*MANIFESTS)[0]
    # It announces no port before it is ready, so it gets a fixed one on the loopback address of its own.
    host = pod.cluster.peer_flags()[1].partition(":")[0]
    pod.listeners["http"] = f"{host}:8672"
    command = [pod.listeners["http"] if before == "--http" else word for before, word in pairwise(["", *pod.command()])]
    pod.command = lambda: command
    pod.launch()
    eventually(lambda: "waiting" in pod.log(), "the pod to look for its peers")
    assert pod.http("GET", "/healthz").status == 200
    assert "peers" in pod.http("GET", "/readyz").json()["error"]
    assert pod.terminate() == 0
