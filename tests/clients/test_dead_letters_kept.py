"""No dead letter is dropped unless someone asked for that."""

import time

import proton
import pytest

from support.cli import Cli
from support.dead_letters import deaths, reject, take
from support.management import Management, queue_address
from support.manifests import ANYTHING, CREATE_ALL, profile, queue
from support.waiting import eventually

DMQ = "#DEAD_MSG_QUEUE"
MIB = 1 << 20


def reject_at_once(client, address):
    """All of the rejections reach the broker in one write."""
    receiver = client.receiver(address)
    for received in receiver.drain():
        received.delivery.update(proton.Delivery.REJECTED)
        received.delivery.settle()
    receiver.close()


@pytest.mark.parametrize("setting", [None, {"queue": DMQ, "strategy": "AtMostOnce"}])
def test_a_burst_of_rejections_arrives_whole_and_pushes_out_no_other_queues_letter(start_broker, setting):
    broker = start_broker(queue("pay"), queue("noisy", **({"deadLetter": setting} if setting else {})))
    client = broker.connect()
    reject(client, "pay", "payment")
    client.send("noisy", *[bytes(MIB)] * 70)
    reject_at_once(client, "noisy")
    broker.queue(DMQ, messages=71)
    assert broker.queue("pay")["deadLetterQueue"] == {"address": DMQ, "messages": 71}
    assert client.receiver(DMQ).receive().body == "payment"


def test_the_default_queue_counts_against_the_quota(start_broker):
    broker = start_broker(queue("q"))
    assert broker.http("PUT", "/api/v1/quotas", {"default": {"maxBytes": 10_000}}).status == 200
    client = broker.connect()
    reject(client, "q", bytes(9000))
    broker.queue(DMQ, messages=1)
    assert "quota maxBytes" in client.sender("q").post(bytes(9000)).error.description


def test_the_default_queue_keeps_what_is_rejected_from_it_unless_it_is_told_to_discard(start_broker):
    broker = start_broker(queue("q"))
    client = broker.connect()
    reject(client, "q", "kept")
    broker.queue(DMQ, messages=1)
    reject(client, DMQ)
    broker.queue(DMQ, messages=1, delayed=1)
    broker.apply(queue("q"), queue("dmq", address=DMQ, deadLetter={"strategy": "Discard"}))
    reject(client, DMQ, "discarded")
    assert (broker.queue(DMQ)["messages"], broker.metric("moorline_messages_discarded_total")) == (1, 1)


def test_what_is_discarded_by_a_setting_or_was_only_in_memory_is_counted(start_broker):
    broker = start_broker(queue("q", deadLetter={"strategy": "Discard"}))
    client = broker.connect()
    reject(client, "q", "by the setting")
    temporary, subscriber = client.receiver(dynamic=True), client.receiver("topic://news")
    for receiver, address in [(temporary, temporary.address), (subscriber, "topic://news")]:
        client.send(address, "in memory")
        receiver.receive().reject()
    eventually(lambda: broker.metric("moorline_messages_discarded_total") == 3, "three to be discarded")
    assert (broker.queues(DMQ), broker.metric("moorline_messages_dead_lettered_total")) == ([], 0)


def test_at_most_once_waits_for_a_target_that_is_only_paused(start_broker):
    source = queue("q", deadLetter={"queue": "dead", "strategy": "AtMostOnce"})
    broker = start_broker(source, queue("dead", paused={"ingress": True}))
    client = broker.connect()
    reject(client, "q", 1, 2)
    broker.queue("q", deadLetters=2)
    broker.apply(source, queue("dead"))
    assert take(client, "dead", 2) == [1, 2]


def test_a_letter_says_what_its_consumer_said_while_it_waits_and_after(start_broker):
    source = queue("q", deadLetter={"queue": "dead"})
    broker = start_broker(source)
    client, cli = broker.connect(), Cli(broker)
    client.send("q", "bad", "alive")
    receiver = client.receiver("q")
    received = receiver.receive()
    received.delivery.local.condition = proton.Condition("shop:invalid", "no such customer")
    received.reject()
    receiver.close()

    assert "dead letters wait: 1" in cli("list", "queues").text
    assert [(it["state"], it["body"]) for it in cli.json("peek", "q")["messages"]] == [
        ("ready", "alive"),
        ("deadLetter", "bad"),
    ]
    assert "rejected in q: shop:invalid: no such customer" in cli("peek", "q", "--dead-letters", "--full").text

    broker.apply(source, queue("dead"))
    letter = client.receiver("dead").receive().message
    (death,) = letter.annotations["x-opt-deaths"]
    assert (death["condition"], death["description"]) == ("shop:invalid", "no such customer")
    assert not [key for key in letter.annotations if "rejection" in key]


def test_a_message_that_expired_in_a_clients_buffer_dies_as_expired(start_broker):
    broker = start_broker(queue("q", deadLetter={"queue": "dead"}), queue("dead"))
    client, expires = broker.connect(), time.time() + 1
    receiver = client.receiver("q")
    receiver.flow(2)
    client.send("q", proton.Message("stale", expiry_time=expires), proton.Message("unwanted", ttl=600))
    held = [receiver.receive(), receiver.receive()]
    eventually(lambda: time.time() > expires, "the expiry")
    for received in held:
        received.modify(failed=True, undeliverable=True)
    dead = client.receiver("dead")
    letters = {it.body: deaths(it.message) for it in (dead.receive(), dead.receive())}
    assert letters == {"stale": [("q", "expired", 1)], "unwanted": [("q", "rejected", 1)]}


def end_exclusive_queue(client):
    Management(client).put_queue("source", {"exclusive": True})
    client.send(queue_address("source"), "letter", "goes with its queue")
    client.receiver(queue_address("source")).receive().reject()
    client.close()


def end_subscription(client, address="topic://news", **options):
    receiver = client.receiver(address, name="source", **options)
    client.send("topic://news", "letter", "goes with its queue")
    receiver.receive().reject()
    receiver.close()


def replace_subscription(client):
    end_subscription(client, "dsub://news")
    client.receiver("dsub://sport", name="source").detach()


@pytest.mark.parametrize("end", [end_exclusive_queue, end_subscription, replace_subscription])
def test_letters_outlive_a_source_that_ends_and_then_that_goes_too(start_broker, tmp_path, end):
    template = {"deadLetter": {"queue": "dead"}}
    templates = {"queue": template, "topicEndpoint": template}
    app = profile("app", publish=ANYTHING, consume=ANYTHING, create=CREATE_ALL, templates=templates)
    broker = start_broker(*app)
    end(broker.connect("app"))
    left = broker.queue(ended=True, messages=0, deadLetters=1)
    targets = [broker]
    if left["durable"]:
        broker.restart()
        copy = start_broker(*app)
        for each, command in [(broker, "backup"), (copy, "restore")]:
            Cli(each, MOORLINE_TOKEN_FILE=each.data_dir / "admin-token")(command, tmp_path / "backup")
        targets.append(copy)
    for each in targets:
        each.apply(*app, queue("dead"))
        letter = each.connect("app").receiver("dead").receive()
        assert (letter.body, deaths(letter.message)) == ("letter", [(left["name"], "rejected", 1)])
    eventually(lambda: not broker.queues(ended=True), "what was left to go")


def test_letters_keep_their_order_whether_or_not_they_have_an_error(start_broker):
    client = start_broker(queue("q")).connect()
    client.send("q", *range(6))
    for received in client.receiver("q").drain():
        if received.body % 2 == 0:
            received.delivery.local.condition = proton.Condition("app:bad", f"number {received.body}")
        received.reject()
    assert take(client, "#DEAD_MSG_QUEUE", 6) == list(range(6))


def test_the_default_returns_when_the_queue_that_declared_it_is_removed(start_broker):
    ring = queue("ring", address="#DEAD_MSG_QUEUE", limits={"maxMessages": 1, "overflow": "DropOldest"})
    broker = start_broker(queue("q"), ring)
    client = broker.connect()
    reject(client, "q", "before")
    broker.queue("#DEAD_MSG_QUEUE", messages=1)
    broker.apply(queue("q"))
    reject(client, "q", "after")
    broker.queue("#DEAD_MSG_QUEUE", messages=2, retained=False)
    assert take(client, "#DEAD_MSG_QUEUE", 2) == ["before", "after"]
