"""One broker and one operator with something to report, and the chart with all of its monitoring turned on."""

import json
import re
import urllib.request

import pytest
import yaml
from operator_rig import entries, running_operator

from support.broker import Broker
from support.manifests import queue, topic
from support.metrics import Metrics
from support.reading import declare
from support.tooling import EVERYTHING, ROOT, template
from support.waiting import PATIENCE_SECONDS, eventually

ODD_NAMES = ['odd "name" \\ {},', "é 名"]
ODD_LINKS = ["two\nlines", "\x1b[31m\r", "\\u{1b}[31m\\u{d}"]


def with_status(manifest, ready, generation=1):
    condition = {"type": "Ready", "status": ready, "reason": "R", "message": ""}
    condition["lastTransitionTime"] = "2020-01-01T00:00:00Z"
    manifest["metadata"] |= {"uid": manifest["metadata"]["name"], "generation": generation, "resourceVersion": "1"}
    return manifest | {"status": {"observedGeneration": 1, "conditions": [condition]}}


OBJECTS = {
    "queues": [
        with_status(queue("ready", "shop"), "True"),
        with_status(queue("edited", "shop"), "True", generation=2),
        with_status(queue("failing", "shop"), "False"),
    ],
    "topics": [with_status(topic("news", "shop"), "True")],
}


class Operator:
    def __init__(self, log):
        self.log = log
        self.address = eventually(
            lambda: next((it["address"] for it in entries(log) if "address" in it), None), "a port"
        )

    def get(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{self.address}{path}", timeout=PATIENCE_SECONDS) as answer:
            return answer.read().decode()

    def scrape(self):
        return Metrics(self.get("/metrics"))


@pytest.fixture(scope="session")
def operator(tmp_path_factory):
    with running_operator(tmp_path_factory.mktemp("operator"), OBJECTS) as log:
        operator = Operator(log)
        eventually(lambda: operator.scrape().value("moorline_operator_pass_duration_seconds_count"), "a pass")
        yield operator


@pytest.fixture
def standby(tmp_path):
    with running_operator(tmp_path, OBJECTS, holder="another") as log:
        yield Operator(log)


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """The KEDA example's queue has 7 messages ready and 3 unacknowledged."""
    broker = Broker(tmp_path_factory.mktemp("broker"), args=[ROOT / "examples" / "keda"]).start()
    client = broker.connect()
    for name in ODD_NAMES:
        client.send(name, "hello")
    for name in ODD_LINKS:
        client.receiver("dsub://news", name=name)
    client.send(declare(client, "events", max_age="1h"), "hello")
    rewind = f"/api/v1/queues/{broker.queue('events')['id']}/rewind"
    for name in ODD_NAMES + ODD_LINKS:
        assert broker.http("POST", rewind, {"name": name, "to": "first", "create": True}).status == 200
    client.send("thumbnails", *range(10))
    receiver = client.receiver("thumbnails")
    receiver.flow(3)
    held = [receiver.receive() for _ in range(3)]
    broker.queue("thumbnails", unacknowledged=len(held))
    yield broker
    broker.dispose()


@pytest.fixture(scope="session")
def rendered():
    """By kind and name."""
    return {(it["kind"], it["metadata"]["name"]): it for it in yaml.safe_load_all(template(*EVERYTHING)) if it}


@pytest.fixture(scope="session")
def rules(rendered):
    return rendered["PrometheusRule", "moorline"]["spec"]


@pytest.fixture(scope="session")
def dashboard(rendered):
    return json.loads(rendered["ConfigMap", "moorline-dashboard"]["data"]["moorline.json"])


@pytest.fixture(scope="session")
def dashboard_queries(dashboard):
    """As Grafana sends them with All chosen."""
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", [])]
    values = {f"${it['name']}": it.get("allValue") for it in dashboard["templating"]["list"]}
    values["$__rate_interval"] = "1m"
    return [re.sub(r"\$\w+", lambda variable: values[variable[0]], query) for query in queries]


@pytest.fixture(scope="session")
def keda_query():
    (trigger,) = yaml.safe_load((ROOT / "examples" / "keda" / "scaled-object.yaml").read_text())["spec"]["triggers"]
    return trigger["metadata"]["query"]
