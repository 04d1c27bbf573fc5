//! The methods of the classes `exchange` and `queue`, with RabbitMQ's reply codes and texts.
//!
//! The registry decides every change, and its errors are only a kind and a description. Where RabbitMQ's text needs
//! more, such as which argument differs, that is read from this pod's table, which has all that came before the answer.

mod arguments;
mod bindings;
mod exchanges;
mod named;
mod queues;

use moorline_amqp091::{Code, Fault, Reply, Topology};
use moorline_core::Requester;
use moorline_model::{Error, ErrorKind};

use self::named::Named;

/// The start of names that only the broker may choose.
const RESERVED_PREFIX: &str = "amq.";

/// If this is dropped, the change is made whole or not at all.
pub(crate) async fn perform(
    requester: &Requester,
    method: Topology,
    last_queue: &mut Option<String>,
) -> Result<Reply, Fault> {
    match method {
        Topology::DeclareExchange(declare) => exchanges::declare(requester, declare).await,
        Topology::DeleteExchange { name, if_unused } => exchanges::delete(requester, &name, if_unused).await,
        Topology::BindExchange(binding) => bindings::bind_exchange(requester, binding).await,
        Topology::UnbindExchange(binding) => bindings::unbind_exchange(requester, binding).await,
        Topology::DeclareQueue(declare) => {
            let (name, counts) = queues::declare(requester, declare).await?;
            *last_queue = Some(name.clone());
            Ok(Reply::QueueDeclareOk { name, messages: counts.ready, consumers: counts.consumers })
        }
        Topology::BindQueue(binding) => bindings::bind_queue(requester, binding, last_queue).await,
        Topology::UnbindQueue(binding) => bindings::unbind_queue(requester, binding, last_queue).await,
        Topology::PurgeQueue { name } => queues::purge(requester, &queue_named(&name, last_queue)?).await,
        Topology::DeleteQueue { name, if_unused, if_empty } => {
            queues::delete(requester, &queue_named(&name, last_queue)?, if_unused, if_empty).await
        }
    }
}

/// An empty name stands for the queue that the channel declared last.
pub(crate) fn queue_named(name: &str, last_queue: &Option<String>) -> Result<String, Fault> {
    match name {
        "" => last_queue.clone().ok_or_else(|| Fault::new(Code::NotFound, "no previously declared queue")),
        name => Ok(name.to_owned()),
    }
}

/// For a request about a queue that has to exist, such as `basic.consume`.
pub(crate) fn queue_fault(requester: &Requester, queue: &str, error: Error) -> Fault {
    Named::queue(requester, queue).fault(error)
}

pub(crate) fn not_for_streams(requester: &Requester, method: &str, stream: &str) -> Fault {
    Named::queue(requester, stream).not_for_streams(method)
}

pub(crate) fn count_fault(requester: &Requester, queue: &str, error: Error) -> Fault {
    Named::queue(requester, queue).uncounted(error)
}

/// The session calls this while it holds the table's read lock.
pub(crate) fn publish_fault(requester: &Requester, exchange: &str, error: Error) -> Fault {
    let named = Named::exchange(requester, if exchange.is_empty() { "amq.default" } else { exchange });
    match error.kind {
        ErrorKind::Unauthorized if error.description.starts_with("the user-id") => {
            Fault::precondition(format!("user_id property set to another than the authenticated user: {error}"))
        }
        ErrorKind::Unauthorized if exchanges::is_internal(requester, exchange) => {
            Fault::new(Code::AccessRefused, format!("cannot publish to internal {named}"))
        }
        _ => named.fault(error),
    }
}
