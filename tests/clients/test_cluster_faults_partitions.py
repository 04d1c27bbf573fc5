"""Three processes in network namespaces, under traffic, while packets between them vanish."""

import pytest

from support.cluster import Cluster
from support.network import Network, NoNamespaces
from support.traffic import Traffic, queues
from support.waiting import eventually

MANIFESTS = [*queues("orders"), *queues("probe")]


@pytest.fixture(scope="module")
def module_cluster(tmp_path_factory):
    try:
        network = Network(3)
    except NoNamespaces as reason:
        pytest.skip(str(reason))
    cluster = Cluster(tmp_path_factory.mktemp("cluster"), MANIFESTS, network=network)
    try:
        yield cluster
    finally:
        cluster.dispose()
        network.close()


@pytest.fixture
def network(cluster):
    yield cluster.network
    cluster.network.heal()


def exchange(connection):
    """Reads all that the pod has said so far."""
    connection.end(connection.begin())


@pytest.mark.parametrize("role", ["leader", "follower"])
def test_a_pod_that_is_cut_off_neither_confirms_nor_delivers(cluster, network, role):
    with Traffic(cluster, "orders") as traffic:
        leader = cluster.leader_of("orders")
        victim = leader if role == "leader" else cluster.others(leader)[0]
        client = victim.connect()
        sender, receiver = client.sender("probe"), client.receiver("probe")
        sender.send("before")

        network.isolate(victim.node)
        during = sender.post("during")
        client.flush()
        traffic.await_progress(*cluster.others(victim))
        eventually(lambda: not any(g["leader"] for g in cluster.view(victim)["groups"]), "the pod to notice")
        receiver.flow(2)
        traffic.await_progress(*cluster.others(victim))
        exchange(client)
        assert not during.delivery.remote_state
        assert not receiver.has_message()

        network.heal()
        assert during.outcome == "accepted"
        assert receiver.take(2) == ["before", "during"]
        receiver.close()
    traffic.assert_undisturbed(*cluster.others(victim))


@pytest.mark.parametrize("direction", ["cannot be heard", "cannot hear"])
def test_a_leader_that_is_cut_off_one_way_is_replaced(cluster, network, direction):
    with Traffic(cluster, "orders") as traffic:
        leader = cluster.leader_of("orders")
        for other in cluster.others(leader):
            network.cut(*(leader.node, other.node)[:: 1 if direction == "cannot be heard" else -1])
        traffic.await_progress(*cluster.others(leader))
        network.heal()
    traffic.assert_undisturbed(*cluster.others(leader))


def test_a_leader_that_reaches_only_one_follower_carries_on(cluster, network):
    with Traffic(cluster, "orders") as traffic:
        leader = cluster.leader_of("orders")
        # A pod that cannot reach the coordinator serves no clients, whatever it leads.
        coordinator = cluster.coordinator()
        far, near = sorted(cluster.others(leader), key=lambda pod: pod is coordinator)
        network.cut(leader.node, far.node)
        network.cut(far.node, leader.node)
        eventually(lambda: far.name not in cluster.group_of("orders", leader)["inSync"], "the follower to fall behind")
        traffic.await_progress(leader, near)
        network.heal()
    traffic.assert_undisturbed(leader, near)
