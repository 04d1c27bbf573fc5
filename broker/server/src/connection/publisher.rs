//! Finds the queues that a link's messages go to.

use std::sync::Arc;

use bytes::Bytes;
use moorline_amqp::{Envelope, Error, Value};
use moorline_model::QueueId;
use moorline_queue::Terms;
use moorline_routing::{Address, AddressKind, Filter, Form, Lookup, Message, NodeType, Selection, Side};

use super::credit::Tab;
use super::draft::{Target, terms_of};
use crate::access::{Need, Profile};
use crate::clients::Client;
use crate::destination::{self, Place, missing_queue};
use crate::directory::{Directory, Node};
use crate::evaluator::Trial;
use crate::management::Label;
use crate::refusal::{invalid, over_limit, paused, unauthorized};

/// Who publishes, and by what table.
pub(super) struct Router<'a> {
    pub directory: &'a Directory,
    pub client: &'a Client,
    pub profile: &'a Profile,
    /// Where a login needs no `@NAMESPACE`.
    pub broker_namespace: &'a str,
}

pub(super) enum Routed<'a> {
    To(Course<'a>),
    Costly(Undecided),
    /// The client may have this queue created.
    Missing(String),
}

/// Where a message goes, and on what terms.
#[derive(Clone, Copy)]
pub(super) struct Course<'a> {
    /// Sorted, and perhaps none.
    pub targets: &'a [Target],
    pub terms: Terms,
    pub way: Way,
    pub need: &'a Arc<Need>,
}

/// A message goes to the targets, and to each candidate whose trial says so.
pub(super) struct Undecided {
    pub targets: Vec<Target>,
    pub candidates: Vec<Target>,
    pub trials: Vec<Trial>,
    pub subject: Option<String>,
    pub terms: Terms,
    pub way: Way,
    pub need: Arc<Need>,
}

impl From<Course<'_>> for Undecided {
    fn from(Course { targets, terms, way, need }: Course) -> Self {
        let (candidates, trials, subject) = Default::default();
        Self { targets: targets.to_vec(), candidates, trials, subject, terms, way, need: need.clone() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    Queue,
    Topic,
    /// A topic, written as `/exchanges/…`.
    Exchange,
}

pub(super) struct Publisher {
    pub tab: Tab,
    /// Without one, each message has its own.
    address: Option<Address<'static>>,
    /// The last message's `to` and `x-opt-jms-dest`, since the next is likely to have the same.
    last_to: (String, Option<NodeType>),
    plan: Option<Plan>,
    selection: Selection,
}

/// What an address came to, in one version of the directory.
struct Plan {
    version: u64,
    way: Way,
    need: Arc<Need>,
    subject: Option<String>,
    label: Option<Label>,
    /// Where the targets depend on the message, and are worked out for each.
    lookup: Option<Lookup>,
    targets: Vec<Target>,
}

impl Publisher {
    pub fn new(address: Option<Address<'static>>) -> Self {
        Self { tab: Tab::default(), address, last_to: Default::default(), plan: None, selection: Selection::default() }
    }

    /// The client's rights have changed.
    pub fn forget_plan(&mut self) {
        self.plan = None;
    }

    /// Whether the link leads to a queue that takes no messages for now.
    pub fn is_paused(&self, directory: &Directory, client: &Client) -> bool {
        let queue = self.address.as_ref().filter(|address| address.kind != AddressKind::Topic);
        queue.and_then(|address| directory.queue(&client.namespace, &address.name)).is_some_and(is_paused)
    }

    /// A message for `/exchanges/…` is replaced by one that says so.
    #[inline]
    pub fn route(&mut self, router: &Router, message: &mut Bytes) -> Result<Routed<'_>, Error> {
        let envelope = Envelope::read(message);
        router.admit(message.len(), envelope.user_id)?;
        let terms = terms_of(&envelope);
        if self.address.is_none() {
            let no_address = || invalid("the link has no target address, so the message needs a `to`");
            let to = envelope.to.and_then(Value::as_text).ok_or_else(no_address)?;
            let hint = envelope.jms_destination.and_then(NodeType::from_jms_dest);
            if (self.last_to.0.as_str(), self.last_to.1) != (to, hint) {
                Address::parse(to, Side::Target, hint).map_err(|error| invalid(format!("bad `to`: {error}")))?;
                (self.last_to, self.plan) = ((to.to_owned(), hint), None);
            }
        }
        if self.plan.as_ref().is_none_or(|plan| plan.version != router.directory.version())
            && let Some(missing) = self.make_plan(router)?
        {
            return Ok(Routed::Missing(missing));
        }
        let plan = self.plan.as_mut().expect("there is a plan by now");
        if let Some(label) = &plan.label {
            *message = label.put_on(message);
        }
        let Some(lookup) = &plan.lookup else { return Ok(plan.course(terms)) };

        router.select(lookup, &Message::new(message, plan.subject.as_deref()), &mut self.selection, &mut plan.targets);
        if self.selection.candidates().is_empty() {
            return Ok(plan.course(terms));
        }
        let candidate = |(queue, filter): &(QueueId, Arc<Filter>)| {
            // A consumer can apply its subscription's one filter, but not a Queue's several, nor see an exchange's key.
            let deferrable = plan.subject.is_none() && !router.directory.node(*queue)?.record.is_queue();
            Some((router.subscriber(*queue)?, Trial { filter: filter.clone(), deferrable }))
        };
        let (candidates, trials) = self.selection.candidates().iter().filter_map(candidate).unzip();
        let (targets, subject, need) = (plan.targets.clone(), plan.subject.clone(), plan.need.clone());
        Ok(Routed::Costly(Undecided { targets, candidates, trials, subject, terms, way: plan.way, need }))
    }

    /// Makes a plan, or names the queue that has to be created first.
    #[cold]
    fn make_plan(&mut self, router: &Router) -> Result<Option<String>, Error> {
        let address = match &self.address {
            Some(address) => address.clone(),
            None => Address::parse(&self.last_to.0, Side::Target, self.last_to.1)
                .map_err(|error| invalid(format!("bad `to`: {error}")))?,
        };
        let (version, subject) = (router.directory.version(), address.key.as_deref().map(str::to_owned));
        let found = destination::for_publishing(router.directory, router.client, router.profile, &address)?;
        let (need, label) = (Arc::new(found.need), Label::of(&address));
        let mut plan = Plan { version, way: Way::Queue, need, subject, label, lookup: None, targets: Vec::new() };
        match found.place {
            Place::Queue(queue) if router.directory.node(queue).is_some_and(is_paused) => {
                return Err(paused(&format!("the queue {:?}", address.name)));
            }
            Place::Queue(queue) => {
                plan.targets.extend(router.directory.node(queue).map(|node| Target {
                    group: node.record.group,
                    queue,
                    unfiltered: false,
                    bystander: false,
                }));
            }
            Place::MissingQueue => {
                // A link's own queue is not made again: it was deleted, and the link's detach is on the way.
                let creates =
                    self.address.is_none() && router.profile.create.on_publish && address.form != Form::RabbitMq;
                return if creates { Ok(Some(address.name.into_owned())) } else { Err(missing_queue(&address.name)) };
            }
            Place::Topic(topic, _) => {
                plan.way = if address.form == Form::RabbitMq { Way::Exchange } else { Way::Topic };
                plan.lookup =
                    router.directory.namespace(&router.client.namespace).map(|space| space.index.lookup(&topic));
                if let Some(lookup) = plan.lookup.take_if(|lookup| !lookup.depends_on_message()) {
                    router.select(&lookup, &Message::new(&[], None), &mut self.selection, &mut plan.targets);
                }
            }
        }
        self.plan = Some(plan);
        Ok(None)
    }
}

impl Plan {
    #[inline]
    fn course(&self, terms: Terms) -> Routed<'_> {
        Routed::To(Course { targets: &self.targets, terms, way: self.way, need: &self.need })
    }
}

impl Router<'_> {
    /// Checks what the profile demands of a message, wherever it goes.
    #[inline]
    fn admit(&self, size_bytes: usize, user_id: Option<Value>) -> Result<(), Error> {
        // The link's own limit is what the profile had when it attached.
        if let Some(most) = self.profile.limits.max_message_bytes.filter(|&most| size_bytes as u64 > most) {
            return Err(over_limit(format!(
                "the message is too large: the profile's limits.maxMessageBytes is {most}"
            )));
        }
        if user_id.is_some_and(|claimed| !self.is_sender(claimed)) {
            let (name, namespace) = (&self.client.profile, &self.client.namespace);
            return Err(unauthorized(format!(
                "the user-id is not the sender's: leave it out, or make it {name}@{namespace}"
            )));
        }
        Ok(())
    }

    /// Whether this is a name that the client could have logged in with. On an open broker, any is.
    fn is_sender(&self, user_id: Value) -> bool {
        let text = user_id.as_binary().and_then(|bytes| str::from_utf8(bytes).ok()).or(user_id.as_text());
        let login = text.map(|text| text.rsplit_once('@').unwrap_or((text, self.broker_namespace)));
        self.client.profile.is_empty()
            || login == Some((&self.client.profile, &self.client.namespace))
            || (self.profile.anonymous && text == Some("anonymous"))
    }

    fn select(&self, lookup: &Lookup, message: &Message, selection: &mut Selection, targets: &mut Vec<Target>) {
        let namespace = self.directory.namespace(&self.client.namespace).expect("the lookup came from it");
        namespace.index.select(lookup, message, selection);
        targets.clear();
        targets.extend(selection.matched().iter().filter_map(|&queue| self.subscriber(queue)));
        targets.sort_unstable();
    }

    /// The subscriber as a target, unless its no-local filter leaves this publisher out.
    fn subscriber(&self, queue: QueueId) -> Option<Target> {
        let node = self.directory.node(queue)?;
        let no_local = !node.record.is_queue() && node.record.subscriptions.iter().any(|rule| rule.filter.no_local);
        (!(no_local && node.is_local_to(self.client))).then_some(Target {
            group: node.record.group,
            queue,
            unfiltered: false,
            bystander: node.record.is_retained() || node.record.key.namespace != self.client.namespace,
        })
    }
}

fn is_paused(node: &Node) -> bool {
    node.record.policy().paused.is_some_and(|paused| paused.ingress)
}
