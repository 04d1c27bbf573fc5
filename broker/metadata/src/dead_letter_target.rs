//! From a `deadLetter` setting to queues, within the rights of the client that chose it.

use std::sync::Arc;

use moorline_amqp::message::ExchangeRoute;
use moorline_model::{DEAD_MESSAGE_QUEUE, DeadLetter, Error};
use moorline_routing::Clock;
use parking_lot::RwLock;

use crate::access::{Need, Profile};
use crate::route::{Hop, Route};
use crate::routing_table::RoutingTable;
use crate::topology::QueueRecord;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeadLetterWay<'a> {
    /// To the namespace's `#DEAD_MSG_QUEUE`, which takes no right.
    Default,
    Queue(&'a str),
    Exchange(ExchangeRoute<'a>),
}

impl<'a> DeadLetterWay<'a> {
    pub fn of(setting: &'a DeadLetter, own_key: &'a str) -> Self {
        let key = setting.routing_key.as_deref().unwrap_or(own_key);
        match (setting.queue.as_deref(), setting.exchange.as_deref()) {
            (Some(queue), _) => Self::Queue(queue),
            (None, Some("")) => Self::Queue(key),
            (None, Some(exchange)) => Self::Exchange(ExchangeRoute { exchange, key }),
            (None, None) => Self::Default,
        }
    }

    pub fn passage(self) -> ExchangeRoute<'a> {
        match self {
            Self::Default => ExchangeRoute { exchange: "", key: DEAD_MESSAGE_QUEUE },
            Self::Queue(key) => ExchangeRoute { exchange: "", key },
            Self::Exchange(passage) => passage,
        }
    }

    fn check(self, table: &RoutingTable, profile: &Profile) -> Result<(), Error> {
        match self {
            Self::Default => Ok(()),
            Self::Queue(name) => profile.check(&Need::PublishToQueue(name.to_owned())),
            Self::Exchange(ExchangeRoute { exchange, .. }) => {
                let topic = table.topic(&profile.namespace, exchange).map(|record| record.topic.clone());
                let check = |topic: &str| profile.check(&Need::PublishToTopic(topic.to_owned()));
                check(topic.as_deref().unwrap_or(exchange)).map_err(|error| check(exchange).err().unwrap_or(error))
            }
        }
    }
}

/// Whether a client may name this target. One that each message's key decides is checked for each message.
pub fn check_dead_letter_target(table: &RoutingTable, profile: &Profile, setting: &DeadLetter) -> Result<(), Error> {
    match DeadLetterWay::of(setting, "") {
        DeadLetterWay::Queue("") => Ok(()),
        way => way.check(table, profile),
    }
}

/// None if the target is missing or forbidden, or no binding matches.
pub fn dead_letter_queues(
    lock: &RwLock<RoutingTable>,
    source: &QueueRecord,
    way: DeadLetterWay,
    extra_keys: &[String],
    message: &[u8],
    draw: u64,
    clock: Clock,
) -> Vec<Arc<QueueRecord>> {
    let (table, namespace) = (lock.read(), &source.key.namespace);
    // What a resource or a template names is the administrator's choice. So is anything, while the broker is open.
    let chooser = source.creation().filter(|made| made.asked.dead_letter.is_some() && !made.profile.is_empty());
    if let Some(made) = chooser.filter(|_| way != DeadLetterWay::Default)
        && table.profile(namespace, &made.profile).is_none_or(|profile| way.check(&table, &profile).is_err())
    {
        return Vec::new();
    }
    let DeadLetterWay::Exchange(ExchangeRoute { exchange, key }) = way else {
        let queue = table.queue(namespace, way.passage().key).filter(|entry| !entry.record.is_retained());
        return Vec::from_iter(queue.map(|entry| entry.record.clone()));
    };
    let Some(topic) = table.topic(namespace, exchange) else { return Vec::new() };
    let first = Hop::first(&table, namespace, exchange, topic.topic.clone());
    drop(table);
    let mut route = Route::new(namespace, first, Some(key.to_owned()), extra_keys.to_vec(), draw, clock);
    route.run(lock, message, || true);
    let table = lock.read();
    route.reached().filter_map(|(id, _)| Some(table.entry(id)?.record.clone())).collect()
}
