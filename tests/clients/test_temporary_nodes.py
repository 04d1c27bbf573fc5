"""Temporary queues and topics: who may use them, and how long they last."""

import pytest
from proton import Message

from support.links import refused
from support.manifests import profile, queue
from support.termini import (
    DELETE_ON_CLOSE,
    DELETE_ON_NO_LINKS,
    DELETE_ON_NO_LINKS_OR_MESSAGES,
    DELETE_ON_NO_MESSAGES,
)

REQUESTS = ["queue://requests"]
MANIFESTS = [
    queue("requests"),
    *profile("asker", publish=REQUESTS, create={"temporary": True}),
    *profile("replier", publish=["#P2P/>"], consume=[*REQUESTS, "#P2P/>"]),
    *profile("replier", "elsewhere", publish=["#P2P/>"]),
]
KINDS = pytest.mark.parametrize("capability", ["temporary-queue", "temporary-topic"])


@pytest.fixture
def client(broker):
    return broker.connect("asker")


@pytest.fixture
def replier(broker):
    return broker.connect("replier")


@pytest.mark.parametrize("role", ["sender", "receiver"])
@pytest.mark.parametrize("address", [None, ""])
def test_a_dynamic_terminus_gets_a_temporary_queue_of_its_own(broker, client, role, address):
    first, second = (getattr(client, role)(address, dynamic=True).address for _ in range(2))
    assert first.startswith("#P2P/QTMP/")
    assert first != second
    assert broker.queue(first)["durable"] is False


def test_a_dynamic_target_stores_what_is_sent_on_it(client):
    creator = client.sender(dynamic=True)
    creator.send("stored")
    assert client.take_all(creator.address) == ["stored"]


@pytest.mark.parametrize("role", ["sender", "receiver"])
def test_a_temporary_topic_reaches_each_subscriber_and_stores_nothing(client, replier, role):
    address = getattr(client, role)(dynamic=True, capabilities=["temporary-topic"]).address
    assert address.startswith("#P2P/TTMP/")
    replier.send(address, "too early")
    subscribers = [client.receiver(address), client.receiver(address)]
    replier.send(address, "hello")
    assert [subscriber.take_all() for subscriber in subscribers] == [["hello"], ["hello"]]


def test_a_reply_finds_the_requester(client, replier):
    replies = client.receiver(dynamic=True)
    client.send("requests", Message("ping", id="7", reply_to=replies.address))
    delivery = replier.receiver("requests").receive()
    request = delivery.message
    replier.sender().send(Message("pong", address=request.reply_to, correlation_id=request.id))
    delivery.accept()
    reply = replies.receive().message
    assert (reply.body, reply.correlation_id) == ("pong", "7")


def test_a_temporary_node_takes_the_right_to_create_one(replier):
    with refused("amqp:unauthorized-access"):
        replier.receiver(dynamic=True)


def test_a_temporary_queue_on_disk_takes_the_right_to_create_queues(client):
    with refused("amqp:unauthorized-access", "queues"):
        client.receiver(dynamic=True, node_properties={"durable": True})


@KINDS
def test_publishing_to_anothers_temporary_node_takes_a_right(broker, client, capability):
    address = client.receiver(dynamic=True, capabilities=[capability]).address
    with refused("amqp:unauthorized-access"):
        broker.connect("asker").sender(address)


@KINDS
@pytest.mark.parametrize("user", ["asker", "replier"])
def test_only_its_own_connection_consumes(broker, client, capability, user):
    address = client.sender(dynamic=True, capabilities=[capability]).address
    with refused("amqp:unauthorized-access"):
        broker.connect(user, container=client.container).receiver(address)


def test_a_temporary_queue_cannot_be_reached_from_another_namespace(broker, client):
    address = client.receiver(dynamic=True).address
    with refused("amqp:not-found"):
        broker.connect("replier@elsewhere").sender(address)


@pytest.mark.parametrize("role", ["sender", "receiver"])
@pytest.mark.parametrize("leaving", ["close", "detach", "end", "drop"])
def test_a_temporary_queue_ends_with_its_link(broker, client, replier, role, leaving):
    link = getattr(client, role)(dynamic=True)
    replier.send(link.address, "never read")
    getattr(link if leaving in ("close", "detach") else client, leaving)()
    broker.await_gone(link.address)
    with refused("amqp:not-found"):
        replier.sender(link.address)


def test_a_temporary_topic_ends_with_its_link(client):
    creator = client.sender(dynamic=True, capabilities=["temporary-topic"])
    creator.close()
    with refused("amqp:not-found"):
        client.receiver(creator.address)


def test_delete_on_close_detaches_the_other_links(broker, client):
    creator = client.sender(dynamic=True, node_properties={"lifetime-policy": DELETE_ON_CLOSE})
    consumer = client.receiver(creator.address)
    creator.close()
    assert consumer.await_detach().condition == "amqp:resource-deleted"
    broker.await_gone(creator.address)


def test_delete_on_no_links_waits_for_the_last_link(broker, client, replier):
    creator = client.receiver(dynamic=True, node_properties={"lifetime-policy": DELETE_ON_NO_LINKS})
    sender = replier.sender(creator.address)
    creator.close()
    sender.send("never read")
    broker.queue(creator.address, messages=1)
    sender.close()
    broker.await_gone(creator.address)


def test_delete_on_no_messages_waits_for_its_link_and_the_last_message(broker, client):
    creator = client.sender(dynamic=True, node_properties={"lifetime-policy": DELETE_ON_NO_MESSAGES})
    creator.send("first")
    assert client.take_all(creator.address) == ["first"]
    creator.send("last")
    creator.close()
    assert client.receiver(creator.address).take(1) == ["last"]
    broker.await_gone(creator.address)


def test_delete_on_no_links_or_messages_waits_for_both(broker, client):
    creator = client.sender(dynamic=True, node_properties={"lifetime-policy": DELETE_ON_NO_LINKS_OR_MESSAGES})
    creator.send("kept without links")
    creator.close()
    consumer = client.receiver(creator.address)
    assert consumer.take(1) == ["kept without links"]
    broker.queue(creator.address, messages=0)
    client.send(creator.address, "kept without messages")
    assert consumer.take(1) == ["kept without messages"]
    consumer.close()
    broker.await_gone(creator.address)


def test_a_timeout_keeps_a_temporary_queue_after_its_link(client, replier):
    creator = client.receiver(dynamic=True, expiry="link-detach", timeout=600)
    creator.detach()
    replier.send(creator.address, "late")
    assert client.take_all(creator.address) == ["late"]


def test_a_temporary_queue_ends_when_its_timeout_has_passed(broker, client):
    creator = client.receiver(dynamic=True, expiry="link-detach", timeout=1)
    broker.queue(creator.address)
    creator.detach()
    broker.await_gone(creator.address)


def test_a_dynamic_node_reads_its_limits(client, replier):
    ring = client.receiver(dynamic=True, node_properties={"qpid.max_count": 2, "qpid.policy_type": "ring"})
    replier.send(ring.address, 1, 2, 3)
    assert ring.take_all() == [2, 3]


@pytest.mark.parametrize("policy", [DELETE_ON_NO_MESSAGES, DELETE_ON_NO_LINKS_OR_MESSAGES], ids=str)
def test_messages_that_no_one_could_ever_consume_do_not_keep_a_temporary_queue(broker, client, policy):
    creator = client.sender(dynamic=True, node_properties={"lifetime-policy": policy})
    creator.send("only for this connection")
    client.close()
    broker.await_gone(creator.address)
