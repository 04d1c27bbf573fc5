//! Ends the faults, and checks what is left against what the clients were told.

use super::steps::Act;
use super::*;

impl World {
    pub fn heal(&mut self) {
        self.syncing.take().into_iter().for_each(|proposal| self.rig.apply(proposal));
        self.rig.slow = false;
        self.take(Step::Reconnect);
        self.configure(QUEUE, dead_lettering());
        self.settings = dead_lettering();
        self.configure(TARGET, competing());
        self.run_until_idle();
        assert!(self.clients.iter().all(|client| client.pending_batches.is_empty()), "a batch has no answer");
        (0..self.clients.len()).for_each(|client| self.act(client, Act::Close));
        self.rig.pass(10_000);
        self.run_until_idle();
    }

    fn run_until_idle(&mut self) {
        for _ in 0..100 {
            self.rig.jump(0);
            self.rig.commit();
            if self.rig.events.is_empty() {
                return;
            }
            self.listen();
        }
        panic!("it never comes to rest");
    }

    /// The queue's messages, checked to be exactly those that it dispatches.
    fn contents(&mut self, queue: QueueId) -> Vec<String> {
        let pipeline = 2000 + queue.0;
        self.rig.request(pipeline, Request::Subscribe { consumer: CONSUMER, queue, consumption: PLAIN });
        self.rig.credit(pipeline, u64::MAX, None);
        self.rig.commit();
        let (bodies, depth) = (self.rig.bodies(pipeline), self.rig.state.depth(queue).unwrap());
        assert_eq!((bodies.len() as u64, 0, 0), (depth.messages, depth.delayed, depth.dead_letters));
        bodies
    }

    pub fn judge(mut self, cut: prop::sample::Index) {
        let [left, dead, output, redriven] = [QUEUE, TARGET, OUTPUT, REDRIVEN].map(|queue| self.contents(queue));
        let record = &self.record;
        let once = |body| record.moved.iter().filter(|&other| other == body).count() == 1;
        assert!(record.moved.iter().all(|body| once(body) && redriven.contains(body)), "moved {:?}", record.moved);
        let dead = [dead, redriven].concat();
        let stored: BTreeSet<_> = left.iter().chain(&dead).chain(&output).collect();
        assert_eq!(stored.len(), left.len() + dead.len() + output.len(), "stored twice: {left:?} {dead:?} {output:?}");
        assert!(record.refused.iter().all(|body| !stored.contains(body)), "a refused message was stored");
        for (before, after) in left.iter().enumerate().flat_map(|(at, a)| left[at + 1..].iter().map(move |b| (a, b))) {
            assert!(before.split(':').next() != after.split(':').next() || before < after, "out of order: {left:?}");
        }
        for body in &record.confirmed {
            let in_doubt = record
                .transactions
                .iter()
                .any(|(pending_batch, answered_below)| answered_below.is_none() && pending_batch.takes(body));
            assert!(stored.contains(body) || record.accepted.contains(body) || in_doubt, "{body} is lost");
        }
        for body in record.done.iter().filter(|_| !self.timed) {
            assert_eq!((left.contains(body), dead.contains(body)), (false, !record.accepted.contains(body)), "{body}");
        }
        for (PendingBatch { bodies, inputs, .. }, answered_below) in &record.transactions {
            let mut made = bodies.iter().map(|body| stored.contains(body));
            let committed = answered_below.or_else(|| made.next());
            assert!(made.all(|made| Some(made) == committed), "half of {bodies:?}");
            assert!(
                committed != Some(true) || inputs.iter().flatten().all(|body| !stored.contains(body)),
                "{inputs:?}"
            );
        }
        let open = self.rig.relays.iter().filter(|&(&pipeline, relay)| pipeline > 0 && !relay.is_finished());
        assert_eq!(open.map(|(&pipeline, _)| pipeline).collect::<Vec<_>>(), [FORWARDER, 2007, 2008, 2009, 2010]);
        assert!(self.rig.state.pipelines.keys().all(|pipeline| pipeline.number == FORWARDER));
        self.replay(cut.index(self.rig.log.len()), stored.len() as u64);
    }

    /// A snapshot and the rest of the log equal the whole log, and every message that was stored is accounted for.
    fn replay(&self, cut: usize, present: u64) {
        let (mut follower, mut effects) = (GroupState::default(), Vec::new());
        for (index, (head, batches)) in self.rig.log.iter().enumerate() {
            if index == cut {
                follower = copied(&follower);
            }
            follower.apply(EntryIndex(index as u64), &copied(head), batches, &mut effects);
        }
        assert_eq!(follower, self.rig.state);
        let counted =
            effects.iter().filter_map(|effect| if let Effect::Applied(it) = effect { Some(*it) } else { None });
        let Totals { stored, acknowledged, dead_lettered, discarded, .. } =
            counted.fold(Totals::default(), |a, b| a + b);
        assert_eq!((stored, discarded), (present + acknowledged + dead_lettered, 0));
        assert_eq!(
            dead_lettered,
            [TARGET, REDRIVEN].iter().map(|&id| follower.depth(id).unwrap().messages).sum::<u64>()
        );
        assert_eq!(follower.live_bodies().map(|range| range.ordinals.len() as u64).sum::<u64>(), present);
    }
}
