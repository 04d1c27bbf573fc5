//! Puts a new log in the place of a damaged one, which is kept. A crash at any step leaves the old log, the new one,
//! or a folder that no broker opens and that the next repair finishes.
//!
//! 1. The new log is written in `repairing/`, and the old manifest is copied to `before-repair-N/`.
//! 2. A placeholder, which names that folder, replaces the manifest. From here there is no way back.
//! 3. The old files move there, and `repairing/` becomes `repaired/`.
//! 4. The new segments move in, and last the new manifest.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, IoSlice};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::{list, list_log};
use crate::error::{LogError, Result};
use crate::folder::{MANIFEST, is_log_file};
use crate::salvage::{DAMAGED, SETTING_ASIDE};
use crate::{Config, Disk, FileDisk, Log};

const DRAFT: &str = "repairing";
const FINISHED_DRAFT: &str = "repaired";
const ORIGINALS_PREFIX: &str = "before-repair-";
const PLACEHOLDER: &str = "A repair was interrupted. Run `moorline repair` again. The original files go to ";
const PLACEHOLDER_DRAFT: &str = "placeholder";
const REPORT: &str = "report.json";
const FOLDER_MODE: u32 = 0o770;

pub(super) fn is_placeholder(manifest: &[u8]) -> bool {
    manifest.starts_with(PLACEHOLDER.as_bytes())
}

/// What [`Replacement::commit`] put with the original files.
pub fn kept_report(originals: &Path) -> Option<Vec<u8>> {
    fs::read(originals.join(REPORT)).ok()
}

/// Holds the folder's lock.
pub struct Replacement {
    disk: FileDisk,
}

impl Replacement {
    pub fn lock(folder: &Path) -> Result<Self> {
        // Check first, since opening would create a folder whose name was misspelt.
        list_log(folder)?;
        Ok(Self { disk: FileDisk::open(folder)? })
    }

    pub fn free_bytes(&self) -> Result<u64> {
        Ok(self.disk.volume().map_err(failed("measure the free space of", self.disk.path()))?.free_bytes)
    }

    /// Finishes a repair that was interrupted, if there is one, and says where the original files are.
    pub fn resume(&self) -> Result<Option<PathBuf>> {
        let manifest = fs::read_to_string(self.path(MANIFEST)).unwrap_or_default();
        let number = manifest.strip_prefix(PLACEHOLDER).and_then(|name| name.trim_end().strip_prefix(ORIGINALS_PREFIX));
        let Some(number) = number.and_then(|number| number.parse::<u32>().ok()) else { return Ok(None) };
        let originals = self.path(&format!("{ORIGINALS_PREFIX}{number}"));
        self.move_files(&originals).map(|()| Some(originals))
    }

    /// Deletes what an interrupted repair has left beside a sound log. If that repair had installed the log, returns
    /// where the original files are.
    pub fn tidy(&self) -> Result<Option<PathBuf>> {
        let last = self.last_number()?.filter(|_| self.path(FINISHED_DRAFT).exists());
        self.abandon()?;
        Ok(last.map(|number| self.path(&format!("{ORIGINALS_PREFIX}{number}"))))
    }

    /// An empty log, with a new node id.
    pub fn begin(&self) -> Result<Log> {
        self.abandon()?;
        Log::open(FileDisk::open(self.path(DRAFT))?, Config { cache_bytes: 1 << 20, ..Config::default() })
    }

    /// Deletes a new log that has not been put in place.
    pub fn abandon(&self) -> Result<()> {
        [DRAFT, FINISHED_DRAFT].into_iter().try_for_each(|name| remove_folder(&self.path(name)))
    }

    /// Puts the new log, which must be closed, in place. Returns where the original files and the report are.
    pub fn commit(&self, report: &[u8]) -> Result<PathBuf> {
        let name = format!("{ORIGINALS_PREFIX}{}", self.last_number()?.unwrap_or(0).saturating_add(1));
        let originals = self.path(&name);
        DirBuilder::new().mode(FOLDER_MODE).create(&originals).map_err(failed("create", &originals))?;
        self.write(&format!("{name}/{REPORT}"), report)?;
        // If the manifest is missing or unreadable, the report already says so.
        if let Ok(manifest) = fs::read(self.path(MANIFEST)) {
            self.write(&format!("{name}/{MANIFEST}"), &manifest)?;
        }
        sync(&originals)?;
        sync(self.disk.path())?;

        let draft = format!("{DRAFT}/{PLACEHOLDER_DRAFT}");
        self.write(&draft, format!("{PLACEHOLDER}{name}\n").as_bytes())?;
        rename(&self.path(&draft), &self.path(MANIFEST))?;
        sync(self.disk.path())?;
        self.move_files(&originals).map(|()| originals)
    }

    fn last_number(&self) -> Result<Option<u32>> {
        Ok(list(self.disk.path())?.iter().filter_map(|name| name.strip_prefix(ORIGINALS_PREFIX)?.parse().ok()).max())
    }

    fn move_files(&self, originals: &Path) -> Result<()> {
        let (folder, draft, finished) = (self.disk.path(), self.path(DRAFT), self.path(FINISHED_DRAFT));
        let move_segments = |from: &Path, to: &Path| {
            let moves =
                |name: &String| name != MANIFEST && (is_log_file(name) || name == DAMAGED || name == SETTING_ASIDE);
            list(from)?.into_iter().filter(moves).try_for_each(|name| rename(&from.join(&name), &to.join(&name)))?;
            sync(to).and_then(|()| sync(from))
        };
        if draft.exists() {
            move_segments(folder, originals)?;
            rename(&draft, &finished)?;
            sync(folder)?;
        }
        move_segments(&finished, folder)?;
        rename(&finished.join(MANIFEST), &self.path(MANIFEST))?;
        sync(folder)?;
        remove_folder(&finished)
    }

    fn write(&self, name: &str, content: &[u8]) -> Result<()> {
        let file = self.disk.create(name);
        let written = file.and_then(|file| file.write_at(0, &mut [IoSlice::new(content)]).and_then(|()| file.sync()));
        written.map_err(failed("write", &self.path(name)))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.disk.path().join(name)
    }
}

fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).map_err(failed("move", from))
}

fn remove_folder(folder: &Path) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(LogError::io("delete", folder, cause)),
        _ => Ok(()),
    }
}

fn sync(folder: &Path) -> Result<()> {
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(failed("sync", folder))
}

fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> LogError {
    move |cause| LogError::io(action, path, cause)
}
