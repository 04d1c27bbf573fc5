"""Reads a data folder's records as docs/storage.md lays them out, and damages them."""

import json
import struct
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .broker import Broker, binary

ENTRY, SNAPSHOT, CARRIED, SUMMARY, PACKED_SNAPSHOT = 1, 5, 6, 8, 9
SEGMENT_HEADER_BYTES, BATCH_HEADER_BYTES, RECORD_HEADER_BYTES = 24, 20, 8
# Reading a folder takes a moment, unless the machine is very busy.
COMMAND_SECONDS = 120


@dataclass
class Record:
    file: Path
    offset: int
    data: bytes

    @property
    def kind(self) -> int:
        """A snapshot of either layout is a `SNAPSHOT`."""
        kind = self.data[RECORD_HEADER_BYTES]
        return SNAPSHOT if kind == PACKED_SNAPSHOT else kind

    @property
    def group(self) -> int:
        return self.data[RECORD_HEADER_BYTES + 1]

    def damage(self, within: bytes | None = None) -> None:
        """Flips a bit of the first such bytes, or of the record's last."""
        flip(self.file, self.offset + (self.data.index(within) if within else len(self.data) - 1))


def records(folder: Path) -> Iterator[Record]:
    """The records of a folder that has no damage, oldest first."""
    for file in sorted(folder.glob("*.segment")):
        try:
            data, at = file.read_bytes(), SEGMENT_HEADER_BYTES
        except FileNotFoundError:
            continue
        salt = data[16:24]
        while data[at : at + 8] == salt and at + BATCH_HEADER_BYTES <= len(data):
            end = at + struct.unpack_from("<I", data, at + 8)[0]
            at += BATCH_HEADER_BYTES
            while at < end <= len(data) and (length := struct.unpack_from("<I", data, at)[0]):
                yield Record(file, at, data[at : at + length])
                at += length


def holding(folder: Path, content: bytes) -> Record:
    """The latest record with these bytes."""
    return [record for record in records(folder) if content in record.data][-1]


def snapshots(folder: Path, group: int) -> list[Record]:
    return [record for record in records(folder) if (record.kind, record.group) == (SNAPSHOT, group)]


def is_snapshot_of_all(folder: Path) -> bool:
    """Whether every group's last entry has a snapshot after it, which has no more entries to follow."""
    last = {record.group: record.kind for record in records(folder) if record.kind in (ENTRY, SNAPSHOT)}
    return set(last.values()) == {SNAPSHOT}


def flip(file: Path, offset: int) -> None:
    with file.open("r+b") as opened:
        opened.seek(offset)
        (byte,) = opened.read(1)
        opened.seek(offset)
        opened.write(bytes([byte ^ 1]))


def contents(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def at(broker: Broker) -> list[str | Path]:
    """The flags with which a command reaches this broker."""
    token = broker.data_dir / "admin-token"
    flags: list[str | Path] = ["--url", f"http://{broker.listeners['http']}"]
    return [*flags, "--token-file", token] if token.exists() else flags


def run(*arguments: str | Path, status: int = 0) -> subprocess.CompletedProcess[str]:
    done = subprocess.run([binary(), *arguments], capture_output=True, text=True, timeout=COMMAND_SECONDS, check=False)
    assert done.returncode == status, f"status {done.returncode}\n{done.stdout}{done.stderr}"
    return done


def run_json(*arguments: str | Path, status: int = 0) -> Any:
    return json.loads(run(*arguments, "-o", "json", status=status).stdout)
