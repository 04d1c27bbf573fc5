"""A broker under a memory limit, a client that behaves, and clients that move bytes faster than Proton can."""

import itertools
import os
import re
import subprocess
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from .broker import Broker
from .raw import RawClient
from .termini import ACCEPTED
from .waiting import eventually

MIB = 1 << 20
LIMIT_BYTES = 256 * MIB
FRAME_BYTES = 200_000
PAUSE_SECONDS = 0.02
_DATA_SECTION = b"\x00\x53\x75\xb0"


def memory_of(broker: Broker, figure: str) -> int:
    """In bytes. `figure` is a line of the process's status."""
    (kibibytes,) = re.findall(rf"{figure}:\s+(\d+)", Path(f"/proc/{broker.pid}/status").read_text())
    return int(kibibytes) << 10


def peak_of(broker: Broker) -> int:
    """The most that was ever resident, less the program's own file, which the kernel can drop and read again."""
    return memory_of(broker, "VmHWM") - memory_of(broker, "RssFile")


@contextmanager
def memory_cgroup() -> Iterator[Path | None]:
    """A new cgroup inside this process's own, held to the limit, if the machine lets one be made."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    mount, limit_file = ("memory", "memory.limit_in_bytes") if "memory" in own else ("", "memory.max")
    group = Path("/sys/fs/cgroup", mount, own.get(mount, "").lstrip("/"), f"moorline-test-{os.getpid()}")
    try:
        group.mkdir()
        (group / limit_file).write_text(str(LIMIT_BYTES))
        usable = True
    except OSError as error:
        warnings.warn(f"no cgroup enforces the limit, so only the peak is checked: {error}", stacklevel=1)
        usable = False
    try:
        yield group if usable else None
    finally:
        if group.exists():
            group.rmdir()


@contextmanager
def small_volume(folder: Path) -> Iterator[None]:
    folder.mkdir()
    mount = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder], check=False)
    if mount.returncode != 0:
        pytest.skip("THE FULL-DISK TEST DID NOT RUN: mounting a small volume takes root")
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


class ConfinedBroker(Broker):
    """In a cgroup it has to find the limit by itself."""

    cgroup: Path | None = None

    def command(self) -> list[str | Path]:
        if not self.cgroup:
            return [*super().command(), "--memory-limit", str(LIMIT_BYTES)]
        return ["sh", "-c", 'echo $$ >"$0" && exec "$@"', self.cgroup / "cgroup.procs", *super().command()]


@contextmanager
def bystander(broker: Broker) -> Iterator[None]:
    """All through the block a client sends and receives, and gets every message that was confirmed, in order."""
    client, done, numbers = broker.connect(), threading.Event(), list[int]()
    sender, receiver = client.sender("bystander"), client.receiver("bystander")

    def work() -> None:
        for number in itertools.takewhile(lambda _: not done.wait(PAUSE_SECONDS), itertools.count()):
            sender.send(number)
            assert receiver.take_all() == [number]
            numbers.append(number)

    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(work)
        try:
            yield
            so_far = len(numbers)
            eventually(lambda: working.done() or len(numbers) > so_far + 5, "the bystander to go on")
        finally:
            done.set()
        working.result()


def numbered(number: int, size: int) -> bytes:
    """An encoded message of about this size."""
    return _DATA_SECTION + size.to_bytes(4, "big") + number.to_bytes(8, "big") + bytes(size - 8)


def send_in_frames(raw: RawClient, number: int, message: bytes, handle: int = 0, finish: bool = True) -> None:
    for start in range(0, len(message), FRAME_BYTES):
        more = not finish or start + FRAME_BYTES < len(message)
        raw.transfer(handle, number, message[start : start + FRAME_BYTES], more=more)


def publish(broker: Broker, address: str, count: int, size: int, window: int = 200) -> None:
    """Sends `numbered` messages, and checks that all are accepted."""
    with RawClient(broker.address) as raw:
        raw.begin().attach_sender(0, address)
        for first in range(0, count, window):
            numbers = range(first, min(count, first + window))
            for number in numbers:
                send_in_frames(raw, number, numbered(number, size))
            assert raw.outcomes(len(numbers)) == dict.fromkeys(numbers, "accepted")


def subscribe(raw: RawClient, address: str, credit: int) -> RawClient:
    raw.begin().attach_receiver(0, address)
    raw.flow(handle=0, delivery_count=0, link_credit=credit)
    return raw


def consume(raw: RawClient, count: int, size: int) -> None:
    """Accepts `count` messages, and checks that they are the `numbered` ones, whole and in order."""
    for number in range(count):
        frames = [raw.expect("transfer")]
        while frames[-1]["more"]:
            frames.append(raw.expect("transfer"))
        is_intact = b"".join(frame.payload for frame in frames).endswith(numbered(number, size))
        assert is_intact, f"message {number}"
        raw.send("disposition", role=True, first=number, settled=True, state=ACCEPTED)
