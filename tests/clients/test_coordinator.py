"""What clients hold, as pods die, stop and fall silent: the coordinator's among them."""

from itertools import pairwise

import pytest
from proton import Message

from support.client import ConnectionEnded
from support.jms import JmsClient
from support.links import refused
from support.manifests import queue
from support.termini import DELETE_ON_NO_LINKS
from support.waiting import eventually

MANIFESTS = [queue("orders")]
FORCED = "amqp:connection:forced"


def on_demand(**properties):
    return {"capabilities": ["create-on-demand"], "node_properties": properties}


def test_what_clients_hold_on_other_pods_outlasts_the_coordinator(cluster, name):
    victim = cluster.coordinator()
    first, second = cluster.others(victim)
    near, far = JmsClient(first, name).connection, second.connect()
    replies, news = near.receiver(dynamic=True), near.receiver(f"topic://{name}")
    durable = near.receiver(f"dsub://{name}", name=name)
    near.sender(f"{name}-linked", **on_demand(**{"lifetime-policy": DELETE_ON_NO_LINKS}))
    far.send(f"{name}-transient", "kept", **on_demand(durable=False))
    lost = JmsClient(victim, f"{name}-lost").connection
    lost.receiver(f"dsub://{name}", name=f"{name}-lost")
    relay = far.sender()

    victim.kill()
    moved = JmsClient(second, f"{name}-lost").connection.receiver(f"dsub://{name}", name=f"{name}-lost")
    with pytest.raises(ConnectionEnded):
        JmsClient(second, name)
    with refused("amqp:resource-locked"):
        far.receiver(f"dsub://{name}", name=name)

    victim.start()
    relay.send(Message("reply", address=replies.address), Message("news", address=f"topic://{name}"))
    newcomer = victim.connect()
    newcomer.send(f"topic://{name}", "more")
    assert replies.take_all() == ["reply"]
    assert [link.take_all() for link in (news, durable, moved)] == [["news", "more"]] * 3
    assert newcomer.take_all(f"/queues/{name}-transient") == ["kept"]
    victim.queue(f"{name}-linked")

    near.close()
    for ended in (replies.address, f"{name}-linked"):
        second.await_gone(ended)


def test_a_pod_that_restarts_takes_only_its_own_nodes_with_it(cluster, name):
    coordinator = cluster.coordinator()
    victim, other = cluster.others(coordinator)
    client, survivor = victim.connect(), other.connect()
    sender = survivor.sender(client.receiver(dynamic=True).address)
    client.sender(name, **on_demand(**{"lifetime-policy": DELETE_ON_NO_LINKS}))
    client.receiver(f"topic://{name}", name=name, capabilities=["shared"])
    publisher = survivor.sender(f"topic://{name}")

    victim.kill()
    publisher.send("to a subscriber that has gone")
    worker = survivor.receiver(f"topic://{name}", name=name, capabilities=["shared"])
    victim.start()
    assert sender.await_detach().condition == "amqp:resource-deleted"
    other.await_gone(name, kind="queue")
    victim.connect().send(f"topic://{name}", "afresh")
    assert worker.take_all() == ["afresh"]


@pytest.mark.parametrize("end", ["kill", "terminate"])
def test_a_shared_subscription_carries_on_without_the_pod_that_had_it(cluster, name, end):
    home = cluster.coordinator()
    other = cluster.others(home)[0]
    shared = {"name": name, "capabilities": ["shared"]}
    home.connect().receiver(f"topic://{name}", **shared)
    client = other.connect()
    worker, publisher = client.receiver(f"topic://{name}", **shared), client.sender(f"topic://{name}")
    worker.flow(10)
    publisher.send("before")
    unsettled, before = worker.receive(), other.queue(name)["id"]

    getattr(home, end)()
    eventually(lambda: other.queue(name, consumers=1)["id"] != before, "the subscription to move")
    publisher.send("after")
    after = worker.receive()
    unsettled.accept()
    after.release()
    assert worker.take_all() == ["after"]


def test_a_pod_that_was_given_up_closes_the_clients_whose_claims_were_lost(cluster, name):
    coordinator = cluster.coordinator()
    silent = cluster.others(coordinator)[0]
    subscriber, sole, producer = silent.connect(), JmsClient(silent, name).connection, silent.connect()
    subscriber.receiver(f"topic://{name}", name=name)
    sender = producer.sender(name)

    silent.pause()
    coordinator.await_gone(f"{subscriber.container}_{name}")
    successor = JmsClient(coordinator, name)
    silent.resume()
    assert [client.await_end().condition for client in (subscriber, sole)] == [FORCED, FORCED]
    sender.send("nothing of mine was lost")
    assert successor.connection.take_all(name) == ["nothing of mine was lost"]


def test_sigterm_closes_its_clients_and_leaves_no_one_waiting(cluster, name):
    leaver = cluster.coordinator()
    first, second = cluster.others(leaver)
    client = JmsClient(leaver, name).connection
    address = client.receiver(dynamic=True).address
    news = first.connect().receiver(f"topic://{name}")

    assert leaver.terminate() == 0
    assert client.await_end().condition == FORCED
    # A pod that had merely gone missing would still have its nodes.
    assert second.queues(address) == []
    JmsClient(second, name).send(("topic", name), "hello")
    assert news.take_all() == ["hello"]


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


def test_a_transient_queue_ends_when_all_pods_have_restarted(cluster, name):
    cluster[1].connect().send(name, "hello", **on_demand(durable=False))
    for pod in cluster:
        pod.kill()
    cluster.start()
    cluster[0].await_gone(name)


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
