//! Large writes that go past the page cache. Filling it costs several times what the broker spends on the messages.

use std::cell::RefCell;
use std::fs::File;
use std::io::{self, IoSlice};
use std::os::unix::fs::FileExt;

use crate::limits::{BLOCK_BYTES, DIRECT_BYTES, STAGING_BYTES};

thread_local! {
    /// Direct writes need aligned memory.
    static STAGING: RefCell<Vec<u8>> = RefCell::new(vec![0; STAGING_BYTES + BLOCK_BYTES]);
}

pub fn suits(offset: u64, slices: &[IoSlice<'_>]) -> bool {
    let length: usize = slices.iter().map(|slice| slice.len()).sum();
    length >= DIRECT_BYTES && length.is_multiple_of(BLOCK_BYTES) && offset.is_multiple_of(BLOCK_BYTES as u64)
}

/// `None` where the system or the file system has no direct writes.
#[cfg(target_os = "linux")]
pub fn open(path: &std::path::Path) -> Option<File> {
    use rustix::fs::{Mode, OFlags};
    rustix::fs::open(path, OFlags::WRONLY | OFlags::DIRECT | OFlags::CLOEXEC, Mode::empty()).ok().map(File::from)
}

#[cfg(not(target_os = "linux"))]
pub fn open(_: &std::path::Path) -> Option<File> {
    None
}

pub fn write(file: &File, mut offset: u64, slices: &[IoSlice<'_>]) -> io::Result<()> {
    STAGING.with_borrow_mut(|buffer| {
        let start = buffer.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
        let (staging, mut filled) = (&mut buffer[start..start + STAGING_BYTES], 0);
        for slice in slices {
            let mut rest = &slice[..];
            while !rest.is_empty() {
                let (part, later) = rest.split_at(rest.len().min(STAGING_BYTES - filled));
                staging[filled..filled + part.len()].copy_from_slice(part);
                (filled, rest) = (filled + part.len(), later);
                if filled == STAGING_BYTES {
                    file.write_all_at(staging, offset)?;
                    (offset, filled) = (offset + STAGING_BYTES as u64, 0);
                }
            }
        }
        file.write_all_at(&staging[..filled], offset)
    })
}
