"""Several real processes as one cluster."""

import os
import random
import secrets
import shutil
import signal
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from typing import Any

from .broker import MAIN_FILE, Broker, Response
from .client import Connection
from .manifests import Manifest, topic
from .network import Network
from .waiting import PATIENCE_SECONDS, eventually

# Below the ephemeral ports, so that no outgoing connection takes it while its pod is down.
PEER_PORT = 7672
CLUSTER_PATH = "/api/v1/cluster"
TOPOLOGY_GROUP = 0


class Pod(Broker):
    """A `Broker` that is one node of a cluster. Its clients reach it on its own loopback, even in a partition."""

    def __init__(self, cluster: "Cluster", node: int):
        super().__init__(cluster.folder / f"pod-{node}", cluster.manifests, cluster.args)
        self.cluster = cluster
        self.node = node
        self.name = f"moorline-{node}"
        self.paused = False
        self._ready_process: object = None

    def __repr__(self) -> str:
        return self.name

    def command(self) -> list[str | Path]:
        return [*super().command(), "--node-id", str(self.node), *self.cluster.peer_flags()]

    def launch(self) -> None:
        self.paused = False
        with self._inside():
            super().launch()

    def await_ready(self) -> "Pod":
        super().await_ready()
        self._ready_process = self._process
        return self

    @property
    def ready(self) -> bool:
        """Running, and it has said where it listens."""
        return self.running and self._ready_process is self._process

    @property
    def running(self) -> bool:
        """Started, and neither ended nor paused by the test."""
        return self._process is not None and not self.paused

    def pause(self) -> None:
        """SIGSTOP."""
        os.kill(self.pid, signal.SIGSTOP)
        # The other threads run on until the one that takes the signal gets a core.
        os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
        self.paused = True

    def resume(self) -> None:
        os.kill(self.pid, signal.SIGCONT)
        self.paused = False

    def await_exit(self) -> int:
        """Waits for the process to end by itself, and returns its status."""
        assert self._process
        self._process.wait(PATIENCE_SECONDS)
        return self._end(signal.SIGKILL)

    def wipe(self) -> None:
        """kill -9 if it runs, and loses the volume."""
        if self._process:
            self.kill()
        shutil.rmtree(self.data_dir, ignore_errors=True)

    def dial(self, *args: Any, **options: Any) -> Connection:
        with self._inside():
            return super().dial(*args, **options)

    def http(self, *args: Any, **options: Any) -> Response:
        with self._inside():
            return super().http(*args, **options)

    def _inside(self) -> AbstractContextManager[None]:
        return self.cluster.network.inside(self.node) if self.cluster.network else nullcontext()


class Cluster:
    """`cluster[n]` is node n. Every pod has the same manifests. Without a `network`, all are on loopback."""

    def __init__(
        self,
        folder: Path,
        manifests: Sequence[Manifest | str] = (),
        size: int = 3,
        args: Sequence[str | Path] = (),
        network: Network | None = None,
    ):
        self.folder = folder
        self.manifests = list(manifests)
        self.args = list(args)
        self.network = network
        # Loopback addresses of its own let clusters run side by side on one port.
        self._subnet = f"127.{random.SystemRandom().randrange(1, 255)}.{random.SystemRandom().randrange(256)}"
        self.pods: list[Pod] = []
        self.add(size)
        self._secret_file = folder / "peer-secret"
        self._secret_file.write_text(secrets.token_hex(32))

    def __getitem__(self, node: int) -> Pod:
        return self.pods[node]

    def __iter__(self) -> Iterator[Pod]:
        return iter(self.pods)

    def peer_flags(self) -> list[str | Path]:
        """Names the pods that there are now. One that started earlier keeps its shorter list."""
        hosts = [self.network.host(pod.node) if self.network else f"{self._subnet}.{pod.node + 1}" for pod in self]
        return ["--peers", ",".join(f"{host}:{PEER_PORT}" for host in hosts), "--peer-secret-file", self._secret_file]

    # The processes.

    def start(self) -> "Cluster":
        """Starts or resumes every pod that is not running, all at once, and waits until the cluster is whole."""
        for pod in self:
            if pod.paused and pod._process:
                pod.resume()
            elif not pod.running:
                pod.launch()
        for pod in self:
            if not pod.ready:
                pod.await_ready()
        self.await_whole()
        return self

    def add(self, count: int) -> list[Pod]:
        """Makes the next nodes, not yet started."""
        added = [Pod(self, node) for node in range(len(self.pods), len(self.pods) + count)]
        self.pods += added
        return added

    def shrink(self, size: int) -> None:
        """Has the pods from `size` on move what they hold and leave, upon which they stop."""
        response = self.resize(size)
        assert response.status == 200, response
        eventually(lambda: len(self.view()["pods"]) == size, f"all but {size} pods to leave")
        while len(self.pods) > size:
            pod = self.pods.pop()
            assert pod.await_exit() == 0, pod.log()
            pod.dispose()
            shutil.rmtree(pod.data_dir.parent)

    def resize(self, size: int) -> Response:
        pod = self.any_pod()
        return pod.http("PUT", CLUSTER_PATH, {"size": size}, token=pod.token)

    def any_pod(self) -> Pod:
        return next(pod for pod in self if pod.ready)

    def others(self, *pods: Pod) -> list[Pod]:
        return [pod for pod in self if pod not in pods]

    def logs(self, tail_chars: int) -> str:
        return "\n".join(f"--- {pod.name}\n{pod.log()[-tail_chars:]}" for pod in self)

    def check(self) -> None:
        """Fails if a pod ended by itself or panicked."""
        for pod in self:
            pod.check()

    def drop_connections(self) -> None:
        for pod in self:
            pod.drop_connections()

    def dispose(self) -> None:
        with ExitStack() as stack:
            for pod in self:
                stack.callback(shutil.rmtree, pod.data_dir, ignore_errors=True)
                stack.callback(pod.dispose)

    def apply(self, *manifests: Manifest | str) -> None:
        """Replaces the manifests of every pod, and waits until all that run have them in force."""
        marker = f"edit-{secrets.token_hex(4)}"
        self.manifests = [*manifests, topic(marker)]
        for pod in self:
            pod.write(*self.manifests, file=MAIN_FILE)
        eventually(lambda: all(marker in pod.resource_names() for pod in self if pod.ready), "the manifests")

    # Groups and their leaders. `via` is the pod to ask, by default the first that runs.

    def view(self, via: Pod | None = None) -> Any:
        return (via or self.any_pod()).get(CLUSTER_PATH)

    def group_of(self, queue: str, via: Pod | None = None) -> Any:
        """The queue's group, as the cluster's view lists it."""
        return self._group((via or self.any_pod()).queue(queue)["group"], via)

    def leader_of(self, queue: str, via: Pod | None = None) -> Pod:
        """Waits until a pod that runs leads the queue's group."""
        return self._leader((via or self.any_pod()).queue(queue)["group"], via)

    def coordinator(self, via: Pod | None = None) -> Pod:
        """Waits until a pod that runs leads the topology."""
        return self._leader(TOPOLOGY_GROUP, via)

    def await_whole(self) -> None:
        """Waits until every pod sees all pods, and every group has all its members in sync and is led by its first."""

        def whole(view: Any) -> bool:
            reachable = [pod["node"] for pod in view["pods"] if pod["reachable"]]
            return reachable == [pod.node for pod in self] and all(map(_is_at_rest, view["groups"]))

        try:
            eventually(lambda: all(whole(self.view(pod)) for pod in self), "the cluster to be whole")
        except TimeoutError as error:
            raise AssertionError(f"{error}: {[self.view(pod) for pod in self]}") from None

    def _group(self, group: int, via: Pod | None) -> Any:
        return next(listed for listed in self.view(via)["groups"] if listed["id"] == group)

    def _leader(self, group: int, via: Pod | None) -> Pod:
        def leader() -> Pod | None:
            name = self._group(group, via)["leader"]
            return next((pod for pod in self if pod.name == name and pod.running), None)

        return eventually(leader, f"a leader of group {group}")


def _is_at_rest(group: Any) -> bool:
    led = group["leader"] is not None if group["id"] == TOPOLOGY_GROUP else [group["leader"]] == group["members"][:1]
    return group["lost"] or (led and not group["moving"] and set(group["members"]) <= set(group["inSync"]))
