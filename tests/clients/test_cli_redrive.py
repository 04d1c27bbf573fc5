"""`moorline redrive`, and the commands on a cluster."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import proton
import pytest

from support.cli import INCOMPLETE, NOT_FOUND, UNREACHABLE, USAGE, Cli
from support.dead_letters import deaths, reject
from support.management import Management, exchange_address
from support.manifests import queue
from support.termini import DURABLE
from support.waiting import PATIENCE_SECONDS, eventually

TO_DEAD = {"deadLetter": {"queue": "dead"}}
DEFAULT = "#DEAD_MSG_QUEUE"
MANIFESTS = [
    queue("work", **TO_DEAD),
    queue("dead", shard=1, initialMemberCount=2),
    queue("lone", initialMemberCount=1),
    queue("brief", messageTTL="1ms", deadLetter={"queue": "expired"}),
    queue("expired"),
    queue("kept"),
]


def numbered(count):
    return [proton.Message(n, properties={"n": n}) for n in range(count)]


def skipped(report):
    return {(it["reason"], it["target"]): it["count"] for it in report["skipped"]}


def test_dead_letters_go_back_to_where_each_came_from_by_selector(start_broker):
    broker = start_broker(queue("a", **TO_DEAD), queue("b", **TO_DEAD), queue("dead"), queue("a", "other"))
    cli, client = Cli(broker), broker.connect()
    reject(client, "a", *numbered(6))
    reject(client, "b", *numbered(6))
    broker.queue("dead", messages=12)
    assert cli("redrive", "dead", "--dry-run").text == 'Would move 6 messages to "a".\nWould move 6 messages to "b".\n'
    assert cli.json("redrive", "dead", "--reason=expired")["moved"] == 0
    assert cli.json("redrive", "dead", "-s", "n >= 4")["moved"] == 4
    assert (client.take_all("a"), client.take_all("b")) == ([4, 5], [4, 5])
    assert cli.json("redrive", "dead", "--from=b", "--limit=3")["moved"] == 3
    assert (client.take_all("a"), client.take_all("b")) == ([], [0, 1, 2])
    assert broker.queue("dead")["messages"] == 5
    assert broker.queue("a", namespace="other")["messages"] == 0
    cli("redrive", "dead", "-s", "n >", exits=USAGE)
    cli("redrive", "dead", "--to=dead", exits=USAGE)
    cli("redrive", "dead", "--to-id", broker.queue("a", namespace="other")["id"], exits=NOT_FOUND)


def test_a_redriven_message_is_the_same_message_with_a_fresh_start(start_broker):
    broker = start_broker(queue("work", priorities=True, **TO_DEAD), queue("dead"))
    client = broker.connect()
    client.send("work", proton.Message("urgent", id="m1", priority=9, properties={"n": 1}))
    receiver = client.receiver("work")
    original = receiver.receive()
    original.reject()
    client.send("work", "usual")
    broker.queue("dead", messages=1)
    Cli(broker)("redrive", "dead")
    again = receiver.receive()
    assert again.encoded.endswith(original.encoded[original.encoded.index(b"\x00\x53\x73") :])
    message = again.message
    assert (message.delivery_count, message.first_acquirer, message.annotations["x-opt-redrive-count"]) == (0, False, 1)
    assert "x-opt-deaths" not in message.annotations


def test_a_subscription_gets_its_own_back_though_others_have_its_name(start_broker):
    broker = start_broker(queue("audit"))
    receivers = [
        broker.connect(container=owner, desired=["sole-connection-for-container"]).receiver(
            "topic://news", name="audit", **DURABLE
        )
        for owner in ("one", "two")
    ]
    broker.connect().send("topic://news", "story")
    receivers[0].take(1)
    receivers[1].receive().reject()
    broker.queue(DEFAULT, messages=1)
    Cli(broker)("redrive", DEFAULT)
    assert [receiver.take_all() for receiver in receivers] == [[], ["story"]]
    assert broker.queue("audit", kind="queue")["messages"] == 0


def test_a_message_gets_back_the_exchange_and_key_that_it_came_by(start_broker):
    broker = start_broker(queue("dead"))
    client = broker.connect()
    management = Management(client)
    management.put_exchange("in")
    management.put_queue("work", dead_letter_exchange="", dead_letter_routing_key="dead")
    management.bind("in", "work", "key")
    client.send(exchange_address("in", "key"), "m")
    receiver = client.receiver("work")
    receiver.receive().reject()
    broker.queue("dead", messages=1)
    Cli(broker)("redrive", "dead")
    annotations = receiver.receive().message.annotations
    assert (annotations["x-exchange"], annotations["x-routing-key"]) == ("in", "key")


@pytest.mark.parametrize("placement", [{}, {"initialMemberCount": 1}], ids=["one group", "two groups"])
def test_what_cannot_move_stays_untouched(start_broker, placement):
    sources = ["small", "ring", "paused", "gone", "narrow"]
    dead = queue("dead", deliveryLimit=0, accessType="Exclusive", **placement)
    broker = start_broker(dead, *(queue(name, **TO_DEAD) for name in sources))
    assert (broker.queue("dead")["group"] != broker.queue("small")["group"]) == bool(placement)
    cli, client = Cli(broker), broker.connect()
    client.send("dead", "held", "never died")
    client.receiver("dead").receive()
    for name in sources:
        reject(client, name, *range(5))
    broker.queue("dead", messages=27, unacknowledged=1)
    broker.apply(
        dead,
        queue("small", limits={"maxMessages": 2}),
        queue("ring", limits={"maxMessages": 3, "overflow": "DropOldest"}),
        queue("paused", paused={"ingress": True}),
        queue("narrow", limits={"maxMessageBytes": 10}),
    )
    for _ in range(2):
        assert skipped(cli.json("redrive", "dead", exits=INCOMPLETE)) == {
            ("unacknowledged", None): 1,
            ("notADeadLetter", None): 1,
            ("targetFull", "small"): 3,
            ("targetFull", "ring"): 2,
            ("targetPaused", "paused"): 5,
            ("targetMissing", "gone"): 5,
            ("tooLarge", "narrow"): 5,
        }
    assert (client.take_all("small"), client.take_all("ring")) == ([0, 1], [0, 1, 2])
    assert [it["deliveryCount"] for it in cli.json("peek", "dead", "-c99")["messages"]] == [0] * 22
    assert 'Left 5 messages: "gone" is gone' in cli("redrive", "dead", "--from=gone", exits=INCOMPLETE).text
    assert cli.json("redrive", "dead", "--from=gone", "--to=ring", "-c3")["moved"] == 3


def test_messages_that_die_again_at_once_are_moved_once_and_never_dropped_as_a_loop(start_broker):
    expiring = {"messageTTL": "1ms"}
    first = queue("first", deadLetter={"queue": "second"}, **expiring)
    broker = start_broker(first, queue("second", **TO_DEAD, **expiring), queue("dead"))
    cli = Cli(broker)
    cli("send", "first", "m", "-c2500")
    for flags in ([], ["--to=first"]):
        broker.queue("dead", messages=2500)
        assert cli.json("redrive", "dead", *flags)["moved"] == 2500
    broker.queue("dead", messages=2500)
    message = broker.connect().receiver("dead").receive().message
    assert deaths(message) == [("second", "expired", 1), ("first", "expired", 1)]
    assert message.annotations["x-opt-redrive-count"] == 2


def bury(broker, count):
    """Sends distinct messages to `work`, and waits until they have expired there."""
    Cli(broker)("send", "work", "--lines", stdin=b"".join(b"%d\n" % n for n in range(count)))
    broker.queue("dead", messages=count)


@pytest.mark.parametrize("placement", [{}, {"initialMemberCount": 1}], ids=["one group", "two groups"])
def test_a_kill_in_the_middle_loses_nothing(start_broker, placement):
    dead, count = queue("dead", **placement), 2500
    broker = start_broker(queue("work", messageTTL="1ms", **TO_DEAD), dead)
    bury(broker, count)
    broker.apply(queue("work", **TO_DEAD), dead)
    cli, path = Cli(broker), f"/api/v1/queues/{broker.queue('work')['id']}"
    with cli.start("redrive", "dead") as process:
        while not broker.get(path)["messages"]:
            assert process.poll() in (None, 0)
        broker.kill()
        assert process.wait(PATIENCE_SECONDS) in (UNREACHABLE, 0)
    broker.start()
    cli("redrive", "dead")
    assert broker.queue("dead")["messages"] == 0
    copies = Counter(map(int, cli("receive", "work", "-c", broker.queue("work")["messages"]).out.split()))
    assert list(copies) == list(range(count))
    assert sum(copies.values()) - count <= (1024 if placement else 0)


def test_redrives_through_every_pod_at_once_move_each_letter_once(make_cluster):
    cluster = make_cluster(queue("work", messageTTL="1ms", **TO_DEAD), queue("dead")).start()
    bury(cluster[0], 1500)
    cluster.apply(queue("work", **TO_DEAD), queue("dead"))
    with ThreadPoolExecutor() as threads:
        assert sum(threads.map(lambda pod: Cli(pod).json("redrive", "dead")["moved"], cluster)) == 1500
    assert (cluster[1].queue("work")["messages"], cluster[1].queue("dead")["messages"]) == (1500, 0)


def test_every_pod_can_peek_redrive_and_follow_a_consumer(cluster):
    client = cluster[2].connect()
    for pod in cluster:
        reject(client, "work", pod.name)
        pod.queue("dead", messages=1)
        cli = Cli(pod)
        assert [it["body"] for it in cli.json("peek", "dead")["messages"]] == [pod.name]
        cli("redrive", "dead")
        receiver = client.receiver("work")
        delivery = receiver.receive()
        (consumer,) = cli.json("describe", "queue", "work")["receivers"]
        assert (delivery.body, consumer["pod"], consumer["unacknowledged"]) == (pod.name, "moorline-2", 1)
        assert cli.json("describe", "connection", consumer["connection"])["containerId"] == client.container
        delivery.accept()
        receiver.close()


def test_a_redrive_by_selector_through_a_follower_outlives_the_leader(cluster):
    leader, count = cluster.leader_of("expired"), 2500
    follower = cluster.others(leader)[0]
    cli, path = Cli(follower), f"/api/v1/queues/{follower.queue('kept')['id']}"
    cli("send", "brief", "left", "-pregion=US", "-c10")
    cli("send", "brief", "--lines", "-pregion=EU", stdin=b"".join(b"%d\n" % n for n in range(count)))
    follower.queue("expired", messages=count + 10)
    redrive = ["redrive", "expired", "--to=kept", "--selector=region = 'EU'"]
    with cli.start(*redrive) as process:
        while not follower.get(path)["messages"]:
            assert process.poll() in (None, 0)
        leader.kill()
        assert process.wait(PATIENCE_SECONDS) in (UNREACHABLE, 0)
    cluster.coordinator()
    cluster.leader_of("expired")
    cli(*redrive)
    assert [it["body"] for it in cli.json("peek", "expired")["messages"]] == ["left"] * 10
    assert [int(it["body"]) for it in cli.json("peek", "kept", "-c9999")["messages"]] == list(range(count))


def test_a_lost_pod_shows_among_the_members_and_in_its_queue(cluster):
    home = cluster.leader_of("lone")
    cli = Cli(cluster.others(home)[0])
    home.kill()
    cluster.coordinator()
    eventually(lambda: not cli.json("describe", "member", home.name)["reachable"], "the pod to be missed")
    assert [row.split()[0] for row in cli("list", "members").text.splitlines() if "unreachable" in row] == [home.name]
    assert [it["cause"] for it in cli.json("describe", "queue", "lone")["findings"]] == ["noLeader"]
