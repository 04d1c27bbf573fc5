//! Checks JSON Web Tokens (RFC 7519) against their issuers' keys. It does no I/O, and is told the time.
//!
//! ```text
//! text ─▶ Unverified ─▶ Keys::verify ─▶ Token ─▶ the rules of ClientProfiles
//! ```
//!
//! A token never says where its keys are: its `jku`, `x5u` and `jwk` headers are ignored.

mod keys;
pub mod limits;
mod signatures;
#[cfg(test)]
mod tests;
mod token;

pub use keys::{Fault, Keys, Unverified};
pub use token::Token;
