//! An open connection, as one task: it passes the engine's events to the session, and waits for the socket or for work.

use std::mem;
use std::net::SocketAddr;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::task::Context;

use moorline_amqp::{Attach, AttachReply, Connection, Control, DetachCause, Event, Outcome, Terminus};
use moorline_core::{FrontEnd, Incoming, LinkEnd, Session};
use moorline_model::{LinkId, Role, TransactionId};
use moorline_queue::Seq;
use moorline_runtime::{log_ratelimited, now};
use moorline_transport::await_work;

use crate::Transport;
use crate::attach::attach;
use crate::limits::{TRANSACTION_LINK_CREDIT, TRANSACTION_LINK_MESSAGE_BYTES};
use crate::management::ManagementLinks;
use crate::outcome::settlement_for;
use crate::peer::Peer;
use crate::unsubscribing::end_lookup;

const TRANSACTION_CAPABILITIES: [&str; 3] =
    ["amqp:local-transactions", "amqp:multi-txns-per-ssn", "amqp:multi-ssns-per-txn"];

pub(crate) struct OpenConnection {
    session: Session<Peer>,
    management: ManagementLinks,
    /// The links that have gone with the session whose end comes next.
    ended_links: Vec<LinkId>,
    /// The client closed the connection, and gave no error.
    closed_in_order: bool,
}

impl OpenConnection {
    /// It is boxed, since a future has room for its argument twice.
    pub fn new(session: Session<Peer>) -> Box<Self> {
        Box::new(Self {
            session,
            management: ManagementLinks::default(),
            ended_links: Vec::new(),
            closed_in_order: false,
        })
    }

    /// Returns the transport with our close still unwritten: by the time the client reads it, all that it sent is synced
    /// and its names are free.
    pub async fn run(mut self: Box<Self>) -> Transport {
        let mut busy_since = now();
        loop {
            self.session.close_if_dismissed().await;
            self.handle_events().await;
            if self.session.front().has_ended() {
                break;
            }
            self.session.advance().await;
            await_work(&mut busy_since, |cx| self.has_work(cx)).await;
        }
        Box::pin(self.session.leave(self.closed_in_order)).await;
        self.session.into_front().transport
    }

    fn has_work(&mut self, cx: &mut Context) -> bool {
        let may_read = self.session.wants_input();
        self.session.front().transport.poll_exchange(cx, may_read).is_ready() | self.session.poll_work(cx).is_ready()
    }

    async fn handle_events(&mut self) {
        while let Some(event) = self.engine().poll_event() {
            match event {
                event if self.management.takes(&event) => {
                    self.session.publish().await;
                    Box::pin(self.management.handle(&mut self.session, event)).await;
                }
                Event::Message { link, number, payload, transaction, .. } => {
                    self.session.receive(Incoming { link, number, payload, transaction, addressing: None });
                }
                Event::Settled { link, tokens, outcome, awaits_settlement, transaction } => {
                    self.on_settled(link, tokens, outcome, awaits_settlement, transaction);
                    self.session.limit_annotations().await;
                }
                Event::Credit { link } => self.on_credit(link),
                Event::Malformed { .. } => {
                    _ = self.session.requester().broker.counters.refused.fetch_add(1, Ordering::Relaxed)
                }
                // The rest is rare. Boxing keeps its room out of every connection's task.
                event => {
                    self.session.front().answers_close |= matches!(event, Event::Closed { .. });
                    self.closed_in_order |= matches!(event, Event::Closed { error: None });
                    self.session.publish().await;
                    Box::pin(self.on_control(event)).await;
                }
            }
        }
        self.session.publish().await;
    }

    #[inline]
    fn on_settled(
        &mut self,
        link: LinkId,
        messages: Range<Seq>,
        outcome: Outcome,
        awaits: bool,
        transaction: Option<TransactionId>,
    ) {
        if !matches!(outcome, Outcome::Modified { undeliverable_here: true, .. }) {
            return self.session.settle(link, messages, settlement_for(outcome), awaits, transaction);
        }
        // Clients give back in this way what has expired in their buffers. Once released, its queue expires it.
        let (expired, settlement) = (self.session.expired(link, &messages), settlement_for(outcome));
        for part in expired.gaps(&messages) {
            self.session.settle(link, part, settlement.clone(), awaits, transaction);
        }
        for part in expired {
            self.session.settle(link, part, settlement_for(Outcome::Released), awaits, transaction);
        }
    }

    fn on_credit(&mut self, link: LinkId) {
        let is_consumer = self.session.note_demand(link);
        let Peer { transport, rabbitmq_receivers, .. } = self.session.front();
        if !is_consumer {
            transport.engine.finish_drain(link);
        } else if let Some(receiver) = rabbitmq_receivers.get_mut(&link) {
            receiver.note_flow();
            receiver.report_activity(link, &mut transport.engine);
        }
    }

    async fn on_control(&mut self, event: Event) {
        match event {
            Event::Attach { link, attach } if attach.coordinator && attach.role == Role::Sender => {
                self.attach_coordinator(link, &attach)
            }
            Event::Attach { link, attach: asked } => {
                let name = asked.name.clone();
                if let Err(error) = attach(&mut self.session, link, *asked).await {
                    let peer = self.session.requester().client.peer;
                    tracing::debug!(%peer, link = ?name, error = ?error.to_string(), "refused a link");
                    self.engine().refuse_attach(link, error.into());
                }
            }
            Event::Detach { link, cause } => self.on_detach(link, cause).await,
            Event::SessionEnded { session } => {
                self.engine().defer_end();
                self.session.end_scope(session, mem::take(&mut self.ended_links)).await;
            }
            Event::Control { link, number, control } => self.on_transaction(link, number, control),
            Event::TransactionFailed { transaction, error } => {
                self.session.fail_transaction(transaction, &error.into())
            }
            Event::Closed { error } => log_fault(self.session.requester().client.peer, error),
            _ => {}
        }
    }

    async fn on_detach(&mut self, link: LinkId, cause: DetachCause) {
        self.session.front().rabbitmq_receivers.remove(&link);
        end_lookup(&mut self.session, link, cause == DetachCause::Closed).await;
        match cause {
            DetachCause::Closed | DetachCause::Suspended => {
                self.session.detach(link, cause == DetachCause::Closed).await;
                // If its queue has no leader, the answer comes when there is one again.
                self.engine().defer_detach();
            }
            DetachCause::SessionEnded => {
                self.ended_links.push(link);
                self.session.forget_link(link, LinkEnd::Closed).await;
            }
            DetachCause::Failed(_) => self.session.forget_link(link, LinkEnd::Evicted).await,
        }
    }

    fn attach_coordinator(&mut self, link: LinkId, attach: &Attach) {
        let [local, optional @ ..] = TRANSACTION_CAPABILITIES;
        let asked = attach.target.iter().flat_map(|target| &target.capabilities);
        let honoured = asked.filter(|capability| optional.contains(&capability.as_str())).cloned();
        let terminus =
            Terminus { capabilities: [local.to_owned()].into_iter().chain(honoured).collect(), ..Terminus::default() };
        let reply =
            AttachReply { terminus, max_message_bytes: Some(TRANSACTION_LINK_MESSAGE_BYTES), ..Default::default() };
        self.engine().accept_attach(link, reply);
        self.engine().grant_credit(link, TRANSACTION_LINK_CREDIT);
    }

    fn on_transaction(&mut self, link: LinkId, number: u64, control: Control) {
        let request = number..number + 1;
        let done = match control {
            Control::Declare => {
                self.session.begin_transaction(link).map(|id| self.engine().answer_declare(link, number, id))
            }
            Control::Discharge { transaction, fail: false } => self.session.commit(transaction, (link, number)),
            Control::Discharge { transaction, fail: true } => self
                .session
                .roll_back(transaction)
                .map(|()| self.engine().settle_incoming(link, request.clone(), &Outcome::Accepted)),
        };
        let engine = self.engine();
        if let Err(error) = done {
            engine.settle_incoming(link, request, &Outcome::Rejected(Some(error.into())));
        }
        // Nothing holds this credit back: a full disk is drained by consumers that have to commit.
        if engine.incoming_credit(link) <= TRANSACTION_LINK_CREDIT / 2 {
            engine.grant_credit(link, TRANSACTION_LINK_CREDIT);
        }
    }

    #[inline]
    fn engine(&mut self) -> &mut Connection {
        &mut self.session.front().transport.engine
    }
}

pub(crate) fn log_fault(peer: SocketAddr, error: Option<moorline_amqp::Error>) {
    if let Some(error) = error {
        log_ratelimited!(100, info, %peer, error = ?error.to_string(), "a connection closed with an error");
    }
}
