use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, IoSlice};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::{Disk, DiskFile, Volume, direct};
use crate::LogError;
use crate::limits::BLOCK_BYTES;

pub const LOCK_FILE: &str = "lock";
// Messages are private. The group has access because Kubernetes shares a volume through `fsGroup`.
const FOLDER_MODE: u32 = 0o770;
const FILE_MODE: u32 = 0o660;

/// A real folder, locked against other brokers for as long as this lives.
#[derive(Debug)]
pub struct FileDisk {
    path: PathBuf,
    folder: File,
    lock: File,
}

impl FileDisk {
    /// Creates the folder if need be, and locks it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, LogError> {
        let given = path.as_ref();
        let path = std::path::absolute(given).map_err(|cause| LogError::io("find", given, cause))?;
        create_durably(&path).map_err(|cause| LogError::io("create the data folder", &path, cause))?;
        let folder = File::open(&path).map_err(|cause| LogError::io("open", &path, cause))?;
        let lock_path = path.join(LOCK_FILE);
        let lock = options().create(true).open(&lock_path).map_err(|cause| LogError::io("open", &lock_path, cause))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path, folder, lock }),
            Err(TryLockError::WouldBlock) => Err(LogError::InUse { folder: path }),
            Err(TryLockError::Error(cause)) => Err(LogError::io("lock", lock_path, cause)),
        }
    }
}

impl Drop for FileDisk {
    fn drop(&mut self) {
        // Closing is not enough while a child process that has not yet called exec shares the descriptor.
        if let Err(error) = self.lock.unlock() {
            tracing::warn!(%error, "cannot unlock the data folder");
        }
    }
}

/// A new folder survives a power cut only once its parent is synced.
fn create_durably(path: &Path) -> io::Result<()> {
    let missing = path.ancestors().take_while(|folder| !folder.exists()).count();
    DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).write(true).mode(FILE_MODE);
    options
}

impl Disk for FileDisk {
    fn path(&self) -> &Path {
        &self.path
    }

    fn list(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.path)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        RealFile::open(self.path.join(name), options().create(true).truncate(true))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        RealFile::open(self.path.join(name), &options())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.path.join(from), self.path.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path.join(name))
    }

    fn sync(&self) -> io::Result<()> {
        self.folder.sync_all()
    }

    fn volume(&self) -> io::Result<Volume> {
        let volume = rustix::fs::fstatvfs(&self.folder)?;
        let bytes = |blocks: u64| blocks.saturating_mul(volume.f_frsize);
        Ok(match volume.f_blocks {
            // File systems without a fixed size report no blocks at all.
            0 => Volume { total_bytes: u64::MAX, free_bytes: u64::MAX },
            blocks => Volume { total_bytes: bytes(blocks), free_bytes: bytes(volume.f_bavail) },
        })
    }
}

struct RealFile {
    file: File,
    path: PathBuf,
    /// A second handle, opened for the first write that suits it.
    direct: OnceLock<Option<File>>,
}

impl RealFile {
    fn open(path: PathBuf, options: &OpenOptions) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(Self { file: options.open(&path)?, path, direct: OnceLock::new() }))
    }
}

impl DiskFile for RealFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(buffer, offset)
    }

    fn write_at(&self, mut offset: u64, mut slices: &mut [IoSlice<'_>]) -> io::Result<()> {
        if direct::suits(offset, slices)
            && let Some(file) = self.direct.get_or_init(|| direct::open(&self.path))
        {
            match direct::write(file, offset, slices) {
                // The device has larger blocks.
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => {}
                outcome => return outcome,
            }
        }
        IoSlice::advance_slices(&mut slices, 0);
        while !slices.is_empty() {
            let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(&self.file, slices, offset))?;
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            offset += written as u64;
            IoSlice::advance_slices(&mut slices, written);
        }
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.file.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }

    fn block_bytes(&self) -> usize {
        BLOCK_BYTES
    }
}
