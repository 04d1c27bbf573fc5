//! `exchange.declare` and `exchange.delete`.

use std::sync::Arc;

use moorline_amqp091::{Code, DeclareExchange, Fault, Reply, message};
use moorline_core::Requester;
use moorline_metadata::{Exchange, TopicRecord, find_exchange};
use moorline_model::{Error, ErrorKind};
use moorline_registry::{Management, exchange_difference};
use moorline_routing::rabbitmq::{Fields, exchange_spec, is_exchange_type};

use super::RESERVED_PREFIX;
use super::named::Named;
use crate::faults::channel_fault;

pub(super) async fn declare(requester: &Requester, declare: DeclareExchange) -> Result<Reply, Fault> {
    let DeclareExchange { name, kind, passive, durable, auto_delete, internal, arguments } = declare;
    let (named, arguments) = (Named::exchange(requester, &name), message::arguments(&arguments));
    if !passive && !is_exchange_type(&kind) {
        return Err(Fault::precondition(format!("unknown exchange type '{kind}'")));
    }
    check_not_default(&name)?;
    if passive {
        // An exchange that ends with a client of another pod may not have left this pod's table yet.
        requester.broker.node.catch_up().await.map_err(channel_fault)?;
        return existing(requester, &name).map(|_| Reply::ExchangeDeclareOk);
    }
    if name.starts_with(RESERVED_PREFIX) && matches!(find(requester, &name), Ok(None)) {
        return Err(named.reserved());
    }
    let read = Fields::of(arguments.value(), "the arguments").and_then(|it| exchange_spec(&kind, internal, &it));
    let (spec, ignored) = read.map_err(|error| named.unreadable(error.into()))?;
    let wanted =
        Exchange { auto_delete, durable: Some(durable), profile: requester.profile.name.clone(), ..spec.into() };
    let difference = || {
        let record = find(requester, &name).ok()??;
        exchange_difference(&requester.client.namespace, &name, &record, &wanted)
    };
    match requester.put_exchange(name.clone(), wanted.clone(), &ignored).await {
        Ok(()) => Ok(Reply::ExchangeDeclareOk),
        Err(error) if matches!(error.kind, ErrorKind::Conflict | ErrorKind::Invalid) => {
            Err(difference().map_or_else(|| channel_fault(error), |found| named.inequivalent(found)))
        }
        Err(error) => Err(named.fault(error)),
    }
}

pub(super) async fn delete(requester: &Requester, name: &str, if_unused: bool) -> Result<Reply, Fault> {
    let named = Named::exchange(requester, name);
    check_not_default(name)?;
    if name.starts_with(RESERVED_PREFIX) {
        return Err(Fault::new(Code::AccessRefused, format!("deletion of system {named} not allowed")));
    }
    let name = name.to_owned();
    let delete =
        if if_unused { Management::DeleteUnusedExchange { name } } else { Management::DeleteExchange { name } };
    match requester.change(delete).await {
        Err(error) if error.kind == ErrorKind::Conflict => Err(named.in_use()),
        Err(error) if !named.is_missing(&error) => Err(named.fault(error)),
        _ => Ok(Reply::ExchangeDeleteOk),
    }
}

pub(super) fn check_not_default(name: &str) -> Result<(), Fault> {
    match name {
        "" => Err(Fault::new(Code::AccessRefused, "operation not permitted on the default exchange")),
        _ => Ok(()),
    }
}

pub(super) fn existing(requester: &Requester, name: &str) -> Result<Arc<TopicRecord>, Fault> {
    let named = Named::exchange(requester, name);
    find(requester, name).map_err(|error| named.fault(error))?.ok_or_else(|| named.not_found())
}

/// Only a client with a right to the exchange learns that. The caller may hold the table's read lock.
pub(super) fn is_internal(requester: &Requester, name: &str) -> bool {
    let found = find_exchange(&requester.broker.node.table.read_recursive(), &requester.profile, name);
    found.ok().flatten().is_some_and(|record| record.exchange.as_ref().is_some_and(|it| it.internal))
}

fn find(requester: &Requester, name: &str) -> Result<Option<Arc<TopicRecord>>, Error> {
    find_exchange(&requester.broker.node.table.read(), &requester.profile, name)
}
