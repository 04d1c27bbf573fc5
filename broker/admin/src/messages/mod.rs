//! Reads and stores messages on an administrator's behalf, from any pod and without a link.

mod death_filter;
mod origin;
mod peek;
mod peek_stream;
mod redrive;
mod replay;

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use moorline_amqp::message::{Death, annotated};
use moorline_core::{Broker, Evaluator, Trial, client_id_of, with_annotations};
use moorline_metadata::QueueRecord;
use moorline_model::admin::MessageState;
use moorline_model::{Error, FilterSpec};
use moorline_node::BodyReader;
use moorline_node::limits::LEADER_POLL;
use moorline_queue::{Listed, Listing, QueueSection, Seq};
use moorline_routing::{Filter, Message};
use tokio::time::{sleep, timeout};

pub(crate) use self::peek::peek;
pub(crate) use self::redrive::redrive;
pub(crate) use self::replay::replay;
use crate::limits::{LEADER_TIMEOUT, STORAGE_TIMEOUT};

pub(crate) struct Page {
    /// In order of arrival.
    pub messages: Vec<Stored>,
    /// Where the next page starts, if there is one.
    pub next: Option<Seq>,
    /// The position of the next message to arrive.
    pub end: Seq,
}

pub(crate) struct Stored {
    pub position: Seq,
    pub state: MessageState,
    /// What holds it is another redrive.
    pub moving: bool,
    pub arrived_unix_ms: u64,
    pub due_unix_ms: Option<u64>,
    /// The earlier of what the message and its queue ask for.
    pub expires_unix_ms: Option<u64>,
    pub delivery_count: u32,
    pub first_acquirer: bool,
    /// Its subscription's filter has yet to be applied to it.
    pub unfiltered: bool,
    /// With the annotations that `modified` outcomes have added. A dead letter has its death on record.
    pub bytes: Bytes,
}

/// The first page of the messages at these positions, held and delayed ones included.
pub(crate) async fn read_messages(broker: &Broker, record: &QueueRecord, among: Range<Seq>) -> Result<Page, Error> {
    read_some_messages(broker, record, QueueSection::Messages, among, u64::MAX).await
}

async fn read_some_messages(
    broker: &Broker,
    record: &QueueRecord,
    section: QueueSection,
    among: Range<Seq>,
    most: u64,
) -> Result<Page, Error> {
    let Listing { messages, next, end } = list_messages(broker, record, section, among, most).await?;
    let messages = timeout(STORAGE_TIMEOUT, load(broker, record, messages)).await.map_err(|_| no_leader())??;
    Ok(Page { messages, next, end })
}

async fn list_messages(
    broker: &Broker,
    record: &QueueRecord,
    section: QueueSection,
    among: Range<Seq>,
    most: u64,
) -> Result<Listing, Error> {
    let group = broker.node.group(record.group);
    let list = async {
        loop {
            match group.listing(record.id, section, among.clone(), most).await {
                Some(listing) => return listing,
                None => sleep(LEADER_POLL).await,
            }
        }
    };
    timeout(LEADER_TIMEOUT, list).await.map_err(|_| no_leader())
}

/// Leaves out what has gone since it was listed.
async fn load(broker: &Broker, record: &QueueRecord, listed: Vec<Listed>) -> Result<Vec<Stored>, Error> {
    let (group, name) = (&broker.node.group(record.group), record.key.name.to_string());
    let (mut messages, mut reader) = (Vec::new(), BodyReader::default());
    for Listed { delivery, held, arrived_unix_ms, due_unix_ms, moving, reason } in listed {
        let (entry, ordinal) = (delivery.entry, delivery.ordinal);
        if reader.held(entry, ordinal).is_none() {
            reader.hold(broker.memory.loading(group, group.bodies_ahead(entry, ordinal, Vec::new())).await?);
        }
        let Some(body) = reader.held(entry, ordinal).map(|(bodies, position)| bodies.get(position)) else { continue };
        // A copy, so that one message does not keep its whole batch in memory.
        let bytes = match (reason, delivery.annotations) {
            (None, None) => body.to_vec(),
            (None, Some(added)) => annotated(body, &added),
            (Some(reason), added) => {
                let (error, body) = with_annotations(body, &added.unwrap_or_default());
                let (reason, error) = (reason.as_str(), error.as_ref());
                let death = Death { queue: &name, reason, unix_ms: arrived_unix_ms, error, exchange_routes: None };
                death.record_in(&body, (!record.is_queue()).then(|| client_id_of(record).unwrap_or_default()))
            }
        };
        messages.push(Stored {
            position: delivery.messages.start,
            state: match (held, due_unix_ms) {
                _ if reason.is_some() => MessageState::DeadLetter,
                (true, _) => MessageState::Unacknowledged,
                (_, Some(_)) => MessageState::Delayed,
                _ => MessageState::Ready,
            },
            moving,
            arrived_unix_ms,
            due_unix_ms,
            expires_unix_ms: delivery.expires_unix_ms,
            delivery_count: delivery.delivery_count,
            first_acquirer: delivery.first_acquirer,
            unfiltered: delivery.unfiltered,
            bytes: bytes.into(),
        });
    }
    Ok(messages)
}

/// A request's selector. Without one, everything matches.
struct Selector(Option<Arc<Filter>>, Evaluator);

impl Selector {
    fn compile(broker: &Arc<Broker>, text: Option<&str>) -> Result<Self, Error> {
        let spec = Some(FilterSpec::from_selector(text)).filter(|spec| !spec.is_empty());
        let filter = spec.map(|spec| Filter::compile(&spec)).transpose().map_err(Error::invalid)?;
        Ok(Self(filter.map(Arc::new), Evaluator::new(broker.filter_threads.clone())))
    }

    async fn matches(&self, message: &Bytes) -> bool {
        tokio::task::consume_budget().await;
        let Some(filter) = &self.0 else { return true };
        if let Some(verdict) = filter.try_matches(&Message::new(message, None)) {
            return verdict;
        }
        let trial = Trial { filter: filter.clone(), deferrable: false };
        self.1.test(message.clone(), None, vec![trial]).await == [Some(true)]
    }
}

pub(crate) fn no_leader() -> Error {
    Error::internal("the queue has no leader within reach; look at the cluster's members")
}
