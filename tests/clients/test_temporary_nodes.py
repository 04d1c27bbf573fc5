"""Temporary queues with a real client. Their rights and lifetimes are tested in the simulation."""

import pytest
from proton import Message

from support.manifests import profile, queue

REQUESTS = ["queue://requests"]
MANIFESTS = [
    queue("requests"),
    *profile("asker", publish=REQUESTS, create={"temporary": True}),
    *profile("replier", publish=["#P2P/>"], consume=[*REQUESTS, "#P2P/>"]),
]


@pytest.fixture
def client(broker):
    return broker.connect("asker")


@pytest.fixture
def replier(broker):
    return broker.connect("replier")


def test_a_dynamic_target_stores_what_is_sent_on_it(client):
    creator = client.sender(dynamic=True)
    creator.send("stored")
    assert client.take_all(creator.address) == ["stored"]


def test_a_reply_finds_the_requester(client, replier):
    replies = client.receiver(dynamic=True)
    client.send("requests", Message("ping", id="7", reply_to=replies.address))
    delivery = replier.receiver("requests").receive()
    request = delivery.message
    replier.sender().send(Message("pong", address=request.reply_to, correlation_id=request.id))
    delivery.accept()
    reply = replies.receive().message
    assert (reply.body, reply.correlation_id) == ("pong", "7")
