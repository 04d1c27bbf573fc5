//! Topics: those that have a Topic, and those that are only subscribed to.

use std::collections::{BTreeMap, BTreeSet};

use moorline_model::admin::{LINKS_PATH, LinkRole, LinkView, QUEUES_PATH, QueueView, TOPICS_PATH, TopicView};
use moorline_model::{ExchangeSpec, HashInput, Policy, QueueId, Subscription};
use moorline_routing::{Address, AddressKind, Pattern, Side};
use serde::Serialize;

use super::{connections, print_list, print_part, within};
use crate::words::{joined, or_dash};
use crate::{Admin, Exit, Format, Table};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Topic {
    namespace: String,
    /// Unset without a Topic.
    address: Option<String>,
    topic: String,
    declared: bool,
    subscription_policy: Policy,
    #[serde(skip_serializing_if = "Option::is_none")]
    exchange: Option<ExchangeSpec>,
    /// To the topics whose messages it passes on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    subscriptions: Vec<Subscription>,
    /// The queues and subscriptions that get some of what is published there, filters aside.
    subscribers: BTreeSet<QueueId>,
}

#[derive(Serialize)]
struct TopicDescription<'a> {
    #[serde(flatten)]
    topic: &'a Topic,
    queues: Vec<&'a QueueView>,
    senders: Vec<LinkView>,
}

/// The subscriptions to one namespace's topics, each pattern with its queues and whether they exclude it.
#[derive(Default)]
struct Subscribers<'a> {
    exact: BTreeMap<&'a str, Rules>,
    wild: BTreeMap<&'a str, Rules>,
}

type Rules = (Pattern, Vec<(QueueId, bool)>);

pub(super) async fn list(admin: &Admin, format: Format) -> anyhow::Result<()> {
    let queues: Vec<QueueView> = admin.get(QUEUES_PATH).await?;
    let subscribers_by_pattern = subscribers_by_pattern(&queues);
    let mut topics = fetch(admin).await?;
    let named: BTreeSet<_> = topics.iter().map(|it| (it.namespace.clone(), it.topic.clone())).collect();
    for (&namespace, subscribers) in subscribers_by_pattern.iter().filter(|(namespace, _)| admin.covers(namespace)) {
        for (&topic, (_, rules)) in subscribers.exact.iter().chain(&subscribers.wild) {
            if rules.iter().any(|(_, excludes)| !excludes) && !named.contains(&(namespace.into(), topic.into())) {
                topics.push(undeclared(namespace, topic));
            }
        }
    }
    topics.iter_mut().for_each(|topic| topic.find_subscribers(&subscribers_by_pattern));
    topics.sort_by(|a, b| (&a.namespace, &a.topic).cmp(&(&b.namespace, &b.topic)));
    format.show(&topics, || print_list(admin, "topics", &topics, table))
}

pub(super) async fn describe(admin: &Admin, format: Format, name: &str) -> anyhow::Result<()> {
    let (name, queues) =
        (name.strip_prefix("topic://").unwrap_or(name), admin.get::<Vec<QueueView>>(QUEUES_PATH).await?);
    let (subscribers_by_pattern, mut found) = (subscribers_by_pattern(&queues), fetch(admin).await?);
    found.retain(|topic| topic.address.as_deref() == Some(name));
    if found.is_empty() {
        found.extend(
            subscribers_by_pattern.keys().filter(|namespace| admin.covers(namespace)).map(|it| undeclared(it, name)),
        );
    }
    found.iter_mut().for_each(|topic| topic.find_subscribers(&subscribers_by_pattern));
    found.retain(|topic| topic.address.is_some() || !topic.subscribers.is_empty());
    let topic = match &found[..] {
        [topic] => topic,
        [] => {
            return Err(
                Exit::NotFound.because(format!("no Topic has the address {name:?}, and nothing subscribes to it"))
            );
        }
        _ => {
            let namespaces = joined(found.iter().map(|topic| &topic.namespace));
            return Err(Exit::Usage.because(format!("several namespaces have {name:?}; choose with -n: {namespaces}")));
        }
    };
    let (mut senders, pattern) =
        (admin.get::<Vec<LinkView>>(&within(LINKS_PATH, Some(&topic.namespace))).await?, Pattern::parse(&topic.topic)?);
    senders.retain(|link| {
        let address = link.address.as_deref().and_then(|raw| Address::parse(raw, Side::Target, None).ok());
        let address = address.filter(|address| address.kind != AddressKind::Management);
        let leads_here = address.is_some_and(|address| address.name == name || pattern.matches(&address.name));
        link.role == LinkRole::Sender && link.queue.is_none() && leads_here
    });
    let queues = queues.iter().filter(|queue| topic.subscribers.contains(&queue.id)).collect();
    let description = TopicDescription { topic, queues, senders };
    format.show(&description, || {
        table(&found).print()?;
        if topic.exchange.is_some() || !topic.subscriptions.is_empty() {
            print_part("Routing", &found, routing_table)?;
        }
        print_part("Subscribers", &description.queues, subscribers_table)?;
        print_part("Senders", &description.senders, connections::links_table)
    })
}

impl Topic {
    fn find_subscribers(&mut self, subscribers_by_pattern: &BTreeMap<&str, Subscribers>) {
        let (Some(subscribers), Ok(own)) =
            (subscribers_by_pattern.get(self.namespace.as_str()), Pattern::parse(&self.topic))
        else {
            return;
        };
        let exact: Vec<_> = match own.has_wildcards() {
            true => subscribers.exact.values().collect(),
            false => subscribers.exact.get(self.topic.as_str()).into_iter().collect(),
        };
        let mut excluded = BTreeSet::new();
        for (pattern, rules) in exact.into_iter().chain(subscribers.wild.values()) {
            let (covers, overlaps) = (pattern.covers(&own), pattern.overlaps(&own));
            for &(queue, excludes) in rules {
                match excludes {
                    true if covers => _ = excluded.insert(queue),
                    false if overlaps => _ = self.subscribers.insert(queue),
                    _ => {}
                }
            }
        }
        self.subscribers.retain(|queue| !excluded.contains(queue));
    }
}

async fn fetch(admin: &Admin) -> anyhow::Result<Vec<Topic>> {
    let views: Vec<TopicView> = admin.get(&within(TOPICS_PATH, admin.namespace())).await?;
    let topic =
        |TopicView { namespace, address, topic, subscription_policy, declared, exchange, subscriptions }| Topic {
            exchange,
            subscriptions,
            address: Some(address),
            declared,
            subscription_policy,
            ..undeclared(&namespace, &topic)
        };
    Ok(views.into_iter().map(topic).collect())
}

fn undeclared(namespace: &str, topic: &str) -> Topic {
    Topic { namespace: namespace.into(), topic: topic.into(), ..Topic::default() }
}

fn subscribers_by_pattern(queues: &[QueueView]) -> BTreeMap<&str, Subscribers<'_>> {
    let mut subscribers_by_pattern = BTreeMap::<_, Subscribers>::new();
    for queue in queues.iter().filter(|queue| !queue.retained) {
        for rule in &queue.subscriptions {
            let Ok(pattern) = Pattern::parse(&rule.topic) else { continue };
            let subscribers =
                subscribers_by_pattern.entry(rule.namespace.as_deref().unwrap_or(&queue.namespace)).or_default();
            let patterns = if pattern.has_wildcards() { &mut subscribers.wild } else { &mut subscribers.exact };
            patterns.entry(&rule.topic).or_insert((pattern, Vec::new())).1.push((queue.id, rule.exclude));
        }
    }
    subscribers_by_pattern
}

fn table(topics: &[Topic]) -> Table {
    let mut table = Table::new(&["NAMESPACE", "TOPIC", "ADDRESS", "DECLARED", "SUBSCRIBERS"]);
    for Topic { namespace, address, topic, declared, subscribers, .. } in topics {
        let declared = if *declared { "yes" } else { "no" };
        table.row(&[namespace, topic, &or_dash(address.as_ref()), &declared, &subscribers.len()]);
    }
    table
}

fn routing_table(topics: &[Topic]) -> Table {
    let mut table = Table::new(&["EXCHANGE", "INTERNAL", "ALTERNATE", "SUBSCRIBES TO"]);
    for Topic { exchange, subscriptions, .. } in topics {
        let kind = or_dash(exchange.as_ref().map(|ExchangeSpec { r#type, hash, .. }| match hash {
            Some(HashInput::Header(name)) => format!("{type:?} of {name}"),
            Some(HashInput::Property(property)) => format!("{type:?} of {property:?}"),
            None => format!("{type:?}"),
        }));
        let kind = if exchange.as_ref().is_some_and(|it| it.delayed) { format!("{kind}, delayed") } else { kind };
        let internal = if exchange.as_ref().is_some_and(|it| it.internal) { "yes" } else { "no" };
        let alternate = or_dash(exchange.as_ref().and_then(|it| it.alternate.as_ref()));
        table.row(&[&kind, &internal, &alternate, &joined(subscriptions)]);
    }
    table
}

fn subscribers_table(queues: &[&QueueView]) -> Table {
    let mut table = Table::new(&["NAMESPACE", "NAME", "KIND", "ID", "MESSAGES", "CONSUMERS", "SUBSCRIBES TO"]);
    for QueueView { namespace, name, kind, id, live, subscriptions, .. } in queues {
        table.row(&[namespace, name, &kind.as_str(), id, &live.messages, &live.consumers, &joined(subscriptions)]);
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A rule that starts with `!` excludes.
    fn gets_some_of(topic: &str, rules: &[&str]) -> bool {
        let mut subscribers = Subscribers::default();
        for rule in rules {
            let text = rule.trim_start_matches('!');
            let pattern = Pattern::parse(text).unwrap();
            let patterns = if pattern.has_wildcards() { &mut subscribers.wild } else { &mut subscribers.exact };
            patterns.insert(text, (pattern, vec![(QueueId(1), rule.starts_with('!'))]));
        }
        let mut topic = undeclared("shop", topic);
        topic.find_subscribers(&BTreeMap::from([("shop", subscribers)]));
        !topic.subscribers.is_empty()
    }

    #[test]
    fn a_subscriber_is_one_that_shares_any_topic() {
        for (a, b) in
            [("a/b", "a/b"), ("a/b", "a/>"), ("a/*/c", "a/b/*"), ("*/b", "a/>"), ("ab*", "a*"), ("#a/*", "#a/b")]
        {
            assert!(gets_some_of(a, &[b]) && gets_some_of(b, &[a]), "{a} {b}");
        }
        for (a, b) in [("a/b", "a/c"), ("a", "a/>"), ("a/*", "a/*/c"), ("ab*", "ac*"), ("ab*", "a"), ("#a/b", ">")] {
            assert!(!gets_some_of(a, &[b]) && !gets_some_of(b, &[a]), "{a} {b}");
        }
    }

    #[test]
    fn an_exclusion_counts_only_if_it_leaves_nothing() {
        assert!(gets_some_of("a/>", &["a/>", "!a/b"]));
        assert!(!gets_some_of("a/b", &["a/>", "!a/b"]));
        assert!(!gets_some_of("a/b", &["!a/c"]));
    }
}
