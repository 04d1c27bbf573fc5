"""`moorline export`: applying what it writes changes nothing."""

import http.server
import json
import threading

import pytest
from proton import Message

from support.client import ConnectionEnded
from support.management import Management, exchange_address
from support.manifest_commands import by_name, export, moorline, specs
from support.manifests import ANYTHING, CREATE_ALL, PASSWORD, endpoint, profile, queue, topic
from support.termini import DURABLE, direct_binding, selector

RIGHTS = {"publish": ANYTHING, "consume": ANYTHING, "create": CREATE_ALL}
DECLARED = [
    queue("orders", subscriptions=[{"topic": "sales/>"}], limits={"maxBytes": "1Gi"}, messageTTL="1h30m"),
    queue("plain", "billing"),
    topic("news", topic="feeds/news"),
    endpoint("archive", topic="feeds/>"),
    *profile("app", **RIGHTS, templates={"queue": {"limits": {"maxMessages": 500}}}),
]
# What a resource that takes over a client's queue must leave alone.
LASTING = ["id", "name", "messages", "accessType", "limits", "subscriptions"]


def test_declared_resources_come_out_as_they_went_in_and_without_secrets(start_broker):
    broker = start_broker(*DECLARED)
    text = export(broker).stdout
    assert PASSWORD not in text
    assert "SCRAM" not in text
    assert text.startswith(
        "apiVersion: moorline.dev/v1\nkind: Queue\nmetadata:\n  name: plain\n  namespace: billing\n---\n"
    )
    expected = {item["metadata"]["name"]: item["spec"] for item in DECLARED if "spec" in item}
    expected["app"] = {key: value for key, value in expected["app"].items() if key != "authentication"}
    assert specs(export(broker, "-ojson").stdout) == expected
    assert list(specs(export(broker, "-ojson", "-n", "billing").stdout)) == ["plain"]
    assert moorline("validate", "-", stdin=text).stdout == "5 resources, no errors\n"


def test_serving_the_export_changes_nothing_and_keeps_the_password(start_broker):
    broker = start_broker(*DECLARED)
    before, text = broker.get("/api/v1/resources"), export(broker).stdout
    broker.kill()
    broker.write(text)
    broker.start()
    assert "not valid" not in broker.log()
    assert broker.get("/api/v1/resources") == before
    assert export(broker).stdout == text
    broker.connect("app").send("orders", "logged in")


def test_on_another_broker_an_exported_profile_lets_no_one_in_until_it_has_a_secret(start_broker):
    app, secret = profile("app", **RIGHTS)
    exported = by_name(export(start_broker(app, secret), "-ojson").stdout)["app"]
    other = start_broker(exported)
    assert "ClientProfile default/app has no password here" in other.log()
    for user in ("app", None):
        with pytest.raises(ConnectionEnded):
            other.connect(user)
    other.apply(exported | {"spec": app["spec"]}, secret)
    other.connect("app")


def declare_as_an_application_does(client):
    management = Management(client)
    replies = [
        management.put_exchange("Events", "direct"),
        management.put_exchange("all", "fanout"),
        management.put_exchange("failed", "topic", internal=True),
        management.put_queue("Work/1", queue_type="quorum", max_length=9, dead_letter_exchange="failed"),
        management.put_queue("dead"),
        management.bind("Events", "Work/1", "a.*"),
        management.bind("Events", "Work/1", ""),
        management.bind("amq.match", "Work/1", arguments={"x-match": "any", "n": 1, "f": 1.0, "there": None}),
        management.bind("failed", "dead", "a.#"),
    ]
    assert all(reply.status < 300 for reply in replies), replies
    return management


def assert_routes(client):
    to_events = [client.sender(exchange_address("Events", key)) for key in ("a.*", "a.b", None)]
    assert [sender.post("x").outcome for sender in to_events] == ["accepted", "released", "accepted"]
    client.send("amq.match", Message("float", properties={"f": 1.0}), Message("integer", properties={"f": 1}))
    work = client.receiver("Work/1")
    work.receive().reject()
    assert work.take_all() == ["x", "float"]
    work.close()
    dead = client.receiver("dead")
    assert dead.take(1) == ["x"]
    dead.close()


def test_what_clients_created_is_taken_over_unchanged(start_broker):
    broker = start_broker(*DECLARED)
    client = broker.connect("app")
    declare_as_an_application_does(client)
    client.receiver("Orders").close()
    client.receiver("dsub://news", name="by name", filters={"s": selector("a = 1")}).close()
    client.receiver("dsub://x", name="bound", filters={"b": direct_binding("k")}).close()
    client.send("Orders", "kept")
    client.send("news", Message("kept", properties={"a": 1}))
    before, done = broker.queues(), export(broker)
    assert 'subscription "bound" has filters' in done.stderr
    found = specs(export(broker, "-ojson").stdout)
    assert found["orders-2"] == {"address": "Orders", "accessType": "Exclusive", "limits": {"maxMessages": 500}}
    assert found["by-name"] == {"linkName": "by name", "topic": "news", "selector": "a = 1"}
    assert len(specs(export(broker, "-ojson", "--declared-only").stdout)) == 5

    broker.write(done.stdout)
    broker.queue("Orders", declared=True)
    assert all(queue["declared"] for queue in broker.queues())
    assert [[q[key] for key in LASTING] for q in broker.queues()] == [[q[key] for key in LASTING] for q in before]
    assert export(broker).stdout == done.stdout
    assert client.take_all("dsub://news", name="by name", filters={"s": selector("a = 1")}) == ["kept"]
    management = declare_as_an_application_does(broker.connect("app"))
    assert_routes(client)
    assert management.bind("Events", "Work/1", "new").status == 403
    assert management.put_exchange("all", "direct").status == 409


def test_another_cluster_routes_alike_from_the_export(start_broker, make_cluster):
    source = start_broker()
    declare_as_an_application_does(source.connect())
    assert_routes(source.connect())
    text = export(source).stdout
    cluster = make_cluster(text).start()
    assert_routes(cluster[1].connect())
    assert [export(pod).stdout for pod in cluster] == [text] * 3


def test_what_no_manifest_can_say_is_named_and_left_out(start_broker):
    broker = start_broker(queue("gone"))
    broker.write("# Nothing.")
    broker.queue("gone", retained=True)
    client = broker.connect()
    management = Management(client)
    management.put_queue("brief", {"auto_delete": True})
    management.put_queue("binary")
    management.bind("amq.match", "binary", arguments={"a": b"\xff"})
    client.receiver("a", name="own", capabilities=["topic"], **DURABLE)
    client.receiver("#DEAD_MSG_QUEUE")
    done = export(broker)
    assert done.stdout == "# There are no resources.\n"
    assert [line.partition(" is left out: ")[0] for line in done.stderr.splitlines()] == [
        'default: queue "brief"',
        'default: queue "gone"',
        'default: subscription "own"',
        'default: Queue "binary"',
    ]


def test_a_clients_text_cannot_steer_a_terminal(start_broker):
    broker = start_broker()
    management = Management(broker.connect())
    key = "\x1b[2J\x9b\u202e\n"
    management.put_queue("q\u202e")
    assert management.bind("amq.direct", "q\u202e", key).status == 204
    text = export(broker).stdout
    assert text.isascii()
    assert "\x1b" not in text
    assert specs(export(start_broker(text), "-ojson").stdout)["q"]["subscriptions"][0]["subjects"] == [key]


@pytest.fixture
def kubeconfig(tmp_path):
    """Of an API server that has one ClientProfile."""
    original = {
        "metadata": {
            "name": "app",
            "uid": "1",
            "labels": {"team": "shop"},
            "annotations": {"note": "kept", "kubectl.kubernetes.io/last-applied-configuration": "{}"},
        },
        "spec": {"brokerRef": {"name": "second"}, "authentication": {"passwordSecretRef": {"name": "login"}}},
    }
    original["spec"]["limits"] = {"maxMessageBytes": "1024Ki"}

    class ApiServer(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            is_ours = self.path.startswith("/apis/moorline.dev/v1/namespaces/default/clientprofiles")
            body = json.dumps({"metadata": {}, "items": [original] if is_ours else []}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), ApiServer) as server:
        threading.Thread(target=server.serve_forever).start()
        cluster = {"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}
        config = {"clusters": [cluster], "contexts": [{"name": "c", "context": {"cluster": "c"}}]}
        (tmp_path / "kubeconfig").write_text(json.dumps(config | {"current-context": "c"}))
        yield tmp_path / "kubeconfig"
        server.shutdown()


def test_the_operators_resources_keep_what_only_kubernetes_knows(start_broker, kubeconfig):
    broker = start_broker()
    broker.connect().send("made", "by a client")

    def declare(uid, max_message_bytes=1 << 20):
        spec = {"clientProfile": {"limits": {"maxMessageBytes": max_message_bytes}}}
        app = {"namespace": "default", "name": "app", "uid": uid, "manager": "Operator", "spec": spec}
        assert broker.http("POST", "/api/v1/resources", {"apply": [app]}).json() == {"refused": []}

    declare("1")
    found = by_name(export(broker, "-ojson", kubeconfig=kubeconfig).stdout)
    assert (found["app"]["metadata"]["labels"], found["app"]["metadata"]["annotations"]) == (
        {"team": "shop"},
        {"note": "kept"},
    )
    assert found["app"]["spec"]["authentication"] == {"passwordSecretRef": {"name": "login"}}
    assert found["app"]["spec"]["brokerRef"] == found["made"]["spec"]["brokerRef"] == {"name": "second"}
    assert found["app"]["spec"]["limits"] == {"maxMessageBytes": "1024Ki"}

    declare("1", max_message_bytes=2 << 20)
    in_force = specs(export(broker, "-ojson", kubeconfig=kubeconfig).stdout)["app"]
    assert in_force == found["app"]["spec"] | {"limits": {"maxMessageBytes": "2Mi"}}

    assert "do not apply them with kubectl" in export(broker, status=7).stderr
    declare("of another cluster")
    assert "is not in the kubeconfig's cluster" in export(broker, status=7, kubeconfig=kubeconfig).stderr
