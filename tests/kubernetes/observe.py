"""What a user can see of a resource: its conditions, its Events, and what the admin API says."""

import json
import ssl
import urllib.request
from typing import Any

from cluster import PATIENCE_SECONDS, Json, Namespace, until

from support.client import Connection, ConnectionEnded
from support.links import Detached, Refused

PAUSE = "moorline.dev/pause-reconcile"


def conditions(found: Json) -> dict[str, Json]:
    """By type. Empty unless the operator has seen this generation."""
    current = found["status"]["observedGeneration"] == found["metadata"]["generation"]
    return {condition["type"]: condition for condition in found["status"]["conditions"]} if current else {}


def await_conditions(namespace: Namespace, name: str, **expected: str) -> dict[str, Json]:
    """Waits until these are all of its conditions."""
    return until(
        lambda: conditions(namespace.get(name)),
        lambda found: {kind: condition["status"] for kind, condition in found.items()} == expected,
    )


def warnings(namespace: Namespace, name: str, reason: str) -> list[str]:
    selector = f"involvedObject.uid={namespace.get(name)['metadata']['uid']},type=Warning,reason={reason}"
    found = json.loads(namespace.kubectl("get", "events", f"--field-selector={selector}", "--output=json"))
    return [event["message"] for event in found["items"]]


def await_warning(namespace: Namespace, name: str, reason: str, saying: str = "") -> None:
    until(lambda: warnings(namespace, name, reason), lambda messages: any(saying in it for it in messages))


def is_refused(client: Connection, address: str) -> bool:
    try:
        client.sender(address).close()
    except Refused:
        return True
    except Detached as detached:
        # The queue went between the attach and the detach. This attach was taken, and the next one tells.
        if detached.condition != "amqp:resource-deleted":
            raise
    return False


def can_log_in(namespace: Namespace, binding: dict[str, str]) -> bool:
    try:
        namespace.connect(binding)
    except ConnectionEnded:
        return False
    return True


class AdminApi:
    """Of a Broker in `home` that has the operator's certificate, over TLS and through a port-forward."""

    def __init__(self, home: Namespace, broker: str = "moorline"):
        self._token = home.secret(f"{broker}-admin")["token"]
        self._tls = ssl.create_default_context(cadata=home.secret(f"{broker}-serving-cert")["ca.crt"])
        self._url = "https://{}:{}/api/v1".format(*home.forward(f"service/{broker}-headless", 8671))

    def call(self, method: str, path: str, body: Json | None = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            self._url + path, data, {"Authorization": f"Bearer {self._token}"}, method=method
        )
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self._tls)
        )
        with opener.open(request, timeout=PATIENCE_SECONDS) as answer:
            return json.loads(answer.read() or "null")

    def queues(self, namespace: Namespace) -> dict[str, Json]:
        return {it["name"]: it for it in self.call("GET", "/queues") if it["namespace"] == namespace.name}
