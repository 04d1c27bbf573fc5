//! Compares a declaration with the queue of its name.

use moorline_amqp::Value;
use moorline_metadata::{Managed, QueueRecord, Storage};
use moorline_model::Policy;
use moorline_routing::rabbitmq::{Fields, QUEUE_TYPE, STREAM_ARGUMENTS, compared_arguments};

use super::settings::{lacking, lacking_retention};
use super::{Detail, Difference, Manifest};
use crate::definition::QueueDefinition;

/// The name of the difference that RabbitMQ reports as a locked queue.
pub const EXCLUSIVE: &str = "exclusive";

pub fn queue_difference(record: &QueueRecord, wanted: &QueueDefinition) -> Option<Difference> {
    let (manifest, lifetime) = (Manifest::of_queue(record), record.lifetime());
    // A resource's lifetime is its administrator's choice, and `moorline import` makes resources of expiring queues.
    let may_outlast = wanted.managed.amqp091 && manifest.is_some();
    let is_durable = lifetime.storage != Storage::Transient;
    let of_lifetime = (Difference::of_flag(EXCLUSIVE, wanted.managed.owner.is_some(), lifetime.owner.is_some()))
        .or_else(|| Difference::of_flag("durable", wanted.durable, is_durable).filter(|_| !may_outlast))
        .or_else(|| Difference::of_flag("auto_delete", wanted.managed.auto_delete, lifetime.ends_with_consumers))
        .or_else(|| {
            let differs = wanted.managed.expires_ms != lifetime.expires_ms && !may_outlast;
            differs.then(|| of_argument("x-expires", &wanted.managed, record.managed()))
        });
    match (of_lifetime, manifest) {
        (Some(Difference { name, .. }), Some(manifest)) => {
            let remedy = format!("{manifest} declares it as durable, shared and lasting: ask for that, or remove it");
            Some(Difference { name, detail: Detail::Remedy(remedy) })
        }
        (Some(difference), None) => Some(difference),
        (None, manifest) if record.is_stream() != wanted.stream.is_some() => Some(of_type(record, wanted, manifest)),
        (None, manifest) => match record.creation().zip(record.managed()) {
            Some((made, managed)) => of_declarations(wanted, managed, &made.asked),
            None => of_settings(record, wanted, manifest),
        },
    }
}

/// A queue never becomes a stream, nor a stream a queue.
fn of_type(record: &QueueRecord, wanted: &QueueDefinition, manifest: Option<Manifest>) -> Difference {
    let advice = if record.is_stream() { "declare it with the type stream" } else { "give the stream another name" };
    let remedy = match manifest {
        Some(manifest) => format!("{manifest} has that name: {advice}"),
        None if record.managed().is_some() => return of_argument(QUEUE_TYPE, &wanted.managed, record.managed()),
        None => format!("a link created it as a queue: {advice}"),
    };
    Difference { name: QUEUE_TYPE, detail: Detail::Remedy(remedy) }
}

fn of_declarations(wanted: &QueueDefinition, current: &Managed, asked: &Policy) -> Option<Difference> {
    if wanted.managed.quorum != current.quorum {
        return Some(of_argument(QUEUE_TYPE, &wanted.managed, Some(current)));
    }
    if wanted.managed.amqp091 || wanted.stream.is_some() {
        let [received, present] = [&wanted.managed, current].map(|managed| Fields::from_stored(&managed.arguments));
        let differs = |name: &&str| !is_same(received.get(name), present.get(name));
        let name = match wanted.stream {
            Some(_) => STREAM_ARGUMENTS.into_iter().find(differs),
            None => compared_arguments(current.quorum).find(differs),
        }?;
        return Some(of_argument(name, &wanted.managed, Some(current)));
    }
    // Only AMQP 0-9-1 reads a highest priority from the arguments.
    let is_alike = wanted.asked == Policy { max_priority: wanted.asked.max_priority, ..asked.clone() };
    (!is_alike).then_some(Difference { name: "arguments", detail: Detail::Values { received: None, current: None } })
}

fn of_settings(record: &QueueRecord, wanted: &QueueDefinition, manifest: Option<Manifest>) -> Option<Difference> {
    let lacking = match wanted.stream.zip(record.retention()) {
        Some((asked, actual)) => lacking_retention(asked, actual),
        None => lacking(record, wanted),
    };
    let (arguments, fields): (Vec<_>, Vec<_>) = lacking.into_iter().unzip();
    let name = *arguments.first()?;
    let remedy = match manifest {
        Some(manifest) => manifest.set(fields),
        None => format!("a link created it without {}", fields.join(" and ")),
    };
    Some(Difference { name, detail: Detail::Remedy(remedy) })
}

fn of_argument(name: &'static str, received: &Managed, current: Option<&Managed>) -> Difference {
    let value = |managed: &Managed| Fields::from_stored(&managed.arguments).get(name).map(Value::to_encoded);
    Difference { name, detail: Detail::Values { received: value(received), current: current.and_then(value) } }
}

/// Integers are compared whatever their width, and strings with symbols.
fn is_same(one: Option<Value>, other: Option<Value>) -> bool {
    let [one, other] = [one, other].map(|value| value.map(|it| (it.as_i64(), it.as_text(), it.as_bool())));
    one == other
}
