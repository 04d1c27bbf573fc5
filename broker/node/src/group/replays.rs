//! What a group's leader knows of the replays to its queues.

use moorline_model::QueueId;
use moorline_model::admin::Replay;

use super::Group;
use crate::protocol::{PeerAnswer, PeerCall};

impl Group {
    /// The stream's latest replay to `target`, if there is one. `None` if there is no leader within reach.
    pub async fn replay(&self, stream: QueueId, target: QueueId) -> Option<Option<Replay>> {
        if let Some(replay) = self.replay_if_leading(stream, target) {
            return Some(replay);
        }
        match self.ask_leader(PeerCall::Replay { group: self.id(), stream, target }).await? {
            PeerAnswer::Replay(replay) => Some(replay),
            _ => None,
        }
    }

    pub(crate) fn replay_if_leading(&self, stream: QueueId, target: QueueId) -> Option<Option<Replay>> {
        self.if_leading(|_, state| state.replay(stream, target).cloned())
    }
}
