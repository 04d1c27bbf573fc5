//! A group as it was at one instant, kept for a backup to read while traffic goes on.
//!
//! The leader copies its state. Until the copy is let go, that pod's snapshots list the copy's bodies as live too.

use std::sync::Arc;

use moorline_model::{Bodies, BodiesBuilder, BodyRange, EntryIndex, NodeId, QueueId};
use moorline_queue::{Cursor, Depth, GroupState, Holding, Shelf, StreamId, Stretch};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::Group;
use super::core::{Core, Role};
use crate::limits::{CUT_CALL_TIMEOUT, CUT_IDLE, CUT_WAIT, CUTS_PER_GROUP, RETRY};
use crate::peer::protocol::{Answer, Call};
use crate::runtime::blocking;

const GONE: &str = "the pod no longer has the copy that was being read: it restarted, was rebuilt or waited too long";

pub(super) struct Kept {
    state: GroupState,
    used_at: Mutex<Instant>,
}

/// Reaches a cut from any pod. Dropping it lets the cut go.
pub struct Cut {
    group: Group,
    node: NodeId,
    id: StreamId,
    /// Of the queues that have anything.
    pub depths: Vec<(QueueId, Depth)>,
}

/// Some of a cut's messages, with one body for each.
#[derive(Serialize, Deserialize)]
pub struct Page {
    pub stretches: Vec<(QueueId, Shelf, Stretch)>,
    pub bodies: Bodies,
    pub next: Option<Cursor>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum CutCall {
    Take,
    Read(Cursor),
    Keep,
    Release,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum CutAnswer {
    Taken(Vec<(QueueId, Depth)>),
    Page(Page),
    NotLeading,
    Done,
}

impl Group {
    /// The cut has all that was confirmed or settled before the call. `None` if there is no leader within reach.
    pub async fn cut(&self, new_stream: impl Fn() -> StreamId) -> Result<Option<Cut>, String> {
        let take = async {
            loop {
                self.execute(new_stream(), None).await;
                let node = match self.0.core.lock().role {
                    Role::Following { leader, .. } => leader,
                    _ => self.0.peers.own.node,
                };
                let mut cut = Cut { group: self.clone(), node, id: new_stream(), depths: Vec::new() };
                if let CutAnswer::Taken(depths) = cut.call(CutCall::Take).await? {
                    cut.depths = depths;
                    return Ok(cut);
                }
                sleep(RETRY).await;
            }
        };
        timeout(CUT_WAIT, take).await.ok().transpose()
    }

    pub(crate) async fn serve_cut(&self, id: StreamId, call: CutCall) -> Result<CutAnswer, String> {
        let find = || {
            let kept = self.0.core.lock().cuts.get(&id).cloned().ok_or(GONE)?;
            *kept.used_at.lock() = Instant::now();
            Ok::<_, String>(kept)
        };
        match call {
            CutCall::Take => self.take_cut(id),
            CutCall::Keep => find().map(|_| CutAnswer::Done),
            CutCall::Read(from) => {
                let (group, kept) = (self.clone(), find()?);
                let page = blocking(move || group.read_page(&kept.state, from)).await;
                // Had the copy been replaced meanwhile, the log might have had other bodies in those places.
                find()?;
                page.map_err(|error| error.to_string())?.map(CutAnswer::Page)
            }
            CutCall::Release => {
                self.release_cut(id);
                Ok(CutAnswer::Done)
            }
        }
    }

    fn take_cut(&self, id: StreamId) -> Result<CutAnswer, String> {
        let mut core = self.0.core.lock();
        if core.term().is_none() {
            return Ok(CutAnswer::NotLeading);
        }
        if core.cuts.len() >= CUTS_PER_GROUP && !core.cuts.contains_key(&id) {
            return Err(format!("{CUTS_PER_GROUP} backups of it are under way already"));
        }
        let kept = Arc::new(Kept { state: core.state.clone(), used_at: Mutex::new(Instant::now()) });
        core.cuts.insert(id, kept.clone());
        drop(core);

        let (group, watched) = (self.clone(), Arc::downgrade(&kept));
        tokio::spawn(async move {
            while let Some(until) = watched.upgrade().map(|kept| *kept.used_at.lock() + CUT_IDLE) {
                if until <= Instant::now() {
                    return group.release_cut(id);
                }
                sleep_until(until).await;
            }
        });
        let depths = kept.state.settings().filter_map(|(queue, _)| Some((queue, kept.state.depth(queue)?)));
        Ok(CutAnswer::Taken(depths.filter(|(_, depth)| depth.messages + depth.dead_letters > 0).collect()))
    }

    fn release_cut(&self, id: StreamId) {
        let released = self.0.core.lock().cuts.remove(&id);
        if let (Some(_), Some(member)) = (released, self.member()) {
            member.note_freed_bodies();
        }
    }

    /// Blocks on the disk.
    fn read_page(&self, state: &GroupState, from: Cursor) -> Result<Page, String> {
        let (holdings, next) = state.take_stock(from);
        let (mut stretches, mut bodies) = (Vec::new(), BodiesBuilder::default());
        let mut batch = (EntryIndex(0), 0, Bodies::default());
        for Holding { queue, shelf, stretch, entry, ordinal } in holdings {
            for (ordinal, _) in (ordinal..).zip(stretch.numbers.clone()) {
                if batch.0 != entry || !(batch.1..batch.1 + batch.2.len()).contains(&ordinal) {
                    let found = self.0.log.bodies(self.id(), entry, ordinal).map_err(|error| error.finding())?;
                    batch = found.map(|(first, found)| (entry, first, found)).ok_or(GONE)?;
                }
                bodies.push(batch.2.get(ordinal - batch.1));
            }
            stretches.push((queue, shelf, stretch));
        }
        Ok(Page { stretches, bodies: bodies.finish(), next })
    }

    async fn call_cut(&self, node: NodeId, id: StreamId, call: CutCall) -> Result<CutAnswer, String> {
        if node == self.0.peers.own.node {
            return self.serve_cut(id, call).await;
        }
        match self.0.peers.call(node, Call::Cut { group: self.id(), id, call }, CUT_CALL_TIMEOUT).await {
            Ok(Answer::Cut(answer)) => answer,
            Ok(_) => Err(GONE.to_owned()),
            Err(error) => Err(format!("node {node} does not answer: {error}")),
        }
    }
}

impl Cut {
    pub async fn read(&self, from: Cursor) -> Result<Page, String> {
        match self.call(CutCall::Read(from)).await? {
            CutAnswer::Page(page) => Ok(page),
            _ => Err(GONE.to_owned()),
        }
    }

    /// A cut that is neither read nor kept for [`CUT_IDLE`] is let go.
    pub async fn keep(&self) -> Result<(), String> {
        self.call(CutCall::Keep).await.map(drop)
    }

    async fn call(&self, call: CutCall) -> Result<CutAnswer, String> {
        self.group.call_cut(self.node, self.id, call).await
    }
}

impl Drop for Cut {
    fn drop(&mut self) {
        let (group, node, id) = (self.group.clone(), self.node, self.id);
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { drop(group.call_cut(node, id, CutCall::Release).await) });
        }
    }
}

impl Core {
    /// The bodies that the queues or a cut need.
    pub(super) fn live_bodies(&self) -> Vec<BodyRange> {
        GroupState::live_bodies_of(self.cuts.values().map(|kept| &kept.state).chain([&self.state]))
    }
}
