//! A stream: messages that are kept by their age and size, and that reading does not remove. No I/O, and no clock.
//!
//! [`Stream`] is what a group's log replicates. Like a queue it names bodies by log entry and ordinal, but it knows
//! nothing of single messages: its index has one row for each [`Run`]. Any member can answer a [`Query`] from its copy,
//! since an offset never changes once it is committed.
//!
//! | Term | Meaning |
//! |---|---|
//! | offset | A message's place in its stream. Offsets start at 0, and only a repair leaves gaps |
//! | run | Messages with consecutive offsets, whose bodies lie side by side in one entry |
//! | compaction | Writing many small runs again as one, which keeps the index sparse. No message is dropped |
//! | named reader | A reader whose position the stream stores |
//! | position | The first offset that a reader has not acknowledged |
//! | revision | How often a stream's named readers have been opened, moved or deleted |
//! | epoch | The revision at which one named reader was last opened or moved |

mod compaction;
pub mod limits;
mod progress;
mod query;
mod readers;
mod run;
mod runs;
mod stream;
#[cfg(test)]
mod tests;

pub use compaction::{Compaction, CompactionPlan};
pub use progress::Progress;
pub use query::{Extent, Mark, Page, Query, Seek, Summary};
pub use readers::{NamedReader, ReaderCommand, means_oldest};
pub use run::{Run, is_time_table};
pub use stream::Stream;
