//! Reads bodies and depths: from this pod's copy where it has one, and otherwise from the leader.

use std::collections::VecDeque;

use moorline_model::{Bodies, EntryIndex, QueueId, is_memory};
use moorline_queue::Depth;
use moorline_replication::ClusterError;
use moorline_replication::limits::{CALL_TIMEOUT, RETRY};
use moorline_runtime::blocking;
use tokio::time::{sleep, timeout};

use super::Group;
use super::role::{Basis, Role};
use crate::limits::{COPY_LAG, COPY_LAG_ENTRIES, DEPTHS_TIMEOUT, READ_AHEAD_BYTES};
use crate::protocol::{PeerAnswer, PeerCall};

/// A batch, with its first ordinal.
type OneBatch = Option<(u32, Bodies)>;
/// Batches, each with its entry and its first ordinal.
pub type Found = Vec<(EntryIndex, u32, Bodies)>;

impl Group {
    /// As this pod's copy has it, which may be a moment behind.
    pub fn depth(&self, queue: QueueId) -> Option<Depth> {
        self.0.core.lock().state.depth(queue)
    }

    /// As the leader has them. `None` if there is no leader within reach.
    pub async fn depths(&self, queues: Vec<QueueId>) -> Option<Vec<Option<Depth>>> {
        if let Some(depths) = self.depths_if_leading(&queues) {
            return Some(depths);
        }
        let Role::Following { leader, .. } = self.0.core.lock().role else { return None };
        match self.0.peers.call(leader, PeerCall::Depths { group: self.id(), queues }, DEPTHS_TIMEOUT).await {
            Ok(PeerAnswer::Depths(depths)) => Some(depths),
            _ => None,
        }
    }

    pub(crate) fn depths_if_leading(&self, queues: &[QueueId]) -> Option<Vec<Option<Depth>>> {
        let leading = *self.0.leading.borrow();
        leading.then(|| queues.iter().map(|&queue| self.depth_with_totals(queue)).collect())
    }

    /// The batch that holds a body, if that is at hand without waiting.
    pub fn cached_bodies(&self, entry: EntryIndex, ordinal: u32) -> OneBatch {
        if is_memory(self.id()) {
            let mut core = self.0.core.lock();
            let Basis::Memory(store) = &core.leading()?.basis else { return None };
            return store.bodies(entry, ordinal);
        }
        // Until it is applied, this pod may have another leader's entry at that index.
        let applied = self.0.member.read().as_ref().is_some_and(|member| member.applied() > entry.0);
        applied.then(|| self.0.log.cached_bodies(self.id(), entry, ordinal))?
    }

    /// The same, wherever it is. `None` if the message has been dropped since it was dispatched. It waits while no pod
    /// within reach has the entry, and is safe to drop.
    pub async fn bodies(&self, entry: EntryIndex, ordinal: u32) -> Result<OneBatch, ClusterError> {
        Ok(self
            .bodies_ahead(entry, ordinal, Vec::new())
            .await?
            .into_iter()
            .next()
            .map(|(_, first, batch)| (first, batch)))
    }

    /// As [`Self::bodies`]. Where that takes a call to the leader, it also brings some of the `later` bodies, in order.
    pub async fn bodies_ahead(
        &self,
        entry: EntryIndex,
        ordinal: u32,
        later: Vec<(EntryIndex, u32)>,
    ) -> Result<Found, ClusterError> {
        let alone = |found: OneBatch| Vec::from_iter(found.map(|(first, batch)| (entry, first, batch)));
        loop {
            // A member that is being rebuilt would never be done waiting.
            if let Some(member) = self.member().filter(|member| member.last_index() + COPY_LAG_ENTRIES >= entry.0) {
                drop(timeout(COPY_LAG, member.has_applied(entry)).await);
            }
            if let Some(found) = self.own_bodies(entry, ordinal).await? {
                return Ok(alone(found));
            }
            let leader = match &self.0.core.lock().role {
                Role::Following { leader, .. } => Some(*leader),
                Role::Leading(leading) if matches!(leading.basis, Basis::StandIn) => return Ok(Vec::new()),
                _ => None,
            };
            if let Some(leader) = leader {
                let call = PeerCall::Bodies { group: self.id(), entry, ordinal, later: later.clone() };
                match self.0.peers.call(leader, call, CALL_TIMEOUT).await {
                    Ok(PeerAnswer::Bodies(found)) => return Ok(alone(found)),
                    Ok(PeerAnswer::Batches(found)) => return Ok(found),
                    _ => {}
                }
            }
            sleep(RETRY).await;
        }
    }

    /// Adds the batches of the `later` bodies, up to the first that this pod cannot give.
    pub(crate) async fn read_ahead(&self, mut found: Found, later: Vec<(EntryIndex, u32)>) -> Found {
        let mut bytes = 0;
        for (entry, ordinal) in later {
            let Some((last_entry, first, batch)) = found.last() else { break };
            if *last_entry == entry && (*first..first + batch.len()).contains(&ordinal) {
                continue;
            }
            bytes += batch.data().len();
            if bytes >= READ_AHEAD_BYTES {
                break;
            }
            match self.own_bodies(entry, ordinal).await {
                Ok(Some(Some((first, batch)))) if batch.data().len() <= READ_AHEAD_BYTES => {
                    found.push((entry, first, batch))
                }
                _ => break,
            }
        }
        found
    }

    /// The outer `None` means that this pod cannot tell.
    pub(crate) async fn own_bodies(&self, entry: EntryIndex, ordinal: u32) -> Result<Option<OneBatch>, ClusterError> {
        let cached = self.cached_bodies(entry, ordinal);
        if cached.is_some() || (is_memory(self.id()) && *self.0.leading.borrow()) {
            return Ok(Some(cached));
        }
        if self.member().is_none_or(|member| member.applied() <= entry.0) {
            return Ok(None);
        }
        let (log, id) = (self.0.log.clone(), self.id());
        let found = blocking(move || log.bodies(id, entry, ordinal)).await?;
        // The copy may have been dropped during the read.
        Ok((found.is_some() || self.member().is_some()).then_some(found))
    }
}

/// Reads bodies one after another. It holds the batch of the last one, in which the next is likely to be, and any that
/// were read ahead.
#[derive(Default)]
pub struct BodyReader(VecDeque<(EntryIndex, u32, Bodies)>);

impl BodyReader {
    /// The body's batch and its position there, if the reader holds that. It lets go of the batches before that one.
    #[inline]
    pub fn held(&mut self, entry: EntryIndex, ordinal: u32) -> Option<(&Bodies, u32)> {
        let has_it =
            |(of, first, batch): &(_, u32, Bodies)| *of == entry && (*first..first + batch.len()).contains(&ordinal);
        while self.0.pop_front_if(|earliest| !has_it(earliest)).is_some() {}
        self.0.front().map(|(_, first, batch)| (batch, ordinal - first))
    }

    pub fn hold(&mut self, found: impl IntoIterator<Item = (EntryIndex, u32, Bodies)>) {
        self.0.clear();
        self.0.extend(found);
    }

    /// As [`Self::held`], and also if the batch is in memory.
    #[inline]
    pub fn cached(&mut self, group: &Group, entry: EntryIndex, ordinal: u32) -> Option<(&Bodies, u32)> {
        if self.held(entry, ordinal).is_none() {
            self.hold(group.cached_bodies(entry, ordinal).map(|(first, batch)| (entry, first, batch)));
        }
        self.held(entry, ordinal)
    }

    /// The body, wherever it is. It waits and fails as [`Group::bodies`] does.
    pub async fn read(
        &mut self,
        group: &Group,
        entry: EntryIndex,
        ordinal: u32,
    ) -> Result<Option<&[u8]>, ClusterError> {
        if self.held(entry, ordinal).is_none() {
            self.hold(group.bodies_ahead(entry, ordinal, Vec::new()).await?);
        }
        Ok(self.held(entry, ordinal).map(|(bodies, position)| bodies.get(position)))
    }
}

/// One body of an entry that has these batches.
pub(super) fn body_in(batches: &[Bodies], mut ordinal: u32) -> Option<&[u8]> {
    for batch in batches {
        match ordinal.checked_sub(batch.len()) {
            Some(later) => ordinal = later,
            None => return Some(batch.get(ordinal)),
        }
    }
    None
}
