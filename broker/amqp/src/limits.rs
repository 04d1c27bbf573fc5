//! Every bound of the engine.

use std::time::Duration;

/// The largest frame in either direction.
pub const MAX_FRAME_BYTES: usize = 256 * 1024;
/// The frame size that every peer must accept.
pub(crate) const MIN_FRAME_BYTES: usize = 512;
/// The largest performative, and the largest frame before the connection is open.
pub const MAX_PERFORMATIVE_BYTES: usize = 64 * 1024;
/// The largest message, all sections counted.
pub const MAX_MESSAGE_BYTES: usize = 16 * 1024 * 1024;
/// How deep the values of a performative may nest. Messages are not descended into, so they have no such bound.
pub const MAX_NESTING_LEVELS: usize = 32;
/// The longest array of elements that take no bytes. Its size says nothing of what iterating it costs.
pub(crate) const MAX_ZERO_WIDTH_ELEMENTS: u32 = 255;
/// The most capabilities, filters or properties in one field of a performative.
pub const MAX_FIELD_ENTRIES: usize = 256;
/// How much of a client's text an error quotes or keeps.
pub(crate) const MAX_QUOTED_BYTES: usize = 1024;

/// The most sessions on a connection.
pub const MAX_SESSIONS: usize = 1024;
/// The most attached links on a connection. Further ones are refused.
pub const MAX_LINKS: usize = 4096;
/// The most handles on a connection, counting those whose detach the client has not answered.
pub(crate) const MAX_HANDLES: usize = 2 * MAX_LINKS;
/// The session window that we offer. It is renewed when half is used: link credit is what holds a sender back.
pub(crate) const INCOMING_WINDOW_FRAMES: u32 = 1 << 20;
/// Our outgoing window is effectively unlimited. Some clients keep windows in signed integers.
pub(crate) const OUTGOING_WINDOW_FRAMES: u32 = i32::MAX as u32;

/// The most bytes of partly received messages on a connection.
pub const MAX_UNFINISHED_BYTES: usize = 4 * MAX_MESSAGE_BYTES;
/// No delivery starts while this many bytes of partly sent messages wait on a connection.
pub(crate) const MAX_HELD_BYTES: usize = 2 * MAX_MESSAGE_BYTES;
/// No delivery starts while a connection has this many separate ranges of unsettled deliveries.
pub const PAUSE_UNSETTLED_RANGES: usize = 128 * 1024;
/// A connection that splits its unsettled deliveries into more ranges than this is closed.
pub const MAX_UNSETTLED_RANGES: usize = 4 * PAUSE_UNSETTLED_RANGES;

/// No transfer is written while this much output waits.
pub const PAUSE_TRANSFERS_OUTPUT_BYTES: usize = 1024 * 1024;
/// No frame is decoded while this much output waits. Transfers alone never reach it, so a client that is slow to
/// read is still heard.
pub const PAUSE_DECODING_OUTPUT_BYTES: usize = 2 * PAUSE_TRANSFERS_OUTPUT_BYTES;
/// No more input is wanted while this much is undecoded.
pub const PAUSE_READING_INPUT_BYTES: usize = 2 * MAX_FRAME_BYTES;
/// The room offered to a read on a quiet connection.
pub(crate) const MIN_READ_BYTES: usize = 2 * 1024;
/// The room offered to a read on a busy connection.
pub(crate) const MAX_READ_BYTES: usize = 256 * 1024;
/// How long after traffic the buffers are given back.
pub const RELEASE_BUFFERS_AFTER: Duration = Duration::from_secs(1);
/// The shortest idle timeout that a client may ask of us.
pub const MIN_IDLE_TIMEOUT: Duration = Duration::from_millis(100);
/// The most entries in a dead letter's `x-opt-deaths`. Older ones are dropped.
pub const MAX_DEATHS: usize = 64;

/// In low-memory mode: the room offered to a read, and the waiting output that stops transfers.
pub(crate) const LOW_MEMORY_READ_BYTES: usize = 16 * 1024;
pub(crate) const LOW_MEMORY_OUTPUT_BYTES: usize = 16 * 1024;
/// A message of up to this size never waits for memory that others hold.
pub const SMALL_MESSAGE_BYTES: usize = 64 * 1024;
/// The memory that a range of unsettled deliveries, a session and a link take, here and in the application.
pub const RANGE_BYTES: usize = 160;
pub(crate) const SESSION_BYTES: usize = 256;
pub const LINK_BYTES: usize = 1536;
/// A link also takes this many times the size of its attach, since names are copied and filters compiled.
pub const ATTACH_GROWTH: usize = 8;

/// A message that is shown as JSON has this many values, and this much text besides its body, unless more is asked for.
pub(crate) const SHOWN_VALUES: usize = 100_000;
pub(crate) const SHOWN_METADATA_BYTES: usize = 64 * 1024;
/// About how much memory each of those values takes.
pub(crate) const SHOWN_VALUE_BYTES: usize = 96;

/// How much of a rejection's condition, and of its description, a dead letter records.
pub(crate) const MAX_REJECTION_TEXT_BYTES: usize = 1024;
