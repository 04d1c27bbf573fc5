"""One small Broker, taken through its settings: TLS, quotas, volumes, logs and its Secrets."""

import json
import os
import re
import shlex
import subprocess

import pytest
from brokers import Broker
from cluster import (
    ROOT,
    CommandFailed,
    Namespace,
    allow_expansion,
    command,
    needs_own_node,
    profile,
    resource,
    secret,
    until,
)
from flow import flowing
from observe import await_conditions, await_warning, can_log_in

from support.cli import Cli
from support.client import Connection, ConnectionEnded
from support.markdown import blocks
from support.tls import Authority

HERE = {"brokerRef": {"name": "solo"}}


@pytest.fixture(scope="module")
def module_broker(release):
    home = Namespace("settings").create()
    home.declare(resource("Broker", "solo", resources={"requests": {"cpu": "100m"}, "limits": {"memory": "300Mi"}}))
    yield Broker(home, "solo")
    home.kubectl("delete", "broker/solo")


@pytest.fixture
def solo(module_broker):
    module_broker.namespace.declare(resource("Queue", "orders", **HERE), profile(**HERE))
    yield module_broker
    module_broker.namespace.disconnect()


def served_names(home):
    """The alternative names in the certificate that a client is shown."""
    return {name for _, name in home.connect().socket.getpeercert()["subjectAltName"]}


def test_the_memory_limit_and_the_quotas_reach_the_broker(solo):
    home = solo.namespace
    assert "memory_mib=300" in home.kubectl("logs", "solo-0")

    solo.change(quotas={"default": {"maxBytes": "1Mi"}, "namespaces": {home.name: {"maxConnections": 1}}})
    expected = {"default": {"maxBytes": 1 << 20}, "namespaces": {home.name: {"maxConnections": 1}}}
    assert solo.admin("/quotas") == expected
    home.connect()
    with pytest.raises(ConnectionEnded, match="resource-limit-exceeded"):
        home.connect()
    await_conditions(home, "queue/orders", Ready="True", ResolvedRefs="True", QuotaReached="True")
    await_warning(home, "queue/orders", "QuotaReached", "maxConnections")
    solo.change(quotas=None)
    home.connect()


def test_the_operator_reissues_its_certificate_and_no_pod_restarts(solo):
    home, pods, binding = solo.namespace, solo.pod_uids(), solo.namespace.binding()
    solo.change(tls={"hosts": ["amqp.example.com"]})
    until(lambda: "amqp.example.com" in served_names(home))
    assert (solo.pod_uids(), home.binding()) == (pods, binding)
    solo.change(tls=None)


@pytest.mark.parametrize("kind", ["NodePort", "LoadBalancer"])
def test_a_service_that_leaves_the_cluster_carries_only_tls_unless_asked(solo, kind):
    home = solo.namespace

    def await_ports(*wanted):
        until(lambda: {port["port"] for port in home.get("service/solo")["spec"]["ports"]}, set(wanted).__eq__)

    home.kubectl("patch", "secret/app-moorline", '--patch={"stringData": {"port": "5672"}}')
    until(lambda: home.binding()["uri"].startswith("amqp://"))
    try:
        solo.change(service={"type": kind})
        await_ports(5671, 8674)
        until(lambda: home.binding()["port"] == "5671")
        home.connect().send("orders", "over TLS")
        assert home.connect().take_all("orders") == ["over TLS"]
        solo.change(service={"type": kind, "plaintext": True})
        await_ports(5671, 8674, 5672, 8673)
    finally:
        solo.change(service=None)


def test_a_restore_serves_no_namespace_that_is_no_longer_allowed(solo, make_namespace, tmp_path):
    home, guest = solo.namespace, make_namespace()
    there = {"brokerRef": {"name": "solo", "namespace": home.name}}
    cli = Cli(**{name: os.environ[name] for name in ("PATH", "HOME")})
    broker = [f"--kubeconfig={os.environ['MOORLINE_KUBECONFIG']}", f"--broker={home.name}/solo"]
    try:
        solo.change(allowedNamespaces=[home.name, guest.name])
        guest.declare(resource("Queue", "orders", **there), profile(**there))
        login = guest.binding()
        guest.connect().send("orders", "one")
        cli("backup", tmp_path / "all", *broker)
    finally:
        solo.change(allowedNamespaces=None)
    for name in ("queue/orders", "clientprofile/app"):
        guest.await_not_ready(name, "NamespaceNotAllowed")

    assert cli.json("restore", tmp_path / "all", *broker)["resources"] == 0
    assert not can_log_in(guest, login)
    assert [it["retained"] for it in cli.json("list", "queues", "-n", guest.name, *broker)] == [True]


@needs_own_node
def test_volumes_grow_where_their_class_allows(solo):
    home, pods = solo.namespace, solo.pod_uids()
    allow_expansion(False)
    home.patch(solo.name, storage={"size": "30Gi"})
    assert solo.await_pending("VolumeNotGrown", "StorageClass")["type"] == "Stalled"
    solo.change(storage={"size": "10Gi"})

    allow_expansion(True)
    solo.change(storage={"size": "20Gi"})
    until(lambda: home.get(solo.name)["status"]["volumeSize"] == "20Gi")
    assert home.get("pvc/data-solo-0")["spec"]["resources"]["requests"] == {"storage": "20Gi"}
    assert solo.pod_uids() == pods
    with pytest.raises(CommandFailed, match="volumes cannot shrink"):
        home.patch(solo.name, storage={"size": "10Gi"})


def test_a_lone_pod_that_loses_its_secrets_or_is_killed_loses_nothing_confirmed(solo):
    home = solo.namespace
    with flowing(home, **HERE) as flow:
        with solo.replacing("solo-0"):
            home.kubectl("delete", "secret/solo-admin", "secret/solo-cluster")
        flow.await_progress()
        with solo.replacing("solo-0"):
            home.kubectl("delete", "pod/solo-0", "--grace-period=0", "--force")


def test_the_pods_log_as_json_and_label_no_more_queues_than_they_are_told(solo):
    home = solo.namespace
    token = home.secret("solo-metrics-token")["token"]
    until(lambda: "orders" in home.metrics("pod/solo-0", "admin", token).queues())
    assert "orders" not in home.metrics("pod/solo-0", "admin").text
    pods = solo.pod_uids()
    solo.change(logFormat="json", maxLabelledQueues=0)
    try:
        assert solo.pod_uids() != pods
        assert home.metrics("pod/solo-0", "admin", token).queues() == []
        assert "INFO" in {json.loads(line)["level"] for line in home.kubectl("logs", "solo-0").splitlines()}
    finally:
        solo.change(logFormat=None, maxLabelledQueues=None)


def test_the_manuals_way_to_repair_a_volume_works(solo):
    home = solo.namespace
    home.connect().send("orders", "kept")
    home.disconnect()
    (recipe,) = [block for block in blocks(ROOT / "docs" / "storage.md", "sh") if "moorline-repair" in block]
    recipe = re.sub(r"(broker/|statefulset/|pod/|name: |data-)moorline\b", r"\1solo", recipe)
    kubectl = shlex.join(command("kubectl", f"--namespace={home.name}"))
    with solo.replacing("solo-0"):
        script = f'kubectl() {{ command {kubectl} "$@"; }}\n{recipe}'
        shown = subprocess.run(["bash", "-ec", script], stdout=subprocess.PIPE, text=True, check=True).stdout
    assert "orders" in shown
    assert "nothing to repair" in shown
    assert home.connect().take_all("orders") == ["kept"]


def test_a_given_certificate_is_awaited_required_reloaded_and_outlasts_a_bad_one(solo, tmp_path):
    home, authority = solo.namespace, Authority(tmp_path)
    host = f"solo.{home.name}.svc"

    def give(certificate, key):
        entries = {"tls.crt": certificate.read_text(), "tls.key": key.read_text(), "ca.crt": authority.cert.read_text()}
        home.apply(secret("solo-tls", **entries) | {"type": "kubernetes.io/tls"})

    first, second = (authority.issue(name, f"DNS:{host},DNS:{name}") for name in ("first", "second"))
    pods = solo.pod_uids()
    tls = {"secretName": "solo-tls", "clientCASecretRef": {"name": "solo-tls"}, "required": True}
    home.patch(solo.name, tls=tls, rabbitmqCompat=True)
    solo.await_pending("SecretNotFound", "solo-tls")
    assert solo.pod_uids() == pods
    give(first.cert, first.key)
    solo.await_settled()
    pods = solo.pod_uids()

    home.declare(profile("device", authentication={"certificate": {"commonName": "sensor"}}, **HERE))
    context = authority.context(authority.issue("sensor"))
    device = Connection(home.forward("service/solo", 5671), "", tls=context, hostname=host, mechanism="EXTERNAL").open()
    assert device.engine.remote_properties["product"] == "RabbitMQ"
    device.send("orders", "signed")
    device.close()

    binding = home.binding()
    assert [port["port"] for port in home.get("service/solo")["spec"]["ports"]] == [5671, 8674]
    with pytest.raises(ConnectionEnded):
        Connection(home.forward("pod/solo-0", 5672), binding["username"], binding["password"]).open()
    assert home.connect().take_all("orders") == ["signed"]

    give(second.cert, second.key)
    until(lambda: "second" in served_names(home))
    give(first.cert, second.key)
    solo.await_pending("Invalid", "tls.key is not the key of tls.crt")
    until(lambda: "tls.key" in home.kubectl("logs", "solo-0"))
    home.declare(resource("Queue", "still-managed", **HERE))
    assert "second" in served_names(home)
    assert solo.pod_uids() == pods
    solo.change(tls=None, rabbitmqCompat=None)


def test_one_pod_grows_to_three_with_its_messages_and_its_volume_size(solo):
    home = solo.namespace
    home.connect().send("orders", "from before")
    home.patch(solo.name, replicas=3)
    solo.await_settled()
    home.await_live("queue/orders", members=["solo-0", "solo-1", "solo-2"])
    assert home.connect().take_all("orders") == ["from before"]
    size = home.get(solo.name)["spec"]["storage"]["size"]
    assert home.get("pvc/data-solo-2")["spec"]["resources"]["requests"] == {"storage": size}
