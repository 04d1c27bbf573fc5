"""Order by key, deduplication and last values, on a queue each. Usage: shop.py [URL]"""

import sys
from uuid import uuid4

from proton import Message
from proton.reactor import Copy
from proton.utils import BlockingConnection

URL = sys.argv[1] if len(sys.argv) > 1 else "amqp://127.0.0.1:5672"
connection = BlockingConnection(URL)

# Groups: two workers compete, and each customer's events stay in order.
orders = connection.create_sender("orders")
for customer, event in [("ada", "placed"), ("ada", "paid"), ("bob", "placed"), ("bob", "paid")]:
    orders.send(Message(f"{customer} {event}", group_id=customer, durable=True))

first, second = (connection.create_receiver("orders", name=name, credit=0) for name in ("first", "second"))
print("first worker:", first.receive().body)
# "ada paid" is next in the queue, but the first worker has not finished "ada placed". So Bob's events pass it.
for _ in range(2):
    print("second worker:", second.receive().body)
    second.accept()
first.accept()
print("first worker:", first.receive().body)
first.accept()

# Deduplication: a publisher that missed a confirm sends the message again, with the same id.
payments = connection.create_sender("payments")
ada, bob = (Message(body, id=str(uuid4()), durable=True) for body in ("ada 30", "bob 12"))
for payment in (ada, ada, bob):
    payments.send(payment)

ledger = connection.create_receiver("payments", credit=0)
booked = []
for _ in range(2):
    booked.append(ledger.receive().body)
    ledger.accept()
print("payments:", ", ".join(booked))

# Last values: the queue keeps one price for each product.
prices = connection.create_sender("prices")


def set_price(product: str, price: int) -> None:
    prices.send(Message(f"{product} {price}", properties={"product": product}, durable=True))


set_price("rope", 15)
set_price("tea", 4)
set_price("rope", 16)
# A browser consumes nothing. It gets the present prices, and then each update.
board = connection.create_receiver("prices", credit=10, options=Copy())
for _ in range(2):
    print("price now:", board.receive().body)
set_price("tea", 5)
print("price update:", board.receive().body)

connection.close()
