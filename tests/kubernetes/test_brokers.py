"""Brokers beside the default one, and what their pods may do."""

from brokers import Broker
from cluster import allow_expansion, may, needs_own_node, profile, resource, until

from support.versions import NEW_VERSION, OLD_VERSION


def test_a_pod_writes_status_only_where_it_is_used_and_reads_no_secret(release, namespace):
    account = f"{release.namespace.name}:moorline"

    def may_write_status():
        return may(namespace, account, "patch", group="moorline.dev", resource="queues", subresource="status")

    assert not may_write_status()
    namespace.declare(resource("Queue", "orders"))
    until(may_write_status)
    for place in (namespace, release.namespace):
        assert not any(may(place, account, verb, resource="secrets") for verb in ("get", "list", "watch"))

    namespace.kubectl("delete", "queue/orders")
    until(lambda: not may_write_status())


def test_a_second_broker_from_its_resources_to_its_deletion(make_namespace):
    home, tenant = make_namespace(), make_namespace()
    reference = {"name": "second", "namespace": home.name}
    tenant.apply(
        resource("Queue", "orders", brokerRef=reference, deletionPolicy="Delete"), profile(brokerRef=reference)
    )
    tenant.await_not_ready("queue/orders", "BrokerNotFound", f"{home.name}/second")

    home.apply(resource("Broker", "second", image="localhost/missing:1", imagePullPolicy="Never"))
    home.await_not_ready("broker/second", "PodNotReady", "cannot get its image localhost/missing:1")
    tenant.await_not_ready("queue/orders", "NamespaceNotAllowed", "allowedNamespaces")
    home.patch("broker/second", allowedNamespaces=[tenant.name])
    tenant.await_not_ready("queue/orders", "BrokerUnavailable", "cannot get its image")
    tenant.declare(resource("Queue", "on-the-default-broker"))

    working = resource("Broker", "second", allowedNamespaces=[tenant.name])
    home.declare(working)
    tenant.await_ready("queue/orders", "clientprofile/app")
    client = tenant.connect()
    client.send("orders", "kept")

    home.patch("broker/second", allowedNamespaces=[])
    client.await_end()
    home.kubectl("delete", "broker/second")
    tenant.await_not_ready("queue/orders", "BrokerNotFound")
    until(lambda: not home.kubectl("get", "pods,statefulsets,services,secrets,pdb", "--output=name"))
    until(lambda: not tenant.get(f"rolebinding/moorline-status:{home.name}:second"))

    home.declare(working)
    tenant.await_ready("queue/orders", "clientprofile/app")
    assert tenant.connect().take_all("orders") == ["kept"]
    home.kubectl("delete", "broker/second")


def test_a_broker_takes_over_nothing_that_is_not_its_own(namespace):
    namespace.kubectl("create", "service", "clusterip", "taken", "--tcp=80")
    namespace.apply(resource("Broker", "taken"))
    namespace.await_not_ready("broker/taken", "Conflict", f"Service {namespace.name}/taken")
    assert [port["port"] for port in namespace.get("service/taken")["spec"]["ports"]] == [80]
    namespace.kubectl("delete", "broker/taken")


def test_a_deleted_service_comes_back(release):
    release.namespace.kubectl("delete", "service/moorline")
    until(lambda: release.namespace.get("service/moorline"))


def test_a_broker_is_held_at_a_cluster_version_until_the_field_goes(release, namespace):
    def await_version(broker, expected):
        until(lambda: broker.namespace.get(broker.name)["status"].get("clusterVersion") == expected)
        assert broker.view()["version"] == expected

    await_version(release.broker, NEW_VERSION)
    broker = Broker(namespace, "held")
    namespace.declare(resource("Broker", "held", maxClusterVersion=OLD_VERSION))
    await_version(broker, OLD_VERSION)
    assert "holds the cluster version back" in namespace.kubectl("logs", "held-0")
    broker.change(maxClusterVersion=None)
    await_version(broker, NEW_VERSION)
    namespace.patch(broker.name, maxClusterVersion=OLD_VERSION)
    broker.await_pending("Invalid", "cannot go back")
    namespace.kubectl("delete", broker.name)


@needs_own_node
def test_a_stalled_broker_keeps_its_cluster_version_until_it_is_mended(namespace):
    """Helm may roll such a change back."""
    allow_expansion(False)
    broker = Broker(namespace, "stalled")
    namespace.declare(resource("Broker", "stalled", maxClusterVersion=OLD_VERSION))
    pods = broker.pod_uids()
    namespace.patch(broker.name, maxClusterVersion=None, storage={"size": "30Gi"})
    assert broker.await_pending("VolumeNotGrown", "no pod is upgraded until this is mended")["type"] == "Stalled"
    assert (broker.pod_uids(), broker.view()["version"]) == (pods, OLD_VERSION)
    broker.change(storage={"size": "10Gi"})
    until(lambda: namespace.get(broker.name)["status"]["clusterVersion"] == NEW_VERSION)
    namespace.kubectl("delete", broker.name)
