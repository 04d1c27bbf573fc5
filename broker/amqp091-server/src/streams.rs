//! What `basic.consume` asks of a stream, by RabbitMQ's arguments and one of our own.

use moorline_amqp091::{Fault, Field, Table, message};
use moorline_core::limits::MAX_NAME_BYTES;
use moorline_metadata::Source;
use moorline_model::{FilterSpec, Start};
use moorline_registry::{SubscriptionKind, SubscriptionRequest};
use moorline_routing::rabbitmq::{START_FORMS, start_of};
use moorline_runtime::unix_ms;

const OFFSET: &str = "x-stream-offset";
const FILTER: &str = "x-stream-filter";
const MATCH_UNFILTERED: &str = "x-stream-match-unfiltered";
/// The name under which the stream stores the consumer's position. RabbitMQ has no such argument.
const READER: &str = "x-stream-reader";

#[derive(Default)]
pub(crate) struct StreamArguments {
    /// The first of them that the client gave. With one, a queue refuses the consumer.
    pub given: Option<&'static str>,
    pub start: Start,
    pub filter: FilterSpec,
    reader: Option<String>,
}

impl StreamArguments {
    pub fn read(arguments: &Table) -> Result<Self, Fault> {
        let given = [OFFSET, FILTER, MATCH_UNFILTERED, READER].into_iter().find(|name| arguments.get(name).is_some());
        if given.is_none() {
            return Ok(Self::default());
        }
        // In AMQP 1.0's types, a start has the forms of that protocol's filter.
        let converted = message::arguments(arguments);
        let start = |field: Field| match field.as_i64() {
            // RabbitMQ takes a negative offset in this protocol only.
            Some(..0) => Some(Start::Offset(0)),
            _ => start_of(converted.value().as_map()?.get(OFFSET)?, unix_ms()),
        };
        let start = read(arguments, OFFSET, START_FORMS, start)?.unwrap_or_default();

        let values = read(arguments, FILTER, "a string, or an array of one or more", |field| match field {
            Field::Array(items) => items.map(text).collect::<Option<Vec<_>>>().filter(|values| !values.is_empty()),
            field => text(field).map(|value| vec![value]),
        })?;
        let flag = |field| if let Field::Bool(flag) = field { Some(flag) } else { None };
        let match_unfiltered = read(arguments, MATCH_UNFILTERED, "a boolean", flag)? == Some(true) && values.is_some();
        let stream_values = values.into_iter().flatten().collect();

        let name = |field| text(field).filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len()));
        let reader = read(arguments, READER, &format!("a string of 1 to {MAX_NAME_BYTES} bytes"), name)?;
        Ok(Self { given, start, filter: FilterSpec { stream_values, match_unfiltered, ..<_>::default() }, reader })
    }

    /// This protocol has no client IDs, so a reader is known by its name alone.
    pub fn subscription(&self) -> SubscriptionRequest {
        let Some(name) = self.reader.clone() else { return SubscriptionRequest::default() };
        let kind = SubscriptionKind::Durable(Source::default());
        SubscriptionRequest { kind, name, is_named: true, ..SubscriptionRequest::default() }
    }
}

pub(crate) fn only_for_streams(argument: &str) -> Fault {
    Fault::precondition(format!("invalid arg '{argument}': it is for streams, and this is a queue"))
}

/// For a filter that is over a limit.
pub(crate) fn filter_fault(why: impl std::fmt::Display) -> Fault {
    Fault::precondition(format!("invalid arg '{FILTER}': {why}"))
}

fn read<'a, T>(
    arguments: &'a Table,
    name: &str,
    expected: &str,
    read: impl FnOnce(Field<'a>) -> Option<T>,
) -> Result<Option<T>, Fault> {
    let wrong = || Fault::precondition(format!("invalid arg '{name}': expected {expected}"));
    arguments.get(name).map(|field| read(field).ok_or_else(wrong)).transpose()
}

fn text(field: Field) -> Option<String> {
    field.as_text().map(str::to_owned)
}
