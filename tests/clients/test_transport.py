"""Credit, drain, windows, frames and settlement, as a client sees them on the wire."""

import pytest
from proton import Delivery, Described, Message, ulong

from support.frames import encode
from support.links import bodies_of, refused
from support.manifests import queue
from support.raw import (
    AMQP_HEADER,
    SERIAL_SPACE,
    RawClient,
    attach_frame,
    begin_frame,
    body_of,
    message,
    open_frame,
)
from support.termini import ACCEPTED

MANIFESTS = [queue("shared-work", accessType="NonExclusive")]


@pytest.fixture
def raw(broker):
    with RawClient(broker.address) as raw:
        yield raw


def section(code, value):
    return encode(Described(ulong(code), value))


def pattern(size):
    """Bytes in which a misplaced frame would show."""
    return (bytes(range(251)) * (size // 251 + 1))[:size]


def next_bodies(raw, count):
    return [body_of(raw.expect("transfer").payload) for _ in range(count)]


# Credit and drain.


def test_a_receiver_without_credit_is_sent_nothing(client, raw):
    raw.begin().attach_receiver(0, "shared-work")
    client.send("shared-work", "a", "b")
    assert client.take_all("shared-work") == ["a", "b"]
    raw.flow(echo=True)
    raw.expect("flow", handle=None)
    assert raw.unread("transfer") == []


def test_credit_counts_from_the_clients_delivery_count(client, raw, name):
    client.receiver(name).close()
    client.send(name, *range(10))
    raw.begin().attach_receiver(0, name)
    raw.flow(handle=0, delivery_count=0, link_credit=4)
    assert next_bodies(raw, 4) == [0, 1, 2, 3]
    # As if three of them were still on their way.
    raw.flow(handle=0, delivery_count=1, link_credit=5, drain=True)
    assert raw.expect("flow", link_credit=0)["delivery_count"] == 6
    assert [body_of(transfer.payload) for transfer in raw.unread("transfer")] == [4, 5]


def test_a_drain_sends_what_is_queued_and_spares_later_credit(client, raw, name):
    client.send(name, "a", "b")
    raw.begin().attach_receiver(0, name)
    raw.flow(handle=0, delivery_count=0, link_credit=5, drain=True)
    first, second, flow = raw.next(), raw.next(), raw.next()
    assert [body_of(first.payload), body_of(second.payload)] == ["a", "b"]
    assert (flow.kind, flow["delivery_count"], flow["link_credit"], flow["drain"]) == ("flow", 5, 0, True)
    raw.flow(handle=0, delivery_count=5, link_credit=1)
    client.send(name, "c")
    assert next_bodies(raw, 1) == ["c"]


def test_a_flow_right_behind_a_drain_keeps_its_credit(client, raw, name):
    raw.begin().attach_receiver(0, name)
    raw.write(
        raw.flow_frame(handle=0, delivery_count=0, link_credit=5, drain=True),
        raw.flow_frame(handle=0, delivery_count=0, link_credit=7, echo=True),
    )
    raw.expect("flow", drain=False)
    client.send(name, "a", "b")
    assert next_bodies(raw, 2) == ["a", "b"]


def test_a_drain_of_more_than_the_output_holds_loses_nothing(client, name):
    bodies = [bytes([n]) * 300_000 for n in range(20)]
    client.send(name, *bodies)
    assert bodies_of(client.receiver(name).drain(50)) == bodies


def test_an_echo_is_answered_for_a_session_and_for_each_kind_of_link(raw, name):
    raw.begin(first_id=40)
    receiver = raw.attach_receiver(0, name)["handle"]
    sender = raw.attach_sender(1, name, initial_delivery_count=9)["handle"]
    raw.flow(echo=True)
    assert raw.expect("flow", handle=None)["next_incoming_id"] == 40
    raw.flow(handle=0, delivery_count=0, link_credit=3, echo=True)
    assert raw.expect("flow", handle=receiver)["link_credit"] == 3
    raw.flow(handle=1, delivery_count=9, link_credit=0, echo=True)
    assert raw.expect("flow", handle=sender)["delivery_count"] == 9


def test_counters_wrap_around(client, raw, name):
    start = SERIAL_SPACE - 2
    ids = [(start + n) % SERIAL_SPACE for n in range(4)]
    raw.begin(first_id=start).attach_sender(0, name, initial_delivery_count=start)
    for body, delivery_id in enumerate(ids):
        raw.transfer(0, delivery_id, message(body))
    assert raw.outcomes(4) == dict.fromkeys(ids, "accepted")
    assert client.take_all(name) == [0, 1, 2, 3]


def test_a_client_can_send_everything_before_reading_anything(client, raw, name):
    client.send(name, "early")
    flow = raw.flow_frame(next_incoming_id=None, handle=0, link_credit=1)
    raw.write(AMQP_HEADER, open_frame(), begin_frame(), attach_frame(0, name, receiver=True), flow)
    assert raw.read(8) == AMQP_HEADER
    assert raw.expect("begin")["next_outgoing_id"] == 0
    assert raw.expect("attach")["initial_delivery_count"] == 0
    assert body_of(raw.expect("transfer", delivery_id=0).payload) == "early"


# Frames and windows.


@pytest.mark.parametrize("frame_size", [512, 262_144])
def test_a_large_message_is_split_to_the_clients_frame_size(broker, name, frame_size):
    client = broker.connect(max_frame_size=frame_size)
    client.send(name, pattern(500_000))
    assert client.take_all(name) == [pattern(500_000)]
    assert max(frame.size for frame in client.frames) == frame_size


def test_the_session_window_is_kept_frame_by_frame(client, raw, name):
    client.send(name, pattern(500_000), "next")
    raw.begin(window=1, max_frame_size=262_144).attach_receiver(0, name)
    raw.flow(incoming_window=1, handle=0, delivery_count=0, link_credit=2)
    transfers = []
    for _ in range(3):
        transfers.append(raw.expect("transfer"))
        raw.flow(incoming_window=0, echo=True)
        assert raw.expect("flow", handle=None)["next_outgoing_id"] == len(transfers)
        raw.flow(incoming_window=1)
    assert [transfer["more"] for transfer in transfers] == [True, False, False]
    assert body_of(transfers[0].payload + transfers[1].payload) == pattern(500_000)
    assert body_of(transfers[2].payload) == "next"


def test_proton_with_a_small_session_gets_every_message(broker, name):
    client = broker.connect(max_frame_size=1024)
    bodies = [pattern(3000 + n) for n in range(30)]
    client.send(name, *bodies)
    assert client.receiver(name, session=client.begin(incoming_capacity=8192)).take(30) == bodies


def test_the_largest_message_makes_the_round_trip(client, name):
    sender = client.sender(name)
    payload = section(0x75, pattern(sender.answer["max_message_size"] - 8))
    assert sender.post_encoded(payload).outcome == "accepted"
    assert client.receiver(name).receive().encoded == payload


def test_frames_of_two_links_can_interleave(client, raw, name):
    raw.begin().attach_sender(0, f"{name}-a")
    raw.attach_sender(1, f"{name}-b")
    a, b = message("a" * 100), message("b" * 100)
    raw.transfer(0, 0, a[:50], more=True)
    raw.transfer(1, 1, b[:50], more=True)
    raw.transfer(1, 1, b[50:])
    raw.transfer(0, 0, a[50:])
    assert raw.outcomes(2) == {0: "accepted", 1: "accepted"}
    assert (client.take_all(f"{name}-a"), client.take_all(f"{name}-b")) == (["a" * 100], ["b" * 100])


def test_an_aborted_delivery_is_not_stored(client, name):
    sender = client.sender(name)
    sender.wait(lambda: sender.link.credit, "credit")
    delivery = sender.link.delivery("aborted")
    sender.link.stream(message("never finished"))
    client.flush()
    delivery.abort()
    sender.send("whole")
    assert client.take_all(name) == ["whole"]


@pytest.mark.parametrize(
    "payload", [b"", section(0x73, ["id"]), section(0x75, b"")], ids=["no sections", "no body", "empty data"]
)
def test_a_message_without_a_body_is_forwarded_unchanged(raw, name, payload):
    raw.begin().attach_sender(0, name)
    raw.transfer(0, 0, payload)
    assert raw.outcomes(1) == {0: "accepted"}
    raw.attach_receiver(1, name)
    raw.flow(handle=1, delivery_count=0, link_credit=1)
    assert raw.expect("transfer").payload == payload


def test_a_message_too_large_for_a_receiver_stays_queued(client, name):
    client.send(name, pattern(5000))
    small = client.receiver(name, max_message_size=1000)
    small.flow(1)
    assert small.await_detach().condition == "amqp:link:message-size-exceeded"
    assert client.take_all(name) == [pattern(5000)]


# Settlement.


@pytest.mark.parametrize(
    ("mode", "settled"), [("unsettled", [False] * 3), ("settled", [True] * 3), ("mixed", [False, True, False])]
)
def test_a_sender_is_told_the_outcome_of_just_what_it_left_unsettled(client, name, mode, settled):
    sender = client.sender(name, sender_mode=mode)
    sent = [sender.post(body, settled=flag) for body, flag in enumerate(settled)]
    assert all(one.outcome == "accepted" for one, flag in zip(sent, settled, strict=True) if not flag)
    assert client.receiver(name).take(3) == [0, 1, 2]
    answered = [n for f in client.frames if f.kind == "disposition" for n in range(f["first"], f["last"] + 1)]
    assert answered == [n for n, flag in enumerate(settled) if not flag]


@pytest.mark.parametrize(("mode", "left"), [("unsettled", ["a"]), ("mixed", ["a"]), ("settled", [])])
def test_only_a_receiver_that_asks_gets_messages_settled(client, name, mode, left):
    client.send(name, "a")
    receiver = client.receiver(name, sender_mode=mode)
    assert receiver.receive().delivery.settled == (mode == "settled")
    receiver.close()
    assert client.take_all(name) == left


def test_a_receiver_in_mode_second_has_its_outcomes_settled(client, name):
    client.send(name, "accepted", "released")
    receiver = client.receiver(name, receiver_mode="second")
    assert receiver.answer["rcv_settle_mode"] == 1
    first, second = receiver.drain()
    first.accept()
    second.release()
    receiver.close()
    assert client.take_all(name) == ["released"]


def test_an_accept_that_the_broker_settled_survives_a_crash(start_broker):
    broker = start_broker()
    client = broker.connect()
    client.send("work", "done", "not done")
    client.receiver("work", receiver_mode="second").receive().accept()
    broker.restart()
    assert broker.connect().take_all("work") == ["not done"]


def test_a_sender_in_mode_second_settles_first(client, name):
    sender = client.sender(name, receiver_mode="second")
    sent = sender.post(Message("a"))
    assert (sent.outcome, sent.delivery.settled) == ("accepted", False)
    sent.delivery.update(Delivery.ACCEPTED)
    sent.delivery.settle()
    assert client.take_all(name) == ["a"]


def test_a_disposition_of_every_id_settles_what_is_out(client, raw, name):
    client.send(name, *range(5))
    raw.begin().attach_receiver(0, name)
    raw.flow(handle=0, delivery_count=0, link_credit=3)
    next_bodies(raw, 3)
    raw.send("disposition", role=True, first=0, last=SERIAL_SPACE - 1, settled=True, state=ACCEPTED)
    raw.send("detach", handle=0, closed=True)
    raw.expect("detach")
    assert client.take_all(name) == [3, 4]


# Links and sessions.


@pytest.mark.parametrize("closed", [True, False])
@pytest.mark.parametrize("kind", ["sender", "receiver"])
def test_a_detach_is_answered_in_kind(client, name, kind, closed):
    link = getattr(client, kind)(name)
    (link.close if closed else link.detach)()
    assert bool(link.remote_detach["closed"]) == closed


def test_a_link_to_a_missing_queue_is_refused_alone(client, name):
    good = client.sender(name)
    with refused("amqp:not-found"):
        client.sender("/queues/missing")
    good.send("still here")
    assert client.take_all(name) == ["still here"]


def test_frames_sent_behind_a_refused_attach_are_absorbed(raw, name):
    raw.begin().write(attach_frame(0, "/queues/missing", receiver=False))
    raw.transfer(0, 0, message("lost cause"))
    assert raw.expect("attach")["target"] is None
    assert raw.expect("detach").error[0] == "amqp:not-found"
    raw.send("detach", handle=0, closed=True)
    raw.attach_sender(0, name)
    raw.transfer(0, 1, message("fine"))
    assert raw.outcomes(1) == {1: "accepted"}


def test_ending_a_session_leaves_the_others(client, name):
    client.send(name, "a")
    other = client.begin()
    client.receiver(name, session=other).receive()
    client.end(other)
    assert client.receiver(name).receive().message.delivery_count == 1
