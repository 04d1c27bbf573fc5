"""amqplib for Node.js. The client's side of each scenario is in amqplib/scenarios.mjs."""

import pytest

from support.amqplib import seen_by


@pytest.fixture
def seen(broker, name):
    """The URL has no login, so amqplib is `guest`."""
    return lambda scenario, query="": seen_by(scenario, broker.url + query, name)


def test_a_stream_is_confirmed_and_arrives_in_order(broker, seen, name):
    assert seen("stream") == list(range(3000))
    broker.queue(name, messages=0)


@pytest.mark.parametrize("query", ["", "?frameMax=4096"], ids=["usual frames", "the frames of older versions"])
def test_a_large_message_arrives_whole(seen, query):
    assert seen("large", query) == {"bytes": 3_000_000, "intact": True}


def test_no_property_or_header_is_changed_or_added(seen):
    assert seen("properties") == []


def test_a_topic_exchange_feeds_a_queue_that_the_broker_names(seen):
    assert seen("topics") == ["disk.error", "net.error.dns"]


def test_an_unroutable_message_is_returned_before_its_confirm(seen):
    assert seen("returned") == [[312, "NO_ROUTE", "lost"], "confirmed"]


def test_a_direct_reply_reaches_the_caller(seen):
    assert seen("reply") == ["pong", "call-1"]


def test_a_retry_loop_counts_its_rounds_in_x_death(seen, name):
    assert seen("retry") == [[f"{name}.wait", "expired", 2], [f"{name}.work", "rejected", 2]]


def test_a_consumer_is_told_that_its_queue_is_deleted(seen):
    assert seen("cancelled") is None


def test_a_refusal_closes_only_its_channel(seen, name):
    missing, different, unknown_tag = seen("refusals")
    assert [missing[0], different[0], unknown_tag[0]] == [404, 406, 406]
    assert "NOT_FOUND - no queue 'missing' in vhost '/'" in missing[1]
    assert f"PRECONDITION_FAILED - inequivalent arg 'durable' for queue '{name}'" in different[1]
    assert "PRECONDITION_FAILED - unknown delivery tag 7" in unknown_tag[1]


def test_heartbeats_keep_an_idle_connection_open(seen):
    assert seen("heartbeats", "?heartbeat=1") == 0
