"""The cluster under test, driven as a user drives it: with kubectl, helm and a port-forward."""

import base64
import json
import os
import re
import ssl
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, TypeVar

import pytest

from support.client import Connection
from support.metrics import Metrics

ROOT = Path(__file__).resolve().parents[2]
CHART = ROOT / "charts" / "moorline"
NAMESPACE_PREFIX = "moorline-test-"
# Only a failing test waits this long.
PATIENCE_SECONDS = 120
POLL_SECONDS = 0.2

Json = dict[str, Any]
T = TypeVar("T")

needs_own_node = pytest.mark.skipif("MOORLINE_OWN_NODE" not in os.environ, reason="it tampers with the node")


class CommandFailed(Exception):
    """Holds what the command wrote to its standard error."""


def command(tool: str, *arguments: str) -> list[str]:
    """The kubeconfig is always named, so that nothing can reach the user's everyday cluster."""
    return [tool, f"--kubeconfig={os.environ['MOORLINE_KUBECONFIG']}", *arguments]


def run(tool: str, *arguments: str, stdin: str = "") -> str:
    done = subprocess.run(command(tool, *arguments), input=stdin, capture_output=True, text=True)
    if done.returncode != 0:
        raise CommandFailed(f"{tool} {' '.join(arguments)}\n{done.stderr}{done.stdout}")
    return done.stdout


def node(*arguments: str) -> None:
    subprocess.run([Path(__file__).with_name("node"), *arguments], check=True)


def allow_expansion(allowed: bool) -> None:
    """Of the volumes of the tests' own node."""
    run("kubectl", "patch", "storageclass/folders", f"--patch={json.dumps({'allowVolumeExpansion': allowed})}")


def until(probe: Callable[[], T], holds: Callable[[T], Any] = bool) -> T:
    """Calls `probe` until `holds` accepts its result, and returns that."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds(result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"after {PATIENCE_SECONDS} s it is still {result!r}")
        time.sleep(POLL_SECONDS)
    return result


def resource(kind: str, name: str, **spec: Any) -> Json:
    return {"apiVersion": "moorline.dev/v1", "kind": kind, "metadata": {"name": name}} | (
        {"spec": spec} if spec else {}
    )


def profile(name: str = "app", **spec: Any) -> Json:
    """A ClientProfile that may use every queue and topic in its namespace."""
    everything = ["queue://>", "topic://>"]
    return resource("ClientProfile", name, **{"publish": everything, "consume": everything, **spec})


def secret(name: str, **entries: str) -> Json:
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": entries}


def ready_condition(found: Json) -> Json:
    """Empty unless the operator has seen this generation."""
    status = found["status"]
    if status["observedGeneration"] != found["metadata"]["generation"]:
        return {}
    return dict(next(condition for condition in status["conditions"] if condition["type"] == "Ready"))


class Namespace:
    """Objects are named as kubectl names them, such as `queue/orders`."""

    def __init__(self, suffix: str):
        self.suffix = suffix
        self.name = NAMESPACE_PREFIX + suffix
        self._sessions = ExitStack()

    def create(self) -> "Namespace":
        """The API server then refuses any pod that breaks the restricted level."""
        metadata = {"name": self.name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        self.kubectl("create", "-f-", stdin=json.dumps({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
        return self

    def disconnect(self) -> None:
        self._sessions.close()

    def kubectl(self, *arguments: str, stdin: str = "") -> str:
        return run("kubectl", f"--namespace={self.name}", *arguments, stdin=stdin)

    def apply(self, *manifests: Json) -> None:
        self.kubectl("apply", "-f-", stdin="".join(f"---\n{json.dumps(manifest)}\n" for manifest in manifests))

    def declare(self, *manifests: Json) -> None:
        """Applies Moorline's resources, and waits until they are Ready."""
        self.apply(*manifests)
        self.await_ready(*(f"{manifest['kind']}/{manifest['metadata']['name']}" for manifest in manifests))

    def await_ready(self, *names: str) -> None:
        self.kubectl("wait", "--for=condition=Ready", f"--timeout={PATIENCE_SECONDS}s", *names)

    def await_not_ready(self, name: str, reason: str, saying: str = "") -> None:
        def holds(ready: Json) -> bool:
            return (ready.get("status"), ready.get("reason")) == ("False", reason) and saying in ready["message"]

        until(lambda: ready_condition(self.get(name)), holds)

    def await_live(self, name: str, **expected: Any) -> Json:
        return until(
            lambda: dict(self.get(name)["status"].get("live", {})), lambda live: expected.items() <= live.items()
        )

    def get(self, name: str) -> Json:
        """Empty if there is no such object."""
        found: Json = json.loads(self.kubectl("get", name, "--ignore-not-found", "--output=json") or "{}")
        return found

    def patch(self, name: str, **spec: Any) -> None:
        self.kubectl("patch", name, "--type=merge", f"--patch={json.dumps({'spec': spec})}")

    def secret(self, name: str) -> dict[str, str]:
        return {key: base64.b64decode(value).decode() for key, value in self.get(f"secret/{name}")["data"].items()}

    def metrics(self, target: str, port: str, token: str = "") -> Metrics:
        with closing(HTTPConnection(*self.forward(target, port), timeout=PATIENCE_SECONDS)) as connection:
            connection.request("GET", "/metrics", headers={"Authorization": f"Bearer {token}"} if token else {})
            return Metrics(connection.getresponse().read().decode())

    def forward(self, target: str, port: int | str, namespace: str | None = None) -> tuple[str, int]:
        """A loopback address that leads to the port, until `disconnect`."""
        arguments = ["port-forward", f"--namespace={namespace or self.name}", "--address=127.0.0.1", target, f":{port}"]
        process = self._sessions.enter_context(
            subprocess.Popen(command("kubectl", *arguments), stdout=subprocess.PIPE, text=True)
        )
        self._sessions.callback(process.kill)
        assert process.stdout
        announced = re.search(r"127\.0\.0\.1:(\d+)", process.stdout.readline())
        if not announced:
            raise CommandFailed(f"kubectl could not forward to {target}")
        return "127.0.0.1", int(announced[1])

    def binding(self, profile_name: str = "app") -> dict[str, str]:
        return self.secret(self.get(f"clientprofile/{profile_name}")["status"]["binding"]["name"])

    def connect(self, binding: dict[str, str] | None = None, address: tuple[str, int] | None = None) -> Connection:
        """Logs in with nothing but a profile's Secret, by default that of `app` and through a forward."""
        binding = binding or self.binding()
        service, namespace, _ = binding["host"].split(".")
        address = address or self.forward(f"service/{service}", binding["port"], namespace)
        tls = ssl.create_default_context(cadata=binding["ca.crt"])
        connection = Connection(address, binding["username"], binding["password"], tls=tls, hostname=binding["host"])
        self._sessions.callback(connection.drop)
        return connection.open()


def may(namespace: Namespace, account: str, verb: str, **what: str) -> bool:
    """Whether the service account `account`, as NAMESPACE:NAME, may do this in `namespace`."""
    attributes = {"namespace": namespace.name, "verb": verb, **what}
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SubjectAccessReview",
        "spec": {"user": f"system:serviceaccount:{account}", "resourceAttributes": attributes},
    }
    return bool(json.loads(namespace.kubectl("create", "-f-", "-ojson", stdin=json.dumps(review)))["status"]["allowed"])
