use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use moorline_model::ClusterVersion;

/// What to do about damage to a file.
fn advice(file: &Path) -> String {
    let folder = file.parent().unwrap_or(file).display();
    format!(
        "Nothing was skipped or repaired. A pod of a cluster rebuilds from its peers when it starts again, if they hold \
         all that it had. Otherwise check the disk. `moorline inspect {folder}` then says what is lost, and `moorline \
         repair {folder}` saves the rest"
    )
}

pub type Result<T> = std::result::Result<T, LogError>;

#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LogError {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: Arc<io::Error> },

    #[error("{}. {}", self.finding(), advice(file))]
    Damaged { file: PathBuf, offset: u64, reason: &'static str },

    #[error("{}. {}", self.finding(), advice(file))]
    Missing { file: PathBuf },

    #[error(
        "{} is of cluster version {found}, and this broker runs versions up to {}. Nothing was changed. Run the newer \
         Moorline that wrote it",
        file.display(),
        ClusterVersion::NEWEST
    )]
    NewerVersion { file: PathBuf, found: u32 },

    #[error("the data folder {} is in use by another broker, which has to stop first", folder.display())]
    InUse { folder: PathBuf },

    /// The call broke a rule of the API. It changed nothing, and the log goes on.
    #[error("the log refused a change: {0}")]
    Refused(String),

    #[error("the log is closed")]
    Closed,
}

impl LogError {
    /// Whether synced data changed or went missing, as opposed to a disk that fails or a folder that is not ours.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged { .. } | Self::Missing { .. })
    }

    /// The message without its advice, which applies only if this folder is the data's only copy.
    pub fn finding(&self) -> String {
        match self {
            Self::Damaged { file, offset, reason } => {
                format!("{} is damaged at offset {offset}: {reason}", file.display())
            }
            Self::Missing { file } => format!("{} is missing, and the log needs it", file.display()),
            other => other.to_string(),
        }
    }

    pub(crate) fn io(action: &'static str, path: impl Into<PathBuf>, cause: io::Error) -> Self {
        Self::Io { action, path: path.into(), cause: Arc::new(cause) }
    }
}
