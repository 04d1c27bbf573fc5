//! A place in a stream, as an administrator writes it.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};

use crate::{Offset, Start};

const FORMS: &str =
    "write first, last, next, an offset, a time such as 2027-01-04T09:30:00Z, or an age such as 90s, 1h30m or 7d";
const UNITS_MS: [(&str, u64); 6] =
    [("d", 86_400_000), ("D", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

/// In the admin API it is text, or a number for an offset. An age stays one until the broker reads its own clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Written")]
pub enum StartingPoint {
    At(Start),
    Ago { ms: u64 },
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a starting point is text, or an offset of at least 0")]
enum Written {
    Offset(Offset),
    Text(String),
}

impl StartingPoint {
    pub fn resolve(self, now_unix_ms: u64) -> Start {
        match self {
            Self::At(start) => start,
            Self::Ago { ms } => Start::Time(now_unix_ms.saturating_sub(ms)),
        }
    }
}

impl FromStr for StartingPoint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let time = || Some(Start::Time(text.parse::<Timestamp>().ok()?.as_millisecond().try_into().unwrap_or(0)));
        let start = match text {
            "first" => Some(Start::First),
            "last" => Some(Start::Last),
            "next" => Some(Start::Next),
            _ if text.bytes().all(|byte| byte.is_ascii_digit()) => text.parse().ok().map(Start::Offset),
            _ => time(),
        };
        start.map(Self::At).or_else(|| Some(Self::Ago { ms: age_ms(text)? })).ok_or(FORMS)
    }
}

/// Reads one or more whole numbers, each with its unit.
fn age_ms(mut text: &str) -> Option<u64> {
    let mut sum = None;
    while !text.is_empty() {
        let (digits, rest) = text.split_at(text.find(|it: char| !it.is_ascii_digit())?);
        let (unit, rest) = rest.split_at(rest.find(|it: char| it.is_ascii_digit()).unwrap_or(rest.len()));
        let (_, unit_ms) = UNITS_MS.into_iter().find(|(name, _)| *name == unit)?;
        sum = Some(digits.parse::<u64>().ok()?.checked_mul(unit_ms)?.checked_add(sum.unwrap_or(0))?);
        text = rest;
    }
    sum
}

/// It reads back as the same point.
impl fmt::Display for StartingPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::At(Start::First) => f.write_str("first"),
            Self::At(Start::Last) => f.write_str("last"),
            Self::At(Start::Next) => f.write_str("next"),
            Self::At(Start::Offset(offset)) => write!(f, "{offset}"),
            Self::At(Start::Time(unix_ms)) => {
                let time = i64::try_from(unix_ms).ok().and_then(|unix_ms| Timestamp::from_millisecond(unix_ms).ok());
                write!(f, "{}", time.unwrap_or(Timestamp::MAX))
            }
            Self::Ago { ms } => {
                let largest = UNITS_MS.into_iter().find(|(_, unit_ms)| ms.is_multiple_of(*unit_ms));
                let (unit, unit_ms) = largest.unwrap_or(("ms", 1));
                write!(f, "{}{unit}", ms / unit_ms)
            }
        }
    }
}

impl Serialize for StartingPoint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl TryFrom<Written> for StartingPoint {
    type Error = &'static str;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        match written {
            Written::Offset(offset) => Ok(Self::At(Start::Offset(offset))),
            Written::Text(text) => text.parse(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW_MS: u64 = 1_000_000_000;

    #[test]
    fn each_form_is_read_and_reads_back_the_same() {
        let forms = [
            ("first", Start::First),
            ("last", Start::Last),
            ("next", Start::Next),
            ("20270104", Start::Offset(20_270_104)),
            ("1970-01-01T01:00:01.5+01:00", Start::Time(1500)),
            ("1900-01-01T00:00:00Z", Start::Time(0)),
            ("1d1h30m5ms", Start::Time(NOW_MS - 91_800_005)),
            ("7D", Start::Time(NOW_MS - 604_800_000)),
            ("9999d", Start::Time(0)),
        ];
        for (text, start) in forms {
            let point: StartingPoint = text.parse().unwrap();
            assert_eq!((point.resolve(NOW_MS), point.to_string().parse()), (start, Ok(point)), "{text}");
        }
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        let huge = ["18446744073709551616", "18446744073709551615d"];
        for text in
            ["", "h", "-1", "+1", "1.5h", "1h30", "1M", "1é", "FIRST", "2027-01-04T09:30:00"].iter().chain(&huge)
        {
            assert_eq!(text.parse::<StartingPoint>(), Err(FORMS), "{text}");
        }
    }
}
