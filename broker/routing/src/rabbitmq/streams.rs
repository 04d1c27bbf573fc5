//! From a stream's `x-` arguments to its settings, and from a reader's filters to where it starts.

use moorline_amqp::{Data, Descriptor, Encoded, Error, Value};
use moorline_model::{Policy, Retention, Start};

use super::arguments::{QUEUE_TYPE, is_queue_argument};
use super::{Fields, conflict, invalid};
use crate::limits::{MAX_DURATION_HOURS, MAX_MEMBER_COUNT};

pub const MAX_AGE: &str = "x-max-age";
pub const MAX_LENGTH_BYTES: &str = "x-max-length-bytes";
const CLUSTER_SIZE: &str = "x-initial-cluster-size";
const SEGMENT_SIZE: &str = "x-stream-max-segment-size-bytes";
const FILTER_SIZE: &str = "x-stream-filter-size-bytes";

/// Those that no queue takes.
pub(super) const ONLY_FOR_STREAMS: [&str; 4] = [CLUSTER_SIZE, MAX_AGE, FILTER_SIZE, SEGMENT_SIZE];
/// The arguments that have a say in a stream.
pub const STREAM_SETTINGS: [&str; 4] = [QUEUE_TYPE, MAX_AGE, MAX_LENGTH_BYTES, CLUSTER_SIZE];
/// The arguments that RabbitMQ takes for a stream, and compares when it is declared again.
pub const STREAM_ARGUMENTS: [&str; 6] =
    [QUEUE_TYPE, MAX_AGE, MAX_LENGTH_BYTES, CLUSTER_SIZE, SEGMENT_SIZE, "x-queue-leader-locator"];

/// The descriptor of the filter that says where a reader starts.
pub const OFFSET_SPEC: &str = "rabbitmq:stream-offset-spec";
/// For errors.
pub const START_FORMS: &str =
    "first, last, next, an offset of at least 0, a timestamp, or an age such as 10m, in s, m, h, D, M or Y";

const DAY_MS: u64 = 86_400_000;
const AGE_UNITS: [(char, u64); 6] =
    [('Y', 365 * DAY_MS), ('M', 30 * DAY_MS), ('D', DAY_MS), ('h', 3_600_000), ('m', 60_000), ('s', 1000)];

/// The policy has only the number of members.
pub fn stream_settings(arguments: &Fields) -> Result<(Retention, Policy), Error> {
    // RabbitMQ lets every type have a consumer timeout.
    let is_foreign =
        |key: &&str| is_queue_argument(key) && !STREAM_ARGUMENTS.contains(key) && *key != "x-consumer-timeout";
    if let Some(key) = arguments.keys().filter(is_foreign).find(|key| arguments.get(key).is_some()) {
        return Err(conflict(format!("`{key}` is for queues, and this is a stream: leave it out")));
    }
    // These two have no effect here, and are held to RabbitMQ's ranges so that a declaration works on both.
    for (key, least, most) in [(SEGMENT_SIZE, 0, 3_000_000_000), (FILTER_SIZE, 16, 255)] {
        if arguments.count(key)?.is_some_and(|bytes| !(least..=most).contains(&bytes)) {
            return Err(invalid(format!("`{key}` must be from {least} to {most}")));
        }
    }
    let read_age = |text| {
        let wrong = || conflict(format!("`{MAX_AGE}` must be a positive integer and one of Y, M, D, h, m and s"));
        age_ms(text).filter(|&ms| ms > 0).ok_or_else(wrong)
    };
    // An age that no manifest could have, such as `100Y`, stands for no limit.
    let max_age_ms =
        arguments.text(MAX_AGE)?.map(read_age).transpose()?.filter(|&ms| ms <= MAX_DURATION_HOURS * 3_600_000);
    let retention = Retention { max_age_ms, max_bytes: arguments.positive(MAX_LENGTH_BYTES)? };
    let members = arguments.positive(CLUSTER_SIZE)?.map(|count| count.min(MAX_MEMBER_COUNT.into()) as u8);
    Ok((retention, Policy { initial_member_count: members, ..Policy::default() }))
}

/// Reads an age such as `7D`.
fn age_ms(text: &str) -> Option<u64> {
    let (digits, unit_ms) = AGE_UNITS.into_iter().find_map(|(unit, ms)| Some((text.strip_suffix(unit)?, ms)))?;
    let count: u64 = digits.parse().ok().filter(|_| !digits.starts_with('+'))?;
    Some(count.saturating_mul(unit_ms))
}

/// The start that a value of [`START_FORMS`] stands for at this time.
pub fn start_of(value: Value, unix_ms: u64) -> Option<Start> {
    match (value.data(), value.as_text()) {
        (_, Some("first")) => Some(Start::First),
        (_, Some("last")) => Some(Start::Last),
        (_, Some("next")) => Some(Start::Next),
        (_, Some(age)) => Some(Start::Time(unix_ms.saturating_sub(age_ms(age)?))),
        (Data::Timestamp(at), _) => Some(Start::Time(at.try_into().unwrap_or(0))),
        _ => value.as_u64().map(Start::Offset),
    }
}

/// The value of a filter that says where to start. In RabbitMQ's older form the descriptor is the key.
pub fn offset_spec((key, filter): &(String, Encoded)) -> Option<Value<'_>> {
    match filter.value().as_described() {
        Some((descriptor, value)) => matches!(descriptor, Descriptor::Symbol(OFFSET_SPEC)).then_some(value),
        None => Some(filter.value()).filter(|value| key == OFFSET_SPEC && !value.is_null()),
    }
}

/// Where a source's filters say to start, if they do.
pub fn read_start(filters: &[(String, Encoded)], unix_ms: u64) -> Result<Option<Start>, Error> {
    let mut specs = filters.iter().filter_map(offset_spec);
    let Some(spec) = specs.next() else { return Ok(None) };
    if specs.next().is_some() {
        return Err(conflict(format!("the source has the filter {OFFSET_SPEC} twice")));
    }
    start_of(spec, unix_ms).map(Some).ok_or_else(|| conflict(format!("the filter {OFFSET_SPEC} must be {START_FORMS}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW_MS: u64 = 1_000_000_000_000;

    fn start(value: Encoded) -> Option<Start> {
        let described = Encoded::described(Descriptor::Symbol(OFFSET_SPEC), &value);
        let [new, old] = [("any", described), (OFFSET_SPEC, value)]
            .map(|(key, filter)| read_start(&[(key.to_owned(), filter)], NOW_MS).ok().flatten());
        assert_eq!(new, old);
        new
    }

    #[test]
    fn a_start_is_a_word_an_offset_a_time_or_an_age() {
        assert_eq!(start(Encoded::symbol("first")), Some(Start::First));
        assert_eq!(start(Encoded::uint(7)), Some(Start::Offset(7)));
        assert_eq!(start(Encoded::timestamp(-5)), Some(Start::Time(0)));
        assert_eq!(start(Encoded::string("2M")), Some(Start::Time(NOW_MS - 60 * DAY_MS)));
        assert_eq!(start(Encoded::string("18446744073709551615Y")), Some(Start::Time(0)));
        for wrong in ["", "s", "10", "+1s", "-1s", "1.5h", "1d", "1ms", "é", "FIRST"] {
            assert_eq!(start(Encoded::string(wrong)), None, "{wrong}");
        }
        assert_eq!([start(Encoded::long(-1)), start(Encoded::bool(true))], [None; 2]);
    }
}
