//! One client's connection, as one task.
//!
//! It works through what a read brought, hands each group its requests in one go, and then waits for the socket or
//! for a notice. An attach or a detach is finished before the next frame is looked at.

mod attaching;
mod consumer;
mod consuming;
mod credit;
mod draft;
mod handshake;
mod isolation;
mod lines;
mod links;
mod managing;
mod moving;
mod outbox;
mod pace;
mod publisher;
mod publishing;
mod qpid_jms;
mod rabbitmq;
mod rationing;
mod scanner;
mod transaction;
mod unsent;
mod unsettled;
mod waiting;
mod wire;

use std::collections::{BTreeSet, VecDeque};
use std::future::poll_fn;
use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};
use std::time::Instant;

use moorline_amqp::limits::PAUSE_TRANSFERS_OUTPUT_BYTES;
use moorline_amqp::{Connection, Error, Event, LinkId, condition};
use moorline_model::{GroupId, QueueId};
use moorline_queue::{ConsumerId, Request};
use moorline_runtime::log_ratelimited;
use tokio::sync::mpsc;

use self::consumer::Consumer;
use self::consuming::{Awaited, Ending};
pub(crate) use self::handshake::serve;
use self::isolation::Isolation;
use self::lines::Lines;
use self::links::Links;
pub(crate) use self::links::slot_of;
use self::managing::Management;
use self::outbox::Outbox;
pub(crate) use self::pace::Pace;
use self::publishing::Incoming;
pub(crate) use self::transaction::Pool as TransactionMemory;
use self::transaction::Transactions;
use self::waiting::Alarm;
use self::wire::Wire;
use crate::access::Profile;
use crate::broker::Broker;
use crate::clients::{Client, Notice};
use crate::evaluator::Evaluator;
use crate::limits::{CONNECTION_TURN, UNSYNCED_ANNOTATION_BYTES};

/// A connection that is open.
struct Conversation {
    broker: Arc<Broker>,
    client: Arc<Client>,
    profile: Arc<Profile>,
    is_qpid_jms: bool,
    wire: Wire,
    notices: mpsc::UnboundedReceiver<Notice>,
    links: Links,
    lines: Lines,
    evaluator: Evaluator,
    management: Management,
    transactions: Transactions,
    alarm: Alarm,
    /// Something may have come in during a wait, and nothing else will say so.
    has_news: bool,

    incoming: VecDeque<Incoming>,
    outbox: Outbox,
    /// What the rest of `incoming` may take of the disk.
    disk_room_bytes: u64,
    /// Publishers that may be due more credit.
    spent_credit: Vec<LinkId>,

    /// Consumers that have something to do, next first.
    line: VecDeque<LinkId>,
    /// Those that get back in line at the alarm.
    resting: BTreeSet<LinkId>,
    isolation: Isolation,
    awaited: Vec<Awaited>,
    wants_sync: bool,
    unsynced_annotation_bytes: usize,

    evictions: Vec<(LinkId, Error)>,
    ending: Vec<Ending>,
    moves: Vec<(LinkId, QueueId, GroupId)>,
    /// Why the broker is about to close the connection.
    dismissal: Option<Error>,
    /// The output ends with our answer to the client's close.
    answers_close: bool,
    /// The client closed the connection, and gave no error.
    closed_in_order: bool,
    /// It has stopped waiting for the rest of the cluster, and is closed.
    gave_up: bool,
}

impl Conversation {
    fn new(
        broker: Arc<Broker>,
        client: Arc<Client>,
        profile: Arc<Profile>,
        is_qpid_jms: bool,
        wire: Wire,
        notices: mpsc::UnboundedReceiver<Notice>,
    ) -> Self {
        Self {
            lines: Lines::new(broker.clone(), client.clone()),
            evaluator: Evaluator::new(broker.clone()),
            outbox: Outbox::new(broker.clone(), client.clone()),
            transactions: Transactions::new(&broker),
            broker,
            client,
            profile,
            is_qpid_jms,
            wire,
            notices,
            links: Links::default(),
            management: Management::default(),
            alarm: Alarm::default(),
            has_news: false,
            incoming: VecDeque::new(),
            disk_room_bytes: 0,
            spent_credit: Vec::new(),
            line: VecDeque::new(),
            resting: BTreeSet::new(),
            isolation: Isolation::default(),
            awaited: Vec::new(),
            wants_sync: false,
            unsynced_annotation_bytes: 0,
            evictions: Vec::new(),
            ending: Vec::new(),
            moves: Vec::new(),
            dismissal: None,
            answers_close: false,
            closed_in_order: false,
            gave_up: false,
        }
    }

    /// Returns the wire with our close still unwritten: by the time the client reads it, all that it sent is synced
    /// and its names are free.
    async fn run(mut self) -> Wire {
        // The profile may have changed since the login, before the connection could be told.
        self.follow_profile();
        let mut busy_since = Instant::now();
        loop {
            if let Some(error) = self.dismissal.clone() {
                self.sync().await;
                self.wire.engine.close(Some(error));
            }
            self.handle_events().await;
            if self.wire.engine.is_closed() || self.wire.ended {
                break;
            }
            for (link, queue, group) in mem::take(&mut self.moves) {
                self.move_consumer(link, queue, group);
            }
            self.deliver().await;
            while let Some((link, error)) = self.evictions.pop() {
                Box::pin(self.evict(link, error)).await;
            }
            if mem::take(&mut self.wants_sync) {
                self.lines.ask_for_syncs();
            }
            self.lines.flush();
            self.await_news(&mut busy_since).await;
        }
        Box::pin(self.leave()).await;
        self.wire
    }

    /// A busy connection always has news, and would keep its thread from the tasks that it has just woken.
    async fn await_news(&mut self, busy_since: &mut Instant) {
        let mut has_rested = busy_since.elapsed() > CONNECTION_TURN;
        if has_rested {
            tokio::task::yield_now().await;
        }
        poll_fn(|cx| {
            let news = self.poll_news(cx);
            has_rested |= news.is_pending();
            news
        })
        .await;
        if has_rested {
            *busy_since = Instant::now();
        }
    }

    /// Ready once there may be something to do.
    fn poll_news(&mut self, cx: &mut Context) -> Poll<()> {
        let mut news = self.wire.poll_exchange(cx, !self.outbox.is_backed_up()).is_ready();
        self.poll_notices(cx);
        if self.alarm.has_rung(cx) {
            self.renew_credit();
            self.expire_transactions(Instant::now());
            self.wake_resting();
            news = true;
        }
        news |= mem::take(&mut self.has_news);
        let can_deliver = !self.line.is_empty() && self.wire.engine.output().len() < PAUSE_TRANSFERS_OUTPUT_BYTES;
        if news || can_deliver || self.dismissal.is_some() { Poll::Ready(()) } else { Poll::Pending }
    }

    fn poll_notices(&mut self, cx: &mut Context) {
        while let Poll::Ready(Some(notice)) = self.notices.poll_recv(cx) {
            self.on_notice(notice);
            self.has_news = true;
        }
    }

    async fn handle_events(&mut self) {
        while let Some(event) = self.wire.engine.poll_event() {
            match event {
                event if self.management.takes(&event) => {
                    self.publish().await;
                    Box::pin(self.on_management(event)).await;
                }
                Event::Message { link, number, payload, transaction, .. } => {
                    self.incoming.push_back(Incoming { link, number, payload, transaction })
                }
                Event::Settled { link, tokens, outcome, awaits_settlement, transaction } => {
                    self.on_settled(link, tokens, outcome, awaits_settlement, transaction);
                    if self.unsynced_annotation_bytes > UNSYNCED_ANNOTATION_BYTES {
                        self.sync().await;
                    }
                }
                Event::Credit { link } => match self.links.consumer(link) {
                    Some(consumer) => {
                        consumer.note_flow();
                        self.line_up(link);
                    }
                    None => self.wire.engine.finish_drain(link),
                },
                Event::Malformed { .. } => drop(self.broker.counters.refused.fetch_add(1, Ordering::Relaxed)),
                // The rest is rare. Boxing keeps its room out of every connection's task.
                event => {
                    self.answers_close |= matches!(event, Event::Closed { .. });
                    self.closed_in_order |= matches!(event, Event::Closed { error: None });
                    self.publish().await;
                    Box::pin(self.on_control(event)).await;
                }
            }
        }
        self.publish().await;
    }

    async fn on_control(&mut self, event: Event) {
        match event {
            Event::Attach { link, attach } => self.on_attach(link, &attach).await,
            Event::Detach { link, cause } => self.on_detach(link, cause).await,
            Event::SessionEnded { session } => self.end_session(session).await,
            Event::Control { link, number, control } => self.coordinate(link, number, control),
            Event::Spoiled { transaction, error } => self.transactions.ledger.fail(transaction, &error),
            Event::Closed { error } => log_fault(self.client.peer, error),
            _ => {}
        }
    }

    fn on_notice(&mut self, notice: Notice) {
        match notice {
            Notice::Group(group, event) => self.on_group_event(group, event),
            Notice::Scanned(consumer, wanted) => {
                if let Some(&mut Consumer { group, .. }) = self.links.consumer_known_as(consumer) {
                    self.lines.push(group, Request::Scanned { consumer, wanted });
                }
            }
            Notice::Evicted(link, error) => self.evictions.push((link, *error)),
            Notice::Moved { link, queue, group } => self.moves.push((link, queue, group)),
            Notice::Dismissed(error) => self.dismissal = Some(*error),
            Notice::RightsInDoubt => self.follow_profile(),
            Notice::ShuttingDown => {
                self.dismissal = Some(Error::new(condition::CONNECTION_FORCED, "the broker is shutting down"));
            }
        }
    }

    fn on_group_event(&mut self, group: GroupId, event: moorline_queue::Event) {
        use moorline_queue::Event;
        match event {
            Event::Enqueued { refused, .. } => {
                if let Some((transaction, refusal)) = self.outbox.land(group, refused, &mut self.wire.engine) {
                    self.on_commit_landed(transaction, refusal);
                }
            }
            Event::Dealt { consumer, deliveries } => {
                self.with_consumer(consumer, |found, _, _| found.receive(deliveries))
            }
            Event::Drained { consumer, drain } => self.with_consumer(consumer, |found, _, _| found.note_drained(drain)),
            Event::Scan { consumer, candidates } => {
                if let Some(scanner) = self.links.consumer_known_as(consumer).and_then(|found| found.scanner.as_mut()) {
                    scanner.start(consumer, candidates);
                }
            }
            Event::Recalled { consumer } => self.with_consumer(consumer, |found, _, lines| found.recall(lines)),
            Event::Activity { consumer, active } => self.with_consumer(consumer, |found, _, _| {
                found.rabbitmq.iter_mut().for_each(|receiver| receiver.note_activity(active));
            }),
            Event::TimedOut { consumer, messages } => {
                self.with_consumer(consumer, |found, engine, lines| found.time_out(messages, engine, lines));
            }
            Event::Letters(_) | Event::Committed { .. } | Event::Resumed { .. } | Event::Ranked { .. } => {}
            Event::Synced { token } => self.on_synced(group, token),
            Event::OutOfSequence { sequence, expected } => {
                let fault = format!("a group expected batch {expected} and got {sequence}; send the unconfirmed again");
                self.wire.engine.close(Some(Error::new(condition::INTERNAL_ERROR, fault)));
            }
        }
    }

    fn with_consumer(&mut self, id: ConsumerId, change: impl FnOnce(&mut Consumer, &mut Connection, &mut Lines)) {
        if let Some(consumer) = self.links.consumer_known_as(id) {
            change(consumer, &mut self.wire.engine, &mut self.lines);
            let link = consumer.link;
            self.line_up(link);
        }
    }
}

fn log_fault(peer: SocketAddr, error: Option<Error>) {
    if let Some(error) = error {
        log_ratelimited!(100, info, %peer, error = ?error.to_string(), "a connection closed with an error");
    }
}
