"""Each queue's metrics and totals, and which queues get labels. tests/monitoring puts them through Prometheus."""

import subprocess
import time

import pytest
from proton import Message, symbol

from support.manifests import ANYTHING, CREATE_ALL, endpoint, profile, queue, topic
from support.metrics import scrape
from support.termini import DURABLE
from support.waiting import eventually

RIGHTS = {"publish": ANYTHING, "consume": ANYTHING, "create": CREATE_ALL | {"onPublish": True}}
MANIFESTS = [
    *profile("anyone", password=None, **RIGHTS),
    *profile("tenant", "shop", **RIGHTS),
    queue("work", deadLetter={"queue": "failed"}),
    queue("failed"),
    queue("stuck", deadLetter={"queue": "missing"}),
    endpoint("twin", topic="news"),
]
NOTHING = {"stored": 0, "acknowledged": 0, "redelivered": 0, "deadLettered": 0}
LAG = "moorline_replica_lag_entries"


def unlabelled(metrics, reason):
    return [metrics.value(f"moorline_unlabelled_{what}", reason=reason) for what in ("queues", "messages")]


def test_a_queue_reports_what_it_holds_and_what_became_of_the_rest(broker, client):
    in_an_hour = {symbol("x-opt-delivery-time"): int(time.time() + 3600) * 1000}
    client.send("work", *range(15), Message("later", annotations=in_an_hour))
    receiver = client.receiver("work")
    client.receiver("work", distribution="copy")
    receiver.flow(10)
    held = [receiver.receive() for _ in range(10)]
    for settle, count in (("accept", 3), ("reject", 1), ("release", 2)):
        for _ in range(count):
            getattr(held.pop(), settle)()
    client.flush()

    totals = {"stored": 16, "acknowledged": 3, "redelivered": 2, "deadLettered": 1}
    listed = broker.queue("work", totals=totals, unacknowledged=4, deadLetters=0)
    broker.queue("failed", totals=NOTHING | {"stored": 1})
    found = scrape(broker).of_queue(namespace="default", queue="work", kind="queue")
    del found["oldest_message_age_seconds"]
    assert found == {
        "messages_ready": 7,
        "messages_unacknowledged": 4,
        "messages_delayed": 1,
        "bytes": listed["bytes"],
        "consumers": 1,
        "dead_letters_waiting": 0,
        "messages_stored_total": 16,
        "messages_acknowledged_total": 3,
        "messages_redelivered_total": 2,
        "messages_dead_lettered_total": 1,
        "messages_discarded_total": 0,
    }


def test_the_oldest_message_ages_until_it_is_purged(broker, client, name):
    client.send(name, "old")
    eventually(lambda: scrape(broker).of_queue(queue=name)["oldest_message_age_seconds"] >= 1, "the message to age")
    broker.http("DELETE", f"/api/v1/queues/{broker.queue(name)['id']}/messages")
    found = scrape(broker).of_queue(queue=name)
    assert (found["oldest_message_age_seconds"], found["messages_discarded_total"]) == (0, 1)


def test_dead_letters_without_a_target_show_as_waiting(broker, client):
    client.send("stuck", "poison")
    receiver = client.receiver("stuck")
    receiver.receive().reject()
    receiver.close()
    broker.queue("stuck", deadLetters=1)
    metrics = scrape(broker)
    assert metrics.of_queue(queue="stuck")["dead_letters_waiting"] == 1
    assert metrics.value("moorline_dead_letters_waiting") >= 1


def test_queues_and_subscriptions_of_one_name_are_told_apart(broker, client):
    client.send("twin", 1, 2)
    broker.connect("tenant@shop").send("twin", 1, 2, 3)
    broker.connect(container="billing").receiver("bills", name="private", capabilities=["topic"], **DURABLE)
    client.send("topic://news", 1)
    metrics = scrape(broker)
    twins = [("default", "subscription"), ("default", "queue"), ("shop", "queue")]
    ready = [metrics.of_queue(queue="twin", namespace=namespace, kind=kind) for namespace, kind in twins]
    assert [found["messages_ready"] for found in ready] == [1, 2, 3]
    assert metrics.of_queue(queue="private", kind="subscription", client_id="billing")["consumers"] == 1


def test_one_message_counts_for_each_queue_that_takes_it(start_broker):
    wide, narrow = (queue(name, subscriptions=[{"topic": to}]) for name, to in (("wide", "a/>"), ("narrow", "a/1")))
    broker = start_broker(wide, narrow)
    sender = broker.connect().sender()
    sender.send(*[Message(n, address=f"topic://a/{n % 2}") for n in range(10)])
    assert [broker.queue(name)["totals"]["stored"] for name in ("wide", "narrow")] == [10, 5]


def test_syncs_and_commits_are_timed(broker, client, name):
    before = scrape(broker)
    client.send(name, "one")

    def has_grown(histogram):
        after = scrape(broker)
        return all(
            after.value(f"{histogram}_{part}") > before.value(f"{histogram}_{part}") for part in ("count", "sum")
        )

    for histogram in ("moorline_log_sync_duration_seconds", "moorline_commit_duration_seconds"):
        eventually(lambda histogram=histogram: has_grown(histogram), f"{histogram} to grow")


def test_temporary_nodes_are_counted_and_get_no_labels(start_broker):
    broker = start_broker(topic("news"))
    client = broker.connect()
    client.send(client.receiver(None, dynamic=True).address, 1, 2)
    client.receiver("news")
    client.send("news", 3)
    metrics = scrape(broker)
    assert (metrics.queues(), unlabelled(metrics, "temporary"), unlabelled(metrics, "limit")) == ([], [2, 3], [0, 0])


def test_beyond_the_limit_backlogs_get_the_labels_and_keep_them(start_broker):
    # More than a scrape reads under one lock.
    broker = start_broker(*[queue(f"q{n:03}") for n in range(300)], args=["--max-labelled-queues", "2"])
    client = broker.connect()
    idle = scrape(broker)
    assert (len(idle.queues()), unlabelled(idle, "limit")) == (2, [298, 0])

    def after_sending(**counts):
        for name, count in counts.items():
            client.send(name, *range(count))
        metrics = scrape(broker)
        return metrics.queues(), unlabelled(metrics, "limit")

    assert after_sending(q298=4, q299=16) == (["q298", "q299"], [298, 0])
    assert after_sending(q100=8) == (["q298", "q299"], [298, 8])
    assert after_sending(q100=8) == (["q100", "q299"], [298, 4])
    for name in ("q298", "q100"):
        client.take_all(name)
        broker.queue(name, messages=0)
    assert after_sending() == (["q100", "q299"], [298, 0])


def test_a_limit_of_zero_shows_no_names(start_broker):
    broker = start_broker(queue("secret", "private"), args=["--max-labelled-queues=0"])
    metrics = scrape(broker)
    assert "secret" not in metrics.text
    assert "private" not in metrics.text
    assert unlabelled(metrics, "limit") == [1, 0]


@pytest.mark.parametrize("limit", ["10001", "-1", "many"])
def test_a_limit_that_cannot_be_is_refused(make_broker, limit):
    command = make_broker(args=[f"--max-labelled-queues={limit}"]).command()
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert ended.returncode == 2
    assert "--max-labelled-queues" in ended.stderr


def test_only_the_leader_reports_a_queue_and_how_far_its_replicas_lag(make_cluster):
    cluster = make_cluster(queue("orders")).start()
    leader = cluster.leader_of("orders")
    follower, _ = cluster.others(leader)
    client = follower.connect()
    client.send("orders", 1, 2, 3)
    client.receiver("orders")
    for pod in cluster:
        pod.queue("orders", totals=NOTHING | {"stored": 3})

    def reports(pods, metric):
        return [value for pod in pods for value in scrape(pod).values(f"moorline_queue_{metric}", queue="orders")]

    eventually(lambda: reports(cluster, "consumers") == [1], "one report, with the follower's consumer")
    assert reports(cluster, "messages_ready") == [3]

    def lag():
        return [n for pod in cluster if pod.ready for n in scrape(pod).values(LAG, replica=leader.name)]

    leader.kill()
    client.send("orders", 4)
    eventually(lambda: reports(cluster.others(leader), "messages_ready") == [4], "the new leader's report")
    eventually(lambda: sum(lag()) > 0, "the dead pod to lag")
    cluster.start()
    eventually(lambda: reports(cluster, "messages_ready") == [4], "one report again")

    def has_caught_up():
        follower_lags = [n for pod in cluster for n in scrape(pod).values(LAG, replica=follower.name)]
        return set(lag() + follower_lags) == {0}

    eventually(has_caught_up, "the lag to end")
