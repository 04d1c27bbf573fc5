"""The operator or the API server goes away."""

import json
from contextlib import suppress

from cluster import needs_own_node, node, profile, resource, until

from support.client import ConnectionEnded


@needs_own_node
def test_without_the_api_server_traffic_goes_on_and_a_crashed_broker_returns(release, namespace):
    namespace.declare(resource("Queue", "orders"), profile())
    binding, pods = namespace.binding(), release.broker.pods()

    def connect(pod):
        """A forward would need the API server. The tests' own node can reach a pod by its address."""
        with suppress(OSError, ConnectionEnded):
            return namespace.connect(binding, (pod["status"]["podIP"], int(binding["port"])))

    survivor, victim = connect(pods[0]), connect(pods[1])
    node("signal", "STOP", "kube-apiserver")
    try:
        survivor.send("orders", "before")
        node("signal-pods", "KILL", pods[1]["metadata"]["uid"])
        victim.await_end()
        survivor.send("orders", "meanwhile")
        assert until(lambda: connect(pods[1])).take_all("orders") == ["before", "meanwhile"]
    finally:
        node("signal", "CONT", "kube-apiserver")

    def restarts(pods):
        return [pod["status"]["containerStatuses"][0]["restartCount"] for pod in pods]

    expected = [count + (number == 1) for number, count in enumerate(restarts(pods))]
    until(lambda: restarts(release.broker.pods()) == expected and release.is_serving())


def version(found):
    """Changes with every write, except a broker pod's own: it reports whenever a queue's leader changes."""
    if "live" not in found.get("status", {}):
        return found["metadata"]["resourceVersion"]
    return found | {
        "metadata": found["metadata"] | {"resourceVersion": None},
        "status": found["status"] | {"live": None},
    }


def test_a_restarted_operator_rewrites_nothing(release, make_namespace):
    namespace, witness = make_namespace(), make_namespace()
    namespace.declare(resource("Queue", "orders"), profile())
    namespace.await_live("queue/orders", messages=0)
    namespace.await_live("clientprofile/app", connections=0)

    def versions():
        asked = [
            (namespace, "moorline,secrets,rolebindings"),
            (release.namespace, "brokers,statefulsets,pdb,pvc,services,secrets,serviceaccounts"),
        ]
        found = [item for place, kinds in asked for item in json.loads(place.kubectl("get", kinds, "-ojson"))["items"]]
        return {(it["kind"], it["metadata"]["name"]): version(it) for it in [*found, *release.broker.pods()]}

    with release.operator_stopped():
        before = versions()
    witness.declare(resource("Queue", "first"))
    witness.declare(resource("Queue", "second"))
    assert versions() == before
