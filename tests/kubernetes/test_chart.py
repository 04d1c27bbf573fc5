"""Installing, upgrading and uninstalling."""

import json
import shutil
import socket

import pytest
from cluster import CHART, CommandFailed, profile, resource, run

from support.client import Connection, ConnectionEnded


def test_helm_waits_for_the_broker(release):
    assert release.served_when_helm_returned
    assert release.namespace.get("pvc/data-moorline-0")["status"]["phase"] == "Bound"


def test_the_chart_passes_a_strict_lint(release):
    assert "0 chart(s) failed" in run("helm", "lint", "--strict", str(CHART))


@pytest.mark.parametrize(("value", "named"), [("broker.replicas=3", "replicas"), ("image.tags=1", "tags")])
def test_a_value_that_cannot_work_is_refused(release, value, named):
    with pytest.raises(CommandFailed, match=f"(?s)schema.*{named}"):
        release.helm("upgrade", f"--set={value}")


def test_the_broker_lets_no_stranger_in(release, namespace):
    address = namespace.forward("service/moorline", 5672, release.namespace.name)
    with pytest.raises(ConnectionEnded):
        Connection(address).open()


def first_line_of_answer(address, request):
    with socket.create_connection(address, 20) as connection:
        connection.sendall(request.encode())
        return connection.makefile().readline()


def test_the_service_offers_websocket_and_keeps_the_admin_api_to_itself(release, namespace):
    ports = release.namespace.get("service/moorline")["spec"]["ports"]
    assert {port["name"]: port["port"] for port in ports} == {"amqp": 5672, "websocket": 8673}

    upgrade = (
        "GET / HTTP/1.1\r\nHost: moorline\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n"
        "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Protocol: amqp\r\n\r\n"
    )
    listing = "GET /api/v1/resources HTTP/1.1\r\nHost: moorline\r\n\r\n"

    def status(service, port, request):
        return first_line_of_answer(namespace.forward(service, port, release.namespace.name), request).split()[1]

    assert status("service/moorline", 8673, upgrade) == "101"
    assert status("service/moorline-headless", 8672, listing) == "401"
    assert status("service/moorline", 8673, listing) not in ("200", "401")


def test_an_upgrade_renews_the_definitions_and_the_pod_and_keeps_messages(release, namespace):
    namespace.declare(resource("Queue", "orders"), profile())
    namespace.connect().send("orders", "before")
    field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/subscriptionPolicy"
    run(
        "kubectl",
        "patch",
        "crd/topics.moorline.dev",
        "--type=json",
        "-p",
        json.dumps([{"op": "remove", "path": field}]),
    )

    release.helm("upgrade", "--set=broker.podLabels.upgraded=once")

    assert release.is_serving()
    assert release.pod()["metadata"]["labels"]["upgraded"] == "once"
    namespace.declare(resource("Topic", "news", subscriptionPolicy={"autoDelete": False}))
    assert namespace.get("topic/news")["spec"] == {"subscriptionPolicy": {"autoDelete": False}}
    assert namespace.connect().take_all("orders") == ["before"]


def test_installing_again_finds_the_data(release, namespace):
    namespace.declare(resource("Queue", "orders", deletionPolicy="Delete"), profile())
    binding = namespace.binding()
    namespace.connect(binding).send("orders", "kept")

    release.uninstall()
    release.helm("install")

    assert namespace.connect(binding).take_all("orders") == ["kept"]


@pytest.mark.skipif(not shutil.which("helm3"), reason="HELM 3 IS NOT TESTED: put it on PATH as helm3")
def test_helm_3_waits_for_the_broker_too(release):
    release.uninstall()
    release.helm("install", program="helm3")
    assert release.is_serving()

    release.helm("upgrade", "--set=broker.podLabels.upgraded=twice", program="helm3")
    assert release.is_serving()
    assert release.pod()["metadata"]["labels"]["upgraded"] == "twice"
