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

pub(crate) use self::messages::restore_messages;
pub(crate) use self::topology::restore_topology;

use std::sync::Arc;

use moorline_metadata::{QueueKey, QueueRecord, TopicRecord, queue_key};
use moorline_model::admin::Quotas;
use moorline_model::{Bodies, Error, QueueId, Resource};
use moorline_queue::{MessageRange, QueueSection};
use serde::{Deserialize, Serialize};

pub(crate) use self::taking::Taking;
use crate::limits::BACKUP_NESTING;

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
}

/// The part of a broker that is backed up or restored. The default is all of it.
#[derive(Default)]
pub(crate) struct Scope {
    pub namespace: Option<String>,
    /// A queue's address, or the name of subscriptions.
    pub queue: Option<String>,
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
}

pub(crate) enum RestoreError {
    Malformed(String),
    Refused(String),
    NoRoom,
    Unavailable(String),
}

impl From<Error> for RestoreError {
    fn from(error: Error) -> Self {
        Self::Unavailable(error.description)
    }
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
