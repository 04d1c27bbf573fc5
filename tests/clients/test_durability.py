"""What survives kill -9 and SIGTERM, and disk space coming back."""

import random
import subprocess

import pytest
from proton import Delivery, Message

from support.manifests import endpoint, queue
from support.overload import consume, publish, subscribe
from support.raw import RawClient
from support.segments import run_json
from support.termini import DURABLE, selector
from support.waiting import PATIENCE_SECONDS, eventually

MEGABYTE = 1 << 20
# Several segments of the log, which gives space back a segment at a time.
BACKLOG_MEGABYTES = 200
SEGMENT_MEGABYTES = 64


def test_kill_9_in_mid_stream_loses_nothing_confirmed_and_revives_nothing_acknowledged(start_broker):
    broker = start_broker(queue("orders"))
    confirmed, acknowledged, maybe_acknowledged = set(), set(), set()
    for round_number in range(4):
        producer = broker.connect()
        sender = producer.sender("orders")
        consumer = broker.connect().receiver("orders", receiver_mode="second")
        # Not even the durable flag is set: a durable queue keeps every message.
        sent = {n: sender.post(Message(n)) for n in range(round_number * 1000, (round_number + 1) * 1000)}
        assert sent[round_number * 1000 + 100].outcome == "accepted"
        consumer.flow(100)
        accepted = [consumer.receive() for _ in range(100)]
        assert not acknowledged & {delivery.body for delivery in accepted}
        for delivery in accepted:
            delivery.delivery.update(Delivery.ACCEPTED)
        consumer.wait(lambda first=accepted[0]: first.delivery.settled, "a settlement")
        # These are on their way when the broker dies.
        sent |= {n + 0.5: sender.post(Message(n + 0.5)) for n in list(sent)[-300:]}
        producer.flush()
        broker.kill()
        producer.await_end()
        consumer.connection.await_end()
        confirmed |= {n for n, each in sent.items() if each.delivery.remote_state == Delivery.ACCEPTED}
        acknowledged |= {delivery.body for delivery in accepted if delivery.delivery.settled}
        maybe_acknowledged |= {delivery.body for delivery in accepted}
        broker.start()

    left = broker.connect().take_all("orders")
    assert len(left) == len(set(left)), "a message was stored twice"
    assert confirmed - maybe_acknowledged <= set(left)
    assert not acknowledged & set(left)
    whole = [n for n in left if isinstance(n, int)]
    assert whole == sorted(whole)


@pytest.mark.parametrize("leaving", ["close", "detach"])
def test_acknowledgements_are_synced_before_a_detach_is_answered(start_broker, leaving):
    broker = start_broker(queue("orders"))
    client = broker.connect()
    client.send("orders", *range(100))
    consumer = client.receiver("orders")
    consumer.take(60)
    getattr(consumer, leaving)()
    broker.restart()
    assert broker.connect().take_all("orders") == list(range(60, 100))


def test_a_message_that_may_have_been_delivered_is_not_a_first_acquisition_after_a_crash(start_broker):
    broker = start_broker(queue("orders"))
    client = broker.connect()
    client.send("orders", Message("held", first_acquirer=True))
    client.receiver("orders").receive()
    broker.restart()
    message = broker.connect().receiver("orders").receive().message
    assert (message.body, message.first_acquirer) == ("held", False)


def test_delivery_counts_and_merged_annotations_survive(start_broker):
    broker = start_broker(queue("orders"))
    client = broker.connect()
    client.send("orders", "troubled")
    consumer = client.receiver("orders", receiver_mode="second")
    for _ in range(2):
        consumer.receive().modify(failed=True, annotations={"x-opt-why": "busy"})
    consumer.close()
    broker.restart()
    message = broker.connect().receiver("orders").receive().message
    assert (message.delivery_count, message.annotations["x-opt-why"]) == (2, "busy")


def test_what_clients_created_durably_survives_and_the_rest_does_not(start_broker):
    broker = start_broker()
    client = broker.connect()
    ring = {"durable": True, "qpid.max_count": 2, "qpid.policy_type": "ring"}
    client.send("ring", 1, 2, 3, capabilities=["create-on-demand"], node_properties=ring)
    own = {"name": "own", "capabilities": ["topic"], "filters": {"f": selector("n > 1")}, **DURABLE}
    client.receiver("events", **own)
    client.receiver("dsub://events", name="named")
    client.receiver("dsub://events", name="unsubscribed").detach()
    client.receiver(name="unsubscribed", source=None).close()
    client.receiver("topic://events", expiry="never")
    client.receiver(dynamic=True)
    client.receiver(dynamic=True, node_properties={"durable": True})
    client.send("fleeting", 1, capabilities=["create-on-demand"], node_properties={"durable": False})
    client.sender("bulletins", capabilities=["create-on-demand", "topic"])
    client.send("topic://events", Message("before", properties={"n": 2}))

    broker.restart()
    assert sorted(q["name"] for q in broker.queues()) == ["named", "own", "ring"]
    client = broker.connect(container=client.container)
    client.send("topic://events", Message("after", properties={"n": 2}), Message("small", properties={"n": 1}))
    client.send("ring", 4)
    client.send("bulletins", "still a topic")
    assert broker.queues("bulletins") == []
    assert client.take_all("ring") == [3, 4]
    assert client.take_all("events", **own) == ["before", "after"]
    assert client.take_all("dsub://events", name="named") == ["before", "after", "small"]


def test_a_temporary_address_is_not_given_out_again_after_a_restart(start_broker):
    broker = start_broker()
    before = broker.connect(container="same").receiver(dynamic=True, name="same").address
    broker.restart()
    assert broker.connect(container="same").receiver(dynamic=True, name="same").address != before


def test_sigterm_tells_clients_exits_cleanly_and_keeps_everything(start_broker):
    broker = start_broker(queue("orders"))
    client = broker.connect()
    client.send("orders", 1, 2, 3)
    accepted, _held = client.receiver("orders").drain(2)
    accepted.accept()
    broker.queue("orders", unacknowledged=1)
    assert broker.terminate() == 0
    assert client.await_end().condition == "amqp:connection:forced"
    broker.start()
    assert broker.connect().take_all("orders") == [2, 3]


def test_a_second_broker_cannot_use_the_same_data(start_broker):
    broker = start_broker(queue("orders"))
    second = subprocess.run(broker.command(), capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert second.returncode == 1
    assert str(broker.data_dir) in second.stderr
    broker.connect().send("orders", "the first is unharmed")


def test_disk_space_comes_back_as_a_backlog_is_consumed_even_past_a_straggler(start_broker):
    broker = start_broker(queue("orders"), queue("idle"))
    client = broker.connect()
    client.send("idle", "straggler")
    payload = Message(random.Random(1).randbytes(MEGABYTE)).encode()
    sender = client.sender("orders")
    for _ in range(BACKLOG_MEGABYTES):
        assert sender.post_encoded(payload).outcome == "accepted"
    full = broker.disk_bytes()
    assert full > BACKLOG_MEGABYTES * MEGABYTE

    consumer = client.receiver("orders")
    for _ in range(BACKLOG_MEGABYTES):
        consumer.receive().accept()
    consumer.close()
    eventually(lambda: broker.disk_bytes() < full / 2, "disk space to come back")
    broker.restart()
    client = broker.connect()
    assert (client.take_all("idle"), client.take_all("orders")) == (["straggler"], [])


def test_kill_9_while_an_old_segment_is_written_over_loses_and_revives_nothing(start_broker):
    broker = start_broker(queue("passing"), queue("kept"))

    def begins_over_a_spare():
        before = max(broker.data_dir.glob("*.segment"))
        publish(broker, "passing", 16, MEGABYTE)
        with RawClient(broker.address) as raw:
            consume(subscribe(raw, "passing", 16), 16, MEGABYTE)
            raw.send("detach", handle=0, closed=True)
            raw.expect("detach")
        active = max(broker.data_dir.glob("*.segment"))
        return active != before and active.stat().st_size >= SEGMENT_MEGABYTES * MEGABYTE

    assert any(begins_over_a_spare() for _ in range(100))
    publish(broker, "kept", 20, 100_000)
    broker.kill()
    assert run_json("inspect", broker.data_dir)["damage"] == []
    broker.start()
    assert broker.queue("passing")["messages"] == 0
    # A segment that the restarted broker releases is a spare too, until it has been deleted.
    eventually(lambda: not any(broker.data_dir.glob("*.spare")), "the spares to go")
    with RawClient(broker.address) as raw:
        consume(subscribe(raw, "kept", 20), 20, 100_000)


def test_ten_durable_subscriptions_store_a_body_once(start_broker):
    broker = start_broker(*[endpoint(f"copy-{n}", topic="events") for n in range(10)])
    body = random.Random(1).randbytes(1000)
    broker.connect().send("topic://events", body)
    broker.kill()
    assert sum(path.read_bytes().count(body) for path in broker.data_dir.rglob("*") if path.is_file()) == 1
    client = broker.start().connect()
    assert [client.take_all("dsub://events", name=f"copy-{n}") for n in range(10)] == [[body]] * 10
