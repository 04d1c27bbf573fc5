"""A producer and a consumer with Qpid Proton, on a connection each. See src/scenarios/clients.rs for the job."""

import json
import sys
import time
from typing import Any

from proton import Delivery, Event, Message, uint
from proton.handlers import MessagingHandler
from proton.reactor import Container

CHECKED = ("id", "subject", "reply_to", "correlation_id", "content_type", "properties", "body")


class Flow(MessagingHandler):
    def __init__(self, job: dict[str, Any]) -> None:
        super().__init__(prefetch=0, auto_accept=False)
        self.job = job
        self.sent = self.confirmed = self.received = self.dispositions = 0
        self.started = self.cpu_before = 0.0
        self.finished = False

    def fields(self, sequence: int) -> dict[str, Any]:
        size = self.job["bodyBytes"]
        return {
            "id": f"order-{sequence:010}",
            "subject": "order.created",
            "reply_to": "replies",
            "correlation_id": f"customer-{sequence % 1000:03}",
            "content_type": "application/octet-stream",
            "properties": {"region": "eu-west", "sequence": uint(sequence), "urgent": False},
            "body": (b"%010d" % sequence * (size // 10 + 1))[:size],
        }

    def on_start(self, event: Event) -> None:
        login = self.job["login"]
        options = {"user": login[0], "password": login[1], "allow_insecure_mechs": True} if login else {}
        options["allowed_mechs"] = "PLAIN" if login else "ANONYMOUS"
        url = f"amqp://{self.job['host']}:{self.job['port']}"
        self.connections = [event.container.connect(url, reconnect=False, **options) for _ in range(2)]
        self.receiver = event.container.create_receiver(self.connections[0], self.job["address"])
        self.receiver.flow(self.job["window"])
        self.sender = event.container.create_sender(self.connections[1], self.job["address"])
        self.timer = event.container.schedule(self.job["seconds"] + self.job["patience"], self)

    def on_sendable(self, event: Event) -> None:
        if not self.started:
            self.started, self.cpu_before = time.monotonic(), time.process_time()
        self.send()

    def is_sending(self) -> bool:
        return self.sent == 0 or time.monotonic() - self.started < self.job["seconds"]

    def send(self) -> None:
        while self.sent - self.confirmed < self.job["window"] and self.sender.credit and self.is_sending():
            self.sender.send(Message(durable=True, inferred=True, **self.fields(self.sent)))
            self.sent += 1
        self.finish_if_done()

    def on_settled(self, event: Event) -> None:
        if event.delivery.remote_state != Delivery.ACCEPTED:
            sys.exit(f"message {self.confirmed} was not accepted")
        self.confirmed += 1
        self.send()

    def on_message(self, event: Event) -> None:
        due = self.fields(self.received)
        if any(getattr(event.message, name) != due[name] for name in CHECKED):
            sys.exit(f"message {self.received} was due, and this arrived: {event.message}")
        self.received += 1

        # Proton would join neighbouring dispositions into one. Asking for its output makes it write this one now.
        transport = event.transport
        frames_before = transport.frames_output
        self.accept(event.delivery)
        transport.pending()
        self.dispositions += transport.frames_output > frames_before
        if self.received % (self.job["window"] // 2) == 0:
            self.receiver.flow(self.job["window"] // 2)
            transport.pending()
        self.finish_if_done()

    def finish_if_done(self) -> None:
        if self.finished or not self.sent == self.confirmed == self.received or self.is_sending():
            return
        self.finished = True
        times = {"seconds": time.monotonic() - self.started, "cpuSeconds": time.process_time() - self.cpu_before}
        print(json.dumps({"messages": self.received, "dispositions": self.dispositions, **times}), flush=True)
        self.timer.cancel()
        for connection in self.connections:
            connection.close()

    def on_timer_task(self, event: Event) -> None:
        sys.exit(f"stuck after {self.sent} sent, {self.confirmed} confirmed and {self.received} received")

    def on_disconnected(self, event: Event) -> None:
        if not self.finished:
            sys.exit(f"disconnected: {event.transport.condition}")


if __name__ == "__main__":
    print("loaded", flush=True)
    sys.stdin.read()
    Container(Flow(json.loads(sys.argv[1]))).run()
