"""A bad frame ends its connection, and a bad transfer its link or message, with an error. Nothing else suffers."""

import random
import socket
import struct

import pytest
from proton import symbol

from support.raw import RawClient, attach_frame, begin_frame, frame, framed, message, open_frame
from support.termini import ACCEPTED

FRAMING = "amqp:connection:framing-error"
DECODE = "amqp:decode-error"


@pytest.fixture
def raw(broker):
    with RawClient(broker.address) as raw:
        yield raw


@pytest.fixture(autouse=True)
def bystander(client, name):
    """Another connection holds a delivery all through each test, and must be able to go on afterwards."""
    sender, receiver = client.sender(f"{name}-bystander"), client.receiver(f"{name}-bystander")
    sender.send("before")
    held = receiver.receive()
    yield
    held.accept()
    sender.send("after")
    assert receiver.take_all() == ["after"]


def nested_lists(levels):
    return b"".join(struct.pack(">BII", 0xD0, inner * 9 + 5, 1) for inner in reversed(range(levels))) + b"\x40"


def performative(code, *fields):
    body = b"".join(fields)
    return framed(struct.pack(">3sBII", bytes([0, 0x53, code]), 0xD0, len(body) + 4, len(fields)) + body)


BAD_FRAMES = {
    "four gigabytes": (struct.pack(">IBBH", 0xFFFFFFFF, 2, 0, 0), FRAMING, "exceeds the limit"),
    "oversized, and sent whole": (framed(bytes(1 << 20)), FRAMING, "exceeds the limit"),
    "shorter than its head": (struct.pack(">IBBH", 4, 2, 0, 0), FRAMING, "4 bytes"),
    "body beyond its end": (struct.pack(">IBBH", 8, 9, 0, 0), FRAMING, "byte 36"),
    "SASL after open": (frame("sasl-init", mechanism="PLAIN"), FRAMING, "type 1"),
    "not AMQP": (framed(b"\x01\x02\x03"), DECODE, "not AMQP"),
    "unknown performative": (performative(0x7F), DECODE, "performative"),
    "a string that claims gigabytes": (performative(0x12, b"\xb1\xff\xff\xff\xf0x"), DECODE, "size or count"),
    "nested 6,000 deep": (performative(0x12, nested_lists(6000)), DECODE, "nested"),
    "descriptors 20,000 deep": (performative(0x12, bytes(20_000) + b"\x40" * 20_001), DECODE, "nested"),
    "four billion nulls": (performative(0x12, b"\xf0\0\0\0\x05\xff\xff\xff\xff\x40"), DECODE, "no width"),
    "a name that is not UTF-8": (performative(0x12, b"\xa1\x01\xff"), DECODE, "attach: name"),
    "a missing field": (frame("attach", name="link"), "amqp:invalid-field", "attach: handle is missing"),
    "a huge attach": (
        attach_frame(0, "q", receiver=True, properties={symbol("k"): "v" * 100_000}),
        "amqp:resource-limit-exceeded",
        "performative",
    ),
    "a backward range": (frame("disposition", role=True, first=9, last=3), "amqp:invalid-field", "comes before"),
    "a second open": (open_frame(), "amqp:illegal-state", "open"),
    "a second begin": (begin_frame(), "amqp:illegal-state", "already has a session"),
    "no session": (frame("detach", channel=5, handle=0), "amqp:illegal-state", "channel 5"),
    "a handle in use": (attach_frame(0, "q", receiver=True) * 2, "amqp:session:handle-in-use", "handle 0"),
}


@pytest.mark.parametrize("case", BAD_FRAMES)
def test_a_bad_frame_closes_its_connection_and_names_the_cause(raw, case):
    sent, expected_condition, cause = BAD_FRAMES[case]
    raw.begin().write(sent)
    condition, description = raw.closing_error()
    assert condition == expected_condition
    assert cause in description


@pytest.mark.parametrize(
    ("sent", "condition"),
    [
        pytest.param(performative(0x10, nested_lists(6000)), DECODE, id="nested"),
        pytest.param(open_frame(max_frame_size=100), "amqp:invalid-field", id="tiny frames"),
        pytest.param(begin_frame(), "amqp:illegal-state", id="begin first"),
    ],
)
def test_an_error_before_open_follows_the_brokers_open(raw, sent, condition):
    raw.greet().write(sent)
    assert raw.next().kind == "open"
    assert raw.closing_error()[0] == condition


def test_a_connection_closed_for_a_bad_frame_loses_no_message(client, raw, name):
    client.send(name, "accepted", "held")
    raw.begin().attach_receiver(0, name)
    raw.flow(handle=0, delivery_count=0, link_credit=2)
    raw.expect("transfer", delivery_id=1)
    raw.write(frame("disposition", role=True, first=0, settled=True, state=ACCEPTED), framed(b"\x01"))
    raw.closing_error()
    assert client.take_all(name) == ["held"]


def test_an_unknown_handle_ends_only_its_session(raw):
    raw.begin().transfer(7, 0, message("to nowhere"))
    assert raw.expect("end").error[0] == "amqp:session:unattached-handle"
    raw.write(frame("end"), begin_frame())
    raw.expect("begin")


@pytest.mark.parametrize(
    ("payload", "fields", "condition"),
    [
        pytest.param(b"plain text", {}, DECODE, id="no sections"),
        pytest.param(message("cut short")[:-1], {}, DECODE, id="cut short"),
        pytest.param(message("batch"), {"message_format": 0x80013700}, "amqp:not-implemented", id="unknown format"),
    ],
)
def test_a_malformed_message_is_rejected_alone(client, raw, name, payload, fields, condition):
    raw.begin().attach_sender(0, name)
    raw.transfer(0, 0, message("before"))
    raw.transfer(0, 1, payload, **fields)
    raw.transfer(0, 2, message("after"))
    assert raw.expect("disposition", first=1).error[0] == condition
    assert raw.outcomes(2) == {0: "accepted", 2: "accepted"}
    assert client.take_all(name) == ["before", "after"]


def test_a_deeply_nested_body_is_forwarded_untouched(raw, name):
    payload = b"\x00\x53\x77" + nested_lists(20_000)
    raw.begin().attach_sender(0, name)
    raw.transfer(0, 0, payload)
    raw.attach_receiver(1, name)
    raw.flow(handle=1, delivery_count=0, link_credit=1)
    assert raw.expect("transfer").payload == payload


def test_an_oversized_message_detaches_its_link(client, raw, name):
    limit = raw.begin().attach_sender(0, name)["max_message_size"]
    part = bytes(200_000)
    for _ in range(limit // len(part) + 1):
        raw.transfer(0, 0, part, more=True)
    assert raw.expect("detach").error[0] == "amqp:link:message-size-exceeded"
    raw.attach_sender(1, name)
    raw.transfer(1, 1, message("small"))
    assert raw.outcomes(1) == {1: "accepted"}
    assert client.take_all(name) == ["small"]


def test_a_message_cut_off_by_a_lost_connection_is_not_stored(client, raw, name):
    raw.begin().attach_sender(0, name)
    raw.transfer(0, 0, message("looks whole"), more=True)
    raw.socket.shutdown(socket.SHUT_WR)
    raw.read_to_end()
    assert client.take_all(name) == []


def test_a_client_that_asks_for_echoes_and_never_reads_is_no_longer_read(raw):
    """Socket buffers take a few megabytes. A broker that buffered its answers without bound would take them all."""
    flood = raw.begin().flow_frame(echo=True) * 10_000
    raw.socket.settimeout(2)

    def send_far_more_than_any_buffer():
        for _ in range((128 << 20) // len(flood)):
            raw.write(flood)

    with pytest.raises(TimeoutError):
        send_far_more_than_any_buffer()


def test_damaged_conversations_leave_the_broker_running(broker, name):
    flow = {"incoming_window": 9, "next_outgoing_id": 1, "outgoing_window": 9}
    conversation = b"".join(
        [
            open_frame(container_id=name),
            begin_frame(),
            attach_frame(0, name, receiver=False),
            frame("transfer", handle=0, delivery_id=0, delivery_tag=b"t", payload=message({"key": [1, 2]})),
            attach_frame(1, name, receiver=True),
            frame("flow", handle=1, link_credit=5, drain=True, **flow),
            frame("disposition", role=True, first=0, last=4, settled=True, state=ACCEPTED),
            frame("detach", handle=1, closed=True),
            frame("close"),
        ]
    )
    chance = random.Random(1)
    for _ in range(200):
        damaged = bytearray(conversation)
        damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        with RawClient(broker.address) as raw:
            raw.greet().write(damaged)
            raw.socket.shutdown(socket.SHUT_WR)
            raw.read_to_end()
        broker.check()
