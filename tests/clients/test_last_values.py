"""A new message replaces the waiting one of its key. A body such as `a2` is the second value of the key `a`."""

import pytest
from proton import Message

from support.dead_letters import reject
from support.keys import HOUR_MS, KINDS, Node, due_in
from support.links import bodies_of
from support.segments import at, run
from support.transactions import begin

BY_SYMBOL = {"property": "symbol"}
LONGEST_KEY_BYTES = 512


def values(*bodies, **fields):
    return [Message(body, properties={"symbol": body[0]}, durable=True, **fields) for body in bodies]


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def node(broker, name, kind):
    return Node(broker, name, kind, lastValue=BY_SYMBOL)


def test_a_new_value_goes_to_the_tail_and_the_old_one_is_counted(node):
    node.send(*values("a1", "b1", "a2"), "no key", "no key")
    node.send(*values("c1", "a3"))
    node.await_figures(messages=5, replaced=2)
    assert node.take_all() == ["b1", "no key", "no key", "c1", "a3"]


def test_a_delayed_value_is_replaced_too_and_none_becomes_a_dead_letter(broker, node):
    dead = Node(broker, f"{node.name}-dead")
    node.set(lastValue=BY_SYMBOL, deadLetter={"queue": dead.name})
    node.send(*values("a1", annotations=due_in(HOUR_MS)))
    node.await_figures(delayed=1)
    node.send(*values("a2"))
    node.await_figures(messages=1, delayed=0, deadLetters=0)
    assert (node.take_all(), dead.take_all()) == (["a2"], [])


@pytest.mark.parametrize("how", ["release", "drop"])
def test_a_value_that_a_consumer_holds_is_dropped_if_it_comes_back_after_a_newer_one(node, how):
    node.send(*values("a1", "b1"))
    consumer = node.consumer()
    held = consumer.drain()
    node.send(*values("a2"))
    node.await_figures(messages=3, unacknowledged=2)
    if how == "drop":
        consumer.connection.drop()
    else:
        for delivery in held:
            delivery.release()
    node.await_figures(messages=2, unacknowledged=0)
    assert node.take_all() == ["b1", "a2"]


def test_an_old_value_does_not_come_back_after_the_newer_one_was_consumed(node):
    node.send(*values("a1"))
    held = node.consumer().receive()
    node.send(*values("a2"))
    assert node.take_all() == ["a2"]
    node.await_figures(messages=1)
    held.release()
    node.await_figures(messages=0)


def test_a_full_queue_still_takes_a_replacement(broker, client, name):
    node = Node(broker, name, lastValue=BY_SYMBOL, limits={"maxMessages": 2})
    sender = client.sender(name)
    outcomes = [sender.post(message).outcome for message in values("a1", "b1", "c1", "a2")]
    assert (outcomes, node.take_all()) == (["accepted", "accepted", "rejected", "accepted"], ["b1", "a2"])


def test_a_key_that_is_too_long_is_rejected(client, node):
    sender = client.sender(node.target)
    longest, longer = (
        Message(size, properties={"symbol": "x" * size}) for size in (LONGEST_KEY_BYTES, LONGEST_KEY_BYTES + 1)
    )
    sender.send(longest)
    assert str(LONGEST_KEY_BYTES) in sender.post(longer).error.description
    assert node.take_all() == [LONGEST_KEY_BYTES]


def test_a_browser_that_stays_gets_the_present_values_and_then_every_update(broker, name):
    node = Node(broker, name, lastValue=BY_SYMBOL)
    node.send(*values("a1", "b1", "a2"))
    browser = node.consumer(distribution="copy")
    browser.flow(100)
    assert bodies_of([browser.receive(), browser.receive()]) == ["b1", "a2"]
    # Sent together, so that most are replaced in the entry that stores them.
    updates = [f"{key}{number}" for number in range(3, 23) for key in "ab"]
    node.send(*values(*updates))
    assert bodies_of([browser.receive() for _ in updates]) == updates
    assert node.take_all() == ["a22", "b22"]


def test_a_transaction_replaces_only_when_it_commits(client, node):
    sender = client.sender(node.target)
    sender.send(*values("a1", "b1"))
    for bodies, end in ((["a2"], "roll_back"), (["b2", "b3"], "commit")):
        transaction = begin(client)
        transaction.send(sender, *values(*bodies))
        getattr(transaction, end)()
    assert node.take_all() == ["a1", "b3"]


def test_a_repeat_replaces_nothing_and_a_replaced_message_frees_its_group(node):
    node.set(lastValue=BY_SYMBOL, deduplication={})
    node.send(*values("a1", id="1", group_id="g", annotations=due_in(HOUR_MS)), *values("b1", id="2", group_id="g"))
    assert node.take_all() == []
    node.send(*values("a2", id="3", group_id="g"), *values("a1", id="1"))
    assert node.take_all() == ["b1", "a2"]


def test_a_change_applies_to_later_messages_while_the_publisher_stays(client, node):
    node.set()
    sender = client.sender(node.target)
    sender.send(*values("a1"))
    node.set(lastValue=BY_SYMBOL)
    sender.send(*values("a2", "a3"))
    node.set()
    sender.send(*values("a4"))
    assert node.take_all() == ["a1", "a3", "a4"]


def test_dead_letters_replace_by_the_key_of_their_new_queue_and_redriven_messages_replace_nothing(broker, client, name):
    dead, target = (Node(broker, f"{name}-{role}", lastValue=BY_SYMBOL) for role in ("dead", "target"))
    Node(broker, name, deadLetter={"queue": dead.name})
    target.send(*values("a0", "c0"))
    reject(client, name, *values("a1", "b1", "a2"))
    dead.await_figures(messages=2, replaced=1)
    run("redrive", dead.name, "--to", target.name, *at(broker))
    assert target.take_all() == ["a0", "c0", "b1", "a2"]


def test_values_are_replaced_after_a_crash_and_after_a_restore(start_broker, tmp_path):
    broker = start_broker()
    nodes = [Node(broker, kind, kind, lastValue=BY_SYMBOL) for kind in KINDS]
    for node in nodes:
        node.send(*values("a1", "b1", "a2", "c1"))
    run("backup", tmp_path / "backup", *at(broker))
    broker.restart()
    restored = start_broker()
    run("restore", tmp_path / "backup", *at(restored))
    for node in nodes:
        for via in (broker, restored):
            node.send(*values("b2"), via=via)
            assert node.take_all(via=via) == ["a2", "c1", "b2"]


def test_values_are_replaced_and_browsed_through_other_pods_and_across_a_change_of_leader(cluster):
    nodes = [Node(cluster[0], kind, kind, lastValue=BY_SYMBOL) for kind in KINDS]
    leader = cluster.leader_of("queue")
    assert cluster.leader_of("subscription") == leader
    publishing, browsing = cluster.others(leader)
    for node in nodes:
        node.send(*values("a1", "b1", "a2"), via=publishing)
    browser = nodes[0].consumer(via=browsing, distribution="copy")
    browser.flow(100)
    assert bodies_of([browser.receive(), browser.receive()]) == ["b1", "a2"]
    nodes[0].send(*values("c1", "c2"), via=publishing)
    assert bodies_of([browser.receive(), browser.receive()]) == ["c1", "c2"]

    leader.kill()
    for node in nodes:
        node.send(*values("b2"), via=publishing)
    assert browser.receive().body == "b2"
    assert [node.take_all(via=browsing) for node in nodes] == [["a2", "c2", "b2"], ["a2", "b2"]]
