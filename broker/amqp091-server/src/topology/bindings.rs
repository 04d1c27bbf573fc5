//! Binding and unbinding, of queues and of exchanges.

use moorline_amqp091::{Binding, Fault, Reply, message};
use moorline_core::Requester;
use moorline_metadata::ExchangeBinding;
use moorline_model::Error;
use moorline_registry::Management;
use moorline_routing::rabbitmq::Fields;

use super::exchanges::{check_not_default, existing};
use super::named::Named;
use super::queue_named;
use crate::faults::channel_fault;

pub(super) async fn bind_queue(requester: &Requester, asked: Binding, last: &Option<String>) -> Result<Reply, Fault> {
    let (queue, binding) = read_for_queue(requester, asked, last)?;
    let (named, source) = (Named::queue(requester, &queue), binding.exchange.clone());
    let bound = requester.change(Management::Bind { queue: queue.clone(), binding }).await;
    bound.map(|_| Reply::QueueBindOk).map_err(|error| bind_fault(requester, &source, named, error))
}

pub(super) async fn unbind_queue(requester: &Requester, asked: Binding, last: &Option<String>) -> Result<Reply, Fault> {
    let (queue, binding) = read_for_queue(requester, asked, last)?;
    let unbind = Management::Unbind { queue: queue.clone(), binding };
    unbind_from(requester, Named::queue(requester, &queue), unbind).await.map(|()| Reply::QueueUnbindOk)
}

pub(super) async fn bind_exchange(requester: &Requester, asked: Binding) -> Result<Reply, Fault> {
    check_not_default(&asked.destination)?;
    let (named, binding) = (Named::exchange(requester, &asked.destination), read(requester, &asked)?);
    let bound = requester.change(Management::BindExchange { exchange: asked.destination.clone(), binding }).await;
    bound.map(|_| Reply::ExchangeBindOk).map_err(|error| bind_fault(requester, &asked.source, named, error))
}

pub(super) async fn unbind_exchange(requester: &Requester, asked: Binding) -> Result<Reply, Fault> {
    check_not_default(&asked.destination)?;
    let unbind = Management::UnbindExchange { exchange: asked.destination.clone(), binding: read(requester, &asked)? };
    let named = Named::exchange(requester, &asked.destination);
    unbind_from(requester, named, unbind).await.map(|()| Reply::ExchangeUnbindOk)
}

/// With neither a queue nor a key, both are the name of the channel's last queue.
fn read_for_queue(
    requester: &Requester,
    mut asked: Binding,
    last: &Option<String>,
) -> Result<(String, ExchangeBinding), Fault> {
    let queue = queue_named(&asked.destination, last)?;
    if asked.destination.is_empty() && asked.key.is_empty() {
        asked.key.clone_from(&queue);
    }
    Ok((queue, read(requester, &asked)?))
}

fn read(requester: &Requester, Binding { source, key, arguments, .. }: &Binding) -> Result<ExchangeBinding, Fault> {
    check_not_default(source)?;
    let map = message::arguments(arguments);
    let stored = Fields::of(map.value(), "the arguments").map_err(Error::from).and_then(|fields| fields.to_stored());
    Ok(ExchangeBinding {
        exchange: source.clone(),
        key: key.clone(),
        arguments: stored.map_err(channel_fault)?.into(),
        profile: requester.profile.name.clone(),
    })
}

/// If both ends are missing, RabbitMQ names the source.
fn bind_fault(requester: &Requester, source: &str, destination: Named, error: Error) -> Fault {
    existing(requester, source).err().unwrap_or_else(|| destination.fault(error))
}

async fn unbind_from(requester: &Requester, destination: Named<'_>, unbind: Management) -> Result<(), Fault> {
    match requester.change(unbind).await {
        Err(error) if !destination.is_missing(&error) => Err(destination.fault(error)),
        _ => Ok(()),
    }
}
