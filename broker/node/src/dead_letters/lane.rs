//! The streams on which dead letters go to their targets' groups.

use std::collections::{BTreeMap, VecDeque};

use moorline_model::GroupId;
use moorline_queue::{Batch, Event, Refused, Request};
use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use crate::limits::LETTER_LANE_BYTES;
use crate::{Cluster, Stream};

pub(super) struct Lanes<'a> {
    cluster: &'a Cluster,
    open: Mutex<BTreeMap<GroupId, Lane>>,
}

struct Lane {
    stream: Stream,
    next_sequence: u64,
    flights: watch::Sender<Flights>,
}

/// The batches that the group has yet to answer, oldest first.
#[derive(Default)]
struct Flights {
    waiting: VecDeque<(usize, oneshot::Sender<Vec<Refused>>)>,
    bytes: usize,
    /// The group no longer knows the stream's sequence, so it takes a new stream.
    broken: bool,
}

impl<'a> Lanes<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, open: Mutex::default() }
    }

    /// If the group is behind with what it has been sent, something that ends when it has caught up.
    pub fn congestion(&self, group: GroupId) -> Option<impl Future<Output = ()> + use<>> {
        let has_room = |flights: &Flights| flights.bytes < LETTER_LANE_BYTES;
        let mut flights = self.open.lock().get(&group)?.flights.subscribe();
        let congested = !has_room(&flights.borrow());
        congested.then_some(async move { drop(flights.wait_for(has_room).await) })
    }

    /// Numbers the batch and sends it. The answer fails if the batch was not stored and should be sent again.
    pub fn send(&self, group: GroupId, mut batch: Batch) -> oneshot::Receiver<Vec<Refused>> {
        let (answer, answered) = oneshot::channel();
        let mut open = self.open.lock();
        let usable = open.remove(&group).filter(|lane| !lane.flights.borrow().broken);
        if let Some(mut lane) = usable.or_else(|| self.connect(group)) {
            let bytes = batch.bodies.data().len() + size_of_val(&*batch.routes) + size_of::<Batch>();
            lane.flights.send_modify(|flights| {
                flights.waiting.push_back((bytes, answer));
                flights.bytes += bytes;
            });
            batch.sequence = lane.next_sequence;
            lane.next_sequence += 1;
            lane.stream.send([Request::Enqueue(batch)]);
            open.insert(group, lane);
        }
        answered
    }

    fn connect(&self, group: GroupId) -> Option<Lane> {
        let flights = watch::Sender::<Flights>::default();
        let shared = flights.clone();
        let mailbox = move |event| shared.send_modify(|flights| flights.handle(event));
        let stream = self.cluster.group(group)?.connect(self.cluster.new_stream(), mailbox);
        Some(Lane { stream, next_sequence: 0, flights })
    }
}

impl Flights {
    fn handle(&mut self, event: Event) {
        match event {
            Event::Enqueued { refused, .. } => {
                if let Some((bytes, answer)) = self.waiting.pop_front() {
                    self.bytes -= bytes;
                    // The pod may have stopped leading the source meanwhile.
                    let _ = answer.send(refused);
                }
            }
            Event::OutOfSequence { .. } => *self = Self { broken: true, ..Self::default() },
            _ => {}
        }
    }
}
