//! One client's connection, as one task.
//!
//! It works through what a read brought, hands each group its requests in one go, and then waits for the socket or
//! for a notice. An attach or a detach is finished before the next frame is looked at.

mod attaching;
mod consumer;
mod consuming;
mod handshake;
mod lines;
mod links;
mod outbox;
mod publisher;
mod publishing;
mod scanner;
mod wire;

use std::collections::{HashMap, VecDeque};
use std::future::poll_fn;
use std::mem;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};

use moorline_amqp::limits::PAUSE_TRANSFERS_OUTPUT_BYTES;
use moorline_amqp::{Error, Event, LinkId, condition};
use moorline_model::{GroupId, QueueId};
use moorline_queue::{ConsumerId, Request};
use tokio::sync::mpsc;
use tokio::time::Sleep;

use self::consumer::Consumer;
use self::consuming::Awaited;
pub(crate) use self::handshake::serve;
use self::lines::Lines;
use self::links::Links;
use self::outbox::Outbox;
use self::publishing::Incoming;
use self::wire::Wire;
use crate::access::Profile;
use crate::broker::Broker;
use crate::clients::{Client, Notice};
use crate::evaluator::Evaluator;
use crate::limits::UNSYNCED_ANNOTATION_BYTES;
use crate::registry::Anchor;

/// A connection that is open.
struct Conversation {
    broker: Arc<Broker>,
    client: Arc<Client>,
    profile: Arc<Profile>,
    wire: Wire,
    notices: mpsc::UnboundedReceiver<Notice>,
    links: Links,
    lines: Lines,
    evaluator: Evaluator,

    incoming: VecDeque<Incoming>,
    outbox: Outbox,
    /// What the rest of `incoming` may take of the disk.
    disk_room_bytes: u64,
    /// Publishers that may be due more credit.
    spent_credit: Vec<LinkId>,
    credit_retry: Option<Pin<Box<Sleep>>>,

    /// Consumers that have something to do, next first.
    line: VecDeque<LinkId>,
    awaited: Vec<Awaited>,
    wants_sync: bool,
    unsynced_annotation_bytes: usize,

    /// Subscriptions that have outlived their links, and wait for a session or the connection to end.
    anchored: HashMap<QueueId, Anchor>,
    evictions: Vec<(LinkId, Error)>,
    /// Why the broker is about to close the connection.
    dismissal: Option<Error>,
}

impl Conversation {
    fn new(
        broker: Arc<Broker>,
        client: Arc<Client>,
        profile: Arc<Profile>,
        wire: Wire,
        notices: mpsc::UnboundedReceiver<Notice>,
    ) -> Self {
        Self {
            lines: Lines::new(broker.clone(), client.clone()),
            evaluator: Evaluator::new(broker.clone()),
            outbox: Outbox::new(broker.clone()),
            broker,
            client,
            profile,
            wire,
            notices,
            links: Links::default(),
            incoming: VecDeque::new(),
            disk_room_bytes: 0,
            spent_credit: Vec::new(),
            credit_retry: None,
            line: VecDeque::new(),
            awaited: Vec::new(),
            wants_sync: false,
            unsynced_annotation_bytes: 0,
            anchored: HashMap::new(),
            evictions: Vec::new(),
            dismissal: None,
        }
    }

    /// Returns the wire with our close still unwritten: by the time the client reads it, all that it sent is synced
    /// and its names are free.
    async fn run(mut self) -> Wire {
        // The profile may have changed since the login, before the connection could be told.
        self.follow_profile();
        loop {
            if let Some(error) = self.dismissal.take() {
                self.sync().await;
                self.wire.engine.close(Some(error));
            }
            self.handle_events().await;
            if self.wire.engine.is_closed() || self.wire.ended {
                break;
            }
            self.deliver().await;
            while let Some((link, error)) = self.evictions.pop() {
                Box::pin(self.evict(link, error)).await;
            }
            if mem::take(&mut self.wants_sync) {
                self.lines.ask_for_syncs();
            }
            self.lines.flush();
            poll_fn(|cx| self.poll_news(cx)).await;
        }
        Box::pin(self.remove_all_links()).await;
        self.broker.clients.lock().leave(&self.client);
        self.wire
    }

    /// Ready once there may be something to do.
    fn poll_news(&mut self, cx: &mut Context) -> Poll<()> {
        let mut news = self.wire.poll_exchange(cx, !self.outbox.is_backed_up()).is_ready();
        while let Poll::Ready(Some(notice)) = self.notices.poll_recv(cx) {
            self.on_notice(notice);
            news = true;
        }
        if self.credit_retry.take_if(|timer| timer.as_mut().poll(cx).is_ready()).is_some() {
            self.renew_credit();
            news = true;
        }
        let can_deliver = !self.line.is_empty() && self.wire.engine.output().len() < PAUSE_TRANSFERS_OUTPUT_BYTES;
        if news || can_deliver || self.dismissal.is_some() { Poll::Ready(()) } else { Poll::Pending }
    }

    async fn handle_events(&mut self) {
        while let Some(event) = self.wire.engine.poll_event() {
            match event {
                Event::Message { link, number, payload, .. } => {
                    self.incoming.push_back(Incoming { link, number, payload })
                }
                Event::Settled { link, tokens, outcome, awaits_settlement } => {
                    self.on_settled(link, tokens, outcome, awaits_settlement);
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
            Event::SessionEnded { session } => self.lift_anchors(Some(session)).await,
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
            Notice::RightsInDoubt => self.follow_profile(),
            Notice::ShuttingDown => {
                self.dismissal = Some(Error::new(condition::CONNECTION_FORCED, "the broker is shutting down"));
            }
        }
    }

    fn on_group_event(&mut self, group: GroupId, event: moorline_queue::Event) {
        use moorline_queue::Event;
        match event {
            Event::Enqueued { refused, .. } => self.outbox.land(group, refused, &mut self.wire.engine),
            Event::Dealt { consumer, deliveries } => self.with_consumer(consumer, |found| found.receive(deliveries)),
            Event::Drained { consumer, drain } => self.with_consumer(consumer, |found| found.note_drained(drain)),
            Event::Scan { consumer, candidates } => {
                if let Some(scanner) = self.links.consumer_known_as(consumer).and_then(|found| found.scanner.as_mut()) {
                    scanner.start(consumer, candidates);
                }
            }
            Event::Synced { token } => self.on_synced(group, token),
            Event::OutOfSequence { sequence, expected } => {
                let fault = format!("a group expected batch {expected} and got {sequence}; send the unconfirmed again");
                self.wire.engine.close(Some(Error::new(condition::INTERNAL_ERROR, fault)));
            }
        }
    }

    fn with_consumer(&mut self, id: ConsumerId, change: impl FnOnce(&mut Consumer)) {
        if let Some(consumer) = self.links.consumer_known_as(id) {
            change(consumer);
            let link = consumer.link;
            self.line_up(link);
        }
    }

    /// Waits until all that this connection has published and settled is committed.
    async fn sync(&mut self) {
        self.unsynced_annotation_bytes = 0;
        self.lines.ask_for_syncs();
        self.lines.flush();
        self.await_notices(|this| !this.lines.awaits_syncs()).await;
    }

    async fn await_room(&mut self) {
        self.await_notices(|this| !this.outbox.is_backed_up() || this.wire.engine.is_closed()).await;
    }

    async fn await_notices(&mut self, enough: fn(&Self) -> bool) {
        while !enough(self)
            && let Some(notice) = self.notices.recv().await
        {
            self.on_notice(notice);
        }
    }
}

fn log_fault(peer: SocketAddr, error: Option<Error>) {
    if let Some(error) = error {
        tracing::info!(%peer, error = ?error.to_string(), "a connection closed with an error");
    }
}
