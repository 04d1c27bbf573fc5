"""The last release and this build, as programs that a broker can be given."""

import os

from .broker import Broker, binary
from .cluster import CLUSTER_PATH, Pod
from .waiting import eventually

OLD_VERSION, NEW_VERSION = 1, 2


def new() -> list[str]:
    return [binary(), "serve"]


def held() -> list[str]:
    return [*new(), f"--max-cluster-version={OLD_VERSION}"]


def old() -> list[str]:
    """`tests/upgrade/run` names the real last release. Otherwise a held broker stands in for it."""
    return [os.environ["MOORLINE_OLD_BIN"], "serve"] if "MOORLINE_OLD_BIN" in os.environ else held()


def version_of(broker: Broker) -> int:
    """The release of version 1 names none."""
    return int(broker.get(CLUSTER_PATH).get("version", 1))


def folder_version_of(broker: Broker) -> int:
    return int.from_bytes((broker.data_dir / "manifest").read_bytes()[8:12], "little")


def await_rise(*brokers: Broker) -> None:
    eventually(lambda: all(version_of(broker) == NEW_VERSION for broker in brokers), "the cluster version to rise")


def replace(pod: Pod, program: list[str]) -> None:
    """One step of a roll."""
    assert pod.terminate() == 0, pod.log()
    pod.program = program
    pod.cluster.start()
