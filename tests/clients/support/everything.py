"""A broker with some of all that is kept about queues and messages, for tests of what has to carry it whole."""

from typing import Any

from proton import Message, symbol, timestamp

from .broker import Broker
from .dead_letters import deaths, reject
from .management import Management, exchange_address
from .manifests import ANYTHING, CREATE_ALL, endpoint, profile, queue, topic
from .termini import DURABLE, selector
from .waiting import eventually

# In the year 2096.
FAR_OFF_MS = 4_000_000_000_000
QUOTAS = {"default": {"maxConnections": 50}, "namespaces": {"other": {"maxQueues": 3}}}
MANIFESTS = [
    *profile("shop", publish=ANYTHING, consume=ANYTHING, create=CREATE_ALL, limits={"maxLinks": 100}),
    *profile("guest", "other", publish=["queue://inbox"], consume=["queue://inbox"]),
    queue("inbox", "other"),
    queue("ranked", priorities=True),
    queue("timed"),
    queue("retried"),
    queue("doomed", deadLetter={"queue": "morgue"}),
    queue("forwarded", deadLetter={"queue": "timed"}),
    queue("scratch"),
    queue("retired"),
    topic("headlines", topic="news/top"),
    endpoint("audit"),
]
AUDIT = {"address": "dsub://news/>", "name": "audit"}
READER = {"address": "headlines", "name": "reader", "filters": {"s": selector("region = 'US'")}, **DURABLE}


def fill(broker: Broker) -> None:
    """Takes a broker that serves `MANIFESTS`, and leaves one message with a consumer."""
    client = broker.connect("shop", container="app")
    assert broker.http("PUT", "/api/v1/quotas", QUOTAS).status == 200
    broker.connect("guest@other").send("inbox", "for the guest")

    management = Management(client)
    assert management.put_exchange("events", "topic").status == 204
    assert management.put_queue("bound", max_length=7).status == 201
    assert management.bind("events", "bound", "order.*").status == 204
    client.send(exchange_address("events", "order.paid"), "paid")

    for source in (AUDIT, READER):
        client.receiver(**source).detach()
    client.send("headlines", *(Message(region, properties={"region": region}) for region in ("EU", "US")))

    client.send("ranked", *(Message(f"priority {priority}", priority=priority) for priority in (1, 9, 4)))
    later = Message("later", annotations={symbol("x-opt-delivery-time"): timestamp(FAR_OFF_MS)})
    client.send("timed", later, Message("mortal", expiry_time=FAR_OFF_MS / 1000))
    reject(client, "forwarded", "arrived dead")
    broker.queue("timed", messages=3)
    # There is no morgue yet, so these wait.
    reject(client, "doomed", "first dead", "second dead")

    client.send("retired", "kept")
    retire = {"remove": [{"key": {"kind": "Queue", "namespace": "default", "name": "retired"}}]}
    assert broker.http("POST", "/api/v1/resources", retire).status == 200

    client.send("retried", "accepted", "annotated", "postponed", "held")
    accepted, annotated, postponed, _held = (receiver := client.receiver("retried")).drain(4)
    accepted.accept()
    annotated.modify(failed=True, annotations={"x-why": "busy"})
    postponed.modify(annotations={"x-opt-delivery-time": FAR_OFF_MS})
    receiver.connection.flush()
    broker.queue("retried", messages=3, unacknowledged=1, delayed=1)


def check(broker: Broker, held_count: int) -> None:
    """Consumes what `fill` left. `held_count` is the delivery count of the message that a consumer held."""
    client = broker.connect("shop", container="app")
    assert broker.get("/api/v1/quotas") == QUOTAS
    assert broker.connect("guest@other").take_all("inbox") == ["for the guest"]
    assert broker.queue("retired", retained=True)["messages"] == 1

    client.send(exchange_address("events", "order.sent"), "sent")
    assert client.take_all("bound") == ["paid", "sent"]
    assert Management(client).get_queue("bound").body["arguments"]["x-max-length"] == 7

    client.send("headlines", *(Message(f"new {region}", properties={"region": region}) for region in ("EU", "US")))
    assert client.take_all(**READER) == ["US", "new US"]
    assert client.take_all(**AUDIT) == ["EU", "US", "new EU", "new US"]

    assert _await_messages(client, "ranked", 3)[0] == ["priority 9", "priority 4", "priority 1"]
    bodies, (mortal, dead) = _await_messages(client, "timed", 2)
    assert (bodies, mortal.expiry_time) == (["mortal", "arrived dead"], FAR_OFF_MS / 1000)
    assert deaths(dead) == [("forwarded", "rejected", 1)]
    broker.queue("timed", messages=1, delayed=1)

    broker.queue("retried", unacknowledged=0)
    bodies, (annotated, held) = _await_messages(client, "retried", 2)
    assert (bodies, annotated.annotations["x-why"]) == (["annotated", "held"], "busy")
    assert [(it.delivery_count, it.first_acquirer) for it in (annotated, held)] == [(1, False), (held_count, False)]
    broker.queue("retried", messages=1, delayed=1)

    client.receiver("morgue").close()
    eventually(lambda: broker.queues("morgue", messages=2), "the dead letters to reach their target")
    bodies, letters = _await_messages(client, "morgue", 2)
    assert bodies == ["first dead", "second dead"]
    assert [deaths(letter) for letter in letters] == [[("doomed", "rejected", 1)]] * 2


def _await_messages(client: Any, address: str, count: int) -> tuple[list[Any], list[Message]]:
    receiver = client.receiver(address)
    deliveries = [receiver.receive() for _ in range(count)]
    for delivery in deliveries:
        delivery.accept()
    assert receiver.take_all() == []
    receiver.close()
    return [delivery.body for delivery in deliveries], [delivery.message for delivery in deliveries]
