use std::fmt::Display;

use moorline_log::LogError;

/// All but `NotLeading` and `NoLeader` stop the broker: it could no longer keep what it confirms.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClusterError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error("Raft has stopped: {0}")]
    Raft(String),

    /// What was being written may or may not be committed.
    #[error("this pod has lost the leadership, or its majority")]
    NotLeading,
    #[error("the queue's group has no leader: too few of its pods are within reach")]
    NoLeader,
    #[error("this pod has left the cluster, or another process has taken its place")]
    Left,
    #[error("this pod cannot join its cluster: {0}")]
    Misplaced(String),
}

impl ClusterError {
    pub fn raft(error: impl Display) -> Self {
        Self::Raft(error.to_string())
    }

    /// Losing the leadership is no failure.
    pub fn unless_stepped_down(self) -> Result<(), Self> {
        if matches!(self, Self::NotLeading) { Ok(()) } else { Err(self) }
    }
}

/// A fatal cause goes to the broker's log, as it stops. It names files, which are no client's business.
impl From<ClusterError> for moorline_model::Error {
    fn from(error: ClusterError) -> Self {
        match error {
            ClusterError::NotLeading => Self::unavailable(error),
            ClusterError::NoLeader => Self::internal(error),
            _ => Self::internal("the broker's storage has failed, and it is stopping"),
        }
    }
}
