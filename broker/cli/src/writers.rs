//! Who has a file open for writing, as far as `/proc` shows: the processes of this user and this container.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The link to a descriptor has this permission if that can write.
const OWNER_MAY_WRITE: u32 = 0o200;

/// One of `files` that another process is writing, with that process's id.
pub fn find(files: &[PathBuf]) -> Option<(&Path, u32)> {
    let real: HashMap<_, _> = files.iter().filter_map(|file| Some((file.canonicalize().ok()?, file))).collect();
    let ids = fs::read_dir("/proc").ok()?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    ids.filter(|&id: &u32| id != std::process::id()).find_map(|id| {
        let mut links = fs::read_dir(format!("/proc/{id}/fd")).ok()?.flatten().map(|entry| entry.path());
        links.find_map(|link| {
            let file = real.get(&fs::read_link(&link).ok()?)?;
            (link.symlink_metadata().ok()?.mode() & OWNER_MAY_WRITE != 0).then_some((file.as_path(), id))
        })
    })
}
