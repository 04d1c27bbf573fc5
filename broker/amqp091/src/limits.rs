//! Every bound of the engine.

use std::time::Duration;

/// The frame size that we offer, and the least that a client may choose.
pub const MAX_FRAME_BYTES: usize = 128 * 1024;
pub const MIN_FRAME_BYTES: usize = 4096;
/// The largest frame before the sizes are agreed. A token has to fit.
pub(crate) const MAX_HANDSHAKE_FRAME_BYTES: usize = 64 * 1024;
/// The highest channel number.
pub const MAX_CHANNELS: u16 = 2047;
/// The heartbeat timeout that we offer. The client has the last word.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(60);
/// How deep tables and arrays may nest.
pub const MAX_NESTING_LEVELS: usize = 32;
/// The longest short string: a name, a key, a tag or a reply's text.
pub const MAX_SHORT_STRING_BYTES: usize = 255;
/// The most room that is set aside at a time for the messages of one read.
pub(crate) const MAX_ARENA_BYTES: usize = 256 * 1024;
/// The memory that an open channel takes, here and in the application.
pub const CHANNEL_BYTES: usize = 3072;

/// The longest `expiration`, which is RabbitMQ's: ten years.
pub const MAX_EXPIRATION_MS: u64 = 10 * 365 * 24 * 60 * 60 * 1000;
/// The most bytes of headers that are converted from a stored message. With the other properties they fit a frame.
pub const MAX_CONVERTED_HEADERS_BYTES: usize = MAX_FRAME_BYTES - 4096;
/// No more annotations than this can fit there, since `x-` and a type take four bytes.
pub(crate) const MAX_CONVERTED_HEADERS: usize = MAX_CONVERTED_HEADERS_BYTES / 4;
/// The most routing keys that `x-death` takes from a death, or from `CC`.
pub(crate) const MAX_DEATH_KEYS: usize = 1024;
