//! How long a stream keeps a message: a duration like any other, or whole days, in which retention is usually counted.

use std::borrow::Cow;

use moorline_routing::limits::MAX_DURATION_HOURS;
use moorline_routing::rules::AGE;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::bounds::MAX_DURATION_TEXT_BYTES;
use crate::duration::{self, Duration};

const DAY_MS: u64 = 86_400_000;
const DAY_DIGITS: usize = 4;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Age(String);

impl Age {
    /// Its range is checked with the rest of the spec.
    pub fn milliseconds(&self) -> Result<u64, &'static str> {
        let is_number = |days: &str| days.len() <= DAY_DIGITS && days.bytes().all(|byte| byte.is_ascii_digit());
        let ms = match self.0.strip_suffix('d') {
            Some(days) => days.parse::<u64>().ok().filter(|_| is_number(days)).map(|days| days * DAY_MS),
            None => duration::parse(&self.0),
        };
        ms.ok_or(AGE)
    }

    pub fn of(ms: u64) -> Self {
        Self(if ms.is_multiple_of(DAY_MS) { format!("{}d", ms / DAY_MS) } else { Duration::of(ms).0 })
    }

    /// A regular expression for what [`Self::milliseconds`] reads.
    pub fn form() -> String {
        format!("{}|{}", days_form(), Duration::form())
    }
}

fn days_form() -> String {
    format!("^[0-9]{{1,{DAY_DIGITS}}}d$")
}

impl JsonSchema for Age {
    fn schema_name() -> Cow<'static, str> {
        "Age".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let days = "int(self.replace('d', ''))";
        let rule = format!(
            "self.matches('{}') ? {days} >= 1 && {days} <= {} : {}",
            days_form(),
            MAX_DURATION_HOURS / 24,
            Duration::rule()
        );
        json_schema!({
            "type": "string",
            "maxLength": MAX_DURATION_TEXT_BYTES,
            "x-kubernetes-validations": [{"rule": rule, "message": AGE}],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn days_and_durations_are_read_and_written() {
        for (text, ms) in [("1d", DAY_MS), ("3650d", 3650 * DAY_MS), ("36h", 36 * 3_600_000), ("1m30s", 90_000)] {
            assert_eq!(Age(text.into()).milliseconds(), Ok(ms), "{text}");
            assert_eq!(Age::of(ms).0, text);
            assert!(regex::Regex::new(&Age::form()).unwrap().is_match(text), "{text}");
        }
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        for text in ["7", "d", "7D", "+7d", "-7d", "1.5d", "1d12h", "1h1d", "1M", "1Y", "9999999999999999999d"] {
            assert_eq!(Age(text.into()).milliseconds(), Err(AGE), "{text}");
        }
    }
}
