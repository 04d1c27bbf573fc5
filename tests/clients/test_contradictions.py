"""Settings that cannot work, from a file and at the admin API. The Kubernetes tests apply the same."""

import subprocess

import pytest

from support.contradictions import CONTRADICTIONS
from support.manifests import queue
from support.waiting import PATIENCE_SECONDS


def declare(broker, spec):
    resource = {"namespace": "default", "name": "a", "spec": spec}
    return broker.http("POST", "/api/v1/resources", {"apply": [resource]}).json()["refused"]


def test_a_file_is_refused_with_each_field_and_remedy(make_broker):
    broker = make_broker()
    for number, case in enumerate(CONTRADICTIONS):
        broker.write(queue("a") | {"kind": case.kind, "spec": case.spec}, file=f"case-{number}.yaml")
    ended = subprocess.run(broker.command(), capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert ended.returncode == 1
    for number, case in enumerate(CONTRADICTIONS):
        (line,) = [line for line in ended.stderr.splitlines() if f"case-{number}.yaml:" in line]
        assert f"{case.field}: {case.saying}" in line


@pytest.mark.parametrize("case", CONTRADICTIONS, ids=str)
def test_the_admin_api_refuses_with_the_field_and_remedy(broker, case):
    (refusal,) = declare(broker, case.model)
    assert refusal["reason"] == "Invalid"
    assert refusal["message"].startswith(f"{case.field}: {case.saying}")


def test_a_queue_keeps_its_shard(start_broker):
    broker = start_broker()
    assert declare(broker, {"queue": {"address": "a"}}) == []
    assert declare(broker, {"queue": {"address": "a", "policy": {"shard": 0}}}) == []
    (refusal,) = declare(broker, {"queue": {"address": "a", "policy": {"shard": 1}}})
    assert refusal["message"].startswith("spec.shard: shard is immutable")
