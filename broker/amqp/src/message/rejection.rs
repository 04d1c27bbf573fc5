//! Stores a consumer's rejection error among a message's annotations, until the dead letter records it.

use crate::limits::MAX_REJECTION_TEXT_BYTES;
use crate::value::write::Write;
use crate::{Encoded, Error, Value};

const CONDITION: &str = "x-opt-rejection-condition";
const DESCRIPTION: &str = "x-opt-rejection-description";

pub fn rejection_annotations(error: &Error) -> Encoded {
    let entry = |key, text: &str| {
        (Encoded::symbol(key), Encoded::string(&text[..text.floor_char_boundary(MAX_REJECTION_TEXT_BYTES)]))
    };
    Encoded::map(&[entry(CONDITION, &error.condition), entry(DESCRIPTION, &error.description)])
}

/// The error in an encoded map of annotations, and the map without it.
pub fn split_rejection(annotations: &[u8]) -> (Option<Error>, Vec<u8>) {
    let entries = Value::split(annotations).and_then(|(value, _)| value.as_map()).unwrap_or_default();
    let text = |key| entries.clone().get(key).and_then(Value::as_text);
    let error = text(CONDITION).map(|condition| Error::new(condition, text(DESCRIPTION).unwrap_or_default()));
    let mut rest = Vec::new();
    rest.map(entries.clone().filter(|(key, _)| !matches!(key.as_text(), Some(CONDITION | DESCRIPTION))));
    (error, rest)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::merge_annotations;

    #[test]
    fn the_error_comes_back_cut_to_size_and_leaves_the_other_annotations() {
        let own = Encoded::map(&[(Encoded::symbol("x-note"), Encoded::string("kept"))]);
        let error = Error::new("app:invalid", format!("x{}", "é".repeat(MAX_REJECTION_TEXT_BYTES)));
        let merged = merge_annotations(Some(own.as_bytes()), rejection_annotations(&error).as_bytes());
        let (found, rest) = split_rejection(&merged);
        assert_eq!(found, Some(Error::new("app:invalid", &error.description[..MAX_REJECTION_TEXT_BYTES - 1])));
        assert_eq!(split_rejection(own.as_bytes()), (None, rest));
    }
}
