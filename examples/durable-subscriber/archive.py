"""A durable subscriber and its publisher, one step at a time. Kill the broker between any two."""

import argparse
import os

from proton import Link, Message, Terminus
from proton.reactor import Container, DurableSubscription, ReceiverOption
from proton.utils import BlockingConnection

TOPIC = "scans"
# The client ID and the link name together identify the subscription.
CLIENT_ID, SUBSCRIPTION = "archiver", "archive"
# Large enough that the disk space is seen to go and come back.
SCANS, SCAN_BYTES = 200, 1 << 20


class NoSource(ReceiverOption):
    def apply(self, link: Link) -> None:
        link.source.type = Terminus.UNSPECIFIED


def subscribe(connection: BlockingConnection) -> None:
    # Closing the link would end the subscription. Closing only the connection keeps it.
    connection.create_receiver(TOPIC, name=SUBSCRIPTION, credit=0, options=DurableSubscription())
    print("subscribed")


def publish(connection: BlockingConnection) -> None:
    sender = connection.create_sender(TOPIC)
    for number in range(SCANS):
        sender.send(Message(os.urandom(SCAN_BYTES), subject=f"scan {number}"))
    print(f"published {SCANS} scans")


def receive(connection: BlockingConnection) -> None:
    receiver = connection.create_receiver(TOPIC, name=SUBSCRIPTION, credit=0, options=DurableSubscription())
    for _ in range(SCANS):
        scan = receiver.receive()
        print(f"received {scan.subject}, {len(scan.body)} bytes")
        receiver.accept()


def unsubscribe(connection: BlockingConnection) -> None:
    connection.create_receiver(None, name=SUBSCRIPTION, credit=0, options=NoSource()).close()
    print("unsubscribed")


steps = {step.__name__: step for step in (subscribe, publish, receive, unsubscribe)}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("step", choices=steps)
parser.add_argument("url", nargs="?", default="amqp://127.0.0.1:5672")
arguments = parser.parse_args()

container = Container()
container.container_id = CLIENT_ID
connection = BlockingConnection(arguments.url, container=container)
steps[arguments.step](connection)
connection.close()
