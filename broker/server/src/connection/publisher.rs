//! Finds the queues that a link's messages go to.

use std::sync::Arc;

use moorline_amqp::{Error, Sections};
use moorline_cluster::unix_ms;
use moorline_model::QueueId;
use moorline_routing::{Address, Filter, Form, Lookup, Message, NodeType, Selection, Side};

use super::outbox::Target;
use crate::access::Profile;
use crate::clients::Client;
use crate::destination::{self, Place, missing_queue};
use crate::directory::Directory;
use crate::evaluator::Trial;
use crate::refusal::{invalid, not_implemented};

/// Who publishes, and by what table.
pub(super) struct Router<'a> {
    pub directory: &'a Directory,
    pub client: &'a Client,
    pub profile: &'a Profile,
}

pub(super) enum Routed<'a> {
    /// Sorted, and perhaps none.
    To {
        targets: &'a [Target],
        way: Way,
    },
    Costly(Undecided),
    /// The client may have this queue created.
    Missing(String),
}

/// A message goes to the targets, and to each candidate whose trial says so.
pub(super) struct Undecided {
    pub targets: Vec<Target>,
    pub candidates: Vec<Target>,
    pub trials: Vec<Trial>,
    pub subject: Option<String>,
    pub way: Way,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Way {
    Queue,
    Topic,
    /// A topic, written as `/exchanges/…`.
    Exchange,
}

pub(super) struct Publisher {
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
    subject: Option<String>,
    /// Where the targets depend on the message, and are worked out for each.
    lookup: Option<Lookup>,
    targets: Vec<Target>,
}

impl Publisher {
    pub fn new(address: Option<Address<'static>>) -> Self {
        Self { address, last_to: Default::default(), plan: None, selection: Selection::default() }
    }

    /// The client's rights have changed.
    pub fn forget_plan(&mut self) {
        self.plan = None;
    }

    #[inline]
    pub fn route(&mut self, router: &Router, message: &[u8]) -> Result<Routed<'_>, Error> {
        let sections = Sections::new(message);
        refuse_if_scheduled(&sections)?;
        if self.address.is_none() {
            let no_address = || invalid("the link has no target address, so the message needs a `to`");
            let to = sections.properties().to().ok_or_else(no_address)?;
            let hint = sections.annotation("x-opt-jms-dest").and_then(|code| NodeType::from_jms_dest(code.as_i64()?));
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
        let Some(lookup) = &plan.lookup else { return Ok(Routed::To { targets: &plan.targets, way: plan.way }) };

        router.select(lookup, &Message::new(message, plan.subject.as_deref()), &mut self.selection, &mut plan.targets);
        if self.selection.candidates().is_empty() {
            return Ok(Routed::To { targets: &plan.targets, way: plan.way });
        }
        let candidate = |(queue, filter): &(QueueId, Arc<Filter>)| {
            // A consumer can apply its subscription's one filter, but not a Queue's several, nor see an exchange's key.
            let deferrable = plan.subject.is_none() && !router.directory.node(*queue)?.record.is_queue();
            Some((router.subscriber(*queue)?, Trial { filter: filter.clone(), deferrable }))
        };
        let (candidates, trials) = self.selection.candidates().iter().filter_map(candidate).unzip();
        let (targets, subject) = (plan.targets.clone(), plan.subject.clone());
        Ok(Routed::Costly(Undecided { targets, candidates, trials, subject, way: plan.way }))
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
        let mut plan = Plan { version, way: Way::Queue, subject, lookup: None, targets: Vec::new() };
        match destination::for_publishing(router.directory, router.client, router.profile, &address)?.place {
            Place::Queue(queue) => {
                plan.targets.extend(router.directory.node(queue).map(|node| Target {
                    group: node.record.group,
                    queue,
                    unfiltered: false,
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

impl Router<'_> {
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
        })
    }
}

/// Delivering it early would be worse than saying no.
#[inline]
fn refuse_if_scheduled(sections: &Sections) -> Result<(), Error> {
    let Some(due_ms) = sections.annotation("x-opt-delivery-time").and_then(|time| time.as_i64()) else { return Ok(()) };
    if due_ms <= unix_ms() as i64 {
        Ok(())
    } else {
        Err(not_implemented("this broker cannot schedule a message for later"))
    }
}
