//! What a [`Session`](crate::Session) needs of the protocol that its client speaks.

use std::ops::Range;
use std::task::Context;

use moorline_model::{Error, LinkId, ScopeId, TransactionId};
use moorline_queue::{Delivery, Seq};
use moorline_routing::Address;

/// What became of a published message.
#[derive(Clone, Copy, Debug)]
pub enum Confirm<'a> {
    /// Every queue that it is for has it, or its transaction does.
    Accepted,
    /// It was for an exchange that led to no queue, or is gone. This has the message.
    Returned(&'a [u8]),
    /// The message, or the address in its [`Addressing`](crate::Addressing), is at fault. The link's later messages
    /// that have been received are dropped without an answer.
    Invalid(&'a Address<'static>, &'a Error),
    Refused(&'a Error),
}

/// Why the broker did not act on a consumer's outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overruling {
    /// The queue had taken the message back.
    TooLate,
    RolledBack,
}

#[derive(Debug)]
pub enum SendError {
    /// Nothing was sent. The front end calls [`Session::note_demand`](crate::Session::note_demand) when that changes.
    Blocked,
    /// The consumer can never take this message.
    TooLarge(Error),
}

/// Where the front end answers a commit: the link that asked, and the number of the request on it.
pub type CommitRequest = (LinkId, u64);

/// A front end ignores calls about a link that has gone. Published messages are numbered on each link, and delivered
/// ones go by their [`Seq`].
pub trait FrontEnd: Send {
    /// Keeps the socket going while the session waits: it writes, and with `reads` it buffers input without acting on it.
    fn poll_socket(&mut self, cx: &mut Context, reads: bool);
    /// Whether the client has left, or the connection is closed.
    fn has_ended(&self) -> bool;
    fn close(&mut self, error: Error);
    /// Closes, and takes back any unwritten promise that all is synced.
    fn abort(&mut self, error: Error);

    /// How many more messages the client may publish on the link.
    fn producer_credit(&self, link: LinkId) -> u32;
    fn set_producer_credit(&mut self, link: LinkId, credit: u32);
    fn confirm(&mut self, link: LinkId, numbers: Range<u64>, transaction: Option<TransactionId>, confirm: Confirm);

    /// Whether the output has room for more deliveries.
    fn has_room(&self) -> bool;
    /// How many more messages the client takes on the link.
    fn consumer_credit(&self, link: LinkId) -> u32;
    /// Whether the client wants to be told when there is nothing more for its credit.
    fn is_draining(&self, link: LinkId) -> bool;
    fn finish_drain(&mut self, link: LinkId);
    fn can_send(&self, link: LinkId) -> bool;
    /// Whether a message counts as accepted once it is sent.
    fn sends_settled(&self, link: LinkId) -> bool;
    /// `remaining_ms` is what is left of the message's time to live.
    fn send(
        &mut self,
        link: LinkId,
        seq: Seq,
        message: &[u8],
        delivery: &Delivery,
        remaining_ms: Option<u32>,
    ) -> Result<(), SendError>;
    /// Tells the client that its queue has taken these back. They are sorted.
    fn recall(&mut self, link: LinkId, messages: &[Range<Seq>]);
    /// Tells a client that waits for it that the broker is done with its outcome.
    fn settle(&mut self, link: LinkId, messages: Range<Seq>, overruling: Option<Overruling>);
    /// Forgets every unsettled delivery of the link.
    fn settle_all(&mut self, link: LinkId);
    /// Whether the consumer is one that its queue delivers to.
    fn note_activity(&mut self, link: LinkId, active: bool);

    /// An error is why the transaction was rolled back.
    fn answer_commit(&mut self, ticket: CommitRequest, outcome: Result<(), Error>);
    fn answer_detach(&mut self, link: LinkId, error: Option<Error>);
    fn answer_end(&mut self, scope: ScopeId);
    /// Ends a link on the broker's account.
    fn evict(&mut self, link: LinkId, error: Error);
}
