//! Finds the queues that a message on a topic reaches. Publishing, dead letters and `explain` all go by this.
//!
//! ```text
//! hop ─▶ for each key ─┬─▶ queues that subscribe to its topic ─▶ reached
//!  ▲                   └─▶ Topics that do ──┐
//!  └── each Topic once ◀────────────────────┴── its alternate, if nothing took the message
//! ```
//!
//! A route advances one selection at a time and keeps no reference to the table. Its driver can therefore let go
//! of the lock, or leave an I/O thread, however many Topics a tenant has chained together.

mod share;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use moorline_amqp::{Data, Value};
use moorline_model::{Error, QueueId, is_memory};
use moorline_routing::limits::{MAX_EXTRA_KEYS, MAX_KEY_BYTES};
use moorline_routing::{Clock, Filter, Lookup, Message, Pattern, Selection};
use parking_lot::RwLock;

use crate::access::Need;
use crate::routing_table::{Namespace, RoutingTable};
use crate::topology::TopicRecord;

/// A topic that the message is published to.
#[derive(Clone)]
pub struct Hop {
    pub topic: String,
    /// The Topic by whose address the message comes there, if it does.
    pub through: Option<(Arc<str>, Arc<TopicRecord>)>,
    /// The earlier hop that passed it on.
    pub from: Option<usize>,
    pub is_alternate: bool,
}

enum Subscriber {
    Queue(QueueId),
    Topic(Arc<str>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Unfinished,
    /// [`Route::try_filters`] has to come next, off the I/O threads.
    NeedsFilters,
    Finished,
}

pub struct Route {
    namespace: String,
    /// At least one. `None` stands for the message's subject.
    keys: Vec<Option<String>>,
    /// A random number, for exchanges that choose by chance.
    draw: u64,
    /// For filters that ask the time.
    clock: Clock,
    /// What a forecast has left. It has no message, and whatever might take one counts as reached.
    forecast_steps: Option<usize>,
    hops: Vec<Hop>,
    visited: HashSet<Arc<str>>,
    /// The present hop, how many of the keys have been selected for there, and whether anything took the message.
    current: usize,
    keys_done: usize,
    is_taken: bool,
    /// Of the latest selection.
    undecided: Vec<(Subscriber, Arc<Filter>)>,
    matched: Vec<Subscriber>,
    /// Each with the first hop that reached it.
    reached: BTreeMap<QueueId, usize>,
    /// Those that it needed, and that are not there or not allowed.
    missing_alternates: Vec<String>,
}

impl Hop {
    /// Where a message starts whose address has this name and stands for this topic.
    pub fn first(table: &RoutingTable, namespace: &str, name: &str, topic: String) -> Self {
        let through = table.topic(namespace, name).map(|record| (name.into(), record));
        Self { topic, through, from: None, is_alternate: false }
    }

    /// Whether a message that starts here waits for its `x-delay`.
    pub fn delays(&self) -> bool {
        self.through.as_ref().and_then(|(_, record)| record.exchange.as_ref()).is_some_and(|exchange| exchange.delayed)
    }

    /// Whether its queues' subscriptions alone say where a message with one key goes, so that it needs no [`Route`].
    /// `queues` is its topic's lookup among those.
    pub fn is_last(&self, namespace: &Namespace, queues: &Lookup) -> bool {
        self.through.as_ref().is_none_or(|(_, record)| record.alternate().is_none())
            && (namespace.topic_index.is_empty() || namespace.topic_index.lookup(&self.topic).is_empty())
            && !queues.has_weights()
    }
}

impl Route {
    pub fn new(
        namespace: &str,
        first: Hop,
        key: Option<String>,
        extra_keys: Vec<String>,
        draw: u64,
        clock: Clock,
    ) -> Self {
        Self {
            namespace: namespace.to_owned(),
            keys: [key].into_iter().chain(extra_keys.into_iter().map(Some)).collect(),
            draw,
            clock,
            forecast_steps: None,
            visited: first.through.iter().map(|(address, _)| address.clone()).collect(),
            hops: vec![first],
            current: 0,
            keys_done: 0,
            is_taken: false,
            undecided: Vec::new(),
            matched: Vec::new(),
            reached: BTreeMap::new(),
            missing_alternates: Vec::new(),
        }
    }

    /// The route to every queue that some message with this key, or with `None` any key, would reach. It spends a step
    /// on each hop and each subscriber that it finds, and ends early once there are none left.
    pub fn forecast(
        table: &RwLock<RoutingTable>,
        namespace: &str,
        first: Hop,
        key: Option<String>,
        steps: &mut usize,
    ) -> Self {
        let mut route = Self { forecast_steps: Some(*steps), ..Self::new(namespace, first, key, Vec::new(), 0, || 0) };
        while route.advance(&table.read(), &[]) != Progress::Finished {}
        *steps = route.forecast_steps.unwrap_or(0);
        route
    }

    pub fn hops(&self) -> &[Hop] {
        &self.hops
    }

    /// In ascending order, each with the position of its hop.
    pub fn reached(&self) -> impl Iterator<Item = (QueueId, usize)> {
        self.reached.iter().map(|(&queue, &hop)| (queue, hop))
    }

    pub fn missing_alternates(&self) -> &[String] {
        &self.missing_alternates
    }

    pub fn has_used_alternate(&self) -> bool {
        self.hops.iter().any(|hop| hop.is_alternate)
    }

    /// Takes one step, which is short enough for an I/O thread.
    pub fn advance(&mut self, table: &RoutingTable, message: &[u8]) -> Progress {
        if !self.undecided.is_empty() {
            return Progress::NeedsFilters;
        }
        while let Some(subscriber) = self.matched.pop() {
            self.take_in(table, subscriber);
        }
        if self.keys_done == self.keys.len() {
            if !self.is_taken {
                self.try_alternate(table);
            }
            (self.current, self.keys_done, self.is_taken) = (self.current + 1, 0, false);
        }
        let Some(namespace) = table.namespace(&self.namespace).filter(|_| self.current < self.hops.len()) else {
            return Progress::Finished;
        };
        match self.forecast_steps {
            None => self.select(table, namespace, message),
            Some(0) => return Progress::Finished,
            Some(left) => self.forecast_steps = Some(left.saturating_sub(1 + self.select_possible(table, namespace))),
        }
        Progress::Unfinished
    }

    /// Decides on the costly filters, for as long as `has_time` says so after each.
    pub fn try_filters(&mut self, message: &[u8], mut has_time: impl FnMut() -> bool) {
        let message =
            Message::new(message, self.keys[self.keys_done.saturating_sub(1)].as_deref()).with_clock(self.clock);
        while let Some((subscriber, filter)) = self.undecided.pop() {
            self.matched.extend(filter.matches(&message).then_some(subscriber));
            if !has_time() {
                return;
            }
        }
    }

    /// Goes on off the I/O threads, holding the lock for one step at a time. Returns whether it has finished, which it
    /// does unless `has_time` says no.
    pub fn run(&mut self, table: &RwLock<RoutingTable>, message: &[u8], mut has_time: impl FnMut() -> bool) -> bool {
        loop {
            let progress = self.advance(&table.read(), message);
            match progress {
                Progress::Finished => return true,
                Progress::NeedsFilters => self.try_filters(message, &mut has_time),
                Progress::Unfinished => {}
            }
            if !has_time() {
                return false;
            }
        }
    }

    fn select(&mut self, table: &RoutingTable, namespace: &Namespace, bytes: &[u8]) {
        let (hop, key) = (&self.hops[self.current], self.keys[self.keys_done].as_deref());
        let message = Message::new(bytes, key).with_clock(self.clock);
        let (mut queues, mut topics) = (Selection::default(), Selection::default());
        namespace.index.select(&namespace.index.lookup(&hop.topic), &message, &mut queues);
        namespace.topic_index.select(&namespace.topic_index.lookup(&hop.topic), &message, &mut topics);

        self.matched.extend(queues.matched().iter().map(|&queue| Subscriber::Queue(queue)));
        self.matched.extend(topics.matched().iter().cloned().map(Subscriber::Topic));
        self.undecided.extend(queues.candidates().iter().map(|(queue, it)| (Subscriber::Queue(*queue), it.clone())));
        self.undecided.extend(topics.candidates().iter().map(|(at, it)| (Subscriber::Topic(at.clone()), it.clone())));
        if self.keys_done == 0 && !(queues.weighted().is_empty() && topics.weighted().is_empty()) {
            let exchange = hop.through.as_ref().and_then(|(_, record)| record.exchange.as_ref());
            let seed = share::seed(exchange, key, bytes, self.draw);
            self.matched.extend(share::choose(table, seed, queues.weighted(), topics.weighted()));
        }
        self.keys_done += 1;
    }

    /// Returns how many subscribers it found. One that only might take the message does not keep it from the alternate.
    fn select_possible(&mut self, table: &RoutingTable, namespace: &Namespace) -> usize {
        let (topic, key) = (&self.hops[self.current].topic, self.keys[self.keys_done].as_deref());
        let (queues, topics) = (namespace.index.forecast(topic, key), namespace.topic_index.forecast(topic, key));
        self.matched.extend(queues.matched().iter().map(|&queue| Subscriber::Queue(queue)));
        self.matched.extend(topics.matched().iter().cloned().map(Subscriber::Topic));
        queues.uncertain().for_each(|&queue| _ = self.reached.entry(queue).or_insert(self.current));
        topics.uncertain().for_each(|address| self.pass_on(table, address.clone(), false));
        self.keys_done += 1;
        self.matched.len() + queues.uncertain().count() + topics.uncertain().count()
    }

    fn take_in(&mut self, table: &RoutingTable, subscriber: Subscriber) {
        match subscriber {
            Subscriber::Queue(queue) => {
                self.reached.entry(queue).or_insert(self.current);
                self.is_taken = self.is_taken || self.takes_responsibility(table, queue);
            }
            Subscriber::Topic(address) => {
                self.is_taken = true;
                self.pass_on(table, address, false);
            }
        }
    }

    /// Another namespace's queue, a retained one or a listener such as `moorline tap` must not keep a message from the
    /// alternate.
    fn takes_responsibility(&self, table: &RoutingTable, queue: QueueId) -> bool {
        table.entry(queue).map(|entry| &entry.record).is_some_and(|record| {
            let is_listener = is_memory(record.group) && record.bindings().next().is_none();
            record.key.namespace == self.namespace && !record.is_retained() && !is_listener
        })
    }

    /// A client's choice of alternate holds only while its profile may publish there.
    fn try_alternate(&mut self, table: &RoutingTable) {
        let Some(exchange) = self.hops[self.current].through.as_ref().and_then(|(_, it)| it.exchange.as_ref()) else {
            return;
        };
        let allows = |need: Need| {
            let maker = || table.profile(&self.namespace, &exchange.profile);
            exchange.profile.is_empty() || maker().is_some_and(|maker| maker.check(&need).is_ok())
        };
        match exchange.alternate.as_deref() {
            None => {}
            Some("") => {
                let queues = self.keys.iter().flatten().filter_map(|key| table.queue_by_key(&self.namespace, key));
                for entry in queues {
                    match entry.record.key.name.to_string() {
                        name if !allows(Need::PublishToQueue(name.clone())) => self.missing_alternates.push(name),
                        _ => _ = self.reached.entry(entry.record.id).or_insert(self.current),
                    }
                }
            }
            Some(address) => {
                let topic = table.topic(&self.namespace, address).map(|record| record.topic.clone());
                let is_one_topic = |topic: &String| Pattern::parse(topic).is_ok_and(|topic| !topic.has_wildcards());
                if topic.filter(is_one_topic).is_some_and(|topic| allows(Need::PublishToTopic(topic))) {
                    self.pass_on(table, address.into(), true);
                } else {
                    self.missing_alternates.push(address.to_owned());
                }
            }
        }
    }

    fn pass_on(&mut self, table: &RoutingTable, address: Arc<str>, is_alternate: bool) {
        if self.visited.insert(address.clone())
            && let Some(record) = table.topic(&self.namespace, &address)
        {
            let (topic, from) = (record.topic.clone(), Some(self.current));
            self.hops.push(Hop { topic, through: Some((address, record)), from, is_alternate });
        }
    }
}

/// The routing keys in a message's `x-cc`.
pub fn extra_keys(annotation: Value) -> Result<Vec<String>, Error> {
    let key = |item: Value| item.as_text().filter(|key| key.len() <= MAX_KEY_BYTES).map(str::to_owned);
    let keys: Option<Vec<_>> = match annotation.data() {
        Data::List(items) | Data::Array(items) => items.take(MAX_EXTRA_KEYS + 1).map(key).collect(),
        _ => None,
    };
    keys.filter(|keys| keys.len() <= MAX_EXTRA_KEYS).ok_or_else(|| {
        Error::invalid(format!(
            "x-cc must be a list of up to {MAX_EXTRA_KEYS} strings, of up to {MAX_KEY_BYTES} bytes each"
        ))
    })
}
