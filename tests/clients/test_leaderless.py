"""A queue without a leader stalls the links that use it, and nothing else."""

from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

import proton
import pytest

from support.manifests import ANYTHING, profile, queue
from support.transactions import begin
from support.waiting import eventually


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


def test_large_messages_that_wait_for_a_leader_hold_up_no_one_elses(make_cluster):
    rights = {"publish": ANYTHING, "consume": ANYTHING}
    tenants = [*profile("app", "stuck", **rights), *profile("app", "default", **rights)]
    manifests = [*tenants, queue("safe"), queue("alone", "stuck", initialMemberCount=1)]
    cluster = make_cluster(*manifests, args=["--memory-limit", "128Mi"]).start()
    home = cluster.leader_of("alone")
    survivor, large = cluster.others(home)[0], bytes(1 << 20)
    # Together they send twice the budget for traffic.
    senders = [survivor.connect("app@stuck").sender("alone") for _ in range(32)]
    home.kill()
    eventually(lambda: not all(pod["reachable"] for pod in cluster.view(survivor)["pods"]), "the pod to be missed")

    def send(sender):
        sent = sender.post(large)
        return sent.outcome if sent.outcome == "accepted" else sent.error.description

    with ThreadPoolExecutor(len(senders)) as pool:
        sending = [pool.submit(send, sender) for sender in senders]
        wait(sending, return_when=FIRST_COMPLETED)
        bystander = survivor.connect("app@default")
        bystander.send("safe", large * 4, large * 4)
        assert bystander.take_all("safe") == [large * 4] * 2
        home.start()
    outcomes = [each.result() for each in sending]
    assert all(outcome == "accepted" or "has no leader" in outcome for outcome in outcomes)
    assert 0 < outcomes.count("accepted") == len(survivor.connect("app@stuck").take_all("alone"))
