use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// The filters of one link or subscription, as text. Different kinds must all match.
///
/// Sets make equality independent of the order in which a client listed them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct FilterSpec {
    /// Exact subjects, of which one must match.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub subjects: BTreeSet<String>,
    /// Dotted subject patterns, of which one must match.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub subject_patterns: BTreeSet<String>,
    /// Bindings on application properties, of which one must match.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub headers: BTreeSet<HeadersBinding>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_local: bool,
    /// JMS selectors, which must all match.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub selectors: BTreeSet<String>,
    /// XPath expressions over the body, of which one must match.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub xpaths: BTreeSet<String>,
    /// Values of which a message's `x-stream-filter-value` must be one. Since version 2, as are the fields below.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub stream_values: BTreeSet<String>,
    /// A message without an `x-stream-filter-value` also passes `stream_values`. Without those it has no effect.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub match_unfiltered: bool,
    /// Fields of the properties section, such as `reply-to`, which must all match. A text keeps its `&p:` or `&s:`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub properties: BTreeMap<String, Scalar>,
    /// Application properties, which must all match in the same way.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub application_properties: BTreeMap<String, Scalar>,
    /// AMQP SQL filter expressions, which must all match.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub sql: BTreeSet<String>,
}

impl FilterSpec {
    /// A filter of one selector. A blank selector is no filter.
    pub fn from_selector(selector: Option<&str>) -> Self {
        let selectors = selector.map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned);
        Self { selectors: selectors.into_iter().collect(), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether it has a filter expression or a stream filter. Pods of version 1 cannot read those, and no manifest has
    /// a field for them.
    pub fn needs_second_version(&self) -> bool {
        self.kind_of_second_version().is_some()
    }

    /// Names such a filter, for a refusal.
    pub fn kind_of_second_version(&self) -> Option<&'static str> {
        let has_expression =
            !self.properties.is_empty() || !self.application_properties.is_empty() || !self.sql.is_empty();
        let has_stream_filter = !self.stream_values.is_empty() || self.match_unfiltered;
        has_expression.then_some("a filter expression").or(has_stream_filter.then_some("a stream filter"))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct HeadersBinding {
    /// One matching property is enough.
    pub any: bool,
    pub properties: BTreeMap<String, Scalar>,
}

/// A property value, without the differences of encoding that a comparison should not see.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Scalar {
    /// Matches any value: the property only has to be there.
    Present,
    Bool(bool),
    Integer(i64),
    /// An integer above `i64::MAX`.
    Large(u64),
    /// The bits of an `f64`.
    Float(u64),
    /// A string or a symbol.
    Text(String),
    Binary(Vec<u8>),
    /// Any other type, in its AMQP encoding.
    Encoded(Vec<u8>),
}

/// One rule by which a queue or a Topic includes or excludes messages that are published to topics.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Subscription {
    /// A topic pattern, without the `!` that marks an exclusion in a manifest.
    pub topic: String,
    /// The topic's namespace, if it is another's. A Topic there has to allow it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub exclude: bool,
    #[serde(default, skip_serializing_if = "FilterSpec::is_empty")]
    pub filter: FilterSpec,
    /// Of the subscriptions with a weight, only one gets each message. Since version 2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<u32>,
}
