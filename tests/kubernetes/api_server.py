"""The tests' own API server, without kubectl's start-up time: for the benchmark."""

import http.client
import json
import re
import ssl
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from cluster import PATIENCE_SECONDS, Json, ready_condition, run

WRITERS = 8
# All that the operator and the brokers write, less the operator's Lease.
WRITTEN = (
    "brokers|queues|streams|topics|topicendpoints|clientprofiles|secrets|services|statefulsets|rolebindings|events"
)


class ApiServer:
    def __init__(self) -> None:
        config = json.loads(run("kubectl", "config", "view", "--output=json"))
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        self._address = urlsplit(cluster["server"]).netloc
        self._tls = ssl.create_default_context(cafile=cluster["certificate-authority"])
        self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self._tls.load_cert_chain(user["client-certificate"], user["client-key"])
        self._local = threading.local()

    def connect(self) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection(self._address, context=self._tls)

    def create(self, namespace: str, manifest: Json) -> None:
        if not hasattr(self._local, "connection"):
            self._local.connection = self.connect()
        group = "api/v1" if manifest["apiVersion"] == "v1" else f"apis/{manifest['apiVersion']}"
        path = f"/{group}/namespaces/{namespace}/{manifest['kind'].lower()}s"
        self._local.connection.request("POST", path, json.dumps(manifest), {"Content-Type": "application/json"})
        answer = self._local.connection.getresponse()
        body = answer.read()
        assert answer.status == 201, body

    def create_all(self, namespace: str, manifests: Sequence[Json]) -> None:
        with ThreadPoolExecutor(WRITERS) as pool:
            list(pool.map(lambda manifest: self.create(namespace, manifest), manifests))

    def writes(self) -> int:
        """How many it has been asked for since it started."""
        pattern = (
            rf'^apiserver_request_total{{.*resource="(?:{WRITTEN})".*verb="(?:APPLY|PATCH|POST|PUT|DELETE)".* (\S+)$'
        )
        counts = re.findall(pattern, run("kubectl", "get", "--raw=/metrics"), re.MULTILINE)
        assert counts, "the API server's metrics have changed"
        return int(sum(map(float, counts)))


class QueueWatch:
    """Follows one namespace's Queues. `ready` says since when each has been Ready."""

    def __init__(self, api: ApiServer, namespace: str):
        self.ready: dict[str, float] = {}
        self.reported: set[str] = set()
        self._changed = threading.Condition()
        threading.Thread(target=self._follow, args=(api, namespace), daemon=True).start()

    def await_count(self, count: int) -> float:
        """Waits until exactly this many are Ready, and returns the time."""
        with self._changed:
            reached = self._changed.wait_for(lambda: len(self.ready) == count, 2 * PATIENCE_SECONDS)
        assert reached, f"{len(self.ready)} Queues are Ready, not {count}"
        return time.monotonic()

    def _follow(self, api: ApiServer, namespace: str) -> None:
        # The API server drops a watcher that falls behind, and a new watch starts with all that there is.
        while True:
            connection = api.connect()
            connection.request(
                "GET", f"/apis/moorline.dev/v1/namespaces/{namespace}/queues?watch=true&resourceVersion=0"
            )
            for event in map(json.loads, connection.getresponse()):
                if event["type"] != "ERROR":
                    self._note(event["object"])

    def _note(self, queue: Json) -> None:
        name = queue["metadata"]["name"]
        with self._changed:
            if ready_condition(queue).get("status") == "True":
                self.ready.setdefault(name, time.monotonic())
            else:
                self.ready.pop(name, None)
            if "live" in queue["status"]:
                self.reported.add(name)
            self._changed.notify_all()
