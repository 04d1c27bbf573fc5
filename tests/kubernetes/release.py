"""The chart, installed under the name `moorline`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from brokers import Broker
from cluster import CHART, Namespace, run, until


class Release:
    def __init__(self) -> None:
        self.namespace = Namespace("system")
        self.broker = Broker(self.namespace, "moorline")

    def helm(self, action: str, *options: str, program: str = "helm") -> None:
        """Installs or upgrades, and waits."""
        if image := os.environ.get("MOORLINE_IMAGE"):
            repository, tag = image.rsplit(":", 1)
            options += (f"--set-string=image.repository={repository},image.tag={tag}",)
        run(program, action, "moorline", str(CHART), f"--namespace={self.namespace.name}", "--wait", *options)

    def uninstall(self) -> None:
        run("helm", "uninstall", "moorline", f"--namespace={self.namespace.name}", "--ignore-not-found", "--wait")
        self.await_no_pods("app.kubernetes.io/name=moorline")

    def is_serving(self) -> bool:
        """Looks once, and does not wait."""
        conditions = [it for pod in self.broker.pods() for it in pod["status"].get("conditions", [])]
        return [it["status"] for it in conditions if it["type"] == "Ready"] == ["True"] * 3 and self.broker.is_settled()

    @contextmanager
    def operator_stopped(self) -> Iterator[None]:
        self.namespace.kubectl("scale", "deployment/moorline-operator", "--replicas=0")
        try:
            self.await_no_pods("app.kubernetes.io/component=operator")
            yield
        finally:
            self.namespace.kubectl("scale", "deployment/moorline-operator", "--replicas=1")

    def await_no_pods(self, selector: str) -> None:
        until(
            lambda: self.namespace.kubectl("get", "pods", f"--selector={selector}", "--output=name"), lambda it: not it
        )
