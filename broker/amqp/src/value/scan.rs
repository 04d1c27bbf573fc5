//! The structural check that every performative passes before it is read.

use super::items::is_zero_width;
use super::{Items, Value, code};
use crate::Error;
use crate::limits::{MAX_NESTING_LEVELS, MAX_ZERO_WIDTH_ELEMENTS};

/// Checks that every size and count inside `value` is true, that every type is known and that nesting is bounded.
/// It takes time in proportion to the bytes, whatever the counts claim.
#[inline]
pub(crate) fn check(value: Value<'_>) -> Result<(), Error> {
    check_value(value, MAX_NESTING_LEVELS).map_err(Flaw::into_error)
}

#[derive(Clone, Copy)]
enum Flaw {
    TooDeep,
    Miscounted,
    BadArray,
    UnknownType(u8),
}

impl Flaw {
    #[cold]
    fn into_error(self) -> Error {
        Error::decode(match self {
            Self::TooDeep => format!("values are nested more than {MAX_NESTING_LEVELS} levels deep"),
            Self::Miscounted => "the size or count of a list, map or array does not match its contents".to_owned(),
            Self::BadArray => {
                format!("an array is cut short, or has more than {MAX_ZERO_WIDTH_ELEMENTS} elements of no width")
            }
            Self::UnknownType(code) => format!("{code:#04x} is not an AMQP type"),
        })
    }
}

fn check_value(value: Value<'_>, levels: usize) -> Result<(), Flaw> {
    let levels = check_descriptors(value, levels)?;
    check_body(value, levels)
}

/// Returns the levels left for the described value.
#[inline]
fn check_descriptors(mut value: Value<'_>, mut levels: usize) -> Result<usize, Flaw> {
    while let Some((descriptor, inner)) = value.split_descriptor() {
        levels = levels.checked_sub(1).ok_or(Flaw::TooDeep)?;
        check_value(descriptor, levels)?;
        value = inner;
    }
    Ok(levels)
}

#[inline]
fn check_body(value: Value<'_>, levels: usize) -> Result<(), Flaw> {
    match value.code {
        code::NULL..=code::LIST0
        | code::UBYTE..=code::BOOLEAN
        | code::USHORT..=code::SHORT
        | code::UINT..=code::DECIMAL32
        | code::ULONG..=code::DECIMAL64
        | code::DECIMAL128
        | code::UUID
        | code::BINARY8
        | code::STRING8
        | code::SYMBOL8
        | code::BINARY32
        | code::STRING32
        | code::SYMBOL32 => Ok(()),
        code::LIST8 | code::LIST32 | code::MAP8 | code::MAP32 => check_compound(value, levels),
        code::ARRAY8 | code::ARRAY32 => check_array(value, levels),
        unknown => Err(Flaw::UnknownType(unknown)),
    }
}

fn check_compound(value: Value<'_>, levels: usize) -> Result<(), Flaw> {
    let levels = levels.checked_sub(1).ok_or(Flaw::TooDeep)?;
    let mut items = Items::of_compound(value.code, value.body).ok_or(Flaw::Miscounted)?;
    if matches!(value.code, code::MAP8 | code::MAP32) && !items.claimed().is_multiple_of(2) {
        return Err(Flaw::Miscounted);
    }
    for item in &mut items {
        if item.is_described() { check_value(item, levels)? } else { check_body(item, levels)? }
    }
    if items.is_finished() { Ok(()) } else { Err(Flaw::Miscounted) }
}

fn check_array(value: Value<'_>, levels: usize) -> Result<(), Flaw> {
    let levels = levels.checked_sub(1).ok_or(Flaw::TooDeep)?;
    let mut items = Items::of_array(value.code, value.body).ok_or(Flaw::BadArray)?;
    let Some(prototype) = items.prototype() else { return Ok(()) };
    let levels = check_descriptors(prototype, levels)?;
    if is_zero_width(prototype.code) {
        return check_body(prototype, levels);
    }
    items.try_for_each(|item| check_body(item, levels))?;
    if items.is_finished() { Ok(()) } else { Err(Flaw::Miscounted) }
}
