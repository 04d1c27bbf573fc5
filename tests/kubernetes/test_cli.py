"""The command line, as a kubectl plugin and through the kubeconfig."""

import json
import os
import subprocess

from cluster import PATIENCE_SECONDS, profile, resource, until
from observe import can_log_in

from support.broker import binary
from support.cli import NOT_FOUND, USAGE, Cli
from support.dead_letters import reject


def test_the_plugin_finds_a_backlogs_cause_and_clears_it(release, namespace, tmp_path):
    (tmp_path / "kubectl-moorline").symlink_to(binary())
    kubeconfig = f"--kubeconfig={os.environ['MOORLINE_KUBECONFIG']}"

    def plugin(*arguments):
        # kubectl takes no flags before a plugin's name.
        command = ["kubectl", "moorline", kubeconfig, "-n", namespace.name, *arguments, "-o", "json"]
        environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    namespace.declare(resource("Queue", "dead"), resource("Queue", "orders", deadLetter={"queue": "dead"}), profile())
    assert plugin("send", "orders", "first", "-p", "total:int=5")["accepted"] == 1
    assert {it["name"]: it["messages"] for it in plugin("list", "queues")} == {"dead": 0, "orders": 1}
    assert [it["cause"] for it in plugin("describe", "queue", "orders")["findings"]] == ["noConsumers"]

    reject(namespace.connect(), "orders", "second")
    until(lambda: len(plugin("peek", "dead")["messages"]) == 2)
    assert plugin("redrive", "dead", "--selector", "total = 5")["moved"] == 1
    assert plugin("receive", "orders", "--count=1")["body"] == "first"

    cli = Cli(**{name: os.environ[name] for name in ("PATH", "HOME")})
    members = cli.json("list", "members", kubeconfig, f"--broker={release.namespace.name}/moorline")
    assert [pod["name"] for pod in members["pods"]] == ["moorline-0", "moorline-1", "moorline-2"]
    cli("list", "members", kubeconfig, f"--broker={release.namespace.name}/missing", exits=NOT_FOUND)


def test_a_restore_keeps_to_its_namespace_and_revives_no_login(release, make_namespace, tmp_path):
    shop, _ = namespaces = [make_namespace() for _ in range(2)]
    cli = Cli(**{name: os.environ[name] for name in ("PATH", "HOME")})
    broker = [f"--kubeconfig={os.environ['MOORLINE_KUBECONFIG']}", f"--broker={release.namespace.name}/moorline"]
    for namespace in namespaces:
        namespace.declare(resource("Queue", "orders"), profile(), profile("leaver"))
        namespace.connect().send("orders", "one")
    cli("backup", tmp_path / "all", *broker)
    for namespace in namespaces:
        assert namespace.connect().take_all("orders") == ["one"]
    leaver = shop.binding("leaver")
    shop.kubectl("delete", "clientprofile/leaver")
    until(lambda: not can_log_in(shop, leaver))

    cli("restore", tmp_path / "all", "-n", shop.name, "--logins", *broker, exits=USAGE)
    assert cli.json("restore", tmp_path / "all", "-n", shop.name, *broker)["messages"] == 1
    assert [namespace.connect().take_all("orders") for namespace in namespaces] == [["one"], []]
    assert not can_log_in(shop, leaver)
