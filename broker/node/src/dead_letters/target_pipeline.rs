//! The pipelines on which dead letters go to their targets' groups.

use std::collections::BTreeMap;

use moorline_model::GroupId;
use moorline_queue::{Batch, Event, Refused};
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use crate::batch_sender::BatchSender;
use crate::cluster::Cluster;
use crate::group::GroupPipeline;
use crate::limits::LETTER_PIPELINE_BYTES;

pub(super) struct TargetPipelines<'a> {
    cluster: &'a Cluster,
    open: Mutex<BTreeMap<GroupId, TargetPipeline>>,
}

struct TargetPipeline {
    pipeline: GroupPipeline,

    in_flight: watch::Sender<InFlight>,
}

/// The batches that the group has yet to answer, oldest first.
#[derive(Default)]
struct InFlight {
    batches: BatchSender<oneshot::Sender<Vec<Refused>>>,
    /// The group no longer knows the pipeline's sequence, so it takes a new pipeline.
    broken: bool,
}

impl<'a> TargetPipelines<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, open: Mutex::default() }
    }

    /// If the group is behind with what it has been sent, something that ends when it has caught up.
    pub fn congestion(&self, group: GroupId) -> Option<impl Future<Output = ()> + use<>> {
        let has_room = |in_flight: &InFlight| in_flight.batches.unanswered_bytes() < LETTER_PIPELINE_BYTES;
        let mut in_flight = self.open.lock().get(&group)?.in_flight.subscribe();
        let congested = !has_room(&in_flight.borrow());
        congested.then_some(async move { drop(in_flight.wait_for(has_room).await) })
    }

    /// Numbers the batch and sends it. The answer fails if the batch was not stored and should be sent again.
    pub fn send(&self, group: GroupId, batch: Batch) -> oneshot::Receiver<Vec<Refused>> {
        let (answer, answered) = oneshot::channel();
        let mut open = self.open.lock();
        let usable = open.remove(&group).filter(|target| !target.in_flight.borrow().broken);
        if let Some(target) = usable.or_else(|| self.connect(group)) {
            let bytes = batch.bodies.data().len() + size_of_val(&*batch.routes) + size_of::<Batch>();
            let mut request = None;
            target.in_flight.send_modify(|in_flight| request = Some(in_flight.batches.send(batch, bytes, answer)));
            target.pipeline.send(request);
            open.insert(group, target);
        }
        answered
    }

    fn connect(&self, group: GroupId) -> Option<TargetPipeline> {
        let in_flight = watch::Sender::<InFlight>::default();
        let shared = in_flight.clone();
        let mailbox = move |event| shared.send_modify(|in_flight| in_flight.handle(event));
        let pipeline = self.cluster.group(group)?.connect(self.cluster.new_pipeline(), mailbox);
        Some(TargetPipeline { pipeline, in_flight })
    }
}

impl InFlight {
    fn handle(&mut self, event: Event) {
        match event {
            Event::Enqueued { refused, .. } => {
                if let Some((answer, _)) = self.batches.take_answered() {
                    // The pod may have stopped leading the source meanwhile.
                    let _ = answer.send(refused);
                }
            }
            Event::OutOfSequence { .. } => *self = Self { broken: true, ..Self::default() },
            _ => {}
        }
    }
}
