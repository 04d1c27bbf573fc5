"""The methods `exchange.*` and `queue.*` of AMQP 0-9-1. The codes and texts are those that RabbitMQ 4.2 gives."""

import json
import time

import pika
import pytest
from proton import Message

from support.amqp091 import confirming, get, ready_count, refusal, subscribe, wait
from support.management import Management, exchange_address
from support.manifest_commands import export
from support.segments import at, run

QUORUM = {"x-queue-type": "quorum"}
DELAYED = {"exchange_type": "x-delayed-message", "arguments": {"x-delayed-type": "direct"}}
DELAY_MS = 700


@pytest.fixture
def connection(broker, connect091):
    return connect091(broker)


@pytest.fixture
def channel(connection):
    return confirming(connection)


@pytest.fixture
def refused(connection):
    """`refused("queue_declare", ...)` calls the method on a channel of its own, and gives the code and the text."""
    return lambda method, *args, **options: refusal(lambda: getattr(connection.channel(), method)(*args, **options))


def delayed_by(value):
    return pika.BasicProperties(headers={"x-delay": value})


def test_a_declaration_counts_ready_messages_and_consumers(connection, channel, name):
    channel.queue_declare(name)
    for _ in range(4):
        channel.basic_publish("", name, b"")
    get(channel, name, auto_ack=False)
    channel.basic_qos(prefetch_count=1)
    deliveries = subscribe(channel, name)
    wait(connection, lambda: deliveries, "a delivery")
    for passive in (True, False):
        counts = channel.queue_declare(name, passive=passive).method
        assert (counts.message_count, counts.consumer_count) == (2, 1)
    assert channel.queue_purge(name).method.message_count == 2


@pytest.mark.parametrize("method", ["queue_purge", "basic_get"])
def test_a_missing_queue_is_not_found(refused, method):
    missing = (404, "NOT_FOUND - no queue 'missing' in vhost '/'")
    assert refused(method, "missing") == refused("queue_declare", "missing", passive=True) == missing
    assert refused("queue_bind", "missing", "amq.direct") == missing
    assert refused("queue_bind", "missing", "other") == (404, "NOT_FOUND - no exchange 'other' in vhost '/'")


@pytest.mark.parametrize("missing", ["missing", "queue://invalid"])
def test_deleting_or_unbinding_what_is_missing_succeeds(channel, missing):
    assert channel.queue_delete(missing).method.message_count == 0
    channel.exchange_delete(missing)
    channel.queue_unbind(missing, missing, "key")
    channel.exchange_unbind(missing, missing, "key")


@pytest.mark.parametrize(
    ("first", "second", "argument", "values"),
    [
        ({}, {"durable": True}, "durable", "'true' but current is 'false'"),
        ({"auto_delete": True}, {}, "auto_delete", "'false' but current is 'true'"),
        (
            {"durable": True},
            {"durable": True, "arguments": QUORUM},
            "x-queue-type",
            "'quorum' but current is 'classic'",
        ),
        (
            {"arguments": {"x-max-priority": 3}},
            {"arguments": {"x-max-priority": 4}},
            "x-max-priority",
            "'4' but current is '3'",
        ),
        (
            {},
            {"arguments": {"x-message-ttl": 5}},
            "x-message-ttl",
            "the value '5' of type 'signedint' but current is none",
        ),
    ],
)
def test_a_queue_that_differs_is_refused(channel, refused, name, first, second, argument, values):
    channel.queue_declare(name, **first)
    text = f"PRECONDITION_FAILED - inequivalent arg '{argument}' for queue '{name}' in vhost '/': received {values}"
    assert refused("queue_declare", name, **second) == (406, text)


def test_only_the_arguments_that_rabbitmq_compares_have_to_be_the_same(channel, name):
    channel.queue_declare(name, arguments={"x-custom": 1, "x-consumer-timeout": 60_000})
    channel.queue_declare(name, arguments={"x-queue-type": "classic"})


@pytest.mark.parametrize(
    ("options", "saying"),
    [
        ({"arguments": {"x-message-ttl": -1}}, "invalid arg 'x-message-ttl' for queue"),
        ({"arguments": {"x-expires": 2**40}}, "invalid arg 'x-expires' for queue"),
        ({"arguments": {"x-max-priority": 256}}, "invalid arg 'x-max-priority' for queue"),
        ({"arguments": {"x-delivery-limit": 3}}, "of queue type rabbit_classic_queue"),
        ({"arguments": QUORUM}, "invalid property 'non-durable' for queue"),
    ],
)
def test_a_bad_argument_is_named_and_makes_no_queue(refused, name, options, saying):
    code, text = refused("queue_declare", name, **options)
    assert (code, saying in text) == (406, True), text
    assert refused("queue_declare", name, passive=True)[0] == 404


def test_the_broker_names_a_queue_and_an_empty_name_means_the_last(channel, refused):
    name = channel.queue_declare("", exclusive=True).method.queue
    assert name.startswith("amq.gen-")
    channel.queue_bind("", "amq.direct", "")
    channel.basic_publish("amq.direct", name, b"")
    assert channel.queue_purge("").method.message_count == 1
    assert refused("queue_purge", "") == (404, "NOT_FOUND - no previously declared queue")


def test_names_that_start_with_amq_and_the_default_exchange_are_the_brokers(channel, refused, name):
    channel.exchange_declare("amq.topic", "topic", durable=True)
    assert refused("exchange_declare", "amq.topic", "topic")[0] == 406
    for what in ("queue", "exchange"):
        text = f"ACCESS_REFUSED - {what} name 'amq.own' contains reserved prefix 'amq.*'"
        assert refused(f"{what}_declare", "amq.own") == (403, text)
    assert refused("exchange_delete", "amq.topic")[0] == 403
    default = (403, "ACCESS_REFUSED - operation not permitted on the default exchange")
    assert refused("exchange_declare", "", passive=True) == refused("exchange_delete", "") == default
    assert refused("queue_bind", name, "") == refused("exchange_bind", "", "amq.topic") == default


def test_the_probes_for_direct_reply_to_are_answered(channel, refused, name):
    assert channel.queue_declare("amq.rabbitmq.reply-to", passive=True).method.consumer_count == 1
    assert refused("queue_declare", "amq.rabbitmq.reply-to.gone", passive=True)[0] == 404
    channel.queue_declare(name)
    subscribe(channel, "amq.rabbitmq.reply-to", auto_ack=True)
    channel.basic_publish("", name, b"", pika.BasicProperties(reply_to="amq.rabbitmq.reply-to"))
    assert channel.queue_declare(get(channel, name).properties.reply_to, passive=True).method.consumer_count == 1


def test_an_exclusive_queue_is_locked_and_ends_with_its_connection(broker, connect091, channel, refused, name):
    owner = connect091(broker)
    owner.channel().queue_declare(name, exclusive=True)
    locked = f"RESOURCE_LOCKED - cannot obtain exclusive access to locked queue '{name}' in vhost '/'."
    for method, *more in [["queue_declare"], ["queue_declare", True], ["queue_delete"], ["queue_bind", "amq.direct"]]:
        code, text = refused(method, name, *more)
        assert (code, text[: len(locked)]) == (405, locked)
    owner.close()
    assert refused("queue_declare", name, passive=True)[0] == 404


@pytest.mark.parametrize("ending", ["basic.cancel", "channel.close", "connection.close"])
def test_auto_delete_has_happened_on_every_pod_when_the_consumers_end_is_answered(cluster, connect091, name, ending):
    here, there = (connect091(pod) for pod in cluster.pods[1:])
    channel = here.channel()
    channel.exchange_declare(name, auto_delete=True)
    channel.queue_declare(name, auto_delete=True)
    channel.queue_bind(name, name)
    channel.basic_get(name)
    tag = channel.basic_consume(name, print)
    endings = {"basic.cancel": lambda: channel.basic_cancel(tag), "channel.close": channel.close}
    endings.get(ending, here.close)()
    assert refusal(lambda: there.channel().queue_declare(name, passive=True))[0] == 404
    assert refusal(lambda: there.channel().exchange_declare(name, passive=True))[0] == 404


def test_a_passive_declaration_puts_expiry_off(broker, channel, name):
    channel.queue_declare(name, arguments={"x-expires": 1500})
    for _ in range(8):
        time.sleep(0.25)
        channel.queue_declare(name, passive=True)
    broker.await_gone(name)


def test_an_exclusive_consumer_keeps_out_those_of_either_protocol(broker, channel, refused, name):
    channel.queue_declare(name)
    subscribe(channel, name, exclusive=True)
    text = f"ACCESS_REFUSED - queue '{name}' in vhost '/' in exclusive use"
    assert refused("basic_consume", name, print) == (403, text)
    with pytest.raises(Exception, match="in exclusive use"):
        broker.connect().receiver(name)


def test_a_deletion_can_depend_on_being_empty_or_unused(channel, refused, name):
    channel.exchange_declare(name)
    channel.queue_declare(name)
    channel.queue_bind(name, name)
    channel.basic_publish(name, name, b"")
    of = f"'{name}' in vhost '/'"
    assert refused("queue_delete", name, if_empty=True) == (406, f"PRECONDITION_FAILED - queue {of} not empty")
    assert refused("exchange_delete", name, if_unused=True) == (406, f"PRECONDITION_FAILED - exchange {of} in use")
    tag = channel.basic_consume(name, print, auto_ack=True)
    assert refused("queue_delete", name, if_unused=True) == (406, f"PRECONDITION_FAILED - queue {of} in use")
    channel.basic_cancel(tag)
    channel.basic_publish(name, name, b"")
    assert channel.queue_delete(name, if_unused=True).method.message_count == 1
    channel.exchange_delete(name, if_unused=True)


@pytest.mark.parametrize(
    ("second", "argument", "values"),
    [
        ({"exchange_type": "topic"}, "type", "'topic' but current is 'direct'"),
        (DELAYED, "type", "'x-delayed-message' but current is 'direct'"),
        ({"durable": True}, "durable", "'true' but current is 'false'"),
        ({"internal": True}, "internal", "'true' but current is 'false'"),
        (
            {"arguments": {"alternate-exchange": "a"}},
            "alternate-exchange",
            "the value 'a' of type 'longstr' but current is none",
        ),
    ],
)
def test_an_exchange_that_differs_is_refused(channel, refused, name, second, argument, values):
    channel.exchange_declare(name)
    text = f"PRECONDITION_FAILED - inequivalent arg '{argument}' for exchange '{name}' in vhost '/': received {values}"
    assert refused("exchange_declare", name, **second) == (406, text)


def test_an_exchange_needs_a_known_type(refused, name):
    assert refused("exchange_declare", name, "x-odd") == (406, "PRECONDITION_FAILED - unknown exchange type 'x-odd'")
    assert "'x-delayed-type'" in refused("exchange_declare", name, "x-delayed-message")[1]


def test_an_internal_exchange_is_reached_only_by_a_binding(connection, channel, name):
    channel.exchange_declare(name, "fanout", internal=True)
    channel.queue_declare(name)
    channel.queue_bind(name, name)
    for change in (channel.exchange_bind, channel.exchange_unbind):
        change(name, "amq.topic", f"{name}.#")
        channel.basic_publish("amq.topic", name, b"")
        assert ready_count(channel, name) == 1
    text = f"ACCESS_REFUSED - cannot publish to internal exchange '{name}' in vhost '/'"
    assert refusal(lambda: confirming(connection).basic_publish(name, "", b"")) == (403, text)


@pytest.mark.parametrize(
    "odd", ["n" * 255, "#a", "$a", "a/*", "*", "a/>", "a b/é", "celery@host.celery.pidbox", "Shop.Events:Paid--Item--"]
)
def test_a_queue_and_an_exchange_can_have_the_names_that_rabbitmq_takes(channel, odd):
    channel.exchange_declare(odd)
    channel.queue_declare(odd)
    channel.queue_bind(odd, odd, odd)
    channel.exchange_declare("a/b")
    for exchange in (odd, "", "a/b"):
        channel.basic_publish(exchange, odd, b"")
    assert channel.queue_delete(odd).method.message_count == 2
    channel.exchange_delete(odd)


def test_a_chain_of_28_delays_carries_a_message_as_kombu_builds_it(channel, name):
    channel.exchange_declare(f"{name}-delivery", "topic", durable=True)
    channel.queue_declare(name)
    channel.queue_bind(name, f"{name}-delivery", f"#.{name}")
    below = f"{name}-delivery"
    for level in range(28):
        own, start = f"{name}-{level}", "*." * (27 - level)
        retry = {"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}
        arguments = QUORUM | retry | {"x-message-ttl": 2**level * 1000, "x-dead-letter-exchange": below}
        channel.exchange_declare(own, "topic", durable=True)
        channel.queue_declare(own, durable=True, arguments=arguments)
        channel.queue_bind(own, own, f"{start}1.#")
        channel.exchange_bind(below, own, f"{start}0.#")
        below = own
    channel.basic_publish(below, "1." + "0." * 27 + name, b"in four years")
    channel.basic_publish(below, "0." * 27 + f"1.{name}", b"in a second")
    assert (get(channel, name).body, ready_count(channel, below)) == (b"in a second", 1)


def test_a_classic_queue_has_no_delivery_limit_and_discards_what_is_rejected(broker, connection, channel, name):
    channel.queue_declare(name, durable=True)
    channel.basic_publish("", name, b"")
    for _ in range(25):
        channel.basic_nack(get(channel, name, auto_ack=False).tag)
    channel.basic_reject(get(channel, name, auto_ack=False).tag, requeue=False)
    broker.queue(name, messages=0, deadLetters=0)
    assert not broker.queues("#DEAD_MSG_QUEUE")


def test_a_quorum_queue_discards_what_is_rejected_and_keeps_what_exceeds_its_limit(start_broker, connect091):
    broker = start_broker()
    channel = connect091(broker).channel()
    channel.queue_declare("work", durable=True, arguments=QUORUM)
    for body in (b"rejected", b"poison"):
        channel.basic_publish("", "work", body)
    channel.basic_reject(get(channel, "work", auto_ack=False).tag, requeue=False)
    for _ in range(21):
        channel.basic_nack(get(channel, "work", auto_ack=False).tag)
    broker.queue("work", messages=0, deadLetters=0)
    broker.queue("#DEAD_MSG_QUEUE", messages=1)
    kept = get(channel, "#DEAD_MSG_QUEUE")
    assert (kept.body, kept.properties.headers["x-death"][0]["reason"]) == (b"poison", "delivery_limit")


def test_either_protocol_declares_what_the_other_made_and_changes_no_default(start_broker, connect091):
    broker = start_broker()
    channel, management = connect091(broker).channel(), Management(broker.connect())
    channel.queue_declare("old", durable=True, arguments={"x-max-priority": 5})
    channel.exchange_declare("old")
    assert management.put_queue("new", max_priority=5).status == 201
    assert management.put_exchange("new").status == 204

    assert (management.put_queue("old", max_priority=5).status, management.put_exchange("old").status) == (200, 204)
    channel.queue_declare("new", durable=True, arguments={"x-max-priority": 5})
    channel.exchange_declare("new")
    items = json.loads(export(broker, "-ojson").stdout)["items"]
    found = {item["metadata"]["name"]: item["spec"] for item in items if item["kind"] == "Queue"}
    ring = {"limits": {"overflow": "DropOldest"}}
    assert found["new"] == ring | {"priorities": True, "consumerTimeout": "30m"}
    classic = {"deliveryLimit": -1, "deadLetter": {"strategy": "Discard"}, "countsOnlyReady": True}
    assert found["old"] == ring | classic | {"maxPriority": 5}


@pytest.mark.parametrize("delay", [DELAY_MS, str(DELAY_MS)])
def test_a_delayed_exchange_holds_back_only_the_messages_that_ask_for_it(channel, name, delay):
    channel.exchange_declare(name, **DELAYED)
    channel.queue_declare(name)
    channel.queue_bind(name, name)
    sent = time.monotonic()
    channel.basic_publish(name, name, b"late", delayed_by(delay))
    channel.basic_publish(name, name, b"negative", delayed_by(-DELAY_MS))
    channel.basic_publish("", name, b"direct", delayed_by(3_600_000))
    assert {get(channel, name).body for _ in range(2)} == {b"negative", b"direct"}
    assert get(channel, name).body == b"late"
    assert time.monotonic() - sent >= (DELAY_MS - 2) / 1000


def test_a_delayed_exchange_serves_amqp_1_0_too(client, channel, name):
    management = Management(client)
    assert management.put_exchange(name, "x-delayed-message", arguments={"x-delayed-type": "fanout"}).status == 204
    channel.queue_declare(name)
    channel.queue_bind(name, name)
    client.send(exchange_address(name), Message("late", properties={"x-delay": 3_600_000}), "now")
    assert ready_count(channel, name) == 1


def test_a_backup_keeps_what_was_declared(start_broker, connect091, tmp_path):
    source, target = start_broker(), start_broker()
    channel = connect091(source).channel()
    channel.exchange_declare("later/*", **DELAYED)
    channel.queue_declare("q" * 255, durable=True, arguments={"x-max-priority": 5})
    channel.queue_bind("q" * 255, "later/*", "key")
    run("backup", tmp_path / "backup", *at(source))
    run("restore", tmp_path / "backup", *at(target))
    assert export(target).stdout == export(source).stdout
    assert "delayed: true" in export(target).stdout
    restored = connect091(target).channel()
    assert "'durable'" in refusal(lambda: restored.exchange_declare("later/*", durable=True, **DELAYED))[1]
