"""Sources, targets and filters."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from proton import UNDESCRIBED, Array, Data, Described, symbol, uint, ulong

SOURCE, TARGET = ulong(0x28), ulong(0x29)

ACCEPTED = Described(ulong(0x24), [])
REJECTED = Described(ulong(0x25), [])
RELEASED = Described(ulong(0x26), [])
MODIFIED_FAILED = Described(ulong(0x27), [True])

DELETE_ON_CLOSE = Described(ulong(0x2B), [])
DELETE_ON_NO_LINKS = Described(ulong(0x2C), [])
DELETE_ON_NO_MESSAGES = Described(ulong(0x2D), [])
DELETE_ON_NO_LINKS_OR_MESSAGES = Described(ulong(0x2E), [])

# The options of a source that asks for a durable subscription.
DURABLE: dict[str, Any] = {"durable": 2, "expiry": "never"}


@dataclass(frozen=True)
class FilterKind:
    """One of Apache's filters. Calling it with a value gives the filter, described by its code."""

    name: str
    number: int

    def __call__(self, value: Any) -> Described:
        return Described(ulong(0x0000468C_00000000 + self.number), value)

    def by_symbol(self, value: Any) -> Described:
        return Described(symbol(f"apache.org:{self.name}"), value)


direct_binding = FilterKind("legacy-amqp-direct-binding:string", 0)
topic_binding = FilterKind("legacy-amqp-topic-binding:string", 1)
headers_binding = FilterKind("legacy-amqp-headers-binding:map", 2)
no_local = FilterKind("no-local-filter:list", 3)
selector = FilterKind("selector-filter:string", 4)
xquery = FilterKind("xquery-filter:string", 5)


def symbols(names: Sequence[str]) -> Array | None:
    return Array(UNDESCRIBED, Data.SYMBOL, *map(symbol, names)) if names else None


def symbol_keys(fields: dict[str, Any]) -> dict[symbol, Any] | None:
    return {symbol(key): value for key, value in fields.items()} or None


def names_in(multiple: Any) -> list[str]:
    """A field that may hold nothing, one symbol or an array of them."""
    return list(multiple.elements) if isinstance(multiple, Array) else [multiple] if multiple else []


@dataclass
class Terminus:
    """A source or a target, field by field. A target has none of the last four."""

    address: str | None = None
    durable: int = 0
    expiry: str = "session-end"
    timeout: int = 0
    dynamic: bool = False
    node_properties: dict[str, Any] = field(default_factory=dict)
    capabilities: Sequence[str] = ()
    distribution: str | None = None
    filters: dict[str, Any] = field(default_factory=dict)
    default_outcome: Described | None = None
    outcomes: Sequence[str] = ()

    def encode(self, descriptor: ulong) -> Described:
        fields = [self.address, uint(self.durable), symbol(self.expiry), uint(self.timeout), self.dynamic]
        fields.append(symbol_keys(self.node_properties))
        if descriptor == SOURCE:
            fields += [self.distribution and symbol(self.distribution), symbol_keys(self.filters)]
            fields += [self.default_outcome, symbols(self.outcomes)]
        return Described(descriptor, [*fields, symbols(self.capabilities)])

    @staticmethod
    def decode(described: Described | None) -> "Terminus | None":
        if described is None:
            return None
        f = [*described.value, *[None] * 11]
        common = (f[0], f[1] or 0, f[2] or "session-end", f[3] or 0, bool(f[4]), f[5] or {})
        if described.descriptor == TARGET:
            return Terminus(*common, names_in(f[6]))
        return Terminus(*common, names_in(f[10]), f[6], f[7] or {}, f[8], names_in(f[9]))
