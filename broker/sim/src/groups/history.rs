//! All that the clients did and were told. Of the brokers' insides it has only hashes and versions.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use moorline_model::{DeadLetterStrategy, GroupId};

use crate::Node;

/// Names a producer or a consumer. Each run of a pod has new ones.
pub type ClientId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MessageId {
    pub sender: ClientId,
    pub number: u32,
}

impl MessageId {
    /// Mostly short, and now and then longer than a connection's window.
    pub fn body(self) -> Vec<u8> {
        let mut rng = fastrand::Rng::with_seed(u64::from(self.sender) << 32 | u64::from(self.number));
        let most = if rng.u16(..400) == 0 { 20_000 } else { 100 };
        let mut body = [self.sender, self.number].map(u32::to_le_bytes).concat();
        body.resize(body.len() + rng.usize(..most), rng.u8(..));
        body
    }

    /// In the shard with default settings, every consumer fails such a message.
    pub fn is_poison(self) -> bool {
        self.number % 200 == 7
    }

    /// `None` unless this is, byte for byte, a body that [`Self::body`] makes.
    pub fn of(body: &[u8]) -> Option<Self> {
        let ([sender, number, ..], _) = body.as_chunks() else { return None };
        let id = Self { sender: u32::from_le_bytes(*sender), number: u32::from_le_bytes(*number) };
        (id.body() == body).then_some(id)
    }
}

/// Messages that were sent in one piece: a producer's, or a consumer's transaction.
#[derive(Clone, Debug, Hash)]
pub struct SentBatch {
    pub shard: usize,
    pub node: Node,
    pub sender: ClientId,
    pub numbers: Range<u32>,
    /// What a transaction acknowledges. Its own messages go to the archive only.
    pub acknowledges: Option<Vec<MessageId>>,
    pub at: Duration,
    pub answer: Option<Answer>,
}

#[derive(Clone, Copy, Debug, Hash)]
pub struct Answer {
    pub confirmed: bool,
    pub at: Duration,
}

#[derive(Clone, Debug, Hash)]
pub struct Receipt {
    pub message: MessageId,
    pub shard: usize,
    pub node: Node,
    pub consumer: ClientId,
    pub first_acquirer: bool,
    pub at: Duration,
}

/// A time during which a pod ran, and either heard no other or was heard by none.
#[derive(Clone, Debug, Hash)]
pub struct Isolation {
    pub node: Node,
    pub time: Range<Duration>,
}

/// A time during which every sync of every pod was slow.
#[derive(Clone, Debug, Hash)]
pub struct Slowness {
    pub time: Range<Duration>,
    /// How long each shard may go without a confirm.
    pub longest_wait: Duration,
}

#[derive(Clone, Copy, Debug, Hash)]
pub struct Stored {
    pub node: Node,
    pub at: Duration,
}

#[derive(Clone, Debug, Default, Hash)]
pub struct History {
    pub now: Duration,
    pub sendings: Vec<SentBatch>,
    pub receipts: Vec<Receipt>,
    pub accepted: Vec<MessageId>,
    pub rejected: Vec<MessageId>,
    pub isolations: Vec<Isolation>,
    pub slownesses: Vec<Slowness>,
    /// By group and number of applied entries: a number for the state, on each run of a pod that was seen there.
    pub replicas: BTreeMap<(GroupId, u64), BTreeMap<(Node, u64), u64>>,

    /// When no pod was held at the old version any longer.
    pub rolled_at: Option<Duration>,
    /// The first data folder that the old version could not open.
    pub first_stored_new: Option<Stored>,
    /// What each pod said that its cluster's id was.
    pub cluster_ids: Vec<(Node, u64)>,
    /// What each member found in the end in each shard's archive, in order.
    pub archives: BTreeMap<(usize, Node), Vec<MessageId>>,
    /// The same for each queue that dead letters go to, or are redriven to.
    pub dead_letters: BTreeMap<&'static str, Vec<MessageId>>,
    /// How many moves between groups their drivers saw succeed.
    pub redrives: u32,
    /// What the exclusive shard's `deadLetter` says.
    pub strategy: DeadLetterStrategy,
    /// What a client saw that needs no other record to be wrong.
    pub violations: Vec<String>,
    pub clients: ClientId,
}

impl SentBatch {
    pub fn messages(&self) -> impl Iterator<Item = MessageId> + use<> {
        let sender = self.sender;
        self.numbers.clone().map(move |number| MessageId { sender, number })
    }

    pub fn is_confirmed(&self) -> bool {
        self.answer.is_some_and(|answer| answer.confirmed)
    }
}

impl History {
    pub fn new_client(&mut self) -> ClientId {
        self.clients += 1;
        self.clients
    }
}
