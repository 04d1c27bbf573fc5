"""Pods that come and go, and where queues are placed."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

from support.manifests import queue
from support.traffic import Traffic, queues
from support.waiting import eventually
from test_stored_formats import DATA, check

SHARDS = [queue(f"shard-{shard}", shard=shard) for shard in range(3)]
MANIFESTS = [*SHARDS, queue("beside-0"), queue("single", initialMemberCount=1), queue("wide", initialMemberCount=5)]


def test_shards_spread_their_leaders_over_the_pods_and_do_so_again_after_a_restart(cluster):
    def leaders():
        return {cluster.leader_of(f"shard-{shard}") for shard in range(3)}

    assert leaders() == set(cluster)
    assert cluster.group_of("beside-0")["id"] == cluster.group_of("shard-0")["id"]
    cluster[1].kill()
    assert leaders() == {cluster[0], cluster[2]}
    cluster.start()
    assert leaders() == set(cluster)


def test_initial_member_count_says_how_many_pods_store_a_queue(cluster):
    def holders(name):
        body = f"a message for {name}".encode()
        cluster[0].connect().send(name, body)
        members = {pod for pod in cluster if pod.name in cluster.group_of(name)["members"]}

        def storing():
            return {pod for pod in cluster if any(body in path.read_bytes() for path in pod.data_dir.glob("*.segment"))}

        eventually(lambda: storing() == members, f"exactly {members} to store the message")
        return len(members)

    assert [holders(name) for name in ("single", "shard-0", "wide")] == [1, 3, 3]
    outsider = cluster.others(cluster.leader_of("single"))[0]
    assert outsider.connect().take_all("single") == [b"a message for single"]


def test_a_released_lone_data_folder_grows_to_three_pods_and_outlives_the_first(make_cluster):
    cluster = make_cluster(size=1)
    shutil.copytree(DATA / "v1-snapshot", cluster[0].data_dir)
    cluster[0].manifest_paths = []
    cluster.start()
    for pod in cluster.add(2):
        pod.manifest_paths = []
    cluster.start()
    cluster[0].wipe()
    cluster.start()
    check(cluster[2])


def test_three_pods_grow_to_five_and_shrink_back_under_traffic(make_cluster):
    cluster = make_cluster(*queues("orders"), queue("wide", initialMemberCount=5)).start()
    with Traffic(cluster, "orders") as traffic:
        added = cluster.add(2)
        cluster.start()
        traffic.use(*added)
        assert len(cluster.group_of("wide")["inSync"]) == 5

        singles = {f"single-{shard}": shard for shard in range(5)}
        cluster.apply(*cluster.manifests, *(queue(name, initialMemberCount=1, shard=n) for name, n in singles.items()))
        assert {cluster.leader_of(name) for name in singles} == set(cluster)
        client = cluster[0].connect()
        for name in singles:
            client.send(name, name)

        cluster[4].kill()
        refusal = cluster.resize(3)
        assert refusal.status == 409
        assert "moorline-4" in refusal.text

        cluster.start()
        cluster.shrink(3)
        assert [client.take_all(name) for name in singles] == [[name] for name in singles]
    traffic.assert_undisturbed(*cluster)


def test_the_first_pod_of_a_grown_cluster_founds_no_other_with_its_old_list(make_cluster, monkeypatch):
    cluster = make_cluster(size=1).start()
    old_flags, founded = cluster.peer_flags(), cluster.view()["clusterId"]
    cluster.add(2)
    cluster.start()
    cluster[0].wipe()
    monkeypatch.setattr(cluster, "peer_flags", lambda: old_flags)
    cluster.start()
    assert [cluster.view(pod)["clusterId"] for pod in cluster] == [founded] * 3


def test_the_view_can_be_read_while_the_topology_changes(make_cluster):
    pod = make_cluster(size=1).start()[0]
    done = threading.Event()

    def read_views():
        while not done.is_set():
            pod.get("/api/v1/cluster")

    with ThreadPoolExecutor() as pool:
        readers = [pool.submit(read_views) for _ in range(2)]
        try:
            client = pod.connect()
            for number in range(300):
                client.receiver(f"queue{number}")
        finally:
            done.set()
    assert [reader.exception() for reader in readers] == [None, None]
    assert pod.queue("queue299")["consumers"] == 1
