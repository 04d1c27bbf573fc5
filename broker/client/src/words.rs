//! Figures and times, as people read and write them.

use std::fmt::Display;
use std::time::{Duration, SystemTime};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
pub(crate) use moorline_model::words::{counted, messages, span};

pub(crate) fn unix_ms() -> u64 {
    SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}

pub(crate) fn age(since_unix_ms: u64) -> String {
    span(unix_ms().saturating_sub(since_unix_ms) / 1000)
}

pub(crate) fn time(unix_ms: u64) -> String {
    let time = i64::try_from(unix_ms).ok().and_then(|unix_ms| Timestamp::from_millisecond(unix_ms).ok());
    time.map_or_else(|| unix_ms.to_string(), |time| time.to_string())
}

pub(crate) fn or_dash(value: Option<impl Display>) -> String {
    joined(value)
}

pub(crate) fn joined(values: impl IntoIterator<Item = impl Display>) -> String {
    let text = Vec::from_iter(values.into_iter().map(|value| value.to_string())).join(", ");
    if text.is_empty() { "-".to_owned() } else { text }
}

pub(crate) fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse::<SignedDuration>().ok().and_then(|duration| Duration::try_from(duration).ok());
    duration.filter(|duration| duration.as_millis() > 0).ok_or("write a duration such as 500ms, 30s or 1h30m")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_beyond_the_calendar_stays_a_number() {
        assert_eq!([1500, u64::MAX].map(time), ["1970-01-01T00:00:01.5Z".to_owned(), u64::MAX.to_string()]);
        assert_eq!(age(u64::MAX), "0s");
    }

    #[test]
    fn a_duration_needs_a_unit_and_at_least_a_millisecond() {
        assert_eq!(parse_duration("1h30m"), Ok(Duration::from_secs(5400)));
        for bad in ["", "5", "0s", "-1s", "10us", "soon"] {
            assert!(parse_duration(bad).is_err(), "{bad}");
        }
    }
}
