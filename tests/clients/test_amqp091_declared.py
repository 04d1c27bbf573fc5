"""AMQP 0-9-1's declarations against resources: they pass, or say what to add to which manifest."""

import json
import re

import pika
import pytest

from support.amqp091 import confirming, get, ready_count, refusal
from support.cli import Cli
from support.management import Management
from support.manifest_commands import export, moorline
from support.manifests import ANYTHING, PASSWORD, profile, queue, topic
from support.versions import held

SUBSCRIPTIONS = [
    {"topic": "events", "subjectPatterns": ["order.#", "refund"]},
    {"topic": "amq.direct", "subjects": ["a", "b"]},
    {"topic": "plain"},
]
MANIFESTS = [
    topic("events", exchange={"type": "Topic", "alternate": "plain"}),
    topic("later", exchange={"type": "Fanout", "delayed": True}, subscriptions=[{"topic": "events"}]),
    topic("plain"),
    queue(
        "shop-orders",
        address="orders",
        subscriptions=SUBSCRIPTIONS,
        messageTTL="1m",
        deadLetter={"exchange": "plain"},
        limits={"maxMessages": 100},
    ),
    queue("reminders", subscriptions=[{"topic": "later"}]),
    *profile("app", publish=ANYTHING, consume=ANYTHING),
    *profile("reader", consume=["queue://reminders"]),
]
EVERY_ARGUMENT = {
    "x-message-ttl": 90_000,
    "x-dead-letter-exchange": "dead",
    "x-dead-letter-routing-key": "key",
    "x-max-length": 5,
    "x-max-length-bytes": 1000,
    "x-overflow": "drop-head",
    "x-max-priority": 10,
    "x-single-active-consumer": True,
    "x-consumer-timeout": 1500,
}


@pytest.fixture
def app(broker, connect091):
    return connect091(broker, "app")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"durable": True},
        {"durable": True, "arguments": {"x-queue-type": "quorum", "x-delivery-limit": 20, "x-max-length": 100}},
        {"arguments": {"x-message-ttl": 60_000, "x-dead-letter-exchange": "plain", "x-queue-mode": "lazy"}},
    ],
)
def test_a_queue_can_be_declared_with_any_part_of_what_it_has(app, options):
    assert app.channel().queue_declare("orders", **options).method.queue == "orders"


def test_exchanges_and_bindings_that_the_resources_have_can_be_declared(app):
    channel = app.channel()
    channel.exchange_declare("events", "topic")
    channel.exchange_declare("events", "topic", durable=True, arguments={"alternate-exchange": "plain"})
    channel.exchange_declare("later", "x-delayed-message", arguments={"x-delayed-type": "fanout"})
    channel.exchange_declare("plain", "topic")
    for exchange, key in [("events", "order.*.new"), ("events", "refund"), ("amq.direct", "b"), ("plain", "any")]:
        channel.queue_bind("orders", exchange, key)
    channel.exchange_bind("later", "events", "order.#")
    channel.queue_unbind("orders", "events", "not.bound")


@pytest.mark.parametrize(
    ("method", "args", "options", "code", "saying"),
    [
        (
            "queue_declare",
            ["orders"],
            {"arguments": {"x-message-ttl": 5000, "x-max-priority": 3}},
            406,
            "inequivalent arg 'x-message-ttl' for queue 'orders' in vhost '/': "
            "in Queue default/shop-orders, set spec.messageTTL: 5s and spec.maxPriority: 3",
        ),
        ("queue_declare", ["orders"], {"auto_delete": True}, 406, "Queue default/shop-orders declares it as durable"),
        ("queue_declare", ["orders"], {"exclusive": True}, 405, "cannot obtain exclusive access"),
        ("queue_declare", ["plain"], {}, 403, 'ClientProfile "app" needs `create.queues`'),
        ("queue_delete", ["orders"], {}, 403, "change Queue default/shop-orders instead"),
        ("exchange_delete", ["events"], {}, 403, "change Topic default/events instead"),
        ("exchange_declare", ["plain", "fanout"], {}, 406, "in Topic default/plain, set spec.exchange.type: Fanout"),
        (
            "exchange_declare",
            ["events", "x-delayed-message"],
            {"arguments": {"x-delayed-type": "topic"}},
            406,
            "in Topic default/events, set spec.exchange.delayed: true",
        ),
        (
            "queue_bind",
            ["orders", "events", "user.*"],
            {},
            403,
            'Queue default/shop-orders, add {topic: "events", subjectPatterns: ["user.*"]} to spec.subscriptions',
        ),
        ("queue_unbind", ["orders", "amq.direct", "a"], {}, 403, 'remove {topic: "amq.direct", subjects: ["a"]} from'),
        ("exchange_bind", ["events", "amq.fanout"], {}, 403, 'in Topic default/events, add {topic: "amq.fanout"}'),
    ],
)
def test_a_refusal_names_the_manifest_and_the_field(app, method, args, options, code, saying):
    found, text = refusal(lambda: getattr(app.channel(), method)(*args, **options))
    assert (found, saying in text) == (code, True), text


def test_a_client_learns_nothing_of_what_it_has_no_right_to(broker, connect091):
    reader = connect091(broker, "reader")
    texts = [refusal(lambda it=it: reader.channel().queue_declare(it, passive=True)) for it in ("orders", "absent")]
    assert texts[0] == (403, texts[1][1].replace("absent", "orders"))
    assert texts[0][1].startswith("ACCESS_REFUSED - access to queue 'orders' in vhost '/' refused")


def test_doing_as_the_refusals_say_makes_the_declarations_pass(start_broker, connect091):
    head = "apiVersion: moorline.dev/v1\nkind: Queue\nmetadata: {name: q}\nspec:\n"
    broker, fields, limits, bindings = start_broker(queue("q")), [], [], []
    connection = connect091(broker)
    for key, value in EVERY_ARGUMENT.items():
        arguments = {key: value} if "dead" not in key else {k: v for k, v in EVERY_ARGUMENT.items() if "dead" in k}
        arguments |= {"x-max-length": 5} if key == "x-overflow" else {}
        text = refusal(lambda it=arguments: connection.channel().queue_declare("q", arguments=it))[1]
        for field in text.split(", set spec.")[1].split(" and spec."):
            (limits if field.startswith("limits.") else fields).append(field.removeprefix("limits."))
    headers = {"x-match": "any", "s": "text", "i": 1, "b": True, "present": None}
    asked = [("amq.direct", "", None), ("amq.topic", 'a."*', None), ("amq.headers", "", headers)]
    for binding in asked:
        text = refusal(lambda it=binding: connection.channel().queue_bind("q", *it))[1]
        bindings += re.findall(r"add (.*) to spec", text)

    fields += [f"limits: {{{', '.join(set(limits))}}}", f"subscriptions: [{', '.join(bindings)}]"]
    broker.apply(head + "".join(f"  {field}\n" for field in set(fields)))
    channel = connection.channel()
    channel.queue_declare("q", arguments=EVERY_ARGUMENT)
    for binding in asked:
        channel.queue_bind("q", *binding)


def test_a_declared_exchange_delays_and_explain_says_so(start_broker, connect091):
    broker = start_broker(*MANIFESTS[1:2], queue("reminders", subscriptions=[{"topic": "later"}]))
    channel = confirming(connect091(broker))
    channel.basic_publish("later", "", b"", pika.BasicProperties(headers={"x-delay": 3_600_000}))
    assert (ready_count(channel, "reminders"), broker.queue("reminders")["messages"]) == (0, 1)
    assert "holds it back for 5000 ms" in Cli(broker)("explain", "later", "--property", "x-delay=5000").text


def declare_as_an_application(channel):
    channel.exchange_declare("tasks", "x-delayed-message", arguments={"x-delayed-type": "direct"})
    channel.exchange_declare("all/*", "fanout")
    channel.queue_declare("tasks", durable=True, arguments={"x-max-length": 1, "x-max-priority": 10})
    channel.queue_bind("tasks", "tasks", "")
    channel.queue_bind("tasks", "all/*", "ignored")


def check_it_is_classic(broker, channel):
    channel.basic_publish("tasks", "", b"held")
    for _ in range(25):
        channel.basic_nack(get(channel, "tasks", auto_ack=False).tag)
    held = get(channel, "tasks", auto_ack=False)
    channel.basic_publish("all/*", "", b"ready")
    assert channel.queue_purge("tasks").method.message_count == 1
    broker.queue("tasks", messages=1)
    channel.basic_reject(held.tag, requeue=False)
    broker.queue("tasks", messages=0, deadLetters=0)
    assert not broker.queues("#DEAD_MSG_QUEUE")


def test_an_application_goes_on_unchanged_once_its_topology_is_exported_to_git(start_broker, connect091):
    broker = start_broker()
    channel = confirming(connect091(broker))
    declare_as_an_application(channel)
    broker.apply(export(broker).stdout)
    assert {"tasks", "all"} <= set(broker.resource_names())
    declare_as_an_application(channel)
    check_it_is_classic(broker, channel)


def test_an_application_goes_on_unchanged_once_its_definitions_are_imported(start_broker, connect091):
    definitions = {
        "users": [{"name": "app", "password": PASSWORD}],
        "permissions": [{"user": "app", "vhost": "/", "configure": "", "write": ".*", "read": ".*"}],
        "exchanges": [
            {"name": "tasks", "type": "x-delayed-message", "arguments": {"x-delayed-type": "direct"}},
            {"name": "all/*", "type": "fanout"},
            {"name": "brief", "type": "topic", "auto_delete": True},
        ],
        "queues": [
            {"name": "tasks", "arguments": {"x-max-length": 1, "x-max-priority": 10}},
            {"name": "expiring", "arguments": {"x-expires": 60_000}},
        ],
        "bindings": [
            {"source": source, "destination": "tasks", "destination_type": "queue", "routing_key": ""}
            for source in ("tasks", "all/*")
        ],
    }
    broker = start_broker(moorline("import", "-", stdin=json.dumps(definitions)).stdout)
    channel = confirming(connect091(broker, "app"))
    declare_as_an_application(channel)
    channel.exchange_declare("brief", "topic", auto_delete=True)
    channel.queue_declare("expiring", durable=True, arguments={"x-expires": 60_000})
    channel.basic_consume("amq.rabbitmq.reply-to", print, auto_ack=True)
    check_it_is_classic(broker, channel)


def test_what_the_last_release_cannot_store_waits_for_the_cluster_version(make_broker):
    broker = make_broker(queue("ready", countsOnlyReady=True), queue("long", address="q" * 251), queue("plain"))
    broker.program = held()
    management = Management(broker.start().connect())
    assert broker.resource_names() == ["plain"]
    delayed = management.put_exchange("later", "x-delayed-message", arguments={"x-delayed-type": "direct"})
    for reply in (delayed, management.put_queue("q" * 251), management.put_exchange("x" * 251)):
        assert "newer cluster version" in reply.body
