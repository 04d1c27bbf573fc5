//! The front end of a session that publishes one message and has no socket.

use std::ops::Range;
use std::task::Context;

use moorline_core::{CommitRequest, Confirm, FrontEnd, Overruling, SendError};
use moorline_model::admin::{SendOutcome, Sent};
use moorline_model::{Error, LinkId, ScopeId, TransactionId};
use moorline_queue::{Delivery, Seq};
use tokio::time::Instant;

pub(super) struct OneMessage {
    pub credit: u32,
    pub confirmed: Option<Sent>,
    /// Why the broker ended the link or the session.
    pub ended: Option<Error>,
    /// After this the session is told that its client has left, which bounds every wait.
    deadline: Instant,
}

impl OneMessage {
    pub fn until(deadline: Instant) -> Self {
        Self { credit: 0, confirmed: None, ended: None, deadline }
    }
}

impl FrontEnd for OneMessage {
    fn has_ended(&self) -> bool {
        self.ended.is_some() || Instant::now() >= self.deadline
    }

    fn close(&mut self, error: Error) {
        self.ended.get_or_insert(error);
    }

    fn abort(&mut self, error: Error) {
        self.close(error);
    }

    fn evict(&mut self, _: LinkId, error: Error) {
        self.close(error);
    }

    fn producer_credit(&self, _: LinkId) -> u32 {
        self.credit
    }

    fn set_producer_credit(&mut self, _: LinkId, credit: u32) {
        self.credit = credit;
    }

    fn confirm(&mut self, _: LinkId, _: Range<u64>, _: Option<TransactionId>, confirm: Confirm) {
        self.confirmed.get_or_insert(match confirm {
            Confirm::Accepted => Sent { outcome: SendOutcome::Accepted, reason: None },
            Confirm::Returned(_) => Sent { outcome: SendOutcome::Released, reason: None },
            Confirm::Refused(error) | Confirm::Invalid(_, error) => refused(&error.description),
        });
    }

    // The rest concerns sockets, consumers and transactions, of which it has none.

    fn poll_socket(&mut self, _: &mut Context, _: bool) {}

    fn has_room(&self) -> bool {
        false
    }

    fn consumer_credit(&self, _: LinkId) -> u32 {
        0
    }

    fn is_draining(&self, _: LinkId) -> bool {
        false
    }

    fn finish_drain(&mut self, _: LinkId) {}

    fn can_send(&self, _: LinkId) -> bool {
        false
    }

    fn sends_settled(&self, _: LinkId) -> bool {
        false
    }

    fn send(&mut self, _: LinkId, _: Seq, _: &[u8], _: &Delivery, _: Option<u32>) -> Result<(), SendError> {
        Err(SendError::Blocked)
    }

    fn recall(&mut self, _: LinkId, _: &[Range<Seq>]) {}

    fn settle(&mut self, _: LinkId, _: Range<Seq>, _: Option<Overruling>) {}

    fn settle_all(&mut self, _: LinkId) {}

    fn note_activity(&mut self, _: LinkId, _: bool) {}

    fn answer_commit(&mut self, _: CommitRequest, _: Result<(), Error>) {}

    fn answer_detach(&mut self, _: LinkId, _: Option<Error>) {}

    fn answer_end(&mut self, _: ScopeId) {}
}

pub(super) fn refused(reason: &str) -> Sent {
    Sent { outcome: SendOutcome::Refused, reason: Some(reason.to_owned()) }
}
