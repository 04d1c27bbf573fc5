//! Why one queue gets a message, or does not.

use std::collections::HashMap;
use std::time::Instant;

use moorline_metadata::QueueRecord;
use moorline_model::admin::{Alarm, AlarmReason, Miss};
use moorline_model::{FilterSpec, Limits, Overflow, ResourceKey, Subscription, is_memory};
use moorline_queue::{DeadLettering, Depth};
use moorline_routing::{Filter, Message, Pattern};

pub(super) type Withheld = HashMap<ResourceKey, Vec<String>>;

/// A message on a topic.
pub(super) struct Publication<'a, 'm> {
    pub namespace: &'a str,
    pub topic: String,
    pub message: &'a Message<'m>,
    pub withheld: &'a Withheld,
    /// After this, no filter is tried again.
    pub deadline: Instant,
}

impl Publication<'_, '_> {
    pub fn why_reached(&self, record: &QueueRecord) -> String {
        let fitting: Vec<_> = self.rules(record).filter(|rule| !rule.exclude && self.has_topic_of(rule)).collect();
        let passes = |rule: &&Subscription| fitting.len() == 1 || self.passes(&rule.filter) == Some(true);
        match fitting.iter().copied().find(passes) {
            Some(rule) if rule.filter.no_local => format!("it subscribes to {rule}, so not from its own client"),
            Some(rule) => format!("it subscribes to {rule}"),
            None if fitting.is_empty() => "the routing key names it".to_owned(),
            None => "one of its subscriptions matches".to_owned(),
        }
    }

    /// `None` for a queue of another namespace that has no interest in this one.
    pub fn why_missed(&self, record: &QueueRecord) -> Option<(Miss, String)> {
        let (rules, withheld): (Vec<_>, _) = (self.rules(record).collect(), self.withheld_from(record));
        if record.key.namespace != self.namespace && rules.is_empty() && withheld.is_none() {
            return None;
        }
        if record.has_ended() {
            return None;
        }
        if record.is_retained() && record.collects_until_unix_ms().is_none() {
            return Some((Miss::Retained, "its resource was removed, so it takes no messages".to_owned()));
        }
        let (excluding, including): (Vec<&Subscription>, Vec<_>) =
            rules.iter().copied().filter(|rule| self.has_topic_of(rule)).partition(|rule| rule.exclude);
        Some(match (including.is_empty(), excluding.first(), withheld) {
            (false, Some(rule), _) => (Miss::Excluded, format!("its subscription {rule} excludes the topic")),
            (false, None, _) => {
                (Miss::Filter, Vec::from_iter(including.iter().map(|rule| self.fault_of(rule))).join("; "))
            }
            (true, _, Some(topics)) => {
                let (namespace, topics) = (self.namespace, topics.join(", "));
                (Miss::NoConsent, format!("no Topic in {namespace} allows its namespace to subscribe to {topics}"))
            }
            _ if rules.is_empty() && !record.subscriptions.is_empty() => {
                (Miss::OtherTopic, "it subscribes only to topics of other namespaces".to_owned())
            }
            _ if rules.iter().all(|rule| rule.exclude) => {
                (Miss::NoSubscription, "it subscribes to no topic".to_owned())
            }
            _ => {
                let topics = Vec::from_iter(rules.iter().filter(|rule| !rule.exclude).map(|rule| rule.topic.as_str()));
                (Miss::OtherTopic, format!("the topic does not match {}", topics.join(" or ")))
            }
        })
    }

    fn rules<'r>(&self, record: &'r QueueRecord) -> impl Iterator<Item = &'r Subscription> {
        let is_ours =
            move |rule: &&Subscription| rule.namespace.as_ref().unwrap_or(&record.key.namespace) == self.namespace;
        record.subscriptions.iter().filter(is_ours)
    }

    fn withheld_from(&self, record: &QueueRecord) -> Option<&Vec<String>> {
        let (namespace, name) = (record.key.namespace.clone(), record.declaration()?.resource.clone());
        self.withheld.get(&ResourceKey { kind: record.kind(), namespace, name })
    }

    fn has_topic_of(&self, rule: &Subscription) -> bool {
        Pattern::parse(&rule.topic).is_ok_and(|pattern| pattern.matches(&self.topic))
    }

    fn passes(&self, filter: &FilterSpec) -> Option<bool> {
        (Instant::now() < self.deadline).then(|| Some(Filter::compile(filter).ok()?.matches(self.message)))?
    }

    /// Names the first kind of filter that turns the message away.
    fn fault_of(&self, rule: &Subscription) -> String {
        if rule.weight.is_some() {
            return format!("it shares {} by weight, and this message falls to another", rule.topic);
        }
        let (FilterSpec { subjects, subject_patterns, headers, selectors, xpaths, .. }, none) =
            (rule.filter.clone(), FilterSpec::default);
        let FilterSpec { stream_values, match_unfiltered, properties, application_properties, sql, .. } =
            rule.filter.clone();
        let kinds = [
            FilterSpec { subjects, ..none() },
            FilterSpec { subject_patterns, ..none() },
            FilterSpec { headers, ..none() },
            FilterSpec { selectors, ..none() },
            FilterSpec { stream_values, match_unfiltered, ..none() },
            FilterSpec { properties, ..none() },
            FilterSpec { application_properties, ..none() },
            FilterSpec { sql, ..none() },
            FilterSpec { xpaths, ..none() },
        ];
        let failing = kinds.iter().find(|kind| self.passes(kind) == Some(false)).unwrap_or(&rule.filter);
        let limit = self.message.exceeded().filter(|_| !failing.xpaths.is_empty());
        let limit = limit.map(|limit| format!(" ({limit})")).unwrap_or_default();
        format!("the topic matches {}, but the message fails the {failing}{limit}", rule.topic)
    }
}

/// What would make a queue refuse a message that is routed to it now.
pub(super) fn obstacle(record: &QueueRecord, depth: Depth, size_bytes: u64) -> Option<(Miss, String)> {
    let settings = record.settings();
    let Limits { max_messages, max_bytes, max_message_bytes, overflow, .. } = settings.limits;
    let (mut messages, mut bytes) = (1, size_bytes);
    if overflow != Some(Overflow::DropOldest) {
        let letters = u64::from(settings.dead_lettering == DeadLettering::AtLeastOnce);
        messages += depth.messages + letters * depth.dead_letters;
        bytes += depth.bytes + letters * depth.dead_letter_bytes;
    }
    // A ring of no messages still hands them to consumers.
    let max_messages = max_messages.filter(|_| overflow != Some(Overflow::DropOldest));
    let beyond = |limit: Option<u64>, needed, miss, what| {
        limit.filter(|&most| needed > most).map(|most| (miss, format!("it is routed there, but {what} is {most}")))
    };
    let paused = || (Miss::Paused, "it is routed there, but paused.ingress is set".to_owned());
    (settings.paused.ingress.then(paused))
        .or_else(|| beyond(max_message_bytes, size_bytes, Miss::TooLarge, "is too large: limits.maxMessageBytes"))
        .or_else(|| beyond(max_messages, messages, Miss::Full, "there is no room: limits.maxMessages"))
        .or_else(|| beyond(max_bytes, bytes, Miss::Full, "there is no room: limits.maxBytes"))
}

/// What keeps messages from a queue that has room for them. `alarms` are those that concern it.
pub(super) fn held_back(record: &QueueRecord, has_leader: bool, alarms: &[Alarm]) -> Option<(Miss, String)> {
    let is_stored = !is_memory(record.group);
    let holds_back = |alarm: &&Alarm| match alarm.reason {
        AlarmReason::DiskLow => is_stored,
        AlarmReason::MemoryLow => true,
        AlarmReason::QuotaReached | AlarmReason::MessagesMissed | AlarmReason::CannotCatchUp => false,
    };
    let cause = alarms.iter().find(holds_back).map(|alarm| alarm.message.as_str());
    let cause = cause.or((is_stored && !has_leader).then_some("it has no leader"))?;
    Some((Miss::HeldBack, format!("it is routed there, but held back: {cause}")))
}
