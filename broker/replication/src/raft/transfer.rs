//! Streams a snapshot, with the bodies that it names, to a member that the log can no longer bring up to date.

use std::{io, mem};

use bytes::{Bytes, BytesMut};
use moorline_log::Log;
use moorline_model::{Bodies, BodyRange, EntryIndex, GroupId};
use openraft::Snapshot;
use openraft::type_config::alias::VoteOf;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

use super::format::{self, Ballot};
use super::machine::Staged;
use super::{LogStore, Member, Progress, Types};
use crate::limits::{CATCH_UP_ALLOWANCE, TRANSFER_PART_BYTES, TRANSFER_PART_RUNS, TRANSFER_SILENCE};
use crate::rpc::Channel;

/// Consecutive bodies of an entry, from an ordinal on.
type Run = (EntryIndex, u32, Bodies);

#[derive(Serialize, Deserialize)]
enum Part {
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
    channel.receiver.recv_unless_silent::<()>(TRANSFER_SILENCE).await?;
    let hold = Hold { progress, since: Instant::now() };
    hold.renew();
    let stored = store.blocking(|log, group| log.live_ranges(group)).await?;
    let (mut snapshot, live) = stored.ok_or_else(|| io::Error::other("the group has no snapshot"))?;

    let mut unsent = live.into_iter().peekable();
    while unsent.peek().is_some() {
        let runs;
        (runs, unsent) = store.blocking(move |log, group| Ok((read_part(log, group, &mut unsent), unsent))).await?;
        timeout(TRANSFER_SILENCE, channel.sender.send(&Part::Bodies(runs?))).await??;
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

/// Reads about one part's worth. The log wants all of an entry's runs together.
fn read_part(
    log: &Log,
    group: GroupId,
    unsent: &mut std::iter::Peekable<impl Iterator<Item = BodyRange>>,
) -> io::Result<Vec<Run>> {
    let (mut runs, mut bytes) = (Vec::<Run>::new(), 0);
    while let Some(BodyRange { entry, mut ordinals }) = unsent.next_if(|range| {
        (bytes < TRANSFER_PART_BYTES && runs.len() < TRANSFER_PART_RUNS)
            || runs.last().is_some_and(|run| run.0 == range.entry)
    }) {
        while !ordinals.is_empty() {
            let found = log.bodies(group, entry, ordinals.start).map_err(io::Error::other)?;
            let (first, batch) = found.ok_or_else(|| io::Error::other("a newer snapshot has let a body go"))?;
            let wanted = ordinals.start - first..batch.len().min(ordinals.end - first);
            let bodies = if wanted.len() == batch.len() as usize { batch } else { batch.copy_of(wanted) };
            bytes += bodies.data().len();
            let end = ordinals.start + bodies.len();
            runs.push((entry, mem::replace(&mut ordinals.start, end), bodies));
        }
    }
    Ok(runs)
}

impl Member {
    pub async fn receive_snapshot(&self, mut channel: Channel) -> io::Result<()> {
        channel.sender.send(&()).await?;
        let mut import = self.store.log.begin_import(self.store.group);
        let (mut live, mut data) = (Vec::<BodyRange>::new(), BytesMut::new());
        let vote = loop {
            match channel.receiver.recv_unless_silent(TRANSFER_SILENCE).await? {
                Part::Bodies(runs) => {
                    if runs.iter().map(|run| run.2.data().len() as u64).sum::<u64>()
                        > self.store.log.status().room_bytes
                    {
                        tracing::error!(group = %self.store.group, "the disk has no room for a copy of the group");
                        return Err(io::ErrorKind::StorageFull.into());
                    }
                    for &(entry, first, ref bodies) in &runs {
                        let ordinals = first..first + bodies.len();
                        match live.last_mut().filter(|last| (last.entry, last.ordinals.end) == (entry, first)) {
                            Some(last) => last.ordinals.end = ordinals.end,
                            None => live.push(BodyRange { entry, ordinals }),
                        }
                    }
                    self.store.synced(|_, _, done| import.add(runs, done)).await?;
                }
                Part::Snapshot(part) => data.extend_from_slice(&part),
                Part::End(vote) => break vote,
            }
        };
        let data = data.freeze();
        let (meta, snapshot) = format::decode_snapshot(&data)?;
        self.store.require_version_of(&snapshot)?;
        let _one_at_a_time = self.installing.lock().await;
        *self.progress.staged.lock() = Some(Staged { last: meta.last_log_id, data, live, import });
        let response = self.raft.install_full_snapshot(vote.into(), Snapshot { meta, snapshot }).await;
        // Raft passes over a snapshot from a leader that has stepped down, or one that it already has.
        self.progress.staged.lock().take();
        tracing::info!(group = %self.store.group, "received a copy of the group from its leader");
        channel.sender.send(&Ballot::from(response.map_err(io::Error::other)?.vote)).await
    }
}
