"""The pod, the operator or a definition goes away."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from cluster import CHART, profile, resource, run, until

from support.client import ConnectionEnded
from support.links import Ended

WINDOW = 50


@pytest.mark.parametrize("how", [[], ["--grace-period=0", "--force"]], ids=["gracefully", "by-force"])
def test_deleting_the_pod_mid_stream_loses_nothing_confirmed(release, namespace, how):
    namespace.declare(resource("Queue", "orders"), profile())
    client = namespace.connect()
    client.send("orders", "acknowledged")
    assert client.take_all("orders") == ["acknowledged"]
    sender, numbers, confirmed = client.sender("orders"), itertools.count(), []

    def send_a_window():
        for number, sent in [(number, sender.post(number)) for number in itertools.islice(numbers, WINDOW)]:
            assert sent.outcome == "accepted"
            confirmed.append(number)

    def send_until_cut_off():
        while True:
            send_a_window()

    # Its sync also covers the acknowledgement above.
    send_a_window()
    old_pod = release.pod()["metadata"]["uid"]
    with ThreadPoolExecutor() as pool:
        deletion = pool.submit(release.namespace.kubectl, "delete", "pod/moorline-0", *how)
        with pytest.raises(Ended):
            send_until_cut_off()
        deletion.result()
    until(lambda: release.pod().get("metadata", {}).get("uid") not in (None, old_pod) and release.is_serving())
    namespace.await_ready("queue/orders", "clientprofile/app")

    stored = namespace.connect().take_all("orders")
    assert stored == list(range(len(stored)))
    assert len(confirmed) <= len(stored) <= len(confirmed) + WINDOW


def test_what_was_deleted_while_the_operator_was_away_is_caught_up(release, namespace):
    doomed = resource("Queue", "doomed", deletionPolicy="Delete")
    namespace.declare(doomed, resource("Queue", "witness"), profile(), profile("leaver"))
    namespace.await_live("queue/doomed", messages=0)
    client, leaver = namespace.connect(), namespace.binding("leaver")

    with release.operator_stopped():
        namespace.kubectl("delete", "queue/doomed", "clientprofile/leaver")
        namespace.apply(doomed)
        # The broker still has the old Queue, and reports on it no later than on the witness.
        client.send("doomed", "for the old one")
        for count in (1, 2):
            client.send("witness", count)
            namespace.await_live("queue/witness", messages=count)
        assert namespace.get("queue/doomed")["status"] == {"observedGeneration": -1}

    namespace.await_ready("queue/doomed")
    assert client.take_all("doomed") == []
    with pytest.raises(ConnectionEnded):
        namespace.connect(leaver)


def test_a_restarted_operator_rewrites_nothing(release, make_namespace):
    namespace, witness = make_namespace(), make_namespace()
    namespace.declare(resource("Queue", "orders"), profile())
    namespace.await_live("queue/orders", messages=0)
    namespace.await_live("clientprofile/app", connections=0)

    def versions():
        asked = [
            (namespace, "moorline,secrets,rolebindings"),
            (release.namespace, "brokers,statefulsets,services,secrets,serviceaccounts"),
        ]
        found = [item for place, kinds in asked for item in json.loads(place.kubectl("get", kinds, "-ojson"))["items"]]
        return {
            (it["kind"], it["metadata"]["name"]): it["metadata"]["resourceVersion"] for it in [*found, release.pod()]
        }

    with release.operator_stopped():
        before = versions()
    witness.declare(resource("Queue", "first"))
    witness.declare(resource("Queue", "second"))
    assert versions() == before


def test_deleting_the_definition_destroys_no_messages(namespace):
    endpoint = resource("TopicEndpoint", "audit", topic="orders", deletionPolicy="Delete")
    namespace.declare(endpoint, profile())
    client = namespace.connect()
    client.send("topic://orders", "kept")

    definition = f"--filename={CHART / 'crds' / 'topicendpoints.moorline.dev.yaml'}"
    run("kubectl", "delete", definition)
    run("kubectl", "create", definition)
    run("kubectl", "wait", "--for=condition=Established", definition)
    namespace.declare(endpoint)

    assert client.take_all("dsub://orders", name="audit") == ["kept"]
