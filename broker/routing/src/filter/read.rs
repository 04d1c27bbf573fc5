//! Reads a source's filter set into the [`FilterSpec`] that is stored.

use moorline_amqp::{Descriptor, Encoded, Value};
use moorline_model::FilterSpec;

use super::error::{FilterError, quote};
use super::{check_sizes, headers};

const FIRST_CODE: u64 = 0x0000_468C_0000_0000;

#[derive(Clone, Copy)]
enum Kind {
    Direct,
    Topic,
    Headers,
    NoLocal,
    Selector,
    XPath,
}

/// In the order of their codes.
const KINDS: [(Kind, &str); 6] = [
    (Kind::Direct, "apache.org:legacy-amqp-direct-binding:string"),
    (Kind::Topic, "apache.org:legacy-amqp-topic-binding:string"),
    (Kind::Headers, "apache.org:legacy-amqp-headers-binding:map"),
    (Kind::NoLocal, "apache.org:no-local-filter:list"),
    (Kind::Selector, "apache.org:selector-filter:string"),
    (Kind::XPath, "apache.org:xquery-filter:string"),
];

/// Returns the filters that are known by their descriptors, as a spec and as they were sent, for the attach's answer.
///
/// This is quick. The syntax of selectors and XPath is checked by [`Filter::compile`](super::Filter::compile).
pub fn read_filters(filters: &[(String, Encoded)]) -> Result<(FilterSpec, Vec<(String, Encoded)>), FilterError> {
    let mut spec = FilterSpec::default();
    let mut applied = Vec::new();
    for (key, filter) in filters {
        let (descriptor, value) = match filter.value().as_described() {
            Some(described) => described,
            None if filter.value().is_null() => continue,
            // Ignoring the filter would deliver messages that the client meant to exclude.
            None => {
                let remedy = "give it a descriptor, such as apache.org:selector-filter:string";
                return Err(FilterError(format!("filter {} is not a described value: {remedy}", quote(key))));
            }
        };
        let Some(kind) = kind(descriptor) else { continue };
        add(&mut spec, kind, value)
            .and_then(|()| check_sizes(&spec))
            .map_err(|error| FilterError(format!("filter {}: {error}", quote(key))))?;
        applied.push((key.clone(), filter.clone()));
    }
    Ok((spec, applied))
}

fn kind(descriptor: Descriptor) -> Option<Kind> {
    (FIRST_CODE..).zip(KINDS).find_map(|(code, (kind, symbol))| descriptor.is(code, symbol).then_some(kind))
}

fn add(spec: &mut FilterSpec, kind: Kind, value: Value) -> Result<(), FilterError> {
    let text = || value.as_text().ok_or_else(|| FilterError("its value must be a string".to_owned()));
    match kind {
        Kind::Direct => spec.subjects.extend([text()?.to_owned()]),
        Kind::Topic => spec.subject_patterns.extend([text()?.to_owned()]),
        Kind::Headers => spec.headers.extend([headers::read(value)?]),
        // Clients disagree on this filter's value, so it is ignored.
        Kind::NoLocal => spec.no_local = true,
        Kind::Selector => spec.selectors.extend(FilterSpec::from_selector(Some(text()?)).selectors),
        Kind::XPath => spec.xpaths.extend([text()?.to_owned()]),
    }
    Ok(())
}
