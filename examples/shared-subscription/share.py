"""Two consumers split one filtered subscription, which then outlives them by its timeout."""

import argparse

from proton import Described, Link, Message, symbol
from proton.reactor import ReceiverOption
from proton.utils import BlockingConnection

FILTERS = {
    symbol("subject"): Described(symbol("apache.org:legacy-amqp-topic-binding:string"), "*.shipped"),
    symbol("selector"): Described(
        symbol("apache.org:selector-filter:string"), "sales-region = 'EU' AND order-type IN ('retail', 'trade')"
    ),
}
# The subject, the sales region and the order type.
EVENTS = [
    ("books.shipped", "EU", "retail"),
    ("books.ordered", "EU", "retail"),
    ("tools.shipped", "EU", "trade"),
    ("tools.shipped", "US", "trade"),
    ("games.shipped", "EU", "retail"),
    ("games.shipped", "EU", "sample"),
    ("plants.shipped", "EU", "trade"),
    ("plants.bulbs.shipped", "EU", "trade"),
]


class Shared(ReceiverOption):
    """Links that have the capability `shared` and the same name are one subscription."""

    def __init__(self, timeout: int):
        self.timeout = timeout

    def apply(self, link: Link) -> None:
        link.source.capabilities.put_object(symbol("shared"))
        link.source.filter.put_dict(FILTERS)
        link.source.timeout = self.timeout


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("url", nargs="?", default="amqp://127.0.0.1:5672")
parser.add_argument("--timeout", type=int, default=60, help="seconds that the subscription outlives its consumers")
arguments = parser.parse_args()

connections = {who: BlockingConnection(arguments.url) for who in ("first", "second")}
consumers = {
    who: connection.create_receiver("shipments", name="dispatch", credit=0, options=Shared(arguments.timeout))
    for who, connection in connections.items()
}

publisher = BlockingConnection(arguments.url)
sender = publisher.create_sender("amq.topic")
for subject, region, order_type in EVENTS:
    sender.send(Message(subject=subject, properties={"sales-region": region, "order-type": order_type}))
publisher.close()

# Four of the events match. Each goes to whichever consumer asks next.
for who, consumer in [*consumers.items()] * 2:
    event = consumer.receive()
    print(f"{who} got {event.subject} {event.properties['sales-region']} {event.properties['order-type']}")
    consumer.accept()

for who, connection in connections.items():
    consumers[who].close()
    connection.close()
print(f"the subscription goes on collecting for {arguments.timeout} s")
