"""A shop asks for a price on a queue, and gets the answer on a temporary queue. Usage: quote.py [URL]"""

import sys

from proton import Message
from proton.utils import BlockingConnection

PRICES = {"anchor": 120, "rope": 15}


def log_in(profile: str, password: str) -> BlockingConnection:
    url = sys.argv[1] if len(sys.argv) > 1 else "amqp://127.0.0.1:5672"
    # Without TLS, Proton sends a password only when told that it may.
    return BlockingConnection(url, user=profile, password=password, allow_insecure_mechs=True)


# The shop has the broker make a queue for replies, and names it in the request.
shop = log_in("shop", "shop-example")
replies = shop.create_receiver(None, dynamic=True)
shop.create_sender("quotes").send(Message("rope", id="quote-1", reply_to=replies.remote_source.address))

# The pricing service answers on a sender with no address, so each message's own address decides.
pricing = log_in("pricing", "pricing-example")
requests = pricing.create_receiver("quotes")
request = requests.receive()
print(f"pricing: asked about {request.body}, replying to {request.reply_to}")
pricing.create_sender(None).send(Message(PRICES[request.body], address=request.reply_to, correlation_id=request.id))
requests.accept()
pricing.close()

reply = replies.receive()
replies.accept()
print(f"shop: {reply.correlation_id} costs {reply.body}")
shop.close()
