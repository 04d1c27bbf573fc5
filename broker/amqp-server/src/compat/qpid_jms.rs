//! Habits of Qpid JMS that would otherwise cost its users messages, or the truth about a commit.

use std::time::Instant;

use moorline_amqp::{Error, LinkId, RemoteOpen, condition};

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

    /// What a commit is rejected with. Qpid JMS reports the usual condition as "in doubt", and any other as rolled back.
    pub(super) fn rolled_back(&self, cause: Error) -> Error {
        let keeps_condition = self.is_qpid_jms || cause.condition == condition::TRANSACTION_TIMEOUT;
        let condition = if keeps_condition { &cause.condition } else { condition::TRANSACTION_ROLLBACK };
        Error::new(condition, format!("the transaction was rolled back: {}", cause.description))
    }
}
