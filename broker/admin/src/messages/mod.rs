//! Reads and stores messages on an administrator's behalf, from any pod and without a link.

mod origin;
mod peek;
mod redrive;

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use moorline_amqp::message::{Death, annotated};
use moorline_amqp::{Error, condition};
use moorline_metadata::QueueRecord;
use moorline_model::admin::MessageState;
use moorline_model::{Bodies, EntryIndex, FilterSpec};
use moorline_queue::{Listed, Listing, Seq, Shelf};
use moorline_routing::{Filter, Message};
use tokio::time::{sleep, timeout};

pub(crate) use self::peek::peek;
pub(crate) use self::redrive::redrive;
use crate::broker::Broker;
use crate::dead_letters::with_annotations;
use crate::evaluator::{Evaluator, Trial};
use crate::limits::{LEADER_PATIENCE, LEADER_POLL, STORAGE_PATIENCE};
use crate::live::client_id_of;
use crate::refusal::{invalid, storage_failed};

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

impl Broker {
    /// The first page of the messages at these positions, held and delayed ones included.
    pub async fn read_messages(&self, record: &QueueRecord, among: Range<Seq>) -> Result<Page, Error> {
        self.read_some_messages(record, Shelf::Messages, among, u64::MAX).await
    }

    async fn read_some_messages(
        &self,
        record: &QueueRecord,
        shelf: Shelf,
        among: Range<Seq>,
        most: u64,
    ) -> Result<Page, Error> {
        let Listing { messages, next, end } = self.list_messages(record, shelf, among, most).await?;
        let messages = timeout(STORAGE_PATIENCE, self.load(record, messages)).await.map_err(|_| no_leader())??;
        Ok(Page { messages, next, end })
    }

    async fn list_messages(
        &self,
        record: &QueueRecord,
        shelf: Shelf,
        among: Range<Seq>,
        most: u64,
    ) -> Result<Listing, Error> {
        let group = self.group(record.group);
        let list = async {
            loop {
                match group.listing(record.id, shelf, among.clone(), most).await {
                    Some(listing) => return listing,
                    None => sleep(LEADER_POLL).await,
                }
            }
        };
        timeout(LEADER_PATIENCE, list).await.map_err(|_| no_leader())
    }

    /// Leaves out what has gone since it was listed.
    async fn load(&self, record: &QueueRecord, listed: Vec<Listed>) -> Result<Vec<Stored>, Error> {
        let (group, name) = (&self.group(record.group), record.key.name.to_string());
        let (mut messages, mut batch) = (Vec::new(), None::<(EntryIndex, u32, Bodies)>);
        for Listed { delivery, held, arrived_unix_ms, due_unix_ms, moving, reason } in listed {
            let (entry, ordinal) = (delivery.entry, delivery.ordinal);
            batch.take_if(|(at, first, bodies)| *at != entry || !(*first..*first + bodies.len()).contains(&ordinal));
            if batch.is_none() {
                let found = self.memory.loading(group, group.bodies(entry, ordinal)).await.map_err(storage_failed)?;
                batch = found.map(|(first, bodies)| (entry, first, bodies));
            }
            let Some((_, first, bodies)) = &batch else { continue };
            let body = bodies.get(ordinal - first);
            // A copy, so that one message does not keep its whole batch in memory.
            let bytes = match (reason, delivery.annotations) {
                (None, None) => body.to_vec(),
                (None, Some(added)) => annotated(body, &added),
                (Some(reason), added) => {
                    let (error, body) = with_annotations(body, &added.unwrap_or_default());
                    let (reason, error) = (reason.as_str(), error.as_ref());
                    let death = Death { queue: &name, reason, unix_ms: arrived_unix_ms, error, passages: None };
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
}

/// A request's selector. Without one, everything matches.
struct Selector(Option<Arc<Filter>>, Evaluator);

impl Selector {
    fn compile(broker: &Arc<Broker>, text: Option<&str>) -> Result<Self, Error> {
        let spec = Some(FilterSpec::from_selector(text)).filter(|spec| !spec.is_empty());
        let filter = spec.map(|spec| Filter::compile(&spec)).transpose().map_err(invalid)?;
        Ok(Self(filter.map(Arc::new), Evaluator::new(broker.clone())))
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

fn no_leader() -> Error {
    Error::new(condition::INTERNAL_ERROR, "the queue has no leader within reach; look at the cluster's members")
}
