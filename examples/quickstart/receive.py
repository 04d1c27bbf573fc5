"""Takes three messages from the queue `orders`, and waits for them if need be. Usage: receive.py [URL]"""

import sys

from proton.utils import BlockingConnection

connection = BlockingConnection(sys.argv[1] if len(sys.argv) > 1 else "amqp://127.0.0.1:5672")
receiver = connection.create_receiver("orders", credit=0)
for _ in range(3):
    print(f"received {receiver.receive(timeout=None).body}")
    # Until it is accepted, the broker keeps the message.
    receiver.accept()
receiver.close()
connection.close()
