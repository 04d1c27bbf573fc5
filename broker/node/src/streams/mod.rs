//! Reads streams from any pod, and looks after those that this pod leads.

mod source;
mod upkeep;

pub use self::source::{StreamChunk, StreamSource};
