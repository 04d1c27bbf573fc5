//! `queue.declare`, `queue.purge` and `queue.delete`.

use std::sync::Arc;

use moorline_amqp091::{DIRECT_REPLY_TO, DeclareQueue, Fault, Reply, message};
use moorline_core::{Counts, Requester};
use moorline_metadata::{QueueRecord, check_not_exclusive, find_queue};
use moorline_model::{Error, ErrorKind};
use moorline_registry::{OWNER_IS_MISSING, QueueDefinition, QueueProperties, queue_difference};
use moorline_routing::rabbitmq::Fields;
use moorline_routing::{TEMPORARY_QUEUE_PREFIX, own_queue_name};
use moorline_runtime::now;
use tokio::time::sleep;

use super::RESERVED_PREFIX;
use super::arguments::check_new_queue;
use super::named::Named;
use crate::faults::channel_fault;
use crate::limits::{MISSING_OWNER_RETRY, MISSING_OWNER_TIMEOUT};

/// Returns the queue's name, which the broker may have chosen.
pub(super) async fn declare(requester: &Requester, declare: DeclareQueue) -> Result<(String, Counts), Fault> {
    let (named, temporary) = (Named::queue(requester, &declare.name), own_queue_name(declare.name.as_str().into()));
    // Clients declare these to learn whether there is direct reply-to, and whether a requester still waits.
    let is_reply_queue = temporary != declare.name && temporary.starts_with(TEMPORARY_QUEUE_PREFIX);
    if is_reply_queue {
        requester.reply_queue(&temporary).await.map_err(|error| named.fault(error))?;
    }
    if is_reply_queue || declare.name == DIRECT_REPLY_TO {
        return Ok((declare.name, Counts { ready: 0, consumers: 1 }));
    }

    let (name, created) = if declare.passive {
        // A queue that ends with a client of another pod may not have left this pod's table yet.
        requester.broker.node.catch_up().await.map_err(channel_fault)?;
        (declare.name.clone(), false)
    } else {
        put(requester, &declare).await?
    };
    if created {
        return Ok((name, Counts::default()));
    }
    let Some(record) = usable(requester, &name).map_err(|error| named.fault(error))? else {
        // One that was declared has ended since.
        return if declare.passive { Err(named.not_found()) } else { Ok((name, Counts::default())) };
    };
    if declare.passive {
        requester.renew_queue(&record).await.map_err(|error| named.fault(error))?;
    }
    match requester.counts(&record).await {
        // A framework that declares everything as it connects has to get as far as its other queues.
        Err(error) if error.kind == ErrorKind::Unavailable && !declare.passive => Ok((name, Counts::default())),
        counts => counts.map(|counts| (name, counts)).map_err(|error| named.uncounted(error)),
    }
}

pub(super) async fn purge(requester: &Requester, name: &str) -> Result<Reply, Fault> {
    let named = Named::queue(requester, name);
    let messages = requester.purge_queue(name).await.map_err(|error| match usable(requester, name) {
        Ok(Some(record)) if record.is_stream() && error.kind == ErrorKind::Invalid => {
            named.not_for_streams("queue.purge")
        }
        _ => named.uncounted(error),
    })?;
    Ok(Reply::QueuePurgeOk { messages })
}

pub(super) async fn delete(requester: &Requester, name: &str, if_unused: bool, if_empty: bool) -> Result<Reply, Fault> {
    let named = Named::queue(requester, name);
    if if_empty
        && let Ok(Some(record)) = usable(requester, name)
        && requester.ready_messages(record.id).await.map_err(|error| named.uncounted(error))? > 0
    {
        return Err(Fault::precondition(format!("{named} not empty")));
    }
    match requester.delete_queue(name.to_owned(), if_unused).await {
        Ok(messages) => Ok(Reply::QueueDeleteOk { messages }),
        Err(error) if named.is_missing(&error) => Ok(Reply::QueueDeleteOk { messages: 0 }),
        Err(error) if error.kind == ErrorKind::Conflict => Err(named.in_use()),
        Err(error) => Err(named.fault(error)),
    }
}

/// Returns the queue's name, and whether the queue is new.
async fn put(requester: &Requester, declare: &DeclareQueue) -> Result<(String, bool), Fault> {
    let DeclareQueue { name, durable, exclusive, auto_delete, .. } = declare;
    let (named, arguments) = (Named::queue(requester, name), message::arguments(&declare.arguments));
    if name.starts_with(RESERVED_PREFIX) {
        return Err(named.reserved());
    }
    let owner = exclusive.then_some(requester.client.pipeline);
    let properties = QueueProperties { durable: *durable, auto_delete: *auto_delete, owner, amqp091: true };
    let fields = Fields::of(arguments.value(), "the arguments").map_err(Error::from);
    let (definition, ignored) = (fields.and_then(|fields| QueueDefinition::read(name, properties, fields)))
        .map_err(|error| named.unreadable(error))?;
    if requester.broker.node.table.read().queue(&requester.client.namespace, name).is_none() {
        check_new_queue(named, declare, &definition)?;
    }
    // A client that has lost its pod declares its exclusive queues again, and the Java client tries only once.
    let deadline = now() + MISSING_OWNER_TIMEOUT;
    let outcome = loop {
        match requester.put_queue(name.clone(), definition.clone(), &ignored).await {
            Err(error) if error.description.ends_with(OWNER_IS_MISSING) && now() < deadline => {}
            outcome => break outcome,
        }
        sleep(MISSING_OWNER_RETRY).await;
    };
    outcome.map_err(|error| match error.kind {
        ErrorKind::Conflict => match usable(requester, name) {
            Ok(Some(record)) => queue_difference(&record, &definition).map(|found| named.inequivalent(found)),
            _ => None,
        }
        .unwrap_or_else(|| channel_fault(error)),
        ErrorKind::Invalid => channel_fault(error),
        _ => named.fault(error),
    })
}

/// The queue, if there is one, unless the client has no right to it or it is another connection's.
fn usable(requester: &Requester, name: &str) -> Result<Option<Arc<QueueRecord>>, Error> {
    let record = find_queue(&requester.broker.node.table.read(), &requester.profile, name)?;
    record.iter().try_for_each(|record| check_not_exclusive(record, &requester.client))?;
    Ok(record)
}
