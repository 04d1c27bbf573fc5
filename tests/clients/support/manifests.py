"""Resources as data. Keyword arguments are the fields of `spec`."""

import json
from collections.abc import Iterable
from typing import Any

Manifest = dict[str, Any]

PASSWORD = "correct horse"
ANYTHING = ["queue://>", "topic://>", "#P2P/>"]
CREATE_ALL = {"queues": True, "topicEndpoints": True, "topics": True, "temporary": True}


def _resource(kind: str, name: str, namespace: str | None, spec: dict[str, Any]) -> Manifest:
    return {"apiVersion": "moorline.dev/v1", "kind": kind, "metadata": _metadata(name, namespace), "spec": spec}


def _metadata(name: str, namespace: str | None) -> dict[str, str]:
    return {"name": name} | ({"namespace": namespace} if namespace else {})


def queue(name: str, namespace: str | None = None, **spec: Any) -> Manifest:
    return _resource("Queue", name, namespace, spec)


def stream(name: str, namespace: str | None = None, **spec: Any) -> Manifest:
    return _resource("Stream", name, namespace, spec)


def topic(name: str, namespace: str | None = None, **spec: Any) -> Manifest:
    return _resource("Topic", name, namespace, spec)


def endpoint(name: str, namespace: str | None = None, **spec: Any) -> Manifest:
    return _resource("TopicEndpoint", name, namespace, spec)


def profile(name: str, namespace: str | None = None, password: str | None = PASSWORD, **spec: Any) -> list[Manifest]:
    """A ClientProfile and the Secret with its password. With no password it is the anonymous profile."""
    if password is None:
        return [_resource("ClientProfile", name, namespace, {"authentication": {"anonymous": True}, **spec})]
    metadata = _metadata(f"{name}-password", namespace)
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"password": password}}
    authentication = {"passwordSecretRef": {"name": metadata["name"], "key": "password"}} | spec.pop(
        "authentication", {}
    )
    return [_resource("ClientProfile", name, namespace, {"authentication": authentication, **spec}), secret]


def token_profile(name: str, namespace: str | None, claims: dict[str, str], **spec: Any) -> Manifest:
    """A ClientProfile that has no password, and takes the tokens of the issuer `corp`."""
    return _resource(
        "ClientProfile", name, namespace, {"authentication": {"oidc": {"issuer": "corp", "claims": claims}}, **spec}
    )


def to_yaml(manifests: Iterable[Manifest | str]) -> str:
    """One document for each manifest. Text passes through, and JSON is YAML."""
    return "\n---\n".join(m if isinstance(m, str) else json.dumps(m, indent=2) for m in manifests) + "\n"
