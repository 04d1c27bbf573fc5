//! Decides what a link attaches to.

use std::sync::Arc;

use moorline_metadata::{
    Identity, Named, Need, Place, Profile, QueueEntry, QueueRecord, check_name_length, check_not_exclusive,
    check_reach, for_publishing, missing_queue, serving_queue, what_is_named,
};
use moorline_model::{Error, ErrorKind, Role};
use moorline_routing::{Address, AddressKind};

use super::create::{claim_temporary, create_missing_queue, create_temporary, create_topic_on_demand};
use super::streams::attach_reader;
use super::subscriptions::{look_up_subscription, subscribe};
use crate::attach_request::{Addressed, AttachRequest, Attached, Created, Found, IfMissing, Purpose, Target};
use crate::holdings::{Anchor, Label, LinkKey, LinkName, Sharing};
use crate::limits::LEASE;
use crate::quota::{check_exclusive_use, check_room_for_consumer, check_room_for_link};
use crate::state::stolen;
use crate::step::{Decision, Step};

/// A request for a link, with its client's profile.
pub(super) struct Attaching<'a> {
    pub request: &'a AttachRequest,
    pub client: &'a Identity,
    pub profile: &'a Profile,
}

pub(super) fn attach(step: &mut Step, request: &AttachRequest) -> Decision<Attached> {
    let (client, key) = (&*request.client, (request.client.pipeline, request.link));
    if !step.state.ledger.is_open(client.pipeline) {
        return Err(Error::new(ErrorKind::LinkClosed, "the broker is closing this connection").into());
    }
    let link = Attaching { request, client, profile: &*step.state.profile_of(client)? };
    let name = request.steals.then(|| Arc::new(link.name()));
    for rival in name.iter().flat_map(|name| step.state.ledger.rivals(name, client.pipeline)).collect::<Vec<_>>() {
        step.memo.to_review.extend(step.state.evict(rival, stolen()));
    }
    check_room_for_link(step.state, client)?;

    let mut temporary = None;
    let mut attached = match (&request.target, request.role) {
        (Target::PerMessage, _) => Attached::new(Purpose::Publish(None), None, None, Found::default()),
        (Target::Subscription { name, reaches_named }, _) => {
            look_up_subscription(step.state, &link, name, *reaches_named)?
        }
        (Target::Address(to), role) => {
            check_name_length(step.state.now.version, &to.address.name)?;
            let is_temporary = matches!(to.if_missing, IfMissing::CreateTemporary);
            temporary = is_temporary.then(|| create_temporary(step, &link, to)).transpose()?;
            let mut attached = if role == Role::Sender {
                attach_producer(step, &link, to)?
            } else {
                attach_consumer(step, &link, to)?
            };
            attached.found.created =
                temporary.as_ref().map(|record| Created::Queue(record.policy().into())).or(attached.found.created);
            attached
        }
    };

    let Attached { claim, found, .. } = &mut attached;
    if let Some(record) = claim.node.and_then(|id| step.state.table.record(id)) {
        step.await_queue(&record)?;
        let is_new = temporary.take_if(|made| made.id == record.id).is_some();
        claim.creator = take_queue(step, key, &record, claim.consumes, is_new);
    }
    // A link that subscribes to the temporary topic that it made holds only the subscription.
    temporary.into_iter().for_each(|topic| step.state.ledger.add_anchor(client.pipeline, topic.id, Anchor::Connection));
    let address = found.source.as_ref().map(|source| source.address.clone()).or_else(|| request.address.clone());
    let filter = (!request.filter.is_empty()).then(|| Box::new(request.filter.clone()));
    let reader = found.reader.clone().map(Box::new);
    claim.label = Some(Arc::new(Label { name: request.name.clone(), role: request.role, address, filter, reader }));
    (claim.name, claim.since_unix_ms) = (name, step.state.now.unix_ms);
    step.state.ledger.add_link(key, claim.clone());
    Ok(attached)
}

/// Notes that the link is about to use the queue, and returns whether it is the queue's creator.
fn take_queue(step: &mut Step, key: LinkKey, record: &QueueRecord, consumes: bool, is_new: bool) -> bool {
    let Step { state, memo } = step;
    // A queue that ends with its link gets a new one, when that is stolen or comes back in time.
    let takes_over = (consumes || memo.to_review.contains(&record.id)) && record.lifetime().ends_with_link();
    let has_made = is_new || (memo.has_created(record) && record.is_queue() && !record.is_last_resort());
    let usage = state.ledger.usage.entry(record.id).or_default();
    if takes_over || has_made {
        usage.creator.get_or_insert(key);
        usage.anchor = None;
    }
    if consumes {
        usage.admitted_in_doubt |= state.pods.is_any_missing();
        // Whoever made the subscription may still be waiting for a pod to hear of it.
        let is_new = |entry: &QueueEntry| !record.is_queue() && state.now.instant < entry.changed_at + LEASE;
        memo.awaits_pods |= state.table.entry(record.id).is_some_and(is_new);
    }
    memo.to_review.push(record.id);
    usage.creator == Some(key)
}

fn attach_producer(step: &mut Step, link: &Attaching, to: &Addressed) -> Decision<Attached> {
    let address = &to.address;
    let mut destination = for_publishing(&step.state.table, link.client, link.profile, address)?;
    let mut created = None;
    match destination.place {
        Place::MissingQueue => {
            create_missing_queue(step, link, to)?;
            destination = for_publishing(&step.state.table, link.client, link.profile, address)?;
        }
        Place::Topic(_, None) => created = create_topic_on_demand(step, link, to)?,
        Place::Queue(id) => created = step.state.table.record(id).and_then(|record| created_queue(step, &record)),
        Place::Topic(..) => {}
    }
    // The type is settled now: a link to a topic does not turn into one to a queue when the Topic is deleted.
    let (queue, kind) = match (destination.place, address.kind) {
        (Place::Queue(id), AddressKind::TemporaryQueue) | (Place::Topic(_, Some(id)), _) => (Some(id), address.kind),
        (Place::Queue(id), _) => (Some(id), AddressKind::Queue),
        (Place::Topic(..), _) => (None, AddressKind::Topic),
        (Place::MissingQueue, _) => return Err(missing_queue(&address.name).into()),
    };
    let (purpose, found) = (
        Purpose::Publish(Some(Address { kind, ..address.clone() })),
        Found { kind: Some(kind), created, ..Found::default() },
    );
    Ok(Attached::new(purpose, Some(destination.need), queue, found))
}

fn attach_consumer(step: &mut Step, link: &Attaching, from: &Addressed) -> Decision<Attached> {
    let (address, namespace) = (&from.address, &link.client.namespace);
    check_reach(&step.state.table, link.profile, address, Need::ConsumeQueue, Need::subscribe)?;
    let named = what_is_named(&step.state.table, namespace, address)?;
    if let Some(reader) = attach_reader(step.state, link, from, &named)? {
        return Ok(reader);
    }
    let (record, need, kind) = match named {
        Named::Queue => {
            let need = Need::ConsumeQueue(address.name.to_string());
            link.profile.check(&need)?;
            match serving_queue(&step.state.table, namespace, &address.name)?.map(|entry| entry.record.clone()) {
                Some(record) => (record, need, AddressKind::Queue),
                None => (create_missing_queue(step, link, from)?, need, AddressKind::Queue),
            }
        }
        Named::TemporaryQueue => (claim_temporary(step, link, &address.name)?, Need::OwnTemporary, address.kind),
        Named::TemporaryTopic | Named::Topic(_) => return subscribe(step, link, from),
    };
    check_not_exclusive(&record, link.client)?;
    if !from.browses {
        let settings = record.settings();
        if !link.request.filter.is_empty() && [settings.message_ttl_ms, settings.limits.max_messages].contains(&Some(0))
        {
            return Err(nothing_to_filter(&address.name).into());
        }
        if from.sharing != Sharing::Getter {
            check_exclusive_use(step.state, &record, from.sharing)?;
            check_room_for_consumer(step.state, &record)?;
        }
    }
    let purpose = Purpose::Consume { queue: record.id, group: record.group, browse: from.browses, filters: true };
    let found = Found { kind: Some(kind), created: created_queue(step, &record), ..Found::default() };
    let mut attached = Attached::new(purpose, Some(need), Some(record.id), found);
    if !from.browses {
        (attached.claim.sharing, attached.claim.consumes) = (from.sharing, from.sharing != Sharing::Getter);
    }
    Ok(attached)
}

fn created_queue(step: &Step, record: &QueueRecord) -> Option<Created> {
    (step.memo.has_created(record) && !record.is_last_resort()).then(|| Created::Queue(record.policy().into()))
}

fn nothing_to_filter(name: &str) -> Error {
    Error::conflict(format!(
        "the queue {name:?} keeps no message for a filter to read: leave the filter out, or raise its TTL or length from 0"
    ))
}

impl Attaching<'_> {
    fn name(&self) -> LinkName {
        LinkName {
            namespace: self.client.namespace.clone(),
            profile: self.client.profile.clone(),
            container_id: self.client.container_id.clone(),
            name: self.request.name.clone(),
            role: self.request.role,
            address: self.request.address.clone(),
        }
    }
}
