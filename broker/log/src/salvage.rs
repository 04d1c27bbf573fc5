//! Sets a damaged log's files aside, so that the pod can rebuild from other members without destroying them.

use std::io;

use crate::Disk;
use crate::error::{LogError, Result};
use crate::folder::is_log_file;

pub const DAMAGED: &str = "damaged";
/// Present while files are being renamed, so that the next attempt goes on instead of starting over.
pub const SETTING_ASIDE: &str = "setting-aside";
const SET_ASIDE_PREFIX: &str = "set-aside.";

/// What can be done with a folder that no log has open, once it was found damaged.
pub trait Salvage: Disk {
    /// The log does this itself when it finds damage while running, since start-up reads no sealed bodies and would
    /// not find it again. Opening a log ignores the mark.
    fn mark_damaged(&self) -> Result<()> {
        mark(self, DAMAGED)
    }

    fn is_marked_damaged(&self) -> Result<bool> {
        Ok(names(self)?.iter().any(|name| name == DAMAGED || name == SETTING_ASIDE))
    }

    /// Renames the log's files, so that the folder opens empty and with a new node id. They replace those that were
    /// set aside before. If this is cut short, the folder stays marked as damaged.
    fn set_aside(&self) -> Result<()> {
        if !names(self)?.iter().any(|name| name == SETTING_ASIDE) {
            self.discard_set_aside()?;
        }
        mark(self, SETTING_ASIDE)?;
        for name in names(self)? {
            if is_log_file(&name) {
                self.rename(&name, &format!("{SET_ASIDE_PREFIX}{name}")).map_err(failed(self, "rename", &name))?;
            } else if name == DAMAGED {
                remove(self, DAMAGED)?;
            }
        }
        sync(self)?;
        remove(self, SETTING_ASIDE)?;
        sync(self)
    }

    fn has_set_aside(&self) -> Result<bool> {
        Ok(names(self)?.iter().any(|name| is_set_aside(name)))
    }

    fn discard_set_aside(&self) -> Result<()> {
        names(self)?.iter().filter(|name| is_set_aside(name)).try_for_each(|name| remove(self, name))?;
        sync(self)
    }
}

impl<D: Disk + ?Sized> Salvage for D {}

fn is_set_aside(name: &str) -> bool {
    name.strip_prefix(SET_ASIDE_PREFIX).is_some_and(is_log_file)
}

fn names(disk: &(impl Disk + ?Sized)) -> Result<Vec<String>> {
    disk.list().map_err(|cause| LogError::io("list", disk.path(), cause))
}

fn mark(disk: &(impl Disk + ?Sized), name: &str) -> Result<()> {
    disk.create(name).map_err(failed(disk, "create", name))?;
    sync(disk)
}

fn remove(disk: &(impl Disk + ?Sized), name: &str) -> Result<()> {
    disk.remove(name).map_err(failed(disk, "delete", name))
}

fn sync(disk: &(impl Disk + ?Sized)) -> Result<()> {
    disk.sync().map_err(|cause| LogError::io("sync", disk.path(), cause))
}

fn failed(disk: &(impl Disk + ?Sized), action: &'static str, name: &str) -> impl FnOnce(io::Error) -> LogError {
    let path = disk.path().join(name);
    move |cause| LogError::io(action, path, cause)
}
