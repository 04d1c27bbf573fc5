"""A volume that publishers fill."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from threading import Barrier

import pytest

from support import traffic091
from support.manifests import ANYTHING, profile, queue, topic
from support.overload import small_volume
from support.transactions import Coordinator, Failed
from support.waiting import PATIENCE_SECONDS, eventually

MEGABYTE = 1 << 20


@pytest.fixture
def cramped_broker(make_broker):
    broker = make_broker(queue("orders"))
    with small_volume(broker.data_dir):
        yield broker


def test_publishers_cannot_fill_the_disk_so_far_that_it_cannot_be_drained(cramped_broker):
    broker = cramped_broker.start()
    senders = [broker.connect().sender("orders") for _ in range(8)]

    def flood(sender):
        sent = [sender.post(bytes(6 * MEGABYTE)) for _ in range(3)]
        return [each.outcome if each.outcome == "accepted" else each.error.description for each in sent]

    with ThreadPoolExecutor(len(senders)) as pool:
        outcomes = [outcome for flooded in pool.map(flood, senders) for outcome in flooded]
    accepted = outcomes.count("accepted")
    assert 0 < accepted < len(outcomes)
    assert all(outcome == "accepted" or "disk is nearly full" in outcome for outcome in outcomes)

    client = broker.connect()
    assert len(client.take_all("orders")) == accepted
    eventually(lambda: broker.disk_bytes() < 8 * MEGABYTE, "the space to come back")
    eventually(lambda: senders[0].post(bytes(6 * MEGABYTE)).outcome == "accepted", "publishing to resume")


@pytest.fixture
def cramped_cluster(make_cluster):
    rights = {"publish": ANYTHING, "consume": ANYTHING}
    queues = [queue("backlog", "greedy"), queue("moved", "greedy"), queue("orders", "modest")]
    cluster = make_cluster(*profile("app", "greedy", **rights), *profile("app", "modest", **rights), *queues)
    with ExitStack() as stack:
        for pod in cluster:
            stack.enter_context(small_volume(pod.data_dir))
        yield cluster.start()
        # A pod that lost its volume while it ran would stop with an error.
        cluster.check()
        for pod in cluster:
            pod.kill()


def fill(sender, window):
    outcomes = {"accepted"}
    while outcomes == {"accepted"}:
        posted = [sender.post(bytes(MEGABYTE // 4)) for _ in range(window)]
        outcomes = {sent.outcome for sent in posted}


def test_a_tenant_that_fills_three_disks_and_moves_its_backlog_leaves_room_for_another(cramped_cluster):
    senders = [pod.connect("app@greedy").sender("backlog") for pod in cramped_cluster]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda sender: fill(sender, window=16), senders))
    fill(senders[0], window=1)
    worker, modest = cramped_cluster[0].connect("app@greedy"), cramped_cluster[1].connect("app@modest")
    coordinator, source, target = Coordinator(worker), worker.receiver("backlog"), worker.sender("moved")
    orders, shipping, moves = modest.sender("orders"), modest.receiver("orders"), []

    def move_one():
        orders.send(bytes(1000))
        shipping.take(1)
        transaction, delivery = coordinator.begin(), source.receive()
        transaction.settle(delivery)
        transaction.send(target, delivery.body)
        try:
            transaction.commit()
        except Failed as failure:
            if "try again" not in failure.description:
                raise
            return False
        return True

    # That is more than the room that is left, so what the moves replace has to be freed.
    while len(moves) < 12:
        moves.append(eventually(move_one, "a move to commit"))
    cramped_cluster[0].queue("moved", messages=len(moves))


@pytest.fixture
def cramped_holder(make_cluster):
    """The one pod that has the queues, on a small volume, and a pod that has no copy of them."""
    rights, alone = {"publish": ANYTHING, "consume": ANYTHING}, {"initialMemberCount": 1, "shard": 0}
    queues = [queue("backlog", "greedy", **alone), queue("orders", "modest", **alone)]
    queues += [queue("jobs", "greedy", **alone), topic("news", "greedy", topic="news", allowedNamespaces=["reader"])]
    queues += [queue("inbox", "reader", subscriptions=[{"topic": "news", "namespace": "greedy"}], **alone)]
    cluster = make_cluster(*profile("app", "greedy", **rights), *profile("app", "modest", **rights), *queues)
    with ExitStack() as stack:
        for pod in cluster:
            stack.enter_context(small_volume(pod.data_dir))
        holder = cluster.start().leader_of("backlog")
        yield holder, cluster.others(holder)[0]
        cluster.check()
        for pod in cluster:
            pod.kill()


def publish_until_refused(client, attached):
    sender, accepted = client.sender("backlog"), 0
    attached.wait()
    while True:
        refusals = [sent for sent in [sender.post(bytes(MEGABYTE)) for _ in range(4)] if sent.outcome != "accepted"]
        accepted += 4 - len(refusals)
        if refusals:
            return accepted, refusals[0].error.description


def commit_until_refused(client, attached, jobs=None):
    sender, coordinator, accepted = client.sender("backlog"), Coordinator(client), 0
    attached.wait()
    while True:
        transaction = coordinator.begin()
        if jobs:
            transaction.settle(jobs.receive())
        transaction.send(sender, bytes(MEGABYTE))
        try:
            transaction.commit()
        except Failed as failure:
            return accepted, failure.description
        accepted += 1


def work_until_refused(client, attached):
    client.send("jobs", *range(64))
    return commit_until_refused(client, attached, client.receiver("jobs"))


@pytest.mark.parametrize("send_until_refused", [publish_until_refused, commit_until_refused, work_until_refused])
def test_a_tenant_cannot_overfill_a_disk_through_a_pod_without_a_copy(cramped_holder, send_until_refused):
    holder, other = cramped_holder
    clients = [other.connect("app@greedy") for _ in range(6)]
    # A link that attaches once the disk is low gets no credit.
    attached = Barrier(len(clients), timeout=PATIENCE_SECONDS)
    with ThreadPoolExecutor(len(clients)) as pool:
        results = list(pool.map(lambda client: send_until_refused(client, attached), clients))
    assert all("disk is nearly full" in cause for _, cause in results)
    eventually(lambda: other.connect("app@modest").sender("orders").post(b"served").outcome == "accepted", "room")
    holder.queue("backlog", messages=sum(accepted for accepted, _ in results))


@pytest.mark.parametrize("is_transacted", [False, True])
def test_a_subscriber_on_a_full_disk_misses_what_another_tenant_publishes_and_is_told(cramped_holder, is_transacted):
    holder, other = cramped_holder

    def publish(client):
        sender, coordinator = client.sender("topic://news"), Coordinator(client)
        for _ in range(10):
            if is_transacted:
                transaction = coordinator.begin()
                transaction.send(sender, *[bytes(MEGABYTE)] * 4)
                transaction.commit()
            else:
                sender.send(*[bytes(MEGABYTE)] * 4)

    with ThreadPoolExecutor() as pool:
        list(pool.map(publish, [other.connect("app@greedy") for _ in range(3)]))
    eventually(lambda: other.connect("app@modest").sender("orders").post(b"served").outcome == "accepted", "room")
    missed = other.metric("moorline_messages_missed_total")
    holder.queue("inbox", messages=120 - missed)


def fill_until_blocked(publisher):
    while not publisher.is_blocked:
        publisher.send()
        publisher.wait(lambda: publisher.is_blocked or not publisher.unconfirmed)


def test_a_0_9_1_publisher_is_blocked_until_the_disk_is_drained_and_loses_nothing(cramped_broker):
    broker = cramped_broker.start()
    with traffic091.publishing(broker, "orders", MEGABYTE // 4) as publisher:
        fill_until_blocked(publisher)
        assert publisher.sent > 100
        with traffic091.consuming(broker, "orders") as consumer:
            assert consumer.take(publisher.sent) == list(range(publisher.sent))
            publisher.wait(lambda: not publisher.is_blocked)
            publisher.send()
            publisher.await_confirms()
            assert consumer.take(1) == [publisher.sent - 1]
    broker.queue("orders", messages=0)


def test_a_0_9_1_tenant_is_blocked_through_a_pod_without_a_copy_and_another_is_not(cramped_holder):
    holder, other = cramped_holder
    with traffic091.publishing(other, "backlog", MEGABYTE // 4, "app@greedy") as greedy:
        # The holder refuses what is on its way before the other pod hears that the disk is full.
        greedy.allows_nacks = True
        fill_until_blocked(greedy)
        with traffic091.publishing(other, "orders", 1000, "app@modest") as modest:
            modest.send(10)
            modest.await_confirms()
        holder.queue("orders", messages=10)
        with traffic091.consuming(other, "backlog", "app@greedy") as consumer:
            numbers = consumer.take(len(greedy.confirmed))
            greedy.wait(lambda: not greedy.is_blocked and not greedy.unconfirmed)
            assert numbers + consumer.take(len(greedy.confirmed) - len(numbers)) == greedy.confirmed
            holder.queue("backlog", messages=0)
