//! Takes backups, and restores them a frame at a time.
//!
//! ```text
//! table ─▶ Saved ──┐                    ┌─▶ topology: only what is missing
//!    read snapshots ──┴─▶ Piece ─▶ file ─▶ ┴─▶ groups: each message once
//! ```
//!
//! These types are stored by name, in backups: add variants and defaulted fields, and rename none.

mod messages;
mod taking;
mod topology;
mod untrusted;

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use moorline_core::{AuditEntry, Broker};
use moorline_metadata::{QueueKey, QueueRecord, TopicRecord, queue_key};
use moorline_model::admin::Quotas;
use moorline_model::audit::Caller;
use moorline_model::backup::Restored;
use moorline_model::{Bodies, Error, QueueId, Resource};
use moorline_queue::{MessageRange, QueueSection, SavedStream};
use moorline_runtime::blocking;
use serde::{Deserialize, Serialize};

use self::messages::restore_messages;
pub(crate) use self::taking::Taking;
use self::topology::restore_topology;
use crate::limits::BACKUP_NESTING;
use crate::names::some_of;

/// The payload of a frame of topology, profiles or messages.
#[derive(Serialize, Deserialize)]
pub(crate) enum Piece {
    Topology(Vec<Saved>),
    /// One body for each message of the lots, in order.
    Messages {
        #[serde(rename = "lots")]
        restore_batches: Vec<SavedBatch>,
        bodies: Bodies,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Saved {
    Resource(Box<Resource>),
    /// One that a client made.
    Topic {
        namespace: String,
        address: String,
        record: Box<TopicRecord>,
    },
    Queue(Arc<QueueRecord>),
    Quotas(Quotas),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedBatch {
    key: QueueKey,
    /// In the broker that was backed up.
    id: QueueId,
    #[serde(rename = "shelf")]
    section: QueueSection,
    #[serde(rename = "stretches")]
    message_ranges: Vec<MessageRange>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_stream: bool,
    /// With a stream's last messages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    saved_stream: Option<SavedStream>,
}

/// The part of a broker that is backed up or restored. The default is all of it.
#[derive(Clone, Default)]
pub(crate) struct Scope {
    pub namespace: Option<String>,
    /// A queue's address, or the name of subscriptions.
    pub queue: Option<String>,
}

impl Saved {
    /// How it is named to people. A name that was written by hand may have any length.
    fn name(&self) -> String {
        let name = match self {
            Self::Resource(resource) => resource.key().to_string(),
            Self::Topic { namespace, address, .. } => format!("the Topic {namespace}/{address}"),
            Self::Queue(record) => name_of(&record.key),
            Self::Quotas(_) => "the quotas".to_owned(),
        };
        format!("{name:.300}")
    }
}

impl Scope {
    /// Whether it has all of the namespace.
    fn covers(&self, namespace: &str) -> bool {
        self.queue.is_none() && self.namespace.as_ref().is_none_or(|wanted| wanted == namespace)
    }

    fn has_queue(&self, key: &QueueKey) -> bool {
        self.namespace.as_ref().is_none_or(|wanted| *wanted == key.namespace)
            && self.queue.as_ref().is_none_or(|wanted| *wanted == key.name.to_string())
    }

    fn has(&self, item: &Saved) -> bool {
        match item {
            Saved::Resource(resource) => {
                queue_key(resource).map_or(self.covers(&resource.namespace), |key| self.has_queue(&key))
            }
            Saved::Topic { namespace, .. } => self.covers(namespace),
            Saved::Queue(record) => self.has_queue(&record.key),
            Saved::Quotas(_) => self.namespace.is_none(),
        }
    }
}

pub(crate) struct RestoreOptions {
    pub scope: Scope,
    pub dry_run: bool,
    pub logins: bool,
    pub stay_open: bool,
    /// A team can write a backup of its own, so it gets no more from one than its namespace could ask for.
    pub is_team: bool,
    pub caller: Caller,
    pub entry: AuditEntry,
}

pub(crate) enum RestoreError {
    Malformed(String),
    Refused(String),
    NoRoom,
    /// With the reason.
    OverQuota(String),
    Other(Error),
}

impl From<Error> for RestoreError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

/// Restores one frame of the backup whose `source` this is.
pub(crate) async fn restore(
    broker: &Arc<Broker>,
    source: &str,
    frame: Bytes,
    options: &RestoreOptions,
) -> Result<Restored, RestoreError> {
    if options.scope.queue.is_some() && options.scope.namespace.is_none() {
        return Err(Error::invalid("a queue is named within its namespace: name that too").into());
    }
    if options.logins && broker.settings.under_operator {
        return Err(
            Error::invalid("only Kubernetes says who may log in to this broker: apply the ClientProfiles").into()
        );
    }
    let source = u64::from_str_radix(source, 16).map_err(|_| Error::invalid("source is not a backup's"))?;
    let (is_team, scope) = (options.is_team, options.scope.clone());
    let read = move || {
        if !is_team {
            return Ok((Piece::decode(&frame)?, Restored::default()));
        }
        untrusted::check_size(&frame).map_err(RestoreError::Malformed)?;
        let mut piece = Piece::decode(&frame)?;
        let remarks = untrusted::sift(&mut piece, &scope).map_err(RestoreError::Malformed)?;
        Ok::<_, RestoreError>((piece, remarks))
    };
    let (piece, remarks) = blocking(read).await?;
    let names = match &piece {
        Piece::Topology(items) => some_of(items.iter().filter(|item| options.scope.has(item)).map(Saved::name)),
        Piece::Messages { restore_batches, .. } => {
            let keys = restore_batches.iter().map(|batch| &batch.key).filter(|key| options.scope.has_queue(key));
            some_of(keys.collect::<BTreeSet<_>>().into_iter().map(name_of))
        }
    };
    let mut restored = match piece {
        Piece::Topology(items) => restore_topology(broker, items, options).await?,
        Piece::Messages { restore_batches, bodies } => {
            restore_messages(broker, source, restore_batches, bodies, options).await?
        }
    };
    restored.refused.extend(remarks.refused);
    restored.left_out.extend(remarks.left_out);
    restored.matched += remarks.matched;
    let (Restored { resources, queues, .. }, refused) = (&restored, restored.refused.len());
    let detail = format!("{resources} resources, {queues} queues, {refused} refusals, of {names}");
    options.entry.edit(|record| record.detail = if options.dry_run { "a dry run".to_owned() } else { detail });
    options.entry.count(0);
    Ok(restored)
}

impl Piece {
    /// Checks all that a group relies on.
    pub fn decode(payload: &[u8]) -> Result<Self, RestoreError> {
        let mut decoder = rmp_serde::Deserializer::from_read_ref(payload);
        decoder.set_max_depth(BACKUP_NESTING);
        let piece = Self::deserialize(&mut decoder).map_err(|error| RestoreError::Malformed(error.to_string()))?;
        if let Self::Messages { restore_batches, bodies } = &piece {
            messages::check(restore_batches, bodies).map_err(RestoreError::Malformed)?;
        }
        Ok(piece)
    }
}

/// How a queue is named to people.
fn name_of(key: &QueueKey) -> String {
    format!("{}/{}", key.namespace, key.name)
}
