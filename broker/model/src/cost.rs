//! What definitions count for against their budget, and how namespaces share it.

use std::iter::Sum;
use std::ops::{Add, Sub};

use crate::{FilterSpec, Policy, Resource, Scalar, Spec, Subscription};

/// A namespace may have this many times what it leaves free: the dynamic threshold of Choudhury and Hahne (1998). One
/// alone gets four fifths of a budget, and always leaves room for the next.
const SHARE_FACTOR: u64 = 4;
/// A compiled rule takes about ten bytes of memory for each byte that it counts. These stand for what it takes beside
/// its text.
const RULE_BYTES: usize = 48;
const TOPIC_LEVEL_BYTES: usize = 16;
const FILTER_TERM_BYTES: usize = 16;
const XPATH_BYTES: usize = 512;
const XPATH_FACTOR: usize = 4;
/// What a Topic or a ClientProfile takes beyond a plain queue.
const LARGE_KIND_BYTES: usize = 64;
/// The count of resources pays for names up to this. Names are not compiled, so the rest counts at a fraction.
const FREE_NAME_BYTES: usize = 192;
const NAME_BYTES_PER_RULE_BYTE: usize = 4;

/// The size of some definitions, or of a budget for them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub resources: u64,
    /// Subscriptions, selectors and rights.
    pub rule_bytes: u64,
}

/// The measure in which a budget has no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    Resources,
    RuleBytes,
}

/// Whether a namespace may have `own` of a budget, of which all namespaces together would then have `total`.
pub fn fits_share(own: u64, total: u64, budget: u64) -> bool {
    own <= budget.saturating_sub(total).saturating_mul(SHARE_FACTOR)
}

/// The most that a namespace may have of what the other namespaces leave of a budget.
pub fn share_of(left: u64) -> u64 {
    left.saturating_mul(SHARE_FACTOR) / (SHARE_FACTOR + 1)
}

impl Cost {
    pub fn of(resource: &Resource) -> Self {
        let Resource { namespace, name, uid, definition_uid, spec, .. } = resource;
        let rules = |texts: &[String]| texts.iter().map(|text| RULE_BYTES + text.len()).sum::<usize>();
        let (address, rule_bytes) = match spec {
            Spec::Queue(spec) => (Some(&spec.address), subscription_bytes(&spec.subscriptions)),
            Spec::Stream(spec) => (Some(&spec.address), subscription_bytes(&spec.subscriptions)),
            Spec::Topic(spec) => {
                let lists = subscription_bytes(&spec.subscriptions) + rules(&spec.allowed_namespaces);
                (Some(&spec.address), LARGE_KIND_BYTES + spec.topic.len() + lists)
            }
            Spec::TopicEndpoint(spec) => {
                let topic = topic_bytes(spec.topic.as_deref().unwrap_or_default());
                (Some(&spec.link_name), topic + spec.selector.as_ref().map_or(0, String::len))
            }
            Spec::ClientProfile(spec) => {
                let claims = spec.oidc.iter().flat_map(|rule| &rule.claims);
                let logins = claims.map(|(name, value)| RULE_BYTES + name.len() + value.len()).sum::<usize>()
                    + spec.service_account.as_ref().map_or(0, String::len);
                (spec.common_name.as_ref(), LARGE_KIND_BYTES + rules(&spec.publish) + rules(&spec.consume) + logins)
            }
        };
        let names = [namespace, name].into_iter().chain(uid).chain(definition_uid).chain(address);
        Self::of_one(
            names.map(String::len).sum::<usize>() + spec.policies().map(target_bytes).sum::<usize>(),
            rule_bytes,
        )
    }

    /// For a queue whose resource is gone. `name_bytes` is the length of all its names.
    pub fn of_retained(name_bytes: usize, policy: &Policy, subscriptions: &[Subscription]) -> Self {
        Self::of_one(name_bytes + target_bytes(policy), subscription_bytes(subscriptions))
    }

    fn of_one(name_bytes: usize, rule_bytes: usize) -> Self {
        let long_names = name_bytes.saturating_sub(FREE_NAME_BYTES) / NAME_BYTES_PER_RULE_BYTE;
        Self { resources: 1, rule_bytes: (rule_bytes + long_names) as u64 }
    }

    /// Why this budget has no room for `growth` in a namespace that has `own`, while all have `total`. A measure that
    /// does not grow is never short.
    pub fn shortage(self, own: Self, total: Self, growth: Self) -> Option<Shortage> {
        let is_short = |measure: fn(Self) -> u64| {
            measure(growth) > 0 && !fits_share(measure(own + growth), measure(total + growth), measure(self))
        };
        let resources = is_short(|cost| cost.resources).then_some(Shortage::Resources);
        resources.or_else(|| is_short(|cost| cost.rule_bytes).then_some(Shortage::RuleBytes))
    }

    /// The most of this budget that a namespace may have, while the other namespaces have `others`.
    pub fn share(self, others: Self) -> Self {
        let left = self - others;
        Self { resources: share_of(left.resources), rule_bytes: share_of(left.rule_bytes) }
    }
}

fn subscription_bytes(subscriptions: &[Subscription]) -> usize {
    let bytes = |rule: &Subscription| {
        topic_bytes(&rule.topic) + rule.namespace.as_ref().map_or(0, String::len) + filter_bytes(&rule.filter)
    };
    subscriptions.iter().map(bytes).sum()
}

fn topic_bytes(topic: &str) -> usize {
    RULE_BYTES + topic.len() + topic.split('/').count() * TOPIC_LEVEL_BYTES
}

fn filter_bytes(filter: &FilterSpec) -> usize {
    let texts = [&filter.subjects, &filter.selectors, &filter.stream_values, &filter.sql].into_iter().flatten();
    let patterns = filter.subject_patterns.iter().map(|text| text.len() + text.split('.').count() * TOPIC_LEVEL_BYTES);
    let maps = filter.headers.iter().map(|binding| &binding.properties);
    let properties =
        maps.chain([&filter.properties, &filter.application_properties]).flatten().map(|(name, value)| match value {
            Scalar::Text(text) => name.len() + text.len(),
            Scalar::Binary(bytes) | Scalar::Encoded(bytes) => name.len() + bytes.len(),
            _ => name.len(),
        });
    let xpaths = filter.xpaths.iter().map(|text| XPATH_BYTES + XPATH_FACTOR * text.len());
    texts.map(String::len).chain(patterns).chain(properties).chain(xpaths).map(|bytes| FILTER_TERM_BYTES + bytes).sum()
}

fn target_bytes(policy: &Policy) -> usize {
    let names = policy.dead_letter.iter().flat_map(|target| [&target.queue, &target.exchange, &target.routing_key]);
    names.flatten().map(String::len).sum()
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { resources: self.resources + other.resources, rule_bytes: self.rule_bytes + other.rule_bytes }
    }
}

/// Each measure stops at zero.
impl Sub for Cost {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            resources: self.resources.saturating_sub(other.resources),
            rule_bytes: self.rule_bytes.saturating_sub(other.rule_bytes),
        }
    }
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), Add::add)
    }
}
