//! Takes the registry's inputs, runs the tasks that they start or resume, and holds answers back until they are safe.

use std::collections::{BTreeMap, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use moorline_metadata::{RoutingTable, Storage};
use moorline_model::audit::{Actor, Caller};
use moorline_model::{Error, NodeId, Pod, memory_home};

use crate::attach_request::Version1Attach;
use crate::call::Received;
use crate::decide::{Upkeep, decide, due_upkeep, next_collector_at, review};
use crate::effect::{Done, Effect, Input, Now, TaskId, Work};
use crate::limits::{LEASE, MAJORITY_RETRY, REGISTRATION_WINDOW};
use crate::locks::Key;
use crate::pods::Barrier;
use crate::protocol::{Absence, ChannelId, ToCoordinator, ToPod};
use crate::quota::enforce_limits;
use crate::registration::{clear_home, forget_clients_of, publishers, register, review_missing_pods};
use crate::state::State;
use crate::step::{Decision, Halt, Memo, Step};

/// What a new coordinator starts from.
pub struct Start {
    pub node: NodeId,
    /// Its own pod's, and the version of the topology that is in it.
    pub table: RoutingTable,
    pub topology_version: u64,
    /// As the topology lists them.
    pub pods: Vec<Pod>,
    /// What the last coordinator said of them.
    pub absences: BTreeMap<NodeId, Absence>,
    /// The most that the definitions of clients' queues may take.
    pub definition_bytes: usize,
    pub version1: Arc<dyn Version1Attach>,
    pub random: u64,
}

/// Lasts for one term of one coordinator. Nothing of it is stored.
pub struct Registry {
    state: State,
    version1: Arc<dyn Version1Attach>,
    phase: Phase,
    /// Some pod has run on from before this term.
    had_lease: bool,
    /// What came before [`Phase::Serving`].
    early: Vec<(ChannelId, ToCoordinator)>,
    tasks: BTreeMap<TaskId, Task>,
    last_task: u64,
    /// Answers that wait for the pods, oldest first.
    behind_barriers: VecDeque<(Barrier, ChannelId, ToPod)>,
    /// Answers and leases that wait until this pod is sure to be the coordinator.
    unsent: Vec<(ChannelId, ToPod)>,
    unsure_since: Option<Instant>,
    review_pods_at: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// Nothing is decided until the pods have registered, or have had the time to.
    Registering {
        until: Instant,
    },
    /// Every pod has restarted, and what was not to outlive that is being ended.
    CleaningUp,
    Serving,
}

struct Task {
    job: Job,
    memo: Memo,
    /// What it is waiting for, with the keys that it holds meanwhile.
    work: Option<(Work, Vec<Key>)>,
    /// Set once it has decided, while its queues are reviewed.
    outcome: Option<Result<Bytes, Error>>,
}

enum Job {
    Call {
        channel: ChannelId,
        number: u64,
        request: Received,
    },
    /// The registry's own changes, such as ending a queue whose time has come.
    Upkeep(Upkeep),
}

impl Registry {
    /// The coordinator's own pod has to be the first to register.
    pub fn new(now: Now, start: Start) -> Self {
        let mut state = State::new(now, start.node, start.table, start.definition_bytes, start.random);
        let records = || state.table.entries().map(|entry| &entry.record);
        let transient = records().filter(|record| record.lifetime().storage == Storage::Transient);
        state.ledger.transient = transient.map(|record| record.id).collect();
        // A pod that has left the topology may have left queues behind, which go when it is given up.
        let mut incarnations: BTreeMap<_, _> =
            records().filter_map(|record| Some((memory_home(record.group)?, 0))).collect();
        incarnations.extend(start.pods.iter().map(|pod| (pod.node, pod.incarnation)));
        for (node, incarnation) in incarnations {
            state.pods.expect(
                node,
                incarnation,
                start.absences.get(&node).copied().filter(|_| node != start.node),
                now.instant,
            );
        }
        state.pods.announce_topology(start.topology_version);
        Self {
            state,
            version1: start.version1,
            phase: Phase::Registering { until: now.instant + REGISTRATION_WINDOW },
            had_lease: false,
            early: Vec::new(),
            tasks: BTreeMap::new(),
            last_task: 0,
            behind_barriers: VecDeque::new(),
            unsent: Vec::new(),
            unsure_since: None,
            review_pods_at: Some(now.instant),
        }
    }

    pub fn handle(&mut self, now: Now, input: Input) -> Vec<Effect> {
        self.state.now = now;
        match input {
            Input::Topology(version, updates) => self.state.follow_topology(version, updates),
            Input::Registered { channel, node, incarnation, registration } => {
                self.had_lease |= registration.had_lease;
                register(&mut self.state, channel, (node, incarnation), registration);
                self.review_pods_at = Some(now.instant);
            }
            Input::Message(channel, message) => self.on_message(channel, message),
            Input::Disconnected(channel) => {
                if let Some(node) = self.state.pods.node_on(channel) {
                    self.state.pods.disconnect(node, now.instant);
                    forget_clients_of(&mut self.state, node);
                    self.review_pods_at = Some(now.instant);
                }
            }
            Input::Done(task, done) => self.on_done(task, done),
            Input::Timeout => {}
        }
        if mem::take(&mut self.state.has_new_limits) {
            enforce_limits(&mut self.state);
        }
        if now.leads {
            self.unsure_since = None;
            self.start_what_is_due();
            self.send_what_is_safe();
        } else if now.instant > *self.unsure_since.get_or_insert(now.instant) + LEASE {
            self.state.pods.effects.push(Effect::Resign);
        }
        mem::take(&mut self.state.pods.effects)
    }

    /// When to give it [`Input::Timeout`].
    pub fn next_timeout(&self) -> Option<Instant> {
        let State { now, ledger, pods, .. } = &self.state;
        match self.phase {
            _ if !now.leads => Some(now.instant + MAJORITY_RETRY),
            Phase::Registering { until } => Some(until),
            Phase::CleaningUp | Phase::Serving => {
                let barrier = self.behind_barriers.front().and_then(|(barrier, ..)| pods.falls_at(barrier));
                let review = ledger.reviews.first().map(|&(at, _)| at);
                [barrier, review, self.review_pods_at, next_collector_at(&self.state)].into_iter().flatten().min()
            }
        }
    }

    fn on_message(&mut self, channel: ChannelId, message: ToCoordinator) {
        // The pod makes its calls again on its next channel, after a registration that they must not undo.
        let Some(node) = self.state.pods.node_on(channel) else { return };
        match message {
            ToCoordinator::Call { .. } | ToCoordinator::Renew if self.phase != Phase::Serving => {
                self.early.push((channel, message))
            }
            ToCoordinator::Call { number, kind, retried, call } => match Received::decode(kind, call) {
                Ok(request) => self.start(Job::Call { channel, number, request }, Memo { retried, ..Memo::default() }),
                Err(error) => self.unsent.push((channel, ToPod::Answer(number, Err(error.into())))),
            },
            ToCoordinator::Renew => self.unsent.push((channel, ToPod::Lease)),
            ToCoordinator::Confirmed(barrier) => self.state.pods.note_confirmed(node, barrier),
            ToCoordinator::Goodbye => {
                self.state.pods.note_stopped(node, self.state.now.instant);
                forget_clients_of(&mut self.state, node);
                clear_home(&mut self.state, node);
            }
            // Only the first message of a channel registers, and that comes as an input of its own.
            ToCoordinator::Register(_) => {}
        }
    }

    fn on_done(&mut self, id: TaskId, done: Done) {
        let Some(task) = self.tasks.get_mut(&id) else { return };
        let Some((work, keys)) = task.work.take() else { return };
        keys.iter().for_each(|key| self.state.locks.release(key));
        let memo = &mut task.memo;
        match (work, done) {
            // The change may or may not be committed, so the ledger can no longer be trusted.
            (_, Done::Changed(Err(_))) => return self.state.pods.effects.push(Effect::Resign),
            (Work::Change(commands), _) => {
                memo.changes.push(commands);
                memo.awaits_pods = true;
            }
            (_, Done::Changed(Ok(refused))) => memo.declared = Some(refused),
            (_, Done::Resized(resized)) => memo.resized = Some(resized),
            (Work::Measure(records), Done::Measured(depths)) => {
                memo.depths.extend(records.iter().map(|record| (record.id, depths.get(&record.id).copied())));
            }
            (_, Done::Measured(_)) => {}
        }
        // Before those that wait for its keys, so that it finds things as its work left them.
        self.run(id);
        for key in &keys {
            while let Some(waiter) = self.state.locks.next_waiter(key) {
                self.run(waiter);
            }
        }
    }

    fn start(&mut self, job: Job, memo: Memo) {
        self.last_task += 1;
        self.tasks.insert(TaskId(self.last_task), Task { job, memo, work: None, outcome: None });
        self.run(TaskId(self.last_task));
    }

    fn run(&mut self, id: TaskId) {
        let Some(mut task) = self.tasks.remove(&id) else { return };
        match task.run(&mut self.state, &*self.version1) {
            Ok(()) | Err(Halt::Refused(_)) => return self.answer(task),
            Err(Halt::Blocked(key)) => {
                // Its queues may be used while it waits.
                task.memo.depths.clear();
                self.state.locks.wait(*key, id);
            }
            Err(Halt::Work(work, keys)) => {
                let caller = task.caller(&self.state, &*self.version1);
                task.work = Some((Work::clone(&work), keys.iter().map(|(key, _)| key.clone()).collect()));
                keys.into_iter().for_each(|(key, creating)| self.state.locks.hold(key, creating));
                self.state.pods.effects.push(Effect::Start(id, *work, caller));
            }
        }
        self.tasks.insert(id, task);
    }

    fn answer(&mut self, Task { job, memo, outcome, .. }: Task) {
        self.announce_publishers();
        let (Job::Call { channel, number, request }, Some(outcome)) = (job, outcome) else { return };
        let Some(caller) = self.state.pods.node_on(channel) else { return };
        // No client can have been told of a queue by these, so no pod has to have what they changed.
        let only_ends = matches!(request, Received::Leave(_) | Received::Release(_) | Received::EndScope(_));
        let awaits_pods = memo.awaits_pods && outcome.is_ok() && !only_ends;
        let answer = ToPod::Answer(number, outcome.map_err(Into::into));
        match awaits_pods.then(|| self.state.pods.raise_barrier(caller, self.state.now.instant)).flatten() {
            Some(barrier) => self.behind_barriers.push_back((barrier, channel, answer)),
            None => self.unsent.push((channel, answer)),
        }
    }

    fn announce_publishers(&mut self) {
        if mem::take(&mut self.state.ledger.publishers_moved) {
            self.state.announce(publishers(&self.state));
        }
    }

    fn start_what_is_due(&mut self) {
        let now = self.state.now.instant;
        if let Phase::Registering { until } = self.phase {
            if now < until && self.state.pods.is_any_missing() {
                return;
            }
            self.phase = Phase::CleaningUp;
        }
        if self.review_pods_at.is_some_and(|at| at <= now) {
            self.review_pods_at = review_missing_pods(&mut self.state);
        }
        for upkeep in due_upkeep(&mut self.state) {
            self.start(Job::Upkeep(upkeep), Memo::default());
        }
        self.announce_publishers();
        if self.phase == Phase::CleaningUp && (self.had_lease || self.tasks.is_empty()) {
            self.phase = Phase::Serving;
            mem::take(&mut self.early).into_iter().for_each(|(channel, message)| self.on_message(channel, message));
        }
    }

    fn send_what_is_safe(&mut self) {
        let (pods, now) = (&mut self.state.pods, self.state.now.instant);
        let has_fallen = |(barrier, ..): &mut (Barrier, _, _)| pods.falls_at(barrier).is_none_or(|at| at <= now);
        while let Some((_, channel, answer)) = self.behind_barriers.pop_front_if(has_fallen) {
            self.unsent.push((channel, answer));
        }
        for (channel, message) in self.unsent.drain(..) {
            match (pods.node_on(channel), message) {
                (None, _) => {}
                (Some(node), ToPod::Lease) => pods.grant_lease(node, now),
                (Some(node), answer) => pods.send(node, answer),
            }
        }
    }
}

impl Task {
    /// On whose account its next work is. What ends once it has decided does so by its lifetime.
    fn caller(&self, state: &State, version1: &dyn Version1Attach) -> Option<Caller> {
        let by_policy = || Actor::Policy.into();
        let Job::Call { request, .. } = &self.job else { return Some(by_policy()) };
        Some(match request {
            Received::Release(call) if !self.memo.to_end.is_empty() => {
                state.ledger.holdings.get(&call.client).map_or_else(by_policy, |held| held.client.caller())
            }
            _ if self.outcome.is_some() => by_policy(),
            Received::AttachRequest(call) => call.client.caller(),
            Received::EncodedAttach(call) => version1.request(call).ok()?.client.caller(),
            Received::CreateOnPublish(call) => call.client.caller(),
            Received::Manage(call) => call.client.caller(),
            Received::Declare(call) => call.caller.clone(),
            Received::Change(_) | Received::Delete(_) => return None,
            _ => by_policy(),
        })
    }

    /// Succeeds once it has decided, and has ended the queues that its decision has left without a use.
    fn run(&mut self, state: &mut State, version1: &dyn Version1Attach) -> Decision<()> {
        let mut step = Step { state, memo: &mut self.memo };
        if self.outcome.is_none() {
            let decision = match &self.job {
                // The pod makes the call again if it still wants the answer.
                Job::Call { channel, .. } if step.state.pods.node_on(*channel).is_none() => Ok(Bytes::new()),
                Job::Call { request, .. } => decide(&mut step, request, version1),
                Job::Upkeep(upkeep) => upkeep.run(&mut step).map(|()| Bytes::new()),
            };
            self.outcome = Some(match decision {
                Ok(answer) => Ok(answer),
                Err(Halt::Refused(error)) => Err(error),
                Err(halt) => return Err(halt),
            });
            let created: Vec<_> = step.memo.created_queues().filter_map(|key| step.state.named(key)).collect();
            step.memo.to_review.extend(created.iter().map(|record| record.id));
        }
        review(&mut step)
    }
}
