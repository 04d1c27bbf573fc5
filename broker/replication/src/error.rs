use std::fmt::Display;
use std::sync::Arc;

use moorline_log::LogError;
use tokio::sync::watch;

/// All but `NotLeading` and `NoLeader` stop the broker: it could no longer keep what it confirms.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClusterError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error("Raft has stopped: {0}")]
    Raft(String),
    #[error("the system gave no random numbers")]
    Random,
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
    pub(crate) fn raft(error: impl Display) -> Self {
        Self::Raft(error.to_string())
    }

    /// Losing the leadership is no failure.
    pub(crate) fn unless_deposed(self) -> Result<(), Self> {
        if matches!(self, Self::NotLeading) { Ok(()) } else { Err(self) }
    }
}

/// Keeps the first failure, which is the cause of those that follow.
#[derive(Clone, Default)]
pub(crate) struct Alarm(Arc<watch::Sender<Option<ClusterError>>>);

impl Alarm {
    pub fn raise(&self, error: ClusterError) {
        self.0.send_modify(|first| *first = first.take().or(Some(error)));
    }

    pub fn first(&self) -> Option<ClusterError> {
        self.0.borrow().clone()
    }

    pub async fn raised(&self) -> ClusterError {
        let mut receiver = self.0.subscribe();
        let first = receiver.wait_for(Option::is_some).await.ok().and_then(|first| first.clone());
        first.expect("the sender lives as long as the alarm")
    }
}
