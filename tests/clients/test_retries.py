"""Delivery limits, delayed retries, scheduling and consumer timeouts."""

import time

import pytest
from proton import Delivery, Message, symbol, timestamp

from support.links import bodies_of
from support.manifests import queue
from support.termini import MODIFIED_FAILED

DUE = symbol("x-opt-delivery-time")
HOUR_MS = 3_600_000
RETRY_TYPES = ["Disabled", "All", "Failed", "Returned"]
RETURNS = ["released", "modified", "detached", "failed", "lost"]


def with_dead_letters(name, **spec):
    return [queue(name, deadLetter={"queue": f"{name}-dead"}, **spec), queue(f"{name}-dead")]


MANIFESTS = [
    *[
        queue(f"{kind.lower()}-{how}", delayedRetry={"type": kind, "min": "1h"})
        for kind in RETRY_TYPES
        for how in RETURNS
    ],
    queue("backoff", delayedRetry={"type": "Failed", "min": "100ms", "max": "250ms"}),
    queue("overruled", delayedRetry={"type": "All", "min": "1h"}),
    queue("unlimited", deliveryLimit=-1),
    queue("slow", consumerTimeout="200ms"),
    queue("slow-shared", consumerTimeout="200ms"),
    *with_dead_letters("given-up"),
    *with_dead_letters("default-limit"),
    *with_dead_letters("once", deliveryLimit=0),
]


def now_ms():
    return int(time.time() * 1000)


def death_of(delivery):
    return delivery.body, delivery.message.annotations["x-last-death-reason"]


@pytest.mark.parametrize("how", RETURNS)
@pytest.mark.parametrize("kind", RETRY_TYPES)
def test_each_retry_type_delays_its_own_kind_of_return(broker, client, kind, how):
    name = f"{kind.lower()}-{how}"
    client.send(name, "returned", "behind")
    consumer = broker.connect().receiver(name)
    delivery = consumer.receive()
    {
        "released": delivery.release,
        "modified": delivery.modify,
        "detached": consumer.detach,
        "failed": lambda: delivery.modify(failed=True),
        "lost": consumer.connection.drop,
    }[how]()
    broker.queue(name, messages=2, unacknowledged=0)
    delayed = kind in ("All", "Failed" if how in ("failed", "lost") else "Returned")
    assert client.take_all(name) == (["behind"] if delayed else ["returned", "behind"])


def test_the_delay_grows_with_the_count(client):
    client.send("backoff", "stubborn")
    consumer = client.receiver("backoff")
    delivery = consumer.receive()
    for count, least_ms in [(1, 100), (2, 200), (3, 250)]:
        failed_at = now_ms()
        delivery.modify(failed=True)
        delivery = consumer.receive()
        assert delivery.message.delivery_count == count
        assert now_ms() >= failed_at + least_ms


@pytest.mark.parametrize("as_type", [int, timestamp])
def test_a_scheduled_message_waits_while_others_pass(client, name, as_type):
    due = now_ms() + 200
    times = {"tomorrow": due + 24 * HOUR_MS, "soon": due, "yesterday": due - 24 * HOUR_MS}
    client.send(name, *[Message(body, annotations={DUE: as_type(at)}) for body, at in times.items()])
    consumer = client.receiver(name)
    arrivals = {consumer.take(1)[0]: now_ms() for _ in range(2)}
    assert arrivals.keys() == {"soon", "yesterday"}
    assert arrivals["soon"] >= due
    assert consumer.drain() == []


def test_a_scheduled_message_reaches_subscribers_late_too(client, name):
    subscribers, due = (
        [client.receiver(f"topic://{name}"), client.receiver(f"dsub://{name}", name=name)],
        now_ms() + 200,
    )
    client.send(f"topic://{name}", Message("later", annotations={DUE: due}))
    assert [(subscriber.take(1), now_ms() >= due) for subscriber in subscribers] == [(["later"], True)] * 2


def test_a_delivery_time_in_modified_delays_without_a_retry_policy(broker, client, name):
    client.send(name, "later", "behind")
    consumer = client.receiver(name)
    consumer.receive().modify(annotations={DUE: timestamp(now_ms() + HOUR_MS)})
    broker.queue(name, messages=2, unacknowledged=0)
    assert consumer.take_all() == ["behind"]


def test_a_delivery_time_in_modified_overrides_the_retry_policy(client):
    client.send("overruled", "sooner")
    consumer = client.receiver("overruled")
    delivery, due = consumer.receive(), now_ms() + 1000
    delivery.modify(failed=True, annotations={DUE: due})
    assert consumer.take(1) == ["sooner"]
    assert now_ms() >= due


@pytest.mark.parametrize("outcome", ["rejected", "undeliverable", "undeliverable with a delivery time"])
def test_a_message_that_is_given_up_on_is_dead_lettered(client, outcome):
    client.send("given-up", outcome)
    delivery, annotations = (
        client.receiver("given-up").receive(),
        {DUE: now_ms() + HOUR_MS} if "time" in outcome else {},
    )
    delivery.reject() if outcome == "rejected" else delivery.modify(undeliverable=True, annotations=annotations)
    letters = client.receiver("given-up-dead")
    letter = letters.receive()
    assert death_of(letter) == (outcome, "rejected")
    letter.accept()
    letters.close()


def test_the_limit_wins_over_a_delivery_time_and_releases_do_not_count(client):
    client.send("once", "spent")
    consumer = client.receiver("once")
    consumer.receive().release()
    consumer.receive().modify(failed=True, annotations={DUE: now_ms() + HOUR_MS})
    assert death_of(client.receiver("once-dead").receive()) == ("spent", "delivery_limit")


def test_the_default_limit_allows_21_deliveries_and_minus_one_any_number(client):
    for name, failures in [("default-limit", 21), ("unlimited", 25)]:
        client.send(name, "poison")
        consumer = client.receiver(name)
        for _ in range(failures):
            consumer.receive().modify(failed=True)
    assert consumer.receive().message.delivery_count == 25
    assert death_of(client.receiver("default-limit-dead").receive()) == ("poison", "delivery_limit")


def test_a_message_that_kills_its_consumer_is_delivered_limit_plus_one_times(start_broker):
    broker = start_broker(*with_dead_letters("poisoned", deliveryLimit=4))
    broker.connect().send("poisoned", "poison")
    for count in range(5):
        consumer = broker.connect().receiver("poisoned")
        assert consumer.receive().message.delivery_count == count
        if count == 1:
            # This time it takes the broker down with it.
            broker.restart()
        consumer.connection.drop()
        if count == 2:
            broker.queue("poisoned", unacknowledged=0)
            broker.restart()
    client = broker.connect()
    letter = client.receiver("poisoned-dead").receive()
    assert (*death_of(letter), letter.message.delivery_count) == ("poison", "delivery_limit", 0)
    assert client.take_all("poisoned") == []


def await_recall(consumer, delivery):
    consumer.wait(lambda: delivery.delivery.remote_state == Delivery.RELEASED, "the released disposition")
    assert not delivery.delivery.settled


def test_an_overdue_consumer_gets_nothing_until_it_has_settled(broker, client):
    client.send("slow", "first", "second")
    consumer = client.receiver("slow", default_outcome=MODIFIED_FAILED)
    asked_at = now_ms()
    overdue = consumer.drain()
    for delivery in overdue:
        await_recall(consumer, delivery)
    assert now_ms() >= asked_at + 200
    overdue[0].accept()
    assert consumer.drain() == []
    overdue[1].accept()
    again = consumer.drain()
    assert [(each.body, each.message.delivery_count, each.message.first_acquirer) for each in again] == [
        ("first", 0, False),
        ("second", 0, False),
    ]


def test_an_overdue_message_goes_to_another_consumer(broker, client):
    client.send("slow-shared", "wanted")
    consumer = client.receiver("slow-shared", receiver_mode="second")
    overdue = consumer.receive()
    await_recall(consumer, overdue)
    overdue.reject()
    assert bodies_of([broker.connect().receiver("slow-shared").receive()]) == ["wanted"]


def test_delays_survive_a_crash(start_broker):
    broker = start_broker()
    client, soon = broker.connect(), now_ms() + 500
    times = {"scheduled": soon + HOUR_MS, "soon": soon}
    client.send("waiting", "requeued", *[Message(body, annotations={DUE: at}) for body, at in times.items()])
    consumer = client.receiver("waiting")
    consumer.receive().modify(annotations={DUE: soon + HOUR_MS})
    consumer.close()
    broker.restart()
    consumer = broker.connect().receiver("waiting")
    assert consumer.take(1) == ["soon"]
    assert now_ms() >= soon
    assert consumer.drain() == []
    broker.queue("waiting", messages=2)
