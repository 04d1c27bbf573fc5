"""A blocking AMQP connection: Proton's protocol engine, driven over a socket that the test controls.

Nothing happens in the background. A call writes what it has to say at once, and reads only while it waits.
"""

import select
import socket
import ssl
import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import proton

from .frames import Frame, Tap
from .links import Ended, Receiver, Sender
from .manifests import PASSWORD
from .termini import Terminus
from .waiting import PATIENCE_SECONDS

READ_BYTES = 1 << 18
TICK_SECONDS = 0.05


class ConnectionEnded(Ended):
    """The broker refused the login or closed the connection, or the socket broke."""


class Connection:
    """`engine`, `transport` and `session` are Proton's own objects, and `frames` is all that the broker has sent."""

    def __init__(
        self,
        address: tuple[str, int],
        user: str | None = None,
        password: str = PASSWORD,
        container: str | None = None,
        desired: Sequence[str] = (),
        sasl: bool = True,
        max_frame_size: int | None = None,
        idle_timeout: float | None = None,
        channel_max: int | None = None,
        tls: ssl.SSLContext | None = None,
        hostname: str | None = None,
        mechanism: str | None = None,
    ):
        self.container = container or f"client-{uuid.uuid4().hex[:12]}"
        self.tap = Tap()
        self.frames: list[Frame] = self.tap.received
        self.engine = proton.Connection()
        self.engine.container = self.container
        self.engine.hostname = hostname or address[0]
        self.engine.desired_capabilities = list(desired) or None
        self.transport = proton.Transport()
        if user is not None:
            self.engine.user, self.engine.password = user, password
        if sasl:
            self.transport.sasl().allow_insecure_mechs = True
            self.transport.sasl().allowed_mechs(mechanism or ("ANONYMOUS" if user is None else "PLAIN"))
        settings = {"max_frame_size": max_frame_size, "idle_timeout": idle_timeout, "channel_max": channel_max}
        for setting, value in settings.items():
            if value is not None:
                setattr(self.transport, setting, value)
        self.transport.bind(self.engine)
        self._unsent = bytearray()
        self._lost = False
        self.socket = socket.create_connection(address, PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname=hostname or address[0])
        self.socket.setblocking(False)

    def open(self, begin: bool = True) -> "Connection":
        """Opens the connection and, unless told not to, its first session."""
        self.engine.open()
        self.wait(lambda: not self.engine.state & proton.Endpoint.REMOTE_UNINIT, "open")
        if begin:
            self.session = self.begin()
        return self

    def close(self) -> None:
        self.engine.close()
        self.wait(lambda: self.engine.state & proton.Endpoint.REMOTE_CLOSED, "close")
        self.drop()

    def drop(self) -> None:
        """Closes the socket without a word, as a crashed client does."""
        self._lost = True
        self.socket.close()

    def await_end(self) -> ConnectionEnded:
        """Waits until the broker ends the connection, and returns why it did."""
        self.wait(self._has_ended, "the connection to end")
        return self._ending()

    def begin(self, incoming_capacity: int | None = None) -> proton.Session:
        session = self.engine.session()
        if incoming_capacity is not None:
            session.incoming_capacity = incoming_capacity
        session.open()
        self.wait(lambda: not session.state & proton.Endpoint.REMOTE_UNINIT, "begin")
        return session

    def end(self, session: proton.Session | None = None) -> None:
        ending = session or self.session
        ending.close()
        self.wait(lambda: ending.state & proton.Endpoint.REMOTE_CLOSED, "end")

    def sender(self, address: str | None = None, **options: Any) -> Sender:
        """Attaches, or raises `Refused`. The options are those of `Link`, and the fields of the target."""
        target = Terminus(address, **_take_terminus_fields(options))
        return Sender(self, **{"source": Terminus(), "target": target, **options})

    def receiver(self, address: str | None = None, **options: Any) -> Receiver:
        """Attaches with no credit, or raises `Refused`. `source=None` sends no source at all."""
        source = Terminus(address, **_take_terminus_fields(options))
        return Receiver(self, **{"source": source, "target": Terminus(), **options})

    def send(self, address: str, *messages: Any, **options: Any) -> None:
        """Sends on a link of its own, and checks that every message is accepted."""
        sender = self.sender(address, **options)
        sender.send(*messages)
        sender.close()

    def take_all(self, address: str, **options: Any) -> list[Any]:
        """Consumes all that is there on a link of its own, and returns the bodies."""
        receiver = self.receiver(address, **options)
        bodies = receiver.take_all()
        receiver.close()
        return bodies

    def wait(self, done: Callable[[], Any], what: str) -> None:
        """Moves bytes until `done` returns something true. Raises `ConnectionEnded` if it no longer can."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        self.flush()
        while not done():
            if self._has_ended():
                raise self._ending()
            if time.monotonic() > deadline:
                raise TimeoutError(f"waited {PATIENCE_SECONDS} s for {what}; the last frames: {self.frames[-5:]}")
            self._exchange()
            self._collect_output()
        self.flush()

    def flush(self) -> None:
        """Writes all that Proton has to say."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        self._collect_output()
        while self._unsent and not self._lost:
            if time.monotonic() > deadline:
                raise TimeoutError(f"the broker did not read for {PATIENCE_SECONDS} s")
            self._exchange()
            self._collect_output()

    def _collect_output(self) -> None:
        self.transport.tick(time.monotonic())
        while (pending := self.transport.pending()) > 0:
            self._unsent += self.tap.outbound(self.transport.peek(pending))
            self.transport.pop(pending)

    def _exchange(self) -> None:
        # Unlike select, poll works in a process that has thousands of sockets open.
        poller = select.poll()
        poller.register(self.socket, select.POLLIN | (select.POLLOUT if self._unsent else 0))
        events = sum(events for _, events in poller.poll(TICK_SECONDS * 1000))
        readable, writable = events & ~select.POLLOUT, events & select.POLLOUT
        # Reading comes first, so that a broker's last words are seen before a write fails.
        try:
            if readable:
                self._feed(self.socket.recv(READ_BYTES))
            elif writable:
                del self._unsent[: self.socket.send(self._unsent)]
        except (ssl.SSLWantReadError, ssl.SSLWantWriteError):
            pass
        except (ConnectionError, ssl.SSLError):
            self._lost = True

    def _feed(self, data: bytes) -> None:
        self._lost = not data
        self.tap.inbound(data)
        while data and (room := self.transport.capacity()) > 0:
            self.transport.push(data[:room])
            data = data[room:]

    def _has_ended(self) -> bool:
        return bool(self._lost or self.engine.state & proton.Endpoint.REMOTE_CLOSED or self.transport.condition)

    def _ending(self) -> ConnectionEnded:
        return ConnectionEnded(self.engine.remote_condition or self.transport.condition)


def _take_terminus_fields(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options.pop(name) for name in Terminus.__dataclass_fields__ if name in options}
