//! The file system operations that the log needs.

mod direct;
mod file;
#[cfg(any(test, feature = "simulation"))]
mod simulated;

use std::io::{self, IoSlice};
use std::path::Path;

pub use file::{FileDisk, LOCK_FILE};
#[cfg(any(test, feature = "simulation"))]
pub use simulated::SimulatedDisk;

/// One flat folder. Creations, renames and removals are durable only after `sync`.
pub trait Disk: Send + Sync + 'static {
    /// Where the folder is, for error messages.
    fn path(&self) -> &Path;
    fn list(&self) -> io::Result<Vec<String>>;
    /// Makes an empty file, in place of any that has the name.
    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>>;
    /// Replaces `to` atomically.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    fn remove(&self, name: &str) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    fn volume(&self) -> io::Result<Volume>;
}

/// An open file. Writes and truncations are durable only after `sync`.
pub trait DiskFile: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    /// Fills all of `buffer`, or fails with `UnexpectedEof`.
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    /// Writes all of `slices`.
    fn write_at(&self, offset: u64, slices: &mut [IoSlice<'_>]) -> io::Result<()>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;

    /// Writes cost least if they begin and end at multiples of this.
    fn block_bytes(&self) -> usize {
        1
    }
}

/// The file system that holds the folder.
#[derive(Clone, Copy, Debug)]
pub struct Volume {
    pub total_bytes: u64,
    pub free_bytes: u64,
}
