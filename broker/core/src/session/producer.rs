//! Finds the queues that a link's messages go to.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use bytes::Bytes;
use moorline_amqp::{Envelope, Value};
use moorline_metadata::{
    Hop, Need, Place, Profile, Progress, QueueEntry, Revision, Route, RoutingTable, can_create, copied_to, extra_keys,
    for_publishing, missing_queue,
};
use moorline_model::{Error, ErrorKind, GroupId, QueueId};
use moorline_node::Client;
use moorline_queue::DeliveryOptions;
use moorline_routing::rabbitmq::delay_ms;
use moorline_routing::{
    Address, AddressKind, Filter, Form, Lookup, Message, NodeType, Selection, Side, is_temporary_name, own_queue_name,
};
use moorline_runtime::{now, unix_ms};

use super::draft::{Target, delivery_options_of};
use super::outbox::paused;
use crate::broker::Broker;
use crate::evaluator::Trial;
use crate::labels::Label;
use crate::limits::INLINE_ROUTE_TIME;

/// Where a message goes, from a protocol that says so beside it and has no credit for publishers.
///
/// The front end has put the annotations `x-exchange` and `x-routing-key` on the message. It waits for room where
/// another would be refused, and a missing queue leaves it unrouted.
pub struct Addressing {
    /// In RabbitMQ's form.
    pub address: Address<'static>,
    /// The client wants the message back if it reaches no queue.
    pub returns: bool,
}

/// Who publishes, and by what table.
pub(super) struct Router<'a> {
    pub table: &'a RoutingTable,
    pub client: &'a Client,
    pub profile: &'a Profile,
    pub broker: &'a Broker,
}

pub(super) enum Routed<'a> {
    To(Routing<'a>),
    Costly(Undecided),
    /// The client may have this queue created.
    Missing(String),
    /// It names a temporary node, which may be too new for the table.
    Unknown,
    /// Its [`Addressing`] names no queue.
    Nowhere,
    /// The link's exchange has been deleted.
    Gone(Error),
}

/// Where a message goes, and on what terms.
#[derive(Clone, Copy)]
pub(super) struct Routing<'a> {
    /// Sorted, and perhaps none.
    pub targets: &'a [Target],
    pub delivery_options: DeliveryOptions,
    pub way: Way,
    pub need: &'a Arc<Need>,
}

/// A message goes to the targets, to each candidate whose trial says so, and to where its route ends.
pub(super) struct Undecided {
    pub route: Option<Box<Route>>,
    pub targets: Vec<Target>,
    pub candidates: Vec<Target>,
    pub trials: Vec<Trial>,
    pub subject: Option<String>,
    pub delivery_options: DeliveryOptions,
    pub way: Way,
    pub need: Arc<Need>,
}

impl From<Routing<'_>> for Undecided {
    fn from(Routing { targets, delivery_options, way, need }: Routing) -> Self {
        let (route, candidates, trials, subject) = Default::default();
        Self {
            route,
            targets: targets.to_vec(),
            candidates,
            trials,
            subject,
            delivery_options,
            way,
            need: need.clone(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    Queue,
    Topic,
    /// A topic, written as `/exchanges/…`.
    Exchange,
}

/// What a link owes its profile's rate.
#[derive(Default)]
pub(super) struct RateDebt {
    /// Its credit when it last paid.
    pub credit: u32,
    /// When it may have more.
    pub due: Option<Instant>,
}

pub(super) struct Producer {
    pub debt: RateDebt,
    /// Without one, each message has its own.
    address: Option<Address<'static>>,
    /// The last message's `to` and `x-opt-jms-dest`, since the next is likely to have the same.
    last_to: (String, Option<NodeType>),
    last_addressing: Option<Arc<Addressing>>,
    plan: Option<Plan>,
    selection: Selection,
    /// The last message's, unless they are the plan's.
    targets: Vec<Target>,
}

/// What an address came to.
struct Plan {
    /// The last version of the table in which it was found to hold.
    version: u64,
    /// The address's name, and what its meaning depends on.
    name: String,
    revision: Revision,
    way: Way,
    need: Arc<Need>,
    subject: Option<String>,
    label: Option<Label>,
    /// Whether a message's `x-cc` counts.
    has_extra_keys: bool,
    /// Whether its `x-delay` does.
    delays: bool,
    /// For a topic, where a route starts, and whether every message needs one.
    first_hop: Option<Hop>,
    needs_route: bool,
    /// Where the targets depend on the message, and are worked out for each.
    lookup: Option<Lookup>,
    targets: Vec<Target>,
}

impl Producer {
    pub fn new(address: Option<Address<'static>>) -> Self {
        let (debt, last_to, last_addressing, plan, selection, targets) = Default::default();
        Self { debt, address, last_to, last_addressing, plan, selection, targets }
    }

    /// The client's rights have changed.
    pub fn forget_plan(&mut self) {
        self.plan = None;
    }

    /// The groups that its messages wait for: that of its queue, or else those that its last message went to.
    pub fn groups(&self, table: &RoutingTable, client: &Client) -> BTreeSet<GroupId> {
        let queue = self.address.as_ref().filter(|address| address.kind != AddressKind::Topic);
        let own =
            queue.and_then(|address| table.queue(&client.namespace, &address.name)).map(|entry| entry.record.group);
        let last = self.plan.iter().flat_map(|plan| if plan.needs_route { &self.targets } else { &plan.targets });
        last.filter(|target| !target.nonblocking).map(|target| target.group).chain(own).collect()
    }

    /// Whether the link leads to a queue that takes no messages for now.
    pub fn is_paused(&self, table: &RoutingTable, client: &Client) -> bool {
        let queue = self.address.as_ref().filter(|address| address.kind != AddressKind::Topic);
        queue.and_then(|address| table.queue(&client.namespace, &address.name)).is_some_and(is_paused)
    }

    /// A message for `/exchanges/…` is replaced by one that says so.
    #[inline]
    pub fn route(
        &mut self,
        router: &Router,
        message: &mut Bytes,
        addressing: Option<&Arc<Addressing>>,
        has_caught_up: bool,
        has_seen_keys: &mut bool,
    ) -> Result<Routed<'_>, Error> {
        let envelope = Envelope::read(message);
        *has_seen_keys |= envelope.has_key;
        router.admit(message.len(), envelope.user_id)?;
        if envelope.has_unreadable_time {
            return Err(Error::invalid(
                "x-opt-delivery-time and x-opt-delivery-delay must be integers, in milliseconds",
            ));
        }
        let mut delivery_options = delivery_options_of(&envelope);
        if let Some(addressing) = addressing {
            self.readdress(addressing);
        } else if self.address.is_none() {
            let no_address = || Error::invalid("the link has no target address, so the message needs a `to`");
            let to = envelope.to.and_then(Value::as_text).ok_or_else(no_address)?;
            let hint = envelope.jms_destination.and_then(NodeType::from_jms_dest);
            if (self.last_to.0.as_str(), self.last_to.1) != (to, hint) {
                Address::parse(to, Side::Target, hint).map_err(|error| Error::invalid(format!("bad `to`: {error}")))?;
                (self.last_to, self.plan) = ((to.to_owned(), hint), None);
            }
        }
        if self.plan.as_ref().is_none_or(|plan| plan.version != router.table.version()) && !self.renew_plan(router) {
            let is_to_topic = self.address.as_ref().is_some_and(|address| address.kind == AddressKind::Topic);
            match self.make_plan(router) {
                Ok(None) => {}
                Ok(Some(missing)) => return Ok(Routed::Missing(missing)),
                Err(error) if is_to_topic && error.kind == ErrorKind::NotFound => return Ok(Routed::Gone(error)),
                Err(error) if error.kind == ErrorKind::NotFound && !has_caught_up && self.is_to_temporary() => {
                    return Ok(Routed::Unknown);
                }
                Err(error) if error.kind == ErrorKind::NotFound && addressing.is_some_and(|it| it.is_to_queue()) => {
                    return self.without_queue(router, error);
                }
                Err(error) => return Err(error),
            }
        }
        let plan = self.plan.as_mut().expect("there is a plan by now");
        let extra_keys = envelope.extra_keys.filter(|_| plan.has_extra_keys).map(extra_keys).transpose()?;
        if !has_caught_up
            && plan.first_hop.is_none()
            && extra_keys.iter().flatten().any(|key| router.lacks_temporary(key))
        {
            return Ok(Routed::Unknown);
        }
        if plan.delays
            && let Some(delay_ms) = delay_ms(message)
        {
            delivery_options.due_unix_ms = delivery_options.due_unix_ms.max(Some(unix_ms() + delay_ms));
        }
        if let Some(label) = &plan.label {
            *message = label.put_on(message);
        }
        if plan.needs_route || extra_keys.is_some() {
            return plan.follow(router, message, extra_keys.unwrap_or_default(), delivery_options, &mut self.targets);
        }
        let Some(lookup) = &plan.lookup else { return Ok(plan.routing(delivery_options)) };

        let filtered = Message::new(message, plan.subject.as_deref()).with_clock(unix_ms);
        router.select(lookup, &filtered, &mut self.selection, &mut plan.targets);
        if self.selection.candidates().is_empty() {
            return Ok(plan.routing(delivery_options));
        }
        let candidate = |(queue, filter): &(QueueId, Arc<Filter>)| {
            // A consumer can apply its subscription's one filter, but not a Queue's several, nor see an exchange's key.
            let deferrable = plan.subject.is_none() && !router.table.entry(*queue)?.record.is_queue();
            Some((router.subscriber(*queue)?, Trial { filter: filter.clone(), deferrable }))
        };
        let (candidates, trials) = self.selection.candidates().iter().filter_map(candidate).unzip();
        let (targets, subject, need) = (plan.targets.clone(), plan.subject.clone(), plan.need.clone());
        Ok(Routed::Costly(Undecided {
            route: None,
            targets,
            candidates,
            trials,
            subject,
            delivery_options,
            way: plan.way,
            need,
        }))
    }

    /// A retained queue is likely to be back soon, so its publisher has to hear that the message was not stored.
    #[cold]
    fn without_queue(&self, router: &Router, error: Error) -> Result<Routed<'static>, Error> {
        let queue = router.table.queue(&router.client.namespace, &self.current_address()?.name);
        match queue.is_some_and(|entry| entry.record.is_retained()) {
            true => Err(Error::conflict(error)),
            false => Ok(Routed::Nowhere),
        }
    }

    fn is_to_temporary(&self) -> bool {
        self.current_address().is_ok_and(|address| is_temporary_name(&address.name))
    }

    fn current_address(&self) -> Result<Address<'_>, Error> {
        match self.address.as_ref().or(self.last_addressing.as_ref().map(|addressing| &addressing.address)) {
            Some(address) => Ok(address.clone()),
            None => Address::parse(&self.last_to.0, Side::Target, self.last_to.1)
                .map_err(|error| Error::invalid(format!("bad `to`: {error}"))),
        }
    }

    /// A plan holds for every key of its exchange.
    #[inline]
    fn readdress(&mut self, addressing: &Arc<Addressing>) {
        if self.last_addressing.as_ref().is_some_and(|last| Arc::ptr_eq(last, addressing)) {
            return;
        }
        let (last, Address { name, kind, key, .. }) =
            (self.last_addressing.replace(addressing.clone()), &addressing.address);
        self.plan.take_if(|_| last.is_none_or(|last| (&last.address.name, last.address.kind) != (name, *kind)));
        if let Some((subject, key)) = self.plan.as_mut().and_then(|plan| plan.subject.as_mut()).zip(key.as_deref()) {
            key.clone_into(subject);
        }
    }

    /// Keeps the plan if nothing that it depends on has changed with the table.
    fn renew_plan(&mut self, router: &Router) -> bool {
        let holds = |plan: &&mut Plan| {
            plan.revision == router.table.revision(&router.client.namespace, &plan.name, plan.way != Way::Queue)
        };
        self.plan.as_mut().filter(holds).map(|plan| plan.version = router.table.version()).is_some()
    }

    /// Makes a plan, or names the queue that has to be created first.
    #[cold]
    fn make_plan(&mut self, router: &Router) -> Result<Option<String>, Error> {
        let (mut address, has_addressing) = (self.current_address()?.into_owned(), self.last_addressing.is_some());
        if router.broker.settings.rabbitmq_compat {
            address.default_to_empty_key();
        }
        let (version, subject) = (router.table.version(), address.key.as_deref().map(str::to_owned));
        let found = for_publishing(router.table, router.client, router.profile, &address)?;
        let (need, label) = (Arc::new(found.need), Label::of(&address).filter(|_| !has_addressing));
        let is_topic = matches!(found.place, Place::Topic(..));
        let mut plan = Plan {
            version,
            name: address.name.to_string(),
            revision: router.table.revision(&router.client.namespace, &address.name, is_topic),
            way: Way::Queue,
            need,
            subject,
            label,
            has_extra_keys: address.is_rabbitmqs(),
            delays: false,
            first_hop: None,
            needs_route: false,
            lookup: None,
            targets: Vec::new(),
        };
        match found.place {
            Place::Queue(queue) if router.table.entry(queue).is_some_and(is_paused) => {
                return Err(paused(&format!("the queue {:?}", address.name)));
            }
            Place::Queue(queue) => plan.targets.extend(router.subscriber(queue)),
            // The queues that its `x-cc` names still get it.
            Place::MissingQueue if has_addressing => {}
            Place::MissingQueue => {
                // A link's own queue is not made again: it was deleted, and the link's detach is on the way.
                let creates = self.address.is_none()
                    && router.profile.create.on_publish
                    && can_create(&address, router.broker.settings.rabbitmq_compat);
                return if creates { Ok(Some(address.name.into_owned())) } else { Err(missing_queue(&address.name)) };
            }
            Place::Topic(topic, _) => {
                plan.way = if address.form == Form::RabbitMq { Way::Exchange } else { Way::Topic };
                let first = Hop::first(router.table, &router.client.namespace, &address.name, topic);
                if let Some(namespace) = router.table.namespace(&router.client.namespace) {
                    let lookup = plan.lookup.insert(namespace.index.lookup(&first.topic));
                    plan.needs_route = !first.is_last(namespace, lookup);
                }
                (plan.delays, plan.first_hop) = (first.delays(), Some(first));
                if let Some(lookup) = plan.lookup.take_if(|lookup| !lookup.depends_on_message()) {
                    router.select(&lookup, &Message::new(&[], None), &mut self.selection, &mut plan.targets);
                }
            }
        }
        self.plan = Some(plan);
        Ok(None)
    }
}

impl Addressing {
    fn is_to_queue(&self) -> bool {
        self.address.kind != AddressKind::Topic
    }
}

impl Plan {
    #[inline]
    fn routing(&self, delivery_options: DeliveryOptions) -> Routed<'_> {
        Routed::To(Routing { targets: &self.targets, delivery_options, way: self.way, need: &self.need })
    }

    /// For a message that passes through several Topics, or has several keys.
    #[inline(never)]
    fn follow<'a>(
        &'a self,
        router: &Router,
        message: &[u8],
        extra_keys: Vec<String>,
        delivery_options: DeliveryOptions,
        targets: &'a mut Vec<Target>,
    ) -> Result<Routed<'a>, Error> {
        let (way, need) = (self.way, &self.need);
        let Some(first) = self.first_hop.clone() else {
            let copies = copied_to(router.table, router.profile, extra_keys)?;
            *targets = router.targets(copies.into_iter().chain(self.targets.iter().map(|target| target.queue)));
            return Ok(Routed::To(Routing { targets, delivery_options, way, need }));
        };
        let mut route =
            Route::new(&router.client.namespace, first, self.subject.clone(), extra_keys, fastrand::u64(..), unix_ms);
        let started = now();
        loop {
            match route.advance(router.table, message) {
                Progress::Finished => break,
                Progress::Unfinished if (now() - started) < INLINE_ROUTE_TIME => {}
                Progress::Unfinished | Progress::NeedsFilters => {
                    let undecided = Routing { targets: &[], delivery_options, way, need }.into();
                    return Ok(Routed::Costly(Undecided { route: Some(Box::new(route)), ..undecided }));
                }
            }
        }
        *targets = router.targets_of(&route);
        Ok(Routed::To(Routing { targets, delivery_options, way, need }))
    }
}

impl Router<'_> {
    /// Checks what the profile demands of a message, wherever it goes.
    #[inline]
    fn admit(&self, size_bytes: usize, user_id: Option<Value>) -> Result<(), Error> {
        // The link's own limit is what the profile had when it attached.
        if let Some(most) = self.profile.limits.max_message_bytes.filter(|&most| size_bytes as u64 > most) {
            return Err(Error::over_limit(format!(
                "message size {size_bytes} is larger than configured max size {most}: the message is too large, as \
                 the profile's limits.maxMessageBytes is {most}"
            )));
        }
        if user_id.is_some_and(|claimed| !self.is_sender(claimed)) {
            let (name, namespace) = (&self.client.profile, &self.client.namespace);
            return Err(Error::unauthorized(format!(
                "the user-id is not the sender's: leave it out, or make it {name}@{namespace}"
            )));
        }
        Ok(())
    }

    fn lacks_temporary(&self, key: &str) -> bool {
        is_temporary_name(&own_queue_name(key.into())) && self.table.queue_by_key(&self.client.namespace, key).is_none()
    }

    /// Whether this is a name that the client could have logged in with. On an open broker, any is.
    fn is_sender(&self, user_id: Value) -> bool {
        let text = user_id.as_binary().and_then(|bytes| str::from_utf8(bytes).ok()).or(user_id.as_text());
        let home = if self.client.vhost.is_some() { &self.client.namespace } else { &self.broker.settings.namespace };
        let login = text.map(|text| text.rsplit_once('@').unwrap_or((text, home)));
        self.client.profile.is_empty()
            || login == Some((&self.client.profile, &self.client.namespace))
            || (self.profile.anonymous && text == Some("anonymous"))
    }

    fn select(&self, lookup: &Lookup, message: &Message, selection: &mut Selection, targets: &mut Vec<Target>) {
        let namespace = self.table.namespace(&self.client.namespace).expect("the lookup came from it");
        namespace.index.select(lookup, message, selection);
        targets.clear();
        targets.extend(selection.matched().iter().filter_map(|&queue| self.subscriber(queue)));
        targets.sort_unstable();
    }

    /// Where a finished route has led.
    pub fn targets_of(&self, route: &Route) -> Vec<Target> {
        if route.has_used_alternate() {
            self.broker.counters.sent_to_alternates.fetch_add(1, Ordering::Relaxed);
        }
        self.targets(route.reached().map(|(queue, _)| queue))
    }

    fn targets(&self, queues: impl Iterator<Item = QueueId>) -> Vec<Target> {
        let mut targets: Vec<_> = queues.filter_map(|queue| self.subscriber(queue)).collect();
        targets.sort_unstable();
        targets.dedup();
        targets
    }

    /// The subscriber as a target, unless its no-local filter leaves this producer out.
    fn subscriber(&self, queue: QueueId) -> Option<Target> {
        let entry = self.table.entry(queue)?;
        let no_local = !entry.record.is_queue() && entry.record.subscriptions.iter().any(|rule| rule.filter.no_local);
        (!(no_local && entry.is_local_to(self.client))).then_some(Target {
            group: entry.record.group,
            queue,
            unfiltered: false,
            has_key_settings: entry.key_settings.is_some(),
            nonblocking: entry.record.is_retained() || entry.record.key.namespace != self.client.namespace,
        })
    }
}

fn is_paused(entry: &QueueEntry) -> bool {
    entry.record.policy().paused.is_some_and(|paused| paused.ingress)
}
