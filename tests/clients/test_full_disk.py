"""A volume that publishers fill."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from support.manifests import ANYTHING, profile, queue
from support.overload import small_volume
from support.transactions import Coordinator, Failed
from support.waiting import eventually

MEGABYTE = 1 << 20


@pytest.fixture
def cramped_broker(make_broker):
    broker = make_broker(queue("orders"))
    with small_volume(broker.data_dir):
        yield broker


def test_publishers_cannot_fill_the_disk_so_far_that_it_cannot_be_drained(cramped_broker):
    broker = cramped_broker.start()
    senders = [broker.connect().sender("orders") for _ in range(8)]

    def flood(sender):
        sent = [sender.post(bytes(6 * MEGABYTE)) for _ in range(3)]
        return [each.outcome if each.outcome == "accepted" else each.error.description for each in sent]

    with ThreadPoolExecutor(len(senders)) as pool:
        outcomes = [outcome for flooded in pool.map(flood, senders) for outcome in flooded]
    accepted = outcomes.count("accepted")
    assert 0 < accepted < len(outcomes)
    assert all(outcome == "accepted" or "disk is nearly full" in outcome for outcome in outcomes)

    client = broker.connect()
    assert len(client.take_all("orders")) == accepted
    eventually(lambda: broker.disk_bytes() < 8 * MEGABYTE, "the space to come back")
    eventually(lambda: senders[0].post(bytes(6 * MEGABYTE)).outcome == "accepted", "publishing to resume")
