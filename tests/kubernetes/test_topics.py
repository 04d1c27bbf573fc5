"""Topics, TopicEndpoints and a Queue's subscriptions."""

from cluster import profile, resource
from proton import Message


def test_a_queue_collects_what_its_subscriptions_match(namespace):
    subscriptions = [{"topic": "orders/>", "selector": "region = 'EU'"}, {"topic": "!orders/test/>"}]
    namespace.declare(resource("Queue", "europe", subscriptions=subscriptions), profile())
    client = namespace.connect()
    for topic, region in [("orders/new", "EU"), ("orders/new", "US"), ("orders/test/a", "EU"), ("prices", "EU")]:
        client.send(f"topic://{topic}", Message(f"{topic} {region}", properties={"region": region}))

    assert client.take_all("europe") == ["orders/new EU"]


def test_a_topic_gives_an_address_and_a_policy_and_counts_subscribers(namespace):
    ring = {"limits": {"maxMessages": 2, "overflow": "DropOldest"}}
    namespace.declare(
        resource("Topic", "news", topic="press/news", subscriptionPolicy=ring), profile(create={"temporary": True})
    )
    client = namespace.connect()
    subscriber = client.receiver("news")
    namespace.await_live("topic/news", subscribers=1)

    client.send("topic://press/news", 1, 2, 3)
    assert subscriber.take_all() == [2, 3]
    subscriber.close()
    namespace.await_live("topic/news", subscribers=0)


def test_a_topic_endpoint_collects_before_anyone_attaches(namespace):
    namespace.declare(resource("TopicEndpoint", "audit", topic="orders/>", selector="amount > 1000"), profile())
    client = namespace.connect()
    client.send("topic://orders/new", *(Message(amount, properties={"amount": amount}) for amount in (5, 5000)))
    namespace.await_live("topicendpoint/audit", messages=1, consumers=0)

    assert client.receiver("dsub://orders/>", name="audit").take_all() == [5000]
    namespace.await_live("topicendpoint/audit", messages=0, consumers=1)
