use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use crate::format::VERSION;

const ADVICE: &str = "Nothing was skipped or repaired. Keep a copy of the data folder and check the disk, then restore \
    the whole folder from a backup. Moving the folder aside starts an empty broker, without its messages";

pub type Result<T> = std::result::Result<T, LogError>;

#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LogError {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: Arc<io::Error> },

    #[error("{} is damaged at offset {offset}: {reason}. {ADVICE}", file.display())]
    Damaged { file: PathBuf, offset: u64, reason: &'static str },

    #[error("{} is missing, and the log needs it. {ADVICE}", file.display())]
    Missing { file: PathBuf },

    #[error(
        "{} has storage format {found}, and this broker reads only format {VERSION}. Run the newer Moorline that wrote it",
        file.display()
    )]
    NewerVersion { file: PathBuf, found: u32 },

    #[error("the data folder {} is in use by another broker. Stop that one, or use another folder", folder.display())]
    InUse { folder: PathBuf },

    /// The call broke a rule of the API. It changed nothing, and the log goes on.
    #[error("the log refused a change: {0}")]
    Refused(String),

    #[error("the log is closed")]
    Closed,
}

impl LogError {
    pub(crate) fn io(action: &'static str, path: impl Into<PathBuf>, cause: io::Error) -> Self {
        Self::Io { action, path: path.into(), cause: Arc::new(cause) }
    }
}
