//! Filters and subscriptions, in words for people.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::{FilterSpec, HeadersBinding, Scalar, Subscription};

impl fmt::Display for FilterSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let listed = |kind: &str, texts: &BTreeSet<String>, joint| {
            (!texts.is_empty()).then(|| format!("{kind} {}", Vec::from_iter(texts.iter().cloned()).join(joint)))
        };
        let mapped = |kind: &str, map: &BTreeMap<_, _>| (!map.is_empty()).then(|| format!("{kind} {}", entries(map)));
        let or_none = if self.match_unfiltered { " or none" } else { "" };
        let parts = [
            listed("subject", &self.subjects, " or "),
            listed("subject pattern", &self.subject_patterns, " or "),
            listed("headers", &self.headers.iter().map(headers).collect(), " or "),
            listed("selector", &self.selectors, " and "),
            listed("XPath", &self.xpaths, " or "),
            listed("stream filter value", &self.stream_values, " or ").map(|values| values + or_none),
            mapped("properties filter", &self.properties),
            mapped("application properties filter", &self.application_properties),
            listed("SQL filter", &self.sql, " and "),
            self.no_local.then(|| "no-local".to_owned()),
        ];
        f.write_str(&Vec::from_iter(parts.into_iter().flatten()).join("; "))
    }
}

impl fmt::Display for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.exclude { "!" } else { "" }, self.topic)?;
        self.namespace.iter().try_for_each(|namespace| write!(f, " in {namespace}"))?;
        self.weight.iter().try_for_each(|weight| write!(f, " with weight {weight}"))?;
        if self.filter.is_empty() { Ok(()) } else { write!(f, " with {}", self.filter) }
    }
}

fn headers(binding: &HeadersBinding) -> String {
    format!("{}({})", if binding.any { "any" } else { "all" }, entries(&binding.properties))
}

fn entries(properties: &BTreeMap<String, Scalar>) -> String {
    let property = |(name, value): (&String, &Scalar)| match value {
        Scalar::Present => name.clone(),
        Scalar::Bool(value) => format!("{name}={value}"),
        Scalar::Integer(value) => format!("{name}={value}"),
        Scalar::Large(value) => format!("{name}={value}"),
        Scalar::Float(bits) => format!("{name}={}", f64::from_bits(*bits)),
        Scalar::Text(value) => format!("{name}={value:?}"),
        Scalar::Binary(bytes) | Scalar::Encoded(bytes) => format!("{name}={bytes:02x?}"),
    };
    Vec::from_iter(properties.iter().map(property)).join(", ")
}
