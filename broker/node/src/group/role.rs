//! A group's state on this pod, its role, and the pipelines that use it. It does no I/O.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use moorline_model::QueueId;
use moorline_model::{Bodies, EntryIndex, NodeId};
use moorline_queue::{
    Dispatcher, Drops, Effect, Event, GroupState, Head, PipelineId, Proposal, Relay, Request, Totals, Urgency,
};
use moorline_replication::{Member, Term};
use moorline_routing::keys_of;
use moorline_runtime::unix_ms;
use rustc_hash::FxHashMap;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::Instant;

use super::leader_client::Item;
use super::memory::MemoryStore;
use super::mixed_runs::MixedRuns;
use super::read_snapshot::Frozen;
use super::reading::body_in;
use super::tails::Tails;

/// Must not block, nor call back into the group.
pub(super) type Mailbox = Box<dyn Fn(Event) + Send>;

pub(super) struct GroupCore {
    /// This pod's copy, if it has one.
    pub state: GroupState,
    /// Counts the times that the copy was begun afresh, so that a member that has stopped cannot touch it.
    pub generation: u64,
    pub role: Role,
    /// Earlier states of the copy, which backups are reading.
    pub snapshots: BTreeMap<PipelineId, Arc<Frozen>>,
    pub tails: Tails,
    incarnation: u64,
    pipelines: FxHashMap<PipelineId, LocalPipeline>,
    effects: Vec<Effect>,
    past_totals: Totals,
    /// What it had counted, and not handed over, when it last stopped leading.
    past_drops: Vec<(QueueId, Drops)>,
    work: Arc<Notify>,
    announce: watch::Sender<bool>,
}

struct LocalPipeline {
    relay: Relay,
    /// Gone once the pipeline is closed, while the relay may still have something to tell a leader.
    mailbox: Option<Mailbox>,
}

/// The senders are unbounded because each connection bounds what it has outstanding.
pub(super) enum Role {
    Waiting { since: Instant },
    Following { leader: NodeId, to_leader: mpsc::UnboundedSender<Item> },
    Leading(Box<Leading>),
}

pub(super) struct Leading {
    pub dispatcher: Dispatcher,
    pub basis: Basis,
    pub mixed_runs: MixedRuns,
    /// The other pods, by incarnation.
    pub remotes: BTreeMap<u64, mpsc::UnboundedSender<(PipelineId, Event)>>,
}

pub(super) enum Basis {
    Raft {
        member: Arc<Member>,
        term: Term,
        lease: Instant,
    },
    Memory(MemoryStore),
    /// An empty group that answers for one that is gone or out of reach, so that no publisher waits for that.
    StandIn,
}

impl GroupCore {
    pub fn new(incarnation: u64, work: Arc<Notify>, announce: watch::Sender<bool>) -> Self {
        let (role, (state, pipelines, effects, past_totals, past_drops)) =
            (Role::Waiting { since: Instant::now() }, Default::default());
        Self {
            state,
            generation: 0,
            role,
            snapshots: BTreeMap::new(),
            tails: Tails::default(),
            incarnation,
            pipelines,
            effects,
            past_totals,
            past_drops,
            work,
            announce,
        }
    }

    pub fn open_pipeline(&mut self, id: PipelineId, mailbox: Mailbox) {
        self.pipelines.insert(id, LocalPipeline { relay: Relay::default(), mailbox: Some(mailbox) });
    }

    pub fn close_pipeline(&mut self, id: PipelineId) {
        self.pipelines.get_mut(&id).into_iter().for_each(|pipeline| pipeline.mailbox = None);
        self.send(id, [Request::Close]);
        if self.pipelines.get(&id).is_some_and(|pipeline| pipeline.relay.is_finished()) {
            self.pipelines.remove(&id);
        }
    }

    /// Takes requests from a pipeline of this pod.
    pub fn send(&mut self, id: PipelineId, requests: impl IntoIterator<Item = Request>) {
        let before = self.begin();
        let Some(pipeline) = self.pipelines.get_mut(&id) else { return };
        let noted = requests.into_iter().map(|mut request| {
            pipeline.relay.note_request(&mut request);
            request
        });
        match &mut self.role {
            Role::Waiting { .. } => noted.for_each(drop),
            Role::Following { to_leader, .. } => _ = to_leader.send(Item::Requests(id, noted.collect())),
            Role::Leading(leading) => {
                noted.for_each(|request| leading.dispatcher.handle_request(&self.state, id, request))
            }
        }
        self.finish(before);
    }

    /// Does nothing unless this pod leads.
    pub fn direct(&mut self, act: impl FnOnce(&mut Leading, &GroupState)) {
        let before = self.begin();
        if let Role::Leading(leading) = &mut self.role {
            act(leading, &self.state);
        }
        self.finish(before);
    }

    /// `prepare` is heard before any pipeline.
    pub fn lead(&mut self, basis: Basis, incarnations: &[u64], prepare: impl FnOnce(&mut Leading, &GroupState)) {
        self.resign();
        let for_real = !matches!(basis, Basis::StandIn);
        let dispatcher = Dispatcher::take_over(&self.state, incarnations, unix_ms());
        let mut leading =
            Box::new(Leading { dispatcher, basis, mixed_runs: MixedRuns::default(), remotes: BTreeMap::new() });
        prepare(&mut leading, &self.state);
        for (id, requests) in self.resume_pipelines() {
            requests.into_iter().for_each(|request| leading.dispatcher.handle_request(&self.state, id, request));
        }
        leading.dispatcher.note_resumed(&self.state, self.incarnation);
        self.role = Role::Leading(leading);
        self.finish(None);
        self.announce.send_replace(for_real);
    }

    pub fn follow(&mut self, leader: NodeId, to_leader: mpsc::UnboundedSender<Item>) {
        self.resign();
        let resumed = self.resume_pipelines().into_iter().map(|(id, requests)| Item::Requests(id, requests));
        resumed.chain([Item::Resumed]).for_each(|item| _ = to_leader.send(item));
        self.role = Role::Following { leader, to_leader };
    }

    /// Gives up whatever role it has. Requests wait, in their relays, for the next leader.
    pub fn resign(&mut self) {
        if self.waiting_since().is_some() {
            return;
        }
        if let Role::Leading(mut leading) = mem::replace(&mut self.role, Role::Waiting { since: Instant::now() }) {
            if !matches!(leading.basis, Basis::StandIn) {
                self.past_totals = self.past_totals + leading.dispatcher.totals();
                self.past_drops.extend(leading.dispatcher.take_drops());
            }
            self.announce.send_replace(false);
            self.work.notify_one();
        }
        for LocalPipeline { relay, mailbox } in self.pipelines.values_mut() {
            let events = relay.interrupt();
            mailbox.iter().for_each(|mailbox| events.iter().cloned().for_each(mailbox));
        }
    }

    /// `term` is that of the entry, if it went through Raft.
    pub fn apply(&mut self, index: EntryIndex, term: Option<Term>, head: &Head, batches: &[Bodies]) {
        if self.term().is_some_and(|own| Some(own) != term) {
            self.resign();
        }
        self.state.apply(index, head, batches, &mut self.effects);
        let mut streams = Vec::new();
        for effect in &self.effects {
            if let Effect::StreamAdvanced { queue, mark } = *effect {
                self.tails.raise(queue, mark);
                streams.push(queue);
            }
        }
        self.begin();
        if let Role::Leading(leading) = &mut self.role {
            leading.mixed_runs.note_entry(&self.state, streams, index, batches);
            self.effects.drain(..).for_each(|effect| leading.dispatcher.handle_effect(effect));
            let keys = |entry, ordinal| keys_of(body_in(batches, ordinal).filter(|_| entry == index)?);
            leading.dispatcher.match_keys(&self.state, keys);
        }
        self.effects.clear();
        self.post_events();
    }

    /// Hands an event to a pipeline of this pod.
    pub fn deliver(&mut self, id: PipelineId, event: Event) {
        deliver(&mut self.pipelines, id, event);
    }

    pub fn post_syncs(&mut self, syncs: Vec<(PipelineId, u64)>) {
        if let Role::Leading(leading) = &mut self.role {
            for (id, token) in syncs {
                post(&mut self.pipelines, &leading.remotes, id, Event::Synced { token });
            }
        }
    }

    pub fn leading(&mut self) -> Option<&mut Leading> {
        if let Role::Leading(leading) = &mut self.role { Some(leading) } else { None }
    }

    /// The term in which this pod leads.
    pub fn term(&self) -> Option<Term> {
        let Role::Leading(leading) = &self.role else { return None };
        if let Basis::Raft { term, .. } = leading.basis { Some(term) } else { None }
    }

    pub fn waiting_since(&self) -> Option<Instant> {
        if let Role::Waiting { since } = self.role { Some(since) } else { None }
    }

    pub fn take_drops(&mut self) -> Vec<(QueueId, Drops)> {
        if let Role::Leading(leading) = &mut self.role
            && !matches!(leading.basis, Basis::StandIn)
        {
            self.past_drops.extend(leading.dispatcher.take_drops());
        }
        mem::take(&mut self.past_drops)
    }

    pub fn totals(&self) -> Totals {
        match &self.role {
            Role::Leading(leading) if *self.announce.borrow() => self.past_totals + leading.dispatcher.totals(),
            _ => self.past_totals,
        }
    }

    fn resume_pipelines(&mut self) -> Vec<(PipelineId, Vec<Request>)> {
        self.pipelines.iter_mut().map(|(&id, pipeline)| (id, pipeline.relay.resume())).collect()
    }

    /// Tells the dispatcher the time, and returns what the proposer last knew of its needs.
    ///
    /// A process that was paused may run a connection before it hears of a new leader, so the lease is checked here.
    fn begin(&mut self) -> Option<(Urgency, Option<u64>)> {
        let Role::Leading(leading) = &mut self.role else { return None };
        if let Basis::Raft { member, term, lease } = &mut leading.basis
            && *lease <= Instant::now()
        {
            let Some(renewed) = member.lease(*term) else {
                self.resign();
                return None;
            };
            *lease = renewed;
        }
        let before = (leading.dispatcher.urgency(), leading.dispatcher.next_deadline());
        leading.dispatcher.handle_time(&self.state, unix_ms());
        Some(before)
    }

    fn finish(&mut self, before: Option<(Urgency, Option<u64>)>) {
        self.post_events();
        while let Some(proposal) = self.leading().and_then(Leading::proposal_without_raft) {
            self.commit_in_memory(proposal);
        }
        if let Role::Leading(leading) = &self.role
            && before != Some((leading.dispatcher.urgency(), leading.dispatcher.next_deadline()))
        {
            self.work.notify_one();
        }
    }

    fn post_events(&mut self) {
        if let Role::Leading(leading) = &mut self.role {
            for (id, event) in leading.dispatcher.poll_events(&self.state) {
                post(&mut self.pipelines, &leading.remotes, id, event);
            }
        }
    }
}

impl Leading {
    fn proposal_without_raft(&mut self) -> Option<Proposal> {
        let due = !matches!(self.basis, Basis::Raft { .. }) && self.dispatcher.urgency() != Urgency::Idle;
        due.then(|| self.dispatcher.take_proposal())
    }
}

fn post(
    pipelines: &mut FxHashMap<PipelineId, LocalPipeline>,
    remotes: &BTreeMap<u64, mpsc::UnboundedSender<(PipelineId, Event)>>,
    id: PipelineId,
    event: Event,
) {
    match remotes.get(&id.incarnation) {
        Some(remote) => _ = remote.send((id, event)),
        None => deliver(pipelines, id, event),
    }
}

fn deliver(pipelines: &mut FxHashMap<PipelineId, LocalPipeline>, id: PipelineId, event: Event) {
    let Some(pipeline) = pipelines.get_mut(&id) else { return };
    match (pipeline.relay.note_event(event), &pipeline.mailbox) {
        (Some(event), Some(mailbox)) => mailbox(event),
        (_, None) if pipeline.relay.is_finished() => _ = pipelines.remove(&id),
        _ => {}
    }
}
