//! The property `expiration`: milliseconds, as text.

use crate::fault::Fault;
use crate::limits::MAX_EXPIRATION_MS;

/// The refusals have RabbitMQ's texts.
pub(super) fn parse(text: &[u8]) -> Result<u64, Fault> {
    let shown = String::from_utf8_lossy;
    let invalid = |reason: &str| Fault::precondition(format!("invalid expiration '{}': {reason}", shown(text)));
    let unsigned = text.strip_prefix(b"+").or(text.strip_prefix(b"-")).unwrap_or(text);
    let (digits, leftover) = unsigned.split_at(unsigned.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let append = |number: u64, digit: &u8| number.saturating_mul(10).saturating_add((digit - b'0').into());
    match digits.iter().fold(0, append) {
        _ if digits.is_empty() => Err(invalid("no_integer")),
        _ if !leftover.is_empty() => Err(invalid(&format!("{{leftover_string,{:?}}}", shown(leftover)))),
        1.. if text.starts_with(b"-") => Err(invalid(&format!("{{value_negative,-{}}}", shown(digits)))),
        ttl_ms @ ..=MAX_EXPIRATION_MS => Ok(ttl_ms),
        _ => Err(invalid(&format!("{{value_too_large,{}}}", shown(digits)))),
    }
}

/// Whether a valid expiration is how its number is usually written.
pub(super) fn is_canonical(text: &[u8]) -> bool {
    matches!(text, [b'0'] | [b'1'..=b'9', ..])
}
