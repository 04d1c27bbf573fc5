"""`moorline validate`, and manifests as people save them."""

import json
import subprocess

import pytest

from support.broker import binary
from support.manifest_commands import export, moorline
from support.manifests import profile, queue, to_yaml, topic

HEAD = "apiVersion: moorline.dev/v1\nkind: Queue\nmetadata:\n  name: orders\nspec:\n"
CLEAN = f"""{HEAD}  address: café
  subscriptions:
    - topic: orders/>
      selector: >-
        region = 'EU'
        AND size > 1
---
apiVersion: moorline.dev/v1
kind: Topic
metadata:
  name: news
"""
ITEMS = [
    queue("orders", address="café", subscriptions=[{"topic": "orders/>", "selector": "region = 'EU' AND size > 1"}]),
    topic("news"),
]
FROM_KUBECTL = """apiVersion: v1
items:
- apiVersion: moorline.dev/v1
  kind: Queue
  metadata:
    annotations:
      kubectl.kubernetes.io/last-applied-configuration: |
        {"apiVersion":"moorline.dev/v1","kind":"Queue","metadata":{"annotations":{},"name":"orders"}}
    creationTimestamp: "2026-01-01T00:00:00Z"
    generation: 1
    name: orders
    namespace: default
    resourceVersion: "512"
    uid: 0b0e6c1e-3f5d-4f0a-9a57-6f1f2a0c9d11
  spec:
    address: café
    subscriptions:
    - selector: region = 'EU' AND
        size > 1
      topic: orders/>
  status:
    conditions:
    - {status: "True", type: Ready}
    observedGeneration: 1
- apiVersion: moorline.dev/v1
  kind: Topic
  metadata: {name: news, namespace: default}
  spec: {}
kind: List
metadata:
  resourceVersion: ""
"""
SECRET_NAME = "spec.authentication.passwordSecretRef.name"
OTHER_KINDS = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: orders}\nspec: {replicas: 2}\n"
ANCHORED = CLEAN.replace("  name: orders\n", "  name: &name orders\n  labels: {<<: {app: *name}}\n")
FORMS = {
    "crlf.yaml": CLEAN.replace("\n", "\r\n").encode(),
    "mark.yaml": CLEAN.encode("utf-8-sig"),
    "utf16.yaml": CLEAN.encode("utf-16"),
    "short.yml": CLEAN.encode(),
    "list.json": json.dumps({"apiVersion": "v1", "kind": "List", "items": ITEMS}, indent="\t").encode(),
    "stream.json": "\n".join(json.dumps(item, indent=2) for item in ITEMS).encode(),
    "empty-documents.yaml": f"---\n---\n{CLEAN}---\n\n---\n".encode(),
    "comments.yaml": ("# Ours.\n" + CLEAN.replace("spec:", "spec: # why\n# more")).encode(),
    "anchors.yaml": ANCHORED.encode(),
    "others.yaml": f"{OTHER_KINDS}---\n{CLEAN}---\n{OTHER_KINDS}".encode(),
    "kubectl.yaml": FROM_KUBECTL.encode(),
}


def errors(*arguments, stdin=""):
    report = json.loads(moorline("validate", "-o", "json", *arguments, stdin=stdin, status=1).stdout)
    assert not report["valid"]
    return [(error["file"].rpartition("/")[2], error["line"], error["field"]) for error in report["errors"]]


@pytest.fixture(scope="module")
def clean_export(module_broker):
    module_broker.apply(CLEAN)
    return [item for item in json.loads(export(module_broker, "-ojson").stdout)["items"] if "edit" not in str(item)]


@pytest.mark.parametrize("form", FORMS)
def test_a_file_means_the_same_however_it_was_saved(make_broker, clean_export, form):
    broker = make_broker()
    (broker.manifest_dir / form).write_bytes(FORMS[form])
    assert moorline("validate", broker.manifest_dir).stdout == "2 resources, no errors\n"
    assert [item["metadata"]["name"] for item in clean_export] == ["orders", "news"]
    assert json.loads(export(broker.start(), "-ojson").stdout)["items"] == clean_export


def test_a_mounted_config_map_is_followed_through_its_links(make_broker):
    broker = make_broker()
    folder = broker.manifest_dir

    def mount(version, text):
        (folder / version).mkdir()
        (folder / version / "topology.yaml").write_text(text)
        (folder / "..data_tmp").symlink_to(version)
        (folder / "..data_tmp").replace(folder / "..data")

    mount("..2026_01", CLEAN)
    (folder / "topology.yaml").symlink_to("..data/topology.yaml")
    assert broker.start().resource_names() == ["orders", "news"]
    mount("..2026_02", to_yaml([queue("other")]))
    broker.queue("other", declared=True)
    assert broker.resource_names() == ["other"]


def test_every_error_has_its_file_line_and_field(tmp_path):
    (tmp_path / "a.yaml").write_text(HEAD + "  acessType: Exclusive\n  messageTTL: 7d\n  limits: {maxBytes: lots}\n")
    (tmp_path / "b.yaml").write_text("kind: [\n")
    (tmp_path / "c.yaml").write_text(to_yaml([queue("one", address="x")]))
    piped = "apiVersion: moorline.dev/v1\nkind: Topic\nmetadata: {name: x}\nspec:\n  address: x\n"
    assert errors(tmp_path, "-", tmp_path / "missing", stdin=piped) == [
        ("missing", None, None),
        ("a.yaml", 6, "spec.acessType"),
        ("a.yaml", 7, "spec.messageTTL"),
        ("a.yaml", 8, "spec.limits.maxBytes"),
        ("b.yaml", 1, None),
        ("-", 5, "spec.address"),
    ]
    first = moorline("validate", tmp_path / "a.yaml", status=1).stdout.splitlines()[0]
    assert first == f"{tmp_path}/a.yaml:6: spec.acessType: unknown field; did you mean accessType?"


def test_a_folder_without_resources_does_not_pass(tmp_path):
    (tmp_path / "others.yaml").write_text(OTHER_KINDS)
    assert "none of Moorline's resources" in moorline("validate", tmp_path, status=3).stderr


def test_a_dead_letter_queue_that_is_not_declared_is_pointed_out():
    source = queue("orders", deadLetter={"queue": "dead"})
    assert 'go to "dead"' in moorline("validate", "-", stdin=to_yaml([source])).stderr
    assert moorline("validate", "-", stdin=to_yaml([source, queue("dead")])).stderr == ""


def test_no_error_is_left_out_of_many():
    assert len(errors("-", stdin=to_yaml(queue(f"q{n}", colour="red") for n in range(150)))) == 150


def test_a_pipe_can_be_named(tmp_path):
    script = '"$0" validate <(cat "$1")'
    (tmp_path / "a.yaml").write_text(CLEAN)
    assert subprocess.check_output(["bash", "-c", script, binary(), tmp_path / "a.yaml"]) == b"2 resources, no errors\n"


def test_a_brokers_fields_are_checked_too():
    head = "apiVersion: moorline.dev/v1\nkind: Broker\nmetadata: {name: main}\nspec:\n"
    good = "  podLabels: {a: b}\n  resources: {limits: {cpu: 500m}}\n  quotas: {namespaces: {a: {maxBytes: 1Gi}}}\n"
    assert moorline("validate", "-", stdin=head + good).stdout == "1 resource, no errors\n"
    assert errors("-", stdin=head + good + "  replica: 3\n  storage: {size: 1GB}\n") == [
        ("-", 8, "spec.replica"),
        ("-", 9, "spec.storage.size"),
    ]


@pytest.mark.parametrize(
    ("kind", "name", "spec", "field"),
    [
        ("Broker", "1st", {}, "metadata.name"),
        ("Broker", "a", {"tls": {"secretName": "b", "hosts": ["c"]}}, "spec.tls.hosts"),
        ("Broker", "a", {"tls": {"hosts": ["https://c"]}}, "spec.tls.hosts[0]"),
        ("Broker", "a", {"allowedNamespaces": ["*", "Shop"]}, "spec.allowedNamespaces[1]"),
        ("Broker", "a", {"quotas": {"default": {"maxBytes": "1GB"}}}, "spec.quotas.default.maxBytes"),
        ("Broker", "a", {"quotas": {"default": {"maxBytes": 0}}}, "spec.quotas.default.maxBytes"),
        ("ClientProfile", "a", {"authentication": {"passwordSecretRef": {"name": "b/c"}}}, SECRET_NAME),
    ],
)
def test_what_the_api_server_would_refuse_is_refused(kind, name, spec, field):
    manifest = {"apiVersion": "moorline.dev/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
    assert errors("--kubernetes", "-", stdin=json.dumps(manifest)) == [("-", 1, field)]


def test_manifests_for_a_cluster_need_no_secrets_and_may_serve_several_brokers():
    given, _secret = profile("given")
    generated = {**given, "metadata": {"name": "generated"}, "spec": {}}
    twins = [queue("a", address="x"), queue("b", address="x", brokerRef={"name": "second"})]
    text = to_yaml([given, generated, *twins])
    assert len(errors("-", stdin=text)) == 3
    assert moorline("validate", "--kubernetes", "-", stdin=text).stdout == "4 resources, no errors\n"
    clash = to_yaml([twins[0], queue("c", address="x")])
    assert [field for _, _, field in errors("--kubernetes", "-", stdin=clash)] == ["spec.address"]
