//! Lists of names for audit records.

use std::fmt::Display;

use crate::limits::AUDITED_QUEUES;

/// The first few, and how many more there are.
pub(crate) fn some_of(names: impl IntoIterator<Item = impl Display>) -> String {
    let mut names = names.into_iter();
    let first: Vec<_> = names.by_ref().take(AUDITED_QUEUES).map(|name| name.to_string()).collect();
    match names.count() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}
