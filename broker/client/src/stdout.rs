//! Standard output without the standard library's leniency, which takes one that is closed or read-only for a sink.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

/// Whether the program was started without one. Rust's runtime then opens /dev/null in its place, for reading too,
/// whereas a shell's `>/dev/null` opens it for writing alone.
pub fn was_closed() -> io::Result<bool> {
    let mut out = duplicate()?;
    let (own, null) = (out.metadata()?, fs::metadata("/dev/null"));
    let is_null = null.is_ok_and(|null| (own.dev(), own.ino()) == (null.dev(), null.ino()));
    Ok(is_null && out.read(&mut [0]).is_ok())
}

pub fn write_all(bytes: &[u8]) -> io::Result<()> {
    duplicate()?.write_all(bytes)
}

fn duplicate() -> io::Result<File> {
    io::stdout().as_fd().try_clone_to_owned().map(File::from)
}
