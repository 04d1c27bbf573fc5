//! This crate's bounds.

/// Tokens that list many groups run to several KiB.
pub const MAX_TOKEN_BYTES: usize = 16 << 10;
/// A token that names no key is tried with each, so this bounds what one login costs.
pub const MAX_KEYS: usize = 32;
/// How far the issuer's clock may be ahead of the broker's. Expiry has no such allowance.
pub(crate) const CLOCK_SKEW_MS: u64 = 60_000;
/// A longer name for a token's holder is cut, since each connection keeps it.
pub(crate) const MAX_SUBJECT_BYTES: usize = 320;
