"""RabbitMQ's older addresses, exchanges as sources, and direct reply-to."""

import pytest
from proton import Message

from support.links import refused
from support.management import Management
from support.manifests import queue, topic

ARGS = ["--rabbitmq-compat"]
MANIFESTS = [
    topic("events", exchange={"type": "Topic"}),
    topic("exact", exchange={"type": "Direct"}),
    queue("orders", subscriptions=[{"topic": name, "subjects": ["eu/1"]} for name in ("events", "amq.topic")]),
]


@pytest.mark.parametrize(
    "address", ["/queue/orders", "/amq/queue/orders", "/exchange/events/eu%2F1", "/exchange/events", "/topic/eu/1"]
)
def test_an_older_address_reaches_its_queue_and_makes_no_other(broker, client, address):
    before, subject = len(broker.queues()), "eu/1" if address == "/exchange/events" else "other"
    client.send(address, Message("by the link", subject=subject))
    client.sender().send(Message("by to", subject=subject, address=address))
    assert client.take_all("/amq/queue/orders") == ["by the link", "by to"]
    assert len(broker.queues()) == before


def test_only_queue_creates(broker, client, name):
    missing = dict.fromkeys(["/amq/queue", "/exchange"], "not-found")
    for start, condition in (missing | dict.fromkeys(["/qeues", "amqp://host/queues"], "invalid-field")).items():
        for attach in (client.sender, client.receiver):
            with refused(f"amqp:{condition}"):
                attach(f"{start}/{name}")
    with refused("amqp:invalid-field", "/queue/NAME"):
        client.sender("/queue")
    client.send(f"/queue/{name}", "made")
    broker.queue(name, messages=1)


@pytest.mark.parametrize(
    ("source", "exchange", "keys"),
    [
        ("/exchanges/events/eu.%2A", "events", ["eu.*", "eu.west"]),
        ("/exchange/events/#.west", "events", ["eu.west", "us.west"]),
        ("/topic/*.west", "amq.topic", ["eu.west", "us.west"]),
        ("/exchanges/exact/eu.%2A", "exact", ["eu.*"]),
    ],
)
def test_the_key_in_a_source_is_a_binding_of_the_exchanges_type(client, source, exchange, keys):
    receiver, sender = client.receiver(source), client.sender()
    for key in ("eu.*", "eu.west", "us.west"):
        assert sender.post(Message(key, address=f"/exchange/{exchange}/{key}")).outcome in ("accepted", "released")
    assert receiver.take_all() == keys


def test_a_responder_can_ask_whether_its_requester_is_still_there(broker, client):
    options = {"dynamic": True, "expiry": "link-detach", "sender_mode": "settled"}
    requester = broker.connect().receiver(capabilities=["rabbitmq:volatile-queue"], **options)
    assert requester.address.startswith("/queues/amq.rabbitmq.reply-to.")
    management = Management(client)
    assert management.request("GET", requester.address).status == 200
    client.sender().send(Message("reply", address=requester.address))
    assert requester.receive().body == "reply"
    requester.close()
    assert management.request("GET", requester.address).status == 404
