use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result};
use rustix::fs::{Advice, fadvise};

use super::Broker;

/// Makes the broker's next reads go to the disk. Only clean pages can be dropped, so its files are synced first.
pub fn evict_from_page_cache(broker: &dyn Broker) -> Result<()> {
    let folder = broker.data_folder();
    evict_folder(&folder).with_context(|| format!("evict {} from the page cache", folder.display()))
}

fn evict_folder(folder: &Path) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        match evict_entry(&entry?) {
            // The broker may delete a file meanwhile.
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            outcome => outcome?,
        }
    }
    Ok(())
}

fn evict_entry(entry: &fs::DirEntry) -> io::Result<()> {
    if entry.file_type()?.is_dir() {
        return evict_folder(&entry.path());
    }
    let file = File::open(entry.path())?;
    file.sync_data()?;
    Ok(fadvise(&file, 0, None, Advice::DontNeed)?)
}
