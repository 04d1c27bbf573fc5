use kube::CustomResource;
use moorline_model::{self as model, DeletionPolicy, FilterSpec};
use moorline_routing::Filter;
use moorline_routing::limits::{MAX_FILTERS, MAX_XPATHS};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::bounds::MAX_NAMESPACE_BYTES;
use crate::duration::Duration;
use crate::headers::HeadersBinding;
use crate::policy::Policy;
use crate::status::{LiveStatus, QueueCounts};
use crate::{BrokerRef, Invalid, NAMESPACE_FORM};

const EXCLUSION_WITH_SELECTOR: &str = "an exclusion takes no selector: remove the selector or the leading !";
const EXCLUSION_WITH_FILTER: &str = "an exclusion goes by topic alone: remove its filters or the leading !";

type QueueStatus = LiveStatus<QueueCounts>;

/// The queue's settings.
#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(group = "moorline.dev", version = "v1", kind = "Queue", namespaced, status = "QueueStatus")]
#[kube(shortname = "mq", doc = "A durable queue. It keeps each message until a consumer acknowledges it.")]
#[serde(rename_all = "camelCase")]
pub struct QueueSpec {
    /// The Broker that holds the queue. The default is the operator's default Broker. Immutable.
    broker_ref: Option<BrokerRef>,
    /// The address that clients attach to. The default is metadata.name. No other Queue or Topic may have it.
    /// Immutable.
    #[schemars(length(min = 1))]
    address: Option<String>,
    /// Topics whose messages the queue also receives. It gets one copy however many of them match.
    #[schemars(length(max = crate::bounds::MAX_SUBSCRIPTIONS_PER_QUEUE))]
    subscriptions: Option<Vec<Subscription>>,
    /// What deleting this resource does to the messages. Retain (the default) keeps them for a Queue that comes
    /// with the same address. Delete destroys them, unless another Queue already waits for the address.
    #[schemars(with = "Option<String>", extend("enum" = ["Retain", "Delete"]))]
    deletion_policy: Option<DeletionPolicy>,
    /// How long the retained queue goes on collecting from its topics after this resource is deleted, so that putting
    /// it back misses nothing. The default is 15m.
    collect_after_removal: Option<Duration>,
    #[serde(flatten)]
    policy: Policy,
}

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
struct Subscription {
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
}

impl QueueSpec {
    pub fn to_model(&self, namespace: &str, name: &str) -> Result<model::QueueSpec, Invalid> {
        let subscriptions = self.subscriptions.iter().flatten().enumerate();
        Ok(model::QueueSpec {
            address: self.address.as_deref().unwrap_or(name).to_owned(),
            subscriptions: subscriptions
                .map(|(index, entry)| entry.to_model(namespace, index))
                .collect::<Result<_, _>>()?,
            deletion_policy: self.deletion_policy.unwrap_or_default(),
            collect_after_removal_ms: Invalid::read(
                "spec",
                "collectAfterRemoval",
                &self.collect_after_removal,
                Duration::milliseconds,
            )?,
            policy: self.policy.to_model("spec")?,
        })
    }
}

impl Subscription {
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
