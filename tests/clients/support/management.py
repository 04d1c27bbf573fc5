"""RabbitMQ's management link, request by request."""

import itertools
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import proton

from .client import Connection

ADDRESS = "/management"
_ids = itertools.count()


@dataclass
class Reply:
    status: int
    body: Any


def queue_address(name: str) -> str:
    return f"/queues/{quote(name, safe='')}"


def exchange_address(name: str, key: str | None = None) -> str:
    return f"/exchanges/{quote(name, safe='')}" + ("" if key is None else f"/{quote(key, safe='')}")


class Management:
    """A pair of links. In the keywords for a queue's arguments, `max_length` stands for `x-max-length`."""

    def __init__(self, connection: Connection):
        self.connection = connection
        self.sender = connection.sender(ADDRESS, name="management-link-pair", sender_mode="settled")
        self.receiver = connection.receiver(ADDRESS, name="management-link-pair", sender_mode="settled")

    def post(self, method: str | None, path: str | None, body: Any = None) -> str:
        """Sends a request without waiting, and returns its id."""
        request_id = f"request-{next(_ids)}"
        self.sender.post(
            proton.Message(body, id=request_id, subject=method, address=path, reply_to="$me"), settled=True
        )
        return request_id

    def reply_to(self, request_id: str) -> Reply:
        reply = self.receiver.receive().message
        assert (reply.correlation_id, reply.properties) == (request_id, {"http:response": "1.1"})
        return Reply(int(reply.subject), reply.body)

    def request(self, method: str | None, path: str | None, body: Any = None) -> Reply:
        return self.reply_to(self.post(method, path, body))

    def put_queue(self, name: str, properties: dict[str, Any] | None = None, **arguments: Any) -> Reply:
        named = {f"x-{key.replace('_', '-')}": value for key, value in arguments.items()}
        return self.request("PUT", queue_address(name), {"arguments": named, **(properties or {})})

    def get_queue(self, name: str) -> Reply:
        return self.request("GET", queue_address(name))

    def delete_queue(self, name: str) -> Reply:
        return self.request("DELETE", queue_address(name))

    def purge_queue(self, name: str) -> Reply:
        return self.request("DELETE", f"{queue_address(name)}/messages")

    def put_exchange(self, name: str, kind: str = "direct", **properties: Any) -> Reply:
        return self.request("PUT", exchange_address(name), {"type": kind, **properties})

    def delete_exchange(self, name: str) -> Reply:
        return self.request("DELETE", exchange_address(name))

    def bind(self, exchange: str, queue: str, key: str = "", arguments: dict[str, Any] | None = None) -> Reply:
        body = {"source": exchange, "destination_queue": queue, "binding_key": key, "arguments": arguments or {}}
        return self.request("POST", "/bindings", body)

    def bind_exchange(self, source: str, destination: str, key: str = "") -> Reply:
        body = {"source": source, "destination_exchange": destination, "binding_key": key}
        return self.request("POST", "/bindings", body)

    def bindings(self, exchange: str, queue: str, key: str = "") -> Any:
        exchange, queue, key = (quote(part, safe="") for part in (exchange, queue, key))
        reply = self.request("GET", f"/bindings?src={exchange}&dstq={queue}&key={key}")
        assert reply.status == 200, reply
        return reply.body
