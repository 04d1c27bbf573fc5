"""Messages on AMQP 0-9-1, and between it and 1.0. Tests that take `server` also run against a real RabbitMQ."""

import uuid
from datetime import UTC, datetime
from decimal import Decimal

import proton
import pytest
from pika import BasicProperties
from proton import Message, int32, symbol, timestamp, ulong

from support.amqp091 import confirming, get, ready_count, refusal, subscribe, wait
from support.cli import Cli
from support.client import Connection
from support.manifests import ANYTHING, profile, queue
from support.rabbitmq import running_rabbitmq
from support.segments import at, run_json
from support.termini import selector

ID = uuid.UUID("550e8400-e29b-41d4-a716-446655440000")
NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)
# In no order, and with values that 1.0 has no place for.
AWKWARD = {
    "x-first": {"nested": [1, {"deep": None}]},
    "price": Decimal("-1.25"),
    "limits": [None, 2**40],
    "bytes": b"\xff\x00",
    "nul": "a\0b",
    "when": NOON,
    "x-exchange": "forged",
    "x-opt-delivery-delay": 3_600_000,
}


@pytest.fixture(scope="module")
def rabbitmq(tmp_path_factory):
    with running_rabbitmq(tmp_path_factory.mktemp("rabbitmq")) as running:
        yield running


@pytest.fixture(params=["broker", "rabbitmq"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def channel(server, connect091, name):
    """A confirming channel, with the queue `name` declared."""
    channel = confirming(connect091(server))
    channel.queue_declare(name, durable=True)
    return channel


@pytest.fixture
def amqp10(server):
    connection = Connection(server.address_of("amqp")).open()
    yield connection
    connection.drop()


def receive(amqp10, name):
    receiver = amqp10.receiver(f"/queues/{name}")
    receiver.flow(1)
    return receiver.receive()


def given(properties):
    return {name: value for name, value in vars(properties).items() if value is not None}


def encoded(properties):
    return b"".join(properties.encode())


def section(number, contents):
    data = proton.Data()
    data.put_object(proton.Described(ulong(number), contents))
    return bytes(data.encode())


def reject(channel, name):
    channel.basic_reject(get(channel, name, auto_ack=False).tag, requeue=False)


@pytest.mark.parametrize(
    "sent",
    [
        BasicProperties(),
        BasicProperties(headers={}, delivery_mode=1, priority=0),
        BasicProperties(headers=AWKWARD, cluster_id="c", message_id=ID.urn.upper(), type="amqp-1.0"),
        BasicProperties(expiration=str(2**33), reply_to="/queues/a b", app_id="till", user_id="guest", timestamp=2**63),
    ],
)
def test_properties_come_back_as_they_were_sent(channel, name, sent):
    channel.basic_publish("", name, b"body", sent)
    got = get(channel, name)
    assert (vars(got.properties), got.body, got.method.exchange) == (vars(sent), b"body", "")


def test_a_consumer_on_1_0_gets_rabbitmqs_conversion(channel, amqp10, name):
    headers = {"n": 1, "when": NOON, "list": [1], "x-table": {"k": "v"}, "CC": ["copy"], "BCC": ["blind"]}
    sent = BasicProperties("a/b", "gzip", headers, 2, 7, "c-1", "r x", "600000", ID.urn, 5, "order", "guest", "till")
    channel.basic_publish("", name, b"body", sent)
    got = receive(amqp10, name).message
    assert (got.durable, got.priority, got.ttl) == (True, 7, pytest.approx(600, abs=60))
    assert (got.id, got.correlation_id, got.reply_to, got.user_id) == (ID, "c-1", "/queues/r%20x", b"guest")
    assert (got.content_type, got.content_encoding, got.creation_time, got.group_id) == ("a/b", "gzip", 5, "till")
    assert got.properties == {"n": 1, "when": NOON.timestamp() * 1000}
    route = {"x-exchange": "", "x-routing-key": name, "x-cc": ["copy"]}
    assert got.annotations == route | {"x-basic-type": "order", "x-table": {"k": "v"}}
    assert (bytes(got.body), got.inferred, got.instructions) == (b"body", True, None)


def test_a_consumer_on_0_9_1_gets_rabbitmqs_conversion(channel, amqp10, name):
    sent = Message(b"body", inferred=True, durable=True, priority=7, ttl=600, id=ID, correlation_id=b"\xff")
    sent.reply_to, sent.subject, sent.content_type, sent.group_id = "/queues/r%20x", "lost", "a/b", "till"
    sent.creation_time = 5.999
    sent.properties = {"n": int32(1), "when": timestamp(NOON.timestamp() * 1000), "kind": symbol("s")}
    sent.annotations = {symbol("x-basic-type"): "order", symbol("x-list"): [1, {"k": None}], symbol("x-cc"): ["copy"]}
    amqp10.send(f"/queues/{name}", sent)
    got = get(channel, name)
    assert (got.method.exchange, got.method.routing_key, got.body) == ("", name, b"body")
    headers = {"n": 1, "when": NOON, "kind": "s", "x-list": [1, {"k": None}], "CC": ["copy"]}
    assert given(got.properties) == {
        "content_type": "a/b",
        "headers": headers | {"x-correlation-id": b"\xff"},
        "delivery_mode": 2,
        "priority": 7,
        "reply_to": "r x",
        "expiration": "600000",
        "message_id": ID.urn,
        "timestamp": 5,
        "type": "order",
        "app_id": "till",
    }


def test_a_body_that_is_not_data_stays_encoded(channel, amqp10, name):
    sender = amqp10.sender(f"/queues/{name}")
    value, data = section(0x77, "text"), section(0x75, b"ab")
    for payload, body, properties in [(value, value, {"type": "amqp-1.0"}), (data + data, b"abab", {})]:
        assert sender.post_encoded(payload).outcome == "accepted"
        got = get(channel, name)
        assert (got.body, given(got.properties)) == (body, properties)


def test_a_headers_exchange_sees_every_header(channel, name):
    wanted = {"text": "a", "price": Decimal("1.5"), "list": [1, "b"], "x-n": 7}
    channel.queue_bind(name, "amq.headers", arguments=wanted | {"x-match": "all-with-x"})
    for headers in [*(wanted | {key: 0} for key in wanted), wanted]:
        channel.basic_publish("amq.headers", "", b"", BasicProperties(headers=headers))
    assert get(channel, name).properties.headers == wanted
    assert ready_count(channel, name) == 0


def test_only_cc_and_bcc_add_routing_keys(channel, name):
    channel.basic_publish("", "nowhere", b"forged", BasicProperties(headers={"x-cc": [name], "x-opt-all-cc": [name]}))
    channel.basic_publish("", "nowhere", b"blind", BasicProperties(headers={"BCC": [name]}))
    got = get(channel, name)
    assert (got.body, got.method.routing_key, got.properties.headers) == (b"blind", "nowhere", {})


@pytest.mark.parametrize(
    ("sent", "text"),
    [
        (BasicProperties(expiration="soon"), "invalid expiration 'soon': no_integer"),
        (BasicProperties(headers={"CC": "a"}), 'invalid message: {unacceptable_type_in_header,"CC",longstr}'),
    ],
)
def test_a_bad_property_closes_the_channel(channel, name, sent, text):
    assert refusal(lambda: channel.basic_publish("", name, b"", sent)) == (406, f"PRECONDITION_FAILED - {text}")


def test_app_id_does_not_tie_messages_to_one_consumer(channel, name):
    channel.basic_qos(prefetch_count=1)
    first, second = subscribe(channel, name), subscribe(channel, name)
    for _ in range(2):
        channel.basic_publish("", name, b"", BasicProperties(app_id="till"))
    wait(channel.connection, lambda: first and second, "a message for each consumer")


def test_x_death_counts_the_rounds_of_a_retry_and_keeps_the_first_route(channel, name):
    work, pause = f"{name}-work", f"{name}-pause"
    for source, target, more in [(work, pause, {}), (pause, work, {"x-message-ttl": 1})]:
        arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": target} | more
        channel.queue_declare(source, durable=True, arguments=arguments)
    channel.queue_bind(work, "amq.direct", name)
    channel.basic_publish("amq.direct", name, b"", BasicProperties(expiration="600000", headers={"CC": ["copy"]}))
    reject(channel, work)
    reject(channel, work)
    got = get(channel, work).properties
    assert given(got).keys() == {"headers"}
    deaths = got.headers.pop("x-death")
    assert all(isinstance(death.pop("time"), datetime) for death in deaths)
    first = {"exchange": "amq.direct", "routing-keys": [name, "copy"], "original-expiration": "600000"}
    assert deaths == [
        {"count": 2, "reason": "expired", "queue": pause, "exchange": "", "routing-keys": [pause]},
        {"count": 2, "reason": "rejected", "queue": work} | first,
    ]
    assert got.headers == {
        "CC": ["copy"],
        "x-first-death-exchange": "amq.direct",
        "x-first-death-queue": work,
        "x-first-death-reason": "rejected",
        "x-last-death-exchange": "",
        "x-last-death-queue": pause,
        "x-last-death-reason": "expired",
    }


def test_a_republished_dead_letter_starts_a_new_history(channel, name):
    properties = BasicProperties()
    for source in (f"{name}-a", f"{name}-b"):
        arguments = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": name}
        channel.queue_declare(source, durable=True, arguments=arguments)
        channel.basic_publish("", source, b"", properties)
        reject(channel, source)
        properties = get(channel, name).properties
        assert [(death["queue"], death["count"]) for death in properties.headers["x-death"]] == [(source, 1)]
        assert properties.headers["x-first-death-queue"] == source


def test_a_death_a_backup_and_a_redrive_keep_the_headers_in_order(start_broker, connect091, tmp_path):
    source = start_broker(queue("work", deadLetter={"queue": "dead"}), queue("dead"))
    channel = confirming(connect091(source))
    channel.basic_publish("", "work", b"body", BasicProperties(headers=AWKWARD, cluster_id="c"))
    reject(channel, "work")
    source.queue("dead", messages=1)
    run_json("backup", tmp_path / "backup", *at(source))

    target = start_broker()
    run_json("restore", tmp_path / "backup", *at(target))
    assert "limits" in Cli(target)("peek", "dead").text
    assert Cli(target).json("redrive", "dead")["moved"] == 1
    got = get(connect091(target).channel(), "work").properties
    assert got.headers.pop("x-opt-redrive-count") == 1
    got.headers = {key: value for key, value in got.headers.items() if "-death-" not in key}
    assert encoded(got) == encoded(BasicProperties(headers=AWKWARD, cluster_id="c"))


def test_a_selector_sees_headers_and_properties(broker, connect091, name):
    channel = confirming(connect091(broker))
    channel.queue_declare(name, durable=True)
    for region, correlation_id in [("us", "c"), ("eu", "d"), ("eu", "c")]:
        sent = BasicProperties(headers={"region": region, "list": []}, correlation_id=correlation_id)
        channel.basic_publish("", name, f"{region} {correlation_id}".encode(), sent)
    taken = broker.connect().take_all(name, filters={"f": selector("region = 'eu' AND JMSCorrelationID = 'c'")})
    assert list(map(bytes, taken)) == [b"eu c"]


def test_a_publisher_on_1_0_cannot_forge_a_user_id(start_broker, connect091):
    broker = start_broker(queue("work"), *profile("shop", publish=ANYTHING, consume=ANYTHING))
    original = encoded(BasicProperties(user_id="admin", type="order"))
    payload = section(0x71, {symbol("x-opt-basic-properties"): original}) + section(0x75, b"")
    assert broker.connect("shop").sender("work").post_encoded(payload).outcome == "accepted"
    assert given(get(connect091(broker, "shop").channel(), "work").properties) == {"type": "order"}
