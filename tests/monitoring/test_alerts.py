"""The chart's alerts, through promtool's rule tests."""

import json
import re

import pytest

from support.tooling import ROOT, run

BROKER = {"namespace": "system", "broker": "system/moorline"}
POD, OTHER_POD = (BROKER | {"job": "moorline", "pod": f"moorline-{node}"} for node in (0, 1))
QUEUE = {"broker": "system/moorline", "namespace": "shop", "queue": "orders", "kind": "queue"}
LED, LED_BEFORE = POD | QUEUE, OTHER_POD | QUEUE
STREAM = {"broker": "system/moorline", "namespace": "shop", "stream": "events"}
TENANT = {"broker": "system/moorline", "namespace": "shop"}
OPERATOR = {"namespace": "system", "job": "moorline-operator"}
BACKED_UP = {"broker": "system/moorline"}
# A sample each minute, for 20 minutes.
ZERO, ONE, RISING, OLD = "0+0x20", "1+0x20", "0+60x20", "1000+60x20"
AGE, READY = "moorline_queue_oldest_message_age_seconds", "moorline_queue_messages_ready"
SHARE, MISSED = "moorline_stream_lag_retention_ratio", "moorline_stream_missed_messages"
DELAYED = "moorline_queue_messages_delayed"


def level(metric, labels, alerted, bad=ONE, good=ZERO):
    return alerted, [(metric, labels, bad)], [(metric, labels, good)]


def counter(metric, labels, alerted):
    return level(metric, labels, alerted, bad=RISING, good=ONE)


def alarm(reason, scope, alerted, calm):
    labels = POD | {"reason": reason, "scope": scope} | (TENANT if scope == "namespace" else {})
    return alerted, [("moorline_alarms", labels, ONE)], [("moorline_alarms", labels | calm, ONE)]


def quota_use(quota):
    pods = [pod | TENANT for pod in (POD, OTHER_POD)]
    used = [("moorline_namespace_bytes", pod, values) for pod, values in zip(pods, ["4+0x20", "5+0x20"], strict=True)]
    return used + [("moorline_quota_bytes", pod, quota) for pod in pods]


def commits(within_half_a_second):
    buckets = {"0.5": within_half_a_second, "1": RISING, "+Inf": RISING}
    return [("moorline_commit_duration_seconds_bucket", POD | {"le": le}, values) for le, values in buckets.items()]


# Each alert's labels, series for which it fires once, and series for which it stays silent.
CASES = {
    "MoorlinePodDown": level("up", POD, POD, bad=ZERO, good="1+0x17 0 0 0"),
    "MoorlineNoLeader": (
        BROKER,
        [("moorline_groups_leaderless", pod, ONE) for pod in (POD, OTHER_POD)],
        [("moorline_groups_leaderless", POD, ONE), ("moorline_groups_leaderless", OTHER_POD, ZERO)],
    ),
    "MoorlinePodCutOff": level("moorline_lease_held", POD, POD, bad=ZERO, good=ONE),
    "MoorlineReplicaBehind": level("moorline_groups_degraded", POD, BROKER, good="0+0x15 1+0x4"),
    "MoorlineDiskLow": level("moorline_disk_low", POD, BROKER),
    "MoorlineDiskFilling": (
        POD,
        [("moorline_disk_free_bytes", POD, ONE), ("moorline_disk_size_bytes", POD, "5+0x20")],
        [("moorline_disk_free_bytes", POD, ONE), ("moorline_disk_size_bytes", POD, "3+0x20")],
    ),
    "MoorlineCertificateExpiring": level(
        "moorline_certificate_expiry_timestamp_seconds", POD, BROKER, bad="600000+0x20", good="700000+0x20"
    ),
    "MoorlineQuotaNearlyFull": (TENANT, quota_use("10+0x20"), quota_use("12+0x20")),
    "MoorlineBackupFailing": level("moorline_backup_failing", OPERATOR | BACKED_UP, BACKED_UP),
    "MoorlineBackupOld": level(
        "moorline_backup_age_seconds", OPERATOR | BACKED_UP, BACKED_UP, bad="93600+60x20", good="86400+60x20"
    ),
    "MoorlineIssuerKeys": level("moorline_issuer_keys_failing", POD | {"issuer": "corp"}, BROKER | {"issuer": "corp"}),
    "MoorlineMemoryLow": level("moorline_memory_low", POD, POD),
    "MoorlineSlowCommits": (POD, commits(ZERO), commits(RISING)),
    "MoorlineQueueBacklog": (
        QUEUE,
        # The leader changes three minutes before the end, and for one both pods report.
        [
            *[(metric, LED_BEFORE, "1000+60x17 stale") for metric in (AGE, READY)],
            *[(metric, LED, "_x17 2020+60x3") for metric in (AGE, READY)],
        ],
        [
            *[(AGE, LED | {"queue": "scheduled"}, OLD), (READY, LED | {"queue": "scheduled"}, ZERO)],
            (DELAYED, LED | {"queue": "scheduled"}, ONE),
            *[(AGE, LED | {"queue": "busy"}, ONE), (READY, LED | {"queue": "busy"}, OLD)],
            *[(metric, LED | {"queue": "#DEAD_MSG_QUEUE"}, OLD) for metric in (AGE, READY)],
        ],
    ),
    "MoorlineDeadLetters": counter("moorline_queue_messages_dead_lettered_total", LED, QUEUE),
    "MoorlineDeadLettersUnattended": (
        {"broker": "system/moorline", "namespace": "shop", "queue": "#DEAD_MSG_QUEUE"},
        [(READY, LED | {"queue": "#DEAD_MSG_QUEUE"}, ZERO), (DELAYED, LED | {"queue": "#DEAD_MSG_QUEUE"}, ONE)],
        [
            (READY, LED, ONE),
            (DELAYED, LED, ONE),
            *((it, LED | {"queue": "#DEAD_MSG_QUEUE"}, ZERO) for it in (READY, DELAYED)),
        ],
    ),
    "MoorlineDeadLettersStuck": level("moorline_queue_dead_letters_waiting", LED, QUEUE),
    "MoorlineMessagesDiscarded": counter("moorline_queue_messages_discarded_total", LED, QUEUE),
    "MoorlineQueuesFull": counter("moorline_messages_overflowed_total", POD, BROKER),
    "MoorlineReaderFallingBehind": (
        STREAM,
        [(SHARE, POD | STREAM, "0.9+0x20"), (MISSED, POD | STREAM, ZERO)],
        [
            (SHARE, POD | STREAM, "0.7+0x20"),
            *[(metric, POD | STREAM | {"stream": "overtaken"}, ONE) for metric in (SHARE, MISSED)],
        ],
    ),
    "MoorlineReaderOvertaken": level(MISSED, POD | STREAM, STREAM),
    "MoorlineFilterLimits": counter("moorline_filter_limits_exceeded_total", POD, BROKER),
    "MoorlineBacklogUnlabelled": (
        BROKER,
        [("moorline_unlabelled_messages", POD | {"reason": "limit"}, ONE)],
        [("moorline_unlabelled_messages", POD | {"reason": "temporary"}, ONE)],
    ),
    "MoorlineCannotCatchUp": alarm("CannotCatchUp", "pod", BROKER | {"pod": "moorline-0"}, {"reason": "DiskLow"}),
    "MoorlineNamespaceHeldBack": alarm("DiskLow", "namespace", TENANT | {"reason": "DiskLow"}, {"scope": "pod"}),
    "MoorlineQuotaReached": alarm("QuotaReached", "namespace", TENANT, {"reason": "DiskLow"}),
    "MoorlineMessagesMissed": counter("moorline_messages_missed_total", POD | TENANT, TENANT),
    "MoorlineOperatorDown": level("moorline_operator_leader", OPERATOR, {}, bad=ZERO, good=ONE),
    "MoorlineOperatorErrors": counter(
        "moorline_operator_errors_total", OPERATOR | {"source": "watch"}, {"namespace": "system", "source": "watch"}
    ),
    "MoorlineResourcesNotReady": (
        {"namespace": "system", "kind": "Queue"},
        [("moorline_operator_resources", OPERATOR | {"kind": "Queue", "ready": "false"}, ONE)],
        [("moorline_operator_resources", OPERATOR | {"kind": "Queue", "ready": "true"}, ONE)],
    ),
}


@pytest.fixture
def alerts(rules):
    return {rule["alert"]: rule for group in rules["groups"] for rule in group["rules"]}


@pytest.fixture
def rule_file(rules, tmp_path):
    (tmp_path / "rules.json").write_text(json.dumps(rules))
    return tmp_path / "rules.json"


def series(metric, labels):
    return metric + "{" + ",".join(f'{name}="{value}"' for name, value in labels.items()) + "}"


def rule_test(alert, inputs, fired):
    expected = [{"labels": series("ALERTS", labels | {"alertstate": "firing"}), "value": 1} for labels in fired]
    query = series("ALERTS", {"alertname": alert, "alertstate": "firing"})
    return {
        "name": alert,
        "interval": "1m",
        "input_series": [{"series": series(metric, labels), "values": values} for metric, labels, values in inputs],
        "promql_expr_test": [{"expr": query, "eval_time": "20m", "exp_samples": expected}],
    }


def test_promtool_takes_the_rules(rule_file):
    assert f"{len(CASES)} rules found" in run("promtool", "check", "rules", rule_file)


def test_each_alert_fires_once_for_its_trouble_and_not_without(alerts, rule_file, tmp_path):
    assert alerts.keys() == CASES.keys()
    tests = []
    for name, (labels, trouble, calm) in CASES.items():
        fired = labels | alerts[name]["labels"] | {"alertname": name}
        tests += [rule_test(name, trouble, [fired]), rule_test(name, calm, [])]
        assert set(re.findall(r"\$labels\.(\w+)", str(alerts[name]["annotations"]))) <= labels.keys()
    (tmp_path / "tests.json").write_text(json.dumps({"rule_files": [rule_file.name], "tests": tests}))
    run("promtool", "test", "rules", "tests.json", folder=tmp_path)


def test_a_backlog_that_consumers_hold_is_an_alert_too(rule_file, tmp_path):
    held = [(AGE, LED, OLD), (READY, LED, ZERO), (DELAYED, LED, ZERO)]
    test = rule_test(
        "MoorlineQueueBacklog", held, [QUEUE | {"severity": "warning", "alertname": "MoorlineQueueBacklog"}]
    )
    (tmp_path / "tests.json").write_text(json.dumps({"rule_files": [rule_file.name], "tests": [test]}))
    run("promtool", "test", "rules", "tests.json", folder=tmp_path)


def test_the_manual_lists_every_alert(alerts):
    manual = (ROOT / "docs" / "monitoring.md").read_text()
    listed = re.findall(r"^\| `(Moorline\w+)` \| (\w+) \|", manual, re.MULTILINE)
    assert dict(listed) == {name: rule["labels"]["severity"] for name, rule in alerts.items()}
