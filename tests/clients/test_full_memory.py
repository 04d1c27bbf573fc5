"""A namespace whose backlog fills the memory of three pods is held back on each of them, and no other is."""

import pytest
from proton import Message

from support.manifests import ANYTHING, profile, queue
from support.overload import MIB, peak_of
from support.transactions import Failed, begin
from support.waiting import eventually

ALL_RIGHTS = {"publish": ANYTHING, "consume": ANYTHING}
# Annotations fill the index soonest. A queue keeps 8 MiB of them, and 26 MiB is all that a namespace can have here.
HOARDS, MESSAGES, NOTE_BYTES = [f"hoard-{number}" for number in range(4)], 500, 15_000
MANIFESTS = [
    *profile("app", "greedy", **ALL_RIGHTS),
    *profile("app", "modest", **ALL_RIGHTS),
    *(queue(name, "greedy") for name in [*HOARDS, "plain"]),
    queue("orders", "modest"),
]


def annotate_all(receiver):
    for number, delivery in enumerate(receiver.drain(MESSAGES)):
        delivery.modify(annotations={"x-note": str(number).ljust(NOTE_BYTES)})
    receiver.close()


def alarms(pod):
    return {(alarm["reason"], alarm.get("namespace")) for alarm in pod.get("/api/v1/alarms")}


def move(client, sent):
    """Takes one message and sends some, in a transaction."""
    transaction, receiver, sender = begin(client), client.receiver("plain"), client.sender("plain")
    transaction.settle(receiver.receive())
    for _ in range(sent):
        transaction.send(sender, Message("moved"))
    try:
        transaction.commit()
    finally:
        receiver.close()


def test_the_namespace_that_fills_the_index_is_held_back_until_it_makes_room(make_cluster):
    cluster = make_cluster(*MANIFESTS, args=["--memory-limit", "128Mi"]).start()
    greedy = cluster[0].connect("app@greedy")
    senders = [pod.connect("app@greedy").sender("plain") for pod in cluster]
    greedy.send("plain", "first")
    for name in HOARDS:
        greedy.send(name, *range(MESSAGES))
    for name in HOARDS:
        annotate_all(greedy.receiver(name))

    for pod, sender in zip(cluster, senders, strict=True):
        eventually(lambda sender=sender: sender.post("more").outcome == "rejected", "a refusal")
        assert "backlog fills the broker's memory" in sender.post("more").error.description
        assert (alarms(pod), pod.metric("moorline_memory_low")) == ({("MemoryLow", "greedy")}, 1)
        modest = pod.connect("app@modest")
        modest.send("orders", *range(100))
        assert modest.take_all("orders") == list(range(100))
    move(greedy, sent=1)
    with pytest.raises(Failed):
        move(greedy, sent=2)

    cluster[1].restart()
    eventually(lambda: cluster[1].metric("moorline_memory_low") == 1, "the restarted pod to measure its backlog")
    assert max(map(peak_of, cluster)) < 128 * MIB
    for name in HOARDS:
        assert greedy.take_all(name) == list(range(MESSAGES))
    eventually(lambda: senders[2].post("more").outcome == "accepted", "publishing to resume")
    eventually(lambda: not alarms(cluster[2]), "the alarms to end")
