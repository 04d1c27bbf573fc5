//! What RabbitMQ refuses of a new queue, beyond what the management link does.

use moorline_amqp091::{DeclareQueue, Fault, Field};
use moorline_registry::QueueDefinition;
use moorline_routing::limits::MAX_DURATION_HOURS;
use moorline_routing::rabbitmq::{compared_arguments, foreign_arguments};

use super::named::Named;

pub(super) fn check_new_queue(named: Named, declare: &DeclareQueue, definition: &QueueDefinition) -> Result<(), Fault> {
    let DeclareQueue { name, durable, exclusive, auto_delete, arguments, .. } = declare;
    let quorum = definition.managed.quorum;
    let kind = definition.stream.map_or(if quorum { "quorum" } else { "classic" }, |_| "stream");
    let is_replicated = kind != "classic";
    if let Some(argument) = foreign_arguments(quorum).iter().find(|name| arguments.get(name).is_some()) {
        return Err(Fault::precondition(format!(
            "invalid arg '{argument}' for {named} of queue type rabbit_{kind}_queue"
        )));
    }
    for (argument, value) in compared_arguments(quorum).filter_map(|name| Some((name, arguments.get(name)?))) {
        if let Some(why) = fault_in(argument, value) {
            return Err(named.invalid_argument(argument, why));
        }
    }
    if is_replicated && name.is_empty() {
        return Err(Fault::precondition(format!("Cannot declare a server-named queue for type rabbit_{kind}_queue")));
    }
    let properties = [(*auto_delete, "auto-delete"), (*exclusive, "exclusive-owner"), (!durable, "non-durable")];
    match properties.into_iter().find(|&(has_it, _)| is_replicated && has_it) {
        Some((_, property)) => Err(Fault::precondition(format!("invalid property '{property}' for {named}"))),
        None => Ok(()),
    }
}

fn fault_in(argument: &str, value: Field) -> Option<&'static str> {
    let is_too_long = || value.as_i64().is_some_and(|ms| ms.unsigned_abs() > MAX_DURATION_HOURS * 3_600_000);
    match argument {
        _ if value == Field::Void => Some("it has no value"),
        "x-expires" | "x-message-ttl" if is_too_long() => Some("it must be at most ten years"),
        "x-queue-mode" if !matches!(value.as_text(), Some("default" | "lazy")) => Some("it must be default or lazy"),
        "x-queue-version" if !matches!(value.as_i64(), Some(1 | 2)) => Some("it must be 1 or 2"),
        _ => None,
    }
}
