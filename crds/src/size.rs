//! Byte counts, written as Kubernetes quantities.

use std::borrow::Cow;

use moorline_model::MAX_MESSAGE_BYTES;
use moorline_routing::rules::MESSAGE_TOO_LARGE;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::bounds::MAX_SIZE_DIGITS;

pub(crate) const EXPECTED: &str = "must be a size of at least one byte, such as 4096, 500k, 1.5Mi or 10Gi";

/// A quantity without a sign or the suffixes below one, where `100m` would be a tenth of a byte.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Size {
    Bytes(i64),
    Quantity(String),
}

impl Size {
    /// Rounds up, and stops at `i64::MAX`, as Kubernetes does.
    pub fn bytes(&self) -> Result<u64, &'static str> {
        let bytes = match self {
            Self::Bytes(bytes) => u64::try_from(*bytes).ok(),
            Self::Quantity(text) => parse(text),
        };
        bytes.filter(|&bytes| bytes >= 1).ok_or(EXPECTED)
    }

    /// In the largest unit that leaves no fraction.
    pub(crate) fn of(bytes: u64) -> Self {
        let bytes = bytes.min(i64::MAX as u64);
        let exact = |suffix: &str| {
            let unit = unit(suffix)? as u64;
            bytes.is_multiple_of(unit).then(|| Self::Quantity(format!("{}{suffix}", bytes / unit)))
        };
        ["Ti", "T", "Gi", "G", "Mi", "M", "Ki", "k"].into_iter().find_map(exact).unwrap_or(Self::Bytes(bytes as i64))
    }

    /// A regular expression for the texts that [`Self::bytes`] reads.
    pub(crate) fn form() -> String {
        let digits = format!("[0-9]{{1,{MAX_SIZE_DIGITS}}}");
        format!("^{digits}([.]{digits})?([KMGTPE]i|[kMGTPE]|[eE]([0-9]|1[0-8]))?$")
    }
}

fn parse(text: &str) -> Option<u64> {
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, "0"));
    let digits = |text: &str| text.parse::<u128>().ok().filter(|_| text.len() <= MAX_SIZE_DIGITS);
    let unit = unit(suffix)?;
    let (whole, numerator) = (digits(whole)? * unit, digits(fraction)? * unit);
    let denominator = 10u128.pow(fraction.len() as u32);
    let at_least_one = whole > 0 || numerator >= denominator;
    at_least_one.then(|| (whole + numerator.div_ceil(denominator)).min(i64::MAX as u128) as u64)
}

fn unit(suffix: &str) -> Option<u128> {
    let power = |letters: &str, letter: u8| letters.find(char::from(letter)).map(|position| position as u32 + 1);
    match *suffix.as_bytes() {
        [] => Some(1),
        [letter, b'i'] => power("KMGTPE", letter).map(|power| 1024u128.pow(power)),
        [letter] => power("kMGTPE", letter).map(|power| 1000u128.pow(power)),
        [b'e' | b'E', digit @ b'0'..=b'9'] => Some(10u128.pow(u32::from(digit - b'0'))),
        [b'e' | b'E', b'1', digit @ b'0'..=b'8'] => Some(10u128.pow(10 + u32::from(digit - b'0'))),
        _ => None,
    }
}

impl JsonSchema for Size {
    fn schema_name() -> Cow<'static, str> {
        "Size".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let form = Self::form();
        let rule = format!(
            "type(self) == int ? self >= 1 : self.matches('{form}') && !quantity(self).isLessThan(quantity('1'))"
        );
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "x-kubernetes-validations": [{"rule": rule, "message": EXPECTED}],
        })
    }
}

pub(crate) fn at_most_one_message(schema: &mut Schema) {
    let rule = format!(
        "type(self) == int ? self <= {MAX_MESSAGE_BYTES} : \
         !isQuantity(self) || !quantity(self).isGreaterThan(quantity('{MAX_MESSAGE_BYTES}'))"
    );
    let rules = schema.get_mut("x-kubernetes-validations").and_then(|rules| rules.as_array_mut());
    rules.expect("a size has rules").push(json!({"rule": rule, "message": MESSAGE_TOO_LARGE}));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(text: &str) -> Option<u64> {
        Size::Quantity(text.into()).bytes().ok()
    }

    #[test]
    fn quantities_count_bytes_as_kubernetes_does() {
        let sizes = [("1", 1), ("1k", 1000), ("1Ki", 1024), ("1M", 1_000_000), ("1.5Gi", 3 << 29), ("12e3", 12_000)];
        for (text, expected) in sizes.into_iter().chain([("1.0001k", 1001), ("1E", 10u64.pow(18)), ("0.5Ki", 512)]) {
            assert_eq!(bytes(text), Some(expected), "{text}");
        }
    }

    #[test]
    fn a_huge_quantity_stops_at_the_largest() {
        assert_eq!(bytes("9999999999999999999.9999999999999999999Ei"), Some(i64::MAX as u64));
    }

    #[test]
    fn what_is_not_a_size_is_refused() {
        for text in ["", "0", "0.5", "-1", "100m", "1K", "1MB", "1 Gi", "Gi", "1.", "1.2.3", "1e99", "1é", "1,5Gi"] {
            assert_eq!(bytes(text), None, "{text}");
        }
        assert!(Size::Bytes(0).bytes().is_err() && Size::Bytes(-1).bytes().is_err());
    }
}
