//! Three habits of Qpid JMS that would otherwise cost its users messages, or the truth about a commit.

use std::time::Instant;

use moorline_amqp::{Error, LinkId, RemoteOpen, condition};
use moorline_queue::Requeue;

use super::Conversation;
use crate::limits::PARTING_REST;

pub(super) fn is_qpid_jms(open: &RemoteOpen) -> bool {
    open.properties.iter().any(|(key, value)| key == "product" && value.value().as_text() == Some("QpidJMS"))
}

impl Conversation {
    /// It closes a session by failing what it holds, while its consumers still have credit, and only then ending it.
    /// Sent again in between, a message would be counted as failed twice.
    pub(super) fn expect_parting(&mut self, link: LinkId) {
        if let Some(consumer) = self.links.consumer(link).filter(|_| self.is_qpid_jms) {
            consumer.rests_until = Some(Instant::now() + PARTING_REST);
        }
    }

    /// It detaches a consumer only once all that the application saw is settled, and releases its prefetch after our
    /// answer, which is too late. By its default outcome, messages that no one has seen would run into `deliveryLimit`.
    pub(super) fn expect_late_releases(&mut self, link: LinkId) {
        if let Some(consumer) = self.links.consumer(link).filter(|_| self.is_qpid_jms) {
            consumer.on_detach = Requeue::RELEASED;
        }
    }

    /// What a commit is rejected with. Qpid JMS reports the usual condition as "in doubt", and any other as rolled back.
    pub(super) fn rolled_back(&self, cause: Error) -> Error {
        let keeps_condition = self.is_qpid_jms || cause.condition == condition::TRANSACTION_TIMEOUT;
        let condition = if keeps_condition { &cause.condition } else { condition::TRANSACTION_ROLLBACK };
        Error::new(condition, format!("the transaction was rolled back: {}", cause.description))
    }
}
