//! Drives the state and the dispatcher together, with a log that commits when told to.

mod dealing;
mod limits;
mod properties;

use moorline_model::{AccessType, Bodies, EntryIndex, Limits, QueueId};

use crate::*;

const QUEUE: QueueId = QueueId(7);
const PUBLISHER: StreamId = StreamId { boot: 1, number: 1000 };
const PLAIN: Reading = Reading { browse: false, filtered: false };

struct Rig {
    state: GroupState,
    dispatcher: Dispatcher,
    log: Vec<(Head, Vec<Bodies>)>,
    events: Vec<(StreamId, Event)>,
    sequence: u64,
    boot: u64,
}

/// One dealt message.
#[derive(Clone, Debug, PartialEq)]
struct Got {
    seq: Seq,
    body: String,
    delivery_count: u32,
    first_acquirer: bool,
}

impl Rig {
    fn new(access_type: AccessType, limits: Limits) -> Self {
        let state = GroupState::default();
        let dispatcher = Dispatcher::new(&state, 1);
        let mut rig = Self { state, dispatcher, log: Vec::new(), events: Vec::new(), sequence: 0, boot: 1 };
        rig.configure(1, Some(QueueSettings { access_type, limits }));
        rig
    }

    fn competing() -> Self {
        Self::new(AccessType::NonExclusive, Limits::default())
    }

    fn configure(&mut self, version: u64, settings: Option<QueueSettings>) {
        self.request(0, Request::Execute(Command::Configure { version, queues: vec![(QUEUE, settings)] }));
        self.commit();
    }

    fn request(&mut self, stream: u64, request: Request) {
        self.dispatcher.handle_request(&self.state, StreamId { boot: self.boot, number: stream }, request);
        self.events.extend(self.dispatcher.poll_events(&self.state));
    }

    fn commit(&mut self) {
        while self.dispatcher.urgency() != Urgency::Idle {
            let proposal = self.dispatcher.take_proposal();
            self.apply(proposal);
        }
    }

    fn apply(&mut self, proposal: Proposal) {
        let (head, mut effects) = (Head { unix_ms: 5, commands: proposal.commands }, Vec::new());
        self.state.apply(EntryIndex(self.log.len() as u64), &head, &proposal.batches, &mut effects);
        self.log.push((head, proposal.batches));
        effects.into_iter().for_each(|effect| self.dispatcher.handle_effect(effect));
        self.events.extend(self.dispatcher.poll_events(&self.state));
    }

    /// Loses all that was not committed.
    fn restart(&mut self) {
        self.state = rmp_serde::from_slice(&rmp_serde::to_vec_named(&self.state).unwrap()).unwrap();
        (self.boot, self.sequence) = (self.boot + 1, 0);
        self.dispatcher = Dispatcher::new(&self.state, self.boot);
        self.events.clear();
        self.commit();
    }

    fn offer<T: AsRef<[u8]>>(&mut self, bodies: &[T]) {
        let routes = vec![Route::new(QUEUE, 0..bodies.len() as u32)];
        let request = Request::Enqueue { sequence: self.sequence, bodies: bodies.iter().collect(), routes };
        self.sequence += 1;
        self.request(PUBLISHER.number, request);
    }

    fn publish<T: AsRef<[u8]>>(&mut self, bodies: &[T]) -> Vec<Refused> {
        self.offer(bodies);
        self.commit();
        match self.take(PUBLISHER.number).pop() {
            Some(Event::Enqueued { refused, .. }) => refused,
            other => panic!("expected a confirm, got {other:?}"),
        }
    }

    fn subscribe(&mut self, stream: u64, reading: Reading, limit: u64) {
        self.request(stream, Request::Subscribe { consumer: ConsumerId(0), queue: QUEUE, reading });
        self.credit(stream, limit, None);
    }

    fn credit(&mut self, stream: u64, limit: u64, drain: Option<u64>) {
        self.request(stream, Request::Credit { consumer: ConsumerId(0), limit, drain });
    }

    fn settle(&mut self, stream: u64, seq: Seq, settlement: Settlement) {
        self.request(stream, Request::Settle { consumer: ConsumerId(0), messages: seq..seq + 1, settlement });
    }

    fn take(&mut self, stream: u64) -> Vec<Event> {
        self.events.extract_if(.., |(to, _)| to.number == stream).map(|(_, event)| event).collect()
    }

    fn expand(&self, deliveries: &[Delivery]) -> Vec<Got> {
        let each = deliveries.iter().flat_map(|delivery| delivery.messages.clone().map(move |seq| (delivery, seq)));
        each.map(|(delivery, seq)| {
            let ordinal = delivery.ordinal as usize + (seq - delivery.messages.start) as usize;
            let body = self.log[delivery.entry.0 as usize].1.iter().flat_map(Bodies::iter).nth(ordinal).unwrap();
            let Delivery { delivery_count, first_acquirer, .. } = *delivery;
            Got { seq, body: String::from_utf8(body.to_vec()).unwrap(), delivery_count, first_acquirer }
        })
        .collect()
    }

    fn dealt(&mut self, stream: u64) -> Vec<Got> {
        let is_hand = |(to, event): &mut (StreamId, Event)| to.number == stream && matches!(event, Event::Dealt { .. });
        let hands: Vec<_> = self.events.extract_if(.., is_hand).collect();
        let each = hands.iter().flat_map(|(_, event)| match event {
            Event::Dealt { deliveries, .. } => self.expand(deliveries),
            _ => Vec::new(),
        });
        each.collect()
    }

    fn bodies(&mut self, stream: u64) -> Vec<String> {
        self.dealt(stream).into_iter().map(|got| got.body).collect()
    }

    /// Answers the stream's scans, and returns how many messages it was asked about.
    fn answer_scans(&mut self, stream: u64, wants: impl Fn(&str) -> bool) -> usize {
        let mut asked = 0;
        let is_scan = |(to, event): &(StreamId, Event)| to.number == stream && matches!(event, Event::Scan { .. });
        while let Some(at) = self.events.iter().position(is_scan) {
            let (_, Event::Scan { consumer, candidates }) = self.events.remove(at) else { unreachable!() };
            let candidates = self.expand(&candidates);
            asked += candidates.len();
            let wanted = candidates.iter().filter(|got| wants(&got.body)).map(|got| got.seq..got.seq + 1).collect();
            self.request(stream, Request::Scanned { consumer, wanted });
        }
        asked
    }

    fn depth(&self) -> Depth {
        self.state.depth(QUEUE).unwrap()
    }
}
