//! One segmented, checksummed, append-only log for all of a pod's Raft groups. It is also the message store.
//!
//! ```text
//! Log ─▶ unsynced changes ─▶ writer: one write, one sync ─▶ index, cache ─▶ callbacks
//!  │                           ▲          │                   │
//!  │                    chores │          ▼                   ▼
//!  └─▶ reader ◀────────────────┼── segments, manifest ◀── upkeep: copy forward, delete, scrub
//!                              └──────────────────────────────┘
//! ```
//!
//! Heads, votes, log ids and snapshots are opaque bytes. `docs/storage.md` describes the format.

mod appender;
mod cache;
mod chore;
mod disk;
mod error;
mod folder;
mod format;
mod import;
mod index;
mod limits;
mod log;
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
mod upkeep;
mod view;
mod writer;

#[cfg(any(test, feature = "simulation"))]
pub use disk::SimulatedDisk;
pub use disk::{Disk, DiskFile, FileDisk, Volume};
pub use error::LogError;
pub use import::Import;
pub use limits::Config;
pub use log::{Entry, GroupLog, Log, OnSynced};
pub use salvage::Salvage;
pub use status::{Space, Status};
#[cfg(any(test, feature = "simulation"))]
pub use stepper::Stepper;
