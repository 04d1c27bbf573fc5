"""AMQP filter expressions and RabbitMQ's stream filter, on queues and on subscriptions."""

import time
import uuid

import pytest
from pika import BasicProperties
from proton import Described, Message, int32, symbol, timestamp, uint, ulong

from support.amqp091 import confirming
from support.cli import INCOMPLETE, NOT_FOUND, Cli
from support.links import refused
from support.management import Management
from support.manifest_commands import export
from support.manifests import queue
from support.segments import at, run_json
from support.termini import DURABLE, names_in, selector, symbol_keys

ID = uuid.UUID("550e8400-e29b-41d4-a716-446655440000")
STREAM_FILTER, MATCH_UNFILTERED = "rabbitmq:stream-filter", "rabbitmq:stream-match-unfiltered"


def fields(**wanted):
    return Described(ulong(0x173), symbol_keys({name.replace("_", "-"): value for name, value in wanted.items()}))


def properties(**wanted):
    return Described(ulong(0x174), wanted)


def sql(text):
    return Described(ulong(0x120), text)


def described(name, value):
    return Described(symbol(name), value)


def order(body="wanted", subject="order.new", region="EU", amount=7, value="red"):
    annotations = symbol_keys({"x-stream-filter-value": value} if value else {})
    found = {"region": region, "amount": int32(amount)}
    return Message(body, durable=True, subject=subject, properties=found, annotations=annotations)


# One filter of each kind, and a message that fails only that one.
EVERY_KIND = {
    "fields": fields(subject="&p:order."),
    "properties": properties(region="EU"),
    "sql-filter": sql("amount / 2 = 3.5"),
    "values": described(STREAM_FILTER, ["red", "blue"]),
}
OTHERS = [
    order("subject", subject="refund"),
    order("region", region="US"),
    order("amount", amount=6),
    order("value", value="green"),
]


@pytest.fixture(params=["queue", "topic"])
def address(request, name):
    return f"{request.param}://{name}"


@pytest.fixture
def passing(client, address):
    """`passing(filters, *messages)` gives the bodies of those that pass, and checks the filters in the answer."""

    def run(filters, *messages):
        receiver = client.receiver(address, filters=filters)
        assert receiver.source.filters == filters
        client.send(address, *messages)
        return receiver.take_all()

    return run


def test_filters_of_every_kind_must_all_match(passing):
    filters = EVERY_KIND | {"jms": selector("JMSType <> 'order.old'")}
    assert passing(filters, *OTHERS, order("old", subject="order.old"), order()) == ["wanted"]


def test_a_properties_filter_reads_fields_of_every_type(passing):
    sent = {"id": ID, "correlation_id": ulong(7), "content_type": "a/b", "creation_time": 5, "group_sequence": 3}
    changes = {
        "id": uuid.uuid4(),
        "correlation_id": "7",
        "content_type": "a/c",
        "creation_time": 6,
        "group_sequence": 4,
    }
    others = [Message(field, **sent | {field: value}) for field, value in changes.items()]
    wanted = fields(
        message_id=ID,
        correlation_id=ulong(7),
        content_type="a/b",
        creation_time=timestamp(5000),
        group_sequence=uint(3),
    )
    assert passing({"f": wanted}, *others, Message("wanted", **sent)) == ["wanted"]


def test_an_application_properties_filter_takes_a_suffix_a_number_and_a_null(passing):
    wanted = described("amqp:application-properties-filter", {"region": "&s:U", "amount": 7.0, "region2": None})
    full = {"region": "EU", "amount": int32(7), "region2": False}
    messages = [Message("suffix", properties=full | {"region": "UK"}), order("absent"), Message("all", properties=full)]
    assert passing({"f": wanted}, *messages) == ["all"]


def test_sql_is_not_the_dialect_of_selectors(passing):
    text = """p.subject LIKE "order.%" AND a.amount % 4 IN (1 + 2) AND [region] > 'DE' AND amount != 'x'"""
    assert passing({"sql-filter": described("amqp:sql-filter", text)}, *OTHERS[::2], order()) == ["wanted"]


def aged(**seconds_by_body):
    return [Message(body, creation_time=time.time() - seconds) for body, seconds in seconds_by_body.items()]


RECENT = {"sql-filter": sql("p.creation_time > UTC() - 3600000")}


def test_utc_is_the_time_of_the_broker(passing):
    assert passing(RECENT, *aged(old=7200, new=0)) == ["new"]


def test_utc_holds_for_a_message_too_large_to_filter_quickly(passing):
    messages = aged(old=7200, new=0)
    for message in messages:
        message.properties = {"padding": "x" * 2_000_000}
    assert passing(RECENT, *messages) == ["new"]


def test_utc_holds_for_what_another_exchange_passes_on_and_for_dead_letters(client, name):
    management = Management(client)
    assert management.put_exchange(name, "fanout").status < 300
    assert management.put_exchange(f"{name}-first", "fanout", arguments={"alternate-exchange": name}).status < 300
    assert management.put_queue(f"{name}-work", dead_letter_exchange=name).status < 300
    receiver = client.receiver(f"/exchanges/{name}", filters=RECENT)
    assert client.sender(f"/exchanges/{name}-first").post(*aged(old=7200)).outcome == "released"
    client.send(f"/exchanges/{name}-first", *aged(passed=0))
    client.send(f"{name}-work", *aged(old=7200, dead=0))
    for delivery in client.receiver(f"{name}-work").drain():
        delivery.reject()
    assert receiver.take(2) == ["passed", "dead"]


@pytest.mark.parametrize(
    ("filters", "expected"),
    [
        ({"f": described(STREAM_FILTER, "red")}, ["red"]),
        ({"f": described(STREAM_FILTER, ["red"]), "u": described(MATCH_UNFILTERED, True)}, ["red", "none"]),
        ({STREAM_FILTER: ["red", "blue"], MATCH_UNFILTERED: False}, ["red", "blue"]),
        ({MATCH_UNFILTERED: True}, ["red", "blue", "none"]),
    ],
    ids=["one", "unfiltered", "undescribed", "no values"],
)
def test_a_stream_filter_is_exact(passing, filters, expected):
    assert passing(filters, *(order(value or "none", value=value) for value in ("red", "blue", None))) == expected


def test_a_stream_filter_sees_the_header_of_an_amqp_091_publisher(start_broker, connect091):
    broker = start_broker(queue("orders"))
    channel = confirming(connect091(broker))
    for value in ("red", "blue"):
        channel.basic_publish("", "orders", value.encode(), BasicProperties(headers={"x-stream-filter-value": value}))
    assert broker.connect().take_all("orders", filters={STREAM_FILTER: "blue"}) == [b"blue"]


def test_a_queue_keeps_what_does_not_match_and_the_attach_offers_the_capabilities(client, name):
    receiver = client.receiver(name, filters=EVERY_KIND)
    assert names_in(receiver.answer["offered_capabilities"]) == ["AMQP_FILTEX_PROP_V1_0", "AMQP_FILTEX_SQL_V1_0"]
    client.send(name, *OTHERS, order())
    assert receiver.take_all() == ["wanted"]
    receiver.close()
    assert client.take_all(name) == [message.body for message in OTHERS]


@pytest.mark.parametrize(
    ("invalid", "cause"),
    [
        (sql("TRUE TRUE"), 'the SQL filter is wrong at character 6, near "TRUE"'),
        (fields(colour="red"), 'the properties filter is wrong at "colour"'),
        (properties(region="&EU"), "&p: for a prefix"),
        (described(STREAM_FILTER, 1), "must be a string"),
    ],
    ids=["sql", "field", "modifier", "stream"],
)
def test_an_invalid_filter_refuses_the_link(client, address, invalid, cause):
    with refused("amqp:invalid-field", cause):
        client.receiver(address, filters={"f": invalid})


def subscribe(broker):
    return broker.connect(container="app").receiver("topic://orders", name="audit", filters=EVERY_KIND, **DURABLE)


def test_a_durable_subscription_keeps_its_filters_across_a_restart_and_a_restore(start_broker, tmp_path):
    broker, restored = start_broker(), start_broker()
    subscribe(broker).detach()
    broker.connect().send("topic://orders", order("before"))
    broker.restart()
    run_json("backup", tmp_path / "backup", *at(broker))
    run_json("restore", tmp_path / "backup", *at(restored))
    for each in (broker, restored):
        each.connect().send("topic://orders", *OTHERS, order("after"))
        assert subscribe(each).take_all() == ["before", "after"]


def test_describe_explain_and_export_tell_of_the_filters(start_broker):
    broker = start_broker()
    subscribe(broker)
    description = Cli(broker)("describe", "subscription", "audit").text
    for words in [
        "stream filter value blue or red",
        'properties filter subject="&p:order."',
        'application properties filter region="EU"',
        "SQL filter amount / 2 = 3.5",
    ]:
        assert words in description
    explanation = Cli(broker)("explain", "topic://orders", exits=NOT_FOUND).text
    assert "fails the stream filter value blue or red" in explanation
    assert 'subscription "audit" has filters' in export(broker).stderr


def test_they_are_refused_until_the_cluster_version_is_2(start_broker, tmp_path):
    old, new = start_broker(args=["--max-cluster-version", "1"]), start_broker()
    for address in ("queue://orders", "topic://orders"):
        for key, each in EVERY_KIND.items():
            with refused("amqp:invalid-field", "needs a newer cluster version than 1"):
                old.connect().receiver(address, filters={key: each})
    subscribe(new).detach()
    run_json("backup", tmp_path / "backup", *at(new))
    done = Cli(old)("restore", tmp_path / "backup", exits=INCOMPLETE)
    assert "needs a newer cluster version than 1" in done.text + done.err
