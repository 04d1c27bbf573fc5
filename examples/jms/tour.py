"""What Qpid JMS sends for each JMS call, sent by Proton. The comments name the calls. Usage: tour.py [URL]"""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from uuid import uuid4

from proton import UNDESCRIBED, Array, Data, Described, Event, Handler, Link, Message, Terminus, byte, symbol, ulong
from proton.reactor import Container, LinkOption
from proton.utils import BlockingConnection, BlockingReceiver

# In the order of their numbers in the annotation x-opt-jms-dest.
KINDS = ["queue", "topic", "temporary-queue", "temporary-topic"]
TEXT_MESSAGE = 5
DELETE_ON_CLOSE = Described(ulong(0x2B), [])


@dataclass
class Node(LinkOption):
    """Fills in the broker's end of a link. With no capabilities there is no such end at all."""

    capabilities: Sequence[str]
    durable: bool = False
    browse: bool = False
    dynamic: bool = False

    def apply(self, link: Link) -> None:
        node = link.source if link.is_receiver else link.target
        if not self.capabilities:
            node.type = Terminus.UNSPECIFIED
            return
        node.capabilities.put_object(Array(UNDESCRIBED, Data.SYMBOL, *map(symbol, self.capabilities)))
        node.durability = Terminus.DELIVERIES if self.durable else Terminus.NONDURABLE
        node.expiry_policy = Terminus.EXPIRE_NEVER if self.durable else Terminus.EXPIRE_WITH_LINK
        if self.durable or self.browse:
            node.distribution_mode = Terminus.DIST_MODE_COPY
        link.snd_settle_mode = Link.SND_SETTLED if self.browse else Link.SND_UNSETTLED
        if self.dynamic:
            node.dynamic = True
            node.properties.put_dict({symbol("lifetime-policy"): DELETE_ON_CLOSE})


class DetachWatcher(Handler):
    answered = False

    def on_link_remote_detach(self, _event: Event) -> None:
        self.answered = True


# connection.setClientID("tour")
container = Container()
container.container_id = "tour"
connection = BlockingConnection(
    sys.argv[1] if len(sys.argv) > 1 else "amqp://127.0.0.1:5672",
    container=container,
    desired_capabilities=["sole-connection-for-container", "DELAYED_DELIVERY", "ANONYMOUS-RELAY", "SHARED-SUBS"],
)
orders = connection.conn.remote_properties["queue-prefix"] + "orders"
news = connection.conn.remote_properties["topic-prefix"] + "news"

# session.createProducer(null)
producer = connection.create_sender(None)


def send(kind: str, address: str, text: str) -> None:
    """producer.send(destination, session.createTextMessage(text))"""
    annotations = {"x-opt-jms-dest": byte(KINDS.index(kind)), "x-opt-jms-msg-type": byte(TEXT_MESSAGE)}
    producer.send(Message(text, address=address, durable=True, annotations=annotations))


def consume(address: str | None, node: Node, subscription: str | None = None) -> BlockingReceiver:
    name = subscription or f"qpid-jms:receiver:ID:{uuid4()}:{address}"
    return connection.create_receiver(address, name=name, credit=0, options=node)


def show(label: str, consumer: BlockingReceiver, most: int = 1000) -> None:
    """consumer.receiveNoWait(), until it gives null: a drain makes the broker say that there is no more."""
    consumer.link.drain(most)
    connection.wait(lambda: consumer.link.credit == 0)
    texts = [consumer.fetcher.pop().body for _ in range(consumer.fetcher.has_message)]
    while consumer.fetcher.unsettled:
        consumer.accept()
    print(f"{label}: {', '.join(texts)}")


def detach(consumer: BlockingReceiver) -> None:
    """close() on a durable consumer: a detach that does not close, so that the subscription stays."""
    consumer.link.handler = watcher = DetachWatcher()
    consumer.link.detach()
    connection.wait(lambda: watcher.answered)


send("queue", orders, "order 1")
send("queue", orders, "order 2")
# session.createBrowser(orders)
show("browser", consume(orders, Node(["queue"], browse=True)))
# session.createConsumer(orders)
show("queue", consume(orders, Node(["queue"])))

# session.createConsumer(news)
subscriber = consume(news, Node(["topic"]))
# session.createDurableConsumer(news, "inbox").close()
away = consume(news, Node(["topic"], durable=True), "inbox")
detach(away)
# session.createSharedConsumer(news, "pool"), twice
pool = [consume(news, Node(["topic", "shared"]), f"pool|volatile{number}") for number in (1, 2)]
send("topic", news, "story 1")
send("topic", news, "story 2")
show("topic", subscriber)
show("shared 1", pool[0], most=1)
show("shared 2", pool[1])

# session.createDurableConsumer(news, "inbox") again, then close() and session.unsubscribe("inbox")
returned = consume(news, Node(["topic"], durable=True), "inbox")
show("durable", returned)
detach(returned)
consume(None, Node([]), "inbox").close()

for kind in ("temporary-queue", "temporary-topic"):
    # session.createTemporaryQueue() or session.createTemporaryTopic()
    creator = connection.create_sender(None, name=f"qpid-jms:{kind}-creator", options=Node([kind], dynamic=True))
    replies = consume(creator.remote_target.address, Node([kind]))
    send(kind, creator.remote_target.address, "reply")
    show(kind, replies)
    # consumer.close(), then destination.delete()
    replies.close()
    creator.close()

connection.close()
