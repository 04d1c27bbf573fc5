//! Names a resource, and writes values as its manifest would have them.

use std::fmt;

use moorline_metadata::{QueueRecord, TopicRecord};
use moorline_model::{HeadersBinding, Kind, ResourceKey, Scalar, Subscription};

/// The resource that declares a queue or an exchange.
pub(crate) struct Manifest(ResourceKey);

impl Manifest {
    pub fn of_queue(record: &QueueRecord) -> Option<Self> {
        let (namespace, name) = (record.key.namespace.clone(), record.declaration()?.resource.clone());
        Some(Self(ResourceKey { kind: if record.is_stream() { Kind::Stream } else { Kind::Queue }, namespace, name }))
    }

    pub fn of_topic(namespace: &str, record: &TopicRecord) -> Option<Self> {
        Some(Self(ResourceKey { kind: Kind::Topic, namespace: namespace.to_owned(), name: record.resource.clone()? }))
    }

    /// Each field is such as `messageTTL: 5s`.
    pub(super) fn set(&self, fields: impl IntoIterator<Item = String>) -> String {
        let fields: Vec<_> = fields.into_iter().map(|field| format!("spec.{field}")).collect();
        format!("in {self}, set {}", fields.join(" and "))
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

pub(super) fn duration_in_yaml(ms: u64) -> String {
    let units = [("h", 3_600_000), ("m", 60_000), ("s", 1000)];
    let (unit, unit_ms) = units.into_iter().find(|&(_, unit_ms)| ms.is_multiple_of(unit_ms)).unwrap_or(("ms", 1));
    if ms == 0 { "0s".to_owned() } else { format!("{}{unit}", ms / unit_ms) }
}

/// A binding's subscription, with the exchange's address for its topic.
pub(crate) fn subscription_in_yaml(exchange: &str, Subscription { filter, weight, .. }: &Subscription) -> String {
    let fields = [
        filter.subjects.first().map(|key| format!(", subjects: [{key:?}]")),
        filter.subject_patterns.first().map(|pattern| format!(", subjectPatterns: [{pattern:?}]")),
        filter.selectors.first().map(|selector| format!(", selector: {selector:?}")),
        filter.headers.first().map(|binding| format!(", headers: [{}]", headers_in_yaml(binding))),
        weight.map(|weight| format!(", weight: {weight}")),
    ];
    format!("{{topic: {exchange:?}{}}}", String::from_iter(fields.into_iter().flatten()))
}

fn headers_in_yaml(HeadersBinding { any, properties }: &HeadersBinding) -> String {
    let property = |(name, value): (&String, &Scalar)| match value {
        Scalar::Text(text) => format!("{{name: {name:?}, string: {text:?}}}"),
        Scalar::Integer(number) => format!("{{name: {name:?}, integer: {number}}}"),
        Scalar::Float(bits) => format!("{{name: {name:?}, number: {:?}}}", f64::from_bits(*bits)),
        Scalar::Bool(flag) => format!("{{name: {name:?}, boolean: {flag}}}"),
        // A manifest cannot have the other types, and a property without a value takes any.
        Scalar::Present | Scalar::Large(_) | Scalar::Binary(_) | Scalar::Encoded(_) => format!("{{name: {name:?}}}"),
    };
    let properties: Vec<_> = properties.iter().map(property).collect();
    format!("{{{}properties: [{}]}}", if *any { "match: Any, " } else { "" }, properties.join(", "))
}
