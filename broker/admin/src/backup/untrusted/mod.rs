//! Checks a backup that a team restores.
//!
//! A backup holds queues and messages as the broker stores them, past every check that let them in. A team can write
//! one by hand, so those checks are made here.

mod allowance;
mod topology;

use std::io::Cursor;

use moorline_model::backup::Restored;
use moorline_model::{Bodies, Kind, MAX_MESSAGE_BYTES};
use rmp::Marker;
use rmp::decode::{read_array_len, read_map_len};
use serde::Deserialize;
use serde::de::IgnoredAny;

pub(super) use self::allowance::Allowance;
use super::{Piece, Saved, SavedBatch, Scope, name_of};
use crate::limits::{
    BACKUP_FRAME_ITEMS, DEATHS_BYTES, TEAM_ANNOTATION_FACTOR, TEAM_FRAME_CONTAINERS, TEAM_FRAME_VALUES,
};

/// One byte can decode to a hundred, so the values are counted first. What is malformed is left for the decoder to name.
pub(super) fn check_size(payload: &[u8]) -> Result<(), String> {
    let (mut reader, mut containers, mut values) = (Cursor::new(payload), 0, 0);
    while let Some(&marker) = payload.get(reader.position() as usize) {
        let is_container = match Marker::from_u8(marker) {
            Marker::FixArray(_) | Marker::Array16 | Marker::Array32 => read_array_len(&mut reader).map(|_| true).ok(),
            Marker::FixMap(_) | Marker::Map16 | Marker::Map32 => read_map_len(&mut reader).map(|_| true).ok(),
            _ => IgnoredAny::deserialize(&mut rmp_serde::Deserializer::new(&mut reader)).map(|_| false).ok(),
        };
        let Some(is_container) = is_container else { break };
        (containers, values) = (containers + usize::from(is_container), values + 1);
        if containers > TEAM_FRAME_CONTAINERS || values > TEAM_FRAME_VALUES {
            return Err(
                "it has more values than a team may restore at once; the admin token has no such limit".to_owned()
            );
        }
    }
    Ok(())
}

/// Takes out of the piece what it may not have, and returns remarks on that. It compiles filters, so it may take a while.
pub(super) fn sift(piece: &mut Piece, scope: &Scope) -> Result<Restored, String> {
    let mut remarks = Restored::default();
    match piece {
        Piece::Topology(items) => {
            items.retain(|item| scope.has(item));
            let is_profile =
                |item: &&Saved| matches!(item, Saved::Resource(it) if it.spec.kind() == Kind::ClientProfile);
            if items.len() - items.iter().filter(is_profile).count() > BACKUP_FRAME_ITEMS {
                return Err(format!("it has more than {BACKUP_FRAME_ITEMS} resources, queues and Topics"));
            }
            items.retain_mut(|item| topology::check(item).map_err(|why| remarks.refused.push(why)).is_ok());
            remarks.matched = remarks.refused.len() as u64;
        }
        Piece::Messages { restore_batches, bodies } => {
            if bodies.iter().any(|body| body.len() > MAX_MESSAGE_BYTES as usize + DEATHS_BYTES) {
                return Err(format!("it has a message of more than {MAX_MESSAGE_BYTES} bytes"));
            }
            remarks.left_out = trim_annotations(restore_batches, bodies);
        }
    }
    Ok(remarks)
}

fn trim_annotations(batches: &mut [SavedBatch], bodies: &Bodies) -> Vec<String> {
    let (mut bodies, mut remarks) = (bodies.iter(), Vec::new());
    for batch in batches {
        let mut is_trimmed = false;
        for range in &mut batch.message_ranges {
            let count = (range.numbers.end - range.numbers.start) as usize;
            let smallest = bodies.by_ref().take(count).map(<[u8]>::len).min().unwrap_or(0);
            is_trimmed |= range.annotations.take_if(|map| map.len() > smallest * TEAM_ANNOTATION_FACTOR).is_some();
        }
        let why =
            format_args!("annotations of consumers that have over {TEAM_ANNOTATION_FACTOR} times their message's size");
        remarks.extend(is_trimmed.then(|| format!("{:.300}: {why}", name_of(&batch.key))));
    }
    remarks.dedup();
    remarks
}
