//! What was sent to the mixed queue, and what its consumers saw.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::Node;

#[derive(Clone, Default, Hash)]
pub struct MixedHistory {
    /// By number, which is also a message's body. None is sent twice.
    pub sent: Vec<Sent>,
    pub receipts: Vec<Receipt>,
    /// For each delivery to a 0-9-1 consumer: how many it then had unacknowledged, and its prefetch.
    pub windows: Vec<(usize, u16)>,
}

#[derive(Clone, Debug, Default, Hash)]
pub struct Sent {
    pub sent_at: Duration,
    /// It was mandatory, and named no queue that exists.
    pub is_unroutable: bool,
    pub is_returned: bool,
    /// What its publisher was told, in order.
    pub answers: Vec<Answer>,
    /// The number of the first message of its transaction.
    pub transaction: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Answer {
    /// Or its transaction was committed.
    Confirmed,
    /// A nack promises nothing.
    Refused,
    RolledBack,
}

/// One delivery to a consumer.
#[derive(Clone, Debug, Default, Hash)]
pub struct Receipt {
    pub message: usize,
    pub node: Node,
    pub at: Duration,
    /// It came on 0-9-1, without `redelivered`.
    pub claims_to_be_first: bool,
    /// The consumer sent an acknowledgement, and did not roll it back.
    pub is_acked: bool,
    /// When the broker then answered the close of the connection.
    pub closed_at: Option<Duration>,
    /// When the broker then answered the commit.
    pub committed_at: Option<Duration>,
}

impl MixedHistory {
    /// The first confirmed message that no consumer has acknowledged.
    pub fn first_unacked(&self) -> Option<usize> {
        let acked: BTreeSet<_> = self.receipts.iter().filter(|it| it.is_acked).map(|it| it.message).collect();
        let is_stored = |sent: &Sent| sent.answers.contains(&Answer::Confirmed) && !sent.is_unroutable;
        (0..self.sent.len()).find(|number| is_stored(&self.sent[*number]) && !acked.contains(number))
    }
}
