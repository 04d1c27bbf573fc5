//! The functions and types that an expression may use. Those that read outside the message, take a function, a
//! collation or a regular expression, or can make a large value from a small one, are left out.

use std::ops::RangeInclusive;

use xee_xpath_ast::{FN_NAMESPACE, Name, XS_NAMESPACE};
use xot::xmlname::NameStrInfo;

/// Functions of one family have the same cost model.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Family {
    /// Counts or tests its items without reading them.
    Counts,
    /// Reads its arguments and gives something short.
    Reads,
    /// Gives a number about as long as its argument.
    Computes,
    /// Gives an exact number with as many digits as its argument has characters.
    ParsesDigits,
    /// Gives a string no longer than its arguments.
    Copies,
    /// Works character by character, and may give longer ones.
    Recodes,
    Joins,
    Splits,
    /// Gives the value of some or all of its items.
    Atomizes,
    /// Compares each item with every other.
    Deduplicates,
    /// Gives some or all of its first argument.
    Picks,
    Names,
    Root,
}

pub(crate) fn function(name: &Name, arguments: usize) -> Option<Family> {
    if name.namespace() != FN_NAMESPACE {
        return cast_to(name).filter(|_| arguments == 1);
    }
    let (family, allowed): (_, RangeInclusive<usize>) = match name.local_name() {
        "true" | "false" | "position" | "last" => (Family::Counts, 0..=0),
        "count" | "exists" | "empty" | "not" | "boolean" => (Family::Counts, 1..=1),
        "number" | "string-length" => (Family::Reads, 0..=1),
        "contains" | "starts-with" | "ends-with" | "compare" => (Family::Reads, 2..=2),
        "year-from-date"
        | "month-from-date"
        | "day-from-date"
        | "year-from-dateTime"
        | "month-from-dateTime"
        | "day-from-dateTime"
        | "hours-from-dateTime"
        | "minutes-from-dateTime" => (Family::Reads, 1..=1),
        "sum" => (Family::Computes, 1..=2),
        "avg" | "min" | "max" | "abs" | "floor" | "ceiling" | "round" => (Family::Computes, 1..=1),
        "string" | "normalize-space" => (Family::Copies, 0..=1),
        "substring" => (Family::Copies, 2..=3),
        "substring-before" | "substring-after" => (Family::Copies, 2..=2),
        "concat" => (Family::Copies, 2..=usize::MAX),
        "upper-case" | "lower-case" => (Family::Recodes, 1..=1),
        "translate" => (Family::Recodes, 3..=3),
        "string-join" => (Family::Joins, 1..=2),
        "tokenize" => (Family::Splits, 1..=1),
        "data" => (Family::Atomizes, 0..=1),
        "distinct-values" => (Family::Deduplicates, 1..=1),
        "head" | "tail" | "reverse" | "zero-or-one" | "one-or-more" | "exactly-one" => (Family::Picks, 1..=1),
        "subsequence" => (Family::Picks, 2..=3),
        "name" | "local-name" | "namespace-uri" => (Family::Names, 0..=1),
        "root" => (Family::Root, 0..=1),
        _ => return None,
    };
    allowed.contains(&arguments).then_some(family)
}

pub(crate) fn cast_to(name: &Name) -> Option<Family> {
    match (name.namespace(), name.local_name()) {
        (XS_NAMESPACE, "string") => Some(Family::Copies),
        (XS_NAMESPACE, "decimal" | "integer" | "long" | "int") => Some(Family::ParsesDigits),
        (XS_NAMESPACE, "boolean" | "double" | "float") => Some(Family::Reads),
        (XS_NAMESPACE, "date" | "dateTime" | "time" | "dayTimeDuration") => Some(Family::Reads),
        _ => None,
    }
}
