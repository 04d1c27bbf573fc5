"""What a profile demands of each message: its user-id, its size and its rate."""

import time
from contextlib import ExitStack

import pytest
from proton import Message

from support import amqp091, traffic091
from support.links import Detached
from support.manifests import ANYTHING, profile, queue

RIGHTS = {"publish": ANYTHING, "consume": ANYTHING}
MANIFESTS = [
    queue("inbox"),
    queue("inbox", "billing"),
    *profile("shop", **RIGHTS),
    *profile("shop", "billing", **RIGHTS),
    *profile("terse", limits={"maxMessageBytes": "1Ki"}, **RIGHTS),
    *profile("paced", limits={"publishRate": 200}, **RIGHTS),
]


@pytest.mark.parametrize(
    ("login", "user_id", "allowed"),
    [
        ("shop", b"", True),
        ("shop", b"shop", True),
        ("shop", b"shop@default", True),
        ("shop@billing", b"shop@billing", True),
        ("shop", b"terse", False),
        ("shop", b"shop@billing", False),
        # Alone, the name means the profile in the broker's namespace.
        ("shop@billing", b"shop", False),
    ],
)
def test_a_user_id_must_be_the_senders(broker, login, user_id, allowed):
    sent = broker.connect(login).sender("inbox").post(Message("signed", user_id=user_id))
    assert sent.outcome == "accepted" if allowed else sent.error.name == "amqp:unauthorized-access"


def test_a_second_properties_section_cannot_smuggle_one_in(broker):
    forged = bytes(Message(user_id=b"terse").encode())
    honest = bytes(Message(user_id=b"shop").encode())
    sent = broker.connect("shop").sender("inbox").post_encoded(honest + forged[forged.index(b"\x00\x53\x73") :])
    assert "second properties section" in sent.error.description


def test_the_size_limit_is_announced_and_enforced(broker):
    producer = broker.connect("terse").sender("inbox")
    assert producer.answer["max_message_size"] == 1024
    producer.send(bytes(900))
    with pytest.raises(Detached) as caught:
        producer.send(bytes(1024))
    assert caught.value.condition == "amqp:link:message-size-exceeded"


def test_a_profiles_connections_share_its_rate(broker):
    producers = [broker.connect("paced").sender("inbox") for _ in range(3)]
    started = time.monotonic()
    posted = [producer.post(number) for number in range(80) for producer in producers]
    assert all(sent.outcome == "accepted" for sent in posted)
    # Each link may be a tenth of a second ahead, and so may the profile.
    assert time.monotonic() - started >= 240 / 200 - 0.5


def test_0_9_1_connections_share_the_rate_too(broker):
    with ExitStack() as stack:
        publishers = [stack.enter_context(traffic091.publishing(broker, "inbox", 100, "paced")) for _ in range(3)]
        started = time.monotonic()
        for publisher in publishers:
            publisher.send(120)
        for publisher in publishers:
            publisher.await_confirms()
        assert time.monotonic() - started >= 360 / 200 - 0.5


def test_the_size_limit_closes_a_0_9_1_channel(broker, connect091):
    channel = amqp091.confirming(connect091(broker, "terse"))
    channel.basic_publish("", "inbox", bytes(900))
    code, text = amqp091.refusal(lambda: channel.basic_publish("", "inbox", bytes(1025)))
    assert (code, text.startswith("PRECONDITION_FAILED - message size")) == (406, True)


def test_changed_limits_reach_links_that_are_attached(start_broker):
    broker = start_broker(queue("inbox"), *profile("shop", **RIGHTS))
    producer = broker.connect("shop").sender("inbox")
    producer.send(bytes(2000))
    broker.apply(queue("inbox"), *profile("shop", limits={"maxMessageBytes": "1Ki", "publishRate": 50}, **RIGHTS))
    producer.wait(lambda: producer.link.credit == 5, "the credit to be lowered")
    assert "limits.maxMessageBytes" in producer.post(bytes(2000)).error.description
    broker.apply(queue("inbox"), *profile("shop", **RIGHTS))
    producer.wait(lambda: producer.link.credit > 1000, "the credit to be raised")
    producer.send(bytes(2000))
