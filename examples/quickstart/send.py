"""Sends three messages to the queue `orders`. Usage: send.py [URL]"""

import sys

from proton import Message
from proton.utils import BlockingConnection

connection = BlockingConnection(sys.argv[1] if len(sys.argv) > 1 else "amqp://127.0.0.1:5672")
sender = connection.create_sender("orders")
for number in (1, 2, 3):
    # This returns once the broker has the message on disk.
    sender.send(Message(f"order {number}"))
    print(f"sent order {number}")
connection.close()
