"""Where dead letters go, what they say, and what happens while their target cannot take them."""

import time

import pytest
from proton import Message, symbol

from support.dead_letters import deaths, reject, take
from support.links import refused
from support.management import Management, exchange_address
from support.manifests import ANYTHING, CREATE_ALL, endpoint, profile, queue, topic
from support.waiting import eventually

DEFAULT = "#DEAD_MSG_QUEUE"
DROPPED = "moorline_dead_letters_dropped_total"


def source(name, target="dead", strategy="AtLeastOnce", **spec):
    return queue(name, deadLetter={"queue": target, "strategy": strategy}, **spec)


MANIFESTS = [
    queue("dead"),
    queue("plain"),
    queue("plain-expiring", messageTTL="1ms"),
    source("work"),
    source("limited", deliveryLimit=1),
    source("expiring", messageTTL="1ms"),
    source("ring", limits={"maxMessages": 1, "overflow": "DropOldest"}),
    source("ranking", "ranked"),
    queue("ranked", priorities=True),
    source("retried", "waiting"),
    source("waiting", "retried", messageTTL="1ms"),
    source("ping", "pong", messageTTL="1ms"),
    source("pong", "ping", messageTTL="1ms"),
    source("fail-a", "fail-b", deliveryLimit=0),
    source("fail-b", "fail-a", deliveryLimit=0),
    source("to-full", "full", limits={"maxMessages": 5}),
    source("once-to-full", "full", "AtMostOnce"),
    source("once-to-missing", "missing", "AtMostOnce"),
    source("stuck", "missing"),
    queue("full", limits={"maxMessages": 2}),
    source("bulk", messageTTL="1ms"),
    endpoint("audit", topic="audited", deadLetter={"queue": "audit"}, messageTTL="1ms"),
    queue("audit"),
    topic("live", subscriptionPolicy={"deadLetter": {"queue": "dead"}}),
]


def take_one(client, address):
    receiver = client.receiver(address)
    delivery = receiver.receive()
    delivery.accept()
    receiver.close()
    return delivery


def fail(client, address, times):
    receiver = client.receiver(address)
    for _ in range(times):
        receiver.receive().modify(failed=True)
    receiver.close()


def test_a_dead_letter_says_why_and_starts_afresh_with_the_same_bare_message(client):
    sent = Message("body", id=7, subject="s", properties={"n": 1}, ttl=3600, expiry_time=time.time() + 3600, priority=7)
    sent.annotations = {symbol("x-own"): "kept"}
    client.send("work", sent)
    started_ms, receiver = time.time() * 1000, client.receiver("work")
    receiver.receive().modify(failed=True, annotations={"x-tried": 1})
    receiver.receive().modify(undeliverable=True, annotations={"x-why": "bad"})

    dead = take_one(client, "dead")
    encoded, message = sent.encode(), dead.message
    assert dead.encoded.endswith(encoded[encoded.index(b"\x00\x53\x73") :])
    assert (message.ttl, message.delivery_count, message.first_acquirer, message.priority) == (0, 0, False, 7)
    (death,) = message.annotations.pop("x-opt-deaths")
    assert started_ms - 1 <= death.pop("first-time") == death.pop("last-time") <= time.time() * 1000
    assert death == {"queue": "work", "reason": "rejected", "count": 1, "ttl": 3_600_000}
    assert {type(key) for key in death} == {type(death["reason"])} == {symbol}
    assert message.annotations == {
        "x-own": "kept",
        "x-tried": 1,
        "x-why": "bad",
        "x-first-death-queue": "work",
        "x-first-death-reason": "rejected",
        "x-last-death-queue": "work",
        "x-last-death-reason": "rejected",
    }


@pytest.mark.parametrize(
    ("address", "reason"), [("limited", "delivery_limit"), ("expiring", "expired"), ("ring", "maxlen")]
)
def test_each_reason_is_recorded(client, address, reason):
    client.send(address, "first")
    if reason == "delivery_limit":
        fail(client, address, 2)
    elif reason == "maxlen":
        client.send(address, "second")
    message = take_one(client, "dead").message
    assert (message.body, deaths(message)) == ("first", [(address, reason, 1)])


def test_a_message_past_its_absolute_expiry_time_stays_in_the_target(client):
    client.send("work", Message("late", expiry_time=time.time() - 1))
    assert deaths(take_one(client, "dead").message) == [("work", "expired", 1)]


def test_a_dead_letter_keeps_its_priority(broker, client):
    reject(client, "ranking", *(Message(priority, priority=priority) for priority in (1, 9, 4)))
    broker.queue("ranked", messages=3)
    assert client.take_all("ranked") == [9, 4, 1]


def test_many_dead_letters_keep_their_order(client):
    bodies = [f"{n:0500}" for n in range(3000)]
    client.send("bulk", *bodies)
    assert take(client, "dead", len(bodies)) == bodies


def test_subscriptions_dead_letter_too(client):
    client.send("topic://audited", "durable")
    assert deaths(take_one(client, "audit").message) == [("audit", "expired", 1)]
    receiver = client.receiver("live")
    client.send("live", "in memory")
    receiver.receive().reject()
    assert take(client, "dead", 1) == ["in memory"]


def test_a_loop_through_a_rejection_goes_on_and_counts_its_rounds(client):
    client.send("retried", "again")
    receiver = client.receiver("retried")
    for _ in range(3):
        receiver.receive().reject()
    last = receiver.receive()
    last.accept()
    assert deaths(last.message) == [("waiting", "expired", 3), ("retried", "rejected", 3)]
    assert [last.message.annotations[f"x-{end}-death-queue"] for end in ("first", "last")] == ["retried", "waiting"]


def test_a_loop_of_expiries_ends_and_is_counted(broker, client):
    dropped = broker.metric(DROPPED)
    client.send("ping", "ball")
    eventually(lambda: broker.metric(DROPPED) == dropped + 1, "the message to be dropped")
    assert client.take_all("ping") + client.take_all("pong") == []


def test_a_loop_of_failures_ends_in_the_default_queue(client):
    client.send("fail-a", "poison")
    fail(client, "fail-a", 1)
    fail(client, "fail-b", 1)
    assert deaths(take_one(client, DEFAULT).message) == [
        ("fail-b", "delivery_limit", 1),
        ("fail-a", "delivery_limit", 1),
    ]


def test_without_a_setting_only_failed_messages_are_kept(broker, client):
    client.send("plain-expiring", "expired")
    broker.queue("plain-expiring", messages=0)
    reject(client, "plain", "rejected")
    assert broker.queue(DEFAULT, messages=1)["limits"] == {}
    assert take(client, DEFAULT, 1) == ["rejected"]


def test_at_least_once_waits_for_room_and_counts_against_the_source(broker, client):
    reject(client, "to-full", *range(5))
    broker.queue("full", messages=2)
    sender = client.sender("to-full")
    for _ in range(2):
        eventually(lambda: sender.post("live").outcome == "accepted", "the room that the forwarded two leave")
    assert sender.post("one too many").outcome == "rejected"
    assert take(client, "full", 5) == list(range(5))


def test_at_most_once_drops_and_counts_what_the_target_does_not_take(broker, client):
    dropped = broker.metric(DROPPED)
    reject(client, "once-to-full", *range(5))
    reject(client, "once-to-missing", "lost")
    eventually(lambda: broker.metric(DROPPED) == dropped + 4, "the drops")
    assert client.take_all("full") == [0, 1]


def test_a_stuck_source_holds_up_no_other(client):
    reject(client, "stuck", *range(10))
    reject(client, "work", "free")
    assert take(client, "dead", 1) == ["free"]


def test_at_least_once_outlasts_restarts_and_a_missing_paused_or_retained_target(start_broker):
    others = [source("work"), source("control", "seen"), queue("seen")]
    broker = start_broker(*others)
    for number, target in enumerate([[], [queue("dead", paused={"ingress": True})], []]):
        broker.apply(*others, *target)
        client = broker.connect()
        reject(client, "work", 2 * number, 2 * number + 1)
        reject(client, "control", "the forwarder has run")
        take(client, "seen", 1)
        assert sum(listed["messages"] for listed in broker.queues("dead")) == 0
        broker.restart()
    broker.apply(*others, queue("dead"))
    assert take(broker.connect(), "dead", 6) == list(range(6))
    broker.restart()
    client = broker.connect()
    reject(client, "work", "no repeats before this")
    assert take(client, "dead", 1) == ["no repeats before this"]


def test_a_crash_while_forwarding_neither_loses_nor_repeats(start_broker):
    broker = start_broker(source("work", shard=0), queue("dead", initialMemberCount=1))
    bodies = [f"{n:04000}" for n in range(2000)]
    client = broker.connect()
    client.send("work", *bodies)
    broker.write(source("work", shard=0, messageTTL="1ms"), queue("dead", initialMemberCount=1))
    eventually(lambda: broker.queue("dead")["messages"], "the first dead letters")
    broker.restart()
    assert take(broker.connect(), "dead", len(bodies)) == bodies


def test_an_exchange_routes_dead_letters_by_their_own_key_unless_one_is_set(client, name):
    management = Management(client)
    management.put_exchange(f"{name}-x")
    for key in ("own", "set", name):
        management.put_queue(f"{name}-{key}")
        management.bind(f"{name}-x", f"{name}-{key}", key)
    management.put_queue(name, dead_letter_exchange=f"{name}-x", message_ttl=1)
    management.put_queue(f"{name}-2", dead_letter_exchange=f"{name}-x", dead_letter_routing_key="set", message_ttl=1)
    for bound in (name, f"{name}-2"):
        management.bind("amq.direct", bound, "own")
    client.send(exchange_address("amq.direct", "own"), "routed")
    client.send(name, Message("direct", subject="own" * 2, annotations={symbol("x-routing-key"): name}))
    assert [take(client, f"{name}-{key}", 1) for key in ("own", "set", name)] == [["routed"], ["routed"], ["direct"]]


def test_at_least_once_waits_for_the_exchange_and_then_for_a_binding(client, name):
    management = Management(client)
    management.put_queue(name, dead_letter_exchange=f"{name}-x", dead_letter_strategy="at-least-once")
    reject(client, name, "patient")
    management.put_exchange(f"{name}-x")
    reject(client, "work", "the forwarder has run")
    take(client, "dead", 1)
    management.put_queue(f"{name}-dead")
    management.bind(f"{name}-x", f"{name}-dead", name)
    assert take(client, f"{name}-dead", 1) == ["patient"]


def test_a_full_queue_behind_an_exchange_causes_no_repeats_in_another(client, name):
    management = Management(client)
    management.put_exchange(f"{name}-x", "fanout")
    management.put_queue(name, dead_letter_exchange=f"{name}-x", dead_letter_strategy="at-least-once")
    management.put_queue(f"{name}-small", max_length=1, overflow="reject-publish")
    management.put_queue(f"{name}-large", quorum_initial_group_size=1)
    for size in ("small", "large"):
        management.bind(f"{name}-x", f"{name}-{size}")
    reject(client, name, 0, 1, 2)
    assert [take(client, f"{name}-{size}", 3) for size in ("small", "large")] == [[0, 1, 2]] * 2


def test_the_arguments_for_retries_timeouts_and_limits_take_effect(client, name):
    retry = {"delayed_retry_type": "returned", "delayed_retry_min": 3_600_000, "delayed_retry_max": 7_200_000}
    target = {"dead_letter_exchange": "", "dead_letter_routing_key": "dead"}
    management = Management(client)
    management.put_queue(name, queue_type="quorum", delivery_limit=1, **retry, **target)
    client.send(name, Message("delayed", priority=1), Message("failed", priority=9))
    receiver = client.receiver(name)
    for _ in range(2):
        receiver.receive().modify(failed=True)
    receiver.receive().release()
    assert (take(client, "dead", 1), receiver.drain()) == (["failed"], [])

    management.put_queue(f"{name}-slow", consumer_timeout=1)
    client.send(f"{name}-slow", "overdue")
    client.receiver(f"{name}-slow").receive()
    assert take_one(client, f"{name}-slow").body == "overdue"


def test_dead_letters_stay_within_their_namespace_and_their_clients_rights(start_broker):
    def shop(*publish):
        return profile("shop", publish=["queue://shop*", *publish], consume=["queue://shop*"], create=CREATE_ALL)

    auditors = [
        manifest
        for namespace in ("default", "other")
        for manifest in profile("audit", namespace, publish=ANYTHING, consume=[*ANYTHING, f"queue://{DEFAULT}"])
    ]
    rest = [*auditors, queue("vault"), queue("plain", "other")]
    broker = start_broker(*shop("queue://vault"), *rest)
    client, audit, other = broker.connect("shop"), broker.connect("audit"), broker.connect("audit@other")
    reject(other, "plain", "theirs")
    assert (take(other, DEFAULT, 1), audit.take_all(DEFAULT)) == (["theirs"], [])
    with refused("amqp:unauthorized-access"):
        client.receiver(DEFAULT)

    management = Management(client)
    management.put_queue("shop-named", dead_letter_exchange="", dead_letter_routing_key="vault")
    management.put_queue("shop-by-key", dead_letter_exchange="")
    keyed = Message("allowed", annotations={symbol("x-routing-key"): "vault"})
    for address in ("shop-named", "shop-by-key"):
        reject(client, address, keyed)
    assert take(audit, "vault", 2) == ["allowed"] * 2
    broker.apply(*shop(), *rest)
    for address in ("shop-named", "shop-by-key"):
        reject(client, address, keyed)
    eventually(lambda: broker.metric(DROPPED) == 2, "the drops")
    assert audit.take_all("vault") == []
