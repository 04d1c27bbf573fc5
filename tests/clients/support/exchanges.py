"""A topology with every way to route through exchanges, half of it declared and half made by a client."""

from collections import Counter
from typing import Any

from proton import Message, symbol

from .client import Connection
from .management import Management, exchange_address, queue_address
from .manifests import queue, topic

MANIFESTS = [
    topic("events", exchange={"type": "Topic", "alternate": "unrouted"}),
    topic("unrouted", exchange={"type": "Fanout", "internal": True}),
    topic(
        "orders",
        exchange={"type": "ConsistentHash", "hashHeader": "customer"},
        subscriptions=[{"topic": "events", "subjectPatterns": ["order.#"]}],
    ),
    queue("orders", subscriptions=[{"topic": "orders", "weight": 1}]),
    queue("big-orders", subscriptions=[{"topic": "orders", "weight": 3}]),
    queue("strays", subscriptions=[{"topic": "unrouted"}]),
    queue("instant", messageTTL="0s", deadLetter={"queue": "strays"}),
    queue("shut", limits={"maxMessages": 0, "overflow": "RejectAndDeadLetter"}, deadLetter={"queue": "strays"}),
]
QUEUES = ["orders", "big-orders", "strays", "refunds", "spare"]
# The customers below 24 whose queue is `orders`. A release that changed them would reorder their messages.
SMALL_CUSTOMERS = [9, 12, 19]


def declare(client: Connection) -> None:
    management = Management(client)
    replies = [
        management.put_exchange("spare", "x-random"),
        management.put_exchange("refunds", "direct", arguments={"alternate-exchange": "spare"}),
        management.put_queue("refunds"),
        management.put_queue("spare"),
        management.bind("spare", "spare"),
        management.bind("refunds", "refunds", "refund.eu"),
        management.bind_exchange("events", "refunds", "refund.*"),
        management.bind_exchange("amq.fanout", "refunds"),
    ]
    assert {reply.status for reply in replies} == {201, 204}, replies


def publish(client: Connection, address: str, *extra_keys: str, **headers: Any) -> str:
    """Returns the outcome."""
    annotations = {symbol("x-cc"): list(extra_keys)} if extra_keys else None
    sender = client.sender(address)
    outcome = sender.post(Message("hello", properties=headers or None, annotations=annotations)).outcome
    sender.close()
    return outcome


def collect(client: Connection, queues: list[str] = QUEUES) -> list[str]:
    """Takes all messages, and names each one's queue."""
    return sorted(Counter({name: len(client.take_all(queue_address(name))) for name in queues}).elements())


def check(client: Connection) -> None:
    """Takes a broker with `MANIFESTS` and what `declare` made, and leaves its queues empty."""

    def reached(exchange: str, key: str, **headers: Any) -> list[str]:
        assert publish(client, exchange_address(exchange, key), **headers) == "accepted"
        return collect(client)

    assert reached("events", "refund.eu") == reached("amq.fanout", "refund.eu") == ["refunds"]
    assert reached("events", "refund.us") == ["spare"]
    assert reached("events", "other") == ["strays"]
    orders = (Message(number, properties={"customer": number}) for number in range(24))
    client.send(exchange_address("events", "order.new"), *orders)
    assert (client.take_all("orders"), len(collect(client))) == (SMALL_CUSTOMERS, 24 - len(SMALL_CUSTOMERS))
    assert [publish(client, name) for name in ("instant", "shut")] == ["accepted", "rejected"]
    receiver = client.receiver("strays")
    assert receiver.take(2) == ["hello"] * 2
    receiver.close()
