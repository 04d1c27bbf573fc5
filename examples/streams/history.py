"""Reads one stream three times: reading removes nothing. Usage: history.py [URL]"""

import sys

from proton import Described, Message, symbol
from proton.reactor import DurableSubscription, Filter
from proton.utils import BlockingConnection, BlockingReceiver

URL = sys.argv[1] if len(sys.argv) > 1 else "amqp://127.0.0.1:5672"
OFFSET_SPEC = symbol("rabbitmq:stream-offset-spec")


def start_at(where: str | int) -> Filter:
    """`first`, `last`, `next`, an offset, or an age such as `10m`."""
    return Filter({OFFSET_SPEC: Described(OFFSET_SPEC, where)})


def read(who: str, reader: BlockingReceiver, count: int) -> None:
    for _ in range(count):
        message = reader.receive()
        print(f"{who}: {message.annotations['x-stream-offset']} {message.body}")
        reader.accept()
    reader.close()


connection = BlockingConnection(URL)
for event in ("placed", "paid", "shipped"):
    connection.create_sender(f"topic://orders/{event}").send(Message(event))

read("from the start", connection.create_receiver("history", options=start_at("first")), 3)
read("from offset 1", connection.create_receiver("history", options=start_at(1)), 2)

# A durable link is a named reader. The stream stores how far it has accepted, and that wins over its start.
for count in (2, 1):
    named = [DurableSubscription(), start_at("first")]
    read("billing", connection.create_receiver("history", name="billing", options=named), count)

connection.close()
