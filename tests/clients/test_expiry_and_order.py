"""Expiry, priorities and pausing."""

import time

import pytest
from proton import Message

from support.manifests import queue
from support.raw import RawClient, body_of

MANIFESTS = [
    queue("brief", messageTTL="100ms"),
    queue("lasting", messageTTL="1h"),
    queue("mourned", deadLetter={"queue": "mourned-dead"}),
    queue("mourned-dead"),
    queue("ranked", priorities=True),
    queue("ranked-again", priorities=True),
]
HOUR = 3600


@pytest.mark.parametrize("field", ["ttl", "expiry_time"])
def test_a_message_expires_in_the_middle_of_a_queue(broker, client, name, field):
    def lasting(body, seconds):
        return Message(body, **{field: seconds + (time.time() if field == "expiry_time" else 0)})

    client.send(name, "first", lasting("brief", 0.1), lasting("lasting", HOUR), "last")
    broker.queue(name, messages=3)
    assert client.take_all(name) == ["first", "lasting", "last"]


def test_the_earliest_of_the_three_times_counts(broker, client):
    later = {"ttl": HOUR, "expiry_time": time.time() + HOUR}
    client.send("brief", Message("by the queue", **later))
    client.send("lasting", Message("by ttl", **later | {"ttl": 0.1}), Message("by time", **later | {"expiry_time": 1}))
    client.send("lasting", Message("zero means none", ttl=0, expiry_time=0))
    broker.queue("brief", messages=0)
    broker.queue("lasting", messages=1)
    assert client.take_all("lasting") == ["zero means none"]


def test_the_ttl_that_a_consumer_sees_has_counted_down(broker, client, name):
    client.send(name, Message("aging", ttl=HOUR), Message("clock", ttl=0.1))
    broker.queue(name, messages=1)
    assert HOUR / 2 < client.receiver(name).receive().message.ttl <= HOUR - 0.1


def test_an_expired_message_is_dead_lettered_where_that_is_set(client):
    client.send("mourned", Message("late", ttl=0.05))
    letter = client.receiver("mourned-dead").receive().message
    assert (letter.body, letter.annotations["x-last-death-reason"], letter.ttl) == ("late", "expired", 0)


def test_a_message_that_expires_while_the_window_is_shut_is_not_sent(broker, client, name):
    client.sender(name)
    with RawClient(broker.address) as raw:
        raw.begin(window=0).attach_receiver(0, name)
        raw.flow(incoming_window=0, handle=0, delivery_count=0, link_credit=10, echo=True)
        raw.expect("flow")
        client.send(name, Message("stale", ttl=0.2), "fresh")
        client.send(f"{name}-clock", Message("clock", ttl=0.25))
        broker.queue(f"{name}-clock", messages=0)
        raw.flow()
        assert body_of(raw.expect("transfer").payload) == "fresh"
        broker.queue(name, messages=1)


def prioritised(*priorities):
    return [Message(f"{number}:{priority}", priority=priority) for number, priority in enumerate(priorities)]


def test_priorities_are_off_by_default(client, name):
    client.send(name, *prioritised(0, 9, 4))
    assert client.take_all(name) == ["0:0", "1:9", "2:4"]


def test_higher_priorities_go_first_and_each_keeps_its_order(client):
    client.send("ranked", *prioritised(0, 9, 4, 200, 9, 5), "none")
    assert client.take_all("ranked") == ["1:9", "3:200", "4:9", "5:5", "2:4", "none", "0:0"]


def test_a_returned_message_keeps_its_priority(broker, client):
    client.send("ranked-again", *prioritised(1, 7))
    consumer = client.receiver("ranked-again")
    held = consumer.receive()
    client.send("ranked-again", Message("urgent", priority=8))
    held.release()
    broker.queue("ranked-again", unacknowledged=0)
    assert consumer.take_all() == ["urgent", "1:7", "0:1"]


def test_pausing_stops_a_direction_and_the_links_carry_on_afterwards(start_broker):
    broker = start_broker(queue("gate"), queue("other"))
    client = broker.connect()
    producer, consumer = client.sender("gate"), client.receiver("gate")
    producer.send("before")

    broker.apply(queue("gate", paused={"ingress": True}), queue("other"))
    producer.wait(lambda: producer.link.credit == 0, "the credit to be taken back")
    waiting, newcomer = producer.post("waited"), client.sender("gate")
    assert "paused.ingress" in client.sender().post(Message("anyway", address="gate")).error.description
    client.send("other", "unaffected")
    assert (consumer.take_all(), newcomer.link.credit) == (["before"], 0)

    broker.apply(queue("gate", paused={"egress": True}), queue("other"))
    assert waiting.outcome == "accepted"
    newcomer.send("after")
    assert consumer.drain() == []

    consumer.flow(2)
    broker.apply(queue("gate"), queue("other"))
    assert consumer.take(2) == ["waited", "after"]
