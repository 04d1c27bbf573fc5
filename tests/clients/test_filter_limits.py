"""Filters and bodies that are too long, too deep or too costly, while other clients are served."""

import re

import pytest
from proton import Message

from support.links import Refused
from support.termini import direct_binding, headers_binding, selector, topic_binding, xquery

EXCESSIVE = {
    "long selector": [selector(" OR ".join(["a = 1"] * 5000))],
    "deep parentheses": [selector("(" * 2000 + "a = 1" + ")" * 2000)],
    "deep negation": [selector("NOT " * 2000 + "a = 1")],
    "deep signs": [selector("a = " + "- " * 2000 + "1")],
    "long subject": [direct_binding("a" * 30_000)],
    "long subject pattern": [topic_binding("#." * 15_000 + "a")],
    "many headers": [headers_binding({f"h{n}": n for n in range(1000)})],
    "many filters": [direct_binding(str(n)) for n in range(200)],
    "long xpath": [xquery(" or ".join(["./a"] * 5000))],
    "deep xpath": [xquery("(" * 400 + "1" + ")" * 400)],
}
COSTLY_XPATH = {
    "huge range": "count((1 to 10000000000)[. mod 2 = 0]) > 0",
    "recursion": "let $f := function($f) { $f($f) } return $f($f)",
    "nested scans": "count(//*[count(//*[count(//*[count(//*[count(//*) > 0]) > 0]) > 0]) > 0]) > 0",
    "doubling": "let $s0 := 'x'" + "".join(f", $s{n + 1} := $s{n} || $s{n}" for n in range(40)) + " return $s40 = ''",
}


def assert_others_are_served(broker, name):
    other = broker.connect()
    other.send(f"{name}-other", "served")
    assert other.take_all(f"{name}-other") == ["served"]


@pytest.mark.parametrize("case", EXCESSIVE)
def test_an_excessive_filter_is_refused_by_a_stated_limit(broker, client, name, case):
    with pytest.raises(Refused) as caught:
        client.receiver(f"topic://{name}", filters={f"f{n}": each for n, each in enumerate(EXCESSIVE[case])})
    assert caught.value.condition in ("amqp:invalid-field", "amqp:resource-limit-exceeded")
    assert re.search(r"\d\d", caught.value.description), "the limit is not stated"
    assert len(caught.value.description) < 1000, "the refusal repeats the whole filter"
    assert_others_are_served(broker, name)


@pytest.mark.parametrize("case", COSTLY_XPATH)
def test_xpath_whose_cost_has_no_bound_is_refused(broker, client, name, case):
    with pytest.raises(Refused) as caught:
        client.receiver(f"topic://{name}", filters={"f": xquery(COSTLY_XPATH[case])})
    assert caught.value.condition in ("amqp:invalid-field", "amqp:resource-limit-exceeded")
    assert_others_are_served(broker, name)


@pytest.mark.parametrize("prefix", ["queue://", "topic://"])
@pytest.mark.parametrize(
    ("accepted_filter", "hard", "easy"),
    [
        (
            selector("text LIKE '" + "%a" * 30 + "%b'"),
            Message("hard", properties={"text": "a" * 20_000}),
            Message("easy", properties={"text": "a" * 30 + "b"}),
        ),
        (
            topic_binding("#.a." * 30 + "b"),
            Message("hard", subject="a." * 2000 + "c"),
            Message("easy", subject="a." * 30 + "b"),
        ),
        (xquery("//b"), Message("<a>" * 50_000 + "</a>" * 50_000), Message("<b/>")),
    ],
    ids=["like", "subject pattern", "deep xml"],
)
def test_a_message_that_is_hard_to_match_stalls_no_one(broker, client, name, prefix, accepted_filter, hard, easy):
    receiver = client.receiver(prefix + name, filters={"f": accepted_filter})
    receiver.flow(10)
    sender = client.sender(prefix + name)
    sent = [sender.post(message) for message in (hard, easy)]
    client.flush()
    assert_others_are_served(broker, name)
    assert [each.outcome for each in sent] == ["accepted", "accepted"]
    assert receiver.take(1) == [easy.body]


def order(items, dearest):
    prices = [1] * (items - 1) + [dearest]
    return "<order>" + "".join(f"<item><price>{price}</price></item>" for price in prices) + "</order>"


@pytest.mark.parametrize(
    ("costly", "matching", "other"),
    [
        (xquery("//item[price > avg(//price) + 100]"), Message(order(60, 500)), Message(order(60, 2))),
        (
            selector(" OR ".join(f"text LIKE '%{'a_' * 20}b{n}%'" for n in range(10))),
            Message("wanted", properties={"text": "a" * 8000 + "b9"}),
            Message("other", properties={"text": "a" * 8000}),
        ),
    ],
    ids=["xpath", "selector"],
)
def test_a_costly_subscription_filters_at_its_own_consumer(start_broker, costly, matching, other):
    broker = start_broker()
    source = {"address": "dsub://orders", "name": "costly", "filters": {"f": costly}}
    client = broker.connect()
    client.receiver(**source).detach()
    client.send("topic://orders", other, matching, other, other, matching, other)
    # The publisher had its confirms before the filter had run.
    broker.queue("costly", messages=6)
    assert "moorline_filters_deferred_total 6" in broker.http("GET", "/metrics").text

    broker.restart()
    subscriber = broker.connect().receiver(**source)
    (first,) = subscriber.drain(1)
    first.accept()
    assert [first.body, *subscriber.take_all()] == [matching.body] * 2
    broker.queue("costly", messages=0)
