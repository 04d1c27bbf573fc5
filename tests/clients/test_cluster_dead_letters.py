"""Dead letters and the management link, across three real processes."""

import pytest

from support.cli import INCOMPLETE, Cli
from support.dead_letters import reject, take
from support.management import Management, exchange_address
from support.manifests import queue
from support.waiting import PATIENCE_SECONDS, eventually

SHARDS = range(3)
MANIFESTS = [
    *(queue(f"alone-{shard}", shard=shard, initialMemberCount=1) for shard in SHARDS),
    *(queue(f"work-{shard}", deadLetter={"queue": f"alone-{shard}"}) for shard in SHARDS),
    queue("other", deadLetter={"queue": "dead"}),
    queue("to-small", deadLetter={"queue": "small"}),
    queue("small", shard=1, limits={"maxMessages": 1}),
    queue("dead", shard=2),
    queue("origin", deadLetter={"queue": "redrivable"}),
    queue("redrivable", shard=1),
]


def test_dead_letters_wait_for_a_group_without_a_leader_and_hold_up_no_others(cluster):
    survivor = cluster.leader_of("other")
    shard = next(shard for shard in SHARDS if cluster.leader_of(f"alone-{shard}") is not survivor)
    home = cluster.leader_of(f"alone-{shard}")
    client = survivor.connect()
    home.kill()
    reject(client, f"work-{shard}", *range(5))
    reject(client, "other", "free")
    assert take(client, "dead", 1) == ["free"]
    reject(client, f"work-{shard}", *range(5, 10))
    cluster.start()
    assert take(client, f"alone-{shard}", 10) == list(range(10))


def test_a_clients_purge_leaves_the_dead_letters_that_wait(cluster):
    leader = cluster.leader_of("to-small")
    client = cluster.others(leader)[0].connect()
    reject(client, "to-small", *range(3))
    client.send("to-small", "purged")
    assert Management(client).purge_queue("to-small").body == {"message_count": 1}
    leader.kill()
    assert take(client, "small", 3) == list(range(3))
    assert client.take_all("to-small") == []


def test_the_next_leader_goes_on_where_the_last_one_was_killed(cluster):
    leader = cluster.leader_of("to-small")
    client = cluster.others(leader)[0].connect()
    reject(client, "to-small", *range(6))
    receiver = client.receiver("small")
    before = [receiver.take(1)[0] for _ in range(3)]
    receiver.close()
    leader.kill()
    assert before + take(client, "small", 3) == list(range(6))


def test_the_management_link_works_on_any_pod_and_an_exclusive_queue_ends_with_its_pod(cluster):
    first, second = cluster.others(cluster.coordinator())
    here, there = Management(first.connect()), Management(second.connect())
    info = here.put_queue("orders", queue_type="quorum").body
    assert sorted(info["replicas"]) == [pod.name for pod in cluster]
    here.put_exchange("events", "topic")
    assert there.bind("events", "orders", "eu.*").status == 204
    here.connection.send(exchange_address("events", "eu.west"), 1, 2)
    assert there.purge_queue("orders").body == {"message_count": 2}

    here.put_queue("private", {"exclusive": True})
    assert there.delete_queue("private").status == 400
    first.kill()
    eventually(lambda: there.get_queue("private").status == 404, "the exclusive queue to end")
    assert there.delete_queue("orders").status == 200


def redrive_through(pod):
    return Cli(pod).start("redrive", "redrivable")


@pytest.mark.parametrize("killed", [None, "redrivable", "origin"])
def test_redrives_through_two_pods_at_once_repeat_nothing_even_if_a_leader_is_killed(cluster, killed):
    count, client = 6000, cluster.any_pod().connect()
    client.send("origin", *range(count))
    receiver = client.receiver("origin")
    receiver.flow(count)
    for _ in range(count):
        receiver.receive().reject()
    receiver.close()
    victim = cluster.leader_of(killed or "origin")
    survivor = cluster.others(victim)[0]
    survivor.queue("redrivable", messages=count)
    with redrive_through(victim) as first, redrive_through(survivor) as second:
        if killed:
            eventually(lambda: survivor.queue("redrivable")["messages"] < count, "the first letters to move")
            victim.kill()
        exits = [process.wait(3 * PATIENCE_SECONDS) for process in (first, second)]
    assert killed or exits == [0, 0]
    cluster.start()
    survivor.queue("redrivable", unacknowledged=0)
    Cli(survivor)("redrive", "redrivable")
    assert survivor.queue("redrivable")["messages"] == 0
    assert sorted(survivor.connect().take_all("origin")) == list(range(count))


def test_a_redrive_passes_over_a_target_without_a_leader_and_reserves_nothing_for_it(make_cluster):
    cluster = make_cluster(queue("lone", initialMemberCount=1), queue("sound")).start()
    holder = cluster.leader_of("lone")
    other = cluster.others(holder)[0]
    for name in ("lone", "sound"):
        reject(other.connect(), name, name)
    other.queue("#DEAD_MSG_QUEUE", messages=2)
    holder.terminate()
    other.queue("lone", leader="")
    assert "has no leader" in Cli(other)("redrive", "#DEAD_MSG_QUEUE", exits=INCOMPLETE).text
    other.queue("#DEAD_MSG_QUEUE", messages=1, unacknowledged=0)
    assert other.connect().take_all("sound") == ["sound"]
