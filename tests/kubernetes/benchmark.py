"""What tests/benchmark-operator runs beside its node. The one argument scales the counts."""

import json
import re
import statistics
import sys
import time
from contextlib import suppress
from pathlib import Path

from api_server import ApiServer, QueueWatch
from cluster import Namespace, node, profile, resource, secret, until
from observe import can_log_in
from release import Release

SAMPLES = 15
IDLE_SECONDS = 12
BUSY_SECONDS = 10
OPERATOR = "app.kubernetes.io/component=operator"


def row(what: str, target: str, measured: str) -> None:
    print(f"| {what} | {target} | {measured} |", flush=True)


class Benchmark:
    def __init__(self) -> None:
        self.release = Release()
        self.system = self.release.namespace.create()
        self.shop, self.others = Namespace("shop").create(), Namespace("others").create()
        self.release.helm("install")
        self.api = ApiServer()
        self.queues = QueueWatch(self.api, self.shop.name)
        self.count = 0

    def one_at_a_time(self, what: str) -> None:
        samples_ms = []
        for _ in range(SAMPLES):
            self.count += 1
            start = time.monotonic()
            self.api.create(self.shop.name, resource("Queue", f"single-{self.count}"))
            samples_ms.append((self.queues.await_count(self.count) - start) * 1000)
        row(what, "500 ms", f"median {statistics.median(samples_ms):.0f} ms, worst {max(samples_ms):.0f} ms")

    def new_password(self) -> None:
        self.shop.apply(secret("login", password="first"))
        self.shop.declare(profile(authentication={"passwordSecretRef": {"name": "login"}}))
        binding, start = self.shop.binding() | {"password": "second"}, time.monotonic()
        self.shop.apply(secret("login", password="second"))
        until(lambda: can_log_in(self.shop, binding))
        row("A changed password works", "5 s", f"{time.monotonic() - start:.1f} s")

    def unrelated_secrets(self, count: int) -> None:
        before = self.operator_mib("VmRSS")
        self.api.create_all(self.others.name, [secret(f"other-{n}", data="x" * 1000) for n in range(count)])
        watched = self.operator_mib("VmRSS") - before
        self.system.kubectl("delete", "pods", f"--selector={OPERATOR}")
        self.shop.declare(resource("Topic", "after-the-restart"))
        listed = self.operator_mib("VmHWM") - before
        row(f"{count:,} unrelated Secrets add", "10 MiB", f"{watched:.1f} MiB; {listed:.1f} MiB after a restart")

    def frozen_broker(self) -> None:
        """A broker that hangs takes the longest to notice."""
        pods, start = self.release.broker.pod_uids().values(), time.monotonic()
        node("signal-pods", "STOP", *pods)
        row("Ready drops after the broker hangs", "15 s", f"{self.queues.await_count(0) - start:.1f} s")
        node("signal-pods", "CONT", *pods)
        self.release.broker.await_settled()
        self.queues.await_count(self.count)

    def all_at_once(self, count: int) -> None:
        """One in ten subscribes to the topic `busy`."""
        subscribed = {"subscriptions": [{"topic": "busy"}]}
        manifests = [resource("Queue", f"bulk-{n}", **({} if n % 10 else subscribed)) for n in range(count)]
        self.count, start = self.count + count, time.monotonic()
        self.api.create_all(self.shop.name, manifests)
        created = time.monotonic()
        waited = self.queues.await_count(self.count) - created
        measured = f"{waited:.1f} s; creating them took {created - start:.0f} s"
        row(f"{count:,} Queues are Ready after the last is created", "60 s", measured)

    def beside_a_dead_broker(self, count: int) -> None:
        self.others.apply(resource("Broker", "dead", replicas=1, image="localhost/missing:1", imagePullPolicy="Never"))
        manifests = [resource("Queue", f"dead-{n}", brokerRef={"name": "dead"}) for n in range(count)]
        self.api.create_all(self.others.name, manifests)
        # Each of their statuses now has to be written again.
        self.others.kubectl("delete", "broker/dead", "--wait=false")
        self.one_at_a_time(f"One new Queue, while {count:,} on a dead Broker are rewritten")
        reasons = ["get", "queues", "--output=jsonpath={.items[*].status.conditions[?(@.type=='Ready')].reason}"]
        until(lambda: self.others.kubectl(*reasons).split() == ["BrokerNotFound"] * count)

    def idle_then_busy(self) -> None:
        until(lambda: len(self.queues.reported) == self.count)
        before = self.api.writes()
        time.sleep(IDLE_SECONDS)
        row(f"Writes in {IDLE_SECONDS} idle seconds", "0", str(self.api.writes() - before))
        sender = self.shop.connect().sender("topic://busy")
        before, start = self.api.writes(), time.monotonic()
        while time.monotonic() < start + BUSY_SECONDS:
            sender.send("tick")
            time.sleep(0.2)
        rate = (self.api.writes() - before) / (time.monotonic() - start)
        row("Writes a second, with one Queue in ten busy", "20", f"{rate:.1f}")

    def operator_mib(self, figure: str) -> float:
        """Its process is known by the pod's UID in the name of its cgroup."""
        (pod,) = json.loads(self.system.kubectl("get", "pods", f"--selector={OPERATOR}", "--output=json"))["items"]
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                status = (process / "status").read_text()
                if status.startswith("Name:\tmoorline") and pod["metadata"]["uid"] in (process / "cgroup").read_text():
                    return int(re.findall(rf"{figure}:\s+(\d+) kB", status)[0]) / 1024
        raise AssertionError("the operator is not running")


def main(scale: float) -> None:
    benchmark = Benchmark()
    print("| What | At most | Measured |\n|---|---|---|")
    try:
        benchmark.new_password()
        benchmark.one_at_a_time("One new Queue is Ready")
        benchmark.frozen_broker()
        benchmark.unrelated_secrets(round(8000 * scale))
        benchmark.all_at_once(round(5000 * scale))
        benchmark.one_at_a_time("One new Queue beside those")
        benchmark.beside_a_dead_broker(round(1000 * scale))
        benchmark.idle_then_busy()
        row("The operator's peak memory", "100 MiB", f"{benchmark.operator_mib('VmHWM'):.0f} MiB")
    finally:
        benchmark.shop.disconnect()


if __name__ == "__main__":
    main(float(sys.argv[1]))
