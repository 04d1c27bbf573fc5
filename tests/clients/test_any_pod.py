"""A client may use any pod for anything, and every pod gives the same answers."""

import pytest
from proton import Message

from support.client import ConnectionEnded
from support.jms import JmsClient
from support.links import refused
from support.manifests import ANYTHING, CREATE_ALL, profile, queue
from support.termini import DELETE_ON_NO_LINKS, DELETE_ON_NO_MESSAGES, no_local
from support.waiting import eventually

FULL = "amqp:resource-limit-exceeded"
ALL_RIGHTS = {"publish": ANYTHING, "consume": ANYTHING, "create": CREATE_ALL | {"onPublish": True}}
MANIFESTS = [
    queue("pair", limits={"maxConsumers": 2}),
    queue("solo", accessType="Exclusive"),
    *profile("anyone", password=None, **ALL_RIGHTS),
    *profile("few", limits={"maxConnections": 2, "maxLinks": 2, "maxEndpoints": 1}, **ALL_RIGHTS),
    *profile("app", "small", **ALL_RIGHTS),
]


@pytest.fixture
def clients(cluster):
    """One on each pod."""
    return [pod.connect() for pod in cluster]


def test_a_queue_made_on_one_pod_is_there_at_once_on_the_others(clients, name):
    for number, client in enumerate(clients):
        client.send(f"{name}-{number}", number)
        assert clients[number - 1].take_all(f"/queues/{name}-{number}") == [number]


@pytest.mark.parametrize("prefix", ["topic://", "dsub://"])
def test_a_subscriber_misses_nothing_that_any_pod_takes_after_its_attach(clients, name, prefix):
    publishers = [client.sender(f"topic://{name}") for client in clients]
    for client in clients * 3:
        subscriber = client.receiver(prefix + name)
        for number, publisher in enumerate(publishers):
            publisher.send(number)
        assert subscriber.take_all() == [0, 1, 2]


def test_no_local_leaves_out_only_its_own_connection(clients, name):
    subscribers = [client.receiver(f"topic://{name}", filters={"mine": no_local([])}) for client in clients]
    for number, client in enumerate(clients):
        client.send(f"topic://{name}", number)
    assert [subscriber.take_all() for subscriber in subscribers] == [[1, 2], [0, 2], [0, 1]]


@pytest.mark.parametrize("home", range(3))
def test_a_temporary_queue_lives_on_its_clients_pod_and_takes_replies_from_all(cluster, clients, home):
    replies = clients[home].receiver(dynamic=True)
    for number, client in enumerate(clients):
        client.sender().send(Message(number, address=replies.address))
    assert cluster[home - 1].queue(replies.address)["leader"] == cluster[home].name
    assert replies.take_all() == [0, 1, 2]
    with refused("amqp:unauthorized-access"):
        clients[home - 1].receiver(replies.address)

    sender = clients[home - 1].sender(replies.address)
    replies.close()
    assert sender.await_detach().condition == "amqp:resource-deleted"


def test_a_shared_subscription_deals_to_all_pods_and_ends_with_its_last_link(cluster, clients, name):
    workers = [client.receiver(f"topic://{name}", name=name, capabilities=["shared"]) for client in clients]
    clients[1].send(f"topic://{name}", *range(4))
    assert [worker.take(1) for worker in workers] == [[0], [1], [2]]
    for worker in workers[:2]:
        worker.close()
    assert workers[2].take_all() == [3]
    workers[2].close()
    assert [pod.queues(name) for pod in cluster] == [[], [], []]


def test_consumers_are_counted_over_all_pods(clients, name):
    first, second = (client.receiver("pair") for client in clients[:2])
    with refused(FULL, "maxConsumers"):
        clients[2].receiver("pair")
    first.close()
    clients[2].receiver("pair")
    second.close()

    clients[1].receiver(f"dsub://{name}", name=name)
    with refused("amqp:resource-locked"):
        clients[2].receiver(f"dsub://{name}", name=name)


def test_an_exclusive_queue_goes_to_the_earliest_consumer_on_any_pod(clients):
    consumers = []
    for client in reversed(clients):
        consumers.append(client.receiver("solo"))
        assert consumers[-1].take_all() == []
    for number, consumer in enumerate(consumers):
        clients[0].send("solo", number)
        assert [other.take_all() for other in consumers[number + 1 :]] == [[]] * (2 - number)
        assert consumer.take_all() == [number]
        consumer.close()


def test_a_link_is_stolen_from_another_pod(cluster, name):
    links = [pod.connect(container=name).receiver(f"dsub://{name}", name=name) for pod in cluster]
    assert [link.await_detach().condition for link in links[:2]] == ["amqp:link:stolen"] * 2
    cluster[0].connect().send(f"topic://{name}", "hello")
    assert links[2].take_all() == ["hello"]


def test_a_client_id_is_sole_over_all_pods(cluster, name):
    for pod in cluster:
        holder = JmsClient(pod, name)
        with pytest.raises(ConnectionEnded) as caught:
            JmsClient(cluster[pod.node - 1], name)
        assert caught.value.info == {"invalid-field": "container-id"}
        holder.connection.close()


def test_a_lifetime_goes_by_links_and_messages_on_any_pod(cluster, clients, name):
    def made(suffix, policy):
        asked = {"capabilities": ["create-on-demand"], "node_properties": {"lifetime-policy": policy}}
        return clients[0].sender(name + suffix, **asked)

    creator, user = made("-links", DELETE_ON_NO_LINKS), clients[1].receiver(f"{name}-links")
    creator.close()
    cluster[2].queue(f"{name}-links", consumers=1)
    user.close()
    cluster[2].await_gone(f"{name}-links")

    creator = made("-messages", DELETE_ON_NO_MESSAGES)
    creator.send("last")
    creator.close()
    assert clients[1].receiver(f"/queues/{name}-messages").take(1) == ["last"]
    cluster[2].await_gone(f"{name}-messages")


def test_a_profiles_limits_cover_all_pods(cluster, name):
    first, second = cluster[0].connect("few"), cluster[1].connect("few")
    with pytest.raises(ConnectionEnded) as caught:
        cluster[2].connect("few")
    assert caught.value.condition == FULL
    first.receiver(dynamic=True)
    with refused(FULL, "maxEndpoints"):
        second.receiver(f"topic://{name}")
    second.sender()
    with refused(FULL, "maxLinks"):
        first.sender()


def test_a_quota_set_on_one_pod_holds_on_all(cluster):
    quotas = {"default": {}, "namespaces": {"small": {"maxBytes": 65_000}}}
    assert cluster[1].http("PUT", "/api/v1/quotas", quotas).status == 200
    assert [pod.get("/api/v1/quotas") for pod in cluster] == [quotas] * 3
    senders = [pod.connect("app@small").sender("bulk") for pod in cluster]
    outcomes = [sender.post(b"x" * 10_000).outcome for sender in senders * 5]
    # Each pod may still spend the share of the room that it was given before the others filled it.
    assert 6 <= outcomes.count("accepted") <= 9
    assert outcomes[-3:] == ["rejected"] * 3


def test_the_admin_api_gives_the_same_answers_on_every_pod(cluster, clients, name):
    declared = {"namespace": "default", "name": name, "spec": {"queue": {"address": name}}}
    assert cluster[2].http("POST", "/api/v1/resources", {"apply": [declared]}).json() == {"refused": []}
    assert all(name in pod.resource_names() for pod in cluster)
    clients[0].send(name, *range(3))
    for client in clients[1:]:
        client.receiver(name).receive()

    expected = {"messages": 3, "unacknowledged": 2, "consumers": 2, "members": [pod.name for pod in cluster]}
    listed = [pod.queue(name, leader=cluster.leader_of(name).name, **expected) for pod in cluster]
    for pod in cluster:
        pods = {connection["containerId"]: connection["pod"] for connection in pod.get("/api/v1/connections")}
        assert [pods[client.container] for client in clients] == [pod.name for pod in cluster]

    follower = cluster.others(cluster.leader_of(name))[0]
    assert follower.http("DELETE", f"/api/v1/queues/{listed[0]['id']}/messages").json()["messages"] == 2


def test_any_pod_passes_on_why_the_cluster_cannot_shrink(cluster):
    for pod in cluster:
        response = pod.http("PUT", "/api/v1/cluster", {"size": 0})
        assert response.status == 409
        assert "no pod" in response.json()["error"]


def test_an_edit_of_the_manifests_reaches_the_clients_of_every_pod(cluster, name):
    cluster.apply(*MANIFESTS, *profile(name, **ALL_RIGHTS))
    clients = [pod.connect(name) for pod in cluster]
    cluster.apply(*MANIFESTS, *profile(name, limits={"maxConnections": 1}, **ALL_RIGHTS))
    assert [client.await_end().condition for client in clients[1:]] == [FULL, FULL]
    clients[0].send(name, "still here")
    eventually(lambda: len(cluster[1].get("/api/v1/connections")) == 1, "the others to be gone")
