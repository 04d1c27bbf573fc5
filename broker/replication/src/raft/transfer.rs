//! Streams a snapshot, with the bodies that it names, to a member that the log can no longer bring up to date.
//!
//! ```text
//! member                              leader
//!        ── Greeting: what it keeps ─▶
//!        ◀─ Offer: the live bodies ───          the member drops what is not among them
//!        ── whether it has room ─────▶
//!        ◀─ Bodies…, Snapshot…, End ──
//!        ── its vote ────────────────▶
//! ```
//!
//! So the member never holds two copies. At cluster version 1 the greeting is empty, there is no offer, and every body
//! is sent.

use std::{io, mem};

use bytes::Bytes;
use moorline_log::{LiveSet, Log};
use moorline_model::{Bodies, BodyRange, EntryIndex, GroupId};
use openraft::type_config::alias::VoteOf;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout};

use super::format::{self, Ballot};
use super::log_store::LogStore;
use super::machine::entries_in;
use super::{Progress, Types};
use crate::limits::{CATCH_UP_ALLOWANCE, TRANSFER_PART_BYTES, TRANSFER_PART_RUNS, TRANSFER_RETRY, TRANSFER_SILENCE};
use crate::rpc::Channel;

/// Consecutive bodies of an entry, from an ordinal on.
type Run = (EntryIndex, u32, Bodies);

/// Since version 2.
#[derive(Serialize, Deserialize)]
pub(super) struct Greeting {
    /// The member has the live bodies of the entries before this one.
    pub first_entry: EntryIndex,
}

/// Since version 2.
#[derive(Serialize, Deserialize)]
pub(super) struct Offer {
    /// How many entries the snapshot covers.
    pub entries: u64,
    /// A packed [`LiveSet`].
    pub live: Bytes,
    /// About what the bodies that would be sent take.
    pub estimate_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Part {
    Bodies(Vec<Run>),
    Snapshot(Bytes),
    /// Answered with the receiver's vote, once the snapshot is in force.
    End(Ballot),
}

/// While it lives, and for as long again, the group keeps its snapshot and the entries after it.
struct Hold<'a> {
    progress: &'a Progress,
    since: Instant,
}

impl Hold<'_> {
    fn renew(&self) {
        let until = Instant::now() + self.since.elapsed().max(CATCH_UP_ALLOWANCE);
        let mut held_until = self.progress.held_until.lock();
        *held_until = held_until.max(Some(until));
    }
}

pub(super) async fn send(
    mut channel: Channel,
    vote: VoteOf<Types>,
    store: &LogStore,
    progress: &Progress,
) -> io::Result<VoteOf<Types>> {
    // The pod may be up and have no such member, and then nothing should be held for it.
    let greeting = channel.receiver.recv_unless_silent(TRANSFER_SILENCE).await?;
    let sent = send_to(channel, greeting, vote, store, progress).await;
    if sent.is_err() {
        // The next try should have a newer snapshot, which may be smaller.
        progress.held_until.lock().take();
        sleep(TRANSFER_RETRY).await;
    }
    sent
}

async fn send_to(
    mut channel: Channel,
    greeting: Option<Greeting>,
    vote: VoteOf<Types>,
    store: &LogStore,
    progress: &Progress,
) -> io::Result<VoteOf<Types>> {
    let hold = Hold { progress, since: Instant::now() };
    hold.renew();
    let stored = store.blocking(|log, group| log.snapshot_with_live(group)).await?;
    let (mut snapshot, live) = stored.ok_or_else(|| io::Error::other("the group has no snapshot"))?;
    let (mut next, is_incremental) = (Some(0), greeting.is_some());
    if let Some(Greeting { first_entry }) = greeting {
        let entries = entries_in(&format::decode_snapshot(&snapshot)?.0);
        let estimate_bytes = store.blocking(move |log, group| Ok(log.live_bytes_from(group, first_entry))).await?;
        let offer = Offer { entries, live: Bytes::copy_from_slice(live.packed()), estimate_bytes };
        let has_room: bool = timeout(TRANSFER_SILENCE, channel.exchange(&offer)).await??;
        next = Some(has_room.then_some(first_entry.0).ok_or(io::ErrorKind::StorageFull)?);
    }
    while let Some(first) = next {
        let live = live.clone();
        let runs;
        (runs, next) =
            store.blocking(move |log, group| Ok(read_part(log, group, &live, first, is_incremental))).await??;
        timeout(TRANSFER_SILENCE, channel.sender.send(&Part::Bodies(runs))).await??;
        hold.renew();
    }
    while !snapshot.is_empty() {
        let part = Part::Snapshot(snapshot.split_to(TRANSFER_PART_BYTES.min(snapshot.len())));
        timeout(TRANSFER_SILENCE, channel.sender.send(&part)).await??;
    }
    let theirs: Ballot = timeout(TRANSFER_SILENCE, channel.exchange(&Part::End(vote.into()))).await??;
    hold.renew();
    Ok(theirs.into())
}

/// Reads about one part's worth from the entry `first` on, and says where the next begins. The log wants all of an
/// entry's runs together.
///
/// A leader that is short of space takes newer snapshots meanwhile. With `skips_freed`, the bodies that those let go
/// are left out: committed entries have consumed them, so no one will ask the member for them.
fn read_part(
    log: &Log,
    group: GroupId,
    live: &LiveSet,
    first: u64,
    skips_freed: bool,
) -> io::Result<(Vec<Run>, Option<u64>)> {
    let (mut runs, mut bytes) = (Vec::<Run>::new(), 0);
    for BodyRange { entry, mut ordinals } in live.within(first..u64::MAX) {
        let is_full = bytes >= TRANSFER_PART_BYTES || runs.len() >= TRANSFER_PART_RUNS;
        if is_full && runs.last().is_some_and(|run| run.0 != entry) {
            return Ok((runs, Some(entry.0)));
        }
        while !ordinals.is_empty() {
            let Some((first, batch)) = log.bodies(group, entry, ordinals.start).map_err(io::Error::other)? else {
                let still_live =
                    log.live(group).within(entry.0..entry.0 + 1).find(|it| it.ordinals.end > ordinals.start);
                let next = still_live.map_or(ordinals.end, |range| range.ordinals.start);
                if !skips_freed || next <= ordinals.start {
                    return Err(io::Error::other("a newer snapshot has let a body go"));
                }
                ordinals.start = next;
                continue;
            };
            let wanted = ordinals.start - first..batch.len().min(ordinals.end - first);
            let bodies = if wanted.len() == batch.len() as usize { batch } else { batch.copy_of(wanted) };
            bytes += bodies.data().len();
            let end = ordinals.start + bodies.len();
            runs.push((entry, mem::replace(&mut ordinals.start, end), bodies));
        }
    }
    Ok((runs, None))
}
