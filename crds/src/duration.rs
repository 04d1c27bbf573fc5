//! Lengths of time, written as in the rest of Kubernetes.

use std::borrow::Cow;

use moorline_routing::limits::MAX_DURATION_HOURS;
use moorline_routing::rules::DURATION;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::bounds::MAX_DURATION_TEXT_BYTES;

/// Each unit, in the order of writing: its milliseconds, and how many whole and fractional digits it takes. That makes
/// every duration a whole number of milliseconds, and keeps CEL's 64 bits of nanoseconds from overflowing.
const UNITS: [(&str, u64, usize, usize); 4] =
    [("h", 3_600_000, 6, 3), ("m", 60_000, 7, 3), ("s", 1000, 9, 3), ("ms", 1, 12, 0)];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Duration(pub(crate) String);

impl Duration {
    /// Its range is checked with the rest of the policy.
    pub fn milliseconds(&self) -> Result<u64, &'static str> {
        parse(&self.0).ok_or(DURATION)
    }

    /// The shortest text for `ms` without fractions, such as `1h30m`.
    pub fn of(mut ms: u64) -> Self {
        if ms == 0 {
            return Self("0s".to_owned());
        }
        let part = |(unit, unit_ms, ..): (&str, u64, usize, usize)| {
            let count = ms / unit_ms;
            ms %= unit_ms;
            if count == 0 { String::new() } else { format!("{count}{unit}") }
        };
        Self(UNITS.map(part).concat())
    }

    /// A regular expression for what [`Self::milliseconds`] reads.
    pub fn form() -> String {
        let part = |(unit, _, whole, fraction)| match fraction {
            0 => format!("([0-9]{{1,{whole}}}{unit})?"),
            _ => format!("([0-9]{{1,{whole}}}([.][0-9]{{1,{fraction}}})?{unit})?"),
        };
        format!("^{}$", UNITS.map(part).concat())
    }

    /// CEL for whether `duration(value)` can be taken.
    pub fn is_readable(value: &str) -> String {
        format!("{value} != '' && {value}.matches('{}')", Self::form())
    }

    /// CEL for whether `self` is a duration within the range.
    pub fn rule() -> String {
        format!(
            "{} && duration(self) >= duration('1ms') && duration(self) <= duration('{MAX_DURATION_HOURS}h')",
            Self::is_readable("self")
        )
    }
}

pub(crate) fn parse(mut text: &str) -> Option<u64> {
    let (mut total, mut units) = (0, UNITS.into_iter());
    while !text.is_empty() {
        let (number, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
        let (suffix, rest) = rest.split_at(rest.find(|c: char| c.is_ascii_digit()).unwrap_or(rest.len()));
        let (_, unit_ms, whole_digits, fraction_digits) = units.find(|(unit, ..)| *unit == suffix)?;
        let digits = |text: &str, most| text.parse::<u64>().ok().filter(|_| text.len() <= most);
        total += match number.split_once('.') {
            None => digits(number, whole_digits)? * unit_ms,
            Some((whole, fraction)) => {
                digits(whole, whole_digits)? * unit_ms
                    + digits(fraction, fraction_digits)? * unit_ms / 10u64.pow(fraction.len() as u32)
            }
        };
        text = rest;
    }
    Some(total)
}

impl JsonSchema for Duration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "maxLength": MAX_DURATION_TEXT_BYTES,
            "x-kubernetes-validations": [{"rule": Self::rule(), "message": DURATION}],
        })
    }
}

pub(crate) fn or_zero(schema: &mut Schema) {
    let rule = schema.pointer_mut("/x-kubernetes-validations/0/rule").expect("a duration has a rule");
    *rule = rule.as_str().unwrap_or_default().replace("duration('1ms')", "duration('0s')").into();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_add_up() {
        let cases = [("500ms", 500), ("30s", 30_000), ("1h30m", 5_400_000), ("1.5h", 5_400_000), ("0.001s", 1)];
        for (text, expected) in cases.into_iter().chain([("1h1m1s1ms", 3_661_001), ("24h0m0s", 86_400_000)]) {
            assert_eq!(parse(text), Some(expected), "{text}");
        }
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        for text in ["5", "7d", "1M", "-1s", "+1s", "1 s", "1,5s", "1.s", ".5s", "1s1h", "1s1s", "1.5ms", "s", "1µs"] {
            assert_eq!(parse(text), None, "{text}");
        }
        assert_eq!(parse(&format!("{}h", u64::MAX)), None);
    }
}
