//! Decides whether a consumer reads a stream, and under which name.

use std::sync::Arc;

use moorline_metadata::{Named, Need, QueueRecord, serving_queue};
use moorline_model::{Error, ErrorKind, ReaderName};
use moorline_routing::AddressKind;

use super::attach::Attaching;
use super::create::key_of;
use super::subscriptions::name_subscription;
use crate::attach_request::{Addressed, Attached, Found, IfMissing, Purpose, SubscriptionKind};
use crate::holdings::Sharing;
use crate::quota::check_exclusive_use;
use crate::state::State;

/// `None` if the link is not a stream's. `named` is what its address would mean if there were no streams.
pub(super) fn attach_reader(
    state: &State,
    link: &Attaching,
    from: &Addressed,
    named: &Named,
) -> Result<Option<Attached>, Error> {
    let Some(record) = stream_meant(state, link, from, named) else {
        return if from.streams.needs_stream { Err(no_stream(state, link, from, named)) } else { Ok(None) };
    };
    let (name, asked) = (&from.address.name, &from.subscription);
    let need = Need::ConsumeQueue(name.to_string());
    link.profile.check(&need)?;
    serving_queue(&state.table, &link.client.namespace, name)?;
    if from.sharing == Sharing::Getter {
        return Err(Error::new(
            ErrorKind::NotImplemented,
            format!("{name:?} is a stream, which only a consumer reads"),
        ));
    }
    if link.request.filter.no_local {
        return Err(Error::invalid(format!("the stream {name:?} does not know who published: leave no-local out")));
    }
    check_exclusive_use(state, &record, from.sharing)?;

    let client_id = (!asked.is_named).then(|| link.client.container_id.clone());
    let reader = is_durable(from).then(|| ReaderName { name: asked.name.clone(), client_id });
    let kind = if matches!(named, Named::Queue) { AddressKind::Queue } else { AddressKind::Topic };
    let found = Found { kind: Some(kind), is_stream: true, has_name: reader.is_some(), reader, ..Found::default() };
    let purpose = Purpose::Consume { queue: record.id, group: record.group, browse: true, filters: true };
    let mut attached = Attached::new(purpose, Some(need), Some(record.id), found);
    (attached.claim.sharing, attached.claim.consumes) = (from.sharing, true);
    Ok(Some(attached))
}

/// JMS can be durable only on what it calls a topic, so such a source may mean a stream too. It does not if a Topic has
/// the address, or if the client has that subscription already, since its messages would be left behind.
fn stream_meant(state: &State, link: &Attaching, from: &Addressed, named: &Named) -> Option<Arc<QueueRecord>> {
    let (address, asked) = (&from.address, from.streams);
    let record = &state.table.queue(&link.client.namespace, &address.name).filter(|it| it.record.is_stream())?.record;
    let is_subscribed =
        || is_durable(from) && state.named(&key_of(link.client, name_subscription(state, link, from))).is_some();
    let is_meant = match named {
        Named::Queue => true,
        Named::TemporaryQueue | Named::TemporaryTopic => false,
        Named::Topic(_) if asked.has_queue_prefix => true,
        Named::Topic(topic) => {
            let is_free = address.kind == AddressKind::Topic && topic.is_none();
            is_free && asked.has_topic_capability && is_durable(from) && !is_subscribed()
        }
    };
    is_meant.then(|| record.clone())
}

fn is_durable(from: &Addressed) -> bool {
    matches!(from.subscription.kind, SubscriptionKind::Durable(_))
}

/// Nothing is created for a link that needs a stream.
fn no_stream(state: &State, link: &Attaching, from: &Addressed, named: &Named) -> Error {
    let name = &from.address.name;
    if matches!(named, Named::Queue) {
        let found = link.profile.check(&Need::ConsumeQueue(name.to_string()));
        match (found.and_then(|()| serving_queue(&state.table, &link.client.namespace, name)), &from.if_missing) {
            (Err(error), _) => return error,
            (Ok(None), IfMissing::Refuse(error)) => return error.clone(),
            (Ok(None), _) => {
                return Error::not_found(format!("there is no stream {name:?}; declare a Stream with that address"));
            }
            (Ok(Some(_)), _) => {}
        }
    }
    Error::conflict(format!("{name:?} is not a stream, so a consumer has no start to choose and no position to store"))
}
