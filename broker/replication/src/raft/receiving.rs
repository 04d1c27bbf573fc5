//! A member's end of a snapshot's [transfer](super::transfer).

use std::io;

use bytes::BytesMut;
use moorline_log::{Import, LiveSet, LiveSetBuilder};
use moorline_model::BodyRange;
use moorline_runtime::blocking;
use openraft::Snapshot;

use super::format::{self, Ballot};
use super::machine::{Staged, entries_in};
use super::member::Member;
use super::transfer::{Greeting, Offer, Part};
use crate::limits::{HOUSEKEEPING_PERIOD, TRANSFER_SILENCE};
use crate::rpc::Channel;

/// `is_incremental` says that the leader can leave out the bodies that the member has.
pub async fn receive_snapshot(member: &Member, mut channel: Channel, is_incremental: bool) -> io::Result<()> {
    let Member { store, progress, .. } = member;
    let _one_at_a_time = member.installing.try_lock().map_err(io::Error::other)?;
    let (mut import, mut live) = if is_incremental && !store.log.version().is_first() {
        negotiate(member, &mut channel).await?
    } else {
        channel.sender.send(&None::<Greeting>).await?;
        (store.log.begin_import(store.group), LiveSetBuilder::default())
    };
    let mut data = BytesMut::new();
    let vote = loop {
        match channel.receiver.recv_unless_silent(TRANSFER_SILENCE).await? {
            Part::Bodies(runs) => {
                if !progress.room.admit_part(&store.log, runs.iter().map(|run| run.2.data().len() as u64).sum()).await {
                    return Err(io::ErrorKind::StorageFull.into());
                }
                for &(entry, first, ref bodies) in &runs {
                    live.push(&BodyRange { entry, ordinals: first..first + bodies.len() })
                        .ok_or(io::ErrorKind::InvalidData)?;
                }
                store.synced(|_, _, done| import.add(runs, done)).await?;
            }
            Part::Snapshot(part) => data.extend_from_slice(&part),
            Part::End(vote) => break vote,
        }
    };
    let data = data.freeze();
    let (meta, snapshot) = format::decode_snapshot(&data)?;
    store.require_version_of(&snapshot)?;
    *progress.staged.lock() = Some(Staged { last: meta.last_log_id, data, live: live.finish(), import });
    let response = member.raft.install_full_snapshot(vote.into(), Snapshot { meta, snapshot }).await;
    // Raft passes over a snapshot from a leader that has stepped down, or one that it already has.
    progress.staged.lock().take();
    progress.room.note_imported();
    tracing::info!(group = %store.group, "received a copy of the group from its leader");
    channel.sender.send(&Ballot::from(response.map_err(io::Error::other)?.vote)).await
}

/// Frees what the member no longer needs, and accepts the offer if the rest fits. Returns the import, and the live
/// bodies that it keeps.
async fn negotiate(member: &Member, channel: &mut Channel) -> io::Result<(Import, LiveSetBuilder)> {
    let Member { store, progress, raft, .. } = member;
    // Only the bodies of purged entries can be kept or dropped one by one.
    if member.look(|metrics| metrics.snapshot != metrics.last_applied) {
        member.snapshot().await.map_err(io::Error::other)?;
    }
    member.purge(false, |_| 0).await.map_err(io::Error::other)?;
    drop(raft.wait(Some(HOUSEKEEPING_PERIOD)).metrics(|metrics| metrics.purged >= metrics.snapshot, "a purge").await);

    let import = store.log.begin_incremental_import(store.group);
    let first_entry = import.first_entry();
    channel.sender.send(&Some(Greeting { first_entry })).await?;
    let Offer { entries, live, estimate_bytes } = channel.receiver.recv_unless_silent(TRANSFER_SILENCE).await?;
    let (own_live, offered) =
        (store.log.live(store.group), LiveSet::from_packed(&live).ok_or(io::ErrorKind::InvalidData)?);
    let compare = move || {
        let mut kept = LiveSetBuilder::default();
        offered.within(0..first_entry.0).for_each(|range| _ = kept.push(&range));
        (own_live.narrowed_to(&offered, entries) != *own_live, offered, kept)
    };
    let (has_consumed_bodies, offered, kept) = blocking(compare).await;
    // Committed entries have consumed the others. This member cannot lead before it has those entries, so no one will
    // ask it for the bodies, even if the import fails.
    if has_consumed_bodies && let Some((data, own)) = store.blocking(|log, group| log.snapshot_with_live(group)).await?
    {
        let narrowed = blocking(move || own.narrowed_to(&offered, entries)).await;
        progress.save_snapshot(store, entries_in(&format::decode_snapshot(&data)?.0), data, narrowed).await?;
    }
    let has_room = progress.room.admit_import(&store.log, estimate_bytes).await;
    channel.sender.send(&has_room).await?;
    if has_room { Ok((import, kept)) } else { Err(io::ErrorKind::StorageFull.into()) }
}
