//! Habits of Qpid JMS that would otherwise cost its users messages, or the truth about a commit.

use moorline_amqp::{RemoteOpen, condition};
use moorline_core::ConsumerOptions;
use moorline_model::{Error, ErrorKind};
use moorline_queue::Requeue;

use crate::limits::REDELIVERY_PAUSE;

pub(crate) fn is_qpid_jms(open: &RemoteOpen) -> bool {
    open.properties.iter().any(|(key, value)| key == "product" && value.value().as_text() == Some("QpidJMS"))
}

pub(crate) fn adapt_consumer(options: &mut ConsumerOptions) {
    // It fails by itself what its application saw, so what it leaves at an orderly end is only its prefetch.
    (options.on_detach, options.on_close) = (Requeue::RELEASED, Requeue::RELEASED);
    // It closes a session by failing what it holds, while its consumers still have credit, and only then ending it.
    // Sent again in between, a message would be counted as failed twice.
    options.pause_after_failure = Some(REDELIVERY_PAUSE);
}

/// It tells a subscription's links apart by what follows a `|`.
pub(crate) fn subscription_name(link_name: &str) -> &str {
    link_name.split_once('|').map_or(link_name, |(before, _)| before)
}

/// What a commit is rejected with. Qpid JMS reports the usual condition as "in doubt", and any other as rolled back.
pub(crate) fn rolled_back(cause: Error, is_qpid_jms: bool) -> moorline_amqp::Error {
    let keeps_condition = is_qpid_jms || cause.kind == ErrorKind::TransactionTimeout;
    let cause = moorline_amqp::Error::from(cause);
    let condition = if keeps_condition { &cause.condition } else { condition::TRANSACTION_ROLLBACK };
    moorline_amqp::Error::new(condition, format!("the transaction was rolled back: {}", cause.description))
}
