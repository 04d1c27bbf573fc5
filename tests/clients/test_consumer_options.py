"""What a receiver asks for in its attach, and what RabbitMQ's clients are told on their links."""

import pytest
from proton import int32, uint

from support.dead_letters import deaths
from support.links import refused
from support.management import Management, queue_address
from support.manifests import queue
from support.termini import selector

ARGS = ["--rabbitmq-compat"]


def priority(number):
    return {"rabbitmq:priority": int32(number)}


@pytest.fixture
def make(client):
    management = Management(client)

    def make_queue(name, **arguments):
        assert management.put_queue(name, **{"queue_type": "quorum", **arguments}).status == 201
        return queue_address(name)

    return make_queue


def await_notices(receiver, *wanted):
    def notices():
        own = (it for it in receiver.connection.frames if it.kind == "flow" and it["properties"])
        return [it["properties"]["rabbitmq:active"] for it in own if it["handle"] == receiver.answer["handle"]]

    receiver.wait(lambda: len(notices()) >= len(wanted), "a notice")
    assert notices() == list(wanted)


@pytest.mark.parametrize("key", ["rabbitmq:priority", "priority"])
def test_the_highest_priority_that_has_credit_gets_the_message(client, make, name, key):
    address = make(name)
    low, high = (client.receiver(address, properties={key: int32(number)}) for number in (-1, 5))
    low.flow(10)
    high.flow(2)
    client.send(address, 1, 2, 3)
    assert ([high.receive().body for _ in range(2)], low.receive().body) == ([1, 2], 3)


def test_a_higher_priority_takes_over_once_the_active_consumer_has_settled(client, make, name):
    address = make(name, single_active_consumer=True)
    first = client.receiver(address)
    first.flow(10)
    client.send(address, "held")
    held, second = first.receive(), client.receiver(address, properties=priority(1))
    client.send(address, "next")
    assert second.drain() == []
    await_notices(second, False)
    held.accept()
    assert second.take(1) == ["next"]
    await_notices(second, False, True)
    second.close()
    await_notices(first, True, False, True)


def test_a_priority_and_the_notices_hold_across_a_change_of_leader(make_cluster):
    cluster = make_cluster(queue("orders", accessType="Exclusive"), args=ARGS).start()
    leader = cluster.leader_of("orders")
    near, far = (pod.connect() for pod in cluster.others(leader))
    low, high = near.receiver("/queues/orders", properties=priority(-1)), far.receiver("/queues/orders")
    for receiver in (high, low):
        receiver.flow(10)
    await_notices(high, True)
    leader.kill()
    near.send("orders", "after")
    assert high.take(1) == ["after"]
    await_notices(high, True)
    high.close()
    near.send("orders", "last")
    assert low.take(1) == ["last"]


def test_a_receivers_own_timeout_beats_the_queues(client, make, name):
    address = make(name)
    client.send(address, "slow")
    client.receiver(address, properties={"rabbitmq:consumer-timeout": uint(50)}).receive()
    assert client.receiver(address).receive().body == "slow"


@pytest.mark.parametrize(("key", "value"), [("priority", "9"), ("priority", 2**31), ("rabbitmq:consumer-timeout", 0)])
def test_a_property_that_cannot_work_is_named(client, name, key, value):
    with refused("amqp:invalid-field", key):
        client.receiver(name, properties={key: value})


@pytest.mark.parametrize(("kind", "counts"), [("quorum", [(1, None), (2, 1)]), ("classic", [(None, None)] * 2)])
def test_a_quorum_queue_counts_returns_and_failures_apart(client, make, name, kind, counts):
    receiver = client.receiver(make(name, queue_type=kind))
    client.send(name, "again")
    delivery, seen = receiver.receive(), []
    for failed in (False, True):
        delivery.modify(failed=failed)
        delivery = receiver.receive()
        seen.append(tuple(map(delivery.message.annotations.get, ("x-acquired-count", "x-delivery-count"))))
    assert seen == counts


@pytest.mark.parametrize(
    ("argument", "reason"), [("message_ttl", "expired"), ("max_length", "maxlen"), ("max_length_bytes", "maxlen")]
)
def test_a_queue_that_keeps_nothing_serves_only_a_consumer_that_waits(client, make, name, argument, reason):
    dead = client.receiver(make(f"{name}-dead"))
    address = make(name, dead_letter_exchange="", dead_letter_routing_key=f"{name}-dead", **{argument: 0})
    receiver = client.receiver(address)
    receiver.flow(1)
    await_notices(receiver, True)
    client.send(address, "taken", "missed")
    letter = dead.receive().message
    assert (receiver.take(1), letter.body, deaths(letter)) == (["taken"], "missed", [(name, reason, 1)])
    with refused("amqp:precondition-failed", "keeps no message"):
        client.receiver(address, filters={"s": selector("a = 1")})


def test_reject_publish_dlx_refuses_the_message_and_makes_a_dead_letter_of_it(client, make, name):
    dead = client.receiver(make(f"{name}-dead"))
    target = {"dead_letter_exchange": "", "dead_letter_routing_key": f"{name}-dead"}
    sender = client.sender(make(name, max_length=1, overflow="reject-publish-dlx", **target))
    sender.send("kept")
    assert sender.post("refused").error.info == {"queue": name, "reason": "maxlen"}
    letter = dead.receive().message
    assert (letter.body, deaths(letter), client.take_all(name)) == ("refused", [(name, "maxlen", 1)], ["kept"])
