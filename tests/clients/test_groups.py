"""Order by key among competing consumers. A body such as `a2` is the second message of the key `a`."""

import pytest
from proton import Message

from support.dead_letters import reject
from support.keys import KINDS, RETRY_IN_AN_HOUR, Node, due_in
from support.links import accept_all, bodies_of
from support.segments import at, run
from support.termini import selector
from support.transactions import begin

LAST_OF_GROUP = {
    "fields": {"group_id": "a", "group_sequence": 0xFFFFFFFF},
    "properties": {"properties": {"JMSXGroupID": "a", "JMSXGroupSeq": -1}},
}
BY_CUSTOMER = {"property": "customer"}


def keyed(*bodies, **fields):
    return [Message(body, group_id=body[0], durable=True, **fields) for body in bodies]


def by_property(name, *bodies, **fields):
    return [Message(body, properties={name: body[0]}, durable=True, **fields) for body in bodies]


@pytest.fixture(params=KINDS)
def kind(request):
    return request.param


@pytest.fixture
def node(broker, name, kind):
    return Node(broker, name, kind)


def hold(consumer, *bodies):
    """Receives just these, and leaves them unsettled."""
    held = [consumer.receive() for _ in bodies]
    assert bodies_of(held) == list(bodies)
    return held


def assert_ordered(node, key="a", other="b"):
    """The node has two messages of one key, and then one of another."""
    first, second = node.consumer(), node.consumer()
    hold(first, f"{key}1")
    assert second.take_all() == [f"{other}1"]
    assert first.take_all() == [f"{key}2"]


def test_a_key_stays_with_its_consumer_though_nothing_of_it_is_unsettled(node):
    first, second = node.consumers(2)
    node.send(*keyed("a1"))
    assert first.take_all() == ["a1"]
    node.await_figures(messages=0)
    node.send(*keyed("a2", "b1", "a3"), "no key")
    assert sorted(second.take_all()) == ["b1", "no key"]
    assert first.take_all() == ["a2", "a3"]


def test_keys_are_spread_evenly_and_each_arrives_in_order(node):
    consumers = node.consumers(3)
    for consumer in consumers:
        consumer.flow(100)
        # The broker has the credit once it has answered what follows it.
        consumer.connection.begin()
    node.send(*keyed(*(f"{key}{number}" for number in range(5) for key in "abcdefghijkl")))
    shares = [consumer.take_all() for consumer in consumers]
    keys = [sorted({body[0] for body in share}) for share in shares]
    assert [len(own) for own in keys] == [4, 4, 4]
    for share, own in zip(shares, keys, strict=True):
        assert sorted(share, key=lambda body: body[0]) == [f"{key}{number}" for key in own for number in range(5)]


def test_the_key_is_the_group_id_or_else_the_jms_property(node):
    both = Message("b1", group_id="b", properties={"JMSXGroupID": "a"})
    node.send(*keyed("a1"), *by_property("JMSXGroupID", "a2"), both)
    assert_ordered(node)


def test_a_named_property_is_the_only_key(node):
    node.set(groups=BY_CUSTOMER)
    node.send(*by_property("customer", "a1", "a2", group_id="x"), Message("b1", group_id="a"))
    assert_ordered(node)


@pytest.mark.parametrize(("policy", "key"), [({"groups": {"enabled": False}}, "a"), ({}, "")], ids=["off", "empty"])
def test_without_a_key_messages_go_to_anyone(node, policy, key):
    node.set(**policy)
    node.send(Message(1, group_id=key), Message(2, group_id=key))
    hold(node.consumer(), 1)
    assert node.take_all() == [2]


def test_only_the_first_512_bytes_of_a_key_count(broker, name):
    node = Node(broker, name)
    keys = {"a1": "k" * 512 + "1", "a2": "k" * 512 + "2", "b1": "k" * 511 + "3"}
    node.send(*(Message(body, group_id=key) for body, key in keys.items()))
    assert_ordered(node)


def test_a_newcomer_gets_a_key_only_once_nothing_of_it_is_unsettled(node):
    (first,) = node.consumers(1)
    node.send(*keyed("a1", "b1"))
    a1, b1 = hold(first, "a1", "b1")
    b1.accept()
    node.await_figures(messages=1)
    node.send(*keyed("a2", "b2"))
    newcomer = node.consumer()
    assert newcomer.take_all() == ["b2"]
    a1.accept()
    assert newcomer.take(1) == ["a2"]


@pytest.mark.parametrize("how", ["detach", "close", "drop"])
def test_the_keys_of_a_consumer_that_leaves_go_on_in_order_with_what_it_held(node, how):
    leaving, staying = node.consumers(2)
    node.send(*keyed("a1", "a2", "a3"))
    hold(leaving, "a1", "a2")
    assert staying.drain() == []
    staying.flow(10)
    {"detach": leaving.detach, "close": leaving.connection.close, "drop": leaving.connection.drop}[how]()
    assert staying.take(3) == ["a1", "a2", "a3"]


@pytest.mark.parametrize("last", LAST_OF_GROUP.values(), ids=LAST_OF_GROUP.keys())
def test_sequence_minus_one_ends_the_tie_but_the_key_moves_only_once_that_is_settled(node, last):
    first, second = node.consumers(2)
    node.send(*keyed("a1"), Message("a2", **last), *keyed("a3"))
    assert first.take(1) == ["a1"]
    assert second.drain() == []
    (a2,) = hold(first, "a2")
    assert second.drain() == []
    a2.accept()
    assert second.take(1) == ["a3"]


def test_a_requeued_message_comes_before_the_rest_of_its_key(node):
    first, second = node.consumers(2)
    node.send(*keyed("a1", "a2"))
    first.receive().release()
    node.await_figures(messages=2, unacknowledged=0)
    assert (second.take_all(), first.take_all()) == ([], ["a1", "a2"])


def test_a_message_that_waits_for_a_retry_holds_up_its_own_key_and_no_other(node):
    node.set(delayedRetry=RETRY_IN_AN_HOUR)
    node.send(*keyed("a1", "a2", "b1"), "no key")
    consumer = node.consumer()
    consumer.receive().modify(failed=True)
    node.await_figures(delayed=1)
    assert sorted(consumer.take_all()) == ["b1", "no key"]
    assert node.take_all() == []


def test_a_key_goes_on_in_order_after_a_retry_and_after_a_scheduled_message(node):
    node.set(delayedRetry={"type": "All", "minMs": 100})
    node.send(*keyed("a1", annotations=due_in(100)), *keyed("a2"))
    consumer = node.consumer()
    hold(consumer, "a1")[0].release()
    node.await_figures(messages=2, unacknowledged=0)
    assert consumer.take(2) == ["a1", "a2"]


def test_a_dead_letter_frees_its_key(node):
    node.set(deliveryLimit=0, delayedRetry=RETRY_IN_AN_HOUR)
    node.send(*keyed("a1", "a2", "a3"))
    first, second = node.consumer(), node.consumer()
    (a1,) = hold(first, "a1")
    assert second.drain() == []
    a1.reject()
    hold(second, "a2")[0].modify(failed=True)
    assert second.take(1) == ["a3"]


def test_a_slow_key_at_the_head_starves_no_other_key_and_no_message_without_one(broker, name):
    node = Node(broker, name)
    slow, other = node.consumers(2)
    node.send(*keyed("a1") * 5000, *keyed("b1"), "no key")
    hold(slow, "a1")
    assert sorted(other.take_all()) == ["b1", "no key"]


def test_a_consumer_timeout_takes_the_key_back_with_its_message(node):
    node.set(consumerTimeoutMs=200)
    stuck, other = node.consumers(2)
    node.send(*keyed("a1", "a2"))
    hold(stuck, "a1")
    assert other.take(2) == ["a1", "a2"]


def test_with_priorities_a_key_goes_out_by_priority_and_still_to_one_consumer(node):
    node.set(priorities=True)
    first, second = node.consumers(2)
    node.send(*keyed("a1", "b1", priority=1), *keyed("a2", "a3", priority=9))
    hold(first, "a2")
    assert (second.take_all(), first.take_all()) == (["b1"], ["a3", "a1"])


def test_a_new_key_goes_to_the_consumer_of_the_highest_priority(broker, name):
    node = Node(broker, name)
    low, high = node.consumer(), node.consumer(properties={"priority": 5})
    for consumer in (low, high):
        consumer.flow(10)
        consumer.connection.begin()
    node.send(*keyed("a1", "b1", "c1"))
    assert (sorted(high.take(3)), low.take_all()) == (["a1", "b1", "c1"], [])


def test_a_selector_passes_over_the_rest_of_a_key_but_never_while_another_holds_some(broker, name):
    node = Node(broker, name)
    colours = {"a1": "red", "a2": "blue", "a3": "red", "a4": "blue"}
    node.send(*(Message(body, group_id="a", properties={"colour": colour}) for body, colour in colours.items()))
    red, blue = (node.consumer(filters={"s": selector(f"colour = '{colour}'")}) for colour in ("red", "blue"))
    held = hold(blue, "a2", "a4")
    assert red.drain() == []
    accept_all(held)
    assert red.take(2) == ["a1", "a3"]


@pytest.mark.parametrize(("end", "rest"), [("commit", ["a2"]), ("roll_back", ["a1", "a2"])])
def test_a_transaction_holds_a_key_until_it_ends_though_its_consumer_has_left(node, end, rest):
    first, second = node.consumers(2)
    node.send(*keyed("a1", "a2"))
    transaction = begin(first.connection)
    transaction.settle(first.receive())
    first.detach()
    assert second.drain() == []
    getattr(transaction, end)()
    assert second.take(len(rest)) == rest


def test_messages_that_a_transaction_sends_have_their_keys(client, node):
    transaction = begin(client)
    transaction.send(client.sender(node.target), *keyed("a1", "a2", "b1"))
    transaction.commit()
    assert_ordered(node)


def test_a_browser_ignores_groups(broker, name):
    node = Node(broker, name)
    node.send(*keyed("a1", "a2", "b1"))
    hold(node.consumer(), "a1")
    assert bodies_of(node.consumer(distribution="copy").drain()) == ["a2", "b1"]


def test_the_setting_changes_while_the_clients_stay(client, node):
    (first, second), sender = node.consumers(2), client.sender(node.target)
    sender.send(*keyed("a1", "a2"))
    hold(first, "a1")
    node.set(groups=BY_CUSTOMER)
    sender.send(*keyed("a3"), *by_property("customer", "b1", "b2"))
    hold(second, "a3", "b1")
    assert first.take_all() == ["a2"]
    node.set(groups={"enabled": False})
    sender.send(*by_property("customer", "b3"))
    assert first.take_all() == ["b2", "b3"]


def test_a_dead_letter_and_a_redriven_message_get_the_keys_of_their_new_queue(broker, client, name):
    dead = Node(broker, f"{name}-dead", groups=BY_CUSTOMER)
    source = Node(broker, name, deadLetter={"queue": dead.name})
    keys = [("a1", "x", "a"), ("a2", "y", "a"), ("b1", "x", "b")]
    reject(client, name, *(Message(body, group_id=group, properties={"customer": who}) for body, group, who in keys))
    dead.await_figures(messages=3)
    first, second = dead.consumer(), dead.consumer()
    hold(first, "a1")
    assert bodies_of(second.drain()) == ["b1"]
    for consumer in (first, second):
        consumer.connection.close()
    dead.await_figures(unacknowledged=0)

    run("redrive", dead.name, *at(broker))
    hold(source.consumer(), "a1")
    assert source.take_all() == ["a2"]


def test_keys_hold_across_a_crash_and_come_back_with_a_backup(start_broker, tmp_path):
    broker = start_broker()
    nodes = [Node(broker, kind, kind, groups=BY_CUSTOMER) for kind in KINDS]
    for node in nodes:
        node.send(*by_property("customer", "a1", "a2", "b1"))
    run("backup", tmp_path / "backup", *at(broker))
    for node in nodes:
        hold(node.consumer(), "a1")
    broker.restart()
    for node in nodes:
        node.await_figures(unacknowledged=0)
        assert_ordered(node)

    restored = start_broker()
    run("restore", tmp_path / "backup", *at(restored))
    for node in nodes:
        node.broker = restored
        assert_ordered(node)


@pytest.mark.parametrize(("kind", "end"), [("queue", "kill"), ("subscription", "terminate")])
def test_keys_and_ties_hold_through_other_pods_and_across_a_change_of_leader(cluster, name, kind, end):
    node = Node(cluster[0], name, kind)
    leader = cluster.leader_of(name)
    node.broker, other_pod = cluster.others(leader)
    first, second = node.consumer(), node.consumer(via=other_pod)
    assert first.drain() == second.drain() == []
    node.send(*keyed("a1", "b1", "a2"))
    (a1,) = hold(first, "a1")
    assert second.take_all() == ["b1"]
    node.await_figures(messages=2)

    getattr(leader, end)()
    node.send(*keyed("a3"), "no key", via=other_pod)
    assert second.take(1) + second.take_all() == ["no key"]
    # Nothing of this key is unsettled, so only its tie keeps it from the first consumer.
    node.send(*keyed("b2"))
    assert (first.take(2), first.take_all()) == (["a2", "a3"], [])
    assert second.take(1) == ["b2"]
    a1.accept()
    node.await_figures(messages=0)


def test_the_key_of_a_consumer_whose_pod_is_lost_goes_on_in_order(cluster, name):
    node = Node(cluster[0], name)
    node.broker = cluster.leader_of(name)
    doomed, surviving = cluster.others(node.broker)
    node.send(*keyed("a1", "a2", "a3"))
    hold(node.consumer(via=doomed), "a1", "a2")
    successor = node.consumer(via=surviving)
    assert successor.drain() == []
    doomed.kill()
    assert successor.take(3) == ["a1", "a2", "a3"]
