//! Tells the process why it has to stop.

use std::sync::Arc;

use moorline_replication::ClusterError;
use tokio::sync::watch;

/// Keeps the first failure, which is the cause of those that follow.
#[derive(Clone, Default)]
pub(crate) struct FirstFailure(Arc<watch::Sender<Option<ClusterError>>>);

impl FirstFailure {
    pub fn raise(&self, error: ClusterError) {
        self.0.send_modify(|first| *first = first.take().or(Some(error)));
    }

    pub fn first(&self) -> Option<ClusterError> {
        self.0.borrow().clone()
    }

    pub async fn raised(&self) -> ClusterError {
        let mut receiver = self.0.subscribe();
        let first = receiver.wait_for(Option::is_some).await.ok().and_then(|first| first.clone());
        first.expect("the sender lives as long as the failure")
    }
}
