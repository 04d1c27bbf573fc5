"""Each delivery setting works alike wherever it is given, when it is changed, and after a restart or an election.

A scenario is a generator. All of them run up to their `yield`, then the broker is disturbed once, and each test
finishes one.
"""

import itertools

import pytest
from proton import Delivery, Message

from support.broker import Broker
from support.cluster import Cluster
from support.manifests import ANYTHING, CREATE_ALL, endpoint, profile, queue, topic
from support.termini import DURABLE
from support.waiting import eventually

RIGHTS = {"publish": ANYTHING, "consume": ANYTHING, "create": CREATE_ALL}
HOLDERS = ["queue", "endpoint", "topic", "template"]
POLICIES = {}


def scenario(**policy):
    def register(function):
        POLICIES[function] = policy
        return function

    return register


@scenario(deliveryLimit=1, deadLetter={"queue": "dead"})
def limit(node):
    node.send(node.name)
    node.consumer.receive().modify(failed=True)
    yield
    delivery = node.consumer.receive()
    assert delivery.message.delivery_count == 1
    delivery.modify(failed=True)
    letters = node.broker.connect().receiver("dead")
    assert letters.take(1) == [node.name]
    letters.close()
    assert node.consumer.drain() == []


@scenario(delayedRetry={"type": "All", "min": "1h"})
def retry(node):
    node.send("earlier", "later", "behind")
    node.consumer.receive().release()
    yield
    node.consumer.receive().release()
    node.await_figures(messages=3, unacknowledged=0)
    assert node.consumer.take_all() == ["behind"]


@scenario(consumerTimeout="100ms")
def timeout(node):
    node.send("overdue")
    yield
    overdue = node.consumer.receive()
    node.consumer.wait(lambda: overdue.delivery.remote_state == Delivery.RELEASED, "the released disposition")
    overdue.accept()
    assert node.consumer.receive().body == "overdue"


@scenario(messageTTL="100ms")
def expiry(node):
    node.send("earlier")
    yield
    node.send("later")
    node.await_figures(messages=0)


@scenario(priorities=True)
def priorities(node):
    node.send(*[Message(priority, priority=priority) for priority in (1, 9, 4)])
    yield
    node.send(Message(5, priority=5))
    assert node.consumer.take_all() == [9, 5, 4, 1]


@scenario(paused={"egress": True})
def egress(node):
    node.send("held")
    yield
    assert node.consumer.drain() == []
    node.await_figures(messages=1)


@scenario(paused={"ingress": True})
def ingress(node):
    yield
    assert "paused.ingress" in node.producer.post(Message("refused", address=node.target)).error.description


@scenario(accessType="NonExclusive", delayedRetry={"type": "All", "min": "1h"}, groups={"property": "customer"})
def groups(node):
    node.send(Message("failing", properties={"customer": "a"}))
    node.consumer.receive().release()
    node.await_figures(delayed=1)
    yield
    node.send(Message("behind", properties={"customer": "a"}), Message("other", properties={"customer": "b"}))
    assert node.consumer.take_all() == ["other"]


@scenario(delayedRetry={"type": "All", "min": "1h"}, groups={"enabled": False})
def ungrouped(node):
    node.send(Message("failing", group_id="a"))
    node.consumer.receive().release()
    node.await_figures(delayed=1)
    yield
    node.send(Message("behind", group_id="a"))
    assert node.consumer.take_all() == ["behind"]


@scenario(deduplication={"window": "1h"})
def deduplication(node):
    node.send(Message("first", id="a"))
    yield
    node.send(Message("repeat", id="a"), Message("other", id="b"))
    assert node.consumer.take_all() == ["first", "other"]


@scenario(lastValue={"property": "symbol"})
def latest(node):
    node.send(Message("old", properties={"symbol": "a"}), Message("other", properties={"symbol": "b"}))
    yield
    node.send(Message("new", properties={"symbol": "a"}))
    assert node.consumer.take_all() == ["other", "new"]


class Node:
    """A queue or a subscription that gets its policy from one kind of resource."""

    def __init__(self, holder, steps):
        self.holder, self.policy = holder, POLICIES[steps]
        self.name = f"{holder}-{steps.__name__}"
        self.target = f"topic://{self.name}" if holder == "endpoint" else self.name
        self.steps = steps(self)

    def manifests(self, with_policy):
        policy = self.policy if with_policy else {}
        return {
            "queue": [queue(self.name, **policy)],
            "endpoint": [endpoint(self.name, topic=self.name, **policy)],
            "topic": [topic(self.name, subscriptionPolicy=policy)],
            "template": profile(self.name, templates={"queue": policy}, **RIGHTS),
        }[self.holder]

    def attach(self, broker):
        self.broker = broker
        client = broker.connect(self.name if self.holder == "template" else None, container=self.name)
        self.consumer = client.receiver(self.target, name=self.name, **DURABLE)
        self.producer = client.sender()

    def send(self, *messages):
        whole = [each if isinstance(each, Message) else Message(each) for each in messages]
        for message in whole:
            message.address = self.target
        self.producer.send(*whole)

    def await_figures(self, **figures):
        self.broker.queue(self.name, **figures)


def manifests_of(nodes, with_policy=True):
    own = [manifest for node in nodes for manifest in node.manifests(with_policy)]
    return [queue("dead"), *profile("anyone", password=None, **RIGHTS), *own]


def begin_and_leave(nodes, broker):
    for node in nodes:
        node.attach(broker)
        next(node.steps)
        node.consumer.connection.close()


def changed_under_traffic(nodes, broker):
    for node in nodes:
        node.attach(broker)
        node.send("in flight")
    in_flight = [node.consumer.receive() for node in nodes]
    broker.apply(*manifests_of(nodes))
    for node, delivery in zip(nodes, in_flight, strict=True):
        delivery.accept()
        # A consumer timeout may have taken it back first.
        eventually(lambda node=node: not node.consumer.take_all(), "the queue to empty")
        next(node.steps)


def restarted(nodes, broker):
    begin_and_leave(nodes, broker)
    broker.restart()
    for node in nodes:
        node.attach(broker)


def led_by_another_pod(nodes, cluster):
    leader = cluster.leader_of("dead")
    begin_and_leave(nodes, leader)
    leader.kill()
    follower, _ = cluster.others(leader)
    cluster.leader_of("dead")
    for node in nodes:
        node.attach(follower)


@pytest.fixture(scope="module", params=[changed_under_traffic, restarted, led_by_another_pod])
def nodes(request, tmp_path_factory):
    nodes = {(holder, steps): Node(holder, steps) for holder, steps in itertools.product(HOLDERS, POLICIES)}
    manifests = manifests_of(nodes.values(), with_policy=request.param is not changed_under_traffic)
    host = (Cluster if request.param is led_by_another_pod else Broker)(tmp_path_factory.mktemp("settings"), manifests)
    try:
        request.param(list(nodes.values()), host.start())
        yield nodes
    finally:
        host.dispose()


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize("steps", POLICIES)
def test_the_setting_holds(nodes, holder, steps):
    with pytest.raises(StopIteration):
        next(nodes[holder, steps].steps)
