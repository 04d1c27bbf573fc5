//! What a user is told about settings that cannot work. The CRDs' CEL rules say the same.

pub const DURATION: &str = "must be a duration from 1ms to 87600h, such as 500ms, 30s or 1h30m; a day is 24h";
pub const AGE: &str = "must be whole days from 1d to 3650d, or a duration from 1ms to 87600h, such as 7d, 36h or 1h30m";
pub const DEAD_MESSAGE_STREAM: &str =
    "#DEAD_MSG_QUEUE cannot be a stream: take another address, and name that in a Queue's deadLetter.queue";
pub const MESSAGE_TOO_LARGE: &str = "must be at most 16Mi, the largest message that the broker takes";
pub const RETRY_WITHOUT_MIN: &str = "is required with this type or with max: set the first delay, such as 1s";
pub const RETRY_MAX_BELOW_MIN: &str = "must not be below min: raise it, or omit it for a constant delay";
pub const DEAD_LETTER_WITHOUT_QUEUE: &str = "is required: name a queue, or omit deadLetter to use #DEAD_MSG_QUEUE";
pub const DISCARD_WITH_TARGET: &str = "Discard sends nothing anywhere: omit queue and exchange";
pub const EXCHANGE_WITH_QUEUE: &str = "stands in place of queue: omit one of them";
pub const KEY_WITHOUT_EXCHANGE: &str = "goes with exchange: omit it";
pub const PROPERTY_WITHOUT_GROUPS: &str = "does nothing with enabled: false; omit one of them";
pub const DEAD_LETTER_TO_ITSELF: &str = "a queue cannot dead-letter to itself: name another, or use delayedRetry";
pub const NAMESPACE_WITHOUT_TOPIC: &str = "needs a topic: set the one that this namespace shares, or omit namespace";
/// In the message, this text follows the field's name.
pub const IMMUTABLE: &str = "is immutable: create another resource, and delete this one once it is drained";
pub const ANONYMOUS_ADMIN: &str = "the admin API takes no anonymous callers: give admin to another profile";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_texts_name_the_bounds_in_force() {
        assert!(DURATION.contains(&format!(" {}h,", crate::limits::MAX_DURATION_HOURS)));
        assert!(AGE.contains(&format!(" {}d,", crate::limits::MAX_DURATION_HOURS / 24)));
        assert!(MESSAGE_TOO_LARGE.contains(&format!(" {}Mi,", moorline_model::MAX_MESSAGE_BYTES >> 20)));
    }
}
