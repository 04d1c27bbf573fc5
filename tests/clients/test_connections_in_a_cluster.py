"""What a connection does while its queues change leader, or have none."""

import socket
import time

import pytest

from support.client import ConnectionEnded
from support.manifests import ANYTHING, CREATE_ALL, profile, queue
from support.raw import RawClient, message
from support.transactions import begin
from support.waiting import eventually

RIGHTS = {"publish": ANYTHING, "consume": ANYTHING, "create": CREATE_ALL}
MANIFESTS = [
    *map(queue, ["in", "out", "stalled", "paced"]),
    queue("single", accessType="Exclusive"),
    *profile("anyone", password=None, **RIGHTS),
    *profile("paced", limits={"publishRate": 200}, **RIGHTS),
]


def test_an_open_transaction_commits_under_the_next_leader(cluster):
    leader = cluster.leader_of("in")
    near, far = (pod.connect() for pod in cluster.others(leader))
    near.send("in", "order")
    replies, transaction = far.receiver(dynamic=True), begin(near)
    transaction.settle(near.receiver("in").receive())
    transaction.send(near.sender("out"), "invoice")
    transaction.send(near.sender(replies.address), "reply")
    leader.kill()
    transaction.commit()
    assert [far.take_all("in"), far.take_all("out"), replies.take(1)] == [[], ["invoice"], ["reply"]]


def test_the_consumer_that_attached_first_is_senior_whichever_pod_it_uses(cluster):
    leader = cluster.leader_of("single")
    first, second = (pod.connect().receiver("single") for pod in (cluster.others(leader)[0], leader))
    second.connection.send("single", "for the first")
    assert (second.drain(), first.take(1)) == ([], ["for the first"])


def test_a_rate_is_split_between_the_pods_that_have_publishers(cluster):
    producers = [cluster[node].connect("paced").sender("paced") for node in (0, 1)]
    started = time.monotonic()
    for _ in range(12):
        posted = [producer.post("paced") for producer in producers for _ in range(10)]
        assert all(sent.outcome == "accepted" for sent in posted)
    assert time.monotonic() - started >= 240 / 200 - 0.5


def test_without_a_majority_a_connection_stays_alive_and_then_carries_on(cluster):
    with RawClient(cluster[0].address) as raw:
        raw.begin(idle_time_out=200).attach_sender(0, "stalled")
        for pod in cluster.others(cluster[0]):
            pod.pause()
        raw.transfer(0, 0, message("patient"))
        raw.send("detach", handle=0, closed=True)
        for _ in range(30):
            raw.expect("heartbeat")
        assert raw.unread("disposition") == raw.unread("detach") == []
        cluster.start()
        assert (raw.outcomes(1), raw.expect("detach")["error"]) == ({0: "accepted"}, None)
    assert cluster[1].connect().take_all("stalled") == ["patient"]


def test_without_a_majority_a_connection_can_still_end(cluster):
    survivor = cluster[0]
    vanishing, closing, staying = (survivor.connect().sender("stalled") for _ in range(3))
    for pod in cluster.others(survivor):
        pod.kill()
    for producer in (vanishing, closing, staying):
        producer.post("in doubt")
        producer.link.close()
        producer.connection.flush()
    vanishing.connection.drop()
    closing.connection.engine.close()
    closing.connection.flush()
    closing.connection.socket.shutdown(socket.SHUT_WR)

    with pytest.raises(ConnectionEnded):
        closing.wait(lambda: False, "an answer that would promise a sync")
    eventually(lambda: survivor.metric("moorline_connections") == 1, "the others to be let go")
    assert survivor.terminate() == 0
    assert staying.connection.await_end().condition == "amqp:connection:forced"
