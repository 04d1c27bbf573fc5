//! The client as a session sees it: says in AMQP what the session asks for.

use std::ops::Range;
use std::task::Context;

use moorline_amqp::limits::PAUSE_TRANSFERS_OUTPUT_BYTES;
use moorline_amqp::{Outcome, Stamp};
use moorline_core::{CommitRequest, Confirm, FoundReader, FrontEnd, Overruling, SendError};
use moorline_model::{Error, ErrorKind, LinkId, ScopeId, TransactionId};
use moorline_queue::{Delivery, Seq};
use moorline_runtime::now;
use rustc_hash::FxHashMap;

use crate::Transport;
use crate::compat::qpid_jms::rolled_back;
use crate::compat::rabbitmq::RabbitMqReceiver;

pub(crate) struct Peer {
    pub transport: Transport,
    pub is_qpid_jms: bool,
    pub rabbitmq_receivers: FxHashMap<LinkId, RabbitMqReceiver>,
    /// The links that delete a stream's named reader when they close.
    pub reader_lookups: FxHashMap<LinkId, FoundReader>,
    /// The output ends with our answer to the client's close.
    pub answers_close: bool,
}

impl FrontEnd for Peer {
    fn poll_socket(&mut self, cx: &mut Context, reads: bool) {
        self.transport.poll_aside(cx, reads);
    }

    fn has_ended(&self) -> bool {
        self.transport.ended || self.transport.engine.is_closed()
    }

    fn close(&mut self, error: Error) {
        self.transport.engine.close(Some(error.into()));
    }

    fn abort(&mut self, error: Error) {
        if self.answers_close {
            // The answer to a client's close says that all is synced.
            let engine = &mut self.transport.engine;
            engine.consume_output(engine.output().len(), now());
        }
        self.close(error);
    }

    fn producer_credit(&self, link: LinkId) -> u32 {
        self.transport.engine.incoming_credit(link)
    }

    fn set_producer_credit(&mut self, link: LinkId, credit: u32) {
        self.transport.engine.grant_credit(link, credit);
    }

    fn confirm(&mut self, link: LinkId, numbers: Range<u64>, transaction: Option<TransactionId>, confirm: Confirm) {
        let outcome = match confirm {
            Confirm::Accepted => Outcome::Accepted,
            Confirm::Returned(_) => Outcome::Released,
            Confirm::Refused(error) | Confirm::Invalid(_, error) => Outcome::Rejected(Some(error.clone().into())),
        };
        match transaction {
            Some(id) => self.transport.engine.settle_incoming_in(id, link, numbers, &outcome),
            None => self.transport.engine.settle_incoming(link, numbers, &outcome),
        }
    }

    fn has_room(&self) -> bool {
        self.transport.engine.output().len() < PAUSE_TRANSFERS_OUTPUT_BYTES
    }

    fn consumer_credit(&self, link: LinkId) -> u32 {
        self.transport.engine.credit(link)
    }

    fn is_draining(&self, link: LinkId) -> bool {
        self.transport.engine.is_draining(link)
    }

    fn finish_drain(&mut self, link: LinkId) {
        self.transport.engine.finish_drain(link);
    }

    fn can_send(&self, link: LinkId) -> bool {
        self.transport.engine.can_send(link)
    }

    fn sends_settled(&self, link: LinkId) -> bool {
        self.transport.engine.sends_settled(link)
    }

    #[inline]
    fn send(
        &mut self,
        link: LinkId,
        seq: Seq,
        message: &[u8],
        delivery: &Delivery,
        remaining_ms: Option<u32>,
    ) -> Result<(), SendError> {
        let (&Delivery { delivery_count, first_acquirer, .. }, receiver) =
            (delivery, self.rabbitmq_receivers.get(&link));
        let (annotations, defaults) = (delivery.annotations.as_deref(), receiver.map(|receiver| &*receiver.labels));
        let offset = delivery.from_stream.then_some(seq);
        let mut stamp = Stamp { delivery_count, first_acquirer, remaining_ms, annotations, defaults, offset };
        let history = receiver.filter(|_| !first_acquirer).map(|receiver| receiver.history(delivery, message));
        if let Some(history) = &history {
            (stamp.delivery_count, stamp.annotations) = (history.delivery_count, history.annotations.as_deref());
        }
        self.transport.engine.send(link, seq, message, stamp).map_err(|error| match error {
            moorline_amqp::SendError::Blocked => SendError::Blocked,
            error => SendError::TooLarge(Error::new(
                ErrorKind::MessageTooLarge,
                format!("{error}: raise the receiver's max-message-size"),
            )),
        })
    }

    fn recall(&mut self, link: LinkId, messages: &[Range<Seq>]) {
        self.transport.engine.recall(link, messages);
    }

    fn settle(&mut self, link: LinkId, messages: Range<Seq>, overruling: Option<Overruling>) {
        let outcome = overruling.map(|overruling| match overruling {
            Overruling::TooLate => Outcome::Released,
            Overruling::RolledBack => Outcome::Modified { failed: true, undeliverable_here: false, annotations: None },
        });
        self.transport.engine.settle_outgoing_as(link, messages, outcome.as_ref());
    }

    fn settle_all(&mut self, link: LinkId) {
        self.transport.engine.settle_all_outgoing(link);
    }

    fn note_activity(&mut self, link: LinkId, active: bool) {
        if let Some(receiver) = self.rabbitmq_receivers.get_mut(&link) {
            receiver.note_activity(active);
            receiver.report_activity(link, &mut self.transport.engine);
        }
    }

    fn answer_commit(&mut self, (link, number): CommitRequest, outcome: Result<(), Error>) {
        let outcome = outcome
            .map_or_else(|cause| Outcome::Rejected(Some(rolled_back(cause, self.is_qpid_jms))), |()| Outcome::Accepted);
        self.transport.engine.settle_incoming(link, number..number + 1, &outcome);
    }

    fn answer_detach(&mut self, link: LinkId, error: Option<Error>) {
        self.transport.engine.answer_detach(link, error.map(Into::into));
    }

    fn answer_end(&mut self, scope: ScopeId) {
        self.transport.engine.answer_end(scope);
    }

    fn evict(&mut self, link: LinkId, error: Error) {
        self.rabbitmq_receivers.remove(&link);
        self.reader_lookups.remove(&link);
        self.transport.engine.detach(link, error.into());
    }
}
