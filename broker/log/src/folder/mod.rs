//! The log's files by name, with errors that say which file failed.

mod spare;
mod torn;

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, IoSlice};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::error::{LogError, Result};
use crate::format::SegmentId;
use crate::format::batch::segment_header;
use crate::format::manifest::{Manifest, Unreadable};
use crate::format::stop::Stop;
use crate::index::Segment;
use crate::limits::{MAX_MANIFEST_BYTES, MAX_OPEN_FILES};
use crate::{Disk, DiskFile, Volume};

pub const MANIFEST: &str = "manifest";
pub const STOP: &str = "stopped";
const NEXT_MANIFEST: &str = "manifest.next";

pub fn segment_name(id: SegmentId) -> String {
    format!("{id:010}.segment")
}

pub fn segment_id(name: &str) -> Option<SegmentId> {
    name.split_once('.')?.0.parse().ok().filter(|&id| segment_name(id) == name)
}

/// Whether the file holds a part of the log. Files with other names are not ours.
pub fn is_log_file(name: &str) -> bool {
    name == MANIFEST || name == NEXT_MANIFEST || name == STOP || segment_id(name).is_some()
}

/// Where node ids, salts and lineages come from.
pub type Random = Box<dyn Fn() -> u64 + Send + Sync>;

/// Numbers that no client can predict: the standard hasher is keyed by the operating system.
pub fn unpredictable() -> Random {
    Box::new(|| RandomState::new().hash_one(()))
}

pub struct Folder {
    pub random: Random,
    path: PathBuf,
    /// `None` once closed, which gives up the folder's lock.
    disk: Mutex<Option<Arc<dyn Disk>>>,
    /// The least recently used comes first.
    open: Mutex<VecDeque<(SegmentId, Arc<File>)>>,
}

impl Folder {
    pub fn new(disk: impl Disk, random: Random) -> Self {
        Self { random, path: disk.path().into(), disk: Mutex::new(Some(Arc::new(disk))), open: Mutex::default() }
    }

    pub fn close(&self) {
        self.disk.lock().take();
        self.open.lock().clear();
    }

    /// The segments that are present, in order.
    pub fn list_segments(&self) -> Result<Vec<SegmentId>> {
        let mut ids: Vec<_> = self.list()?.iter().filter_map(|name| segment_id(name)).collect();
        ids.sort_unstable();
        Ok(ids)
    }

    pub fn segment(&self, id: SegmentId) -> Result<Arc<File>> {
        let mut open = self.open.lock();
        let found = open.iter().position(|(open, _)| *open == id).and_then(|position| open.remove(position));
        let file = match found {
            Some((_, file)) => file,
            None => Arc::new(self.open_file(&segment_name(id))?),
        };
        if open.len() == MAX_OPEN_FILES {
            open.pop_front();
        }
        open.push_back((id, file.clone()));
        Ok(file)
    }

    /// Makes a segment durable, name and all, so that a manifest may list it.
    pub fn create_segment(&self, segment: Segment) -> Result<File> {
        let file = self.create_file(&segment_name(segment.id), &segment_header(segment.id, segment.salt))?;
        self.sync()?;
        Ok(file)
    }

    pub fn remove_segment(&self, id: SegmentId) -> Result<()> {
        let name = segment_name(id);
        // The space is freed, slowly, when the last handle closes. Holding one keeps that out of the lock below.
        let _last_handle = self.open_file(&name);
        match self.disk()?.remove(&name) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
                return Err(LogError::io("delete", self.path.join(name), cause));
            }
            _ => self.forget(id),
        }
        Ok(())
    }

    pub fn read_manifest(&self) -> Result<Manifest> {
        let file = self.open_file(MANIFEST)?;
        let bytes = file.read(0, file.size()?.min(MAX_MANIFEST_BYTES) as usize)?;
        Manifest::decode(&bytes).map_err(|unreadable| match unreadable {
            Unreadable::Damaged => file.damaged(0u32, "it is not an intact Moorline manifest"),
            Unreadable::Newer(found) => LogError::NewerVersion { file: file.path.clone(), found },
        })
    }

    pub fn read_stop(&self) -> Result<Option<Stop>> {
        match self.open_file(STOP) {
            Err(LogError::Missing { .. }) => Ok(None),
            file => file
                .and_then(|file| file.read(0, file.size()?.min(Stop::MAX_BYTES) as usize))
                .map(|it| Stop::decode(&it)),
        }
    }

    pub fn write_stop(&self, stop: Stop) -> Result<()> {
        self.create_file(STOP, &stop.encode())?;
        self.sync()
    }

    pub fn replace_manifest(&self, manifest: &Manifest) -> Result<()> {
        self.create_file(NEXT_MANIFEST, &manifest.encode())?;
        self.rename(NEXT_MANIFEST, MANIFEST)?;
        self.sync()
    }

    pub fn sync(&self) -> Result<()> {
        self.disk()?.sync().map_err(|cause| LogError::io("sync", &self.path, cause))
    }

    pub fn volume(&self) -> Result<Volume> {
        self.disk()?.volume().map_err(|cause| LogError::io("measure the free space of", &self.path, cause))
    }

    pub fn damaged(&self, name: &str, offset: u32, reason: &'static str) -> LogError {
        LogError::Damaged { file: self.path.join(name), offset: offset.into(), reason }
    }

    pub fn disk(&self) -> Result<Arc<dyn Disk>> {
        self.disk.lock().clone().ok_or(LogError::Closed)
    }

    fn list(&self) -> Result<Vec<String>> {
        self.disk()?.list().map_err(|cause| LogError::io("list", &self.path, cause))
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.disk()?.rename(from, to).map_err(|cause| LogError::io("rename", self.path.join(from), cause))
    }

    fn forget(&self, id: SegmentId) {
        self.open.lock().retain(|(open, _)| *open != id);
    }

    fn open_file(&self, name: &str) -> Result<File> {
        let path = self.path.join(name);
        match self.disk()?.open(name) {
            Ok(file) => Ok(File { path, file }),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err(LogError::Missing { file: path }),
            Err(cause) => Err(LogError::io("open", path, cause)),
        }
    }

    fn create_file(&self, name: &str, content: &[u8]) -> Result<File> {
        let path = self.path.join(name);
        let file = self.disk()?.create(name).map_err(|cause| LogError::io("create", &path, cause))?;
        let file = File { path, file };
        file.write(0, &mut [IoSlice::new(content)])?;
        file.sync()?;
        Ok(file)
    }
}

pub struct File {
    path: PathBuf,
    file: Box<dyn DiskFile>,
}

impl File {
    pub fn size(&self) -> Result<u64> {
        self.file.size().map_err(self.failed("measure"))
    }

    pub fn read(&self, offset: u32, length: usize) -> Result<Bytes> {
        let mut buffer = vec![0; length];
        match self.file.read_at(offset.into(), &mut buffer) {
            Ok(()) => Ok(buffer.into()),
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {
                Err(self.damaged(self.size()?, "the file ends before data that was synced"))
            }
            Err(cause) => Err(self.failed("read")(cause)),
        }
    }

    pub fn write(&self, offset: u32, slices: &mut [IoSlice<'_>]) -> Result<()> {
        self.file.write_at(offset.into(), slices).map_err(self.failed("write"))
    }

    pub fn truncate(&self, size: u32) -> Result<()> {
        self.file.truncate(size.into()).map_err(self.failed("truncate"))
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync().map_err(self.failed("sync"))
    }

    pub fn block_bytes(&self) -> usize {
        self.file.block_bytes()
    }

    pub fn damaged(&self, offset: impl Into<u64>, reason: &'static str) -> LogError {
        LogError::Damaged { file: self.path.clone(), offset: offset.into(), reason }
    }

    fn failed(&self, action: &'static str) -> impl FnOnce(io::Error) -> LogError {
        move |cause| LogError::io(action, &self.path, cause)
    }
}
