//! A part of the topology that is small enough to draw.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use axum::Json;
use moorline_core::Broker;
use moorline_model::admin::DeadLetterTarget;
use moorline_model::{QueueId, Subscription};
use moorline_routing::Pattern;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::catalogue::{self, Entry};
use super::queues::no_such_queue;
use super::row::Row;
use super::{Asked, Search, understand};
use crate::http::{Problem, Ready};
use crate::limits::{CONSOLE_DRAWN_QUEUES, CONSOLE_DRAWN_RULES, CONSOLE_DRAWN_TOPICS};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct DiagramQuery {
    search: String,
    namespace: String,
    /// Only this queue, and those whose dead letters it takes.
    queue: Option<QueueId>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Picture {
    namespaces: Vec<String>,
    /// How many queues that match there was no room for.
    queues_left_out: usize,
    topics_left_out: bool,
    topics: Vec<Topic>,
    queues: Vec<Queue>,
}

/// A pattern that a queue subscribes to, or the topic of a Topic.
#[derive(Default, Serialize)]
struct Topic {
    namespace: String,
    topic: String,
    /// Of a Topic that stands for it.
    address: Option<String>,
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

#[derive(Serialize)]
struct Queue {
    #[serde(flatten)]
    row: Row,
    target: Option<DeadLetterTarget>,
}

pub(super) async fn show(Ready(broker): Ready, asked: Asked<DiagramQuery>) -> Result<Json<Picture>, Problem> {
    let query = understand(asked)?;
    let search = Search::new(&query.search);
    let entries = catalogue::take(&broker).await?;
    let namespaces = catalogue::namespaces(&entries);
    if query.queue.is_some_and(|id| entries.iter().all(|entry| entry.record.id != id)) {
        return Err(no_such_queue());
    }
    let (mut chosen, mut others): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| match query.queue {
        Some(id) => entry.record.id == id || entry.target_id() == Some(id),
        None => entry.matches(&query.namespace, &search),
    });

    catalogue::measure(&broker, &mut chosen).await;
    let rank = |entry: &Entry| {
        let has_target = entry.target.as_ref().is_some_and(|target| !target.implicit);
        let is_routed = has_target || !entry.record.subscriptions.is_empty();
        Reverse((query.queue == Some(entry.record.id), entry.messages(), is_routed))
    };
    chosen.sort_unstable_by(|a, b| rank(a).cmp(&rank(b)).then_with(|| a.order().cmp(&b.order())));
    let surplus = chosen.split_off(chosen.len().min(CONSOLE_DRAWN_QUEUES));

    // Their targets are drawn too, whether or not those match.
    let targets: FxHashSet<_> = chosen.iter().filter_map(Entry::target_id).collect();
    let queues_left_out = surplus.iter().filter(|entry| !targets.contains(&entry.record.id)).count();
    others.extend(surplus);
    others.retain(|entry| targets.contains(&entry.record.id));
    catalogue::measure(&broker, &mut others).await;
    chosen.extend(others);
    chosen.sort_unstable_by(|a, b| a.order().cmp(&b.order()));

    let mut topics = Topics::default();
    topics.add_patterns(&chosen);
    let stands_alone = |namespace: &str, address: &str, topic: &str| {
        let in_namespace = query.namespace.is_empty() || query.namespace == namespace;
        query.queue.is_none() && in_namespace && (search.finds(address) || search.finds(topic))
    };
    topics.add_addressed(&broker, stands_alone);
    topics.add_passes(&broker);
    topics.add_addressed(&broker, |_, _, _| false);
    chosen.iter().for_each(|queue| topics.connect(queue));
    Ok(Json(Picture {
        namespaces,
        queues_left_out,
        topics_left_out: topics.left_out,
        topics: topics.drawn.into_values().collect(),
        queues: chosen.iter().map(|entry| Queue { row: entry.row(), target: entry.target.clone() }).collect(),
    }))
}

#[derive(Default)]
struct Topics {
    drawn: BTreeMap<(String, String), Topic>,
    left_out: bool,
}

impl Topics {
    /// `None` if there is no room for it.
    fn place(&mut self, namespace: &str, topic: &str) -> Option<&mut Topic> {
        let key = (namespace.to_owned(), topic.to_owned());
        if self.drawn.len() >= CONSOLE_DRAWN_TOPICS && !self.drawn.contains_key(&key) {
            self.left_out = true;
            return None;
        }
        let new = || Topic { namespace: namespace.to_owned(), topic: topic.to_owned(), ..Topic::default() };
        Some(self.drawn.entry(key).or_insert_with(new))
    }

    fn add_patterns(&mut self, queues: &[Entry]) {
        for queue in queues {
            let mut attracting = rules(queue).filter(|(_, rule)| !rule.exclude);
            for (namespace, rule) in attracting.by_ref().take(CONSOLE_DRAWN_RULES) {
                self.place(namespace, &rule.topic);
            }
            self.left_out |= attracting.next().is_some();
        }
    }

    /// The Topics that stand for a pattern that is drawn, and as many others as there is room for.
    fn add_addressed(&mut self, broker: &Broker, stands_alone: impl Fn(&str, &str, &str) -> bool) {
        let mut all = Vec::new();
        for (namespace, contents) in broker.node.table.read().namespaces() {
            let topics = contents.topics.iter();
            all.extend(topics.map(|(address, record)| (namespace.clone(), record.topic.clone(), address.clone())));
        }
        all.sort_unstable();
        for (namespace, topic, address) in all {
            let is_drawn = self.drawn.contains_key(&(namespace.clone(), topic.clone()));
            if (is_drawn || stands_alone(&namespace, &address, &topic))
                && let Some(drawn) = self.place(&namespace, &topic)
            {
                drawn.address.get_or_insert(address);
            }
        }
    }

    /// Draws what passes messages to a topic that is drawn or gets them from one, and so on while there is room.
    fn add_passes(&mut self, broker: &Broker) {
        let mut all = Vec::new();
        let table = broker.node.table.read();
        for (namespace, contents) in table.namespaces() {
            for (address, record) in &contents.topics {
                let attracting = record.subscriptions.iter().filter(|rule| !rule.exclude);
                for rule in attracting.take(CONSOLE_DRAWN_RULES) {
                    let pass = Pass { topic: record.topic.clone(), partly: !takes_all(rule), alternate: false };
                    all.push((namespace.clone(), rule.topic.clone(), address.clone(), pass));
                }
                if let Some((address, to)) = record.alternate().and_then(|it| Some((it, table.topic(namespace, it)?))) {
                    let pass = Pass { topic: to.topic.clone(), partly: true, alternate: true };
                    all.push((namespace.clone(), record.topic.clone(), address.to_owned(), pass));
                }
            }
        }
        drop(table);
        all.sort_unstable_by(|a, b| (&a.0, &a.1, &a.2).cmp(&(&b.0, &b.1, &b.2)));
        loop {
            let is_drawn =
                |namespace: &String, topic: &String| self.drawn.contains_key(&(namespace.clone(), topic.clone()));
            let near: Vec<_> =
                all.extract_if(.., |(at, from, _, pass)| is_drawn(at, from) || is_drawn(at, &pass.topic)).collect();
            if near.is_empty() {
                return;
            }
            for (namespace, from, address, pass) in near {
                if let Some(to) = self.place(&namespace, &pass.topic) {
                    to.address.get_or_insert(address);
                    if let Some(from) = self.place(&namespace, &from) {
                        from.passes.push(pass);
                    }
                }
            }
        }
    }

    fn connect(&mut self, queue: &Entry) {
        let parsed =
            rules(queue).filter_map(|(namespace, rule)| Some((namespace, Pattern::parse(&rule.topic).ok()?, rule)));
        let parsed: Vec<_> = parsed.collect();
        for topic in self.drawn.values_mut() {
            let rules = parsed.iter().filter(|(namespace, ..)| *namespace == topic.namespace);
            let partly = reach(&topic.topic, rules.map(|(_, pattern, rule)| (pattern, *rule)));
            topic.feeds.extend(partly.map(|partly| Feed { queue: queue.record.id, partly }));
        }
    }
}

/// Each with the namespace of its topic.
fn rules(queue: &Entry) -> impl Iterator<Item = (&str, &Subscription)> {
    let rules = queue.record.active_subscriptions().iter();
    rules.map(move |rule| (rule.namespace.as_deref().unwrap_or(queue.namespace()), rule))
}

fn takes_all(rule: &Subscription) -> bool {
    rule.filter.is_empty() && rule.weight.is_none()
}

/// If the rules attract what is published under this topic or pattern, whether they leave some of it out.
fn reach<'a>(topic: &str, rules: impl Iterator<Item = (&'a Pattern, &'a Subscription)>) -> Option<bool> {
    let topic = Pattern::parse(topic).ok()?;
    let (mut reaches, mut wholly, mut narrowed) = (false, false, false);
    for (pattern, rule) in rules {
        match (rule.exclude, pattern.covers(&topic)) {
            (true, true) => return None,
            (true, false) => narrowed |= topic.covers(pattern),
            (false, true) => (reaches, wholly) = (true, wholly || takes_all(rule)),
            (false, false) => {}
        }
    }
    reaches.then_some(narrowed || !wholly)
}
