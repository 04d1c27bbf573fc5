"""A queue without a leader stalls the links that use it, and nothing else."""

import proton
import pytest

from support.manifests import queue
from support.transactions import begin


@pytest.fixture
def pods(make_cluster):
    """The only pod of the queue `alone`, and another."""
    cluster = make_cluster(queue("safe"), queue("alone", initialMemberCount=1)).start()
    home = cluster.leader_of("alone")
    return home, cluster.others(home)[0]


def use_healthy_queues(client):
    client.send("safe", "plain")
    assert client.take_all("safe") == ["plain"]
    sender, receiver, transaction = client.sender("safe"), client.receiver("safe"), begin(client)
    sender.send("request")
    transaction.settle(receiver.receive())
    transaction.send(sender, "reply")
    transaction.commit()
    assert receiver.take_all() == ["reply"]
    receiver.close()
    temporary = client.receiver(dynamic=True)
    client.send(temporary.address, "brief")
    assert temporary.take(1) == ["brief"]
    temporary.close()
    client.end(client.begin())


def test_other_links_and_logins_go_on_and_a_detach_is_answered_once_there_is_a_leader(pods):
    home, survivor = pods
    client = survivor.connect()
    stalled = client.sender("alone")
    stalled.send("before")
    home.kill()
    sent = stalled.post("during")
    use_healthy_queues(client)
    stalled.link.close()
    use_healthy_queues(client)
    use_healthy_queues(survivor.connect())
    assert not sent.delivery.remote_state
    assert not stalled.remote_detach
    home.start()
    client.wait(lambda: stalled.remote_detach, "the detach")
    assert sent.delivery.remote_state == proton.Delivery.ACCEPTED
    assert client.take_all("alone") == ["before", "during"]


def test_a_stalled_sender_can_be_closed_and_made_again_under_its_name(pods):
    home, survivor = pods
    client = survivor.connect()
    stalled = client.sender("alone", name="same")
    stalled.send("before")
    home.kill()
    stalled.post("abandoned")
    stalled.link.close()
    client.flush()
    sent = client.sender("alone", name="same").post("again")
    use_healthy_queues(client)
    home.start()
    assert sent.outcome == "accepted"
    assert client.take_all("alone") == ["before", "abandoned", "again"]
