"""A message is stored once, however often its id is published within the window."""

import os
import uuid

import pytest
from proton import Message, ulong

from support.dead_letters import reject
from support.keys import KINDS, Node
from support.manifests import ANYTHING, profile, queue
from support.overload import MIB, peak_of
from support.segments import at, run
from support.transactions import begin
from support.waiting import eventually

LONGEST_ID_BYTES = 512


def with_id(id_, body=None):
    return Message(id_ if body is None else body, id=id_, durable=True)


def with_properties(body, id_=None, **properties):
    return Message(body, id=id_, properties=properties, durable=True)


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def node(broker, name, kind):
    return Node(broker, name, kind, deduplication={})


def test_a_repeat_is_accepted_and_counted_and_not_stored(node):
    node.send(with_id("a"), with_id("a", "in the same batch"), with_id("b"), "no id", "no id")
    node.send(with_id("a", "from another connection"))
    node.await_figures(messages=4, duplicates=2, rememberedIds=2)
    assert node.take_all() == ["a", "b", "no id", "no id"]


def test_an_id_is_remembered_after_its_message_is_consumed_or_purged(node):
    node.send(with_id("consumed"))
    assert node.take_all() == ["consumed"]
    node.send(with_id("purged"))
    node.purge()
    node.send(with_id("consumed"), with_id("purged"), with_id("new"))
    assert node.take_all() == ["new"]


def test_message_ids_are_compared_by_type_and_value(node):
    one = uuid.UUID(int=1)
    ids = ["1", "01", b"1", ulong(1), one, str(one), one.bytes, "order-7", "order-07", "Order-7"]
    node.send(*(with_id(id_, number) for number, id_ in enumerate(ids * 2)))
    assert node.take_all() == list(range(len(ids)))


def test_with_no_setting_only_the_artemis_property_counts(node):
    node.set()
    node.send(with_id("a", 1), with_id("a", 2), *(with_properties(body, _AMQ_DUPL_ID="a") for body in (3, 4)))
    assert node.take_all() == [1, 2, 3]


def test_the_named_property_comes_before_the_artemis_property_and_that_before_the_message_id(node):
    node.set(deduplication={"property": "order"})
    node.send(
        with_properties("named", "m1", order="o1", _AMQ_DUPL_ID="d1"),
        with_properties("named again", "m2", order="o1", _AMQ_DUPL_ID="d2"),
        with_properties("Artemis", "m1", _AMQ_DUPL_ID="d1"),
        with_properties("Artemis again", "m3", _AMQ_DUPL_ID="d1"),
        with_id("m1", "message-id"),
        with_id("m1", "message-id again"),
    )
    assert node.take_all() == ["named", "Artemis", "message-id"]


def test_an_id_is_forgotten_when_its_window_has_passed(node):
    node.set(deduplication={"windowMs": 1000})
    node.send(with_id("a", 1), with_id("a", 2))
    node.await_figures(duplicates=1, rememberedIds=0)
    node.send(with_id("a", 3))
    assert node.take_all() == [1, 3]


def test_each_subscriber_has_a_window_of_its_own(broker, name):
    early = Node(broker, name, "subscription", deduplication={})
    early.send(with_id("a", 1))
    specs = {f"{name}-late": {"deduplication": {}}, f"{name}-plain": {}}
    broker.apply(*(queue(key, subscriptions=[{"topic": name}], **spec) for key, spec in specs.items()))
    early.send(with_id("a", 2), with_id("a", 3))
    assert [early.take_all(), *map(broker.connect().take_all, specs)] == [[1], [2], [2, 3]]


def test_a_refused_message_leaves_no_id_and_a_full_queue_accepts_a_repeat(broker, client, name):
    node = Node(broker, name, deduplication={}, limits={"maxMessages": 1})
    sender = client.sender(name)
    assert [sender.post(with_id(id_)).outcome for id_ in "abab"] == ["accepted", "rejected"] * 2
    assert node.take_all() == ["a"]
    node.await_figures(messages=0)
    sender.send(with_id("b"))
    assert node.take_all() == ["b"]


def test_an_id_that_is_too_long_is_rejected(client, node):
    sender = client.sender(node.target)
    sender.send(with_id("x" * LONGEST_ID_BYTES, "longest"))
    assert str(LONGEST_ID_BYTES) in sender.post(with_id("y" * (LONGEST_ID_BYTES + 1))).error.description
    assert node.take_all() == ["longest"]


def test_a_transaction_leaves_out_its_repeats_and_a_rollback_leaves_no_id(client, node):
    sender = client.sender(node.target)
    sender.send(with_id("a"))
    rolled_back = begin(client)
    rolled_back.send(sender, with_id("b", "rolled back"))
    rolled_back.roll_back()
    committed = begin(client)
    committed.send(sender, with_id("a", "repeat"), with_id("b"), with_id("b", "repeat"), with_id("c"))
    committed.commit()
    sender.send(with_id("c", "repeat"))
    assert node.take_all() == ["a", "b", "c"]


def test_dead_letters_and_redrives_are_not_checked(broker, client, name):
    dead = Node(broker, f"{name}-dead", deduplication={})
    source = Node(broker, name, deduplication={}, deadLetter={"queue": dead.name})
    dead.send(with_id("a", "published"))
    assert dead.take_all() == ["published"]
    reject(client, name, with_id("a"), with_properties("b", _AMQ_DUPL_ID="b"))
    dead.await_figures(messages=2)
    run("redrive", dead.name, *at(broker))
    assert source.take_all() == ["a", "b"]


def test_a_change_applies_to_later_messages_while_the_publisher_stays(client, node):
    node.set()
    sender = client.sender(node.target)
    sender.send(with_id("a", 1))
    node.set(deduplication={})
    sender.send(with_id("a", 2), with_id("a", "repeat"))
    node.set(deduplication={"property": "order"})
    sender.send(with_properties(3, "a", order="o"), with_properties("repeat", "b", order="o"))
    node.set()
    sender.send(with_id("a", 4))
    assert node.take_all() == [1, 2, 3, 4]


def test_the_window_holds_across_a_crash_and_is_not_in_a_backup(start_broker, tmp_path):
    broker = start_broker()
    nodes = [Node(broker, kind, kind, deduplication={}) for kind in KINDS]
    for node in nodes:
        node.send(with_id("consumed"))
        assert node.take_all() == ["consumed"]
        node.send(with_id("waiting"))
        node.await_figures(messages=1)
    run("backup", tmp_path / "backup", *at(broker))
    broker.restart()
    restored = start_broker()
    run("restore", tmp_path / "backup", *at(restored))
    for node in nodes:
        node.send(with_id("consumed"), with_id("waiting", "repeat"), with_id("new"))
        assert node.take_all() == ["waiting", "new"]
        node.send(with_id("consumed"), with_id("consumed", "repeat"), via=restored)
        assert node.take_all(via=restored) == ["waiting", "consumed"]


def numbered(number):
    return with_id(f"order-{number}", number)


@pytest.mark.parametrize(("kind", "lost"), [("queue", "leader"), ("subscription", "follower")])
def test_a_publisher_that_loses_its_pod_and_resends_what_was_unconfirmed_stores_nothing_twice(
    cluster, name, kind, lost
):
    confirmed, window, total = 600, 400, 1500
    node = Node(cluster[0], name, kind, deduplication={})
    leader = cluster.leader_of(name)
    node.broker, follower = cluster.others(leader)
    doomed = leader if lost == "leader" else follower
    sender = doomed.connect().sender(node.target)
    sender.send(*map(numbered, range(confirmed)))
    # From here it reads no confirm. The first half of its window is stored, and the second is under way at the kill.
    for number in range(confirmed, confirmed + window):
        sender.post(numbered(number))
        sender.connection.flush()
        if number == confirmed + window // 2:
            node.await_figures(messages=number + 1)
    doomed.kill()

    node.send(*map(numbered, range(confirmed, total)))
    assert node.take_all() == list(range(total))
    assert node.await_figures(messages=0, rememberedIds=total)["duplicates"] > window // 2


def test_a_full_window_holds_its_publisher_back_and_forgets_nothing_while_another_tenant_goes_on(start_broker):
    rights = {"publish": ANYTHING, "consume": ANYTHING}
    # The queue keeps one message, so that it is the ids which take the memory.
    ring = queue(
        "orders", "greedy", deduplication={"window": "1h"}, limits={"maxMessages": 1, "overflow": "DropOldest"}
    )
    tenants = [*profile("app", "greedy", **rights), *profile("app", "modest", **rights)]
    broker = start_broker(*tenants, ring, queue("jobs", "modest"), args=["--memory-limit", "128Mi"])
    sender, accepted = broker.connect("app@greedy").sender("orders"), 0

    def is_short():
        return broker.metric("moorline_memory_low")

    def is_held_back():
        nonlocal accepted
        sender.wait(lambda: sender.link.credit or is_short(), "credit")
        ids = [os.urandom(LONGEST_ID_BYTES) for _ in range(min(sender.link.credit, 1000))]
        outcomes = [sent.outcome for sent in [sender.post(with_id(id_, "")) for id_ in ids]]
        accepted += outcomes.count("accepted")
        return "accepted" not in outcomes

    while not is_held_back():
        assert accepted * LONGEST_ID_BYTES < 64 * MIB, "the window has no bound"
    broker.queue("orders", rememberedIds=accepted)
    alarms = eventually(lambda: broker.get("/api/v1/alarms"), "an alarm")
    assert [(alarm["reason"], alarm["namespace"]) for alarm in alarms] == [("MemoryLow", "greedy")]
    modest = broker.connect("app@modest")
    modest.send("jobs", *range(100))
    assert modest.take_all("jobs") == list(range(100))
    assert peak_of(broker) < 128 * MIB
