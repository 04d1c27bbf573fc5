//! Byte counts, written as Kubernetes quantities.

use std::borrow::Cow;

use moorline_model::MAX_MESSAGE_BYTES;
use moorline_routing::rules::MESSAGE_TOO_LARGE;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::bounds::MAX_SIZE_DIGITS;

pub(crate) const EXPECTED: &str = "must be a size of at least one byte, such as 4096, 500k, 1.5Mi or 10Gi";

const LARGE_SUFFIX: &str = "[KMGTPE]i|[kMGTPE]|[eE][+-]?[0-9]{1,2}";

/// A quantity of at least one byte. `100m` is a tenth of a byte, and so is refused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Size {
    Bytes(i64),
    /// YAML reads `1e9` as this, and `kubectl` makes an integer of it.
    Float(f64),
    Quantity(String),
}

impl Size {
    /// Rounds up, and stops at `i64::MAX`, as Kubernetes does.
    pub fn bytes(&self) -> Result<u64, &'static str> {
        let bytes = match self {
            Self::Bytes(bytes) => u64::try_from(*bytes).ok(),
            Self::Float(bytes) => (bytes.fract() == 0.0).then(|| (*bytes as u64).min(i64::MAX as u64)),
            Self::Quantity(text) => parse(text),
        };
        bytes.filter(|&bytes| bytes >= 1).ok_or(EXPECTED)
    }

    /// In the largest unit that leaves no fraction.
    pub(crate) fn of(bytes: u64) -> Self {
        let bytes = bytes.min(i64::MAX as u64);
        let exact = |suffix: &str| {
            let unit = unit(suffix)?.0 as u64;
            bytes.is_multiple_of(unit).then(|| Self::Quantity(format!("{}{suffix}", bytes / unit)))
        };
        ["Ti", "T", "Gi", "G", "Mi", "M", "Ki", "k"].into_iter().find_map(exact).unwrap_or(Self::Bytes(bytes as i64))
    }

    /// A regular expression for the texts that [`Self::bytes`] reads.
    pub(crate) fn form() -> String {
        let (some, any) = (format!("[0-9]{{1,{MAX_SIZE_DIGITS}}}"), format!("[0-9]{{0,{MAX_SIZE_DIGITS}}}"));
        format!("^[+]?({some}([.]{any})?|[.]{some})({LARGE_SUFFIX}|[mun])?$")
    }

    /// The same without zero, and without the fractions of a byte that people write by mistake, such as `100m`.
    pub(crate) fn positive_form() -> String {
        let number = "0*[1-9][0-9]*([.][0-9]*)?|0*[.]0*[1-9][0-9]*";
        format!("^[+]?(({number})({LARGE_SUFFIX})?|[1-9][0-9]{{3,}}m|[1-9][0-9]{{6,}}u|[1-9][0-9]{{9,}}n)$")
    }
}

fn parse(text: &str) -> Option<u64> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = |text: &str| format!("0{text}").parse::<u128>().ok().filter(|_| text.len() <= MAX_SIZE_DIGITS);
    let (times, over) = unit(suffix)?;
    let (whole, numerator) = (digits(whole)?.saturating_mul(times), digits(fraction)?.saturating_mul(times));
    let denominator = 10u128.pow(fraction.len() as u32);
    let at_least_one = whole.saturating_add(numerator / denominator) >= over;
    let bytes = whole.saturating_add(numerator.div_ceil(denominator)).div_ceil(over);
    at_least_one.then(|| bytes.min(i64::MAX as u128) as u64)
}

/// What a suffix multiplies and divides by.
fn unit(suffix: &str) -> Option<(u128, u128)> {
    let place = |letters: &str, letter: u8| letters.find(char::from(letter)).map(|position| position as i8);
    let exponent = match *suffix.as_bytes() {
        [] => 0,
        [letter, b'i'] => return Some((1024 << (10 * place("KMGTPE", letter)?), 1)),
        [letter @ (b'n' | b'u' | b'm')] => 3 * place("num", letter)? - 9,
        [letter] => 3 * place("kMGTPE", letter)? + 3,
        [b'e' | b'E', ..] if suffix[1..].trim_start_matches(['+', '-']).len() <= 2 => suffix[1..].parse().ok()?,
        _ => return None,
    };
    let power = 10u128.saturating_pow(exponent.unsigned_abs().into());
    Some(if exponent < 0 { (1, power) } else { (power, 1) })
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
    fn every_spelling_of_kubernetes_is_read() {
        let sizes = [(".5Gi", 1 << 29), ("5.Mi", 5 << 20), ("+1Ki", 1024), ("1e+3", 1000), ("1E3", 1000), ("25e-1", 3)];
        let small_units = [("1181116006400m", 1_181_116_007), ("2000000u", 2), ("1000000000n", 1), ("007", 7)];
        for (text, expected) in sizes.into_iter().chain(small_units).chain([("1e99", i64::MAX as u64)]) {
            assert_eq!(bytes(text), Some(expected), "{text}");
            for form in [Size::form(), Size::positive_form()] {
                assert!(regex::Regex::new(&form).unwrap().is_match(text), "{text}");
            }
        }
        assert_eq!([1e9, 1.5, -1.0].map(|bytes| Size::Float(bytes).bytes().ok()), [Some(1_000_000_000), None, None]);
    }

    #[test]
    fn a_huge_quantity_stops_at_the_largest() {
        assert_eq!(bytes("9999999999999999999.9999999999999999999Ei"), Some(i64::MAX as u64));
    }

    #[test]
    fn what_is_not_a_size_is_refused() {
        for text in [
            "", "0", "0.5", "-1", "100m", "1K", "1MB", "1 Gi", "Gi", ".", "+", "1.2.3", "1e-1", "1e100", "1e+-1", "1é",
            "1,5Gi",
        ] {
            assert_eq!(bytes(text), None, "{text}");
        }
        assert!(Size::Bytes(0).bytes().is_err() && Size::Bytes(-1).bytes().is_err());
    }
}
