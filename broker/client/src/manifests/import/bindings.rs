//! Bindings become subscriptions. A chain of exchanges becomes one subscription with the filters of all its links.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use moorline_model::{FilterSpec, QueueSpec, Spec, Subscription};
use moorline_routing::limits::MAX_SUBSCRIPTIONS_PER_QUEUE;
use moorline_routing::rabbitmq::binding_filter;

use super::definitions::{Binding, Definitions, DestinationType};
use super::exchanges::Exchanges;
use super::{Vhost, check};

const NO_SOURCE: &str = "its source is not imported. RabbitMQ exports no internal exchange, so add those to the file";

/// By the queue's name.
pub type Subscriptions<'a> = BTreeMap<&'a str, Vec<Subscription>>;

impl Vhost<'_> {
    pub(super) fn read_bindings<'a>(&mut self, all: &'a Definitions, exchanges: &Exchanges) -> Subscriptions<'a> {
        let vhost = self.name;
        let (mut to_queues, mut to_exchanges) = (Subscriptions::new(), HashMap::<&str, Vec<Subscription>>::new());
        // Every queue is bound to the exchange without a name, here as there.
        for binding in all.bindings.iter().filter(|binding| binding.vhost == vhost && !binding.source.is_empty()) {
            let Binding { source, destination, routing_key, .. } = binding;
            let subject = format!("binding of {source:?} to {destination:?} by {routing_key:?}");
            match (subscription(binding, exchanges), binding.destination_type) {
                (Err(cause), _) => self.remark(subject, format!("is left out: {cause}")),
                (Ok(found), DestinationType::Queue) => to_queues.entry(destination).or_default().push(found),
                (Ok(found), DestinationType::Exchange) if exchanges.contains_key(destination) => {
                    self.remark(
                        subject,
                        "joins exchanges, so the queues that are behind it now subscribe to its source",
                    );
                    to_exchanges.entry(destination).or_default().push(found);
                }
                _ => self.remark(subject, "is left out: its destination is not imported"),
            }
        }
        for (queue, subscriptions) in &mut to_queues {
            *subscriptions = self.with_upstream(queue, std::mem::take(subscriptions), &to_exchanges);
        }
        to_queues
    }

    /// Each subscription once, and then those that reach it through other exchanges. Circles end by repeating one.
    fn with_upstream(
        &mut self,
        queue: &str,
        own: Vec<Subscription>,
        to_exchanges: &HashMap<&str, Vec<Subscription>>,
    ) -> Vec<Subscription> {
        let (mut found, mut lost, mut arrivals, mut next) = (Vec::new(), BTreeSet::new(), own, 0);
        loop {
            for subscription in arrivals.drain(..) {
                if found.contains(&subscription) {
                    continue;
                } else if found.len() == MAX_SUBSCRIPTIONS_PER_QUEUE {
                    lost.insert(format!("loses its bindings beyond the limit of {MAX_SUBSCRIPTIONS_PER_QUEUE}"));
                } else {
                    found.push(subscription);
                }
            }
            let Some(Subscription { topic, filter, .. }) = found.get(next) else { break };
            for upstream in to_exchanges.get(topic.as_str()).into_iter().flatten() {
                match both(&upstream.filter, filter) {
                    Both::Are(filter) => arrivals.push(Subscription { filter, ..upstream.clone() }),
                    Both::Never => {}
                    Both::Inexpressible => drop(lost.insert(format!(
                        "loses what comes from {:?} through {topic:?}: one subscription cannot ask for both bindings",
                        upstream.topic
                    ))),
                }
            }
            next += 1;
        }
        lost.into_iter().for_each(|message| self.remark(format!("queue {queue:?}"), message));
        found
    }
}

fn subscription(binding: &Binding, exchanges: &Exchanges) -> Result<Subscription, String> {
    let kind = exchanges.get(&binding.source).ok_or(NO_SOURCE)?.kind;
    let arguments = binding.arguments.to_amqp();
    let filter = binding_filter(kind, &binding.routing_key, arguments.value()).map_err(|error| error.description)?;
    let subscription = Subscription { topic: binding.source.clone(), filter, ..Subscription::default() };
    let alone = QueueSpec { address: "-".into(), subscriptions: vec![subscription.clone()], ..QueueSpec::default() };
    check(&Spec::Queue(alone)).map(|()| subscription)
}

enum Both {
    Are(FilterSpec),
    Never,
    Inexpressible,
}

/// Filters of different kinds must all match, but several of one kind would be alternatives.
fn both(first: &FilterSpec, second: &FilterSpec) -> Both {
    let mut all = first.clone();
    all.subjects.extend(second.subjects.iter().cloned());
    all.subject_patterns.extend(second.subject_patterns.iter().cloned());
    all.headers.extend(second.headers.iter().cloned());
    all.selectors.extend(second.selectors.iter().cloned());
    all.subject_patterns.remove("#");
    match (all.subjects.len(), all.subject_patterns.len(), all.headers.len()) {
        (2.., ..) => Both::Never,
        (_, 2.., _) | (.., 2..) => Both::Inexpressible,
        _ => Both::Are(all),
    }
}
