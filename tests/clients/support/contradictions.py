"""Settings that cannot work. `kubectl apply`, a manifest file and the admin API refuse each in the same words."""

from dataclasses import dataclass
from typing import Any


@dataclass
class Contradiction:
    """Of a resource named `a`. `model` is its spec as the admin API takes it."""

    kind: str
    spec: dict[str, Any]
    model: dict[str, Any]
    field: str
    saying: str

    def __str__(self) -> str:
        return f"{self.kind}.{self.field}"


def _queue(spec: dict[str, Any], policy: dict[str, Any], field: str, saying: str) -> Contradiction:
    return Contradiction("Queue", spec, {"queue": {"address": "a", "policy": policy}}, field, saying)


_NO_MIN = {"delayedRetry": {"type": "Failed"}}
_TWO_TARGETS = {"deadLetter": {"queue": "b", "exchange": "c"}}
_STRAY_KEY = {"deadLetter": {"queue": "b", "routingKey": "c"}}
_UNUSED_PROPERTY = {"groups": {"enabled": False, "property": "customer"}}
_SET_MIN = "is required with this type or with max: set the first delay"
_DURATION = "must be a duration from 1ms to 87600h"

CONTRADICTIONS = [
    _queue(_NO_MIN, _NO_MIN, "spec.delayedRetry.min", _SET_MIN),
    _queue(
        {"delayedRetry": {"type": "All", "min": "1m", "max": "59s999ms"}},
        {"delayedRetry": {"type": "All", "minMs": 60_000, "maxMs": 59_999}},
        "spec.delayedRetry.max",
        "must not be below min: raise it",
    ),
    _queue(
        {"deadLetter": {"queue": "a"}},
        {"deadLetter": {"queue": "a"}},
        "spec.deadLetter.queue",
        "a queue cannot dead-letter to itself: name another",
    ),
    _queue(_TWO_TARGETS, _TWO_TARGETS, "spec.deadLetter.exchange", "stands in place of queue"),
    _queue(_STRAY_KEY, _STRAY_KEY, "spec.deadLetter.routingKey", "goes with exchange"),
    _queue(_UNUSED_PROPERTY, _UNUSED_PROPERTY, "spec.groups.property", "does nothing with enabled: false"),
    _queue(
        {"deduplication": {"window": "0s"}}, {"deduplication": {"windowMs": 0}}, "spec.deduplication.window", _DURATION
    ),
    _queue({"consumerTimeout": "0s"}, {"consumerTimeoutMs": 0}, "spec.consumerTimeout", _DURATION),
    _queue({"messageTTL": "87601h"}, {"messageTtlMs": 87_601 * 3_600_000}, "spec.messageTTL", _DURATION),
    Contradiction(
        "TopicEndpoint",
        {"deadLetter": {"strategy": "AtMostOnce"}},
        {"topicEndpoint": {"linkName": "a", "policy": {"deadLetter": {"strategy": "AtMostOnce"}}}},
        "spec.deadLetter.queue",
        "is required: name a queue",
    ),
    Contradiction(
        "TopicEndpoint",
        {"namespace": "pricing"},
        {"topicEndpoint": {"linkName": "a", "namespace": "pricing"}},
        "spec.namespace",
        "needs a topic",
    ),
    Contradiction(
        "Topic",
        {"subscriptionPolicy": {"delayedRetry": {"max": "1s"}}},
        {"topic": {"address": "a", "topic": "a", "subscriptionPolicy": {"delayedRetry": {"maxMs": 1000}}}},
        "spec.subscriptionPolicy.delayedRetry.min",
        _SET_MIN,
    ),
    Contradiction(
        "ClientProfile",
        {"templates": {"queue": _NO_MIN}},
        {"clientProfile": {"templates": {"queue": _NO_MIN}}},
        "spec.templates.queue.delayedRetry.min",
        _SET_MIN,
    ),
    Contradiction(
        "ClientProfile",
        {"limits": {"maxMessageBytes": "17Mi"}},
        {"clientProfile": {"limits": {"maxMessageBytes": 17 << 20}}},
        "spec.limits.maxMessageBytes",
        "must be at most 16Mi",
    ),
]
