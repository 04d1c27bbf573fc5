"""What only the real last release can show: how it behaves once the cluster version has risen."""

import subprocess
from contextlib import ExitStack

import pytest

from support.cluster import Cluster
from support.segments import contents
from support.traffic import Traffic, queues
from support.versions import new, old
from support.waiting import PATIENCE_SECONDS, eventually


@pytest.fixture
def traffic(tmp_path):
    cluster = Cluster(tmp_path, queues("flow"))
    with ExitStack() as stack:
        stack.callback(cluster.dispose)
        yield stack.enter_context(Traffic(cluster.start(), "flow"))


def test_it_refuses_a_newer_folder_and_changes_nothing(traffic):
    pod = traffic.cluster[1]
    pod.kill()
    before = contents(pod.data_dir)
    pod.program = old()
    for command in (pod.command(), *([pod.program[0], it, pod.data_dir] for it in ("inspect", "repair"))):
        ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
        assert ended.returncode != 0
        assert "Run the newer Moorline" in ended.stderr
        assert contents(pod.data_dir) == before
    pod.program = new()


def test_with_an_empty_folder_it_is_told_why_it_cannot_join(traffic):
    pod = traffic.cluster[1]
    pod.wipe()
    pod.program = old()
    logged = len(pod.log())
    pod.launch()
    eventually(lambda: "give it a newer Moorline" in pod.log()[logged:], "the peers' refusal")
    traffic.await_progress(*traffic.cluster.others(pod))
    pod.kill()
    pod.program = new()
