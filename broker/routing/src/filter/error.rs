//! Why a filter is refused.

use crate::syntax::SyntaxError;

/// How much of a filter an error quotes.
const QUOTED_CHARACTERS: usize = 24;

/// Says which filter is wrong, where, and what limit it breaks.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct FilterError(pub(super) String);

impl FilterError {
    pub(super) fn locate(error: SyntaxError, kind: &str, text: &str) -> Self {
        let (before, after) = text.split_at(text.floor_char_boundary(error.offset));
        let (position, message) = (before.chars().count() + 1, error.message);
        Self(match after {
            "" => format!("the {kind} is wrong at its end, character {position}: {message}"),
            _ => format!("the {kind} is wrong at character {position}, near {}: {message}", quote(after)),
        })
    }
}

/// The start of a client's text, escaped so that it can be logged.
pub(super) fn quote(text: &str) -> String {
    format!("{:?}", text.chars().take(QUOTED_CHARACTERS).collect::<String>())
}

pub(super) fn within(count: usize, limit: usize, what: &str, unit: &str) -> Result<(), FilterError> {
    if count <= limit {
        Ok(())
    } else {
        Err(FilterError(format!("{what} has {count} {unit}, and the limit is {limit}")))
    }
}
