"""A real Prometheus scrapes the broker and the operator, labelled as the chart's ServiceMonitors say."""

import json
import re
import socket
import subprocess
import urllib.parse
import urllib.request

import pytest

from support.waiting import PATIENCE_SECONDS, eventually

# What Kubernetes' discovery would say of a pod.
DISCOVERED = {
    "namespace": "system",
    "pod": "moorline-0",
    "__meta_kubernetes_namespace": "system",
    "__meta_kubernetes_service_label_moorline_dev_broker": "moorline",
}


def scrape_config(monitor, address):
    (endpoint,) = monitor["spec"]["endpoints"]
    steps = [
        {re.sub("([A-Z])", r"_\1", key).lower(): value for key, value in it.items()} for it in endpoint["relabelings"]
    ]
    return {
        "job_name": monitor["metadata"]["name"],
        "honor_labels": endpoint.get("honorLabels", False),
        "relabel_configs": steps,
        "static_configs": [{"targets": [address], "labels": DISCOVERED}],
    }


@pytest.fixture(scope="module")
def ask(tmp_path_factory, rendered, broker, operator):
    folder = tmp_path_factory.mktemp("prometheus")
    targets = {"moorline-brokers": broker.listeners["http"], "moorline-operator": operator.address}
    jobs = [scrape_config(rendered["ServiceMonitor", name], address) for name, address in targets.items()]
    (folder / "prometheus.yml").write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": jobs}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(query):
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
        with opener.open(url, timeout=PATIENCE_SECONDS) as answer:
            return [(it["metric"], float(it["value"][1])) for it in json.load(answer)["data"]["result"]]

    def has_rates():
        assert process.poll() is None, "Prometheus has ended"
        try:
            return len(ask("sum_over_time(up[5m]) >= 2")) == len(targets)
        except OSError:
            return False

    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with subprocess.Popen(["prometheus", *flags], cwd=folder) as process:
        try:
            eventually(has_rates, "two scrapes of each", 4 * PATIENCE_SECONDS)
            yield ask
        finally:
            process.kill()


def test_keda_gets_ready_plus_unacknowledged(ask, keda_query):
    assert ask(keda_query) == [({}, 10)]


def test_series_have_the_labels_that_the_alerts_go_by(ask):
    ((queue, ready),) = ask('moorline_queue_messages_ready{queue="thumbnails"}')
    assert (queue["namespace"], queue["broker"], ready) == ("default", "system/moorline", 7)
    assert {(it["job"], it["namespace"]) for it, _ in ask("up")} == {
        ("moorline", "system"),
        ("moorline-operator", "system"),
    }


def test_every_panel_has_data(ask, dashboard_queries):
    # A lone broker has no replicas.
    (without_data,) = [query for query in dashboard_queries if not ask(query)]
    assert "moorline_replica_lag_entries" in without_data
