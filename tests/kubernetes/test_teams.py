"""A team with nothing but its namespace's edit role."""

import json
import os
import re
import ssl
import subprocess
from contextlib import suppress

import pytest
from cluster import (
    NAMESPACE_PREFIX,
    PATIENCE_SECONDS,
    ROOT,
    Namespace,
    may,
    needs_own_node,
    node,
    profile,
    resource,
    run,
    until,
)
from observe import AdminApi, await_warning

from support.broker import binary
from support.client import Connection, ConnectionEnded
from support.markdown import blocks

PAGE = ROOT / "docs/onboarding.md"


def test_the_onboarding_page_runs_as_it_stands(release, namespace, tmp_path):
    """A ServiceAccount in another namespace stands in for a member of the team."""
    shop = Namespace("shop")
    namespace.kubectl("create", "serviceaccount", "member")
    config = json.loads(run("kubectl", "config", "view", "--minify", "--flatten", "--output=json"))
    config["users"][0]["user"] = {"token": namespace.kubectl("create", "token", "member").strip()}
    (teams_config := tmp_path / "kubeconfig").write_text(json.dumps(config))
    (tmp_path / "kubectl-moorline").symlink_to(binary())
    names = {
        "shop-team": f"system:serviceaccounts:{namespace.name}",
        "shop": f"{NAMESPACE_PREFIX}shop",
        "moorline-system": release.namespace.name,
        "localhost/moorline:dev": os.environ.get("MOORLINE_IMAGE", "localhost/moorline:dev"),
    }

    def shell(script, kubeconfig=teams_config, check=True):
        script = re.sub("|".join(names), lambda found: names[found[0]], script)
        environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "KUBECONFIG": str(kubeconfig)}
        done = subprocess.run(
            ["bash", "-ec", script],
            env=environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE_SECONDS,
        )
        assert (done.returncode == 0) == check, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout + done.stderr

    platform, declare, first_message, first_redrive, events, application = blocks(PAGE, "sh")
    shell(platform, os.environ["MOORLINE_KUBECONFIG"])
    shell(declare)
    assert "hello\n" in shell(first_message)
    assert re.search(r"too late[\s\S]*too late\n", shell(first_redrive))
    until(
        lambda: shell(events), lambda text: f"redrive of 1 messages of queue orders-dead, by team@{shop.name}" in text
    )
    assert "from a pod\n" in shell(application)
    volumes = shop.get("pod/till")["spec"]["volumes"]
    assert "password" not in json.dumps(volumes)

    shell("kubectl moorline send orders one -n shop; kubectl moorline purge orders --yes -n shop")
    await_warning(shop, "queue/orders", "Purged", "purge of 1 messages")
    assert AdminApi(release.namespace).call("GET", "/quotas")["namespaces"][shop.name]["maxQueues"] == 50

    namespace.declare(resource("Queue", "private"), profile(admin="Operate"))
    listed = shell("kubectl config set-context --current --namespace=shop; kubectl moorline list queues -A")
    assert ("orders" in listed, "private" in listed) == (True, False)
    assert "forbidden" in shell(f"kubectl moorline list queues -n {namespace.name}", check=False)
    account = f"{shop.name}:moorline-port-forward"
    forwards = {"resource": "pods", "subresource": "portforward"}
    assert [may(release.namespace, account, "create", name=pod, **forwards) for pod in ("moorline-2", "another")] == [
        True,
        False,
    ]
    assert not may(release.namespace, account, "get", resource="secrets")


@needs_own_node
def test_a_service_account_logs_in_while_the_api_server_is_down_even_after_a_crash(release, namespace):
    namespace.kubectl("create", "serviceaccount", "till")
    namespace.declare(resource("Queue", "orders"), profile(authentication={"serviceAccount": {"name": "till"}}))
    binding, pod = namespace.binding(), release.broker.pods()[1]
    token = namespace.kubectl("create", "token", "till", f"--audience={binding['host']}").strip()
    for_api_server = namespace.kubectl("create", "token", "till").strip()
    tls = ssl.create_default_context(cadata=binding["ca.crt"])

    def connect(token):
        address = (pod["status"]["podIP"], int(binding["port"]))
        return Connection(address, "no", token, tls=tls, hostname=binding["host"]).open()

    def reconnect():
        with suppress(OSError, ConnectionEnded):
            return connect(token)

    with pytest.raises(ConnectionEnded):
        connect(for_api_server)
    restarts = pod["status"]["containerStatuses"][0]["restartCount"]
    node("signal", "STOP", "kube-apiserver")
    try:
        before = connect(token)
        node("signal-pods", "KILL", pod["metadata"]["uid"])
        before.await_end()
        before.drop()
        client = until(reconnect)
        client.send("orders", "without the API server")
        client.close()
    finally:
        node("signal", "CONT", "kube-apiserver")
    until(
        lambda: (
            release.broker.pods()[1]["status"]["containerStatuses"][0]["restartCount"] > restarts
            and release.is_serving()
        )
    )


def test_what_a_policy_destroys_is_an_event_on_its_resource(namespace):
    namespace.declare(
        resource("Queue", "brief", messageTTL="1ms"), resource("Queue", "doomed", deletionPolicy="Delete"), profile()
    )
    client = namespace.connect()
    client.send("brief", "one")
    await_warning(namespace, "queue/brief", "MessagesDropped", "1 expired")
    client.send("doomed", "one", "two")
    namespace.kubectl("delete", "queue/doomed")
    until(
        lambda: namespace.kubectl("get", "events", "--field-selector=reason=MessagesDeleted"),
        lambda it: "of 2 messages" in it,
    )
