"""A producer and a consumer on every pod, and the checks that what they saw must pass whatever befell the cluster.

Each message goes to two queues. The consumers compete for one as it fills. The other is read only at the end, so it
shows exactly what was stored, and it is the backlog that a rebuilt pod has to copy.
"""

import itertools
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from types import TracebackType

from proton import Delivery, Message

from .client import Connection, ConnectionEnded
from .cluster import Cluster, Pod
from .links import Received, Sent
from .manifests import Manifest, queue
from .waiting import POLL_SECONDS, eventually

WINDOW = 20
# A producer sends at most a window in this time, which leaves the processor to the pods.
PACE_SECONDS = 0.1
PADDING = "x" * 500

# A producer, of which each connection is a new one, and its message's number.
MessageId = tuple[int, int]


def queues(name: str) -> list[Manifest]:
    """The two queues that `Traffic(cluster, name)` needs."""
    return [
        queue(name, subscriptions=[{"topic": name}], deliveryLimit=-1),
        queue(f"{name}-archive", subscriptions=[{"topic": name}]),
    ]


@dataclass
class History:
    sent: set[MessageId] = field(default_factory=set)
    confirmed: set[MessageId] = field(default_factory=set)
    delivered: set[MessageId] = field(default_factory=set)
    # The deliveries that claimed to be the first.
    unflagged: list[MessageId] = field(default_factory=list)

    def check(self, stored: Sequence[MessageId]) -> None:
        """`stored` is what the archive held in the end, in order."""
        assert not _repeated(stored), "stored twice"
        assert not set(stored) - self.sent, "invented"
        assert not self.confirmed - set(stored), "confirmed, and lost"
        assert not self.delivered - set(stored), "delivered, and lost"
        assert not set(stored) - self.delivered, "never delivered"
        assert not _repeated(self.unflagged), "delivered again without a flag"
        by_producer = defaultdict(list)
        for producer, number in stored:
            by_producer[producer].append(number)
        for producer, numbers in by_producer.items():
            assert numbers == list(range(len(numbers))), f"producer {producer} is out of order, or has a gap"


def _repeated(messages: Iterable[MessageId]) -> list[MessageId]:
    return [message for message, count in Counter(messages).items() if count > 1]


def _identify(message: Message) -> MessageId:
    producer, number, padding = message.body.split()
    assert padding == PADDING, "a body changed"
    return int(producer), int(number)


class Traffic:
    """Flows for the length of a `with` block, at whose end every pod is brought back and the history is checked."""

    def __init__(self, cluster: Cluster, name: str):
        self.cluster = cluster
        self.name = name
        self.history = History()
        # For each pod, why its clients' connections ended.
        self.endings: dict[Pod, list[str | None]] = defaultdict(list)
        self._confirms: Counter[Pod] = Counter()
        self._deliveries: Counter[Pod] = Counter()
        self._producer_ids = itertools.count()
        self._producing = self._running = True
        self._producers: list[threading.Thread] = []
        self._consumers: list[threading.Thread] = []
        self._failures: list[Exception] = []

    def __enter__(self) -> "Traffic":
        try:
            self.use(*self.cluster)
        except BaseException:
            self._stop()
            raise
        return self

    def __exit__(self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None) -> None:
        try:
            if kind is None:
                self._finish()
        finally:
            self._stop()

    def use(self, *pods: Pod) -> None:
        """Starts the clients of these pods. They connect again whenever their pod is back."""
        for pod in pods:
            for threads, work in ((self._producers, self._produce), (self._consumers, self._consume)):
                threads.append(threading.Thread(target=self._keep_at, args=(pod, work), daemon=True))
                threads[-1].start()
        self.await_progress(*pods)

    def await_progress(self, *pods: Pod) -> None:
        """Waits until each of these pods has confirmed and delivered more than can have been under way."""
        for what, counts in (("confirm", self._confirms), ("deliver", self._deliveries)):
            goals = {pod: counts[pod] + 2 * WINDOW for pod in pods}
            self._await(partial(_reached, counts, goals), f"{pods} to {what} messages")

    def assert_undisturbed(self, *pods: Pod) -> None:
        """The clients of these pods have kept their connections. A link that was detached fails the traffic anyway."""
        assert not {pod: self.endings[pod] for pod in pods if self.endings[pod]}

    def _await(self, done: Callable[[], bool], what: str) -> None:
        eventually(lambda: bool(self._failures) or done(), what)
        if self._failures:
            raise self._failures[0]

    def _finish(self) -> None:
        self.cluster.start()
        self.await_progress(*self.cluster)
        self._producing = False
        self._await(lambda: not any(thread.is_alive() for thread in self._producers), "the last confirms")
        pod = self.cluster[-1]
        self._await(lambda: bool(pod.queues(self.name, messages=0, unacknowledged=0)), "the queue to empty")
        self._stop()
        archive = pod.connect().receiver(f"{self.name}-archive")
        stored: list[MessageId] = []
        while deliveries := archive.drain():
            stored += [_identify(delivery.message) for delivery in deliveries]
            for delivery in deliveries:
                delivery.accept()
        archive.close()
        self.history.check(stored)

    def _stop(self) -> None:
        self._producing = self._running = False
        for thread in self._producers + self._consumers:
            thread.join()

    def _keep_at(self, pod: Pod, work: Callable[[Pod, Connection], None]) -> None:
        try:
            while self._producing and pod in self.cluster:
                if connection := self._connect(pod):
                    try:
                        work(pod, connection)
                    except ConnectionEnded as ended:
                        self.endings[pod].append(ended.condition)
                    finally:
                        connection.drop()
                time.sleep(POLL_SECONDS)
        except Exception as failure:
            self._failures.append(failure)

    @staticmethod
    def _connect(pod: Pod) -> Connection | None:
        """Not `pod.connect()`, whose socket a pod that leaves would close while this thread reads it."""
        if not pod.ready:
            return None
        with suppress(OSError, ConnectionEnded), ExitStack() as on_failure:
            connection = pod.dial()
            on_failure.callback(connection.drop)
            connection.open()
            on_failure.pop_all()
            return connection
        return None

    def _wait(self, connection: Connection, done: Callable[[], object]) -> bool:
        """Waits for as long as a fault lasts. False once the traffic is over."""
        while self._running and not done():
            with suppress(TimeoutError):
                connection.wait(lambda: done() or not self._running, "the pod")
        return self._running

    def _produce(self, pod: Pod, connection: Connection) -> None:
        producer, numbers = next(self._producer_ids), itertools.count()
        sender = connection.sender(f"topic://{self.name}")
        unconfirmed: deque[tuple[MessageId, Sent]] = deque()
        while self._producing or unconfirmed:
            while self._producing and len(unconfirmed) < WINDOW:
                number = next(numbers)
                self.history.sent.add((producer, number))
                message = Message(f"{producer} {number} {PADDING}", durable=True, first_acquirer=True)
                unconfirmed.append(((producer, number), sender.post(message)))
                connection.flush()
                time.sleep(PACE_SECONDS / WINDOW)
            if not self._wait(connection, lambda: unconfirmed[0][1].delivery.remote_state or sender.remote_detach):
                return
            assert not sender.remote_detach, f"{pod} detached a producer: {sender.link.remote_condition}"
            while unconfirmed and (delivery := unconfirmed[0][1].delivery).remote_state:
                assert delivery.remote_state == Delivery.ACCEPTED, f"{pod} refused: {delivery.remote.condition}"
                self.history.confirmed.add(unconfirmed.popleft()[0])
                self._confirms[pod] += 1
                delivery.settle()

    def _consume(self, pod: Pod, connection: Connection) -> None:
        receiver = connection.receiver(self.name)
        receiver.flow(WINDOW)
        while self._wait(connection, lambda: receiver.has_message() or receiver.remote_detach):
            assert not receiver.remote_detach, f"{pod} detached a consumer: {receiver.link.remote_condition}"
            delivery = Received(receiver)
            message = delivery.message
            self.history.delivered.add(_identify(message))
            if message.first_acquirer:
                self.history.unflagged.append(_identify(message))
            self._deliveries[pod] += 1
            receiver.link.flow(1)
            delivery.accept()


def _reached(counts: Counter[Pod], goals: dict[Pod, int]) -> bool:
    return all(counts[pod] >= goal for pod, goal in goals.items())
