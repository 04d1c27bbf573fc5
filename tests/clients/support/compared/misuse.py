"""Steps that a broker should refuse, or that come close to it."""

from random import Random
from typing import Any

from ..raw091 import Message
from .side import LONE_CHANNEL, Step

WRONG_PROPERTIES: list[dict[str, Any]] = [
    {"expiration": "soon"},
    {"expiration": "-1"},
    {"user_id": "somebody-else"},
    {"headers": {"CC": ("S", "not an array")}},
]
WRONG_QUEUE_ARGUMENTS: list[dict[str, Any]] = [
    {"x-max-length": -1},
    {"x-max-length": "ten"},
    {"x-message-ttl": -1},
    {"x-expires": 0},
    {"x-overflow": "explode"},
    {"x-dead-letter-routing-key": "without-an-exchange"},
]
UNKNOWN_TAG = 1_000_000


def misuses(random: Random, channel: int, queue: str, exchange: str, missing: str, shared: str) -> list[Step]:
    """`missing` is a name that nothing has, and `shared` a queue that is not exclusive."""
    message = Message({}, b"wrong")
    wrong_message = Message(random.choice(WRONG_PROPERTIES), b"wrong")
    wrong_arguments = random.choice(WRONG_QUEUE_ARGUMENTS)
    to_queue = {"exchange": "", "routing_key": queue}
    return [
        Step(channel, "Basic.Ack", {"delivery_tag": UNKNOWN_TAG}),
        Step(channel, "Basic.Nack", {"delivery_tag": UNKNOWN_TAG, "multiple": True}),
        Step(channel, "Basic.Reject", {"delivery_tag": UNKNOWN_TAG}),
        Step(channel, "Basic.Get", {"queue": missing, "no_ack": True}),
        Step(channel, "Basic.Consume", {"queue": missing, "consumer_tag": "lost"}),
        Step(channel, "Basic.Publish", {"exchange": missing, "routing_key": ""}, message),
        Step(channel, "Basic.Publish", to_queue, wrong_message),
        Step(channel, "Basic.Publish", to_queue, wrong_message),
        Step(channel, "Queue.Declare", {"queue": missing, "passive": True}),
        Step(channel, "Queue.Declare", {"queue": "amq.mine", "durable": True}),
        Step(channel, "Queue.Declare", {"queue": missing, "durable": True, "arguments": wrong_arguments}),
        Step(channel, "Queue.Declare", {"queue": missing, "durable": True, "arguments": wrong_arguments}),
        Step(channel, "Queue.Purge", {"queue": missing}),
        # No name means the queue that the channel declared last, if there is one.
        Step(channel, "Queue.Purge", {"queue": ""}),
        Step(channel, "Queue.Delete", {"queue": missing}),
        Step(channel, "Queue.Bind", {"queue": queue, "exchange": "", "routing_key": "a"}),
        Step(channel, "Queue.Bind", {"queue": queue, "exchange": missing, "routing_key": "a"}),
        Step(channel, "Queue.Bind", {"queue": missing, "exchange": exchange, "routing_key": "a"}),
        Step(channel, "Queue.Bind", {"queue": shared, "exchange": "amq.headers", "arguments": {"x-match": "some"}}),
        Step(channel, "Exchange.Declare", {"exchange": missing, "passive": True}),
        Step(channel, "Exchange.Declare", {"exchange": "amq.mine", "type": "direct"}),
        Step(channel, "Exchange.Declare", {"exchange": "amq.topic", "type": "direct", "durable": True}),
        Step(channel, "Exchange.Declare", {"exchange": "", "type": "direct"}),
        Step(channel, "Exchange.Delete", {"exchange": "amq.direct"}),
        Step(channel, "Exchange.Delete", {"exchange": missing}),
        # These may end the connection.
        Step(LONE_CHANNEL, "Exchange.Declare", {"exchange": missing, "type": "unheard-of"}),
        Step(LONE_CHANNEL, "Basic.Publish", {**to_queue, "immediate": True}, message),
        Step(LONE_CHANNEL, "Basic.Qos", {"prefetch_size": 1}),
        Step(LONE_CHANNEL, "Basic.Recover", {"requeue": False}),
        Step(LONE_CHANNEL, "Channel.Flow", {"active": False}),
    ]
