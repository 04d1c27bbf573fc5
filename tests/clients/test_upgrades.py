"""Rolls forward and back. `tests/upgrade/run` runs these with the real last release."""

import subprocess
import zlib

import pytest

from support import everything
from support.broker import binary
from support.cluster import CLUSTER_PATH
from support.segments import at, contents, run
from support.traffic import Traffic, queues
from support.versions import (
    NEW_VERSION,
    OLD_VERSION,
    await_rise,
    folder_version_of,
    held,
    new,
    old,
    replace,
    version_of,
)
from support.waiting import PATIENCE_SECONDS


@pytest.fixture
def old_cluster(make_cluster):
    cluster = make_cluster(*queues("flow"))
    for pod in cluster:
        pod.program = old()
    return cluster.start()


def roll(traffic, *steps):
    """Takes steps that have to leave the way back open."""
    for node, program in steps:
        replace(traffic.cluster[node], program)
        traffic.await_progress(*traffic.cluster)
        assert {read(pod) for pod in traffic.cluster for read in (version_of, folder_version_of)} == {OLD_VERSION}


def test_any_pod_can_go_back_until_the_last_is_replaced_and_then_the_version_rises(old_cluster):
    with Traffic(old_cluster, "flow") as traffic:
        roll(traffic, (2, new()), (1, new()), (2, old()), (0, new()), (1, old()), (1, new()))
        replace(old_cluster[2], new())
        await_rise(*old_cluster)
        traffic.await_progress(*old_cluster)
        old_cluster.leader_of("flow").kill()
    assert [folder_version_of(pod) for pod in old_cluster] == [NEW_VERSION] * 3
    assert [pod.metric("moorline_cluster_version") for pod in old_cluster] == [NEW_VERSION] * 3


def test_a_hold_keeps_the_way_back_open_after_the_roll(old_cluster):
    with Traffic(old_cluster, "flow") as traffic:
        roll(traffic, (0, held()), (1, new()), (2, new()), (1, new()))
        pod = old_cluster[1]
        assert [it["maxVersion"] for it in pod.get(CLUSTER_PATH)["pods"]] == [OLD_VERSION, NEW_VERSION, NEW_VERSION]
        assert pod.metric("moorline_cluster_version") == OLD_VERSION
        assert run("list", "members", *at(pod)).stdout.endswith(f"Cluster version: {OLD_VERSION}\n")
        roll(traffic, (2, old()), (1, old()), (0, old()))


@pytest.mark.parametrize(("giving", "taking"), [(old, new), (new, old)])
def test_a_pod_that_lost_its_volume_in_mid_roll_is_rebuilt_by_the_other_release(old_cluster, giving, taking):
    with Traffic(old_cluster, "flow") as traffic:
        roll(traffic, *((node, giving()) for node in (0, 1) if giving is new))
        old_cluster[2].wipe()
        old_cluster[2].program = taking()
        old_cluster.start()
        assert folder_version_of(old_cluster[2]) == OLD_VERSION


@pytest.mark.parametrize("ending", ["kill", "terminate"])
def test_the_last_release_opens_all_that_a_held_broker_stored(make_broker, ending):
    broker = make_broker(*everything.MANIFESTS)
    broker.program = held()
    everything.fill(broker.start())
    getattr(broker, ending)()
    assert folder_version_of(broker) == OLD_VERSION
    broker.program, broker.manifest_paths = old(), []
    everything.check(broker.start(), held_count=1)


def test_a_lone_broker_rises_with_all_that_the_last_release_stored(make_broker):
    broker = make_broker(*everything.MANIFESTS)
    broker.program = old()
    everything.fill(broker.start())
    broker.program, broker.manifest_paths = new(), []
    broker.restart()
    await_rise(broker)
    broker.restart()
    everything.check(broker, held_count=1)


def test_a_new_broker_starts_at_the_newest_version_and_a_late_hold_lowers_nothing(start_broker):
    broker = start_broker()
    assert (version_of(broker), folder_version_of(broker)) == (NEW_VERSION, NEW_VERSION)
    broker.program = held()
    broker.restart()
    assert version_of(broker) == NEW_VERSION
    assert "max-cluster-version" in broker.log()


def test_a_folder_of_a_later_version_is_refused_and_left_as_it_is(start_broker):
    broker = start_broker()
    broker.connect().send("orders", "kept")
    broker.kill()
    manifest = broker.data_dir / "manifest"
    stored = manifest.read_bytes()
    later = stored[:8] + (NEW_VERSION + 1).to_bytes(4, "little") + stored[12:-4]
    manifest.write_bytes(later + zlib.crc32(later).to_bytes(4, "little"))
    before = contents(broker.data_dir)
    for command in (broker.command(), *([binary(), it, broker.data_dir] for it in ("inspect", "repair"))):
        ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
        assert ended.returncode != 0
        assert f"cluster version {NEW_VERSION + 1}, and this broker runs versions up to {NEW_VERSION}" in ended.stderr
        assert contents(broker.data_dir) == before
