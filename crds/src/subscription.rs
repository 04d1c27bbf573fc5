//! A rule by which a Queue or a Topic receives a topic's messages.

use moorline_model::{self as model, FilterSpec};
use moorline_routing::Filter;
use moorline_routing::limits::{MAX_FILTERS, MAX_WEIGHT, MAX_XPATHS};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::bounds::MAX_NAMESPACE_BYTES;
use crate::from_model::Unwritable;
use crate::headers::HeadersBinding;
use crate::{Invalid, NAMESPACE_FORM};

const EXCLUSION_WITH_SELECTOR: &str = "an exclusion takes no selector: remove the selector or the leading !";
const EXCLUSION_WITH_FILTER: &str = "an exclusion goes by topic alone: remove its filters or the leading !";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.selector) || self.selector == '' || !self.topic.startsWith('!')",
    "message": EXCLUSION_WITH_SELECTOR,
}, {
    "rule": "!self.topic.startsWith('!') || \
             (!has(self.subjects) || size(self.subjects) == 0) && \
             (!has(self.subjectPatterns) || size(self.subjectPatterns) == 0) && \
             (!has(self.headers) || size(self.headers) == 0) && (!has(self.xpaths) || size(self.xpaths) == 0)",
    "message": EXCLUSION_WITH_FILTER,
}]))]
#[serde(rename_all = "camelCase")]
pub struct Subscription {
    /// A topic pattern: * is one level, abc* one level with that start, and a final > one or more levels. A leading
    /// ! excludes what matches, and wins over the other subscriptions.
    #[schemars(length(min = 1))]
    topic: String,
    /// The topic's namespace, if it is another's. A Topic there must list this one in allowedNamespaces.
    #[schemars(length(max = MAX_NAMESPACE_BYTES), pattern(NAMESPACE_FORM))]
    namespace: Option<String>,
    /// A JMS selector that a message must also match. An exclusion takes neither this nor the other filters.
    selector: Option<String>,
    /// Subjects, or routing keys, of which a message must have one.
    #[schemars(length(max = MAX_FILTERS))]
    subjects: Option<Vec<String>>,
    /// Patterns of which the subject, or routing key, must match one. In their dotted words, * is one and # any number.
    #[schemars(length(max = MAX_FILTERS))]
    subject_patterns: Option<Vec<String>>,
    /// Bindings on application properties, of which one must match.
    #[schemars(length(max = MAX_FILTERS))]
    headers: Option<Vec<HeadersBinding>>,
    /// XPath expressions over the body, of which one must match.
    #[schemars(length(max = MAX_XPATHS))]
    xpaths: Option<Vec<String>>,
    /// Makes the subscription take a share of the messages. Of all that have a weight, one gets each message, by a hash
    /// of its subject or routing key. It takes no filter and no namespace.
    #[schemars(range(min = 1, max = MAX_WEIGHT))]
    weight: Option<u32>,
}

impl Subscription {
    pub fn all_from_model(subscriptions: Vec<model::Subscription>) -> Result<Vec<Self>, Unwritable> {
        subscriptions.into_iter().map(Self::try_from).collect()
    }

    pub fn all_to_model(listed: &Option<Vec<Self>>, own_namespace: &str) -> Result<Vec<model::Subscription>, Invalid> {
        listed.iter().flatten().enumerate().map(|(index, entry)| entry.to_model(own_namespace, index)).collect()
    }

    fn to_model(&self, own_namespace: &str, index: usize) -> Result<model::Subscription, Invalid> {
        let excluded = self.topic.strip_prefix('!');
        if excluded.is_some() && self.selector.as_ref().is_some_and(|selector| !selector.is_empty()) {
            return Err(Invalid::new(format!("spec.subscriptions[{index}].selector"), EXCLUSION_WITH_SELECTOR));
        }
        let texts = |list: &Option<Vec<String>>| list.iter().flatten().cloned().collect();
        let headers = (self.headers.iter().flatten().enumerate())
            .map(|(position, binding)| binding.to_model(&format!("spec.subscriptions[{index}].headers[{position}]")));
        let filter = FilterSpec {
            subjects: texts(&self.subjects),
            subject_patterns: texts(&self.subject_patterns),
            headers: headers.collect::<Result<_, _>>()?,
            xpaths: texts(&self.xpaths),
            ..FilterSpec::from_selector(self.selector.as_deref())
        };
        if let Some((field, message)) = fault_in(&filter, excluded.is_some()) {
            return Err(Invalid::new(format!("spec.subscriptions[{index}].{field}"), message));
        }
        Ok(model::Subscription {
            namespace: self.namespace.clone().filter(|namespace| namespace != own_namespace),
            topic: excluded.unwrap_or(&self.topic).to_owned(),
            exclude: excluded.is_some(),
            filter,
            weight: self.weight,
        })
    }
}

impl TryFrom<model::Subscription> for Subscription {
    type Error = Unwritable;

    fn try_from(subscription: model::Subscription) -> Result<Self, Unwritable> {
        let model::Subscription { topic, namespace, exclude, filter, weight } = subscription;
        if filter.needs_second_version() {
            return Err("it subscribes with a filter expression or a stream filter, which a manifest cannot have");
        }
        // Only a link's subscription can be no-local.
        let FilterSpec { subjects, subject_patterns, headers, selectors, xpaths, .. } = filter;
        if !exclude && topic.starts_with('!') {
            return Err("it subscribes to a topic that starts with !, which in a manifest is an exclusion");
        }
        // A `--` comment runs to the end of its line, and would take the closing bracket with it.
        let enclosed = |text: &String| format!("({text}{})", if text.contains("--") { "\n" } else { "" });
        let selector = match selectors.len() {
            0 | 1 => selectors.first().cloned(),
            _ => Some(selectors.iter().map(enclosed).collect::<Vec<_>>().join(" AND ")),
        };
        Ok(Self {
            topic: if exclude { format!("!{topic}") } else { topic },
            namespace,
            selector,
            subjects: Some(subjects.into_iter().collect()),
            subject_patterns: Some(subject_patterns.into_iter().collect()),
            headers: Some(headers.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?),
            xpaths: Some(xpaths.into_iter().collect()),
            weight,
        })
    }
}

/// The model has one filter where a manifest has a field for each kind, and a fault should name the field.
fn fault_in(filter: &FilterSpec, is_exclusion: bool) -> Option<(&'static str, String)> {
    if !is_exclusion && Filter::compile(filter).is_ok() {
        return None;
    }
    let none = FilterSpec::default;
    let parts = [
        ("selector", FilterSpec { selectors: filter.selectors.clone(), ..none() }),
        ("subjects", FilterSpec { subjects: filter.subjects.clone(), ..none() }),
        ("subjectPatterns", FilterSpec { subject_patterns: filter.subject_patterns.clone(), ..none() }),
        ("headers", FilterSpec { headers: filter.headers.clone(), ..none() }),
        ("xpaths", FilterSpec { xpaths: filter.xpaths.clone(), ..none() }),
    ];
    parts.into_iter().filter(|(_, part)| !part.is_empty()).find_map(|(field, part)| match is_exclusion {
        true => Some((field, EXCLUSION_WITH_FILTER.to_owned())),
        false => Filter::compile(&part).err().map(|error| (field, error.to_string())),
    })
}
