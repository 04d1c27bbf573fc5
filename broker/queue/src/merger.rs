//! Merges annotations for one command, at a cost that does not grow with the number of messages that it names.

use std::ptr;

use bytes::Bytes;
use moorline_amqp::message::merge_annotations;
use moorline_model::ClusterVersion;

use crate::limits::{MERGED_ANNOTATION_BYTES, MESSAGE_OVERHEAD_BYTES};

pub(crate) struct Merger {
    left_bytes: usize,
    /// The last merge: what was there, what was added, and the result. Most messages of a range have the same.
    last: Option<(Option<Bytes>, Bytes, Bytes)>,
}

impl Merger {
    /// For annotations that are only carried over, and so have been within their bounds before.
    pub const UNBOUNDED: Self = Self { left_bytes: usize::MAX, last: None };

    pub fn for_command(version: ClusterVersion) -> Self {
        if version.is_first() { Self::UNBOUNDED } else { Self { left_bytes: MERGED_ANNOTATION_BYTES, last: None } }
    }

    /// `None` once the command has merged as much as it may.
    pub fn merge(&mut self, before: Option<&Bytes>, added: &Bytes) -> Option<Bytes> {
        if let Some((last_before, last_added, merged)) = &self.last
            && last_before.as_ref() == before
            && (ptr::eq(&last_added[..], &added[..]) || last_added == added)
        {
            return Some(merged.clone());
        }
        let read_bytes = before.map_or(0, Bytes::len) + added.len() + MESSAGE_OVERHEAD_BYTES as usize;
        self.left_bytes = self.left_bytes.checked_sub(read_bytes)?;
        let merged = merge_annotations(before.map(|map| &map[..]), added);
        self.last = Some((before.cloned(), added.clone(), merged.clone()));
        Some(merged)
    }
}
