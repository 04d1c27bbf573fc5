"""A subscriber whose resource is removed goes on collecting for a while."""

from support.cli import Cli
from support.manifests import endpoint, queue
from support.waiting import eventually

NEWS = [{"topic": "news"}]


def test_subscribers_that_are_put_back_have_missed_nothing_even_across_an_election(make_cluster):
    subscribers = [queue("q", subscriptions=NEWS), endpoint("audit", topic="news")]
    cluster = make_cluster(*subscribers).start()
    cluster[0].connect().send("topic://news", "before")
    cluster.apply()
    cluster.coordinator().kill()
    cluster.start()
    client = cluster[1].connect()
    client.send("topic://news", "meanwhile")
    assert "retained, still collecting" in Cli(cluster[1])("list", "queues").text
    cluster.apply(*subscribers)
    assert client.take_all("q") == client.take_all("dsub://news", name="audit") == ["before", "meanwhile"]


def test_collecting_ends_when_its_time_is_over(start_broker):
    broker = start_broker(queue("q", subscriptions=NEWS, collectAfterRemoval="200ms"))
    broker.apply()
    broker.queue("q", retained=True, collectsUntilUnixMs=None)
    broker.connect().send("topic://news", "missed")
    assert broker.queue("q")["messages"] == 0


def test_a_pruned_subscriber_refuses_no_publisher_by_its_limits_or_by_the_quota(start_broker):
    small = queue("small", subscriptions=NEWS, limits={"maxMessages": 1})
    broker = start_broker(small, queue("large", subscriptions=NEWS), queue("live"))
    assert broker.http("PUT", "/api/v1/quotas", {"default": {"maxBytes": 100_000}}).status == 200
    broker.apply(queue("live"))
    client = broker.connect()
    client.send("topic://news", *[bytes(1000)] * 200)
    client.send("live", bytes(5000))
    assert broker.queue("small")["messages"] == 1
    assert 87_000 < broker.queue("large")["bytes"] <= 90_000


def test_a_pruned_subscriber_without_a_leader_holds_up_no_publisher(make_cluster):
    live = queue("live", subscriptions=NEWS)
    cluster = make_cluster(live, queue("gone", subscriptions=NEWS, initialMemberCount=1)).start()
    holder = cluster.leader_of("gone")
    cluster.apply(live)
    holder.kill()
    for pod in cluster.others(holder):
        eventually(lambda pod=pod: pod.http("GET", "/readyz").status == 200, "the others to serve")
        pod.queue("gone", leader="")
        client = pod.connect()
        client.send("topic://news", "one", "two")
        assert client.take_all("live") == ["one", "two"]
        client.close()
