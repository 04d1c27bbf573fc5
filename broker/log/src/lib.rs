//! One segmented, checksummed, append-only log for all of a pod's Raft groups. It is also the message store.
//!
//! ```text
//! Log ─▶ unsynced changes ─▶ writer: one write, one sync ─▶ index, cache ─▶ callbacks
//!  │                           ▲          │                   │
//!  │                  requests │          ▼                   ▼
//!  └─▶ reader ◀────────────────┼── segments, manifest ◀── maintenance: copy forward, delete, scrub
//!                              └──────────────────────────────┘
//! ```
//!
//! Heads, votes, log ids and snapshots are opaque bytes. `docs/storage.md` describes the format.
//!
//! | Term | Meaning |
//! |---|---|
//! | body | One message in an entry, named by the entry's index and its *ordinal* there |
//! | live | Of a body: its group's latest snapshot lists it, so it outlasts the purge of its entry |
//! | place | Where a record is: its segment, offset and length |
//! | roll | Sealing the active segment, and beginning the next |
//! | carried | Of a body: copied forward, so that its old segment can be released |
//! | cold segment | One that holds only carried records, and that the maintenance thread writes |
//! | adopt | To make a cold segment, or what was added to it, a part of the log |
//! | spare | The file of a released segment, kept to be written over |
//! | sync marker | An empty batch, whose header records that the batch before it was synced |
//! | scrub | The slow background check of every checksum |

mod appender;
mod cache;
mod disk;
mod error;
mod folder;
mod format;
mod import;
mod index;
mod limits;
mod log;
mod maintenance;
mod maintenance_write;
mod query;
mod reader;
mod recovery;
pub mod rescue;
mod salvage;
mod state;
mod status;
#[cfg(any(test, feature = "simulation"))]
mod stepper;
#[cfg(test)]
mod tests;
mod unsynced;
mod view;
mod writer;

#[cfg(any(test, feature = "simulation"))]
pub use disk::SimulatedDisk;
pub use disk::{Disk, DiskFile, FileDisk, Volume};
pub use error::LogError;
pub use format::{LiveSet, LiveSetBuilder};
pub use import::Import;
pub use limits::Config;
pub use log::{Entry, GroupLog, Log, OnSynced};
pub use salvage::Salvage;
pub use status::{Space, Status};
#[cfg(any(test, feature = "simulation"))]
pub use stepper::Stepper;
