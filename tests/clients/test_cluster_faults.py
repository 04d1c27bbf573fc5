"""Three processes under traffic, while they are killed, paused and robbed of their data.

Each `with Traffic(...)` ends by bringing the pods back and checking all that its clients saw: see support/traffic.py.
"""

import pytest

from support.traffic import History, Traffic, queues
from support.waiting import eventually

MANIFESTS = queues("orders")


@pytest.fixture
def traffic(cluster):
    return Traffic(cluster, "orders")


@pytest.mark.parametrize("fault", ["kill", "pause"])
@pytest.mark.parametrize("role", ["leader", "follower"])
def test_the_other_pods_carry_on_with_their_links_attached(cluster, traffic, role, fault):
    with traffic:
        leader = cluster.leader_of("orders")
        victim = leader if role == "leader" else cluster.others(leader)[0]
        getattr(victim, fault)()
        traffic.await_progress(*cluster.others(victim))
    traffic.assert_undisturbed(*cluster.others(victim))


def test_all_pods_killed_at_once_lose_nothing(cluster, traffic):
    with traffic:
        # Stopping them first makes it one instant, with no pod left to see another die.
        for fault in ("pause", "kill"):
            for pod in cluster:
                getattr(pod, fault)()


def test_all_pods_paused_at_once_carry_on_without_the_one_that_wakes_last(cluster, traffic):
    with traffic:
        leader = cluster.leader_of("orders")
        for pod in cluster:
            pod.pause()
        for pod in cluster.others(leader):
            pod.resume()
        traffic.await_progress(*cluster.others(leader))
    traffic.assert_undisturbed(*cluster.others(leader))


def test_sigterm_hands_the_leadership_over_and_tells_the_clients(cluster, traffic):
    with traffic:
        leader = cluster.leader_of("orders")
        assert leader.terminate() == 0
        # No election timeout is waited for. Only the heir itself is sure to know already.
        assert any(cluster.group_of("orders", pod)["leader"] == pod.name for pod in cluster.others(leader))
        traffic.await_progress(*cluster.others(leader))
    assert traffic.endings[leader] == ["amqp:connection:forced"] * 2
    traffic.assert_undisturbed(*cluster.others(leader))


def test_each_pod_in_turn_loses_its_volume_and_rebuilds(cluster, traffic):
    founded = cluster.view()["clusterId"]
    with traffic:
        for pod in cluster:
            pod.wipe()
            traffic.await_progress(*cluster.others(pod))
            cluster.start()
    assert [cluster.view(pod)["clusterId"] for pod in cluster] == [founded] * 3


def test_a_pod_that_finds_its_log_damaged_rebuilds(cluster, traffic):
    with traffic:
        victim = cluster.leader_of("orders")
        # After a kill, the middle of a young segment may be its last batch, where damage passes for a torn write.
        assert victim.terminate() == 0
        segment = max(victim.data_dir.glob("[0-9]*.segment"))
        content = bytearray(segment.read_bytes())
        content[len(content.rstrip(b"\0")) // 2] ^= 1
        segment.write_bytes(content)
        cluster.start()
        assert f"{segment} is damaged at offset" in victim.log()
        # It leads again, so the archive is read from its new copy.
        assert cluster.leader_of("orders") is victim
    eventually(lambda: not list(victim.data_dir.glob("set-aside.*")), "the damaged files to go")
    traffic.assert_undisturbed(*cluster.others(victim))


def test_an_empty_pod_founds_no_second_cluster_while_its_peers_are_away(cluster, traffic):
    founded = cluster.view()["clusterId"]
    empty, *peers = cluster
    with traffic:
        for pod in peers:
            pod.kill()
        empty.wipe()
        logged = len(empty.log())
        empty.launch()
        eventually(lambda: "waiting" in empty.log()[logged:], "the empty pod to say that it waits")
    assert [cluster.view(pod)["clusterId"] for pod in cluster] == [founded] * 3


FIRST, SECOND = (0, 0), (0, 1)


@pytest.mark.parametrize(
    ("complaint", "stored", "changes"),
    [
        ("confirmed, and lost", [FIRST], {}),
        ("delivered, and lost", [FIRST], {"confirmed": set()}),
        ("stored twice", [FIRST, SECOND, SECOND], {}),
        ("invented", [FIRST, SECOND, (1, 0)], {}),
        ("out of order", [SECOND, FIRST], {}),
        ("never delivered", [FIRST, SECOND], {"delivered": {FIRST}}),
        ("without a flag", [FIRST, SECOND], {"unflagged": [FIRST, FIRST]}),
    ],
)
def test_the_checks_can_fail(complaint, stored, changes):
    sound = dict.fromkeys(["sent", "confirmed", "delivered"], frozenset([FIRST, SECOND]))
    History(**sound).check([FIRST, SECOND])
    with pytest.raises(AssertionError, match=complaint):
        History(**sound | changes).check(stored)
