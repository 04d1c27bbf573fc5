//! Forwards dead letters from the outboxes of the groups that this pod leads.
//!
//! ```text
//! source's group ─▶ Letters ─▶ bodies ─▶ DeadLetterRouter ─▶ a batch for each target group ─▶ Forwarded ─▶ source's group
//! ```
//!
//! Nothing here is stored. A target passes over the letters that it already has, so after any fault they are simply
//! sent again. Each source queue goes at its own speed, so one whose target is stuck holds up no other.

mod round;
mod target_pipeline;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use moorline_model::{GroupId, QueueId};
use moorline_queue::{Batch, Event, Reason, Request};
use tokio::sync::{Semaphore, mpsc};

use self::round::{Backoff, Round};
use self::target_pipeline::TargetPipelines;
use crate::cluster::Cluster;
use crate::group::Group;
use crate::limits::LETTER_READERS;

/// A message that has died, as it was stored.
#[derive(Debug)]
pub struct DeadMessage {
    pub body: Bytes,
    pub reason: Reason,
    pub unix_ms: u64,
    /// What `modified` outcomes added.
    pub annotations: Option<Bytes>,
}

#[derive(Debug)]
pub enum DeadLetterRoute {
    /// Each queue is named once.
    Send {
        body: Vec<u8>,
        priority: u8,
        targets: Vec<(GroupId, QueueId)>,
    },
    /// Its target is missing or full. Under `AtMostOnce` that is the end of it.
    NoTarget,
    /// Where it goes is not known yet.
    Wait,
    Drop,
}

/// Knows where dead letters go, and what they look like there.
pub trait DeadLetterRouter: Sync {
    /// The decided of the first messages, or of all. It may wait for what all sources need, and never for long for one
    /// source's target.
    fn address(&self, source: QueueId, messages: Vec<DeadMessage>)
    -> impl Future<Output = Vec<DeadLetterRoute>> + Send;

    /// See [`Batch::read_keys`].
    fn read_keys(&self, batch: &mut Batch);

    /// Whose room on the disks the source's letters take.
    fn namespace_of(&self, source: QueueId) -> Option<Arc<str>>;

    /// Hears of the letters that have left their outbox: with a target that took them, and without.
    fn note(&self, source: QueueId, forwarded: u64, dropped: u64);
}

struct Forwarder<'a, C> {
    cluster: &'a Cluster,
    router: &'a C,
    pipelines: TargetPipelines<'a>,
    /// Bounds the bodies that are in memory and not sent yet.
    readers: Semaphore,
}

impl Cluster {
    /// Runs until it is dropped.
    pub async fn forward_dead_letters(&self, router: &impl DeadLetterRouter) -> Infallible {
        let (pipelines, readers) = (TargetPipelines::new(self), Semaphore::new(LETTER_READERS));
        let forwarder = Forwarder { cluster: self, router, pipelines, readers };
        let (mut versions, mut known, mut served) =
            (self.topology_versions(), BTreeSet::new(), FuturesUnordered::new());
        loop {
            let new = self.groups().into_iter().filter(|group| known.insert(group.id()));
            served.extend(new.map(|group| forwarder.serve(group)));
            tokio::select! {
                biased;
                Ok(()) = versions.changed() => {}
                Some(ended) = served.next() => drop(known.remove(&ended)),
                else => return pending().await,
            }
        }
    }
}

impl<C: DeadLetterRouter> Forwarder<'_, C> {
    /// Ends if the group does.
    async fn serve(&self, group: Group) -> GroupId {
        let mut leading = group.leading();
        while leading.wait_for(|leads| *leads).await.is_ok() {
            tokio::select! {
                biased;
                _ = leading.wait_for(|leads| !*leads) => {}
                () = self.watch(&group) => {}
            }
        }
        group.id()
    }

    async fn watch(&self, group: &Group) {
        let (mailbox, mut events) = mpsc::unbounded_channel();
        let pipeline = group.connect(self.cluster.new_pipeline(), move |event| drop(mailbox.send(event)));
        pipeline.send([Request::WatchLetters]);
        let (mut rounds, mut busy, mut slowed) = (FuturesUnordered::new(), BTreeSet::new(), BTreeMap::new());
        loop {
            tokio::select! {
                biased;
                Some((queue, before, backoff)) = rounds.next() => {
                    busy.remove(&queue);
                    slowed.extend(Some((queue, backoff)).filter(|_| backoff != Backoff::NONE));
                    pipeline.send([Request::Forwarded { queue, before }]);
                }
                // A resumed pipeline may be offered again what it is working on.
                Some(event) = events.recv() => if let Event::Letters(offer) = event && busy.insert(offer.source.queue) {
                    let backoff = slowed.remove(&offer.source.queue).unwrap_or(Backoff::NONE);
                    rounds.push(Round { forwarder: self, group, offer }.run(backoff));
                },
                else => return pending().await,
            }
        }
    }
}
