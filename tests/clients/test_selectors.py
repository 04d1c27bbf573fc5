"""JMS selectors."""

import re

import pytest
from proton import Message, byte, float32, int32, uint

from support.links import Refused
from support.termini import selector

SAMPLE = Message(
    "sample",
    durable=True,
    priority=7,
    subject="invoice",
    id="ID:42",
    correlation_id="order-7",
    group_id="blue",
    creation_time=1_700_000_000,
    properties={
        "colour": "red",
        "quote": "it's 100%",
        "digits": "5",
        "a": int32(5),
        "b": byte(2),
        "big": 2**40,
        "unsigned": uint(4_000_000_000),
        "ratio": 2.5,
        "small": float32(0.5),
        "urgent": True,
        "sales-region": "EU",
    },
)

TRUE = [
    "",
    "colour = 'red' and a <> 4",
    "a > 4 AND a >= 5 AND a < 6 AND a <= 5",
    "a + b * 2 = 9 AND (a + b) * 2 = 14 AND -a = 0 - 5",
    "a / b = 2 AND a / 2.0 = ratio AND small = 0.5",
    "a = 5.0 AND a = 5. AND a = 0x5 AND a + 3 = 010 AND big = 1099511627776 AND ratio = 25E-1",
    "unsigned > 2147483647",
    "a BETWEEN 5 AND 6 AND a NOT BETWEEN 6 AND 9",
    "colour IN ('green', 'red') AND colour NOT IN ('blue')",
    "colour LIKE 'r_d' AND colour LIKE '%d' AND colour NOT LIKE 'r_'",
    "quote = 'it''s 100%' AND quote LIKE '%100!%' ESCAPE '!'",
    "missing IS NULL AND colour IS NOT NULL AND Colour IS NULL",
    "urgent AND urgent = TRUE AND NOT urgent = false",
    "a = 5 OR a = 1 AND a = 2",
    "missing = 1 OR a = 5",
    "NOT (missing = 1 AND a = 4)",
    "\"sales-region\" = 'EU'",
    "sales-region = 'EU'",
    "sales-region IN ('EU', 'US') AND sales-region LIKE 'E%' AND sales-region <> 'US'",
    "a-b = 3 AND a - b = 3",
    "JMSType = 'invoice'",
    "JMSPriority = 7",
    "JMSDeliveryMode = 'PERSISTENT'",
    "JMSTimestamp = 1700000000000",
    "JMSMessageID = 'ID:42'",
    "JMSCorrelationID = 'order-7'",
    "JMSXGroupID = 'blue'",
]
NOT_TRUE = [
    "colour = 'RED'",
    "colour LIKE 'r!%' ESCAPE '!'",
    "digits = 5",
    "a = '5'",
    "missing = 1",
    "missing <> 1",
    "NOT missing = 1",
    "NOT (missing = 1 OR a = 4)",
    "missing + 1 > 0",
    "missing NOT IN ('x')",
    "missing NOT LIKE 'x'",
    "missing NOT BETWEEN 1 AND 2",
    "a / 0 = 1",
    "sales-region = 'US'",
    "JMSDeliveryMode = 'NON_PERSISTENT'",
]


@pytest.mark.parametrize("text", TRUE + NOT_TRUE)
def test_only_a_true_selector_matches(client, name, text):
    subscriber = client.receiver(f"topic://{name}", filters={"f": selector(text)})
    client.send(f"topic://{name}", SAMPLE)
    assert subscriber.take_all() == (["sample"] if text in TRUE else [])


def test_a_message_without_a_header_has_the_default_priority_and_mode(client, name):
    text = "JMSPriority = 4 AND JMSDeliveryMode = 'NON_PERSISTENT' AND JMSType IS NULL"
    receiver = client.receiver(name, filters={"f": selector(text)})
    assert client.sender(name).post_encoded(b"\x00\x53\x77\xa1\x04bare").outcome == "accepted"
    assert receiver.take_all() == ["bare"]


@pytest.mark.parametrize("text", ["colour = = 'red'", "colour = 'red", "(a = 1", "a BETWEEN 1", "a IN ()", "a = 1 b"])
def test_a_syntax_error_says_where_it_is(client, name, text):
    with pytest.raises(Refused) as caught:
        client.receiver(name, filters={"f": selector(text)})
    assert caught.value.condition == "amqp:invalid-field"
    assert re.search(r"(column|character|position|offset|byte) \d+|\bend\b", caught.value.description)


def numbered(count):
    return [Message(n, properties={"n": n}) for n in range(count)]


def test_a_selector_on_a_queue_leaves_other_messages_for_other_consumers(broker, client, name):
    client.send(name, *numbered(6), capabilities=["create-on-demand"])
    picky = client.receiver(name, filters={"f": selector("n = 1 OR n = 4")})
    assert picky.take_all() == [1, 4]
    assert broker.connect().take_all(name) == [0, 2, 3, 5]


def test_a_selector_finds_arrivals_behind_a_backlog_that_it_passed_over(broker, client, name):
    sender = client.sender(name)
    sender.send(*numbered(2000))
    picky = client.receiver(name, filters={"f": selector("n < 0")})
    assert picky.take_all() == []
    for n in (-1, -2):
        sender.send(Message(n, properties={"n": n}))
        assert picky.take(1) == [n]
    broker.queue(name, messages=2000)


def test_a_selector_finds_a_message_that_another_consumer_returned(client, name):
    client.send(name, *numbered(3), capabilities=["create-on-demand"])
    held = client.receiver(name).receive()
    picky = client.receiver(name, filters={"f": selector("n <> 1")})
    assert picky.take_all() == [2]
    held.release()
    assert picky.take(1) == [0]


def test_a_selector_on_a_subscription_decides_what_is_stored(broker, client, name):
    client.receiver(f"dsub://{name}", name=name, filters={"f": selector("n > 3")}).detach()
    client.send(f"topic://{name}", *numbered(6))
    assert broker.queue(name, consumers=0, messages=2)["kind"] == "subscription"
