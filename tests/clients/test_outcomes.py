"""What each outcome, and each way of leaving, does to a message and its delivery count."""

import pytest
from proton import Message

from support.links import bodies_of
from support.termini import ACCEPTED, MODIFIED_FAILED, RELEASED
from support.waiting import eventually

DEAD_LETTERED = "moorline_messages_dead_lettered_total"
DISCARDED = "moorline_messages_discarded_total"


@pytest.fixture(params=["queue", "durable subscription", "shared subscription"])
def attach(request, broker, client, name):
    """Attaches a consumer on a new connection. Two messages, `first` and `second`, are waiting."""
    source = {
        "queue": {"address": name},
        "durable subscription": {"address": f"dsub://{name}", "name": name},
        "shared subscription": {"address": f"topic://{name}", "name": name, "capabilities": ["shared"], "timeout": 600},
    }[request.param]
    client.receiver(**source).detach()
    messages = [Message(body, first_acquirer=True, annotations={"x-opt-kept": 1}) for body in ("first", "second")]
    client.send(name if request.param == "queue" else f"topic://{name}", *messages)
    return lambda **options: broker.connect().receiver(**source, **options)


def assert_redelivered(broker, name, attach, count):
    broker.queue(name, unacknowledged=0, messages=2)
    message = attach().receive().message
    assert (message.body, message.delivery_count, message.first_acquirer) == ("first", count, False)


def test_accepted_removes_the_message(broker, name, attach):
    consumer = attach()
    delivery = consumer.receive()
    assert delivery.message.delivery_count == 0
    broker.queue(name, messages=2, unacknowledged=1)
    delivery.accept()
    broker.queue(name, messages=1, unacknowledged=0)
    consumer.detach()
    assert attach().take_all() == ["second"]


@pytest.mark.parametrize(("outcome", "count"), [("released", 0), ("modified", 0), ("failed", 1)])
def test_a_returned_message_goes_back_to_its_place(broker, name, attach, outcome, count):
    consumer = attach()
    delivery = consumer.receive()
    if outcome == "released":
        delivery.release()
    else:
        delivery.modify(failed=outcome == "failed")
    assert_redelivered(broker, name, lambda: consumer, count)


def test_messages_returned_in_any_order_regain_their_order(broker, client, name):
    client.send(name, *range(6))
    consumer = client.receiver(name)
    held = consumer.drain(5)
    held[2].accept()
    for index in (4, 0, 3, 1):
        held[index].release()
    broker.queue(name, unacknowledged=0)
    assert bodies_of(consumer.drain()) == [0, 1, 3, 4, 5]


def test_each_failure_adds_one_to_the_count(attach):
    consumer = attach()
    first, second = consumer.drain()
    second.accept()
    for count in range(1, 4):
        first.modify(failed=True)
        first = consumer.receive()
        assert first.message.delivery_count == count


@pytest.mark.parametrize("leaving", ["end", "close", "drop"])
def test_losing_the_session_or_connection_counts_as_a_failure(broker, name, attach, leaving):
    consumer = attach()
    consumer.receive()
    getattr(consumer.connection, leaving)()
    broker.queue(name, consumers=0)
    assert_redelivered(broker, name, attach, 1)


@pytest.mark.parametrize("leaving", ["close", "detach"])
@pytest.mark.parametrize(("default", "count"), [(None, 0), (RELEASED, 0), (MODIFIED_FAILED, 1)], ids=str)
def test_a_detach_counts_by_the_default_outcome(broker, name, attach, leaving, default, count):
    consumer = attach(default_outcome=default)
    consumer.receive()
    getattr(consumer, leaving)()
    assert_redelivered(broker, name, attach, count)


@pytest.mark.parametrize("default", [None, ACCEPTED], ids=str)
def test_settling_without_an_outcome_accepts(broker, name, attach, default):
    consumer = attach(default_outcome=default)
    consumer.receive().settle()
    broker.queue(name, messages=1, unacknowledged=0)
    assert consumer.take_all() == ["second"]


@pytest.mark.parametrize(("default", "count"), [(RELEASED, 0), (MODIFIED_FAILED, 1)], ids=str)
def test_settling_without_an_outcome_means_the_sources_default(broker, name, attach, default, count):
    consumer = attach(default_outcome=default)
    consumer.receive().settle()
    assert_redelivered(broker, name, lambda: consumer, count)


@pytest.mark.parametrize("outcome", ["rejected", "undeliverable", "failed and undeliverable"])
def test_a_message_that_is_given_up_on_leaves_the_queue_and_is_counted(broker, name, attach, outcome):
    counter = DEAD_LETTERED if broker.queue(name)["durable"] else DISCARDED
    before = broker.metric(counter)
    consumer = attach()
    delivery = consumer.receive()
    if outcome == "rejected":
        delivery.reject()
    else:
        delivery.modify(failed="failed" in outcome, undeliverable=True)
    broker.queue(name, messages=1, unacknowledged=0)
    assert consumer.take_all() == ["second"]
    eventually(lambda: broker.metric(counter) == before + 1, "the message to be counted")


def test_modified_merges_its_annotations_in(attach):
    consumer = attach()
    delivery, second = consumer.drain()
    second.accept()
    for annotations in ({"x-opt-a": 1, "x-opt-b": 1}, {"x-opt-b": 2}):
        delivery.modify(annotations=annotations)
        delivery = consumer.receive()
    assert {"x-opt-kept": 1, "x-opt-a": 1, "x-opt-b": 2}.items() <= delivery.message.annotations.items()


def test_one_subscribers_outcome_does_not_touch_anothers_copy(client, name):
    one, other = (client.receiver(f"dsub://{name}", name=f"{name}-{n}") for n in range(2))
    client.send(f"topic://{name}", "shared body")
    one.receive().modify(failed=True, annotations={"x-opt-tried": True})
    one.receive().reject()
    message = other.receive().message
    assert (message.body, message.delivery_count) == ("shared body", 0)
    assert "x-opt-tried" not in (message.annotations or {})
