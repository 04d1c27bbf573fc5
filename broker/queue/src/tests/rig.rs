//! Relays, a dispatcher and a state together, with a clock and a log that move when told to.

use std::collections::{BTreeMap, VecDeque};

use super::*;

pub const START: u64 = 5;

/// Pipelines are known by their numbers. Those from 100 to 199 are on another pod than the rest.
pub struct Rig {
    pub state: GroupState,
    pub dispatcher: Dispatcher,
    pub log: Vec<(Head, Vec<Bodies>)>,
    pub relays: BTreeMap<u64, Relay>,
    /// What has come through the relays.
    pub events: Vec<(u64, Event)>,
    pub sequences: BTreeMap<u64, u64>,
    pub now: u64,
    /// The far pod's link to the leader. Without one, its requests and events are lost.
    pub link: Option<Link>,
    /// What is sent over the link waits there for [`Rig::carry`].
    pub slow: bool,
    incarnation: u64,
}

#[derive(Default)]
pub struct Link {
    /// `None` says that all pipelines are resumed.
    requests: VecDeque<Option<(PipelineId, Request)>>,
    events: VecDeque<(u64, Event)>,
}

pub const FAR_POD: u64 = 99;

impl Rig {
    pub fn with(settings: QueueSettings) -> Self {
        Self::at(ClusterVersion::NEWEST, settings)
    }

    pub fn at(version: ClusterVersion, settings: QueueSettings) -> Self {
        let state = GroupState::default();
        let mut rig = Self {
            dispatcher: Dispatcher::take_over(&state, &[], START),
            state,
            log: Vec::new(),
            relays: BTreeMap::new(),
            events: Vec::new(),
            sequences: BTreeMap::new(),
            now: START,
            link: Some(Link::default()),
            slow: false,
            incarnation: 1,
        };
        rig.request(0, Request::Execute(Command::RaiseVersion { to: version }));
        rig.configure(1, Some(settings));
        rig
    }

    pub fn new(access_type: AccessType, limits: Limits) -> Self {
        Self::with(QueueSettings { access_type, limits, ..QueueSettings::default() })
    }

    pub fn competing() -> Self {
        Self::with(competing())
    }

    pub fn configure(&mut self, version: u64, settings: Option<QueueSettings>) {
        self.request(0, Request::Execute(Command::Configure { version, queues: vec![(QUEUE, settings)] }));
        self.commit();
    }

    pub fn set(&mut self, queue: QueueId, settings: QueueSettings) {
        let version = self.state.topology_version() + 1;
        self.request(0, Request::Execute(Command::Configure { version, queues: vec![(queue, Some(settings))] }));
        self.commit();
    }

    pub fn id(&self, number: u64) -> PipelineId {
        PipelineId { incarnation: if (100..200).contains(&number) { FAR_POD } else { self.incarnation }, number }
    }

    pub fn request(&mut self, pipeline: u64, mut request: Request) {
        self.relays.entry(pipeline).or_default().note_request(&mut request);
        self.pass_on(self.id(pipeline), request);
    }

    fn pass_on(&mut self, id: PipelineId, request: Request) {
        if id.incarnation != FAR_POD {
            self.dispatcher.handle_request(&self.state, id, request);
        } else if let Some(link) = &mut self.link {
            link.requests.push_back(Some((id, copied(&request))));
        }
        self.poll();
    }

    /// Moves at most so many requests, and then so many events, over the link.
    pub fn carry(&mut self, requests: usize, events: usize) {
        for _ in 0..requests {
            match self.link.as_mut().and_then(|link| link.requests.pop_front()) {
                Some(Some((id, request))) => self.dispatcher.handle_request(&self.state, id, request),
                Some(None) => self.dispatcher.note_resumed(&self.state, FAR_POD),
                None => break,
            }
            self.collect();
        }
        for _ in 0..events {
            let Some((to, event)) = self.link.as_mut().and_then(|link| link.events.pop_front()) else { break };
            self.receive(to, event);
        }
    }

    fn poll(&mut self) {
        self.collect();
        if !self.slow {
            self.carry(usize::MAX, usize::MAX);
        }
    }

    fn collect(&mut self) {
        for (to, event) in self.dispatcher.poll_events(&self.state).collect::<Vec<_>>() {
            self.tell(to, event);
        }
    }

    fn tell(&mut self, to: PipelineId, event: Event) {
        if to.incarnation != FAR_POD {
            self.receive(to.number, event);
        } else if let Some(link) = &mut self.link {
            link.events.push_back((to.number, copied(&event)));
        }
    }

    fn receive(&mut self, to: u64, event: Event) {
        self.events.extend(self.relays.get_mut(&to).and_then(|relay| relay.note_event(event)).map(|event| (to, event)));
    }

    pub fn commit(&mut self) {
        while self.dispatcher.urgency() != Urgency::Idle {
            let proposal = self.dispatcher.take_proposal();
            self.apply(proposal);
        }
    }

    pub fn apply(&mut self, proposal: Proposal) {
        if !proposal.commands.is_empty() {
            let effects = self.write(proposal.commands, proposal.batches);
            effects.into_iter().for_each(|effect| self.dispatcher.handle_effect(effect));
            self.poll();
        }
        proposal.syncs.into_iter().for_each(|(to, token)| self.tell(to, Event::Synced { token }));
        self.poll();
    }

    pub fn write(&mut self, commands: Vec<Command>, batches: Vec<Bodies>) -> Vec<Effect> {
        let (head, mut effects) = (Head { unix_ms: self.now, commands }, Vec::new());
        self.state.apply(EntryIndex(self.log.len() as u64), &head, &batches, &mut effects);
        self.log.push((head, batches));
        effects
    }

    /// Moves the clock, and commits nothing.
    pub fn jump(&mut self, ms: u64) {
        self.now += ms;
        self.dispatcher.handle_time(&self.state, self.now);
        self.poll();
    }

    /// Lets time pass, waking the dispatcher only when it has asked for that.
    pub fn pass(&mut self, ms: u64) {
        let until = self.now + ms;
        self.commit();
        while let Some(deadline) = self.dispatcher.next_deadline().filter(|&deadline| deadline <= until) {
            assert!(deadline > self.now, "the dispatcher would spin");
            self.jump(deadline - self.now);
            self.commit();
        }
        self.jump(until - self.now);
        assert_eq!(self.dispatcher.urgency(), Urgency::Idle, "something was due without a deadline");
    }

    /// A lone pod starts again, and loses all that was not committed.
    pub fn restart(&mut self) {
        self.state = copied(&self.state);
        self.incarnation += 1;
        (self.relays, self.events, self.sequences) = Default::default();
        self.dispatcher = Dispatcher::take_over(&self.state, &[self.incarnation], self.now);
        self.dispatcher.set_incarnations(&self.state, &[self.incarnation]);
        self.reconnect(self.incarnation);
        self.commit();
    }

    /// Another pod leads, which knows only what was committed. The near pod resumes, and the far one not yet.
    pub fn elect(&mut self) {
        self.elect_after(None);
    }

    /// As [`Self::elect`], with a last entry that the old leader never saw applied.
    pub fn elect_after(&mut self, last: Option<Proposal>) {
        if let Some(proposal) = last {
            self.write(proposal.commands, proposal.batches);
        }
        self.state = copied(&self.state);
        self.dispatcher = Dispatcher::take_over(&self.state, &[self.incarnation, FAR_POD], self.now);
        self.link = None;
        self.reconnect(self.incarnation);
    }

    pub fn break_link(&mut self) {
        self.link = None;
        self.dispatcher.note_absent(FAR_POD);
        self.poll();
    }

    pub fn reconnect(&mut self, incarnation: u64) {
        if incarnation == FAR_POD {
            self.link = Some(Link::default());
        }
        self.relays.retain(|_, relay| !relay.is_finished());
        let pipelines: Vec<_> =
            self.relays.keys().map(|&number| self.id(number)).filter(|id| id.incarnation == incarnation).collect();
        for id in pipelines {
            for request in self.relays.get_mut(&id.number).unwrap().resume() {
                self.pass_on(id, request);
            }
        }
        match self.link.as_mut().filter(|_| incarnation == FAR_POD) {
            Some(link) => link.requests.push_back(None),
            None => self.dispatcher.note_resumed(&self.state, incarnation),
        }
        self.poll();
    }
}
