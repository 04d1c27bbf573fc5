//! The topics in the picture of the topology, and the arrows that leave them.
//!
//! A topic's arrows come from the index that routes messages. A pattern is no message's topic, so its arrows go to the
//! subscriptions that cover it.

use std::collections::BTreeMap;
use std::sync::Arc;

use moorline_core::Broker;
use moorline_metadata::{RoutingTable, TopicRecord};
use moorline_model::{QueueId, Subscription};
use moorline_routing::{Pattern, Selection};
use serde::Serialize;

use super::catalogue::Entry;
use crate::access::Access;
use crate::limits::{CONSOLE_DRAWN_RULES, CONSOLE_DRAWN_TOPICS};

/// A topic, or a pattern that something subscribes to.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Topic {
    namespace: String,
    topic: String,
    /// The first few of the Topics that stand for it, of `address_count`.
    addresses: Vec<String>,
    address_count: usize,
    feeds: Vec<Feed>,
    passes: Vec<Pass>,
}

/// To another topic, by way of its Topic.
#[derive(Serialize)]
struct Pass {
    topic: String,
    partly: bool,
    alternate: bool,
}

#[derive(Serialize)]
struct Feed {
    queue: QueueId,
    /// A filter, a weight or an exclusion lets only some of the topic's messages through.
    partly: bool,
}

struct Addressed {
    namespace: String,
    address: String,
    record: Arc<TopicRecord>,
    /// The topic of its alternate.
    alternate: Option<String>,
}

pub(super) struct Topics<'a> {
    broker: &'a Broker,
    /// Every Topic of the namespaces in view.
    addressed: Vec<Addressed>,
    drawn: BTreeMap<(String, String), Topic>,
    left_out: bool,
}

impl<'a> Topics<'a> {
    pub fn new(Access { broker, scope, .. }: &'a Access) -> Self {
        let (table, mut addressed) = (broker.node.table.read(), Vec::new());
        for (namespace, contents) in table.namespaces().filter(|(name, _)| scope.has(name)) {
            addressed.extend(contents.topics.iter().map(|(address, record)| Addressed {
                namespace: namespace.clone(),
                address: address.clone(),
                record: record.clone(),
                alternate: record.alternate().and_then(|it| table.topic(namespace, it)).map(|to| to.topic.clone()),
            }));
        }
        drop(table);
        addressed.sort_unstable_by(|a, b| (&a.namespace, &a.address).cmp(&(&b.namespace, &b.address)));
        Self { broker, addressed, drawn: BTreeMap::new(), left_out: false }
    }

    /// False if there is no room for it.
    pub fn place(&mut self, namespace: &str, topic: &str) -> bool {
        let key = (namespace.to_owned(), topic.to_owned());
        if self.drawn.len() >= CONSOLE_DRAWN_TOPICS && !self.drawn.contains_key(&key) {
            self.left_out = true;
            return false;
        }
        let new = || Topic { namespace: namespace.to_owned(), topic: topic.to_owned(), ..Topic::default() };
        self.drawn.entry(key).or_insert_with(new);
        true
    }

    /// Returns the topic of the queue's dead-letter exchange, if that is now drawn.
    pub fn place_exchange_of(&mut self, queue: &Entry) -> Option<String> {
        let exchange = queue.target.as_ref().filter(|target| target.queue.is_none())?.exchange.as_ref()?;
        let topic = self.broker.node.table.read().topic(queue.namespace(), exchange)?.topic.clone();
        self.place(queue.namespace(), &topic).then_some(topic)
    }

    pub fn place_patterns_of(&mut self, queue: &Entry) {
        let mut attracting = queue.record.active_subscriptions().iter().filter(|rule| !rule.exclude);
        for rule in attracting.by_ref().take(CONSOLE_DRAWN_RULES) {
            self.place(rule.namespace.as_deref().unwrap_or(queue.namespace()), &rule.topic);
        }
        self.left_out |= attracting.next().is_some();
    }

    /// Places the Topics that are wanted by their address and topic, and then those that pass messages to or from a
    /// topic that is drawn, while there is room.
    pub fn place_addressed(&mut self, is_wanted: impl Fn(&str, &str) -> bool) {
        let all = std::mem::take(&mut self.addressed);
        for Addressed { namespace, record, .. } in all.iter().filter(|it| is_wanted(&it.address, &it.record.topic)) {
            self.place(namespace, &record.topic);
        }
        let mut passes = Vec::new();
        for Addressed { namespace, record, alternate, .. } in &all {
            let attracting = record.subscriptions.iter().filter(|rule| !rule.exclude).take(CONSOLE_DRAWN_RULES);
            passes.extend(attracting.map(|rule| (namespace, &rule.topic, &record.topic)));
            passes.extend(alternate.iter().map(|to| (namespace, &record.topic, to)));
        }
        while !self.left_out {
            let is_drawn = |namespace: &str, topic: &str| self.drawn.values().any(|it| it.is(namespace, topic));
            let near = Vec::from_iter(passes.extract_if(.., |(at, from, to)| is_drawn(at, from) || is_drawn(at, to)));
            if near.is_empty() {
                break;
            }
            near.into_iter().for_each(|(at, from, to)| _ = self.place(at, to) && self.place(at, from));
        }
        self.addressed = all;
    }

    /// The topics with their arrows, and whether any was left out.
    pub fn connect(mut self, queues: &[Entry]) -> (Vec<Topic>, bool) {
        self.addressed.retain(|it| self.drawn.values().any(|topic| topic.is(&it.namespace, &it.record.topic)));
        for topic in self.drawn.values_mut() {
            topic.connect(&self.broker.node.table.read(), queues, &self.addressed);
        }
        (self.drawn.into_values().collect(), self.left_out)
    }
}

impl Topic {
    fn is(&self, namespace: &str, topic: &str) -> bool {
        self.topic == topic && self.namespace == namespace
    }

    fn connect(&mut self, table: &RoutingTable, queues: &[Entry], addressed: &[Addressed]) {
        let Some(contents) = table.namespace(&self.namespace) else { return };
        let pattern = Pattern::parse(&self.topic).ok().filter(Pattern::has_wildcards);
        let to_queues = subscribers(contents.index.forecast(&self.topic, None));
        let to_topics = subscribers(contents.topic_index.forecast(&self.topic, None));
        for queue in queues {
            let is_here =
                |rule: &&Subscription| rule.namespace.as_deref().unwrap_or(queue.namespace()) == self.namespace;
            let partly = match &pattern {
                Some(pattern) => covers(pattern, queue.record.active_subscriptions().iter().filter(is_here)),
                None => to_queues.get(&queue.record.id).copied(),
            };
            self.feeds.extend(partly.map(|partly| Feed { queue: queue.record.id, partly }));
        }
        for Addressed { address, record, alternate, .. } in addressed.iter().filter(|it| it.namespace == self.namespace)
        {
            if record.topic == self.topic {
                self.address_count += 1;
                self.addresses.extend((self.address_count <= CONSOLE_DRAWN_RULES).then(|| address.clone()));
                alternate.iter().for_each(|to| add_pass(&mut self.passes, to, true, true));
            } else if !record.subscriptions.is_empty() {
                let partly = match &pattern {
                    Some(pattern) => covers(pattern, record.subscriptions.iter()),
                    None => to_topics.get(address.as_str()).copied(),
                };
                partly.into_iter().for_each(|partly| add_pass(&mut self.passes, &record.topic, partly, false));
            }
        }
    }
}

/// Several Topics may stand for one topic, and get one arrow.
fn add_pass(passes: &mut Vec<Pass>, topic: &str, partly: bool, alternate: bool) {
    let has_room = passes.len() < 2 * CONSOLE_DRAWN_TOPICS;
    match passes.iter_mut().find(|pass| pass.topic == topic && pass.alternate == alternate) {
        Some(pass) => pass.partly &= partly,
        None => passes.extend(has_room.then(|| Pass { topic: topic.to_owned(), partly, alternate })),
    }
}

/// The subscribers that get messages of a topic, each with whether it gets only some.
fn subscribers<S: Ord + Clone>(selection: Selection<S>) -> BTreeMap<S, bool> {
    let mut found: BTreeMap<_, _> = selection.uncertain().map(|it| (it.clone(), true)).collect();
    found.extend(selection.matched().iter().map(|it| (it.clone(), false)));
    found
}

/// If the rules attract what is published under the pattern, whether they leave some of it out.
fn covers<'a>(drawn: &Pattern, rules: impl Iterator<Item = &'a Subscription>) -> Option<bool> {
    let (mut reaches, mut wholly, mut narrowed) = (false, false, false);
    for (pattern, rule) in rules.filter_map(|rule| Some((Pattern::parse(&rule.topic).ok()?, rule))) {
        match (rule.exclude, pattern.covers(drawn)) {
            (true, true) => return None,
            (true, false) => narrowed |= drawn.overlaps(&pattern),
            (false, true) => (reaches, wholly) = (true, wholly || (rule.filter.is_empty() && rule.weight.is_none())),
            (false, false) => {}
        }
    }
    reaches.then_some(narrowed || !wholly)
}
