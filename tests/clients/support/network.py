"""Network namespaces that are wired to each other and to nothing else. They end with the test's process."""

import ctypes
import itertools
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

CLONE_NEWNET = 0x40000000
# No interface has this address, so frames sent to it vanish without an error, as in a real partition.
NOBODY = "02:00:00:00:00:01"
_libc = ctypes.CDLL(None, use_errno=True)


class NoNamespaces(Exception):
    """This machine or user cannot make them."""


def _own_namespace() -> int:
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


@contextmanager
def _returning() -> Iterator[None]:
    home = _own_namespace()
    try:
        yield
    finally:
        try:
            _enter(home)
        finally:
            os.close(home)


def _enter(namespace: int) -> None:
    if _libc.setns(namespace, CLONE_NEWNET):
        raise NoNamespaces(f"cannot enter a network namespace: {os.strerror(ctypes.get_errno())}")


class Network:
    """One namespace for each node, and a wire between each two."""

    def __init__(self, size: int):
        if not shutil.which("ip"):
            raise NoNamespaces("the ip command, from iproute2, is not installed")
        self._namespaces: list[int] = []
        self._cuts: set[tuple[int, int]] = set()
        for node in range(size):
            with _returning():
                if _libc.unshare(CLONE_NEWNET):
                    raise NoNamespaces(f"cannot make a network namespace: {os.strerror(ctypes.get_errno())}")
                self._namespaces.append(_own_namespace())
            self._ip(node, "link set lo up")
        for one, other in itertools.combinations(range(size), 2):
            there = f"/proc/{os.getpid()}/fd/{self._namespaces[other]}"
            self._ip(one, f"link add name to{other} type veth peer name to{one} netns {there}")
        for one, other in itertools.permutations(range(size), 2):
            self._ip(one, f"address add {self.host(one)} peer {self.host(other)} dev to{other}")
            self._ip(one, f"link set to{other} up")

    @staticmethod
    def host(node: int) -> str:
        return f"192.0.2.{node + 1}"

    @contextmanager
    def inside(self, node: int) -> Iterator[None]:
        """The sockets and processes that this thread makes meanwhile belong to the node's namespace for good."""
        with _returning():
            _enter(self._namespaces[node])
            yield

    def cut(self, source: int, destination: int) -> None:
        """Drops the packets in this one direction."""
        self._ip(source, f"neighbour replace {self.host(destination)} lladdr {NOBODY} dev to{destination}")
        self._cuts.add((source, destination))

    def isolate(self, node: int) -> None:
        for other in set(range(len(self._namespaces))) - {node}:
            self.cut(node, other)
            self.cut(other, node)

    def heal(self) -> None:
        while self._cuts:
            source, destination = self._cuts.pop()
            self._ip(source, f"neighbour delete {self.host(destination)} dev to{destination}")

    def close(self) -> None:
        while self._namespaces:
            os.close(self._namespaces.pop())

    def _ip(self, node: int, command: str) -> None:
        with self.inside(node):
            subprocess.run(["ip", *command.split()], check=True)
