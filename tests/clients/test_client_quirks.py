"""What real clients send beside the specification, and fields that must not be taken and then misread."""

import pytest
from proton import Described, Message, symbol, uint, ulong

from support.everything import FAR_OFF_MS
from support.links import Detached, refused
from support.management import Management
from support.manifests import profile
from support.raw import RawClient, attach_frame, message
from support.scram import log_in_by_scram
from support.termini import SOURCE
from support.versions import held, new


@pytest.mark.parametrize("expiry", ["LINK_DETACH", "SESSION_END", "CONNECTION_CLOSE", "NEVER"])
def test_an_expiry_policy_may_be_spelt_as_a_constant(client, name, expiry):
    client.send(name, "hello", expiry=expiry)
    assert client.take_all(name, expiry=expiry) == ["hello"]


@pytest.mark.parametrize(
    ("fields", "saying"),
    [
        ({"source": Described(SOURCE, ["q", uint(0), symbol("soon")])}, "expiry-policy"),
        ({"source": Described(SOURCE, [7])}, "address"),
        ({"snd_settle_mode": 9}, "snd-settle-mode"),
        ({"properties": "text"}, "properties"),
    ],
)
def test_a_bad_field_ends_its_link_and_no_other(broker, name, fields, saying):
    with RawClient(broker.address) as raw:
        raw.begin().attach_sender(0, name)
        raw.write(attach_frame(1, name, receiver=True, **fields))
        assert saying in raw.expect("detach").error[1]
        raw.transfer(0, 0, message("still served"))
        assert raw.outcomes(1) == {0: "accepted"}


def test_a_filter_without_a_descriptor_is_refused(client, name):
    with refused("amqp:invalid-field", "apache.org:selector-filter:string"):
        client.receiver(name, filters={"selector": "region = 'EU'"})


def test_delivery_annotations_end_at_the_broker(client, name):
    client.send(name, Message("hello", instructions={symbol("x-hop"): 1}, annotations={symbol("x-kept"): 2}))
    received = client.receiver(name).receive().message
    assert (received.instructions, received.annotations, received.body) == (None, {"x-kept": 2}, "hello")


def test_a_delay_counts_from_now_when_published_and_when_modified(broker, client, name):
    def delay(milliseconds):
        return {symbol("x-opt-delivery-delay"): milliseconds}

    client.send(name, Message("late", annotations=delay(FAR_OFF_MS // 1000)), Message("soon", annotations=delay(1)))
    soon = client.receiver(name).receive()
    assert soon.body == "soon"
    soon.modify(annotations=delay(FAR_OFF_MS // 1000))
    broker.queue(name, delayed=2)


@pytest.mark.parametrize("key", ["x-opt-delivery-delay", "x-opt-delivery-time"])
@pytest.mark.parametrize("value", ["60000", 60000.0])
def test_a_time_of_another_type_is_rejected(client, name, key, value):
    assert key in client.sender(name).post(Message("early", annotations={symbol(key): value})).error.description


def test_the_string_keys_of_modified_become_symbols(broker, client, name):
    client.send(name, Message("hello", annotations={symbol("x-why"): "old"}))
    with RawClient(broker.address) as raw:
        raw.begin().attach_receiver(0, name)
        raw.flow(handle=0, delivery_count=0, link_credit=1)
        state = Described(ulong(0x27), [False, False, {"x-why": "new"}])
        raw.send("disposition", role=True, first=raw.expect("transfer")["delivery_id"], settled=True, state=state)
        raw.send("close")
        raw.expect("close")
    received = client.receiver(name).receive()
    assert received.message.annotations == {"x-why": "new"}
    assert b"\xa1\x05x-why" not in received.encoded


def test_a_message_too_large_for_its_receiver_lets_the_one_before_it_be_settled(client, name):
    client.send(name, "small", "x" * 5000)
    receiver = client.receiver(name, max_message_size=1000)
    receiver.flow(10)
    receiver.receive().accept()
    with pytest.raises(Detached, match="message-size-exceeded"):
        receiver.receive()
    (large,) = client.receiver(name).drain()
    assert (len(large.body), large.message.delivery_count) == (5000, 0)


def test_a_queues_booleans_have_the_two_bytes_that_the_javascript_client_needs(client, name):
    management = Management(client)
    management.put_queue(name)
    management.post("GET", f"/queues/{name}")
    assert b"durable\x56\x01" in management.receiver.receive().encoded


@pytest.mark.parametrize(("program", "codes"), [(new, [0, 0, 1]), (held, [0, 1, 1])])
def test_a_password_works_under_scram_as_typed_and_from_version_2_as_prepared(make_broker, program, codes):
    typed, found = "cafe\u0301\u00a0noir", []
    broker = make_broker(*profile("app", password=typed))
    broker.program = program()
    broker.start().connect("app", password=typed)
    for password in (typed, "caf\u00e9 noir", "cafe noir"):
        with RawClient(broker.address) as raw:
            found.append(log_in_by_scram(raw, "app", password)[0])
    assert found == codes
